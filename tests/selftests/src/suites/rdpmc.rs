// SPDX-License-Identifier: GPL-2.0

//! Reading a counter from user space.

use crate::support::ring::rdpmc;
use crate::support::{event::group, pmu, prelude::*};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

const WORK: u64 = 5_000_000;

/// Sets the built-in driver's `rdpmc` file. At 2, every task may use the instruction.
fn rdpmc_policy(value: &str) -> os::Undo {
    need_built_in_driver();
    os::set(Pmu::main().path("rdpmc"), value)
}

fn need_built_in_driver() {
    require(!pmu::is_alone(), "the built-in driver's width of a counter");
}

/// Whether `action` is killed for using the instruction.
fn faults(action: impl FnOnce()) -> bool {
    let _quiet = os::set("/proc/sys/debug/exception-trace", "0");
    let status = os::spawn(action).status();
    assert!([0, 128 + libc::SIGSEGV].contains(&status), "{status}");
    status != 0
}

tests!(
    fn rdpmc_agrees_with_read() {
        both(|pmu| {
            let _allowed = pmu.allow_rdpmc();
            // Fixed and general counters on Intel, through overflows and context switches.
            let sampler = pmu.instructions().every(WORK / 7);
            let events = group([sampler, pmu.instructions(), pmu.branches()]);
            let pages: Vec<_> = events.iter().map(Event::map).collect();
            events[0].enable();
            os::with_switches(6, |round| {
                spin(WORK / 4);
                if round == 3 && model::is_present() {
                    // Round the counters' whole range.
                    (0..5).for_each(|_| model::retire(1 << 46));
                }
                for (event, page) in events.iter().zip(&pages) {
                    let (before, between, after) =
                        (event.count(), page.rdpmc().unwrap(), event.count());
                    assert!(
                        before < between && between < after,
                        "{before} {between} {after}"
                    );
                }
            });
            events[0].disable();
            assert_eq!(pages[1].rdpmc(), None);
        });
    }

    fn only_a_task_that_maps_an_event_may_use_rdpmc() {
        need_built_in_driver();
        let options = Pmu::main().instructions();
        assert!(faults(|| _ = rdpmc(0)));
        assert!(faults(|| options.open().during(|| _ = rdpmc(0))));
        assert!(!faults(|| {
            let event = options.open();
            let (_first, second) = (event.map(), event.map());
            drop(second);
            rdpmc(0);
        }));
        assert!(faults(|| {
            drop(options.open().map());
            rdpmc(0);
        }));
    }

    fn a_profiler_of_another_process_gets_no_rdpmc() {
        require(driver::had_taken_over(), "a take-over");
        let options = Pmu::ours().instructions().of_task(std::process::id());
        let maps = |options: Options| {
            move || {
                let event = options.open();
                let _page = event.map();
                rdpmc(0);
            }
        };
        assert!(!faults(maps(options)));
        assert!(faults(maps(options.every(WORK))));
    }

    fn a_thread_that_is_running_on_another_cpu_gets_rdpmc_at_once() {
        need_built_in_driver();
        let options = Pmu::main().instructions();
        assert!(!faults(|| {
            let [is_running, is_mapped] = [(); 2].map(|()| AtomicBool::new(false));
            let event = options.open();
            let _page = std::thread::scope(|scope| {
                scope.spawn(|| {
                    os::pin(1);
                    is_running.store(true, SeqCst);
                    while !is_mapped.load(SeqCst) {
                        std::hint::spin_loop()
                    }
                    rdpmc(0);
                });
                while !is_running.load(SeqCst) {
                    os::sleep_ms(1);
                }
                let page = event.map();
                is_mapped.store(true, SeqCst);
                page
            });
        }));
    }

    fn no_counter_shows_what_another_task_has_counted() {
        need_built_in_driver();
        let (pmu, chip) = (Pmu::main(), Chip::this());
        let own = pmu.instructions().open();
        let count_in_a_child = || {
            os::spawn(|| group(vec![pmu.branches(); chip.counters])[0].during(|| spin(WORK / 10)))
                .join()
        };
        let assert_wiped = || assert!((0..chip.counters).all(|counter| rdpmc(counter as u32) == 0));
        count_in_a_child();
        let _page = own.map();
        // The built-in driver wipes them only at the next context switch.
        if pmu.is_ours {
            assert_wiped();
        }
        count_in_a_child();
        assert_wiped();
    }

    fn the_page_offers_rdpmc_only_where_it_is_allowed() {
        let is_offered = |options: Options| {
            let event = options.open();
            event.enable();
            event.map().rdpmc_operand().is_some()
        };
        let _settings = match driver::had_taken_over() {
            true => Some(driver::reloaded("user_rdpmc=0")),
            false => (!pmu::is_alone()).then(|| rdpmc_policy("1")),
        };
        assert!(!is_offered(Pmu::ours().instructions()));
        assert!(faults(|| {
            let _page = Pmu::ours().instructions().open().map();
            rdpmc(0);
        }));
    }

    /// Before a CPU first lets a task use `rdpmc`, it zeroes the built-in driver's used counters.
    fn a_counter_that_the_built_in_driver_has_used_is_not_zeroed() {
        let (theirs, ours) = (Pmu::built_in().branches(), Pmu::ours().branches().all_on(0));
        // The file before the event is opened, and after.
        for [early, late] in [["2", "2"], ["1", "2"], ["2", "0"]] {
            let _early = rdpmc_policy(early);
            theirs.open().enable();
            let count = ours.open().measure(|| {
                let _late = rdpmc_policy(late);
                os::spawn(|| spin(WORK)).join();
            });
            assert_near!(count, WORK / 2, WORK / 10);
        }
    }

    /// At 0, no CPU can be made to zero them beforehand.
    fn rdpmc_cannot_be_turned_on_under_counters_that_are_yet_to_be_zeroed() {
        let (path, _nobody) = (Pmu::built_in().path("rdpmc"), rdpmc_policy("0"));
        Pmu::built_in().branches().open().enable();
        let event = Pmu::ours().branches().all_on(0).open();
        assert_eq!(std::fs::write(&path, "2").map_err(os::errno), Err(EBUSY));
        drop(event);
        os::write(&path, "2");
    }

    /// As rustc's profiler does, with no offset from the page.
    fn two_bare_reads_differ_by_what_has_run_between_them() {
        both(|pmu| {
            let _allowed = pmu.allow_rdpmc();
            let event = pmu.instructions().open();
            let page = event.map();
            event.enable();
            spin(WORK);
            let operand = page.rdpmc_operand().unwrap();
            let before = rdpmc(operand);
            for _ in 0..2 {
                spin(WORK);
                os::sleep_ms(5);
            }
            assert_near!(
                rdpmc(operand).wrapping_sub(before) % (1 << 48),
                2 * WORK,
                10_000
            );
        });
    }

    /// It zeroes only the counters that it has used itself.
    fn the_built_in_drivers_next_user_cannot_read_rpmus_last_counts() {
        let (theirs, ours) = (Pmu::built_in(), Pmu::ours());
        driver::reload();
        group([ours.branches(); 3])[0].during(|| spin(WORK));
        let event = theirs.instructions().open();
        let _page = event.map();
        assert_eq!([0, 1, 2].map(rdpmc), [0; 3]);
    }

    fn a_counter_that_is_not_there_is_a_protection_fault() {
        need_built_in_driver();
        let event = Pmu::main().instructions().open();
        assert!(faults(|| {
            let _page = event.map();
            rdpmc(31);
        }));
    }

    /// resctrl does, to measure a locked region of the cache.
    fn the_kernel_can_read_its_own_event_with_the_instruction() {
        require(os::has_module("fake_resctrl"), "tests/modules");
        both(|pmu| {
            let attr = pmu.branches().attr;
            // It fails to load unless its reads have the branches of its loop between them.
            os::run(&[
                "modprobe",
                "fake_resctrl",
                &format!("type={}", attr.type_),
                &format!("config={}", attr.config),
            ]);
            os::run_expedited(&["rmmod", "fake_resctrl"]);
        });
    }
);
