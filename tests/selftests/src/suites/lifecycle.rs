// SPDX-License-Identifier: GPL-2.0

//! Loading, unloading, and taking turns with the built-in driver.

use crate::support::{pmu::DEVICES, prelude::*};

const WORK: u64 = 5_000_000;

fn assert_works(pmu: &Pmu) {
    let event = pmu.instructions().every(2_000_000).open();
    let mut ring = event.map();
    assert_near!(event.measure(|| spin(WORK)), WORK, 1000);
    assert_eq!(ring.take().len(), 2);
}

/// All that the kernel shows of what a PMU driver can register.
fn registered() -> (Vec<String>, bool, String) {
    let hotplug = os::read("/sys/devices/system/cpu/hotplug/states");
    (
        os::list(DEVICES),
        std::fs::exists(driver::DEBUGFS).unwrap(),
        hotplug,
    )
}

tests!(
    fn rmmod_is_refused_while_an_event_is_open() {
        let (pmu, _restore) = (Pmu::ours(), driver::reloaded(""));
        let event = pmu.instructions().open();
        assert_eq!(driver::unload(), Err(libc::EWOULDBLOCK));
        assert_near!(event.measure(|| spin(WORK)), WORK, 1000);
        drop(event);
        assert_eq!(driver::unload(), Ok(()));
    }

    fn twenty_loads_leave_nothing_behind() {
        let _restore = (Pmu::ours(), driver::unloaded());
        let before = registered();
        for _ in 0..20 {
            driver::load("").unwrap();
            assert_ne!(registered(), before);
            assert_works(&Pmu::ours());
            driver::unload().unwrap();
            assert_eq!(registered(), before);
        }
        if model::is_present() {
            model::assert_idle(&Chip::this());
            assert_eq!(model::overflowed(&Chip::this()), 0);
        }
        // lockdep turns itself off at its first report.
        if let Ok(lockdep) = std::fs::read_to_string("/proc/lockdep_stats") {
            let state = lockdep.lines().find(|line| line.contains("debug_locks:"));
            assert!(state.unwrap().ends_with('1'));
        }
    }

    fn the_two_drivers_take_turns() {
        let drivers = [Pmu::ours(), Pmu::built_in()];
        for turn in 0..4 {
            let (owner, other) = (&drivers[turn % 2], &drivers[1 - turn % 2]);
            // A CPU's event, since a task's would have its driver at work in each context switch.
            let _held = owner.instructions().all_on(0).open();
            let error = model::without_writes(|| other.instructions().error());
            assert_eq!(error, Some(EBUSY));
            assert_works(owner);
        }
    }

    fn the_nmi_watchdog_is_named_as_the_cause() {
        const WATCHDOG: &str = "/proc/sys/kernel/nmi_watchdog";
        let _restore = (Pmu::ours(), Pmu::built_in(), driver::unloaded());
        let (watchdog, mut log) = (os::set(WATCHDOG, "1"), Log::start());
        driver::load("").unwrap();
        log.expect_once("kernel.nmi_watchdog=0");
        for _ in 0..10 {
            assert_eq!(Pmu::ours().instructions().error(), Some(EBUSY));
        }
        log.expect_once("kernel.nmi_watchdog=0");
        drop(watchdog);
        assert_works(&Pmu::ours());
    }
);
