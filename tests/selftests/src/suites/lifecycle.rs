// SPDX-License-Identifier: GPL-2.0

//! Loading, unloading, and taking turns with the built-in driver.

use crate::support::{event::group, pmu::DEVICES, prelude::*, uncore};
use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const WORK: u64 = 5_000_000;

fn assert_works(pmu: &Pmu) {
    rerun_if_stalled();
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

/// Asserts that the module stays, and works, until `stray` is closed, and then goes at once.
#[track_caller]
fn assert_held_by(stray: Event) {
    assert_eq!(driver::unload(), Err(libc::EWOULDBLOCK));
    assert_works(&Pmu::ours());
    assert_eq!(driver::unload(), Err(libc::EWOULDBLOCK));
    drop(stray);
    assert_eq!(driver::unload(), Ok(()));
    driver::load("").unwrap();
}

/// A software event that has been in a group with one of rpmu's.
fn stray(options: Options) -> Event {
    group([Pmu::ours().instructions(), options]).remove(1)
}

fn page_faults() -> Options {
    Options::software(perf::PERF_COUNT_SW_PAGE_FAULTS)
}

tests!(
    fn rmmod_is_refused_while_an_event_is_open() {
        let (pmu, _restore) = (Pmu::ours(), driver::kept_loaded());
        let event = pmu.instructions().open();
        assert_eq!(driver::unload(), Err(libc::EWOULDBLOCK));
        assert_near!(event.measure(|| spin(WORK)), WORK, 1000);
        drop(event);
        assert_eq!(driver::unload(), Ok(()));
    }

    /// perf goes on calling the PMU for such an event.
    fn rmmod_is_refused_while_a_software_event_has_outlived_its_group() {
        let _restore = (Pmu::ours(), driver::kept_loaded());
        let task_clock = Options::software(perf::PERF_COUNT_SW_TASK_CLOCK);
        let leader = group([task_clock, Pmu::ours().instructions()]).remove(0);
        assert_held_by(leader);
        assert_held_by(stray(page_faults()));
        assert_held_by(stray(Options::software(perf::PERF_COUNT_SW_CPU_CLOCK)));
        assert_held_by(stray(Options::tracepoint("sched/sched_switch")));

        // This one's task has ended.
        let mut task = Command::new("sleep").arg("1000").spawn().unwrap();
        let members = [task_clock, Pmu::ours().instructions()];
        let leader = group(members.map(|options| options.of_task(task.id()))).remove(0);
        task.kill().unwrap();
        task.wait().unwrap();
        assert_held_by(leader);

        // This one has a copy in a child, which outlasts it.
        let members = [Pmu::ours().instructions(), page_faults()];
        let inherited = members.map(|options| options.with(|attr| attr.set_inherit(1)));
        let parent = group(inherited).remove(1);
        let mut child = Command::new("sh")
            .args(["-c", "echo; exec sleep 1000"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        // By now it has let go of the descriptor.
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        assert_held_by(parent);
        child.kill().unwrap();
        child.wait().unwrap();

        if uncore::must_have_links() {
            let members = [uncore::first("upi_").traffic(1, 0), page_faults().all_on(0)];
            let member = group(members).remove(1);
            assert_held_by(member);
        }
        let _unrelated = page_faults().open();
        assert_eq!(driver::unload(), Ok(()));
    }

    /// Each leads a group with the next, which is another PMU's, and is then closed.
    fn rmmod_is_refused_however_such_events_hand_on_to_each_other() {
        let _restore = (Pmu::ours(), driver::kept_loaded());
        let software = [
            Options::software(perf::PERF_COUNT_SW_CPU_CLOCK),
            page_faults(),
        ];
        let mut last = stray(page_faults());
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let unloading = scope.spawn(|| {
                os::pin(1);
                while !is_done.load(Relaxed) {
                    // Each of these ends with a search for strays.
                    drop(Pmu::ours().instructions().open());
                    assert_eq!(driver::unload(), Err(libc::EWOULDBLOCK));
                }
            });
            for options in software.iter().cycle().take(200) {
                last = options.beside(&last).open();
            }
            is_done.store(true, Relaxed);
            unloading.join().unwrap();
        });
        assert_held_by(last);
    }

    fn rmmod_leaves_no_rotation_timer_behind() {
        let _restore = (Pmu::ours(), driver::kept_loaded());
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
            model::assert_idle();
            assert_eq!(model::overflowed(&Chip::this()), 0);
        }
        // lockdep turns itself off at its first report.
        if let Ok(lockdep) = std::fs::read_to_string("/proc/lockdep_stats") {
            let state = lockdep.lines().find(|line| line.contains("debug_locks:"));
            assert!(state.unwrap().ends_with('1'));
        }
    }

    fn a_cpu_that_is_offline_when_the_last_event_goes_keeps_no_counter_selected() {
        model::need();
        let (pmu, cpu) = (Pmu::ours(), os::cpu_count() - 1);
        // One has stopped before the CPU goes, and perf takes the other off it.
        for is_running in [false, true] {
            os::pin(cpu);
            let event = match is_running {
                true => pmu.instructions().all_on(cpu).open(),
                false => pmu.instructions().open(),
            };
            event.during(|| spin(WORK));
            if is_running {
                event.enable();
            }
            drop((event, os::offline(cpu)));
            model::assert_idle();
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
