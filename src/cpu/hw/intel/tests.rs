// SPDX-License-Identifier: GPL-2.0

//! Intel's probe and event rules, against scripted CPUID.

use kernel::prelude::*;

#[kunit_tests(rpmu_intel)]
mod suite {
    use crate::assign::Constraint;
    use crate::counter::CounterMask;
    use crate::cpu::hw::{
        intel::{
            cores::kind::{Events::*, Kind, ARCHITECTURAL},
            cores::LISTED,
            Intel,
        },
        probe::{Environment, Mode, Unsupported},
        script::Script,
        Counters, Events, Precise, Refusal, Vendor,
    };
    use crate::sys::perf::{Attr, Generic};
    use kernel::error::{code::ENODEV, Result};

    const SKYLAKE: u32 = 0x55;
    const ICELAKE: u32 = 0x6a;
    const IVY_BRIDGE: u32 = 0x3e;
    const ALDER_LAKE: u32 = 0x97;
    const SIERRA_FOREST: u32 = 0xaf;
    const UNHEARD_OF: u32 = 0xfe;
    const HYBRID: u32 = 1 << 15;

    fn probe(model: u32, change: impl Fn(&Script, &mut Environment)) -> Result<Intel, Unsupported> {
        let (cpu, mut environment) = Script::intel(model, if model < ICELAKE { 4 } else { 5 });
        change(&cpu, &mut environment);
        Intel::probe(&cpu, &environment, 0)
    }

    /// Whether just these general and fixed counters can count `config`.
    fn is_on(intel: &Intel, config: u64, general: u32, fixed: u32) -> bool {
        match intel.encode(&Attr::raw(config)) {
            Ok(event) => {
                event.constraint.get() == Constraint::one_of(CounterMask::new(general, fixed))
            }
            Err(_) => (general, fixed) == (0, 0),
        }
    }

    /// The rules are tested on this. The selftests hold the real tables against the built-in
    /// driver.
    const INVENTED: Kind = Kind {
        fixed: &[&[(0x0011, 0)], &[(0x0700, 2)]],
        constraints: &[
            (Code(0x0222), 0b1000),
            (Selects(0x20, 0x22), 0b0011),
            (Including(0x0433), 0b0100),
        ],
        load_latency: Some(0x0144),
        period_floors: &[(Code(0x0166), 256, 0xf), (All, 16, 0)],
        ..ARCHITECTURAL
    };

    fn invented() -> Result<Intel> {
        let mut intel = probe(SKYLAKE, |_, _| ()).map_err(|_| ENODEV)?;
        intel.listed = Some(&INVENTED);
        Ok(intel)
    }

    #[test]
    fn an_unbiased_sample_needs_the_counter_that_can_give_it() -> Result {
        const SAPPHIRE_RAPIDS: u32 = 0x8f;
        const ADAPTIVE_RECORDS: u64 = (1 << 14) | (4 << 8);

        let (cpu, environment) = Script::intel(SAPPHIRE_RAPIDS, 5);
        cpu.set_cpuid(1, 2, 1 << 15);
        cpu.reads.set(&[ADAPTIVE_RECORDS; 4]);
        let intel = Intel::probe(&cpu, &environment, 0).map_err(|_| ENODEV)?;
        let counters = |code, precision| {
            let attr = Attr::raw(code).with_precision(precision);
            let mut event = intel.encode(&attr)?;
            intel.precise()?.encode(&mut event, &attr, 0)?;
            Ok(event.constraint.get())
        };
        let only = |general, fixed| Ok(Constraint::one_of(CounterMask::new(general, fixed)));
        assert!(counters(0x00c0, 2) == only(0xfe, 1));
        assert!(counters(0x00c0, 3) == only(0, 1));
        assert!(counters(0x003c, 3) == only(1, 0));
        assert!(counters(0x01cd, 3) == Err(Refusal::NoPreciseCounter));
        Ok(())
    }

    #[test]
    fn each_intel_cpu_that_is_not_driven_is_given_its_reason() {
        let refusal =
            |model, change: &dyn Fn(&Script, &mut Environment)| probe(model, change).err();
        let version = |number: u32| {
            move |cpu: &Script, _: &mut Environment| cpu.set_cpuid(0xa, 0, 0x0730_0800 | number)
        };
        assert!(
            refusal(SKYLAKE, &|cpu, _| cpu.set_cpuid(0xa, 0, 0)) == Some(Unsupported::NoCounters)
        );
        assert!(
            refusal(SKYLAKE, &|cpu, _| cpu.set_cpuid(0xa, 0, !0)) == Some(Unsupported::OddWidth)
        );
        assert!(
            refusal(SKYLAKE, &|cpu, _| cpu.set_cpuid(0xa, 0, 0x0730_0002))
                == Some(Unsupported::NoCounters)
        );
        assert!(refusal(SKYLAKE, &version(1)) == Some(Unsupported::TooOld));
        assert!(refusal(SKYLAKE, &version(6)) == Some(Unsupported::Unreservable));
        let alone = |cpu: &Script, environment: &mut Environment| {
            version(6)(cpu, environment);
            environment.mode = Mode::TakenOver;
        };
        assert!(refusal(UNHEARD_OF, &alone).is_none());
        assert!(refusal(IVY_BRIDGE, &|_, _| ()) == Some(Unsupported::Unlisted));
        assert!(
            refusal(IVY_BRIDGE, &|_, environment| environment.unlisted_cpu =
                true)
            .is_none()
        );
        assert!(refusal(IVY_BRIDGE, &|_, environment| environment
            .identity
            .is_virtual = true)
        .is_none());
    }

    /// Has leaf 0x23 list these counters.
    fn enumerate(cpu: &Script, general: u32, fixed: u32) {
        cpu.set_subleaf(7, 1, 0, 1 << 8);
        cpu.set_cpuid(0x23, 0, 0b11);
        cpu.set_subleaf(0x23, 1, 0, general);
        cpu.set_subleaf(0x23, 1, 1, fixed);
    }

    #[test]
    fn leaf_0x23_gives_the_counters_as_far_as_they_have_addresses() -> Result {
        for (listed, expected) in [((0xf3, 0x77), (0xf3, 0x77)), ((!0, !0), (0x3ff, 0x7f))] {
            let intel = probe(UNHEARD_OF, |cpu, _| enumerate(cpu, listed.0, listed.1));
            let counters = intel.map_err(|_| ENODEV)?.counters().layout().counters;
            assert!(counters == CounterMask::new(expected.0, expected.1));
        }
        Ok(())
    }

    #[test]
    fn an_unlisted_hybrid_has_only_what_all_of_its_cores_have() -> Result {
        for model in [UNHEARD_OF, ICELAKE] {
            let intel = probe(model, |cpu, _| {
                cpu.set_cpuid(7, 3, HYBRID);
                enumerate(cpu, 0x3ff, 0x7f);
            })
            .map_err(|_| ENODEV)?;
            assert!(
                !intel.is_listed()
                    && intel.counters().layout().counters == CounterMask::new(0xff, 0xf)
            );
        }
        Ok(())
    }

    #[test]
    fn a_cpu_fits_a_presumed_kind_only_if_it_has_all_its_counters() -> Result {
        let (cpu, environment) = Script::intel(ALDER_LAKE, 5);
        let atom = Intel::probe(&cpu, &environment, 1).map_err(|_| ENODEV)?;
        assert!(!atom.fits(&cpu));
        cpu.set_cpuid(0x1a, 0, 0x2000_0001);
        assert!(atom.fits(&cpu));
        enumerate(&cpu, 0x1f, 0x7);
        assert!(!atom.fits(&cpu));
        Ok(())
    }

    #[test]
    fn a_value_that_only_one_off_core_register_takes_gets_no_other() -> Result {
        const LATENCY: u64 = 1 << 63;
        let (intel, state) = (
            probe(SIERRA_FOREST, |_, _| ()).map_err(|_| ENODEV)?,
            Default::default(),
        );
        let event = |code, value| intel.encode(&Attr::raw(code).with_config1(value));
        assert!(event(0x02b7, LATENCY).err() == Some(Refusal::ReservedExtraBits));
        assert!(intel.counters().claim(&state, &event(0x01b7, 1)?.config));
        assert!(!intel
            .counters()
            .claim(&state, &event(0x01b7, LATENCY)?.config));
        assert!(intel.counters().claim(&state, &event(0x01b7, 2)?.config));
        Ok(())
    }

    #[test]
    fn the_first_constraint_that_matches_applies() -> Result {
        let intel = invented()?;
        for (config, general) in [
            (0x0222, 0b1000),
            (0x0122, 0b0011),
            (0xff20, 0b0011),
            (0x0023, 0xff),
            (0x0c33, 0b0100),
            (0x0833, 0xff),
        ] {
            assert!(is_on(&intel, config, general, 0));
        }
        Ok(())
    }

    #[test]
    fn a_fixed_counter_takes_only_a_plain_event() -> Result {
        const CMASK: u64 = 1 << 24;
        const ANY_THREAD: u64 = 1 << 21;
        let intel = invented()?;
        assert!(is_on(&intel, 0x0011, 0xff, 0b001));
        assert!(is_on(&intel, 0x0011 | ANY_THREAD, 0xff, 0b001));
        assert!(is_on(&intel, 0x0011 | CMASK, 0xff, 0));
        assert!(is_on(&intel, 0x0700, 0, 0b100));
        assert!(is_on(&intel, 0x0700 | CMASK, 0, 0));
        assert!(is_on(&intel, 0x0800, 0, 0));
        Ok(())
    }

    #[test]
    fn only_an_event_with_an_extra_register_takes_config1() -> Result {
        let intel = invented()?;
        let refusal =
            |config, config1| intel.encode(&Attr::raw(config).with_config1(config1)).err();
        assert!(refusal(0x0144, 0xffff).is_none());
        assert!(refusal(0x0144, 0x1_0000) == Some(Refusal::ReservedExtraBits));
        assert!(refusal(0x0244, 1) == Some(Refusal::UnusedConfig));
        Ok(())
    }

    #[test]
    fn two_off_core_values_fit_and_equal_ones_share_a_register() -> Result {
        let (intel, state) = (
            probe(SKYLAKE, |_, _| ()).map_err(|_| ENODEV)?,
            Default::default(),
        );
        let event = |value| intel.encode(&Attr::raw(0x01b7).with_config1(value));
        let [first, second, third] = [event(1)?.config, event(2)?.config, event(4)?.config];
        let claims =
            [&first, &second, &first, &third].map(|config| intel.counters().claim(&state, config));
        assert_eq!(claims, [true, true, true, false]);
        intel.counters().release(&state, &first);
        assert!(!intel.counters().claim(&state, &third));
        intel.counters().release(&state, &first);
        assert!(intel.counters().claim(&state, &third));
        Ok(())
    }

    #[test]
    fn the_first_period_floor_that_matches_applies() -> Result {
        for (config, expected) in [(0x0166, (256, 0xf)), (0x0266, (16, 0))] {
            let periods = invented()?.encode(&Attr::raw(config))?.periods;
            assert_eq!((periods.min, periods.zeros), expected);
        }
        Ok(())
    }

    #[test]
    fn no_constraint_is_hidden_by_those_before_it() {
        for kind in LISTED.iter().flat_map(|&(.., kinds)| kinds) {
            for (row, &(events, _)) in kind.constraints.iter().enumerate() {
                let codes = match events {
                    Code(code) | Including(code) => code..=code,
                    Selects(first, last) => first.into()..=last.into(),
                    All => 0..=0xff,
                };
                let before = &kind.constraints[..row];
                let is_hidden = |code| before.iter().any(|(events, _)| events.contains(code));
                assert!(!codes.into_iter().all(is_hidden));
            }
        }
    }

    #[test]
    fn cpuid_decides_which_counters_and_events_exist() -> Result {
        let reduced = probe(SKYLAKE, |cpu, _| {
            // Two general counters, two fixed, and no event for cache misses.
            cpu.set_cpuid(0xa, 0, 0x0730_0204);
            cpu.set_cpuid(0xa, 1, 1 << 4);
            cpu.set_cpuid(0xa, 3, 0x602);
        })
        .map_err(|_| ENODEV)?;
        assert!(reduced.counters().layout().counters == CounterMask::new(0b11, 0b11));
        assert_eq!(reduced.encode(&Attr::raw(0xc0))?.periods.max, 0x7fff_ffff);
        assert_eq!(reduced.generic_events().count(), 6);
        assert!(reduced
            .generic_events()
            .all(|(event, _)| event != Generic::CacheMisses && event != Generic::RefCycles));
        Ok(())
    }

    #[test]
    fn an_unlisted_model_counts_only_architectural_events() -> Result {
        // Thirteen events, less the one for bad speculation.
        let unlisted = probe(UNHEARD_OF, |cpu, _| {
            cpu.set_cpuid(0xa, 0, 0x0d30_0805);
            cpu.set_cpuid(0xa, 1, 1 << 9);
        })
        .map_err(|_| ENODEV)?;
        assert!(is_on(&unlisted, 0x019c, 0xff, 0));
        assert!(is_on(&unlisted, 0x0073, 0, 0));
        assert!(is_on(&unlisted, 0x412e, 0xff, 0));
        assert!(is_on(&unlisted, 0x0300, 0, 0b100));
        assert!(is_on(&unlisted, 0x81d0, 0, 0));
        Ok(())
    }
}
