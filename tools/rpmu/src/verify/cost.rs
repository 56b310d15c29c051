// SPDX-License-Identifier: GPL-2.0

//! `rpmu verify --cost`: the time that each driver takes from a program on this host.

use super::counting::PmuUnderTest;
use super::report::Host;
use super::sampling::every;
use crate::host::affinity::pin;
use crate::host::cores::{CorePmu, Driver};
use crate::host::system::System;
use crate::table;
use anyhow::{anyhow, Context, Result};
use perf_event_open_sys::bindings::{
    self as perf, PERF_COUNT_HW_CPU_CYCLES as CYCLES, PERF_COUNT_HW_INSTRUCTIONS as INSTRUCTIONS,
};
use rpmu_abi::event::{Attr, Event, Target};
use rpmu_abi::ring::Ring;
use serde::Serialize;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_millis(50);
/// In a guest whose host is busy, a whole round can pass while the thread hardly runs.
const MOST_EMPTY_ROUNDS: usize = 100;

/// As `perf record` has them.
const FREQUENCY: u64 = 4000;
const RING_ORDER: u8 = 7;

const PERIOD: u64 = 200_003;

/// In nanoseconds. `None` if the driver offers no such thing on this core.
type Measured = Result<Option<f64>>;
type Path = fn(&PmuUnderTest<'_>) -> Measured;

const PATHS: [(&str, Path); 5] = [
    ("sample", |tested| at_frequency(tested, 0)),
    ("precise sample", |tested| {
        precision(tested).map_or(Ok(None), |level| at_frequency(tested, level))
    }),
    ("precise sample, fixed period", |tested| {
        let with = |level| sample(tested, every(PERIOD, tested.pmu.generic(CYCLES)), level);
        precision(tested).map_or(Ok(None), with)
    }),
    ("context switch", switch),
    ("read", read),
];

fn median(mut measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut all = (0..ROUNDS).map(|_| measure()).collect::<Result<Vec<_>>>()?;
    all.sort_by(f64::total_cmp);
    Ok(all[ROUNDS / 2])
}

/// The nanoseconds that `action` takes in the quickest of many short runs, which nothing has interrupted.
fn time_of(mut action: impl FnMut() -> Result<()>) -> Result<f64> {
    const TIMES: u32 = 20;
    let (first, mut least) = (Instant::now(), Duration::MAX);
    while first.elapsed() < 4 * ROUND {
        let start = Instant::now();
        (0..TIMES).try_for_each(|_| action())?;
        least = least.min(start.elapsed());
    }
    Ok(least.as_nanos() as f64 / f64::from(TIMES))
}

fn read(tested: &PmuUnderTest<'_>) -> Measured {
    let event = tested.open(tested.pmu.generic(INSTRUCTIONS), None)?;
    event.enable()?;
    time_of(|| Ok(event.read().map(drop)?)).map(Some)
}

/// What an event adds to a switch to another thread on the same CPU and back.
fn switch(tested: &PmuUnderTest<'_>) -> Measured {
    let (mut near, mut far) = UnixStream::pair()?;
    std::thread::spawn(move || while far.read_exact(&mut [0]).and(far.write_all(&[0])).is_ok() {});
    let mut round_trip = || Ok(near.write_all(&[0]).and(near.read_exact(&mut [0]))?);
    let without = time_of(&mut round_trip)?;
    let event = tested.open(tested.pmu.generic(INSTRUCTIONS), None)?;
    event.enable()?;
    Ok(Some(time_of(&mut round_trip)? - without))
}

/// Reads the clock for a round, and returns the nanoseconds in which this thread did not get to. Those
/// of `last` are among them.
fn stolen(last: impl FnOnce() -> std::io::Result<()>) -> Result<f64> {
    let start = Instant::now();
    let (mut before, mut usual, mut sum) = (start, ROUND, Duration::ZERO);
    while before - start < ROUND {
        let now = Instant::now();
        let gap = now - std::mem::replace(&mut before, now);
        match gap > 4 * usual {
            true => sum += gap - usual,
            false if gap.is_zero() => {}
            false => usual = usual.min(gap),
        }
    }
    last()?;
    Ok((sum + before.elapsed()).as_nanos() as f64)
}

fn precision(tested: &PmuUnderTest<'_>) -> Option<u64> {
    let level = tested.pmu.file("caps/max_precise")?.parse().ok();
    level.filter(|&level| level != 0)
}

fn at_frequency(tested: &PmuUnderTest<'_>, precision: u64) -> Measured {
    let mut attr = every(FREQUENCY, tested.pmu.generic(CYCLES));
    attr.set_freq(1);
    sample(tested, attr, precision)
}

fn sample(tested: &PmuUnderTest<'_>, mut attr: Attr, precision: u64) -> Measured {
    attr.sample_type |= u64::from(perf::PERF_SAMPLE_TID | perf::PERF_SAMPLE_TIME);
    attr.set_precise_ip(precision);
    // As under the perf tool, the thread that opens it is not running.
    let opener =
        std::thread::spawn(move || Event::open(attr, Target::Task(std::process::id()), None));
    let event = opener.join().map_err(|_| anyhow!("a thread has failed"))?;
    let event = event.map_err(|error| tested.pmu.explain(error))?;
    let mut ring = Ring::new(&event, RING_ORDER).context("cannot map a buffer for samples")?;
    let mut round = || -> Measured {
        let without = stolen(|| event.disable())?;
        event.enable()?;
        let with = stolen(|| event.disable())?;
        let samples = ring.take()?.len();
        Ok((samples != 0).then(|| (with - without) / samples as f64))
    };
    let each = median(|| {
        let first = (0..MOST_EMPTY_ROUNDS).find_map(|_| round().transpose());
        first.with_context(|| format!("{} has taken no sample", tested.pmu.name))?
    });
    each.map(Some)
}

#[derive(Serialize)]
struct Cost {
    name: &'static str,
    driver: Driver,
    pmu: String,
    #[serde(skip)]
    kind: &'static str,
    nanoseconds: u64,
}

#[derive(Serialize)]
pub struct Costs {
    host: Host,
    costs: Vec<Cost>,
}

impl Costs {
    /// On the first CPU of each of the `pmus`.
    pub fn measure(system: &System, host: Host, pmus: &[CorePmu]) -> Result<Self> {
        let mut costs = Vec::new();
        for (name, path) in PATHS {
            for pmu in pmus {
                pin(pmu.cpus[0])?;
                let time = path(&PmuUnderTest { system, pmu, pmus })?;
                costs.extend(time.map(|time| Cost {
                    name,
                    driver: pmu.driver,
                    pmu: pmu.name.clone(),
                    kind: pmu.suffix.trim_start_matches('_'),
                    nanoseconds: time.round() as u64,
                }));
            }
        }
        Ok(Self { host, costs })
    }

    pub fn text(&self) -> String {
        let mut rows = vec![["Nanoseconds", "rpmu", "built-in", "Ratio"]
            .map(String::from)
            .into()];
        for Cost { name, kind, .. } in &self.costs {
            let of = |driver| {
                let is_it = |own: &&Cost| (own.name, own.kind, own.driver) == (name, kind, driver);
                self.costs.iter().find(is_it).map(|own| own.nanoseconds)
            };
            let (ours, theirs) = (of(Driver::Rpmu), of(Driver::BuiltIn));
            let ratio = ours.zip(theirs.filter(|&time| time != 0));
            let ratio = ratio.map(|(ours, theirs)| format!("{:.2}", ours as f64 / theirs as f64));
            let label = match kind.is_empty() {
                true => name.to_string(),
                false => format!("{name} ({kind})"),
            };
            let times = [ours, theirs].map(|time| time.map(|own| own.to_string()));
            let cells = times
                .into_iter()
                .chain([ratio])
                .map(|own| own.unwrap_or("-".into()));
            let row = Vec::from_iter([label].into_iter().chain(cells));
            if !rows.contains(&row) {
                rows.push(row);
            }
        }
        let has = |driver| self.costs.iter().any(|own| own.driver == driver);
        let hint = match has(Driver::BuiltIn) {
            true => "",
            false => "\nThe built-in driver is not there. After rpmu hand-back, add --built-in to time it.\n",
        };
        table::text(&rows, |column| column != 0) + hint
    }
}
