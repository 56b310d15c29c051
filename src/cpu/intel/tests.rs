// SPDX-License-Identifier: GPL-2.0

//! Intel's probe and event rules, against scripted CPUID.

use kernel::prelude::*;

#[kunit_tests(rpmu_intel)]
mod suite {
    use super::super::*;
    use crate::cpu::script::Script;
    use kernel::error::code::ENODEV;

    const HASWELL: u32 = 0x3f;
    const BROADWELL: u32 = 0x4f;
    const SKYLAKE: u32 = 0x55;
    const ICELAKE: u32 = 0x6a;
    const SAPPHIRE_RAPIDS: u32 = 0x8f;
    const GRANITE_RAPIDS: u32 = 0xad;

    fn probe(model: u32, change: impl Fn(&Script, &mut Host)) -> Result<Intel, Unsupported> {
        let (regs, mut host) = Script::intel(model, if model < ICELAKE { 4 } else { 5 });
        change(&regs, &mut host);
        Intel::probe(&regs, &host)
    }

    fn intel(model: u32) -> Result<Intel> {
        probe(model, |_, _| ()).map_err(|_| ENODEV)
    }

    /// The general and the fixed counters that can count `config`.
    fn allowed(intel: &Intel, config: u64) -> Option<(u32, u32)> {
        let allowed = intel.demands(Select::from_raw(config)).ok()?.need.allowed;
        Some((allowed.general_mask(), allowed.fixed_mask()))
    }

    #[test]
    fn each_refusal_has_its_reason() {
        let refusal = |model, change: &dyn Fn(&Script, &mut Host)| probe(model, change).err();
        let version = |number: u32| {
            move |regs: &Script, _: &mut Host| regs.set_cpuid(0xa, 0, 0x0730_0800 | number)
        };
        assert!(
            refusal(SKYLAKE, &|regs, _| regs.set_cpuid(0xa, 0, 0)) == Some(Unsupported::NoCounters)
        );
        assert!(
            refusal(SKYLAKE, &|regs, _| regs.set_cpuid(0xa, 0, !0))
                == Some(Unsupported::NoCounters)
        );
        assert!(refusal(SKYLAKE, &version(1)) == Some(Unsupported::TooOld));
        assert!(refusal(SKYLAKE, &version(6)) == Some(Unsupported::Unreservable));
        assert!(
            refusal(SKYLAKE, &|regs, _| regs.set_cpuid(7, 3, 1 << 15)) == Some(Unsupported::Hybrid)
        );
        assert!(refusal(GRANITE_RAPIDS, &|_, _| ()) == Some(Unsupported::Unlisted));
        let alone = |regs: &Script, host: &mut Host| {
            version(6)(regs, host);
            (host.built_in, host.unlisted_cpu) = (false, true);
        };
        assert!(refusal(GRANITE_RAPIDS, &alone).is_none());
    }

    #[test]
    fn events_go_where_they_work() -> Result {
        for (model, config, expected) in [
            (SKYLAKE, 0x00c0, Some((0xff, 0b001))),
            (SKYLAKE, 0x0100_00c0, Some((0xff, 0))),
            (SKYLAKE, 0x0020_003c, Some((0xff, 0b010))),
            (SKYLAKE, 0x01c0, Some((0b10, 0))),
            (SKYLAKE, 0x0300, Some((0, 0b100))),
            (SKYLAKE, 0x0100_0300, None),
            (SKYLAKE, 0x0400, None),
            (SKYLAKE, 0x01b7, None),
            (BROADWELL, 0x0ca3, Some((0b100, 0))),
            (BROADWELL, 0x04a3, Some((0xff, 0))),
            (ICELAKE, 0x0400, Some((0, 0b1000))),
            (ICELAKE, 0x8000, None),
            (ICELAKE, 0x14a3, Some((0xff, 0))),
            (ICELAKE, 0x0ca3, Some((0x0f, 0))),
            (SAPPHIRE_RAPIDS, 0x013c, Some((0xff, 0b100))),
            (SAPPHIRE_RAPIDS, 0x412e, Some((0xff, 0))),
            (SAPPHIRE_RAPIDS, 0xe124, Some((0x0f, 0))),
            (SAPPHIRE_RAPIDS, 0x012a, None),
        ] {
            assert_eq!(allowed(&intel(model)?, config), expected);
        }
        Ok(())
    }

    #[test]
    fn haswell_refuses_leaking_events_only_with_smt() -> Result {
        let with_smt = probe(HASWELL, |_, host| host.smt = true).map_err(|_| ENODEV)?;
        assert_eq!(allowed(&with_smt, 0x81d0), None);
        assert_eq!(allowed(&intel(HASWELL)?, 0x81d0), Some((0x0f, 0)));
        Ok(())
    }

    #[test]
    fn periods_have_their_floors() -> Result {
        for (model, config, expected) in [
            (HASWELL, 0x00c0, (32, 0)),
            (HASWELL, 0x01c0, (128, 0)),
            (BROADWELL, 0x00c0, (2, 0)),
            (BROADWELL, 0x01c0, (128, 0x3f)),
            (SKYLAKE, 0x01c0, (2, 0)),
        ] {
            let demands = intel(model)?.demands(Select::from_raw(config))?;
            assert_eq!((demands.min_period, demands.period_zeros), expected);
        }
        Ok(())
    }

    #[test]
    fn cpuid_decides_what_exists() -> Result {
        let reduced = probe(SKYLAKE, |regs, _| {
            // Two general counters, two fixed, and no event for cache misses.
            regs.set_cpuid(0xa, 0, 0x0730_0204);
            regs.set_cpuid(0xa, 1, 1 << 4);
            regs.set_cpuid(0xa, 3, 0x602);
        })
        .map_err(|_| ENODEV)?;
        assert!(reduced.layout.counters == CounterSet::new(0b11, 0b11));
        assert_eq!(reduced.layout.max_period, 0x7fff_ffff);
        assert_eq!(reduced.generic_events().count(), 6);
        assert!(reduced
            .generic_events()
            .all(|(event, _)| event != Generic::CacheMisses && event != Generic::RefCycles));
        Ok(())
    }

    #[test]
    fn an_unlisted_model_counts_only_architectural_events() -> Result {
        let unlisted =
            probe(GRANITE_RAPIDS, |_, host| host.unlisted_cpu = true).map_err(|_| ENODEV)?;
        assert_eq!(allowed(&unlisted, 0x412e), Some((0xff, 0)));
        assert_eq!(allowed(&unlisted, 0x0300), Some((0, 0b100)));
        assert_eq!(allowed(&unlisted, 0x81d0), None);
        Ok(())
    }
}
