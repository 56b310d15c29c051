// SPDX-License-Identifier: GPL-2.0

//! `slots` and the top-down metrics, from Ice Lake on, and an E-core's events for the same.

use crate::support::topdown::{self, Truth};
use crate::support::{event::group, prelude::*, ring::rdpmc};

const WORK: u64 = 2_000_000;

/// Work whose shares differ from round to round.
fn mixed(round: usize) {
    match round % 4 {
        0 => model::retire(WORK),
        1 => workload::syscalls(200),
        _ => spin(WORK),
    }
}

/// How far a metric may be off, in 255ths. The built-in driver puts the rounded shares back at each
/// context switch, so its errors add up.
fn steps_across_switches(pmu: &Pmu) -> u64 {
    if pmu.is_ours {
        1
    } else {
        8
    }
}

/// Runs `count`, and asserts that it returns what the hardware has counted. The built-in driver may try
/// again: a group that it has stopped before the first slot later starts from what another has left.
fn assert_right_among_groups(pmu: &Pmu, count: impl Fn() -> Vec<u64>) {
    let tries = if pmu.is_ours { 1 } else { 10 };
    for tries_left in (0..tries).rev() {
        let (truth, counts) = (Truth::now(), count());
        if tries_left == 0 || counts[0] <= truth.since()[0] {
            return truth.assert_equals(&counts, steps_across_switches(pmu));
        }
    }
}

/// Has two groups count until each has had to wait, and returns the sums of their counts.
fn take_turns(pmu: &Pmu) -> Vec<u64> {
    let groups = [(); 2].map(|()| topdown::open(pmu));
    let has_had_turns = |events: &Vec<Event>| {
        let reading = events[1].read();
        reading.count > 10 * WORK && reading.running_ns < reading.enabled_ns
    };
    // Read while they are disabled, since a read just before a switch misleads the built-in driver.
    while !groups.iter().all(has_had_turns) {
        groups[0][0].during(|| groups[1][0].during(|| os::with_switches(36, mixed)));
    }
    let [first, second] = groups.each_ref().map(|events| events[0].read_group());
    first
        .iter()
        .zip(second)
        .map(|(first, second)| first + second)
        .collect()
}

tests!(
    fn the_metrics_are_the_hardwares_and_level_one_is_the_whole() {
        both(|pmu| {
            let (events, truth) = (topdown::open(pmu), Truth::now());
            events[0].during(|| spin(10 * WORK));
            let counts = events[0].read_group();
            truth.assert_equals(&counts, 1);
            assert_near!(counts[0], 4 * 10 * WORK, 4000);
            assert_near!(counts[1..5].iter().sum::<u64>(), counts[0], counts[0] / 255);
        });
    }

    fn an_e_cores_four_categories_fill_its_cycles() {
        os::pin(os::cpu_count() - 1);
        require(Chip::this().is_atom, "an E-core");
        model::need();
        both(|pmu| {
            let names = [
                "cpu-cycles",
                "topdown-retiring",
                "topdown-bad-spec",
                "topdown-fe-bound",
                "topdown-be-bound",
            ];
            let events = group(names.map(|name| pmu.event(name)));
            events[0].during(|| spin(WORK));
            let counts: Vec<_> = events.iter().map(Event::count).collect();
            assert_near!(counts[1], WORK, 1000);
            let slots: u64 = counts[1..].iter().sum();
            let width = (slots + counts[0] / 2) / counts[0];
            assert!((4..=8).contains(&width), "{counts:?}");
            assert_near!(slots, width * counts[0], 10);
            width
        });
    }

    fn each_read_of_a_running_group_adds_up() {
        both(|pmu| {
            let (events, truth) = (topdown::open(pmu), Truth::now());
            events[0].during(|| {
                for round in 0..20 {
                    mixed(round);
                    let counts = events[0].read_group();
                    assert_near!(counts[1..5].iter().sum::<u64>(), counts[0], counts[0] / 255);
                }
            });
            truth.assert_equals(&events[0].read_group(), 1);
        });
    }

    fn a_metric_can_be_read_by_itself() {
        both(|pmu| {
            let (events, truth) = (group(topdown::events(pmu)), Truth::now());
            events[0].during(|| {
                for (round, event) in events.iter().enumerate() {
                    let before = event.count();
                    spin(WORK);
                    assert!(event.count() > before, "event {round}");
                }
            });
            truth.assert_equals(&events.iter().map(Event::count).collect::<Vec<_>>(), 1);
        });
    }

    fn disabling_one_metric_leaves_the_others_right() {
        let (events, truth) = (group(topdown::events(&Pmu::ours())), Truth::now());
        let (last, others) = events.split_last().unwrap();
        events[0].during(|| {
            spin(WORK);
            last.disable();
            spin(WORK);
        });
        truth.assert_equals(&others.iter().map(Event::count).collect::<Vec<_>>(), 1);
        assert!(last.count() > 0);
    }

    fn counts_survive_context_switches() {
        both(|pmu| {
            let (events, truth) = (topdown::open(pmu), Truth::now());
            events[0].during(|| os::with_switches(40, mixed));
            truth.assert_equals(&events[0].read_group(), steps_across_switches(pmu));
        });
    }

    fn two_groups_take_turns() {
        both(|pmu| assert_right_among_groups(pmu, || take_turns(pmu)));
    }

    /// The built-in driver gives it all of those.
    fn a_group_that_has_counted_nothing_gets_no_slots_of_another() {
        let pmu = Pmu::ours();
        let in_no_mode = |options: Options| options.with(|attr| attr.set_exclude_user(1));
        let idle = group(topdown::events(&pmu).into_iter().map(in_no_mode));
        let busy = topdown::open(&pmu);
        for events in [&idle, &busy, &idle] {
            events[0].during(|| spin(WORK));
        }
        assert_near!(busy[0].read_group()[0], 4 * WORK, 4000);
        assert_eq!(
            Vec::from_iter(idle.iter().map(Event::count)),
            vec![0; idle.len()]
        );
    }

    fn children_add_to_an_inherited_group() {
        both(|pmu| {
            let inherited = |options: Options| options.with(|attr| attr.set_inherit(1));
            assert_right_among_groups(pmu, || {
                let events = group(topdown::events(pmu).into_iter().map(inherited));
                events[0].during(|| (0..4).for_each(|round| os::spawn(|| mixed(round)).join()));
                let counts: Vec<_> = events.iter().map(Event::count).collect();
                assert!(counts[0] > 3 * 4 * WORK);
                counts
            });
        });
    }

    /// The register holds the shares of 2^47 slots.
    fn nothing_is_lost_when_the_metrics_overflow() {
        rerun_if_stalled();
        both(|pmu| {
            // A CPU's events, since a context switch would empty the register.
            let events = group(
                topdown::events(pmu)
                    .into_iter()
                    .map(|event| event.all_on(0)),
            );
            let (truth, log) = (Truth::now(), Log::start());
            let before = model::tally(Tally::Interrupts);
            events[0].during(|| (0..16).for_each(|_| model::retire(1 << 43)));
            assert_eq!(model::tally(Tally::Interrupts) - before, 4);
            truth.assert_equals(&events.iter().map(Event::count).collect::<Vec<_>>(), 1);
            assert_eq!(
                model::ask(Op::Peek, &[0, Chip::this().status_msr()]) & (1 << 48),
                0
            );
            log.expect_no_unknown_nmi();
        });
    }

    /// In the way of tools/perf/Documentation/topdown.txt in the kernel.
    fn rdpmc_gives_both_registers_as_the_task_has_left_them() {
        both(|pmu| {
            let (_allowed, events) = (pmu.allow_rdpmc(), topdown::open(pmu));
            let pages = [events[0].map(), events[1].map()];
            events[0].enable();
            let [slots, metrics] = pages.each_ref().map(|page| page.rdpmc_operand().unwrap());
            assert_eq!([slots, metrics], [(1 << 30) | 3, 1 << 29]);
            os::with_switches(9, |round| {
                spin(WORK);
                assert_near!(rdpmc(slots), 4 * WORK * (round as u64 + 1), WORK / 4);
                let shares = rdpmc(metrics).to_le_bytes().map(u32::from);
                assert_eq!(shares[..4].iter().sum::<u32>(), 255);
                // A quarter of this loop's slots retire.
                assert_near!(shares[0], 64, 2);
            });
        });
    }

    fn slots_can_be_sampled() {
        rerun_if_stalled();
        both(|pmu| {
            let event = topdown::events(pmu)[0].every(8 * WORK).open();
            let mut ring = event.map();
            event.during(|| spin(11 * WORK));
            assert_eq!(ring.periods(), [8 * WORK; 5]);
        });
    }

    fn another_members_samples_carry_the_metrics() {
        rerun_if_stalled();
        both(|pmu| {
            let sampler = pmu
                .instructions()
                .every(2 * WORK)
                .sampling(perf::PERF_SAMPLE_READ)
                .read_as_group();
            let mut members = topdown::events(pmu);
            members.push(sampler);
            let events = group(members);
            let mut ring = events.last().unwrap().map();
            events[0].during(|| spin(11 * WORK));
            let samples = ring.take();
            assert_eq!(samples.len(), 5);
            for (sample, number) in samples.iter().zip(1..) {
                let slots = number * 8 * WORK;
                assert_near!(sample.counts[0], slots, model::slack(4000, slots / 1000));
                assert_near!(sample.counts[1..5].iter().sum::<u64>(), slots, slots / 100);
            }
        });
    }

    fn a_metric_needs_slots_as_its_leader() {
        both(|pmu| {
            let [slots, metric, ..] = topdown::events(pmu)[..] else {
                unreachable!()
            };
            let leaders = [slots, slots.every(WORK), pmu.branches()].map(Options::open);
            for (options, reason) in [
                (metric, "needs a group"),
                (metric.beside(&leaders[1]), "needs a group"),
                (metric.beside(&leaders[2]), "needs a group"),
                (metric.every(WORK).beside(&leaders[0]), "cannot be sampled"),
                (slots.with(|attr| attr.config |= 1 << 18), "no field but"),
            ] {
                pmu.assert_refuses(options, EINVAL, reason);
            }
        });
    }

    fn a_metric_stops_when_its_leader_is_closed() {
        both(|pmu| {
            let mut events = group(topdown::events(pmu));
            events[0].enable();
            spin(WORK);
            drop(events.remove(0));
            let counts = || {
                events
                    .iter()
                    .map(|event| Some(event.try_read()?.count))
                    .collect::<Vec<_>>()
            };
            let before = counts();
            spin(WORK);
            assert_eq!(counts(), before);
            before.iter().map(Option::is_some).collect::<Vec<_>>()
        });
    }
);
