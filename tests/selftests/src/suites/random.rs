// SPDX-License-Identifier: GPL-2.0

//! Random operations under random overflows, against what the model has counted.
//!
//! Each open event has a code of its own, so the model's total for that code is its true count.
//! Off-core events have a value of their own instead. On a hybrid, the two CPUs are of two kinds.

use crate::support::{event::group, prelude::*, ring::Ring, stress, topdown, uncore::ICX};
use fastrand::Rng;

const MOST_EVENTS: usize = 12;

/// Events that count the kernel miss a little at each reload. An overflow that the model makes up
/// is worth far more than this, so one that is lost still shows.
const KERNEL_SLACK: u64 = 1 << 22;
const PERIODS: std::ops::Range<u64> = 1 << 26..1 << 28;

/// In a code: the rest is the value of an off-core event. There are more than registers for them.
const OFF_CORE: u64 = 1 << 63;

fn counted(code: u64) -> u64 {
    match code & OFF_CORE {
        0 => model::counted(code),
        _ => model::counted_off_core(code - OFF_CORE),
    }
}

/// What the counters have lost of that, between an overflow and its record.
fn forgotten(code: u64) -> u64 {
    let ask = |code, value| model::ask(Op::Counted, &[code, value, 1]);
    match code & OFF_CORE {
        0 => ask(code, 0),
        _ => (model::OFF_CORE_CODES.iter())
            .map(|&own| ask(own, code - OFF_CORE))
            .sum(),
    }
}

struct Open {
    event: Event,
    /// Only with one are precise samples batched.
    _ring: Option<Ring>,
    code: u64,
    /// What the model had counted under the code before.
    base: u64,
    forgotten_before: u64,
    slack: u64,
    samples: bool,
    /// For a group's leader, what its members must have too.
    leads: Option<Place>,
}

#[derive(Clone, Copy, Debug)]
struct Place {
    side: usize,
    /// Whether it counts that side's CPU, and not this task.
    is_for_cpu: bool,
    inherit: bool,
}

/// One of the two CPUs.
struct Side {
    cpu: usize,
    chip: Chip,
    pmu: Pmu,
    has_pebs: bool,
    has_lbr: bool,
}

impl Open {
    fn check(&self) {
        let truth = || counted(self.code).wrapping_sub(self.base);
        let slack = || self.slack + forgotten(self.code) - self.forgotten_before;
        model::assert_counted(&self.event, truth, slack, &format!("{:#x}", self.code));
    }
}

struct Run {
    rng: Rng,
    sides: [Side; 2],
    /// The first stays open and enabled, so that the counters stay the driver's.
    events: Vec<Open>,
    side: usize,
    away: Option<os::Undo>,
    /// Whether new events may ask for branches and precise samples.
    records: bool,
    /// Whether precise events get a ring.
    batches: bool,
}

impl Run {
    fn new() -> Self {
        let other = if chip::has(cpuid::HYBRID) {
            os::cpu_count() - 1
        } else {
            1
        };
        let side = |cpu| {
            os::pin(cpu);
            Side {
                cpu,
                chip: Chip::this(),
                pmu: Pmu::ours(),
                has_pebs: features::max_precise() != 0,
                has_lbr: features::lbr_depth() != 0,
            }
        };
        let [second, first] = [other, 0].map(side);
        let mut run = Self {
            rng: stress::rng(),
            sides: [first, second],
            events: Vec::new(),
            side: 0,
            away: None,
            records: false,
            batches: false,
        };
        run.open(false);
        run
    }

    fn finish(&mut self) {
        // With no event left, a made-up overflow would be nobody's.
        os::sleep_ms(20);
        (0..self.events.len())
            .rev()
            .for_each(|index| self.close(index));
    }

    /// Codes for fixed counters, for one counter only and for a pair, and others for any counter.
    fn free_code(&mut self) -> u64 {
        let chip = self.sides[0].chip;
        let special: &[u64] = match (chip.intel, chip.model) {
            (false, _) => &[0xc0, 0x76, 0xff03],
            // It puts 0x01c0 on a fixed counter, where the model cannot tell it from 0xc0.
            (true, ICX) => &[0xc0, 0x3c],
            (true, _) => &[0xc0, 0x3c, 0x01c0],
        };
        let plain = (1..MOST_EVENTS as u64).map(|mask| (mask << 24) | 0xc0);
        let off_core = (0..if chip.has_off_module_registers() {
            5
        } else {
            3
        })
            .map(|number| OFF_CORE | chip.response(number))
            .filter(|_| chip.intel);
        let codes = special.iter().copied().chain(plain).chain(off_core);
        let free: Vec<_> = codes
            .filter(|&code| self.events.iter().all(|open| open.code != code))
            .collect();
        free[self.rng.usize(..free.len())]
    }

    fn open(&mut self, in_group: bool) {
        let (code, records, rng) = (self.free_code(), self.records, &mut self.rng);
        let leaders: Vec<_> = self
            .events
            .iter()
            .filter(|open| open.leads.is_some())
            .collect();
        let leader = rng.choice(leaders).filter(|_| in_group);
        let is_first = self.events.is_empty();
        let is_for_cpu = rng.u8(..4) == 0 && !is_first;
        let place = leader.and_then(|open| open.leads).unwrap_or(Place {
            side: if is_first { 0 } else { rng.usize(..2) },
            is_for_cpu,
            inherit: !is_for_cpu && rng.bool(),
        });
        let Side {
            cpu,
            chip,
            pmu,
            has_pebs,
            has_lbr,
        } = &self.sides[place.side];
        let (samples, counts_kernel) = (rng.u8(..4) != 0 || is_first, rng.u8(..4) == 0);

        let options = match code & OFF_CORE {
            0 => pmu.raw(code),
            _ => pmu
                .raw(chip.off_core_codes()[rng.usize(..2)])
                .config1(code - OFF_CORE),
        };
        let mut options = options.with(|attr| {
            attr.set_inherit(place.inherit.into());
            attr.set_exclude_kernel((!counts_kernel).into());
            attr.set_disabled((!is_first && rng.bool()).into());
        });
        if samples {
            options = options.every(rng.u64(PERIODS));
            // Cycles would be counted under another code.
            let is_imprecise =
                features::has_fixed_records() && (code & OFF_CORE != 0 || code == 0x3c);
            if records && *has_pebs && !is_imprecise && rng.bool() {
                options = options.precise(2);
            }
            if records && *has_lbr && rng.bool() {
                let stack = perf::PERF_SAMPLE_BRANCH_CALL_STACK;
                options = options.branch_stack(if chip.intel && rng.bool() {
                    stack
                } else {
                    perf::PERF_SAMPLE_BRANCH_ANY
                });
            }
        }
        if place.is_for_cpu {
            options = options.all_on(*cpu);
        }
        options = leader.map_or(options, |open| options.beside(&open.event));
        let (base, leads) = (counted(code), leader.is_none().then_some(place));
        let forgotten_before = forgotten(code);
        match options.try_open() {
            Ok(event) => self.events.push(Open {
                // perf maps no event that is inherited on every CPU.
                _ring: (self.batches && options.attr.precise_ip() != 0 && !place.inherit)
                    .then(|| event.map()),
                event,
                code,
                base,
                forgotten_before,
                slack: u64::from(counts_kernel) * KERNEL_SLACK,
                samples,
                leads,
            }),
            // The group is full, or its leader has ended with a CPU or with a child.
            Err(EINVAL | ENODEV) if leads.is_none() => {}
            // It asks for a CPU's branches, and its leader does not.
            Err(EOPNOTSUPP) if leads.is_none() && place.is_for_cpu && records => {}
            Err(ENODEV) if place.is_for_cpu && place.side == 1 && self.away.is_some() => {}
            Err(errno) => panic!("{code:#x} at {place:?}, leading {leads:?}: errno {errno}"),
        }
    }

    fn close(&mut self, index: usize) {
        let open = self.events.remove(index);
        open.event.disable();
        open.check();
    }

    fn move_to(&mut self, side: usize) {
        self.side = if self.away.is_some() { 0 } else { side };
        os::pin(self.sides[self.side].cpu);
    }

    fn toggle_cpu(&mut self) {
        if self.away.take().is_none() {
            self.move_to(0);
            self.away = Some(os::offline(self.sides[1].cpu));
        }
    }

    fn disturb(&mut self) {
        let chip = self.sides[self.side].chip;
        // Most calls are over within the shorter range.
        let range = if self.rng.bool() { 2000 } else { 12000 };
        let (delay, counter) = (self.rng.u64(1..range), self.rng.usize(..chip.counters));
        match self.rng.u8(..16) {
            0 if chip.has_status() => _ = model::ask(Op::SetStatus, &[1 << counter, 1]),
            // The others would make up an interrupt for an overflow in a batch, which has none.
            _ if self.batches => {
                let _late = model::with(Op::DelayInterrupt, delay);
                overflow_now();
            }
            ..=2 => model::overflow(Later::Echo, delay),
            3..=10 => model::overflow(Later::Interrupt, delay),
            _ => model::overflow(Later::BothOutsideReloads, delay),
        }
    }

    fn step(&mut self) {
        self.disturb();
        let (index, period) = (self.rng.usize(..self.events.len()), self.rng.u64(PERIODS));
        let (open, has_room) = (&self.events[index], self.events.len() < MOST_EVENTS);
        match self.rng.u16(..2000) {
            0 => self.toggle_cpu(),
            // As a busy host does, and perhaps with an NMI on its way.
            1 => _ = model::ask(Op::Stall, &[120]),
            2..10 => os::spawn(|| {
                match self.batches {
                    true => overflow_now(),
                    false => model::overflow(Later::Interrupt, period % 5000),
                }
                spin(1000);
            })
            .join(),
            10..70 => self.move_to(1 - self.side),
            70..170 if has_room => self.open(false),
            170..250 if has_room => self.open(true),
            250..450 if index != 0 => self.close(index),
            450..850 => open.event.enable(),
            850..1150 if index != 0 => open.event.disable(),
            1150..1450 if open.samples => open.event.set_period(period).unwrap(),
            _ => open.check(),
        }
    }
}

/// The model refuses if no sampling counter is running.
fn overflow_now() {
    rpmu_control::request(Op::OverflowNow, [0; 3]);
}

fn run_with_records(batches: bool) {
    model::need();
    features::need_lbr();
    let (log, stats) = (Log::start(), Stats::now());
    let mut run = Run {
        records: true,
        batches,
        ..Run::new()
    };
    let operations = stress::size(1000, if stress::is_kasan() { 3000 } else { 10_000 });
    (0..operations).for_each(|_| run.step());
    run.finish();
    let [samples, batched, bad] = stats.growth(["samples", "batched", "bad_records"]);
    note(format_args!(
            "figure: {operations} operations with branches and precise samples; {samples} samples, {batched} in batches"
        ));
    // Haswell's records do not tell two counters apart that have both overflowed.
    let may_be_bad = u64::from(features::pebs() == Some(features::Pebs::Haswell)) * samples / 10;
    assert!(bad <= may_be_bad, "{bad} bad records");
    assert!(samples > operations / 10 && (batched != 0) == batches);
    log.expect_no_unknown_nmi();
}

tests!(
    fn every_count_is_what_the_hardware_has_counted() {
        model::need();
        let (log, stats, before) = (Log::start(), Stats::now(), model::tally(Tally::Overflows));
        let mut run = Run::new();
        let target = stress::size(1500, if stress::is_kasan() { 6000 } else { 32_000 });
        let (mut operations, overflows) = (0, || model::tally(Tally::Overflows) - before);
        while operations < target || overflows() < target {
            assert!(operations < 10 * target, "few counters overflow");
            run.step();
            operations += 1;
        }
        run.finish();

        let [spurious, late, deferred] = stats.growth(["spurious", "late", "deferred"]);
        note(format_args!(
            "figure: {operations} operations, {} overflows; {spurious} spurious, {late} late, {deferred} inside an operation",
            overflows()
        ));
        assert!(late > 0 && deferred > 0);
        log.expect_no_unknown_nmi();
    }

    fn every_count_is_right_with_branches_and_precise_samples() {
        run_with_records(false);
    }

    fn every_count_is_right_with_batches() {
        super::precise::need_pebs();
        run_with_records(true);
    }

    fn the_top_down_metrics_are_right_among_random_events() {
        let (members, log) = (topdown::events(&Pmu::ours()), Log::start());
        let (mut run, truth) = (Run::new(), topdown::Truth::now());
        // Two groups, which take turns.
        let groups = [members.clone(), members].map(group);
        let operations = stress::size(1000, if stress::is_kasan() { 3000 } else { 20_000 });
        for _ in 0..operations {
            run.step();
            run.disturb();
            let events = &groups[run.rng.usize(..2)];
            match run.rng.u8(..8) {
                0 | 1 => events[0].enable(),
                2 => events[0].disable(),
                _ => _ = run.rng.choice(events).unwrap().count(),
            }
        }
        groups.iter().for_each(|events| events[0].disable());
        let sum = |n: usize| groups.iter().map(|events| events[n].count()).sum();
        let counts: Vec<u64> = (0..groups[0].len()).map(sum).collect();
        assert!(counts[0] > 0);
        truth.assert_equals(&counts, 1);
        note(format_args!(
            "figure: {operations} operations on top-down groups"
        ));
        run.finish();
        log.expect_no_unknown_nmi();
    }
);
