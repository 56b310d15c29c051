// SPDX-License-Identifier: GPL-2.0

//! Loading, unloading, and taking turns with the built-in driver.

use crate::support::{event::group, pmu::DEVICES, prelude::*};
use std::process::Command;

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

/// Asserts that unloading ends only once `stray` has been closed.
fn assert_unload_waits_for(stray: Event) {
    let mut log = Log::start();
    let unloading = std::thread::spawn(driver::unload);
    while !log
        .driver_lines()
        .iter()
        .any(|line| line.contains("unloading waits"))
    {
        assert!(!unloading.is_finished());
        os::sleep_ms(20);
    }
    os::sleep_ms(150);
    assert!(!unloading.is_finished());
    drop(stray);
    assert_eq!(unloading.join().unwrap(), Ok(()));
    driver::load("").unwrap();
}

fn software(config: u32) -> Options {
    Options::new(perf::PERF_TYPE_SOFTWARE, config.into())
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

    /// perf goes on calling the PMU for such an event, which does not keep the module loaded.
    fn rmmod_waits_for_a_software_event_that_has_outlived_its_group() {
        let _restore = (Pmu::ours(), driver::reloaded(""));
        for config in [
            perf::PERF_COUNT_SW_PAGE_FAULTS,
            perf::PERF_COUNT_SW_CPU_CLOCK,
        ] {
            let stray = group([Pmu::ours().instructions(), software(config)]).remove(1);
            assert_unload_waits_for(stray);
        }
        // This one has led the group, and its task has ended.
        let mut task = Command::new("sleep").arg("100").spawn().unwrap();
        let members = [
            software(perf::PERF_COUNT_SW_TASK_CLOCK),
            Pmu::ours().instructions(),
        ];
        let stray = group(members.map(|options| options.of_task(task.id()))).remove(0);
        task.kill().unwrap();
        task.wait().unwrap();
        assert_unload_waits_for(stray);

        let _unrelated = software(perf::PERF_COUNT_SW_PAGE_FAULTS).open();
        assert_eq!(driver::unload(), Ok(()));
    }

    fn rmmod_leaves_no_rotation_timer_behind() {
        let _restore = (Pmu::ours(), driver::reloaded(""));
        let timers = || {
            os::read("/proc/timer_list")
                .matches("perf_mux_hrtimer")
                .count()
        };
        let (pmu, before) = (Pmu::ours(), timers());
        // This starts it on every CPU.
        os::write(pmu.path("perf_event_mux_interval_ms"), "60000");
        assert!(timers() > before);
        driver::unload().unwrap();
        assert_eq!(timers(), before);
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
