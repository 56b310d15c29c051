// SPDX-License-Identifier: GPL-2.0

//! Loading and unloading while other things happen.

use crate::support::pmu::{self, DEVICES};
use crate::support::{prelude::*, stress, uncore};
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

const WORK: u64 = 200_000;
const RUNNING: &str = "/tmp/rpmu-selftest-running";

/// Keeps each [`racer`] going until it is dropped.
pub struct Race;

impl Race {
    pub fn start() -> Self {
        os::write(RUNNING, "");
        Self
    }
}

impl Drop for Race {
    fn drop(&mut self) {
        std::fs::remove_file(RUNNING).unwrap();
    }
}

/// Repeats `action` in a child until the [`Race`] is over and it has returned true at least once.
pub fn racer(mut action: impl FnMut() -> bool) -> os::Child {
    os::spawn(move || {
        let mut has_succeeded = false;
        while Path::new(RUNNING).exists() {
            has_succeeded |= action();
        }
        os::wait_until("a racer has succeeded", || has_succeeded || action());
    })
}

/// A PMU may go at any moment, and its number may then be another's.
fn try_open(pmu: &str, config: u64, change: impl FnOnce(Options) -> Options) -> Option<Event> {
    let pmu_type = || std::fs::read_to_string(format!("{DEVICES}/{pmu}/type")).ok();
    let before = pmu_type()?;
    let event = change(Options::new(before.trim().parse().unwrap(), config))
        .try_open()
        .ok()?;
    (pmu_type()? == before).then_some(event)
}

/// Counts with whichever driver can have the counters, and leaves an NMI on its way.
fn take_turn(pmu: &str) -> bool {
    let counted = try_open(pmu, 0xc0, |options| options.every(1 << 30)).map(|event| {
        assert_near!(event.measure(|| spin(WORK)), WORK, 1000);
        if pmu == "rpmu" {
            event.during(|| model::overflow(Later::Interrupt, 30_000));
        }
    });
    os::sleep_ms(40);
    counted.is_some()
}

/// Takes the CPUs of the last die away, the first one first, and brings them back.
///
/// It then rests for as long as that took. Each PMU that comes or goes waits for the hotplug lock,
/// so without a rest one load and unload would last for dozens of hotplugs, of seconds each.
pub fn unplug_and_plug(last: usize) -> bool {
    let start = Instant::now();
    let away: Vec<_> = (last.div_ceil(2)..=last).map(os::offline).collect();
    drop(away);
    std::thread::sleep(start.elapsed());
    true
}

fn read_files() -> bool {
    let files = [
        "rpmu/format/event",
        "uncore_iio_0/cpumask",
        "uncore_iio_0/die1",
        "uncore_upi_0/die0",
    ];
    let paths = files
        .map(|file| Path::new(DEVICES).join(file))
        .into_iter()
        .chain([Path::new(driver::DEBUGFS).join("stats")]);
    os::sleep_ms(1);
    paths.filter_map(|path| std::fs::read(path).ok()).count() > 0
}

/// Runs `load` while another CPU tries to open the core PMU's events. Returns what it gives, and
/// how many events opened before the module was live; `None` if the other CPU never got to try.
pub fn opening_during<T>(load: impl FnOnce() -> T) -> (T, Option<usize>) {
    let is_loading = || {
        std::fs::read_to_string("/sys/module/rpmu/initstate").is_ok_and(|state| state == "coming\n")
    };
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let opening = scope.spawn(|| {
            os::pin(1);
            let (mut tried, mut opened) = (0, Vec::new());
            while !is_done.load(Relaxed) {
                let is_listed = pmu::exists("rpmu");
                let event = try_open("rpmu", 0xc0, |options| options);
                if is_listed && is_loading() {
                    tried += 1;
                    opened.extend(event.filter(|_| opened.is_empty()));
                }
            }
            (tried > 0).then_some(opened.len())
        });
        let result = catch_unwind(AssertUnwindSafe(load));
        is_done.store(true, Relaxed);
        let result = result.unwrap_or_else(|failure| resume_unwind(failure));
        (result, opening.join().unwrap())
    })
}

tests!(
    /// The core PMU is registered long before the uncore's last, and that can still fail.
    fn no_event_is_accepted_until_the_load_has_succeeded() {
        uncore::need();
        let _restore = (Pmu::built_in(), driver::unloaded());
        os::wait_until("the PMU is seen during a load", || {
            let opened = opening_during(|| driver::load("").unwrap()).1;
            assert_eq!(opened.unwrap_or(0), 0);
            if opened.is_none() {
                driver::unload().unwrap();
            }
            opened.is_some()
        });
        assert_eq!(Pmu::ours().instructions().error(), None);
    }

    fn loads_race_with_events_reads_hotplug_and_late_nmis() {
        model::need();
        Pmu::built_in();
        let (has_uncore, last, mut rng) =
            (uncore::must_be_ours(), os::cpu_count() - 1, stress::rng());
        let (_restore, log) = (driver::unloaded(), Log::start());
        let race = Race::start();
        let racers = [
            racer(|| take_turn("rpmu")),
            racer(|| take_turn("cpu")),
            racer(read_files),
            racer(|| unplug_and_plug(last)),
            racer(|| {
                let event = try_open("uncore_iio_0", 1, |options| {
                    options.and_kernel().all_on(last)
                });
                let counted = event.map(|event| event.measure(|| os::sleep_ms(30)));
                os::sleep_ms(100);
                counted.is_some() || !has_uncore
            }),
        ];
        let loads = match (last, has_uncore) {
            // A hotplug stops every CPU, which is slow once a guest has more of them than its host.
            (2.., _) => 4,
            // An uncore has dozens of PMUs, and each waits for the hotplug lock.
            (_, true) => stress::size(4, 15),
            (_, false) => stress::size(4, 50),
        };
        for _ in 0..loads {
            driver::load("").unwrap();
            os::sleep_ms(rng.u64(..500));
            while let Err(errno) = driver::unload() {
                assert_eq!(errno, libc::EAGAIN);
                os::sleep_ms(3);
            }
        }
        // So that each can succeed.
        driver::load("").unwrap();
        drop(race);
        racers.into_iter().for_each(os::Child::join);
        log.expect_no_unknown_nmi();
    }

    fn intel_uncore_keeps_its_names_and_its_registers() {
        uncore::need();
        let _restore = driver::unloaded();
        assert!(uncore::all("").is_empty());
        let _remove = uncore::load_c_driver();
        let accesses = || model::is_present().then(|| model::tally(Tally::UncoreAccesses));
        let (mut log, before) = (Log::start(), accesses());
        driver::load("").unwrap();
        log.expect_once("intel_uncore has them");
        assert_eq!(accesses(), before);
        let event = Pmu::ours().instructions().open();
        assert_near!(event.measure(|| spin(1_000_000)), 1_000_000, 1000);
    }
);
