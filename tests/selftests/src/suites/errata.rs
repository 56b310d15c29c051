// SPDX-License-Identifier: GPL-2.0

//! Counters that some events must be kept off.

use crate::support::prelude::*;

const WORK: u64 = 2_000_000;

/// Retired loads, which on Haswell also add to the other thread's counter of the same number.
const LOADS: u64 = 0x81d0;

fn need_haswells_threads() {
    model::need();
    let siblings = os::read("/sys/devices/system/cpu/cpu0/topology/thread_siblings_list");
    require(
        Chip::this().is_haswell() && siblings == "0-1",
        "Haswell with SMT",
    );
}

/// Counts with so many events on each thread, until all have counted. The model reports a violation
/// if both threads use a counter that leaks.
fn count_on_both_threads(pmu: &Pmu, each: usize) {
    need_haswells_threads();
    for other in [pmu.branches(), pmu.raw(LOADS)] {
        let options = [pmu.raw(LOADS).all_on(0), other.all_on(1)];
        let options = options
            .into_iter()
            .flat_map(|event| vec![event.and_kernel(); each]);
        let events: Vec<_> = options.map(Options::open).collect();
        events.iter().for_each(Event::enable);
        for _ in 0..3 {
            let before: Vec<_> = events.iter().map(Event::count).collect();
            while events
                .iter()
                .zip(&before)
                .any(|(event, &before)| event.count() == before)
            {
                os::with_switches(6, |_| spin(WORK));
            }
        }
    }
}

tests!(
    fn haswells_threads_keep_off_the_counters_that_the_other_corrupts() {
        both(|pmu| count_on_both_threads(pmu, 2));
    }

    /// The built-in driver fails this. When an event does not fit, it gives up the counter that the
    /// event had last, which another may have by now.
    fn haswells_threads_keep_off_corrupted_counters_while_events_take_turns() {
        count_on_both_threads(&Pmu::ours(), 4);
    }

    /// For a pinned event perf disables and enables each PMU that the CPU has had an event of. The idle
    /// built-in driver would then let the selects count that rpmu has left behind.
    fn haswells_threads_keep_off_corrupted_counters_beside_pinned_events() {
        need_haswells_threads();
        both(|pmu| {
            let threads = [0, 1].map(|cpu| {
                drop(Pmu::main().instructions().all_on(cpu).open());
                move || {
                    os::pin(cpu);
                    let _pinned = pmu.instructions().with(|attr| attr.set_pinned(1)).open();
                    let loads = pmu.raw(LOADS).open();
                    for _ in 0..300 {
                        loads.during(|| spin(WORK / 20));
                        std::thread::sleep(std::time::Duration::from_micros(100));
                    }
                }
            });
            threads.map(os::spawn).into_iter().for_each(os::Child::join);
        });
    }

    /// The built-in driver puts them there, and they stay at 0.
    fn broadwell_keeps_user_only_events_off_its_upper_counters() {
        let (chip, pmu) = (Chip::this(), Pmu::ours());
        require(
            chip.intel && chip.version == 3 && chip.counters == 8,
            "Broadwell without SMT",
        );
        let events = [(); 8].map(|()| pmu.branches().open());
        events.iter().for_each(Event::enable);
        // In rounds and not in time, which passes on a busy host while nothing runs.
        let (mut rounds, running) = ([0; 8], || {
            events.each_ref().map(|event| event.read().running_ns)
        });
        while rounds.iter().any(|&own| own < 10) {
            let before = running();
            spin(WORK);
            for ((own, now), before) in rounds.iter_mut().zip(running()).zip(before) {
                *own += u32::from(now > before);
            }
        }
        let counts = events.each_ref().map(Event::count);
        assert!(counts.iter().all(|&count| count > 0), "{counts:?}");
        drop(events);

        let with_kernel = crate::support::event::group([pmu.branches().and_kernel(); 8]);
        with_kernel[0].during(|| spin(WORK));
        assert!(with_kernel.iter().all(|event| event.count() >= WORK / 2));
    }
);
