// SPDX-License-Identifier: GPL-2.0

//! `take_over=1`, and the unloading that hands back. The other suites try the driver in between.

use crate::support::take_over::{
    assert_served, core_pmus, from_stock, take_over, this_process, WATCHDOG,
};
use crate::support::{event::group, kvm, prelude::*};
use std::os::unix::fs::MetadataExt;
use std::process::Command;

const WORK: u64 = 2_000_000;

/// Asserts that a take-over fails, names `holder`, and touches no PMU.
#[track_caller]
fn assert_refused(holder: &str) {
    let directories = || {
        let kinds = Pmu::built_in().kinds();
        Vec::from_iter(
            kinds
                .iter()
                .map(|pmu| pmu.path("").metadata().unwrap().ino()),
        )
    };
    let (before, mut log) = (directories(), Log::start());
    assert_eq!(take_over(), Err(EBUSY));
    log.expect_once(&format!(
        "cannot take over: the counters are in use by {holder}"
    ));
    assert_eq!(directories(), before);
}

/// Has the watchdog of this CPU look so many times, with no timer interrupt in between.
fn stand_still(looks: usize) {
    let _held = model::with(Op::HoldInterrupts, 1);
    for _ in 0..looks {
        // More than the 800 ms that it wants between two looks, and than its period on any machine.
        model::ask(Op::Stall, &[900]);
        model::retire(1 << 32);
    }
}

fn watchdog_interrupts_on(cpu: usize) -> u64 {
    os::pin(cpu);
    let stats = Stats::now();
    model::retire(1 << 36);
    os::pin(0);
    stats.growth(["samples"])[0]
}

tests!(
    fn the_pmus_change_hands_with_their_names_types_and_settings() {
        let _stock = from_stock();
        let main = Pmu::built_in();
        let _settings = [("rdpmc", "2"), ("perf_event_mux_interval_ms", "7")]
            .map(|(file, value)| os::set(main.path(file), value));
        let without_owner = || Vec::from_iter(core_pmus().into_iter().map(|pmu| (pmu.0, pmu.1)));
        let before = without_owner();
        for _ in 0..2 {
            assert_served(false);
            take_over().unwrap();
            assert_eq!(without_owner(), before);
            assert_served(true);
            driver::unload().unwrap();
            assert_eq!(without_owner(), before);
        }
        assert_served(false);
    }

    fn a_setting_that_is_changed_meanwhile_holds_afterwards() {
        let _stock = from_stock();
        let path = Pmu::built_in().path("rdpmc");
        let _back = os::set(&path, "1");
        take_over().unwrap();
        assert!(std::fs::write(&path, "3").is_err());
        os::write(&path, "0");
        let event = Pmu::main().instructions().open();
        event.enable();
        assert_eq!(event.map().rdpmc_operand(), None);
        drop(event);
        driver::unload().unwrap();
        assert_eq!(os::read(&path), "0");
    }

    /// On a hybrid, the event is on the last PMU.
    fn an_event_of_the_built_in_driver_is_named_and_goes_on_counting() {
        let _stock = from_stock();
        os::pin(os::cpu_count() - 1);
        let event = Pmu::built_in().instructions().open();
        assert_refused(&this_process());
        assert_near!(event.measure(|| spin(WORK)), WORK, 1000);

        os::write("/proc/self/comm", "a\nb\"c");
        // The kernel's log escapes each backslash once more.
        assert_refused(r#""a\x5cnb\x5c"c" (pid"#);
        drop(event);
        take_over().unwrap();
    }

    fn the_watchdog_is_named() {
        let _stock = from_stock();
        os::write(WATCHDOG, "1");
        assert_refused("the NMI watchdog (kernel.nmi_watchdog=0");
    }

    /// perf would go on calling the built-in PMU for it, in a context that has been freed.
    fn a_software_event_that_has_outlived_its_group_is_named() {
        let _stock = from_stock();
        let faults = Options::software(perf::PERF_COUNT_SW_PAGE_FAULTS);
        let mut task = Command::new("sleep").arg("1000").spawn().unwrap();
        let targets: [&dyn Fn(Options) -> Options; 3] =
            [&|own| own, &|own| own.all_on(0), &|own| {
                own.of_task(task.id())
            }];
        for target in targets {
            let stray = group([Pmu::built_in().instructions(), faults].map(target)).remove(1);
            assert_refused(&this_process());
            drop(stray);
        }
        task.kill().unwrap();
        task.wait().unwrap();
        let _unrelated = faults.open();
        take_over().unwrap();
    }

    fn no_rotation_timer_is_left_behind() {
        let _stock = from_stock();
        let timers = || {
            os::read("/proc/timer_list")
                .matches("perf_mux_hrtimer")
                .count()
        };
        let path = Pmu::built_in().path("perf_event_mux_interval_ms");
        let (before, _slow) = (timers(), os::set(path, "60000"));
        assert!(timers() > before);
        take_over().unwrap();
        assert_eq!(timers(), before);
    }

    fn a_load_that_fails_late_gives_the_pmus_back() {
        model::need();
        let (_stock, before) = (from_stock(), core_pmus());
        let deaf = model::with(Op::SetHealth, rpmu_control::Health::Deaf as u64);
        assert_eq!(take_over(), Err(ENODEV));
        drop(deaf);
        assert_eq!(core_pmus(), before);
        assert_served(false);
    }

    fn the_kernels_watchdog_reports_a_hard_lockup() {
        model::need();
        let _stock = from_stock();
        take_over().unwrap();
        // The CPU will stand still for long enough to be a soft lockup too.
        let _settings = [("watchdog_thresh", "1"), ("soft_watchdog", "0")]
            .map(|(name, value)| os::set(format!("/proc/sys/kernel/{name}"), value));
        os::write(WATCHDOG, "1");
        assert!(os::read(Pmu::main().path("holders")).contains("the NMI watchdog"));
        assert_served(true);
        let mut log = Log::start();
        stand_still(4);
        os::wait_until("the lockup is reported", || {
            log.lines()
                .iter()
                .any(|line| line.contains("hard LOCKUP on cpu 0"))
        });
    }

    /// On a hybrid, rpmu has yet to learn its kind when the watchdog asks.
    fn the_watchdog_starts_on_a_cpu_that_comes_online_later() {
        model::need();
        let (_stock, last) = (from_stock(), os::cpu_count() - 1);
        os::pin(last);
        Pmu::built_in().branches().open().during(|| spin(WORK));
        os::pin(0);
        let away = os::offline(last);
        take_over().unwrap();
        os::write(WATCHDOG, "1");
        drop(away);
        assert_eq!(watchdog_interrupts_on(last), 1);
        drop(os::offline(last));
        assert_eq!(watchdog_interrupts_on(last), 1);
        assert_served(true);
    }

    /// It tells a CPU of an architectural buffer only when that comes online, and remembers each counter's
    /// configuration.
    fn the_built_in_driver_gets_its_precise_samples_afterwards() {
        let _stock = from_stock();
        require(features::max_precise() != 0, "PEBS");
        let sample = || {
            on_each_kind(|_| {
                let event = Pmu::main().instructions().every(100_003).precise(2).open();
                let mut ring = event.map();
                event.during(|| spin(WORK / 4));
                assert!(ring.take().iter().any(|sample| sample.is_exact));
            })
        };
        sample();
        take_over().unwrap();
        sample();
        driver::unload().unwrap();
        sample();
    }

    fn a_guest_that_was_there_before_counts_on_rpmu() {
        require(!Chip::this().intel, "an AMD CPU");
        let (_stock, _kvm) = (from_stock(), kvm::load());
        let mut guest = kvm::Guest::new();
        take_over().unwrap();
        let stats = Stats::now();
        guest.assert_counts(WORK);
        assert_eq!(stats.growth(["events"]), [1]);
        let holder = format!("the KVM guest of {}", this_process());
        assert_eq!(os::read(Pmu::main().path("holders")), holder);
        drop(guest);
        driver::unload().unwrap();

        let mut guest = kvm::Guest::new();
        guest.assert_counts(WORK);
        assert_refused(&holder);
    }

    /// Last, since the built-in driver does not give the boot CPU its architectural PEBS buffer again.
    fn the_watchdog_goes_on_after_suspend_to_ram() {
        model::need();
        let _stock = from_stock();
        take_over().unwrap();
        os::write(WATCHDOG, "1");
        model::suspend_to_ram();
        assert_eq!([0, 1].map(watchdog_interrupts_on), [1, 1]);
        assert_served(true);
        os::write(WATCHDOG, "0");
        driver::unload().unwrap();
        assert_served(false);
    }
);
