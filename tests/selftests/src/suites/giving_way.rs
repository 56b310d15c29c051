// SPDX-License-Identifier: GPL-2.0

//! Beside the built-in driver: the kernel's own events get the counters, and rpmu's wait.

use crate::support::take_over::WATCHDOG;
use crate::support::{kvm, prelude::*};

const WORK: u64 = 2_000_000;

/// Asserts that rpmu's events wait from `begin` until its result is dropped, and that each says so.
fn assert_gives_way<T>(begin: impl FnOnce() -> T) {
    let (pmu, _built_in) = (Pmu::ours(), Pmu::built_in());
    driver::reload();
    let inherited = pmu.instructions().with(|attr| attr.set_inherit(1));
    let events = [
        inherited,
        pmu.instructions().all_on(0),
        pmu.branches().all_on(1),
    ]
    .map(Options::open);
    let pinned = pmu.instructions().with(|attr| attr.set_pinned(1)).open();
    events.iter().chain([&pinned]).for_each(Event::enable);
    spin(WORK);

    let mut log = Log::start();
    let holder = begin();
    log.expect_once("after rpmu take-over");
    assert!(pinned.try_read().is_none());
    let before = events.each_ref().map(Event::read);
    assert!(before[0].count >= WORK);
    os::with_switches(3, |_| spin(WORK));
    for (event, before) in events.iter().zip(before) {
        let now = event.read();
        assert_eq!(
            (now.count, now.running_ns),
            (before.count, before.running_ns)
        );
        assert!(now.enabled_ns > before.enabled_ns);
    }
    assert_eq!(pmu.instructions().error(), Some(EBUSY));

    drop(holder);
    let before = events.each_ref().map(|event| event.read().running_ns);
    os::wait_until("the events run again", || {
        events
            .iter()
            .zip(before)
            .all(|(event, before)| event.read().running_ns > before)
    });
    let before = events[0].count();
    spin(WORK);
    assert_near!(events[0].count() - before, WORK, 1000);
}

tests!(
    fn the_watchdog_starts_although_rpmu_has_events() {
        model::need();
        assert_gives_way(|| {
            let watchdog = os::set(WATCHDOG, "1");
            let before = model::tally(Tally::Interrupts);
            model::retire(1 << 36);
            assert!(model::tally(Tally::Interrupts) > before);
            watchdog
        });
    }

    fn a_guest_counts_although_rpmu_has_events() {
        require(!Chip::this().intel, "an AMD CPU");
        let _kvm = kvm::load();
        assert_gives_way(|| {
            let mut guest = kvm::Guest::new();
            guest.assert_counts(WORK);
            guest
        });
    }

    fn rpmu_run_says_why_the_counters_are_busy() {
        crate::support::command::need("rpmu");
        let _on = (Pmu::ours(), Pmu::built_in(), os::set(WATCHDOG, "1"));
        let output = std::process::Command::new("rpmu")
            .args(["run", "true"])
            .output()
            .unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && message.contains("rpmu take-over"),
            "{message}"
        );
    }

    /// perf opens a bare name on every PMU that has it. The program forks, and its child inherits both.
    fn perf_record_on_the_built_in_driver_is_not_troubled_by_an_idle_rpmu() {
        require(os::has_program("perf"), "perf");
        let (_pmus, selftest) = ((Pmu::ours(), Pmu::built_in()), os::sibling("selftest"));
        let output = os::run(&[
            "sh", "-c",
            "perf record -o /tmp/rpmu-selftest.data -e instructions:u -c 1000003 sh -c \"$0 --three-to-one 10000000; true\" 2>&1",
            &selftest,
        ]);
        assert!(
            !output.contains("in use") && !output.contains("rpmu/"),
            "{output}"
        );
        assert!(
            (39..=42).any(|n| output.contains(&format!("({n} samples)"))),
            "{output}"
        );
    }
);
