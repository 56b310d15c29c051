// SPDX-License-Identifier: GPL-2.0

//! Precise samples that are taken many at a time.

use super::precise::{need_pebs, record_faults};
use crate::support::course::{self, climb_stairs, run_tour};
use crate::support::ring::{Record, Sample};
use crate::support::{bpf, event::group, prelude::*, signal, stress};
use std::io::{Read, Write};
use std::ops::Range;
use std::os::unix::net::UnixStream;

const PERIOD: u64 = 100_003;
const LOADS: u64 = 0x81d0;

/// How many instructions a precise counter can forget at a record.
const FORGOTTEN: u64 = 2;

fn has_time() -> bool {
    features::pebs() != Some(features::Pebs::Haswell)
}

fn need_time() {
    require(has_time(), "records with a time");
}

fn precise() -> Options {
    need_pebs();
    let fields = (u32::from(has_time()) * perf::PERF_SAMPLE_TIME) | perf::PERF_SAMPLE_CPU;
    let options = Pmu::ours().instructions().every(PERIOD);
    options.precise(2).sampling(fields)
}

fn count_in(samples: &[Sample], code: Range<u64>) -> u64 {
    samples.iter().filter(|own| code.contains(&own.ip)).count() as u64
}

/// Asserts that the periods of the `samples` add up to the event's count, but for the last one or two.
#[track_caller]
fn assert_none_lost(event: &Event, samples: &[Sample]) {
    let periods = || samples.iter().map(|sample| sample.period);
    let (reading, longest) = (event.read(), periods().max().unwrap());
    assert_eq!(reading.lost, 0);
    assert_near!(periods().sum::<u64>(), reading.count, 2 * longest);
}

/// Runs a test on each kind of core, and asserts that it has had batches and no unknown NMI.
fn with_batches(test: impl Fn()) {
    need_pebs();
    // A throttled event is not batched, and the model is slow while it writes records.
    let _lenient = driver::reloaded("max_cpu_percent=50");
    rerun_if_stalled();
    on_each_kind(|_| {
        let (stats, log) = (Stats::now(), Log::start());
        test();
        assert_ne!(stats.growth(["batched"]), [0]);
        log.expect_no_unknown_nmi();
    });
}

/// A child on `cpu` that runs `work` when it is told to, says so, and then spins without a system call.
fn worker(cpu: usize, work: impl FnOnce()) -> (os::Child, UnixStream) {
    let (ours, mut its) = UnixStream::pair().unwrap();
    let child = os::spawn(move || {
        os::pin(cpu);
        its.read_exact(&mut [0]).unwrap();
        work();
        its.write_all(&[0]).unwrap();
        spin(u64::MAX / 2);
    });
    (child, ours)
}

fn have_it_work(socket: &mut UnixStream) {
    socket.write_all(&[0]).unwrap();
    socket.read_exact(&mut [0]).unwrap();
}

/// Another CPU of the same kind.
fn other_cpu() -> usize {
    let this = os::this_cpu();
    let kind = chip::kinds().into_iter().find(|own| own.contains(&this));
    let other = kind.unwrap().into_iter().rfind(|&cpu| cpu != this);
    require(other.is_some(), "two CPUs of one kind");
    other.unwrap()
}

fn map_code() {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: This only adds a mapping.
    let page = unsafe { libc::mmap(std::ptr::null_mut(), 4096, libc::PROT_EXEC, flags, -1, 0) };
    assert_ne!(page, libc::MAP_FAILED);
}

tests!(
    fn hundreds_of_samples_take_one_nmi_and_each_is_whole() {
        const SAMPLES: u64 = 1500;
        with_batches(|| {
            let (event, stats) = (precise().open(), Stats::now());
            let mut ring = event.map();
            let count = event.measure(|| climb_stairs(SAMPLES * PERIOD, 0));
            let samples = ring.take();
            // A fixed record has six times the bytes.
            let batch = if features::has_fixed_records() {
                150
            } else {
                500
            };
            assert!(stats.growth(["nmis"])[0] <= SAMPLES / batch);
            let slack = SAMPLES * FORGOTTEN + model::slack(1000, 10_000);
            assert_near!(count, SAMPLES * PERIOD, slack);
            assert_eq!(samples.len() as u64, count / PERIOD);
            assert!(count_in(&samples, course::stairs_code()) + 1 >= samples.len() as u64);
            let own = (true, PERIOD, std::process::id(), os::this_cpu() as u32);
            for sample in samples {
                assert_eq!(
                    (sample.is_exact, sample.period, sample.pid, sample.cpu),
                    own
                );
            }
        });
    }

    fn a_read_has_the_models_count_and_brings_the_samples() {
        model::need();
        with_batches(|| {
            let truth = || model::counted(0xc0) - model::ask(Op::Counted, &[0xc0, 0, 1]);
            let (event, base) = (precise().open(), truth());
            let (mut ring, mut samples) = (event.map(), 0);
            event.enable();
            for round in 0..50 {
                spin(round * PERIOD / 7);
                model::assert_counted(&event, || truth() - base, || 0, "while it runs");
                let ended = event.count() / PERIOD;
                samples += ring.take().len() as u64;
                assert!(samples + 1 >= ended);
            }
            event.disable();
            assert_eq!(event.count(), truth() - base);
        });
    }

    /// A tracepoint's samples mark the time, and drain nothing.
    fn each_sample_has_the_time_of_its_instruction() {
        const ROUNDS: usize = 10;
        need_time();
        with_batches(|| {
            let calls = Options::tracepoint("raw_syscalls/sys_enter").every(1);
            let [event, marker] =
                [precise(), calls.sampling(perf::PERF_SAMPLE_TIME)].map(Options::open);
            marker.set_filter(&format!("id == {}", libc::SYS_getpgrp));
            let [mut ring, mut marks] = [&event, &marker].map(Event::map);
            let mark = || {
                spin(PERIOD);
                // SAFETY: No preconditions.
                unsafe { libc::syscall(libc::SYS_getpgrp) };
                spin(PERIOD);
            };
            marker.enable();
            event.during(|| {
                for _ in 0..ROUNDS {
                    mark();
                    climb_stairs(10 * PERIOD, 0);
                    mark();
                    run_tour(10 * PERIOD);
                }
            });
            let (samples, marks) = (ring.take(), marks.take());
            assert_eq!(marks.len(), 2 * ROUNDS);
            assert!(samples.is_sorted_by_key(|own| own.time));
            for (code, parity) in [(course::stairs_code(), 1), (course::tour_code(), 0)] {
                for sample in samples.iter().filter(|own| code.contains(&own.ip)) {
                    let passed = marks.iter().filter(|own| own.time < sample.time).count();
                    assert!(
                        passed != 0 && passed % 2 == parity,
                        "{sample:?} after {passed} of {:?}",
                        Vec::from_iter(marks.iter().map(|own| own.time))
                    );
                }
                assert!(count_in(&samples, code) >= 9 * ROUNDS as u64);
            }
        });
    }

    fn a_tasks_samples_never_reach_another() {
        const ROUNDS: u64 = 40;
        with_batches(|| {
            let (options, cpu) = (precise(), os::this_cpu());
            let inherited = options.while_on(cpu).with(|attr| attr.set_inherit(1));
            for options in [inherited, inherited.and_kernel(), options.all_on(cpu)] {
                let event = options.open();
                let mut ring = event.map();
                os::take_turns();
                event.enable();
                let turns = |work: fn()| {
                    os::spawn(move || {
                        for _ in 0..ROUNDS {
                            work();
                            std::thread::yield_now();
                        }
                    })
                };
                let children = [
                    turns(|| climb_stairs(PERIOD * 5 / 2, 0)),
                    turns(|| run_tour(PERIOD * 5 / 2)),
                ];
                let pids = children.each_ref().map(|own| own.0 as u32);
                children.into_iter().for_each(os::Child::join);
                event.disable();
                let samples = ring.take();
                for (code, pid) in [course::stairs_code(), course::tour_code()]
                    .into_iter()
                    .zip(pids)
                {
                    let mut own = samples.iter().filter(|own| code.contains(&own.ip));
                    assert!(own.all(|sample| sample.pid == pid));
                    assert_near!(count_in(&samples, code), ROUNDS * 5 / 2, ROUNDS / 2);
                }
                assert_eq!(event.read().lost, 0);
            }
        });
    }

    /// A child that nobody waits for loses its number before it is switched out.
    fn samples_keep_their_place_among_mappings_and_exits() {
        with_batches(|| {
            // SAFETY: No handler is installed.
            unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
            let tracking = precise().with(|attr| {
                attr.set_mmap(1);
                attr.set_task(1);
            });
            let cpu = os::this_cpu();
            let inherited = tracking.while_on(cpu).with(|attr| attr.set_inherit(1));
            for options in [inherited, tracking.all_on(cpu)] {
                let event = options.open();
                let mut ring = event.map();
                event.enable();
                let child = os::spawn(|| {
                    climb_stairs(20 * PERIOD, 0);
                    map_code();
                    run_tour(20 * PERIOD);
                });
                let path = format!("/proc/{}", child.0);
                os::wait_until("the child has gone", || !std::fs::exists(&path).unwrap());
                event.disable();
                let name = |record: &Record| match record {
                    Record::Other(perf::PERF_RECORD_MMAP, _) => Some("mmap"),
                    Record::Other(perf::PERF_RECORD_EXIT, _) => Some("exit"),
                    Record::Sample(own) if own.pid != child.0 as u32 => None,
                    Record::Sample(own) if course::stairs_code().contains(&own.ip) => {
                        Some("stairs")
                    }
                    Record::Sample(own) if course::tour_code().contains(&own.ip) => Some("tour"),
                    _ => None,
                };
                let mut order = Vec::from_iter(ring.take_all().iter().filter_map(name));
                assert_near!(order.len() as u64, 42, 2);
                order.dedup();
                assert_eq!(order, ["stairs", "mmap", "tour", "exit"]);
            }
        });
    }

    /// So `perf top` stays live, and `perf record` finds its rings in order.
    fn a_reader_that_wakes_finds_all_samples_of_other_cpus() {
        const TIMES: u64 = 50_000;
        with_batches(|| {
            let cpu = other_cpu();
            let (child, mut socket) = worker(cpu, || {
                os::take_turns();
                course::access_table(1, TIMES);
            });
            let event = Pmu::ours()
                .raw(LOADS)
                .every(4999)
                .precise(2)
                .all_on(cpu)
                .open();
            let mut ring = event.map();
            event.enable();
            have_it_work(&mut socket);
            os::sleep_ms(1);
            let [load, _] = course::load_and_store();
            assert_near!(count_in(&ring.take(), load..load + 1), TIMES / 4999, 1);
            child.kill();
        });
    }

    fn a_frequency_is_followed_in_batches_while_the_reader_sleeps() {
        need_time();
        with_batches(|| {
            let (child, mut socket) = worker(other_cpu(), || climb_stairs(1000 * PERIOD, 0));
            let event = precise().at_frequency(2000).of_task(child.0 as u32).open();
            let (mut ring, stats) = (event.map_order(9), Stats::now());
            event.during(|| have_it_work(&mut socket));
            let samples = ring.take();
            assert_none_lost(&event, &samples);
            assert!(2 * stats.growth(["batched"])[0] > samples.len() as u64);
            // The model's speed is the host's, so this asks only that the period moves.
            assert!(samples.iter().any(|own| own.period != samples[0].period));
            child.kill();
        });
    }

    fn with_a_frequency_nothing_waits_while_the_reader_runs() {
        let event = precise().at_frequency(2000).all_on(os::this_cpu()).open();
        let (mut ring, stats) = (event.map(), Stats::now());
        // So that no other task runs.
        os::take_turns();
        event.during(|| {
            let mut samples = 0;
            while samples < 50 {
                spin(PERIOD);
                samples += ring.take().len();
            }
        });
        assert!(stats.growth(["batched"])[0] < 10);
    }

    fn a_cpu_that_goes_offline_loses_no_sample() {
        with_batches(|| {
            let (cpu, options) = (other_cpu(), precise());
            let event = options.all_on(cpu).open();
            let mut ring = event.map();
            event.enable();
            os::spawn(|| {
                let (child, mut socket) = worker(cpu, || climb_stairs(30 * PERIOD, 0));
                have_it_work(&mut socket);
                drop(os::offline(cpu));
                child.kill();
            })
            .join();
            let samples = ring.take();
            assert_near!(count_in(&samples, course::stairs_code()), 30, 1);
            assert_none_lost(&event, &samples);
        });
    }

    fn a_batch_leaves_room_in_the_smallest_ring() {
        with_batches(|| {
            let event = precise().open();
            let (mut ring, mut samples) = (event.map_order(0), Vec::new());
            event.during(|| {
                for _ in 0..60 {
                    spin(10 * PERIOD);
                    samples.extend(ring.take());
                }
            });
            samples.extend(ring.take());
            assert_none_lost(&event, &samples);
        });
    }

    /// The interrupt is so late that the buffer has no room by then.
    fn a_full_buffer_loses_no_count_and_tells_of_its_lost_samples() {
        const SHORT: u64 = 1009;
        const DELAY: u64 = 1000 * SHORT;
        model::need();
        with_batches(|| {
            let event = precise().every(SHORT).open();
            let mut ring = event.map_order(8);
            // So that no task switch drains it.
            os::take_turns();
            let count = event.measure(|| {
                let _late = model::with(Op::DelayInterrupt, DELAY);
                spin(3 * DELAY);
                climb_stairs(DELAY, 0);
            });
            let (samples, lost) = (ring.take(), event.read().lost);
            assert_near!(count, 4 * DELAY, 4000 * FORGOTTEN);
            assert!(lost > 500 && count_in(&samples, course::stairs_code()) != 0);
            assert_near!(samples.len() as u64 + lost, count / SHORT, 20);
        });
    }

    fn a_bad_record_costs_the_rest_of_its_batch_and_no_count() {
        model::need();
        with_batches(|| {
            for fault in record_faults() {
                let (event, stats) = (precise().open(), Stats::now());
                let mut ring = event.map();
                let count = event.measure(|| {
                    spin(5 * PERIOD + PERIOD / 2);
                    model::ask(Op::SpoilRecord, &[fault as u64]);
                    spin(5 * PERIOD);
                    event.count();
                    spin(5 * PERIOD);
                });
                let (samples, lost) = (ring.take().len() as u64, event.read().lost);
                assert_eq!(
                    stats.growth(["bad_records", "dropped"]),
                    [1, lost],
                    "{fault:?}"
                );
                assert!((1..=5).contains(&lost) && samples + lost == 15, "{fault:?}");
                assert_near!(count, 15 * PERIOD + PERIOD / 2, 10_000);
            }
        });
    }

    fn what_cannot_wait_has_each_sample_at_once_also_beside_a_batch() {
        with_batches(|| {
            type SetUp = fn(&Event);
            let prompt: [(Options, SetUp); 6] = [
                (precise().precise(0), |_| ()),
                (precise().sampling(perf::PERF_SAMPLE_CALLCHAIN), |_| ()),
                (precise().unbatched(), |_| ()),
                (precise(), signal::catch_sigio),
                (precise(), |own| own.refresh(100)),
                (precise(), |own| {
                    own.attach(&bpf::expecting(bpf::SAMPLE_PERIOD, PERIOD))
                }),
            ];
            let batched = precise().every(PERIOD / 3).open();
            let mut its_ring = batched.map();
            batched.enable();
            for (number, (options, set_up)) in prompt.into_iter().enumerate() {
                spin(3 * PERIOD);
                let event = options.open();
                let mut ring = event.map();
                set_up(&event);
                event.enable();
                spin(PERIOD / 2);
                for _ in 0..5 {
                    spin(PERIOD);
                    assert_eq!(ring.take().len(), 1, "event {number}");
                }
            }
            batched.disable();
            assert_none_lost(&batched, &its_ring.take());
        });
    }

    fn several_events_share_a_batch_and_a_new_period_counts_from_then_on() {
        require(has_time(), "records that name their counter");
        with_batches(|| {
            let events = group([precise(), Pmu::ours().raw(LOADS).every(4999).precise(2)]);
            let [mut ring, mut loads] = [&events[0], &events[1]].map(Event::map);
            events[0].during(|| {
                course::access_table(1, 30_000);
                events[0].set_period(2 * PERIOD).unwrap();
                course::access_table(1, 30_000);
            });
            assert_eq!(
                ring.periods(),
                [[PERIOD; 10].as_slice(), &[2 * PERIOD; 5]].concat()
            );
            assert_none_lost(&events[1], &loads.take());
        });
    }

    fn a_storm_of_records_is_throttled_and_its_periods_add_up() {
        need_pebs();
        let (event, stats) = (precise().every(200).open(), Stats::now());
        let (mut ring, mut periods) = (event.map_order(10), 0);
        os::wait_until("the throttle acts", || {
            event.during(|| spin(20 * PERIOD));
            periods += ring.periods().iter().sum::<u64>();
            stats.growth(["throttles"]) != [0]
        });
        assert_ne!(stats.growth(["batched"]), [0]);
        assert_near!(periods, event.count(), event.count() / 20 + 20 * PERIOD);
    }

    /// Another counter's interrupt comes at each instruction of the calls that end a batch.
    fn an_nmi_anywhere_in_a_drain_loses_nothing() {
        const SHORT: u64 = 30_011;
        model::need();
        let calls: [fn(&Event); 3] = [
            |event| _ = event.count(),
            |event| event.set_period(SHORT).unwrap(),
            |_| map_code(),
        ];
        let _steps = stress::size(false, true).then(super::every_instruction::single_steps);
        with_batches(|| {
            for (number, call) in calls.into_iter().enumerate() {
                let other = Pmu::ours().raw(0xc0).every(1 << 28).open();
                let event = Pmu::ours().branches().every(SHORT).precise(2).open();
                let (mut ring, mut samples, stats) = (event.map(), 0, Stats::now());
                [&other, &event].into_iter().for_each(Event::enable);
                let delays = (1..6000).step_by(stress::size(97, 1));
                for delay in delays.clone() {
                    spin(5 * SHORT);
                    model::overflow(Later::Interrupt, delay);
                    call(&event);
                    while model::trace(Trace::Waiting) != 0 {
                        workload::syscalls(1);
                    }
                    samples += ring.take().len() as u64;
                    os::renew_time_limit();
                }
                event.disable();
                let (samples, count) = (samples + ring.take().len() as u64, event.count());
                // The throttle counts the periods that it passes over as lost.
                let samples = samples + event.read().lost;
                assert_eq!(stats.growth(["dropped"]), [0]);
                // A new period drops what has passed of the old one.
                let dropped = if number == 1 {
                    delays.count() as u64
                } else {
                    1
                };
                assert!(
                    (samples..=samples + dropped).contains(&(count / SHORT)),
                    "call {number}: {samples} samples and lost ones, of {} periods",
                    count / SHORT
                );
            }
        });
    }
);
