// SPDX-License-Identifier: GPL-2.0

//! Exactly what each vendor's registers are given, and in what order.

use kernel::prelude::*;

#[kunit_tests(rpmu_bank)]
mod suite {
    use crate::assign::Constraint;
    use crate::counter::{Counter, CounterMask};
    use crate::cpu::hw::{
        bank::{Bank, State, MAX_ROUNDS},
        script::{Script, UNMASK},
        select::Select,
        trial, Amd, Counters, Encoding, Intel, PeriodRange, Vendor,
    };
    use kernel::prelude::*;

    const USER: u64 = 0x51_00c0;
    const BOTH: u64 = 0x53_00c0;
    const ENABLE: u64 = 1 << 22;
    const TOP: u64 = 1 << 48;

    const AMD_CTL: u32 = 0xc001_0200;
    const AMD_GLOBAL_CTL: u32 = 0xc000_0301;
    const AMD_CLEAR: u32 = 0xc000_0302;
    const INTEL_GLOBAL_CTRL: u32 = 0x38f;
    const INTEL_CLEAR: u32 = 0x390;

    fn on_amd(
        counters: u32,
        test: impl FnOnce(&Bank<'_, <Amd as Vendor>::Counters, Script>),
    ) -> Result {
        let (cpu, environment) = Script::amd(0x19, 0x11, counters);
        let hw = Amd::probe(&cpu, &environment, 0).map_err(|_| ENODEV)?;
        test(&Bank {
            hw: hw.counters(),
            cpu: &cpu,
            state: &State::default(),
        });
        Ok(())
    }

    fn on_intel(test: impl FnOnce(&Bank<'_, <Intel as Vendor>::Counters, Script>)) -> Result {
        let (cpu, environment) = Script::intel(0x55, 4);
        cpu.set_cpuid(7, 3, 1 << 13);
        let hw = Intel::probe(&cpu, &environment, 0).map_err(|_| ENODEV)?;
        test(&Bank {
            hw: hw.counters(),
            cpu: &cpu,
            state: &State::default(),
        });
        Ok(())
    }

    fn event<C: From<Select>>(select: u64) -> Encoding<C> {
        let (select, periods) = (Select::from_raw(select), PeriodRange::of_width(48));
        Encoding {
            config: select.into(),
            constraint: Constraint::default().into(),
            periods,
            counts_kernel: select.os(),
            counts_handler: select.os(),
        }
    }

    fn start<C: Counters<Config: From<Select>>>(bank: &Bank<'_, C, Script>, bit: u32, select: u64) {
        bank.start(Counter::from_bit(bit), &event(select), 100, || ());
    }

    fn stop<C: Counters<Config: From<Select>>>(bank: &Bank<'_, C, Script>, bit: u32) -> u64 {
        bank.stop(Counter::from_bit(bit), &event(USER), || ())
    }

    /// One NMI: how many causes it finds, and which general counters it serves.
    fn nmi<C: Counters>(bank: &Bank<'_, C, Script>, known: u32) -> (u32, u64) {
        let mut served = 0;
        let serve = |counters: CounterMask| served |= counters.general().bits();
        let found = bank.frozen(|| {
            bank.collect(
                (CounterMask::new(known, 0), 0),
                false,
                |status| status,
                serve,
            )
        });
        (found.overflows + u32::from(found.late), served)
    }

    #[test]
    fn a_context_switch_writes_only_the_registers_that_it_must() -> Result {
        on_amd(6, |bank| {
            bank.disable_all();
            start(bank, 1, USER);
            bank.enable_all();
            assert!(bank.cpu.wrote(&[
                (AMD_CTL + 3, TOP - 100),
                (AMD_CTL + 2, USER),
                (AMD_GLOBAL_CTL, 0x3f)
            ]));
            bank.disable_all();
            stop(bank, 1);
            bank.enable_all();
            assert!(bank
                .cpu
                .wrote(&[(AMD_GLOBAL_CTL, 0), (AMD_CTL + 2, USER & !ENABLE)]));
        })
    }

    #[test]
    fn without_global_control_a_select_is_disabled_but_keeps_its_interrupt() -> Result {
        on_amd(0, |bank| {
            bank.disable_all();
            start(bank, 0, USER);
            assert!(bank.cpu.wrote(&[(AMD_CTL + 1, TOP - 100)]));
            bank.enable_all();
            assert!(bank.cpu.wrote(&[(AMD_CTL, USER)]));
            bank.disable_all();
            stop(bank, 0);
            assert!(bank.cpu.wrote(&[(AMD_CTL, USER & !ENABLE)]));
        })
    }

    #[test]
    fn the_filter_for_the_host_is_set_only_while_svm_is_on() -> Result {
        const HOST_ONLY: u64 = 1 << 41;
        on_amd(6, |bank| {
            bank.disable_all();
            for (svm, expected) in [(false, USER), (true, USER | HOST_ONLY)] {
                bank.cpu.virtualization.set(svm);
                start(bank, 0, USER | HOST_ONLY);
                assert!(bank
                    .cpu
                    .wrote(&[(AMD_CTL + 1, TOP - 100), (AMD_CTL, expected)]));
            }
        })
    }

    #[test]
    fn an_idle_counters_overflow_is_handled_and_only_counter_bits_are_cleared() -> Result {
        on_amd(6, |bank| {
            bank.cpu.reads.set(&[1 << 58 | 1 << 9 | 0b10_0100]);
            assert_eq!(nmi(bank, 0), (2, 0b10_0100));
            assert!(bank.cpu.wrote(&[(AMD_CLEAR, 0b10_0100)]));
        })
    }

    #[test]
    fn counters_are_frozen_only_if_they_would_count_the_handler() -> Result {
        on_amd(6, |bank| {
            for (bit, select, expected) in [
                (0, USER, &[(AMD_CLEAR, 1)][..]),
                (
                    1,
                    BOTH,
                    &[(AMD_GLOBAL_CTL, 0), (AMD_CLEAR, 1), (AMD_GLOBAL_CTL, 0x3f)],
                ),
            ] {
                start(bank, bit, select);
                bank.cpu.wrote(&[]);
                bank.cpu.reads.set(&[1]);
                nmi(bank, 0);
                assert!(bank.cpu.wrote(expected));
            }
        })
    }

    #[test]
    fn without_a_status_register_only_a_running_counter_can_have_overflowed() -> Result {
        on_amd(0, |bank| {
            (0..3).for_each(|bit| start(bank, bit, USER));
            bank.cpu.counters.set([5, TOP - 1, 0, 0, 0, 0, 0, 0]);
            assert_eq!(nmi(bank, 0), (2, 0b101));
            assert_eq!(nmi(bank, 0b100), (1, 0b001));
        })
    }

    #[test]
    fn stopping_an_overflowed_counter_earns_a_credit() -> Result {
        on_amd(0, |bank| {
            (0..2).for_each(|bit| start(bank, bit, USER));
            bank.cpu.counters.set([TOP - 1, 3, 0, 0, 0, 0, 0, 0]);
            assert_eq!(stop(bank, 0), u64::MAX);
            assert!(!bank.claim_late_nmi());
            assert_eq!(stop(bank, 1), 3);
            assert!(bank.claim_late_nmi());
        })
    }

    #[test]
    fn on_intel_every_nmi_unmasks_lvtpc_and_then_reads_the_status_again() -> Result {
        on_intel(|bank| {
            bank.cpu.reads.set(&[1 << 63, 1 << 63]);
            assert_eq!(nmi(bank, 0), (0, 0));
            assert!(bank.cpu.wrote(&[UNMASK]));

            bank.cpu.reads.set(&[1 << 55 | 1 << 33, 0b10]);
            assert_eq!(nmi(bank, 0), (2, 0b10));
            assert!(bank
                .cpu
                .wrote(&[(INTEL_CLEAR, 1 << 33), UNMASK, (INTEL_CLEAR, 0b10), UNMASK]));
        })
    }

    #[test]
    fn on_intel_only_an_nmi_that_has_masked_lvtpc_can_be_late() -> Result {
        on_intel(|bank| {
            bank.cpu.reads.set(&[0b11]);
            assert_eq!(nmi(bank, 0), (2, 0b11));
            assert_eq!(nmi(bank, 0), (0, 0));
            bank.cpu.lvtpc_masked.set(true);
            assert_eq!(nmi(bank, 0), (1, 0));
            assert_eq!(nmi(bank, 0), (0, 0));
        })
    }

    #[test]
    fn on_amd_lvtpc_is_unmasked_only_if_it_gets_masked() -> Result {
        on_amd(6, |bank| {
            let overflow = |masked| {
                bank.cpu.lvtpc_masked.set(masked);
                bank.cpu.reads.set(&[1]);
                nmi(bank, 0);
            };
            bank.reset();
            bank.cpu.wrote(&[]);
            overflow(false);
            assert!(bank.cpu.wrote(&[(AMD_CLEAR, 1)]));
            for _ in 0..20 {
                overflow(true);
                assert!(bank.cpu.wrote(&[UNMASK, (AMD_CLEAR, 1)]));
            }
        })
    }

    #[test]
    fn the_trial_of_the_registers_writes_only_to_an_idle_counter() -> Result {
        const PATTERN: u64 = 0x5a5a_a5a5;
        on_amd(3, |bank| {
            let running = || {
                let found = trial::test_registers(bank.hw, bank.cpu);
                found.ok().flatten().map(|(msr, _)| msr.address())
            };
            bank.cpu.reads.set(&[USER, 0, USER, PATTERN]);
            assert_eq!(running(), Some(AMD_CTL));
            assert!(bank.cpu.wrote(&[(AMD_CTL + 3, PATTERN)]));
            bank.cpu.reads.set(&[USER; 3]);
            assert_eq!(running(), Some(AMD_CTL));
            assert!(bank.cpu.wrote(&[]));
        })
    }

    #[test]
    fn a_value_is_sign_extended_from_the_counters_width() -> Result {
        on_amd(6, |bank| {
            bank.cpu
                .counters
                .set([TOP - 2, !(TOP - 1) | 5, 0, 0, 0, 0, 0, 0]);
            let values = [0, 1].map(|bit| {
                bank.read(Counter::from_bit(bit), crate::cpu::hw::Reading::Direct) as i64
            });
            assert_eq!(values, [-2, 5]);
        })
    }

    #[test]
    fn the_nmi_handler_gives_up_on_a_status_bit_that_never_clears() -> Result {
        on_intel(|bank| {
            bank.cpu.reads.set(&[1; 100]);
            let found = bank.collect((CounterMask::EMPTY, 0), false, |status| status, |_| ());
            assert!(found.stuck);
            assert_eq!(found.overflows, MAX_ROUNDS);
        })
    }

    #[test]
    fn fixed_counters_share_their_control_register() -> Result {
        on_intel(|bank| {
            start(bank, 32, USER);
            assert!(bank.cpu.wrote(&[
                (0x309, TOP - 100),
                (0x38d, 0xa),
                (INTEL_GLOBAL_CTRL, 0x7_0000_00ff)
            ]));
            start(bank, 34, BOTH);
            stop(bank, 32);
            assert!(bank
                .cpu
                .wrote(&[(0x30b, TOP - 100), (0x38d, 0xb0a), (0x38d, 0xb00)]));
        })
    }

    #[test]
    fn transactions_abort_from_before_counter_3_is_loaded_until_it_is_cleared() -> Result {
        on_intel(|bank| {
            bank.disable_all();
            bank.cpu.reads.set(&[0b100, 0b101]);
            start(bank, 3, USER);
            stop(bank, 3);
            bank.enable_all();
            assert!(bank.cpu.wrote(&[
                (0x10f, 0b101),
                (0xc4, TOP - 100),
                (0x189, USER),
                (0x189, 0),
                (0x10f, 0b100)
            ]));
        })
    }

    #[test]
    fn while_all_counters_are_disabled_a_select_is_written_only_if_it_changes() -> Result {
        on_intel(|bank| {
            bank.disable_all();
            for bit in 0..3 {
                start(bank, bit, USER);
                stop(bank, bit);
            }
            bank.cpu.wrote(&[]);
            start(bank, 0, USER);
            start(bank, 1, BOTH);
            bank.enable_all();
            assert!(bank.cpu.wrote(&[
                (0xc1, TOP - 100),
                (0xc2, TOP - 100),
                (0x187, BOTH),
                (0x188, 0),
                (INTEL_GLOBAL_CTRL, 0x7_0000_00ff)
            ]));
        })
    }
}
