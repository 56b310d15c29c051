// SPDX-License-Identifier: GPL-2.0

//! AMD's probe and event rules, against scripted CPUID.

use kernel::prelude::*;

#[kunit_tests(rpmu_amd)]
mod suite {
    use crate::assign::Constraint;
    use crate::counter::CounterMask;
    use crate::cpu::hw::{probe::Unsupported, script::Script, Amd, Counters, Events, Vendor};
    use crate::sys::perf::Attr;
    use kernel::error::{code::ENODEV, Result};

    fn probe(family: u32, model: u32, is_virtual: bool) -> Result<Amd, Unsupported> {
        let (cpu, mut environment) = Script::amd(family, model, 6);
        environment.identity.is_virtual = is_virtual;
        Amd::probe(&cpu, &environment, 0)
    }

    #[test]
    fn a_newer_amd_model_or_a_guests_old_one_counts_only_the_basic_events() -> Result {
        assert!(probe(0x15, 0x02, false).err() == Some(Unsupported::TooOld));
        for (family, is_virtual) in [(0x1b, false), (0x15, true)] {
            let amd = probe(family, 0x02, is_virtual).map_err(|_| ENODEV)?;
            assert_eq!(amd.generic_events().count(), 4);
            assert!(amd.encode(&Attr::raw(0xc0)).is_ok());
            assert!(amd.encode(&Attr::raw(0xff60)).is_err());
        }
        Ok(())
    }

    #[test]
    fn amds_four_old_counters_have_no_pairs_and_no_global_registers() -> Result {
        let (cpu, environment) = Script::amd(0x19, 0x11, 6);
        cpu.set_cpuid(0x8000_0001, 2, 0);
        let amd = Amd::probe(&cpu, &environment, 0).map_err(|_| ENODEV)?;
        let constraint = amd.encode(&Attr::raw(0xff03))?.constraint.get();
        assert!(constraint == Constraint::one_of(CounterMask::new(0b1111, 0)));
        assert!(!amd.counters().has_global_registers());
        Ok(())
    }

    #[test]
    fn a_last_counter_without_a_partner_begins_no_pair() -> Result {
        let (cpu, environment) = Script::amd(0x19, 0x11, 5);
        let amd = Amd::probe(&cpu, &environment, 0).map_err(|_| ENODEV)?;
        let constraint = amd.encode(&Attr::raw(0xff03))?.constraint.get();
        assert!(constraint == Constraint::pair(CounterMask::new(0b00101, 0)));
        assert!(amd.encode(&Attr::raw(0xf_0000_00ff)).is_err());
        Ok(())
    }
}
