// SPDX-License-Identifier: GPL-2.0

//! How events share the counters, and which tasks they follow.

use crate::support::{event::group, prelude::*};
use std::os::unix::process::CommandExt;
use std::process::Command;

const WORK: u64 = 10_000_000;
const SLACK: u64 = 20_000;

/// Enables events, and spins until `done`, and for long enough that they can be rotated many times.
/// Returns the branches that ran.
fn run_until(events: &[&Event], done: impl Fn() -> bool) -> u64 {
    events.iter().for_each(|event| event.enable());
    let rounds = (1..300).find(|&round| {
        spin(WORK);
        round >= 4 && done()
    });
    events.iter().for_each(|event| event.disable());
    rounds.expect("the events never got their turn") * WORK / 2
}

fn open_many(options: Options, count: usize) -> Vec<Event> {
    (0..count).map(|_| options.open()).collect()
}

tests!(
    fn a_group_that_can_never_fit_fails_at_open() {
        both(|pmu| {
            let events = group(vec![pmu.branches(); Chip::this().counters]);
            assert_eq!(pmu.branches().beside(&events[0]).error(), Some(EINVAL));
        });
    }

    fn a_group_may_have_a_software_leader() {
        both(|pmu| {
            let clock = Options::new(
                perf::PERF_TYPE_SOFTWARE,
                perf::PERF_COUNT_SW_TASK_CLOCK.into(),
            );
            let events = group(
                [clock]
                    .into_iter()
                    .chain(vec![pmu.branches(); Chip::this().counters]),
            );
            assert_eq!(pmu.branches().beside(&events[0]).error(), Some(EINVAL));
            events[0].during(|| spin(WORK));
            assert_near!(events[1].count(), WORK / 2, SLACK);
        });
    }

    fn a_group_runs_whole_or_not_at_all() {
        both(|pmu| {
            let size = Chip::this().counters / 2 + 1;
            let groups = [(); 2].map(|()| group(vec![pmu.branches(); size]));
            let all_ran = || groups.iter().all(|events| events[0].count() > WORK);
            let branches = run_until(&[&groups[0][0], &groups[1][0]], all_ran);
            for events in &groups {
                assert!(events
                    .iter()
                    .all(|event| event.count() == events[0].count()));
            }
            assert_near!(groups[0][0].count() + groups[1][0].count(), branches, SLACK);
        });
    }

    fn multiplexed_events_share_the_counts_and_the_time() {
        both(|pmu| {
            let counters = Chip::this().counters as u64;
            let events = open_many(pmu.branches(), 2 * counters as usize);
            let all_ran = || events.iter().all(|event| event.count() > WORK);
            let branches = run_until(&events.iter().collect::<Vec<_>>(), all_ran);
            let readings: Vec<_> = events.iter().map(Event::read).collect();
            let counted: u64 = readings.iter().map(|reading| reading.count).sum();
            assert_near!(counted, counters * branches, counters * branches / 100);
            assert!(
                readings
                    .iter()
                    .all(|r| 0 < r.running_ns && r.running_ns < r.enabled_ns),
                "{readings:?}"
            );
            // In percent of a counter.
            let shares: u64 = readings
                .iter()
                .map(|r| 100 * r.running_ns / r.enabled_ns)
                .sum();
            assert_near!(shares, 100 * counters, 20 * counters);
        });
    }

    fn a_pinned_event_always_runs_or_says_that_it_cannot() {
        both(|pmu| {
            let counters = Chip::this().counters;
            let pinned = open_many(pmu.branches().with(|attr| attr.set_pinned(1)), counters + 1);
            let others = open_many(pmu.branches(), counters);
            let branches = run_until(
                &others.iter().chain(&pinned[..1]).collect::<Vec<_>>(),
                || true,
            );
            let reading = pinned[0].read();
            assert_eq!(reading.running_ns, reading.enabled_ns);
            assert_near!(reading.count, branches, SLACK);

            pinned.iter().for_each(Event::enable);
            assert_eq!(pinned.iter().filter_map(Event::try_read).count(), counters);
        });
    }

    fn an_exclusive_event_runs_alone() {
        both(|pmu| {
            let alone = pmu.branches().with(|attr| attr.set_exclusive(1)).open();
            let other = pmu.branches().open();
            let branches = run_until(&[&alone, &other], || true);
            assert!(alone.count() > 0);
            assert_near!(alone.count() + other.count(), branches, SLACK);
        });
    }

    fn children_inherit_an_event() {
        both(|pmu| {
            let event = pmu.instructions().with(|attr| attr.set_inherit(1)).open();
            let child = || {
                spin(WORK);
                os::spawn(|| spin(WORK)).join();
            };
            let count = event.measure(|| {
                [os::spawn(child), os::spawn(child)]
                    .into_iter()
                    .for_each(os::Child::join)
            });
            assert_near!(count, 4 * WORK, SLACK);
        });
    }

    fn an_event_can_wait_for_exec() {
        both(|pmu| {
            let event = pmu.instructions().with(|attr| {
                attr.set_inherit(1);
                attr.set_enable_on_exec(1);
            });
            let event = event.open();
            os::spawn(|| spin(WORK)).join();
            assert_eq!(event.count(), 0);
            os::spawn(|| {
                spin(WORK);
                panic!("{}", Command::new("/bin/true").exec());
            })
            .join();
            assert!(
                (10_000..WORK / 2).contains(&event.count()),
                "{}",
                event.count()
            );
        });
    }

    fn a_cgroup_event_counts_only_its_members() {
        let cgroup = crate::support::cgroup::Cgroup::new();
        both(|pmu| {
            let event = pmu.instructions().cgroup_on(&cgroup.0, 0).open();
            let count = event.measure(|| {
                let member = os::spawn(|| {
                    cgroup.join();
                    spin(WORK);
                });
                spin(3 * WORK);
                member.join();
            });
            assert_near!(count, WORK, SLACK);
        });
    }
);
