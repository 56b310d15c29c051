// SPDX-License-Identifier: GPL-2.0

//! Take-overs and hand-backs, while an ordinary user opens events and CPUs come and go.

use super::loading::{racer, unplug_and_plug, Race};
use super::out_of_memory::assert_no_leak;
use crate::support::take_over::{assert_served, core_pmus, from_stock, take_over};
use crate::support::{prelude::*, stress};
use fastrand::Rng;

const WORK: u64 = 100_000;

/// While it exists, the users open nothing new.
const PAUSE: &str = "/tmp/rpmu-selftest-pause";

/// Opens an event, unless there is no PMU just now or it is about to go.
fn try_open(options: Options) -> Option<Event> {
    let may_fail = |errno: &i32| assert!([ENOENT, EBUSY, ENODEV].contains(errno), "errno {errno}");
    options.try_open().inspect_err(may_fail).ok()
}

/// One use of the counters, by whichever driver has them. Returns whether it got to count.
fn count(rng: &mut Rng) -> Option<()> {
    let inherits = |options: Options| options.with(|attr| attr.set_inherit(1));
    let instructions = inherits(Options::new(
        perf::PERF_TYPE_HARDWARE,
        perf::PERF_COUNT_HW_INSTRUCTIONS.into(),
    ));
    let software = inherits(Options::software(perf::PERF_COUNT_SW_PAGE_FAULTS));
    let (leader, member) = match rng.bool() {
        true => (instructions, software),
        false => (software, instructions),
    };
    let first = try_open(leader)?;
    let second = try_open(member.beside(&first))?;
    first.during(|| spin(WORK));
    let (hardware, stray) = match leader.attr.type_ {
        perf::PERF_TYPE_HARDWARE => (first, second),
        _ => (second, first),
    };
    assert_near!(hardware.count(), WORK, 1000);
    // A fork must never fail for the sake of a take-over.
    let fork = |rng: &mut Rng| rng.bool().then(|| os::spawn(|| spin(WORK)).join());
    fork(rng);
    drop(hardware);
    stray.enable();
    fork(rng);
    os::sleep_ms(rng.u64(..5));
    Some(())
}

/// It has events for half of the time.
fn user(mut rng: Rng) -> os::Child {
    racer(move || {
        // SAFETY: No preconditions.
        os::check(unsafe { libc::setuid(65534) }).unwrap();
        let start = std::time::Instant::now();
        let has_counted = count(&mut rng).is_some();
        std::thread::sleep(start.elapsed().mul_f64(2.0 * rng.f64()));
        os::wait_until("the pause is over", || !std::fs::exists(PAUSE).unwrap());
        has_counted
    })
}

/// Tries until it does not fail with `busy`, and returns how often it has. After `patience` failures the
/// users are made to pause.
fn insist(busy: i32, patience: usize, action: impl Fn() -> Result<(), i32>) -> usize {
    let mut refusals = 0;
    os::wait_until("the counters are free", || {
        let result = action().inspect_err(|&errno| assert_eq!(errno, busy));
        refusals += usize::from(result.is_err());
        if refusals > patience {
            os::write(PAUSE, "");
        }
        result.is_ok()
    });
    let _ = std::fs::remove_file(PAUSE);
    refusals
}

tests!(
    fn take_overs_race_with_events_groups_forks_and_hotplug() {
        require(!Pmu::main().is_hybrid(), "one kind of core");
        let (_stock, before) = (from_stock(), core_pmus());
        let _paranoia = os::set("/proc/sys/kernel/perf_event_paranoid", "2");
        let (mut rng, race, last) = (stress::rng(), Race::start(), os::cpu_count() - 1);
        let racers = [
            user(rng.fork()),
            user(rng.fork()),
            racer(|| unplug_and_plug(last)),
        ];
        let (rounds, mut refusals, mut served) = (stress::size(5, 200), [0, 0], 0);
        for round in 0..rounds {
            // The kernel's log is too short for all of them.
            let log = Log::start();
            refusals[0] += insist(EBUSY, rng.usize(..8), take_over);
            os::wait_until("a user has an event", || {
                round % 2 == 1 || Stats::now().get("events") > 0
            });
            served += Stats::now().get("events");
            refusals[1] += insist(libc::EWOULDBLOCK, rng.usize(..8), driver::unload);
            log.expect_no_unknown_nmi();
        }
        drop(race);
        racers.into_iter().for_each(os::Child::join);
        note(format_args!(
            "figure: {rounds} take-overs and hand-backs, after {} and {} refusals; rpmu served {served} events",
            refusals[0], refusals[1]
        ));
        assert!(stress::size(true, refusals[0] > 0 && refusals[1] > 0));
        assert_eq!(core_pmus(), before);
        assert_served(false);
        if os::booted_with("kmemleak=on") {
            assert_no_leak();
        }
    }
);
