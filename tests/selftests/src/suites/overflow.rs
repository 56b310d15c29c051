// SPDX-License-Identifier: GPL-2.0

//! The NMI handler, under what hardware does to it.

use crate::support::log::{announce_unknown_nmi, make_room_for_unknown_nmis};
use crate::support::{cost, event::group, prelude::*};
use std::time::{Duration, Instant};

/// Only [`model::retire`] gets this far.
const PERIOD: u64 = 1 << 30;

/// General counter 2. One event never gets it.
const IDLE_COUNTER: u64 = 1 << 2;

/// How late an NMI may be.
const LATEST_NMI: Duration = Duration::from_millis(100);

/// Long enough for the driver's credits to lapse.
const QUIET_MS: u64 = 150;

/// A delay that only ends when the CPU halts.
const UNTIL_HALT: u64 = 1 << 40;

fn chip_with_status() -> Chip {
    model::need();
    require(Chip::this().has_status(), "a global status register");
    Chip::this()
}

fn inject(bits: u64) {
    model::ask(Op::SetStatus, &[bits, 1]);
    spin(100);
}

/// Asserts that the driver leaves the next foreign NMI alone.
fn assert_foreign_nmi_unclaimed() {
    let (stats, mut log) = (driver::is_loaded().then(Stats::now), Log::start());
    announce_unknown_nmi();
    model::ask(Op::ForeignNmi, &[]);
    spin(1000);
    assert!(stats.is_none_or(|stats| stats.growth(["nmis"]) == [0]));
    assert!(log
        .lines()
        .iter()
        .any(|line| line.contains("NMI received for unknown reason")));
}

fn assert_sampling_works() {
    rerun_if_stalled();
    let event = Pmu::ours().instructions().every(PERIOD).open();
    let mut ring = event.map();
    event.during(|| {
        for _ in 0..3 {
            os::sleep_ms(10);
            model::retire(PERIOD);
        }
    });
    assert_eq!(ring.periods(), [PERIOD; 3]);
}

/// The instructions that `action` takes on this CPU, once it is warm.
fn instructions_of(mut action: impl FnMut()) -> u64 {
    let mut once = || {
        let before: u64 = model::instructions().iter().sum();
        action();
        model::instructions().iter().sum::<u64>() - before
    };
    (0..5).map(|_| once()).min().unwrap()
}

fn idle_counter_overflows(count: u64) {
    let chip = chip_with_status();
    let event = Pmu::ours().instructions().every(PERIOD).open();
    let mut ring = event.map();
    let (stats, mut log) = (Stats::now(), Log::start());
    event.during(|| (0..count).for_each(|_| inject(IDLE_COUNTER)));

    let growth = stats.growth(["nmis", "overflows", "spurious", "samples", "dropped"]);
    assert_eq!(growth, [count, count, count, 0, 0]);
    assert_eq!(ring.take().len(), 0);
    assert_eq!(log.lines(), [""; 0]);
    assert_eq!(model::overflowed(&chip), 0);
    // Since the machine came on.
    assert_eq!(
        model::ask(Op::MsrTally, &[chip.status_msr(), 1]),
        0,
        "writes to the status register"
    );
    assert_eq!(
        model::ask(Op::MsrTally, &[chip.clear_msr(), 0]),
        0,
        "reads of the clear register"
    );
    assert!(model::ask(Op::MsrTally, &[chip.clear_msr(), 1]) >= count);
}

/// An event whose NMI is to be held up. It is a CPU's, since a context switch would set a task's to
/// overflow again.
fn open_for_late_nmi() -> Event {
    Pmu::ours().instructions().every(PERIOD).all_on(0).open()
}

/// Loads the driver, and unloads it with an NMI on its way. The model delivers that when the CPU
/// next halts, which on a busy host can be too late to be claimed.
fn claims_nmi_in_rmmod() -> bool {
    make_room_for_unknown_nmis(1);
    driver::load("").unwrap();
    let event = open_for_late_nmi();
    event.enable();
    os::sleep_ms(QUIET_MS);
    let (mut log, interrupts) = (Log::start(), model::tally(Tally::Interrupts));
    announce_unknown_nmi();
    model::retire_with_late_nmi(PERIOD, UNTIL_HALT);
    let start = Instant::now();
    drop(event);
    driver::unload().unwrap();
    assert!(start.elapsed() >= LATEST_NMI);
    assert_eq!(model::tally(Tally::Interrupts) - interrupts, 1);
    let Some(delay) = log.unknown_nmi_delay() else {
        return true;
    };
    note(format!("an NMI came after {delay:?}, and was not claimed"));
    assert!(delay > LATEST_NMI);
    false
}

/// Overflows a counter, and has another NMI find that before the counter's own arrives.
fn forestall_the_nmi() {
    // A tick, and the tasks that it wakes, could use up the delay.
    let _held = model::with(Op::HoldInterrupts, 1);
    model::retire_with_late_nmi(PERIOD, 200_000);
    model::ask(Op::ForeignNmi, &[]);
    spin(400_000);
}

tests!(
    fn a_thousand_overflows_of_an_idle_counter_are_handled_in_silence() {
        idle_counter_overflows(1000);
    }

    fn sampling_works_after_ten_thousand_overflows_of_an_idle_counter() {
        idle_counter_overflows(10_000);
        assert_sampling_works();
    }

    fn an_overflow_without_a_sample_is_handled() {
        rerun_if_stalled();
        let pmu = Pmu::ours();
        let longest: u64 = if Chip::this().is_haswell() {
            1 << 31
        } else {
            1 << 47
        };
        for (options, samples) in [
            (pmu.instructions(), 0),
            (pmu.instructions().every(3 * longest), 1),
        ] {
            let (stats, overflows) = (Stats::now(), model::tally(Tally::Overflows));
            // A CPU's event, so that no context switch loads the counter afresh.
            let event = options.all_on(0).open();
            let count = event.measure(|| (0..16).for_each(|_| model::retire(longest / 4)));
            let overflows = model::tally(Tally::Overflows) - overflows;
            assert!(overflows >= 3, "{overflows}");
            assert_eq!(
                stats.growth(["overflows", "samples", "spurious"]),
                [overflows, samples, 0]
            );
            assert_near!(count, 4 * longest, 1_000_000);
        }
    }

    fn with_no_event_the_built_in_drivers_overflows_are_left_alone() {
        let (_ours, stats) = (Pmu::ours(), Stats::now());
        os::sleep_ms(QUIET_MS);
        let event = Pmu::built_in().instructions().every(2_000_000).open();
        let mut ring = event.map();
        event.during(|| spin(21_000_000));
        assert_eq!(ring.take().len(), 10);
        assert_eq!(stats.growth(["nmis"]), [0]);
    }

    fn a_foreign_nmi_is_not_claimed() {
        rerun_if_stalled();
        make_room_for_unknown_nmis(1);
        let chip = Chip::this();
        let event = Pmu::ours().instructions().every(PERIOD).open();
        // Not a counter's on either vendor.
        const OTHER_BIT: u64 = 1 << 63;
        if chip.has_status() {
            model::ask(Op::SetStatus, &[OTHER_BIT, 0]);
        }
        event.enable();
        model::retire(PERIOD);
        // AMD gives no way to tell it from a late NMI.
        if !chip.intel {
            os::sleep_ms(QUIET_MS);
        }
        assert_foreign_nmi_unclaimed();
        if chip.has_status() {
            assert_eq!(model::ask(Op::Peek, &[0, chip.status_msr()]), OTHER_BIT);
            model::ask(Op::Poke, &[0, chip.clear_msr(), OTHER_BIT]);
        }
    }

    /// Such as a management controller's request for a crash dump.
    fn on_intel_sampling_swallows_no_foreign_nmi() {
        rerun_if_stalled();
        model::need();
        require(Chip::this().intel, "an Intel CPU");
        both(|pmu| {
            make_room_for_unknown_nmis(3);
            let sample = |counters| {
                let events = group(vec![pmu.instructions().every(PERIOD); counters]);
                let mut ring = events[0].map();
                events[0].enable();
                model::retire(PERIOD);
                assert_eq!(ring.take().len(), 1);
                events
            };
            // After one overflow, after three at once, and just after the last event.
            for counters in [1, 3] {
                let _events = sample(counters);
                assert_foreign_nmi_unclaimed();
            }
            drop(sample(1));
            assert_foreign_nmi_unclaimed();
        });
    }

    /// No driver waits that long, so no test may fail by it.
    fn an_nmi_that_the_host_holds_up_is_known_to_be_overdue() {
        make_room_for_unknown_nmis(1);
        let event = open_for_late_nmi();
        let (log, overdue) = (Log::start(), model::overdue_nmis());
        event.enable();
        // No number of instructions will do: the kernel may print that the first NMI took long.
        model::retire_with_late_nmi(PERIOD, UNTIL_HALT);
        model::ask(Op::ForeignNmi, &[]);
        model::ask(Op::Stall, &[QUIET_MS]);
        os::wait_until("the model has judged the NMI", || {
            model::overdue_nmis() != overdue
        });
        log.expect_no_unknown_nmi();
        assert_eq!(model::overdue_nmis() - overdue, 1);
    }

    /// The kernel logs it when an NMI has taken long.
    fn the_handler_has_a_plain_name() {
        let event = Pmu::ours().instructions().every(PERIOD).open();
        let trace = os::trace("nmi/nmi_handler", "handled != 0", || {
            event.during(|| model::retire(PERIOD))
        });
        assert!(trace.contains(" rpmu_nmi_handler [rpmu]"), "{trace}");
    }

    fn an_nmi_that_another_has_forestalled_is_claimed_but_no_further_one() {
        make_room_for_unknown_nmis(1);
        rerun_if_stalled();
        let event = Pmu::ours().instructions().every(PERIOD).open();
        let mut ring = event.map();
        os::sleep_ms(QUIET_MS);
        let stats = Stats::now();
        event.enable();
        forestall_the_nmi();
        assert_eq!(stats.growth(["nmis", "overflows", "late"]), [2, 1, 1]);
        assert_eq!(ring.periods(), [PERIOD]);
        assert_foreign_nmi_unclaimed();
    }

    fn an_nmi_that_trails_the_last_event_is_claimed() {
        rerun_if_stalled();
        let options = Pmu::ours().instructions().every(PERIOD);
        let whole = instructions_of(|| options.open().enable());
        let (stats, interrupts) = (Stats::now(), model::tally(Tally::Interrupts));
        for delay in (1..=12).map(|eighths| whole * eighths / 8) {
            let event = options.open();
            event.enable();
            model::retire_with_late_nmi(PERIOD, delay);
            drop(event);
            spin(2 * whole);
        }
        let [nmis, late, samples, dropped] = stats.growth(["nmis", "late", "samples", "dropped"]);
        assert_eq!(nmis, model::tally(Tally::Interrupts) - interrupts);
        assert!(late > 0);
        // A sample that was still due when its event closed is accounted for.
        assert_eq!(samples + dropped, 12);
    }

    fn an_nmi_that_trails_into_rmmod_is_claimed() {
        model::need();
        let _restore = (Pmu::ours(), driver::unloaded());
        os::wait_until("the NMI comes in time", claims_nmi_in_rmmod);
    }

    fn once_no_nmi_can_trail_the_driver_sees_none() {
        cost::need();
        let event = Pmu::ours().instructions().every(PERIOD).open();
        event.during(|| model::retire(PERIOD));
        drop(event);
        // The handler is taken away by deferred work, which a busy host can hold up.
        let is_unseen = |_| {
            make_room_for_unknown_nmis(1);
            os::sleep_ticks(100);
            announce_unknown_nmi();
            let before = model::tally(Tally::ModuleInstructions);
            model::ask(Op::ForeignNmi, &[]);
            spin(1000);
            model::tally(Tally::ModuleInstructions) == before
        };
        assert!((0..3).any(is_unseen));
    }

    fn a_sample_that_is_due_waits_for_its_task() {
        rerun_if_stalled();
        let event = Pmu::ours()
            .instructions()
            .every(PERIOD)
            .sampling(perf::PERF_SAMPLE_CALLCHAIN)
            .open();
        let (mut ring, stats) = (event.map(), Stats::now());
        // So that the child runs only while this process waits for it.
        os::take_turns();
        event.enable();
        let child = os::spawn(|| spin(10_000_000));
        model::retire_with_late_nmi(PERIOD, 3_000_000);
        child.join();
        spin(1000);
        let samples = ring.take();
        assert_eq!(
            samples
                .iter()
                .map(|s| (s.pid, s.period))
                .collect::<Vec<_>>(),
            [(std::process::id(), PERIOD)]
        );
        // The first NMI found the child running.
        let [nmis, spurious, late] = stats.growth(["nmis", "spurious", "late"]);
        assert_eq!((nmis, spurious + late), (2, 1));
    }

    /// Sweeps an NMI across the adding, deleting, stopping, starting and reading of other events.
    fn an_nmi_in_the_middle_of_an_operation_loses_nothing() {
        const ROUNDS: u64 = 120;
        rerun_if_stalled();
        model::need();
        let pmu = Pmu::ours();
        let [direct, indirect] = pmu.instructions().in_both_ways();
        for sampled in [direct, direct.and_kernel(), indirect] {
            let events = group([
                sampled.every(PERIOD),
                pmu.instructions(),
                pmu.instructions(),
            ]);
            let other = pmu.branches().every(PERIOD).open();
            let mut ring = events[0].map();
            let operations = || {
                other.enable();
                other.set_period(PERIOD).unwrap();
                events[0].count();
                other.disable();
            };
            events[0].enable();
            let (whole, stats) = (instructions_of(operations), Stats::now());
            for round in 0..ROUNDS {
                model::retire_with_late_nmi(PERIOD, whole * round / ROUNDS);
                operations();
                spin(whole);
                // So that the throttle has no cause to act.
                os::sleep_ms(3);
                assert_eq!(ring.periods(), [PERIOD], "round {round}");
            }
            events[0].disable();
            assert_eq!(events[1].count(), events[2].count());
            assert_near!(
                events[1].count(),
                ROUNDS * (PERIOD + whole),
                ROUNDS * 10_000
            );
            if sampled.attr.exclude_kernel() == 1 {
                assert_eq!(events[0].count(), events[1].count());
            }
            let [deferred, dropped] = stats.growth(["deferred", "dropped"]);
            note(format!("{deferred} NMIs were deferred"));
            assert!(deferred > 0 && dropped == 0);
        }
    }

    /// The kernel traces MSR writes, and a tracepoint's sample can read its group.
    fn a_read_from_inside_a_reload_adds_nothing() {
        rerun_if_stalled();
        let probe = Options::tracepoint("msr/write_msr")
            .every(1)
            .sampling(perf::PERF_SAMPLE_READ)
            .with(|attr| attr.read_format = perf::PERF_FORMAT_GROUP.into());
        let events = group([Pmu::ours().instructions().every(PERIOD), probe]);
        let mut ring = events[1].map();
        let count = events[0].measure(|| (0..3).for_each(|_| model::retire(PERIOD)));
        assert!(ring.take().len() >= 3);
        assert_near!(count, 3 * PERIOD, 10_000);
    }

    fn a_shorter_period_for_a_sample_that_is_due_loses_nothing() {
        rerun_if_stalled();
        let event = Pmu::ours().instructions().every(2 * PERIOD).open();
        let mut ring = event.map();
        event.during(|| model::retire_with_late_nmi(2 * PERIOD, 1_000_000));
        event.set_period(PERIOD).unwrap();
        spin(2_000_000);
        event.during(|| spin(1000));
        assert_eq!((ring.periods(), event.read().lost), (vec![2 * PERIOD], 0));
    }

    /// On Intel the second interrupt is lost, since the first has masked it.
    fn an_overflow_during_the_handler_is_not_missed() {
        rerun_if_stalled();
        let chip = chip_with_status();
        let event = Pmu::ours().instructions().every(PERIOD).open();
        let (mut ring, stats) = (event.map(), Stats::now());
        event.during(|| {
            model::ask(Op::SetStatusAfterRead, &[IDLE_COUNTER]);
            model::retire(PERIOD);
        });
        assert_eq!(stats.growth(["overflows", "spurious"]), [2, 1]);
        assert_eq!(ring.periods(), [PERIOD]);
        assert_eq!(model::overflowed(&chip), 0);
        assert_sampling_works();
    }

    fn a_status_bit_that_never_clears_stalls_nothing() {
        let chip = chip_with_status();
        Pmu::ours();
        driver::reload();
        let (_event, mut log) = (Pmu::ours().instructions().open(), Log::start());
        let stuck = model::with(Op::StickStatus, IDLE_COUNTER);
        (0..5).for_each(|_| inject(IDLE_COUNTER));
        assert_sampling_works();
        drop(stuck);
        assert_sampling_works();
        assert_eq!(model::overflowed(&chip), 0);
        // On AMD the handler reads the status once, so there is no loop to give up on.
        if chip.intel {
            log.expect_once("does not clear");
        }
    }
);
