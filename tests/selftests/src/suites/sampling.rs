// SPDX-License-Identifier: GPL-2.0

//! What samples hold, and when they come. Each rule of the driver's delivery has a test here or
//! among the signals.

use crate::support::{bpf, event::group, prelude::*, ring::Sample};

/// Long enough that no throttle has cause to act, even in an emulator.
pub const PERIOD: u64 = 2_000_003;

/// Ten periods, and clear of the eleventh.
pub const TEN: u64 = 10 * PERIOD + PERIOD / 2;

/// The user-mode instructions between samples of [`skid`].
pub const SKID_PERIOD: u64 = 10_007;

/// Runs ten periods of system calls, with NMIs so late that they land in the kernel.
pub fn skid(event: &Event) {
    let _late = model::with(Op::DelayInterrupt, 30);
    event.during(|| workload::syscalls((10 * SKID_PERIOD + SKID_PERIOD / 2) / 4));
}

/// Only the model's overflows ever end it, and one of them does.
const ENTRY_PERIOD: u64 = 1 << 30;

/// Has an overflow's NMI land ever later in the kernel's entry code, which `enter` leads to, and
/// returns what `look` finds after each. The entry before is always from another place.
fn skid_into_entry<T>(event: &Event, enter: fn(), mut look: impl FnMut() -> T) -> Vec<T> {
    event.enable();
    let mut trial = |delay| {
        model::overflow(Later::Interrupt, delay);
        enter();
        let is_undisturbed = model::trace(Trace::Disturbances) == 0;
        // Also so that the throttle has no cause to act.
        os::sleep_ms(2);
        Some(look()).filter(|_| is_undisturbed)
    };
    let undisturbed = |delay| {
        (0..1000)
            .find_map(|_| trial(delay))
            .expect("an interrupt always comes first")
    };
    // The first trials bring the code in, with page faults of their own.
    let found = [1, 1].into_iter().chain(1..150).map(undisturbed);
    found.collect::<Vec<_>>().split_off(2)
}

/// Runs a test of one event on both drivers, and in both of rpmu's ways of delivering a sample.
fn each_delivery(options: impl Fn(&Pmu) -> Options, test: impl Fn(&Pmu, Event)) {
    rerun_if_stalled();
    both(|pmu| {
        for options in options(pmu).in_both_ways() {
            test(pmu, options.open());
        }
    });
}

tests!(
    fn a_fixed_period_gives_its_samples_and_an_exact_count() {
        let can_skid = !model::is_present();
        let options = |pmu: &Pmu| pmu.instructions().every(PERIOD);
        each_delivery(options, |pmu, event| {
            let mut ring = event.map();
            assert_near!(event.measure(|| spin(TEN)), TEN, 1000);
            let samples = ring.take();
            assert_eq!(samples.len(), 10);
            for sample in samples {
                // The built-in driver has no address for one that has skidded into a timer's interrupt.
                let has_skidded = can_skid && !pmu.is_ours && sample.ip == 0;
                assert!(
                    workload::spin_code().contains(&sample.ip) || has_skidded,
                    "{sample:x?}"
                );
                assert_eq!((sample.pid, sample.period), (std::process::id(), PERIOD));
            }
            assert_eq!(event.read().lost, 0);
        });
    }

    fn three_to_one_profiles_as_three_to_one() {
        rerun_if_stalled();
        both(|pmu| {
            let event = pmu.instructions().every(PERIOD).open();
            let mut ring = event.map();
            event.during(|| {
                spin(PERIOD / 2);
                workload::three_to_one(10 * PERIOD);
            });
            let samples = ring.take();
            let [three, one] = [workload::three_parts_code(), workload::spin_code()].map(|code| {
                samples
                    .iter()
                    .filter(|sample| code.contains(&sample.ip))
                    .map(|sample| sample.period)
                    .sum::<u64>()
            });
            note(format!("{three} to {one}"));
            assert_near!(three, 3 * one, 3 * one / 100);
            assert_near!(one, 10 * PERIOD, PERIOD / 4);
        });
    }

    fn a_frequency_finds_its_period() {
        const HERTZ: u64 = 100;
        let options = |pmu: &Pmu| pmu.instructions().at_frequency(HERTZ);
        each_delivery(options, |pmu, event| {
            let mut ring = event.map();
            event.enable();
            // Time for the period to settle.
            while event.read().running_ns < 200_000_000 || event.count() < 4 * TEN {
                spin(PERIOD);
            }
            let (before, first) = (event.read(), ring.periods());
            // No burst of NMIs from a period of 1, which the built-in driver has on AMD.
            assert!(!pmu.is_ours || first[0] > 100_000, "{first:?}");
            let (mut periods, mut now) = (Vec::new(), before);
            while periods.len() < 40 {
                spin(PERIOD);
                periods.extend(ring.periods());
                now = event.read();
            }
            let (counted, elapsed_ns) =
                (now.count - before.count, now.running_ns - before.running_ns);
            let hertz = periods.len() as u64 * 1_000_000_000 / elapsed_ns;
            // Wide, since the host can stall the guest.
            assert!(
                (HERTZ / 4..HERTZ * 3).contains(&hertz),
                "{hertz} Hz: {periods:?}"
            );
            assert_near!(periods.iter().sum::<u64>(), counted, counted / 3);
        });
    }

    fn a_call_chain_leads_to_the_caller() {
        rerun_if_stalled();
        both(|pmu| {
            let event = pmu
                .instructions()
                .every(PERIOD)
                .sampling(perf::PERF_SAMPLE_CALLCHAIN)
                .open();
            let mut ring = event.map();
            event.during(|| workload::spin_nested(TEN));
            let samples = ring.take();
            assert_eq!(samples.len(), 10);
            for sample in samples {
                assert_eq!(sample.callchain[..2], [perf::PERF_CONTEXT_USER, sample.ip]);
                assert!(
                    workload::nesting_code().contains(&sample.callchain[2]),
                    "{sample:x?}"
                );
            }
        });
    }

    fn a_cpu_event_samples_the_kernel() {
        rerun_if_stalled();
        both(|pmu| {
            let event = pmu
                .instructions()
                .kernel_only()
                .every(PERIOD)
                .all_on(0)
                .open();
            let mut ring = event.map();
            event.during(|| {
                while event.count() < TEN {
                    workload::syscalls(100);
                }
            });
            let samples = ring.take();
            assert_near!(samples.len(), event.count() / PERIOD, 1);
            // An NMI can skid out of the kernel too.
            assert!(
                samples
                    .iter()
                    .filter(|sample| sample.is_in_kernel())
                    .count()
                    >= 7,
                "{samples:x?}"
            );
        });
    }

    fn a_raw_sample_is_empty() {
        let options = |pmu: &Pmu| {
            pmu.instructions()
                .every(PERIOD)
                .sampling(perf::PERF_SAMPLE_RAW)
        };
        each_delivery(options, |_, event| {
            let mut ring = event.map();
            event.during(|| spin(TEN));
            // A size of 4, and four bytes of padding.
            assert_eq!(
                ring.take()
                    .into_iter()
                    .map(|sample| sample.raw)
                    .collect::<Vec<_>>(),
                vec![[4]; 10]
            );
        });
    }

    fn a_sample_can_read_its_group() {
        rerun_if_stalled();
        both(|pmu| {
            let leader = pmu
                .instructions()
                .every(PERIOD)
                .sampling(perf::PERF_SAMPLE_READ);
            let events = group([
                leader.with(|attr| attr.read_format = perf::PERF_FORMAT_GROUP.into()),
                pmu.branches(),
            ]);
            let mut ring = events[0].map();
            events[0].during(|| spin(TEN));
            let samples = ring.take();
            assert_eq!(samples.len(), 10);
            for (sample, number) in samples.iter().zip(1..) {
                let skid = model::slack(1000, PERIOD / 100);
                assert_near!(sample.counts[0], number * PERIOD, skid);
                assert_near!(sample.counts[1], number * PERIOD / 2, skid);
            }
        });
    }

    fn a_grandchild_samples_with_the_period() {
        let options = |pmu: &Pmu| {
            pmu.instructions()
                .every(PERIOD)
                .while_on(0)
                .with(|attr| attr.set_inherit(1))
        };
        each_delivery(options, |_, event| {
            let mut ring = event.map();
            event.during(|| os::spawn(|| os::spawn(|| spin(TEN)).join()).join());
            let samples = ring.take();
            // Related tasks may trade their events, and with them the rest of a period.
            assert_near!(samples.len(), 10, 1);
            assert!(
                samples
                    .iter()
                    .all(|s| s.period == PERIOD && s.pid != std::process::id()),
                "{samples:?}"
            );
        });
    }

    fn a_new_period_starts_at_once() {
        rerun_if_stalled();
        both(|pmu| {
            let event = pmu.instructions().every(100 * PERIOD).open();
            let mut ring = event.map();
            event.during(|| {
                spin(TEN);
                event.set_period(PERIOD).unwrap();
                spin(TEN);
            });
            event.set_period(2 * PERIOD).unwrap();
            event.during(|| spin(TEN));
            assert_eq!(
                ring.periods(),
                [[PERIOD; 10].as_slice(), &[2 * PERIOD; 5]].concat()
            );
            assert_near!(event.count(), 3 * TEN, 3000);
        });
    }

    fn a_reset_clears_the_count_but_not_the_period() {
        rerun_if_stalled();
        both(|pmu| {
            let event = pmu.instructions().every(PERIOD).open();
            let mut ring = event.map();
            event.during(|| {
                spin(PERIOD * 3 / 4);
                event.reset();
                spin(PERIOD / 2);
            });
            assert_near!(event.count(), PERIOD / 2, 1000);
            assert_eq!(ring.periods(), [PERIOD]);
        });
    }

    fn bpf_sees_the_period_and_decides() {
        rerun_if_stalled();
        both(|pmu| {
            // With the period in the sample and without, it reaches the program in different ways.
            let with_period = pmu.instructions().every(PERIOD);
            let without = with_period.with(|attr| attr.sample_type = perf::PERF_SAMPLE_IP.into());
            for (options, expected, samples) in [
                (with_period, PERIOD, 10),
                (without, PERIOD, 10),
                (with_period, 0, 0),
            ] {
                let event = options.open();
                let mut ring = event.map();
                event.attach(&bpf::expecting(bpf::SAMPLE_PERIOD, expected));
                assert_near!(event.measure(|| spin(TEN)), TEN, 1000);
                assert_eq!(ring.take().len(), samples);
            }
        });
    }

    fn skid_into_the_kernel_loses_no_sample() {
        rerun_if_stalled();
        both(|pmu| {
            let event = pmu.instructions().every(SKID_PERIOD).open();
            let mut ring = event.map();
            skid(&event);
            let samples = ring.take();
            assert_eq!(samples.len(), 10);
            // The built-in driver has no user address to show, which proves that there was skid.
            let is_placed = |sample: &&Sample| workload::syscall_code().contains(&sample.ip);
            let placed = samples.iter().filter(is_placed).count();
            assert_eq!(placed == 10, pmu.is_ours, "{samples:x?}");
        });
    }

    fn after_skid_a_sample_shows_where_the_task_entered_the_kernel() {
        rerun_if_stalled();
        let options = Pmu::ours()
            .instructions()
            .every(ENTRY_PERIOD)
            .sampling(perf::PERF_SAMPLE_CALLCHAIN);
        let stats = Stats::now();
        for (enter, address) in workload::kernel_entries() {
            for event in options.in_both_ways().map(Options::open) {
                let mut ring = event.map();
                let samples = skid_into_entry(&event, enter, || ring.take().pop());
                for sample in samples {
                    let sample = sample.expect("a sample");
                    assert_eq!(sample.ip, address, "{sample:x?}");
                    assert_eq!(sample.callchain[..2], [perf::PERF_CONTEXT_USER, address]);
                }
            }
        }
        // Some NMIs have come before the registers were saved.
        assert!(stats.growth(["deferred"])[0] > 0);
    }

    fn after_skid_bpf_sees_where_the_task_entered_the_kernel() {
        rerun_if_stalled();
        for (enter, address) in workload::kernel_entries() {
            let event = Pmu::ours().instructions().every(ENTRY_PERIOD).open();
            let mut ring = event.map();
            event.attach(&bpf::expecting(bpf::IP, address));
            let counts = skid_into_entry(&event, enter, || ring.take().len());
            assert!(counts.iter().all(|&count| count == 1), "{counts:?}");
        }
    }
);
