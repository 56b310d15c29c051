// SPDX-License-Identifier: GPL-2.0

//! Exactly what each vendor's registers are given, and in what order.

use kernel::prelude::*;

#[kunit_tests(rpmu_bank)]
mod suite {
    use super::super::*;
    use crate::cpu::{
        amd::Amd,
        intel::Intel,
        script::{Script, UNMASK},
    };
    use kernel::prelude::*;

    const USER: u64 = 0x51_00c0;
    const BOTH: u64 = 0x53_00c0;
    const TOP: u64 = 1 << 48;

    const AMD_CTL: u32 = 0xc001_0200;
    const AMD_GATE: u32 = 0xc000_0301;
    const AMD_CLEAR: u32 = 0xc000_0302;
    const INTEL_GATE: u32 = 0x38f;
    const INTEL_CLEAR: u32 = 0x390;

    fn on_amd(counters: u32, test: impl FnOnce(&Bank<'_, Amd, Script>)) -> Result {
        let (regs, host) = Script::amd(0x19, 0x11, counters);
        let hal = Amd::probe(&regs, &host).map_err(|_| ENODEV)?;
        test(&Bank {
            hal: &hal,
            regs: &regs,
            state: &State::default(),
        });
        Ok(())
    }

    fn on_intel(test: impl FnOnce(&Bank<'_, Intel, Script>)) -> Result {
        let (regs, host) = Script::intel(0x55, 4);
        regs.set_cpuid(7, 3, 1 << 13);
        let hal = Intel::probe(&regs, &host).map_err(|_| ENODEV)?;
        test(&Bank {
            hal: &hal,
            regs: &regs,
            state: &State::default(),
        });
        Ok(())
    }

    fn start<H: Hal>(bank: &Bank<'_, H, Script>, slot: usize, select: u64) {
        bank.start(Counter::from_slot(slot), Select::from_raw(select), 100);
    }

    /// One NMI: how many overflows it finds, and which general counters it serves.
    fn nmi<H: Hal>(bank: &Bank<'_, H, Script>, known: u32) -> (u32, u32) {
        let mut served = 0;
        let serve = |set: CounterSet| served |= set.general_mask();
        (
            bank.frozen(true, || bank.collect(CounterSet::new(known, 0), 0, serve))
                .overflows,
            served,
        )
    }

    #[test]
    fn a_context_switch_touches_only_what_it_must() -> Result {
        on_amd(6, |bank| {
            bank.set_paused(true);
            start(bank, 1, USER);
            bank.set_paused(false);
            assert!(bank.regs.wrote(&[
                (AMD_CTL + 3, TOP - 100),
                (AMD_CTL + 2, USER),
                (AMD_GATE, 0x3f)
            ]));
            bank.set_paused(true);
            bank.stop(Counter::from_slot(1));
            bank.set_paused(false);
            assert!(bank.regs.wrote(&[(AMD_GATE, 0), (AMD_CTL + 2, 0)]));
        })
    }

    #[test]
    fn without_a_global_gate_the_selects_are_the_gate() -> Result {
        on_amd(0, |bank| {
            bank.set_paused(true);
            start(bank, 0, USER);
            assert!(bank.regs.wrote(&[(AMD_CTL + 1, TOP - 100)]));
            bank.set_paused(false);
            assert!(bank.regs.wrote(&[(AMD_CTL, USER)]));
            bank.set_paused(true);
            bank.stop(Counter::from_slot(0));
            assert!(bank.regs.wrote(&[(AMD_CTL, 0)]));
        })
    }

    #[test]
    fn an_idle_counter_is_handled_and_only_counter_bits_are_cleared() -> Result {
        on_amd(6, |bank| {
            bank.regs.reads.set(&[1 << 58 | 1 << 9 | 0b10_0100]);
            assert_eq!(nmi(bank, 0), (2, 0b10_0100));
            assert!(bank.regs.wrote(&[(AMD_CLEAR, 0b10_0100)]));
        })
    }

    #[test]
    fn counters_are_frozen_only_if_they_would_count_the_handler() -> Result {
        on_amd(6, |bank| {
            for (slot, select, expected) in [
                (0, USER, &[(AMD_CLEAR, 1)][..]),
                (1, BOTH, &[(AMD_GATE, 0), (AMD_CLEAR, 1), (AMD_GATE, 0x3f)]),
            ] {
                start(bank, slot, select);
                bank.regs.wrote(&[]);
                bank.regs.reads.set(&[1]);
                nmi(bank, 0);
                assert!(bank.regs.wrote(expected));
            }
        })
    }

    #[test]
    fn without_status_only_a_running_counter_can_have_overflowed() -> Result {
        on_amd(0, |bank| {
            (0..3).for_each(|slot| start(bank, slot, USER));
            bank.regs.counters.set([5, TOP - 1, 0, 0, 0, 0, 0, 0]);
            assert_eq!(nmi(bank, 0), (2, 0b101));
            assert_eq!(nmi(bank, 0b100), (1, 0b001));
        })
    }

    #[test]
    fn stopping_an_overflowed_counter_earns_a_credit() -> Result {
        on_amd(0, |bank| {
            (0..2).for_each(|slot| start(bank, slot, USER));
            bank.regs.counters.set([TOP - 1, 3, 0, 0, 0, 0, 0, 0]);
            assert_eq!(bank.stop(Counter::from_slot(0)), u64::MAX);
            assert!(!bank.state.credits.any());
            assert_eq!(bank.stop(Counter::from_slot(1)), 3);
            assert!(bank.state.credits.any());
        })
    }

    #[test]
    fn intel_unmasks_even_for_nothing_and_looks_again_afterwards() -> Result {
        on_intel(|bank| {
            bank.regs.reads.set(&[1 << 63, 1 << 63]);
            assert_eq!(nmi(bank, 0), (0, 0));
            assert!(bank.regs.wrote(&[UNMASK]));

            bank.regs.reads.set(&[1 << 55 | 1 << 33, 0b10]);
            assert_eq!(nmi(bank, 0), (2, 0b10));
            assert!(bank.regs.wrote(&[
                (INTEL_CLEAR, 1 << 33),
                UNMASK,
                (INTEL_CLEAR, 0b10),
                UNMASK
            ]));
        })
    }

    #[test]
    fn a_bit_that_never_clears_ends_the_loop() -> Result {
        on_intel(|bank| {
            bank.regs.reads.set(&[1; 100]);
            let found = bank.collect(CounterSet::EMPTY, 0, |_| ());
            assert!(found.stuck);
            assert_eq!(found.overflows, MAX_ROUNDS);
        })
    }

    #[test]
    fn fixed_counters_share_their_control_register() -> Result {
        on_intel(|bank| {
            start(bank, 12, USER);
            assert!(bank.regs.wrote(&[
                (0x309, TOP - 100),
                (0x38d, 0xa),
                (INTEL_GATE, 0x7_0000_00ff)
            ]));
            start(bank, 14, BOTH);
            bank.stop(Counter::from_slot(12));
            assert!(bank
                .regs
                .wrote(&[(0x30b, TOP - 100), (0x38d, 0xb0a), (0x38d, 0xb00)]));
        })
    }

    #[test]
    fn transactions_abort_exactly_while_counter_3_is_selected() -> Result {
        on_intel(|bank| {
            bank.set_paused(true);
            bank.regs.reads.set(&[0b100, 0b101]);
            start(bank, 3, USER);
            bank.stop(Counter::from_slot(3));
            bank.set_paused(false);
            assert!(bank.regs.wrote(&[
                (0xc4, TOP - 100),
                (0x10f, 0b101),
                (0x189, USER),
                (0x189, 0),
                (0x10f, 0b100)
            ]));
        })
    }

    #[test]
    fn while_all_are_held_a_select_is_written_only_if_it_changes() -> Result {
        on_intel(|bank| {
            bank.set_paused(true);
            for slot in 0..3 {
                start(bank, slot, USER);
                bank.stop(Counter::from_slot(slot));
            }
            bank.regs.wrote(&[]);
            start(bank, 0, USER);
            start(bank, 1, BOTH);
            bank.set_paused(false);
            assert!(bank.regs.wrote(&[
                (0xc1, TOP - 100),
                (0xc2, TOP - 100),
                (0x187, BOTH),
                (0x188, 0),
                (INTEL_GATE, 0x7_0000_00ff)
            ]));
        })
    }
}
