// SPDX-License-Identifier: GPL-2.0

//! Overflows that signal the task.

use super::sampling::{skid, SKID_PERIOD};
use super::sampling::{PERIOD, TEN};
use crate::support::signal::{self, seen, POLL_HUP, POLL_IN, TRAP_PERF};
use crate::support::{event::group, prelude::*};

pub fn trapping(options: Options) -> Event {
    signal::catch(libc::SIGTRAP);
    let options = options.with(|attr| {
        attr.set_sigtrap(1);
        attr.set_remove_on_exec(1);
    });
    options.open()
}

tests!(
    fn each_overflow_sends_sigio() {
        rerun_if_stalled();
        both(|pmu| {
            let event = pmu.instructions().every(PERIOD).open();
            signal::catch_sigio(&event);
            event.during(|| spin(TEN));
            assert_eq!((seen(POLL_IN), seen(POLL_HUP)), (10, 0));
        });
    }

    fn refresh_allows_so_many_samples_and_then_stops() {
        rerun_if_stalled();
        both(|pmu| {
            let event = pmu.instructions().every(PERIOD).open();
            let mut ring = event.map();
            signal::catch_sigio(&event);
            for round in 1..=2 {
                event.refresh(3);
                spin(TEN);
                assert_eq!(ring.periods(), [PERIOD; 3]);
                assert_eq!((seen(POLL_IN), seen(POLL_HUP)), (2 * round, round));
                let skid = model::slack(1000, PERIOD / 100);
                assert_near!(event.count(), 3 * round * PERIOD, skid);
            }
        });
    }

    fn each_overflow_sends_sigtrap() {
        rerun_if_stalled();
        both(|pmu| {
            trapping(pmu.instructions().every(PERIOD)).during(|| spin(TEN));
            assert_eq!(seen(TRAP_PERF), 10);
        });
    }

    fn skid_into_the_kernel_loses_no_sigtrap() {
        rerun_if_stalled();
        both(|pmu| {
            skid(&trapping(pmu.instructions().every(SKID_PERIOD)));
            assert_eq!(seen(TRAP_PERF), 10);
        });
    }

    /// perf warns if a user-only event traps again before its last trap has been sent.
    fn a_storm_of_skidding_sigtraps_trips_no_warning() {
        let options = Pmu::ours()
            .instructions()
            .every(Chip::this().shortest_period());
        for delay in [0, 30, 300] {
            let _late = model::with(Op::DelayInterrupt, delay);
            os::as_nobody(|| {
                trapping(options).during(|| workload::syscalls(2000));
                assert!(seen(TRAP_PERF) > 0);
            });
        }
    }

    /// The interrupt that has the trap sent is late, so the program gets to a second overflow.
    fn an_overflow_before_the_last_sigtrap_is_sent_is_dropped() {
        const LONG: u64 = 1 << 30;
        rerun_if_stalled();
        let event = trapping(Pmu::ours().instructions().every(LONG));
        let mut ring = event.map();
        event.during(|| {
            // A page fault would send the trap too.
            model::retire(LONG);
            let _held = model::with(Op::HoldInterrupts, 1);
            model::retire(LONG);
            model::retire(LONG);
        });
        assert_eq!((ring.take().len(), seen(TRAP_PERF)), (2, 2));
        assert_eq!(event.read().lost, 1);
    }

    /// The leader's sample reads the group and stops the leader, with the sibling's overflow still
    /// to be served.
    fn a_sample_may_stop_its_group_in_the_middle_of_an_nmi() {
        rerun_if_stalled();
        let (pmu, chip, stats) = (Pmu::ours(), Chip::this(), Stats::now());
        let leader = pmu
            .branches()
            .every(20_000)
            .sampling(perf::PERF_SAMPLE_READ);
        let leader = leader.with(|attr| attr.read_format = perf::PERF_FORMAT_GROUP.into());
        let events = group([leader, pmu.branches().every(20_011)]);
        let mut rings = [events[0].map(), events[1].map()];
        let _late = model::with(Op::DelayInterrupt, 200);
        events[0].refresh(1);
        spin(PERIOD);

        let samples = rings[0].take();
        assert_eq!(samples.len(), 1);
        assert_eq!(samples[0].counts, [events[1].count(); 2]);
        assert_eq!(rings[1].periods(), [20_011]);
        assert_eq!(stats.growth(["overflows", "spurious"]), [2, 0]);
        assert_eq!(model::overflowed(&chip), 0);
    }
);
