// SPDX-License-Identifier: GPL-2.0

//! TSX: the filters for transactions, and Skylake's choice between those and a counter.

use crate::support::{event::group, log, pmu::is_drop_in, prelude::*};

const WORK: u64 = 1_000_000;
const SLACK: u64 = 2000;

const INSTRUCTIONS: u64 = 0xc0;
const IN_TX: u64 = 1 << 32;
const IN_TX_CP: u64 = 1 << 33;

const TSX_FORCE_ABORT: u64 = 0x10f;
const SWITCH: &str = "allow_tsx_force_abort";

fn need_tsx() {
    require(features::has_tsx(), "TSX");
}

fn need_force_abort() {
    model::need();
    require(chip::has(cpuid::TSX_FORCE_ABORT), "TSX force-abort");
}

fn transaction(instructions: u64, aborts: bool) {
    model::ask(Op::Transaction, &[instructions, aborts.into()]);
}

/// Asserts that four events share three counters, and that transactions are left alone.
fn assert_transactions_spared(pmu: &Pmu) {
    let events = [(); 4].map(|()| pmu.branches().open());
    events.iter().for_each(Event::enable);
    while events.iter().any(|event| event.count() < WORK) {
        spin(WORK);
        assert_eq!(model::ask(Op::Peek, &[0, TSX_FORCE_ABORT]), 0);
        assert_eq!(
            model::ask(Op::Peek, &[0, Chip::this().select_msr(3)]) & chip::ENABLE,
            0
        );
    }
}

tests!(
    fn the_filters_tell_committed_work_from_aborted() {
        need_tsx();
        both(|pmu| {
            let events =
                group([0, IN_TX, IN_TX | IN_TX_CP].map(|bits| pmu.raw(INSTRUCTIONS | bits)));
            events[0].during(|| {
                spin(WORK);
                transaction(2 * WORK, false);
                transaction(4 * WORK, true);
            });
            assert_near!(events[0].count(), 7 * WORK, SLACK);
            assert_eq!([events[1].count(), events[2].count()], [6 * WORK, 2 * WORK]);
        });
    }

    /// The interrupt aborts the transaction, which takes the overflow back. The built-in driver then
    /// claims the NMI only if another counter has overflowed too.
    fn the_nmi_of_an_overflow_that_is_taken_back_is_claimed() {
        rerun_if_stalled();
        need_tsx();
        log::make_room_for_unknown_nmis(1);
        both(|pmu| {
            let (log, event) = (
                Log::start(),
                pmu.raw(INSTRUCTIONS | IN_TX_CP).every(1 << 32).open(),
            );
            os::sleep_ms(150);
            if !pmu.is_ours {
                log::announce_unknown_nmi();
            }
            let before = model::tally(Tally::Interrupts);
            let count = event.measure(|| {
                transaction(1 << 33, false);
                spin(WORK);
            });
            assert_eq!(model::tally(Tally::Interrupts) - before, 1);
            assert_near!(count, WORK, SLACK);
            if pmu.is_ours {
                log.expect_no_unknown_nmi();
            }
        });
    }

    fn a_filter_that_cannot_work_is_refused() {
        need_tsx();
        both(|pmu| {
            let checkpointed = pmu.raw(INSTRUCTIONS | IN_TX_CP);
            pmu.assert_refuses(checkpointed.every(WORK), EOPNOTSUPP, "a period must be");
            let first = checkpointed.open();
            pmu.assert_refuses(checkpointed.beside(&first), EINVAL, "more counters");
            if features::has_any_thread() {
                pmu.assert_refuses(
                    pmu.raw(INSTRUCTIONS | IN_TX | (1 << 21)),
                    EOPNOTSUPP,
                    "with any",
                );
            }
        });
    }

    fn skylake_aborts_transactions_only_while_it_needs_counter_3() {
        need_force_abort();
        both(|pmu| {
            for size in [3, 4, 3] {
                let events = group(vec![pmu.branches(); size]);
                events[0].during(|| {
                    assert_eq!(
                        model::ask(Op::Peek, &[0, TSX_FORCE_ABORT]),
                        u64::from(size == 4)
                    )
                });
            }
        });
    }

    fn each_drivers_switch_spares_transactions() {
        need_force_abort();
        both(|pmu| {
            let _off = os::set(pmu.path(SWITCH), "0");
            assert_transactions_spared(pmu);
        });
    }

    fn the_built_in_drivers_switch_holds_for_rpmu_too() {
        need_force_abort();
        let _off = os::set(Pmu::built_in().path(SWITCH), "0");
        assert_transactions_spared(&Pmu::ours());
    }

    fn the_parameter_spares_transactions_and_doctor_compares_it() {
        need_force_abort();
        let _restore = driver::reloaded("allow_tsx_force_abort=0");
        assert_transactions_spared(&Pmu::ours());
        let expected = if is_drop_in() { "note" } else { "warning" };
        assert_eq!(super::doctor::ask("tsx").1, expected);
    }
);
