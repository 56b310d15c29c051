// SPDX-License-Identifier: GPL-2.0

//! What newer cores do with a group's counters: snapshots in records, counts between branches and automatic
//! reload; and what they hide or clear at `rdpmc`.

use crate::support::course::{self, climb_stairs, run_tour};
use crate::support::{event::group, prelude::*, ring, topdown};
use perf::{PERF_SAMPLE_BRANCH_ANY as ANY, PERF_SAMPLE_BRANCH_CALL_STACK as CALL_STACK};
use rpmu_abi::sample::BRANCH_COUNTERS;

const PERIOD: u64 = 100_003;
const WORK: u64 = 2_000_000;

/// On both drivers, and on each kind of core that `has` a feature.
fn wherever(has: impl Fn() -> bool, feature: &'static str, test: impl Fn(&Pmu)) {
    model::need();
    rerun_if_stalled();
    let is_tested = std::cell::Cell::new(false);
    on_each_kind(|_| {
        if has() {
            is_tested.set(true);
            both(&test);
        }
    });
    require(is_tested.get(), feature);
}

fn with_branch_counters(test: impl Fn(&Pmu)) {
    wherever(
        || chip::has(cpuid::BRANCH_COUNTERS),
        "counters in branch records",
        test,
    );
}

fn with_reload(test: impl Fn(&Pmu)) {
    wherever(
        || chip::has(cpuid::COUNTER_RELOAD),
        "automatic counter reload",
        test,
    );
}

/// The first has a sample only if over a tenth of the instructions are branches.
fn dense_branches(pmu: &Pmu, precision: u64) -> Vec<Event> {
    let branches = pmu.branches().every(PERIOD / 10).precise(precision);
    let instructions = pmu.instructions().every(PERIOD);
    group([
        branches.unbatched().config2(0b10),
        instructions.config2(0b11),
    ])
}

tests!(
    /// The interrupt comes much later than the record.
    fn a_samples_counts_are_those_of_its_instruction() {
        wherever(features::has_snapshots, "counter snapshots", |pmu| {
            let leader = pmu.instructions().every(PERIOD).precise(2);
            let leader = leader.sampling(perf::PERF_SAMPLE_READ).read_as_group();
            for leader in [leader.unbatched(), leader] {
                let events = group([leader, pmu.branches()]);
                let (mut ring, _late) =
                    (events[0].map(), model::with(Op::DelayInterrupt, PERIOD / 3));
                events[0].during(|| spin(10 * PERIOD + PERIOD / 2));
                let (samples, last) = (ring.take(), events[0].read_group());
                // The built-in driver begins a period only at the interrupt, and reads no count since the last record.
                let periods = if pmu.is_ours { 10 } else { 1 };
                assert!((periods..=10).contains(&samples.len()));
                for (sample, number) in samples[..periods].iter().zip(1..) {
                    assert_near!(sample.counts[0], number * PERIOD, 30);
                    assert_near!(sample.counts[1], number * PERIOD / 2, 300);
                }
                if pmu.is_ours {
                    assert_near!(last[0], 10 * PERIOD + PERIOD / 2, 1000);
                    assert_near!(last[1], last[0] / 2, 1000);
                }
            }
        });
    }

    fn a_snapshot_does_not_take_a_count_back() {
        Pmu::ours();
        wherever(features::has_snapshots, "counter snapshots", |pmu| {
            let leader = pmu.instructions().every(PERIOD).precise(2).unbatched();
            let leader = leader.sampling(perf::PERF_SAMPLE_READ).read_as_group();
            let events = group([leader, pmu.branches()]);
            let (_ring, _late) = (events[0].map(), model::with(Op::DelayInterrupt, PERIOD / 2));
            events[0].enable();
            let read = |_| {
                spin(PERIOD / 5);
                events[1].count()
            };
            let counts = Vec::from_iter((0..50).map(read));
            assert!(
                counts.is_sorted_by(|a, b| a + PERIOD / 10 <= *b),
                "{counts:?}"
            );
            assert_near!(counts[49], 5 * PERIOD, PERIOD / 4);
        });
    }

    fn each_branch_has_its_groups_counts_in_the_groups_order() {
        with_branch_counters(|pmu| {
            let caps = ["nr", "width"].map(|name| pmu.path(&format!("caps/branch_counter_{name}")));
            assert_eq!(caps.map(os::read_number), [4, 2]);
            // The model's instructions since the branch before, up to three.
            let known = course::tour_branches()
                .into_iter()
                .zip([3, 2, 2, 2, 2, 2, 3]);
            let known = Vec::from_iter(known.map(|((from, ..), count)| (from, count)));
            for (precision, is_swapped) in [(0, false), (0, true), (2, true)] {
                let mut members = [pmu.branches(), pmu.raw(0xc0)];
                members.rotate_left(is_swapped.into());
                let leader = members[0].every(PERIOD).precise(precision);
                // So that the group's order is not that of the counters.
                let _other = pmu.branches().with(|attr| attr.set_disabled(0)).open();
                let events = group([
                    leader.branch_stack(ANY | BRANCH_COUNTERS),
                    pmu.raw(0x81d0),
                    members[1].branch_stack(BRANCH_COUNTERS),
                ]);
                let (mut ring, mut seen) = (events[0].map(), 0);
                events[0].during(|| run_tour(30 * PERIOD));
                for sample in ring.take() {
                    let find = |from| known.iter().find(|own| own.0 == from);
                    // The oldest may follow a gap, and an interrupt's return takes some of the next one's count.
                    for (pair, &found) in sample
                        .branches
                        .windows(2)
                        .zip(&sample.branch_counts)
                        .take(7)
                    {
                        if let Some(&(_, count)) = find(pair[1].from).and(find(pair[0].from)) {
                            assert_eq!(
                                found,
                                if is_swapped {
                                    count | (1 << 2)
                                } else {
                                    1 | (count << 2)
                                }
                            );
                            seen += 1;
                        }
                    }
                }
                assert!(seen >= 14, "{seen}");
            }
        });
    }

    fn counts_between_branches_need_branches_and_no_call_stack() {
        features::need_lbr();
        let pmu = Pmu::whichever();
        let sampler = pmu.branches().every(PERIOD);
        if !chip::has(cpuid::BRANCH_COUNTERS) {
            return pmu.assert_refuses(
                sampler.branch_stack(ANY | BRANCH_COUNTERS),
                EINVAL,
                "no counters",
            );
        }
        both(|pmu| {
            let sampler = pmu.branches().every(PERIOD);
            for filter in [0, CALL_STACK] {
                pmu.assert_refuses(
                    sampler.branch_stack(filter | BRANCH_COUNTERS),
                    EINVAL,
                    "need a leader",
                );
            }
            let filtered = sampler.with(|attr| attr.config |= 1 << 24);
            pmu.assert_refuses(
                filtered.branch_stack(ANY | BRANCH_COUNTERS),
                EINVAL,
                "no field but",
            );
        });
    }

    fn a_reloaded_event_has_samples_only_where_it_is_dense() {
        with_reload(|pmu| {
            for precision in [0, 2] {
                let events = dense_branches(pmu, precision);
                let [mut ring, mut other] = [&events[0], &events[1]].map(Event::map);
                // Enough branches for several periods.
                events[0].during(|| climb_stairs(100 * PERIOD, 0));
                assert_eq!(ring.take().len(), 0);
                events[0].during(|| spin(5 * PERIOD));
                assert!((5..=25).contains(&ring.take().len()));
                assert_eq!(other.take().len(), 0);
            }
        });
    }

    fn a_counter_is_not_reloaded_for_an_event_that_has_gone() {
        with_reload(|pmu| {
            let _hold = pmu.branches().open();
            dense_branches(pmu, 0)[0].during(|| spin(PERIOD));
            let samplers = vec![pmu.branches().every(PERIOD); Chip::this().counters - 1];
            let events = group(
                [pmu.instructions().every(PERIOD)]
                    .into_iter()
                    .chain(samplers),
            );
            events[0].during(|| spin(WORK));
            assert_near!(events[0].count(), WORK, 1000);
            events[1..]
                .iter()
                .for_each(|event| assert_near!(event.count(), WORK / 2, 1000));
        });
    }

    fn a_reload_needs_a_fixed_period_that_fits() {
        with_reload(|pmu| {
            let own = pmu.branches().config2(1);
            pmu.assert_refuses(own.at_frequency(100), EINVAL, "acr_mask");
            // The built-in driver cuts the period to the register's 32 bits.
            if pmu.is_ours {
                pmu.assert_refuses(own.every(1 << 32), EINVAL, "acr_mask");
            }
        });
    }

    fn with_metrics_clear_each_rdpmc_of_the_metrics_starts_the_slots_anew() {
        const METRICS: u32 = 1 << 29;
        wherever(features::has_metrics_clear, "metrics_clear", |pmu| {
            for clears in [0, 1] {
                let (_allowed, mut members) = (pmu.allow_rdpmc(), topdown::events(pmu));
                members[0] = members[0].config1(clears);
                let events = group(members);
                let page = events[0].map();
                os::take_turns();
                events[0].enable();
                spin(WORK);
                let slots = page.rdpmc_operand().unwrap();
                let [before, _, after] = [slots, METRICS, slots].map(ring::rdpmc);
                assert_eq!(after < before / 100, clears == 1, "{before} {after}");
            }
        });
    }

    fn a_task_cannot_read_a_whole_cpus_counter() {
        wherever(
            || chip::has(cpuid::RDPMC_USER_DISABLE),
            "counters that can be hidden",
            |pmu| {
                let (own, cpus) = (
                    pmu.instructions().open(),
                    pmu.branches().all_on(os::this_cpu()).open(),
                );
                let pages = [&own, &cpus].map(Event::map);
                [&own, &cpus].map(Event::enable);
                spin(WORK);
                assert_near!(pages[0].rdpmc().unwrap(), WORK, 5000);
                assert!(cpus.count() >= WORK / 2 && pages[1].rdpmc().is_none());
                let select =
                    |&n: &usize| model::peek(Chip::this().select_msr(n)) & chip::ENABLE != 0;
                let used = (0..Chip::this().counters).filter(select);
                assert_eq!(Vec::from_iter(used.map(|n| ring::rdpmc(n as u32))), [0]);
            },
        );
    }
);
