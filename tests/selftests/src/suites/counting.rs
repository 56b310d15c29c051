// SPDX-License-Identifier: GPL-2.0

//! Events that count.

use crate::support::{event::group, prelude::*};

const WORK: u64 = 10_000_000;
/// 0.01% of [`WORK`]. It covers the instructions around a loop.
const SLACK: u64 = WORK / 10_000;

/// What [`WORK`] more instructions add to an event.
fn difference(event: &Event) -> u64 {
    let [_warm, short, long] = [100, WORK, 2 * WORK].map(|length| event.measure(|| spin(length)));
    long - short
}

tests!(
    fn a_longer_loop_adds_exactly_its_instructions() {
        both(|pmu| {
            let added = difference(&pmu.instructions().open());
            note(format!("{added} for {WORK}"));
            assert_near!(added, WORK, SLACK);
        });
    }

    fn branches_and_cycles_follow_their_rules() {
        model::need();
        both(|pmu| {
            assert_near!(difference(&pmu.branches().open()), WORK / 2, SLACK);
            assert_near!(
                difference(&pmu.event("cpu-cycles").open()),
                WORK * 3 / 2,
                SLACK
            );
        });
    }

    fn every_general_counter_counts() {
        both(|pmu| {
            let events = group(vec![pmu.branches(); Chip::this().counters]);
            events[0].during(|| spin(WORK));
            for event in &events {
                assert_near!(event.count(), WORK / 2, SLACK);
            }
        });
    }

    fn user_and_kernel_add_up() {
        both(|pmu| {
            let all = pmu.instructions().and_kernel();
            let events = group([all, pmu.instructions(), pmu.instructions().kernel_only()]);
            events[0].during(|| workload::syscalls(5000));
            let [all, user, kernel] = [0, 1, 2].map(|n| events[n].count());
            assert_near!(user, 4 * 5000, SLACK);
            assert!(kernel > 10 * user, "{kernel}");
            // Without a global gate, the three start one after another.
            assert_near!(user + kernel, all, all / 50);
        });
    }

    fn a_task_event_follows_its_task_and_no_other() {
        both(|pmu| {
            let count = pmu.instructions().open().measure(|| {
                for cpu in pmu.core_cpus().into_iter().cycle().skip(1).take(4) {
                    os::pin(cpu);
                    spin(WORK / 4);
                    os::spawn(|| spin(WORK)).join();
                }
            });
            assert_near!(count, WORK, 10 * SLACK);
        });
    }

    fn a_cpu_event_counts_all_that_runs_there() {
        model::need();
        require(os::cpu_count() > 1, "two CPUs");
        both(|pmu| {
            let event = pmu.instructions().all_on(0).open();
            let [before, _] = model::instructions();
            let count = event.measure(|| {
                for cpu in [0, 1] {
                    os::spawn(|| {
                        os::pin(cpu);
                        spin(2 * WORK);
                    })
                    .join();
                }
            });
            // Whatever else ran meanwhile is in the model's count too, from a little earlier.
            assert_near!(count, model::instructions()[0] - before, WORK / 50);
            assert_near!(count, 2 * WORK, WORK / 5);
        });
    }

    fn counts_cross_every_power_of_two() {
        model::need();
        let chip = Chip::this();
        // A step may not pass two overflows, and narrow writes keep those 2^31 apart.
        let (step, steps) = if chip.intel && chip.version < 4 {
            (1 << 30, 20)
        } else {
            (1 << 45, 20)
        };
        both(|pmu| {
            // On Intel, one gets a fixed counter and the other a general one.
            let events = group([pmu.instructions(); 2]);
            let mut expected = 0;
            events[0].during(|| {
                for size in [1 << 30; 5].into_iter().chain(vec![step; steps]) {
                    model::retire(size);
                    expected += size;
                    assert_near!(events[1].count(), expected, 20 * SLACK);
                }
            });
            assert_eq!(events[0].count(), events[1].count());
        });
    }

    fn events_and_formats_are_the_built_in_drivers() {
        let (ours, theirs) = (Pmu::ours(), Pmu::built_in());
        let unsupported = ["mem-", "tx-", "el-", "cycles-", "topdown-", "slots"];
        for name in os::list(theirs.path("events")) {
            let file = format!("events/{name}");
            if name == "ref-cycles" && Chip::this().intel && Chip::this().fixed & 0b100 == 0 {
                // The built-in driver names it even without the counter that counts it.
                assert!(!ours.path(&file).exists());
            } else if !unsupported.iter().any(|prefix| name.starts_with(prefix)) {
                assert_eq!(
                    os::read(ours.path(&file)),
                    os::read(theirs.path(&file)),
                    "{name}"
                );
            }
        }
        for name in os::list(ours.path("format")) {
            assert_eq!(ours.field_bits(&name), theirs.field_bits(&name), "{name}");
        }
        assert_eq!(
            os::read(ours.path("events/cycles")),
            os::read(ours.path("events/cpu-cycles"))
        );
        assert_eq!(ours.is_hybrid(), ours.name != "rpmu");
    }
);
