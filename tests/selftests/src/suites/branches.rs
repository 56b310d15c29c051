// SPDX-License-Identifier: GPL-2.0

//! Branch stacks.

use crate::support::collect::{collect, collect_until};
use crate::support::course::{self, Chain, Known};
use crate::support::{bpf, cgroup::Cgroup, event::group, kvm, prelude::*, ring::Sample, stress};
use perf::{
    PERF_SAMPLE_BRANCH_ANY as ANY, PERF_SAMPLE_BRANCH_CALL_STACK as CALL_STACK,
    PERF_SAMPLE_BRANCH_KERNEL as KERNEL, PERF_SAMPLE_BRANCH_TYPE_SAVE as TYPES,
    PERF_SAMPLE_BRANCH_USER as USER,
};
use rpmu_abi::sample::Branch;
use rpmu_control::Health;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const PERIOD: u64 = 20_011;
const WORK: u64 = 20 * PERIOD;

/// Runs a test on both drivers and each kind of core, with an ordinary event and with precise ones.
fn in_every_way(test: impl Fn(&Pmu, Options)) {
    features::need_lbr();
    on_each_kind(|_| {
        both(|pmu| {
            let options = pmu.instructions().every(PERIOD);
            test(pmu, options);
            if features::has_pebs_details() || (features::max_precise() != 0 && pmu.is_ours) {
                test(pmu, options.precise(2));
                if pmu.is_ours {
                    test(pmu, options.precise(2).unbatched());
                }
            }
        })
    });
}

fn samples(options: Options, work: impl FnMut()) -> Vec<Sample> {
    collect(&[options], 16, work)
}

/// Asserts that in each sample of the tour, its branches are `round` over and over, and fill the
/// stack. Only these leave it short: a task switch, which empties it, and more than one interrupt,
/// since each can take two entries. Where NMIs can be late, an earlier one can also leave a gap, from
/// its freeze until it is taken. That counts as short.
#[track_caller]
fn assert_repeats(round: &[Known], take_samples: impl FnOnce() -> Vec<Sample>) {
    let (depth, tour, before) = (
        features::lbr_depth(),
        course::tour_code(),
        os::preemptions(),
    );
    let mut samples = take_samples();
    let switches = os::preemptions() - before;
    samples.retain(|sample| tour.contains(&sample.ip));

    let place = |branch: &Branch| {
        round
            .iter()
            .position(|&(from, to, _)| (from, to) == (branch.from, branch.to))
    };
    let is_whole = |sample: &&Sample| {
        let places: Vec<_> = sample.branches.iter().map_while(place).collect();
        let is_gap = |pair: &&[usize]| pair[0] != (pair[1] + 1) % round.len();
        let gaps = places.windows(2).filter(is_gap).count() as u64;
        // What comes before those must be from before the tour began.
        let older = sample.branches.get(places.len());
        let is_stray = older.is_some_and(|own| tour.contains(&own.from) && tour.contains(&own.to));
        assert!(gaps <= model::slack(0, 1) && !is_stray, "{sample:x?}");
        gaps == 0 && !places.is_empty() && sample.branches.len() + 2 >= depth
    };
    let (whole, short): (Vec<_>, Vec<_>) = samples.iter().partition(is_whole);
    let full = whole
        .iter()
        .filter(|sample| sample.branches.iter().all(|own| place(own).is_some()));
    assert!(
        full.count() >= 8 && short.len() <= (switches + samples.len() / 16).min(samples.len() / 3),
        "{} of {} are short, with {switches} switches: {:x?}",
        short.len(),
        samples.len(),
        short.first().or(whole.first())
    );
}

/// At least 16 samples in the tour.
fn tour_samples(options: Options, work: impl FnMut()) -> Vec<Sample> {
    collect_until(&[options], has_enough_of_the_tour, work)
}

fn has_enough_of_the_tour(samples: &[Sample]) -> bool {
    let tour = course::tour_code();
    samples.iter().filter(|own| tour.contains(&own.ip)).count() >= 16
}

fn freezes() -> bool {
    Chip::this().intel || chip::has(cpuid::LBR_FREEZE)
}

fn is_kernel(address: u64) -> bool {
    address >> 63 == 1
}

/// This process runs one chain of calls and a child the other, by turns on one CPU.
fn two_chains_of(rounds: u64, instructions: u64) {
    os::take_turns();
    let child = os::spawn(|| Chain(false).run(rounds, instructions));
    Chain(true).run(rounds, instructions);
    child.join();
}

fn two_chains() {
    two_chains_of(10, 3 * PERIOD);
}

/// Asserts that each sample in the loop has the calls of its own task, and that both have samples if
/// `both_tasks`.
#[track_caller]
fn assert_own_chains(samples: &[Sample], both_tasks: bool) {
    let mut seen = [0; 2];
    for sample in samples
        .iter()
        .filter(|own| Chain::loop_code().contains(&own.ip))
    {
        let chain = Chain(sample.pid == std::process::id());
        let found: Vec<_> = sample.branches.iter().map(|branch| branch.from).collect();
        assert!(
            found.starts_with(&chain.calls()),
            "{found:x?}, not {:x?}",
            chain.calls()
        );
        seen[usize::from(chain.0)] += 1;
    }
    assert!(seen[1] != 0 && (seen[0] != 0) == both_tasks, "{seen:?}");
}

tests!(
    fn a_known_programs_branches_come_in_order() {
        in_every_way(|_, options| {
            assert_repeats(&course::tour_branches(), || {
                tour_samples(options.branch_stack(ANY), || {
                    // Records that stay frozen after the first interrupt would keep these branches.
                    workload::spin(3 * PERIOD);
                    course::run_tour(WORK);
                })
            });
        });
    }

    fn each_filter_leaves_its_own_types() {
        use course::*;
        in_every_way(|_, options| {
            for (filter, types) in [
                (
                    perf::PERF_SAMPLE_BRANCH_ANY_CALL,
                    &[CALL, INDIRECT_CALL][..],
                ),
                (perf::PERF_SAMPLE_BRANCH_ANY_RETURN, &[RETURN]),
                (perf::PERF_SAMPLE_BRANCH_IND_CALL, &[INDIRECT_CALL]),
                (perf::PERF_SAMPLE_BRANCH_COND, &[CONDITIONAL]),
                (perf::PERF_SAMPLE_BRANCH_IND_JUMP, &[INDIRECT_JUMP]),
                (
                    perf::PERF_SAMPLE_BRANCH_CALL | perf::PERF_SAMPLE_BRANCH_COND,
                    &[CALL, CONDITIONAL],
                ),
            ] {
                let mut round = tour_branches().to_vec();
                round.retain(|(.., branch_type)| types.contains(branch_type));
                assert_repeats(&round, || {
                    tour_samples(options.branch_stack(filter), || run_tour(WORK))
                });
            }
        });
    }

    fn a_branch_tells_its_type_and_whether_it_was_predicted() {
        model::need();
        in_every_way(|_, options| {
            let samples = samples(options.branch_stack(ANY | TYPES), || course::run_tour(WORK));
            let all: Vec<_> = samples.iter().flat_map(|sample| &sample.branches).collect();
            for (from, _, branch_type) in course::tour_branches() {
                let branch = all.iter().find(|branch| branch.from == from).unwrap();
                let prediction = if branch_type == course::INDIRECT_JUMP {
                    0b01
                } else {
                    0b10
                };
                assert_eq!(
                    (branch.branch_type(), branch.flags & 0xf),
                    (branch_type, prediction)
                );
            }
        });
    }

    fn the_interrupt_freezes_the_branches() {
        in_every_way(|_, options| {
            let mut samples = tour_samples(options.branch_stack(ANY | USER | KERNEL), || {
                course::run_tour(WORK)
            });
            samples.retain(|sample| course::tour_code().contains(&sample.ip));
            let count = |newest: usize| {
                let is_own = |sample: &&Sample| {
                    let branches = sample.branches.get(..newest);
                    branches.is_some_and(|all| all.iter().all(|branch| !is_kernel(branch.to)))
                };
                samples.iter().filter(is_own).count()
            };
            let (all, frozen, whole) = (samples.len(), count(1), count(features::lbr_depth()));
            let is_right = match freezes() {
                // Another interrupt can come just before, and seldom at the very last branch.
                true => frozen >= all - all / 16 && 2 * whole >= all,
                // The way to the handler is recorded.
                false => frozen == 0,
            };
            assert!(
                is_right,
                "of {all}, {frozen} end in the program and {whole} have nothing else"
            );
        });
    }

    fn an_ordinary_user_sees_no_address_of_the_kernel() {
        in_every_way(|_, options| {
            let _late = model::is_present().then(|| model::with(Op::DelayInterrupt, 30));
            os::as_nobody(|| {
                assert_eq!(
                    options.branch_stack(ANY | KERNEL).error(),
                    Some(libc::EACCES)
                );
                for filter in [ANY, perf::PERF_SAMPLE_BRANCH_ANY_RETURN] {
                    let samples = samples(options.every(1009).branch_stack(filter), || {
                        workload::syscalls(5000)
                    });
                    let branches: Vec<_> =
                        samples.iter().flat_map(|sample| &sample.branches).collect();
                    assert!(filter != ANY || !branches.is_empty());
                    assert!(branches
                        .iter()
                        .all(|branch| !is_kernel(branch.from | branch.to)));
                }
            });
        });
    }

    fn a_system_call_is_a_call_and_its_end_a_return() {
        const SYSCALL: u64 = 7;
        const SYSRET: u64 = 8;
        const INTERRUPT_RETURN: u64 = 11;
        features::need_lbr();
        require(freezes(), "branch records that the interrupt freezes");
        let options = Pmu::whichever().instructions().every(1009).and_kernel();
        let assert_types = |filter, wanted, unwanted: &[u64]| {
            let has = |sample: &Sample, branch_type| {
                sample
                    .branches
                    .iter()
                    .any(|own| own.branch_type() == branch_type)
            };
            // Where a system call is long, few samples are near enough to one of its ends.
            let samples = collect_until(
                &[options.branch_stack(filter | USER | KERNEL | TYPES)],
                |samples| samples.iter().filter(|own| has(own, wanted)).count() >= 4,
                || workload::syscalls(200),
            );
            for &branch_type in unwanted {
                assert!(
                    !samples.iter().any(|own| has(own, branch_type)),
                    "type {branch_type}"
                );
            }
        };
        assert_types(
            perf::PERF_SAMPLE_BRANCH_ANY_CALL,
            SYSCALL,
            &[SYSRET, INTERRUPT_RETURN],
        );
        assert_types(perf::PERF_SAMPLE_BRANCH_ANY_RETURN, SYSRET, &[SYSCALL]);
    }

    fn no_branch_of_another_task_is_in_a_sample() {
        features::need_lbr();
        both(|pmu| {
            os::take_turns();
            // Few calls, so that those from before a switch would stay for long.
            let options = pmu
                .instructions()
                .every(PERIOD)
                .branch_stack(perf::PERF_SAMPLE_BRANCH_ANY_CALL);
            let inheriting = options.while_on(0).with(|attr| attr.set_inherit(1));
            for options in [options, inheriting, options.all_on(0)] {
                let samples = samples(options, || {
                    let child = os::spawn(|| {
                        for _ in 0..20 {
                            course::run_tour(1000);
                            std::thread::yield_now();
                        }
                    });
                    Chain(true).run(20, 2 * PERIOD);
                    child.join();
                });
                let own: Vec<_> = samples
                    .iter()
                    .filter(|own| Chain::loop_code().contains(&own.ip))
                    .collect();
                let mut branches = own.iter().flat_map(|sample| &sample.branches);
                assert!(!own.is_empty());
                assert!(!branches.any(|branch| course::tour_code().contains(&branch.to)));
            }
        });
    }

    fn a_call_stack_outlasts_task_switches() {
        require(Chip::this().intel, "an Intel CPU");
        in_every_way(|pmu, options| {
            let options = options.branch_stack(CALL_STACK | USER);
            assert_own_chains(&samples(options, two_chains), false);
            let inheriting = options
                .while_on(os::this_cpu())
                .with(|attr| attr.set_inherit(1));
            // The built-in driver loses a child's stack when perf hands it its parent's events.
            if pmu.is_ours {
                assert_own_chains(&samples(inheriting, two_chains), true);
            }
            // Without this it collects records, and cannot decode those of a child that has ended.
            let prompt = options.with(|attr| attr.__bindgen_anon_2.wakeup_events = 1);
            // And where NMIs can be late, it gives a record to the next task.
            if pmu.is_ours || model::is_present() {
                assert_own_chains(&samples(prompt.all_on(os::this_cpu()), two_chains), true);
            }
        });
    }

    /// The rounds are so short that a late NMI lands in the next task switch, or after it.
    fn a_late_sample_of_a_whole_cpu_has_its_own_tasks_calls() {
        require(Chip::this().intel, "an Intel CPU");
        model::need();
        in_every_way(|pmu, options| {
            // The built-in driver gives such a record to whichever task is running.
            if !pmu.is_ours {
                return;
            }
            let options = options.every(1009).branch_stack(CALL_STACK | USER);
            let with_delay = |delay| {
                collect(&[options.all_on(os::this_cpu())], 30, || {
                    let _late = model::with(Op::DelayInterrupt, delay);
                    two_chains_of(100, 100);
                })
            };
            // One delay can put every sample into the same task.
            let delays = (0..5000).step_by(stress::size(900, 100));
            // Where a record has no branches, they are as of the interrupt, when the task may have left its chain.
            let may_skid = options.attr.precise_ip() != 0 && !features::has_pebs_groups();
            let has_left = |own: &Sample| {
                let is_parent = own.pid == std::process::id();
                let has = |call: &u64| own.branches.iter().any(|branch| branch.from == *call);
                !has(&Chain(is_parent).calls()[0]) && !Chain(!is_parent).calls().iter().any(has)
            };
            let samples = delays
                .flat_map(with_delay)
                .filter(|own| !(may_skid && has_left(own)));
            assert_own_chains(&Vec::from_iter(samples), true);
        });
    }

    fn a_call_stack_follows_its_task_to_another_cpu() {
        features::need_lbr();
        require(
            Chip::this().intel && chip::kinds()[0].contains(&1),
            "two Intel cores of one kind",
        );
        both(|pmu| {
            #[inline(never)]
            fn move_and_run() {
                os::pin(1);
                Chain(true).run(1, WORK);
                os::pin(0);
            }
            let options = pmu
                .instructions()
                .every(PERIOD)
                .branch_stack(CALL_STACK | USER);
            let samples = samples(options, move_and_run);
            let sample = samples
                .iter()
                .find(|own| Chain::loop_code().contains(&own.ip));
            let mut targets = sample.unwrap().branches.iter().map(|branch| branch.to);
            assert!(targets.any(|to| to == move_and_run as usize as u64));
        });
    }

    fn events_with_different_filters_take_turns() {
        features::need_lbr();
        let options = Pmu::ours().instructions().every(10 * PERIOD);
        let filters = [
            perf::PERF_SAMPLE_BRANCH_COND,
            perf::PERF_SAMPLE_BRANCH_IND_JUMP,
        ];
        let events = filters.map(|filter| options.branch_stack(filter).open());
        let mut rings = events.each_ref().map(Event::map);
        events.iter().for_each(Event::enable);
        while events.iter().any(|event| event.count() < 30 * PERIOD) {
            course::run_tour(PERIOD);
        }
        events.iter().for_each(Event::disable);
        let round = course::tour_branches();
        for (ring, other) in rings.iter_mut().zip([round[4].0, round[6].0]) {
            let samples = ring.take();
            let mut branches = samples.iter().flat_map(|sample| &sample.branches);
            assert!(branches.clone().count() != 0 && branches.all(|branch| branch.from != other));
        }
        assert!(events
            .iter()
            .map(Event::read)
            .all(|own| own.running_ns < own.enabled_ns));
    }

    fn a_sample_that_bpf_has_seen_keeps_its_branches() {
        in_every_way(|_, options| {
            let event = options
                .branch_stack(ANY)
                .with(|attr| attr.__bindgen_anon_2.wakeup_events = 1)
                .open();
            let mut ring = event.map();
            event.attach(&bpf::expecting(bpf::SAMPLE_PERIOD, PERIOD));
            assert_repeats(&course::tour_branches(), || {
                let mut samples = Vec::new();
                // The program lets no sample with a stretched period through.
                os::wait_until("the program lets samples through", || {
                    // After whole periods, each run would begin with a sample, and an empty stack.
                    event.during(|| course::run_tour(PERIOD * 237 / 100));
                    samples.extend(ring.take());
                    has_enough_of_the_tour(&samples)
                });
                samples
            });
        });
    }

    fn a_guests_branches_stay_out_of_its_hosts_samples() {
        features::need_lbr();
        require(!Chip::this().intel, "an AMD CPU");
        let (pmu, _kvm) = (Pmu::ours(), kvm::load());
        let mut guest = kvm::Guest::new();
        let options = pmu.instructions().every(PERIOD).branch_stack(ANY);
        assert_repeats(&course::tour_branches(), || {
            let samples = collect(&[options], 60, || {
                guest.spin(WORK / 4);
                course::run_tour(WORK / 4);
            });
            let mut branches = samples.iter().flat_map(|sample| &sample.branches);
            assert!(branches.all(|branch| branch.to >= 4096));
            samples
        });
    }

    /// Sweeps it across the handler of the interrupt before it. It freezes the records, and so
    /// shows in the status although no counter has overflowed.
    fn a_late_interrupt_is_claimed_wherever_in_the_handler_it_comes() {
        model::need();
        features::need_lbr();
        let (options, log) = (Pmu::ours().instructions().every(1 << 28), Log::start());
        let (_owned, stats) = (options.open(), Stats::now());
        let slowness = if stress::is_kasan() { 8 } else { 1 };
        for delay in (1..5000).step_by(7).map(|delay| slowness * delay) {
            // A new event each time, which the throttle has not met.
            let event = options.branch_stack(ANY).open();
            event.enable();
            model::overflow(Later::Echo, delay);
            assert_eq!(model::trace(Trace::Overflowed), 1);
            while model::trace(Trace::Waiting) != 0 {
                event.count();
            }
        }
        assert!(stats.growth(["late"])[0] > 0);
        log.expect_no_unknown_nmi();
    }

    fn what_the_records_cannot_do_is_refused_with_the_reason() {
        let pmu = Pmu::ours();
        let options = pmu.instructions().every(PERIOD);
        if features::lbr_depth() == 0 {
            return pmu.assert_refuses(
                options.branch_stack(ANY),
                EOPNOTSUPP,
                "records no branches",
            );
        }
        let stack = options.branch_stack(CALL_STACK | USER);
        match Chip::this().intel {
            true => pmu.assert_refuses(
                options.branch_stack(CALL_STACK | ANY),
                EINVAL,
                "no other filter",
            ),
            false => pmu.assert_refuses(stack, EOPNOTSUPP, "no call stack"),
        }
        let leader = &group([options.branch_stack(ANY)])[0];
        let other = options
            .branch_stack(perf::PERF_SAMPLE_BRANCH_COND)
            .beside(leader);
        pmu.assert_refuses(other, EINVAL, "the same branches");
        let plain = options.all_on(0).open();
        pmu.assert_refuses(
            options.branch_stack(ANY).all_on(0).beside(&plain),
            EOPNOTSUPP,
            "the leader must",
        );
    }

    /// As for a debugger's watchpoint. On Intel, that turns the records off.
    fn branches_are_recorded_again_after_a_debug_exception() {
        static WATCHED: AtomicU64 = AtomicU64::new(0);
        const WRITES: u32 = 2;
        let watch = Options::new(perf::PERF_TYPE_BREAKPOINT, 0).config1(WATCHED.as_ptr() as u64);
        let watch = watch.with(|attr| (attr.bp_type, attr.__bindgen_anon_4.bp_len) = (WRITES, 8));
        in_every_way(|pmu, options| {
            let options = options
                .branch_stack(ANY)
                .with(|attr| attr.__bindgen_anon_2.wakeup_events = 1);
            let (watch, tour) = (watch.open(), course::tour_code());
            let other = pmu.branches().open();
            watch.enable();
            let mut samples = tour_samples(options, || {
                WATCHED.store(1, Relaxed);
                // From perfmon 4 on, it starts the records again only when it enables the PMU.
                if !pmu.is_ours {
                    other.during(|| ());
                }
                course::run_tour(WORK);
            });
            samples.retain(|sample| tour.contains(&sample.ip));
            let is_fresh = |sample: &&Sample| {
                sample
                    .branches
                    .first()
                    .is_some_and(|own| tour.contains(&own.from))
            };
            assert!(watch.count() > 0);
            assert!(4 * samples.iter().filter(is_fresh).count() >= 3 * samples.len());
        });
    }

    fn a_cgroups_call_stack_outlasts_its_tasks_sleep() {
        features::need_lbr();
        require(Chip::this().intel, "an Intel CPU");
        let cgroup = Cgroup::new();
        let options = Pmu::ours()
            .instructions()
            .every(PERIOD)
            .branch_stack(CALL_STACK | USER);
        let samples = samples(options.cgroup_on(&cgroup.0, 0), || {
            os::take_turns();
            let (own, members) = UnixDatagram::pair().unwrap();
            let member = os::spawn(|| {
                cgroup.join();
                members.send(&[0]).unwrap();
                Chain(false).run(10, 3 * PERIOD);
            });
            // Joining sleeps, for longer than all of this task's turns would take.
            own.recv(&mut [0]).unwrap();
            // It yields to the member for as long as that runs.
            Chain(true).run(40, PERIOD);
            member.join();
        });
        let in_loop = Vec::from_iter(
            samples
                .iter()
                .filter(|own| Chain::loop_code().contains(&own.ip)),
        );
        assert!(!in_loop.is_empty());
        for sample in in_loop {
            let found = Vec::from_iter(sample.branches.iter().map(|branch| branch.from));
            assert!(found.starts_with(&Chain(false).calls()), "{found:x?}");
        }
    }

    /// Haswell records it twice.
    fn an_aborted_transaction_is_one_branch() {
        const ABORT: u64 = 1 << 3;
        model::need();
        require(
            features::has_tsx() && !chip::has(cpuid::ARCH_LBR),
            "TSX, and a ring of branches",
        );
        features::need_lbr();
        both(|pmu| {
            let options = pmu
                .instructions()
                .every(1 << 28)
                .branch_stack(perf::PERF_SAMPLE_BRANCH_ANY_CALL);
            let options = options.with(|attr| {
                attr.branch_sample_type |= u64::from(perf::PERF_SAMPLE_BRANCH_ABORT_TX)
            });
            let is_abort = |branch: &Branch| branch.flags & ABORT != 0;
            let has_abort = |sample: &Sample| sample.branches.iter().any(is_abort);
            let samples = collect_until(
                &[options],
                |all| all.iter().any(has_abort),
                || {
                    rpmu_control::request(Op::Transaction, [10, 1, 0]);
                    rpmu_control::request(Op::OverflowNow, [0; 3]);
                    spin(100);
                },
            );
            let mut branches = samples.iter().flat_map(|sample| &sample.branches);
            assert!(branches.all(|branch| is_abort(branch) || branch.from != branch.to));
        });
    }

    fn records_that_a_hypervisor_only_announces_are_not_offered() {
        model::need();
        features::need_lbr();
        let _restore = (Pmu::ours(), driver::unloaded());
        for health in [Health::OnlyCounters, Health::DeafBranchRecords] {
            let _real = os::Undo::new(|| _ = model::ask(Op::RestoreCpuid, &[]));
            model::pose_as_guest();
            let _health = model::with(Op::SetHealth, health as u64);
            driver::load("").unwrap();
            let (pmu, stats) = (Pmu::ours(), Stats::now());
            let options = pmu.instructions().every(50 * PERIOD);
            pmu.assert_refuses(options.branch_stack(ANY), EOPNOTSUPP, "records no branches");
            options.open().during(|| spin(60 * PERIOD));
            assert_eq!(stats.growth(["samples"]), [1]);
            driver::unload().unwrap();
        }
    }
);
