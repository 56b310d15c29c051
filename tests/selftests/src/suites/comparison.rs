// SPDX-License-Identifier: GPL-2.0

//! The same random opens, groups, ioctls, maps and reads on both drivers, and all that they show.
//!
//! Documentation/support.rst has the differences that are meant. The sequences keep clear of those, and
//! of multiplexing, whose turns go by the clock.

use crate::support::{prelude::*, ring::Ring, stress};
use fastrand::Rng;

/// Both drivers can run this many of any events below at once.
const MOST_EVENTS: usize = 3;
/// What the test's own code may add to a count.
const SLACK: u64 = 30_000;

#[derive(Debug)]
enum Seen {
    Result(Result<(), i32>),
    /// It may differ by so much.
    Number(u64, u64),
}

impl PartialEq for Seen {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Result(own), Self::Result(other)) => own == other,
            (&Self::Number(own, slack), &Self::Number(other, _)) => own.abs_diff(other) <= slack,
            _ => false,
        }
    }
}

fn flag(is_so: bool) -> Seen {
    Seen::Number(is_so.into(), 0)
}

fn period(rng: &mut Rng) -> u64 {
    match rng.u8(..12) {
        0 => 1 << rng.u32(31..64),
        _ => rng.u64(400_000..2_000_000),
    }
}

/// An event that may be refused.
fn random_event(pmu: &Pmu, is_first: bool, rng: &mut Rng) -> Options {
    let mut options = match rng.u8(..12) {
        // It is wrong in this way alone.
        0 => return pmu.generic(perf::PERF_TYPE_HARDWARE, rng.u64(10..12)),
        1..=3 => pmu.generic(perf::PERF_TYPE_HARDWARE, *rng.choice(&[0, 1, 4]).unwrap()),
        4..=7 => pmu.instructions(),
        _ => pmu.branches(),
    };
    let samples = rng.bool();
    if samples {
        options = options.every(period(rng));
    }
    // On AMD, precision leads to neither driver.
    if rng.u8(..4) == 0 && Chip::this().intel {
        // Only one counter may have the highest.
        options = options.precise(rng.u64(1..=2 + u64::from(is_first)));
    }
    if rng.u8(..5) == 0 && samples {
        // Events with different filters would be multiplexed.
        options =
            options.branch_stack(perf::PERF_SAMPLE_BRANCH_ANY | perf::PERF_SAMPLE_BRANCH_USER);
    }
    options.with(|attr| {
        attr.__bindgen_anon_2.wakeup_events = 1;
        attr.set_exclude_user((rng.u8(..10) == 0).into());
        attr.set_exclude_guest((rng.u8(..4) == 0).into());
        let records = attr.precise_ip() != 0 || attr.branch_sample_type != 0;
        attr.set_exclude_host((rng.u8(..10) == 0 && !records).into());
        attr.set_exclude_idle((rng.u8(..10) == 0).into());
        attr.set_pinned((rng.u8(..6) == 0).into());
    })
}

/// A short sleep can be over before it has begun.
fn switch_tasks() {
    let status = || os::read("/proc/thread-self/status");
    let switches = || status().split_once("\nvoluntary").unwrap().1.to_owned();
    let before = switches();
    while switches() == before {
        os::sleep_ms(1);
    }
}

struct Open {
    event: Event,
    page: Option<Ring>,
    samples: u64,
    is_leader: bool,
}

/// Takes one step on an event, and says what it has done and seen.
fn act(open: &mut Open, rng: &mut Rng) -> (&'static str, Vec<Seen>) {
    let event = &open.event;
    let ioctl = |name, call: fn(&Event)| {
        call(event);
        (name, Vec::new())
    };
    match rng.u8(..12) {
        0..=3 => ioctl("enable", Event::enable),
        4 => ioctl("disable", Event::disable),
        5 => ioctl("reset", Event::reset),
        6 => (
            "period",
            vec![Seen::Result(open.event.set_period(period(rng)))],
        ),
        7 | 8 => {
            let page = open.page.get_or_insert_with(|| open.event.map());
            let (before, own, after) = (open.event.count(), page.rdpmc(), open.event.count());
            let samples = page.take();
            open.samples += samples.len() as u64;
            // The built-in driver's is 2^48 too low if the event was read just before it was mapped.
            let is_right = own.is_none_or(|own| (before..=after).contains(&(own % (1 << 48))));
            let is_user = samples.iter().all(|sample| !sample.is_in_kernel());
            (
                "page",
                vec![
                    flag(own.is_some()),
                    flag(is_right),
                    Seen::Number(open.samples, 1),
                    flag(is_user),
                ],
            )
        }
        _ => {
            let reading = open.event.read();
            let times = [
                reading.enabled_ns == 0,
                reading.running_ns == reading.enabled_ns,
            ];
            let count = Seen::Number(reading.count, SLACK + reading.count / 200);
            (
                "read",
                times
                    .map(flag)
                    .into_iter()
                    .chain([count, Seen::Number(reading.lost, 0)])
                    .collect(),
            )
        }
    }
}

fn transcript(pmu: &Pmu, seed: u64) -> Vec<(String, Vec<Seen>)> {
    let (mut rng, mut all) = (Rng::with_seed(seed), Vec::<Open>::new());
    let step = |_| match rng.u8(..10) {
        0..=2 if all.len() < MOST_EVENTS => {
            let options = random_event(pmu, all.is_empty(), &mut rng);
            let leader = all.first().filter(|first| rng.bool() && first.is_leader);
            let opened = leader
                .map_or(options, |leader| options.beside(&leader.event))
                .try_open();
            let (attr, is_leader) = (options.attr, leader.is_none());
            let seen = Seen::Result(opened.as_ref().map(drop).map_err(|&errno| errno));
            all.extend(opened.map(|event| Open {
                event,
                page: None,
                samples: 0,
                is_leader,
            }));
            // SAFETY: Either member of the union is a plain number.
            let period = unsafe { attr.__bindgen_anon_1.sample_period };
            let (config, fields, flags) = (
                attr.config as u32,
                attr.sample_type,
                attr._bitfield_1.get(0, 40),
            );
            (format!("open {config:#x} every {period}, fields {fields:#x}, flags {flags:#x}, leads: {is_leader}"), vec![seen])
        }
        3 if !all.is_empty() && rng.bool() => {
            let number = rng.usize(..all.len());
            all.remove(number);
            // A leader's members start on their own at the next task switch, whenever that is.
            switch_tasks();
            (format!("close {number}"), Vec::new())
        }
        4..=7 if !all.is_empty() => {
            let number = rng.usize(..all.len());
            let (name, seen) = act(&mut all[number], &mut rng);
            (format!("{name} {number}"), seen)
        }
        _ => {
            let (work, sleep) = (rng.u64(..1_000_000), rng.u64(..2));
            spin(work);
            os::sleep_ms(sleep);
            (format!("run {work}"), Vec::new())
        }
    };
    (0..60).map(step).collect()
}

tests!(
    fn both_drivers_show_the_same_for_the_same_random_calls() {
        rerun_if_stalled();
        let _allowed = (Pmu::built_in(), Pmu::ours().allow_rdpmc());
        on_each_kind(|_| {
            let mut seeds = stress::rng();
            for seed in (0..stress::size(12, 400)).map(|_| seeds.u64(..)) {
                os::renew_time_limit();
                let [theirs, ours] =
                    [Pmu::built_in(), Pmu::ours()].map(|pmu| transcript(&pmu, seed));
                if let Some(last) = (0..ours.len()).find(|&n| ours[n] != theirs[n]) {
                    ours[..=last]
                        .iter()
                        .for_each(|step| note(format_args!("{step:?}")));
                    panic!(
                        "with seed {seed}, the built-in driver has {:?}",
                        theirs[last]
                    );
                }
            }
        });
    }
);
