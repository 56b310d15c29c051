// SPDX-License-Identifier: GPL-2.0

//! Precise samples: PEBS on Intel, and on AMD the way to IBS.

use crate::support::collect::collect;
use crate::support::course::{self, STAIRS_CYCLES};
use crate::support::{bpf, event::group, pmu, prelude::*, ring::Sample, signal, stress};
use rpmu_control::Spoil;

const PERIOD: u64 = 100_003;
const TEN: u64 = 10 * PERIOD + PERIOD / 2;
/// For overflows that are made up.
const LONG: u64 = 1 << 28;

/// In `sample_regs_intr`.
const R8: u64 = 1 << 16;
const XMM3: u64 = 0b11 << 38;

pub fn need_pebs() {
    require(features::max_precise() != 0, "PEBS");
}

fn need_details() {
    require(
        features::has_pebs_details(),
        "records with registers and addresses",
    );
}

fn need_ibs() {
    require(pmu::has_ibs(), "IBS");
}

/// On both drivers and each kind of core. The model's interrupts skid.
fn everywhere<T: PartialEq + std::fmt::Debug>(test: impl Fn(&Pmu) -> T) {
    need_pebs();
    on_each_kind(|_| {
        let _skid = model::is_present().then(|| model::with(Op::DelayInterrupt, 150));
        // With basic records, the built-in driver takes only the events that Skylake could sample.
        match features::has_pebs_details() {
            true => both(&test),
            false => drop(test(&Pmu::ours())),
        }
    });
}

/// What can be wrong with a record, and be seen. A fixed one does not tell its size or its groups.
pub fn record_faults() -> Vec<Spoil> {
    let mut faults = vec![Spoil::Short];
    // With one precise counter, a record of Haswell's is that one's whatever it says.
    faults.extend((features::pebs() != Some(features::Pebs::Haswell)).then_some(Spoil::Nameless));
    if !features::has_fixed_records() {
        faults.extend([Spoil::Torn, Spoil::Sizeless, Spoil::Unknown]);
    }
    faults
}

/// The status bit of the buffer.
fn threshold_bit() -> u64 {
    1 << if features::pebs() == Some(features::Pebs::Architectural) {
        54
    } else {
        62
    }
}

/// Samples these `registers` too, and returns the event.
fn assert_exact_samples(pmu: &Pmu, registers: u64) -> Event {
    let event = pmu
        .instructions()
        .every(PERIOD)
        .precise(2)
        .sampling(u32::from(registers != 0) * perf::PERF_SAMPLE_REGS_INTR)
        .with(|attr| attr.sample_regs_intr = registers)
        .open();
    let mut ring = event.map();
    event.during(|| course::climb_stairs(TEN, 0));
    let is_exact = ring.take().iter().any(|sample| sample.is_exact);
    assert!(is_exact, "{} with {registers:#x}", pmu.name);
    event
}

/// One sample of an access to each of some cache lines.
fn sample_lines(
    members: &[Options],
    lines: impl Iterator<Item = u64>,
    instruction: u64,
) -> Vec<Sample> {
    let events = group(members.iter().copied());
    let mut ring = events.last().unwrap().map();
    let sample = |line| {
        let is_of_line = |sample: &Sample| sample.address / 64 == course::line_of_table(line) / 64;
        let attempt = |_| {
            os::sleep_ms(5);
            events[0].during(|| course::access_table(line, 5000));
            ring.take().into_iter().find(is_of_line)
        };
        let found = (0..1000).find_map(attempt).expect("no sample of the line");
        assert_eq!(found.ip, instruction);
        found
    };
    lines.map(sample).collect()
}

/// The model gives each line its number as the bits of its data source. These have every source,
/// and each bit above that.
fn telling_lines() -> impl Iterator<Item = u64> {
    // These have left their module: each source, and some with each flag.
    let sources =
        (0..0x10).chain((1..16).flat_map(|flags| [2, 3, 8].map(|own| own | (flags << 4))));
    let off_module = sources
        .map(|own| own | 0x100)
        .filter(|_| Chip::this().has_off_module_registers());
    (0..0x13)
        .chain((5..14).map(|bit| 1 | (1 << bit)))
        .chain(off_module)
}

tests!(
    fn a_sample_names_the_instruction_that_has_overflowed() {
        model::need();
        // After a task switch just before a period's end, the counter is loaded with no less than its shortest period.
        os::take_turns();
        everywhere(|pmu| {
            // Broadwell's event for the highest level has periods only in steps of 64.
            let is_coarse = features::core() == Some(features::Core::Broadwell);
            for level in 2..=features::max_precise() - u64::from(is_coarse) {
                let cycles = pmu.event("cpu-cycles").every(PERIOD).precise(level);
                let samples = collect(&[cycles], 1, || course::climb_stairs(30 * TEN, 0));
                assert!(samples.iter().all(|sample| sample.is_exact));
                // Each step takes a cycle, so the next sample's is known from the last one's. The
                // sampled instruction's own is lost as the counter is loaded again.
                let steps: Vec<_> = samples
                    .iter()
                    .map(|sample| course::step_at(sample.ip))
                    .collect();
                let pairs = steps.windows(2).zip(&samples[1..]);
                let mut pairs = pairs
                    .filter_map(|(pair, sample)| Some((pair[0]? + sample.period + 1, pair[1]?)));
                assert!(pairs.clone().count() >= 3, "{steps:?}");
                assert!(
                    pairs.all(|(expected, step)| expected % STAIRS_CYCLES == step),
                    "{steps:?}"
                );
            }
        });
    }

    fn every_sample_of_loads_is_on_the_load() {
        need_pebs();
        both(|pmu| {
            let loads = pmu.raw(0x81d0).every(9973).precise(2);
            let samples = collect(&[loads], 10, || course::access_table(1, 110_000));
            let is_on_load = |own: &Sample| own.is_exact && own.ip == course::load_and_store()[0];
            assert!(samples.iter().all(is_on_load), "{samples:x?}");
        });
    }

    fn a_sample_has_the_registers_that_its_instruction_has_left() {
        const MARK: u64 = 0x1234_5678_9abc;
        need_details();
        everywhere(|pmu| {
            let options = pmu
                .instructions()
                .every(PERIOD)
                .precise(2)
                .sampling(perf::PERF_SAMPLE_REGS_INTR);
            let xmm = u64::from(features::has_pebs_groups()) * XMM3;
            for (registers, more) in [(R8, 0), (R8 | xmm, 0), (R8, perf::PERF_SAMPLE_CALLCHAIN)] {
                let options = options
                    .sampling(more)
                    .with(|attr| attr.sample_regs_intr = registers);
                let samples = collect(&[options], 10, || course::climb_stairs(TEN, MARK));
                let on_stairs = samples
                    .iter()
                    .filter_map(|sample| Some((course::step_at(sample.ip)?, sample)));
                assert!(on_stairs.clone().count() >= 5);
                for (step, sample) in on_stairs {
                    assert_eq!(
                        sample.registers,
                        [step, MARK, 0][..registers.count_ones() as usize]
                    );
                }
            }
        });
    }

    /// It does not program the records' layout again if it wants the same as the last time.
    fn the_built_in_driver_still_gets_its_records_after_rpmu_has_had_others() {
        need_details();
        let xmm = u64::from(features::has_pebs_groups()) * XMM3;
        for (own, other) in [(0, R8), (R8, 0), (R8, xmm)] {
            assert_exact_samples(&Pmu::built_in(), own);
            assert_exact_samples(&Pmu::ours(), other);
            assert_exact_samples(&Pmu::built_in(), own);
        }
    }

    /// With any but the smallest records, it loses them after hotplug even on its own.
    fn the_built_in_driver_gets_its_records_on_a_cpu_that_was_offline_meanwhile() {
        need_details();
        let cpu = os::cpu_count() - 1;
        os::pin(cpu);
        assert_exact_samples(&Pmu::built_in(), 0);
        let last = assert_exact_samples(&Pmu::ours(), R8);
        drop((last, os::offline(cpu)));
        os::pin(cpu);
        assert_exact_samples(&Pmu::built_in(), 0);
    }

    fn several_events_sample_at_once_and_each_counts_on() {
        const TIMES: u64 = 100_000;
        need_details();
        require(
            !Chip::this().is_haswell(),
            "three counters beside those for loads",
        );
        rerun_if_stalled();
        everywhere(|pmu| {
            let memory = [0x81d0, 0x82d0].map(|code| {
                pmu.raw(code)
                    .every(9973)
                    .precise(2)
                    .sampling(perf::PERF_SAMPLE_ADDR)
            });
            let plain = pmu.instructions().every(3 * PERIOD);
            let events = group([
                plain,
                memory[0],
                memory[1],
                pmu.event("cpu-cycles").every(PERIOD).precise(2),
            ]);
            let mut rings: Vec<_> = events.iter().map(Event::map).collect();
            events[0].during(|| course::access_table(5, TIMES));
            let samples: Vec<_> = rings.iter_mut().map(|ring| ring.take()).collect();
            for (n, instruction) in course::load_and_store().into_iter().enumerate() {
                let address = course::line_of_table(5) + 8 * n as u64;
                let found: Vec<_> = samples[n + 1]
                    .iter()
                    .map(|sample| (sample.ip, sample.address))
                    .collect();
                assert!(
                    found.len() >= 3 && found.iter().all(|&own| own == (instruction, address)),
                    "{found:x?}"
                );
                assert_near!(events[n + 1].count(), TIMES, model::slack(30, 1000));
            }
            // What is not in a sample's period is in the last one, which may be stretched.
            for (event, samples) in events.iter().zip(samples) {
                let periods = || samples.iter().map(|sample| sample.period);
                assert_near!(
                    periods().sum::<u64>(),
                    event.count(),
                    2 * periods().max().unwrap()
                );
            }
        });
    }

    fn an_access_tells_its_latency_and_its_data_source() {
        model::need();
        require(features::has_timed_loads(), "timed loads");
        everywhere(|pmu| {
            let loads = pmu.timed_loads(1009);
            let fields = loads.last().unwrap().attr.sample_type;
            let stores = [pmu
                .event("mem-stores")
                .every(1009)
                .precise(2)
                .sampling(fields)];
            let [load, store] = course::load_and_store();
            let loads = sample_lines(&loads, telling_lines(), load);
            let stores = sample_lines(&stores, telling_lines(), store);
            for (line, sample) in telling_lines().zip(&loads) {
                assert_eq!(sample.weight as u32 as u64, 40 + line % 200);
            }
            // A load that hit the first level and its TLB, with no snoop and nothing in its way.
            let hit = 1 + usize::from(features::core() == Some(features::Core::PantherCove));
            assert_eq!(loads[hit].source, 0x102_6810_0142);
            assert_eq!(stores[hit].source & 0x3ff, 0x144);
            let all = loads
                .iter()
                .chain(&stores)
                .map(|sample| (sample.weight, sample.source));
            let all: Vec<_> = all.collect();
            // With perfmon 6 the two drivers are in different boots, and both must give these.
            let digest = all.iter().fold(0u64, |sum, (weight, source)| {
                (sum.rotate_left(7) ^ weight).wrapping_add(*source)
            });
            if Chip::this().version >= 6 {
                let (performance, efficient) = match Chip::this().has_off_module_registers() {
                    true => (0x32e289626d0e4315, 0x1127d07d551db611),
                    false => (0x9e2c_8514_80ca_40e6, 0xd13d_5516_8ede_d40b),
                };
                let is_atom = Chip::this().is_atom;
                assert_eq!(digest, if is_atom { efficient } else { performance });
            }
            all
        });
    }

    fn a_sample_that_skids_into_the_kernel_shows_nothing_of_it() {
        model::need();
        need_pebs();
        let fields = perf::PERF_SAMPLE_CALLCHAIN | perf::PERF_SAMPLE_REGS_INTR;
        let options = Pmu::ours()
            .instructions()
            .every(10_007)
            .precise(2)
            .sampling(fields);
        // The stack pointer and the instruction pointer.
        let options = options.with(|attr| attr.sample_regs_intr = 0b11 << 7);
        for delay in [0, 3, 30, 300] {
            let _skid = model::with(Op::DelayInterrupt, delay);
            let samples = collect(&[options], 8, || workload::syscalls(21_000));
            for sample in samples {
                assert!(sample.is_exact && !sample.is_in_kernel());
                assert_eq!(sample.callchain[0], perf::PERF_CONTEXT_USER);
                assert!(
                    sample.registers.iter().all(|&word| word as i64 >= 0),
                    "{sample:x?}"
                );
            }
        }
    }

    fn the_kernel_is_sampled_precisely() {
        everywhere(|pmu| {
            let options = pmu.instructions().kernel_only().every(PERIOD).precise(2);
            let options = options.sampling(perf::PERF_SAMPLE_CALLCHAIN);
            let samples = collect(&[options], 10, || workload::syscalls(5000));
            assert!(samples.iter().all(|sample| sample.is_exact));
            assert!(
                samples
                    .iter()
                    .filter(|sample| sample.is_in_kernel())
                    .count()
                    * 2
                    > samples.len()
            );
            assert!(samples.iter().any(|sample| sample.callchain.len() > 4));
        });
    }

    fn bpf_and_signals_get_precise_samples() {
        need_details();
        rerun_if_stalled();
        everywhere(|pmu| {
            let options = pmu
                .raw(0x81d0)
                .every(9973)
                .precise(2)
                .sampling(perf::PERF_SAMPLE_ADDR);
            let event = options
                .with(|attr| attr.__bindgen_anon_2.wakeup_events = 1)
                .open();
            let (mut ring, [load, _]) = (event.map(), course::load_and_store());
            signal::catch_sigio(&event);
            event.attach(&bpf::expecting(bpf::IP, load));
            event.during(|| course::access_table(0, 100_000));
            let found: Vec<_> = ring
                .take()
                .iter()
                .map(|sample| (sample.ip, sample.address))
                .collect();
            assert!(found.len() >= 3 && signal::seen(signal::POLL_IN) != 0);
            assert_eq!(found, vec![(load, course::line_of_table(0)); found.len()]);
        });
    }

    fn a_bad_record_is_dropped_and_counted_and_the_event_goes_on() {
        rerun_if_stalled();
        need_pebs();
        let (event, log) = (
            Pmu::ours()
                .instructions()
                .every(LONG)
                .precise(2)
                .unbatched()
                .open(),
            Log::start(),
        );
        let mut ring = event.map();
        let faults = [record_faults(), vec![Spoil::WildIndex]].concat();
        event.enable();
        for &fault in &faults {
            let stats = Stats::now();
            model::ask(Op::SpoilRecord, &[fault as u64]);
            model::retire(LONG);
            model::retire(LONG);
            assert_eq!(
                stats.growth(["bad_records", "dropped", "samples"]),
                [1, 1, 1],
                "{fault:?}"
            );
        }
        event.disable();
        assert_eq!(
            (ring.take().len(), event.read().lost),
            (faults.len(), faults.len() as u64)
        );
        assert_near!(event.count(), 2 * faults.len() as u64 * LONG, 10_000_000);
        log.expect_no_unknown_nmi();
    }

    fn a_record_that_could_be_either_of_two_events_is_neithers() {
        rerun_if_stalled();
        require(
            features::pebs() == Some(features::Pebs::Haswell),
            "Haswell's records",
        );
        let pmu = Pmu::ours();
        let precise = |options: Options| options.every(LONG).precise(2).unbatched();
        let events = group([pmu.raw(0xc0), pmu.raw(0x81d0)].map(precise));
        let ([mut own, mut other], stats) = ([0, 1].map(|n| events[n].map()), Stats::now());
        events[0].during(|| {
            model::ask(Op::SpoilRecord, &[Spoil::Ambiguous as u64]);
            model::retire(LONG);
            assert_eq!(stats.growth(["bad_records", "samples"]), [1, 0]);
            model::retire(LONG);
        });
        assert_eq!((own.take().len(), other.take().len()), (1, 0));
        assert_eq!([0, 1].map(|n| events[n].read().lost), [1, 0]);
    }

    /// Meltdown reads whatever the page tables of user mode have.
    fn with_isolated_page_tables_user_mode_reaches_the_records_and_nothing_else() {
        const DS_AREA: u64 = 0x600;
        const BYTES: u64 = 0x1_0000;
        const ENTRY_AREA: std::ops::Range<u64> = 0xffff_fe00_0000_0000..0xffff_fe80_0000_0000;
        model::need();
        require(
            features::has_debug_store() && os::has_cpu_flag("pti"),
            "PEBS and pti=on",
        );
        let read = |address| rpmu_control::request(Op::ReadMapped, [address, 0, 0]);
        let event = assert_exact_samples(&Pmu::ours(), R8);
        let mut area = 0;
        event.during(|| area = model::peek(DS_AREA));
        let base = read(area + 0x20).expect("the CPU cannot reach the area");
        let words = || (base..base + BYTES).step_by(8).map(read);
        assert!(ENTRY_AREA.contains(&base) && (base..base + BYTES).contains(&area));
        assert!(words().any(|word| course::stairs_code().contains(&word.unwrap())));
        let is_of_kernel = |word: u64| word >> 48 == 0xffff && !ENTRY_AREA.contains(&word);
        // A counter's reload is negative too, but has 48 bits.
        assert_eq!(words().flatten().find(|&word| is_of_kernel(word)), None);

        drop(event);
        let _restore = driver::unloaded();
        assert_eq!(words().flatten().count(), 0);
    }

    fn the_buffers_bit_without_a_record_is_a_spurious_overflow() {
        need_pebs();
        let pmu = Pmu::ours();
        for level in [0, 2] {
            let (event, log) = (
                pmu.instructions().every(LONG).precise(level).open(),
                Log::start(),
            );
            let stats = Stats::now();
            event.during(|| {
                model::ask(Op::SetStatus, &[threshold_bit(), 1]);
                spin(1000);
            });
            assert_eq!(stats.growth(["nmis", "spurious", "samples"]), [1, 1, 0]);
            log.expect_no_unknown_nmi();
        }
    }

    fn an_interrupt_for_a_precise_counter_without_its_record_is_claimed() {
        model::need();
        need_pebs();
        let event = Pmu::ours().branches().every(LONG).precise(2).open();
        let (log, stats) = (Log::start(), Stats::now());
        event.during(|| {
            // Until no earlier overflow can excuse it.
            os::sleep_ms(200);
            model::ask(Op::SetStatus, &[1, 1]);
            spin(1000);
        });
        assert_eq!(stats.growth(["nmis", "late", "samples"]), [1, 1, 0]);
        log.expect_no_unknown_nmi();
    }

    fn a_record_whose_interrupt_comes_late_is_not_another_events() {
        need_pebs();
        rerun_if_stalled();
        let (pmu, log) = (Pmu::ours(), Log::start());
        let [first, second] = [LONG, 4 * LONG].map(|period| {
            pmu.instructions()
                .every(period)
                .precise(2)
                .unbatched()
                .open()
        });
        let [mut own, mut other] = [&first, &second].map(Event::map);
        let _held = model::with(Op::DelayInterrupt, 200_000);
        first.during(|| model::retire(LONG));
        second.during(|| spin(400_000));
        assert!(other.take().is_empty());
        // The sample has stayed due.
        first.during(|| spin(400_000));
        assert_eq!(own.periods(), [LONG]);
        log.expect_no_unknown_nmi();
    }

    fn a_late_record_is_not_the_next_events_even_if_that_overflows_first() {
        need_pebs();
        rerun_if_stalled();
        let [first, second] = [LONG, PERIOD].map(|period| {
            Pmu::ours()
                .instructions()
                .every(period)
                .precise(2)
                .unbatched()
                .open()
        });
        let (_own, mut other) = (first.map(), second.map());
        let _held = model::with(Op::DelayInterrupt, 2 * PERIOD);
        first.during(|| model::retire(LONG));
        second.during(|| course::climb_stairs(TEN, 0));
        let ip = other.take()[0].ip;
        assert!(course::stairs_code().contains(&ip), "{ip:#x}");
    }

    fn what_pebs_cannot_do_is_refused_with_the_reason() {
        require(Chip::this().intel, "an Intel CPU");
        let pmu = Pmu::ours();
        let options = pmu.instructions().every(PERIOD).precise(2);
        if features::max_precise() == 0 {
            return pmu.assert_refuses(options, EOPNOTSUPP, "need PEBS or IBS");
        }
        // The built-in driver takes it, and never gives a sample.
        if features::has_fixed_records() {
            let misses = pmu.event("cache-misses").every(PERIOD).precise(2);
            pmu.assert_refuses(misses, EOPNOTSUPP, "events of retirement");
        }
        both(|pmu| {
            let options = pmu
                .instructions()
                .every(PERIOD)
                .sampling(perf::PERF_SAMPLE_REGS_INTR);
            pmu.assert_refuses(pmu.instructions().precise(2), EINVAL, "must have a period");
            pmu.assert_refuses(
                options.with(|attr| attr.sample_regs_intr = XMM3),
                EINVAL,
                "XMM",
            );
            if features::has_tsx() {
                let in_tx = pmu.encode([("event", 0xc0), ("in_tx", 1)]);
                pmu.assert_refuses(in_tx.every(PERIOD).precise(1), EOPNOTSUPP, "in_tx");
            }
            if features::has_loads_companion() {
                pmu.assert_refuses(pmu.timed_loads(PERIOD)[1], libc::ENODATA, "mem-loads-aux");
            }
        });
    }

    fn on_amd_a_precise_event_goes_to_ibs() {
        need_ibs();
        both(|pmu| {
            for code in [0x76, 0xc1] {
                let options = pmu.raw(code).every(PERIOD).and_kernel();
                // One period alone could meet the same step in every round.
                let climb = |more| {
                    let options = options.every(PERIOD + more).precise(2);
                    collect(&[options], 10, || course::climb_stairs(TEN, 0))
                };
                let samples: Vec<_> = [0, 16, 48].into_iter().flat_map(climb).collect();
                let steps: std::collections::BTreeSet<_> = samples
                    .iter()
                    .filter_map(|sample| course::step_at(sample.ip))
                    .collect();
                assert!(
                    steps.len() >= 3 && samples.iter().all(|sample| sample.is_exact),
                    "{steps:?}"
                );
                pmu.assert_refuses(options.precise(3), EOPNOTSUPP, "that precisely");
            }
            pmu.assert_refuses(
                pmu.branches().every(PERIOD).precise(1),
                ENOENT,
                "IBS samples only",
            );
        });
    }

    fn a_sigtrap_has_the_address_of_the_data() {
        need_details();
        everywhere(|pmu| {
            let options = pmu
                .raw(0x81d0)
                .every(9973)
                .precise(2)
                .sampling(perf::PERF_SAMPLE_ADDR)
                // Else the built-in driver batches the records, and sends no signal for them.
                .with(|attr| attr.__bindgen_anon_2.wakeup_events = 1);
            super::signals::trapping(options).during(|| course::access_table(3, 30_000));
            assert_eq!(signal::last_address(), course::line_of_table(3));
        });
    }

    /// perf hands the running events of one task to its sibling, and stops none, nor a whole CPU's. The overflow is at the
    /// end of this task's turn, and its interrupt is swept through the switch.
    fn a_record_whose_interrupt_trails_a_task_switch_is_not_the_next_tasks() {
        model::need();
        need_pebs();
        let log = Log::start();
        let sweep = |has_whole_cpu| {
            let options = Pmu::ours()
                .instructions()
                .every(LONG)
                .precise(2)
                .unbatched()
                .while_on(os::this_cpu());
            let event = match has_whole_cpu {
                true => options.all_on(os::this_cpu()).open(),
                false => options.with(|attr| attr.set_inherit(1)).open(),
            };
            let mut ring = event.map();
            os::take_turns();
            event.enable();
            let delays = (1..30_000).step_by(stress::size(499, 31));
            let overflower = os::spawn(|| {
                for delay in delays.clone() {
                    let late = model::with(Op::DelayInterrupt, delay);
                    model::ask(Op::OverflowNow, &[]);
                    drop(late);
                    std::thread::yield_now();
                    // The interrupt must have come before the next overflow, switch or no switch.
                    spin(delay);
                }
            });
            let other = os::spawn(|| {
                for _ in delays.clone() {
                    course::climb_stairs(35_000, 0);
                    std::thread::yield_now();
                }
            });
            let other_pid = other.0 as u32;
            [overflower, other].into_iter().for_each(os::Child::join);
            let samples = ring.take();
            // The first interrupt comes at once, and shows where all of the overflower's records are.
            assert_ne!(samples[0].pid, other_pid);
            let is_stray = |own: &&Sample| own.pid == other_pid && own.ip == samples[0].ip;
            assert_eq!(samples.iter().filter(is_stray).count(), 0);
        };
        on_each_kind(|_| [false, true].into_iter().for_each(sweep));
        log.expect_no_unknown_nmi();
    }
);
