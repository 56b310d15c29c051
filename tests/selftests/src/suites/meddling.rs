// SPDX-License-Identifier: GPL-2.0

//! The uncore when its registers wrap, tear, freeze, vanish or are meddled with.

use crate::support::prelude::*;
use crate::support::uncore::{self, GNR, ICX, SKX, SPR};
use rpmu_control::Running;

/// Socket 0's link 0, as an offset in the memory-mapped configuration space.
pub fn first_link() -> u64 {
    let links = ["2058", "3441", "3241"].map(uncore::functions).concat();
    uncore::config_offset(&links[0])
}

/// Clears the selects and counters of socket 0's first IIO PMU.
pub fn reset_first_stack() {
    let (control, reset) = match uncore::generation() {
        SKX => (0xa40, 3),
        ICX => (0xa50, 3),
        SPR => (0x3000, 0x300),
        _ => (0x2900, 0x300),
    };
    model::ask(Op::WriteUncoreMsr, &[0, control, reset]);
}

/// Freezes every box of socket 0.
fn freeze_die() {
    let (msr, value) = match uncore::generation() {
        SPR => (0x2ff0, 1),
        GNR => (0x3fe0, 1),
        _ => (0x700, 1 << 63),
    };
    model::ask(Op::WriteUncoreMsr, &[0, msr, value]);
}

/// Long enough for the next read to look at more than the counter.
fn next_jiffy() {
    os::sleep_ticks(1);
}

tests!(
    fn a_count_goes_on_beyond_48_bits() {
        let (_still, link) = (uncore::still(), uncore::first("upi_"));
        let (event, seconds) = (link.data_on(0), (1 << 46) / link.flits(0));
        for round in 1..=9 {
            uncore::flow(seconds as f64);
            assert_eq!(event.count(), round * seconds * link.flits(0));
        }
        assert_eq!(event.read().lost, 0);
    }

    fn a_carry_between_the_halves_tears_only_intel_uncores_count() {
        let _still = uncore::still();
        let excess = || {
            let link = uncore::first("upi_");
            let (event, seconds) = (link.data_on(0), (1 << 32) / link.flits(0));
            uncore::flow(seconds as f64);
            model::ask(Op::AddTrafficBetweenHalves, &[1_000_000]);
            event.count().saturating_sub((seconds + 1) * link.flits(0))
        };
        let (ours, theirs) = uncore::with_each_driver(excess);
        assert_eq!((ours, theirs >> 31), (0, 1));
    }

    fn a_freeze_left_by_another_tool_stops_only_intel_uncore() {
        let _still = uncore::still();
        let counts = || {
            freeze_die();
            uncore::first("upi_")
                .data_on(0)
                .measure(|| uncore::flow(1.0))
        };
        let second = uncore::first("upi_").flits(0);
        assert_eq!(uncore::with_each_driver(counts), (second, 0));
    }

    fn a_link_that_loses_its_training_loses_its_far_end_but_not_with_intel_uncore() {
        let _still = uncore::still();
        uncore::need_far_end();
        let state = || {
            let (link, status) = (uncore::first("upi_"), first_link() + 0x120);
            model::ask(Op::SetConfig, &[status, 0]);
            let error = std::fs::read(link.path("die0"))
                .err()
                .and_then(|error| error.raw_os_error());
            let state = (error, link.cpus().contains(&0), link.traffic(1, 0).error());
            model::ask(Op::SetConfig, &[status, 0x10]);
            state
        };
        let down = (Some(libc::ENOLINK), true, None);
        assert_eq!(uncore::with_each_driver(state), (down, (None, true, None)));
    }

    fn a_link_that_reads_as_all_ones_adds_nothing_to_a_count() {
        let (_still, link) = (uncore::still(), uncore::first("upi_"));
        let event = link.data_on(0);
        uncore::flow(1.0);
        assert_eq!(event.count(), link.flits(0));
        model::ask(Op::LoseFunction, &[first_link()]);
        uncore::flow(1.0);
        let reading = event.read();
        assert_eq!((reading.count, reading.lost), (link.flits(0), 1));
    }

    fn a_reset_by_another_tool_is_reported_and_counting_goes_on() {
        const SECOND: u64 = 500_000_000;
        let _still = uncore::still();
        driver::reload();
        let mut log = Log::start();
        let event = uncore::first("iio_").traffic(1, 0).open();
        event.enable();
        // Once while the counter still reads 0, and once after it has counted.
        for round in 1..=2 {
            reset_first_stack();
            uncore::flow(1.0);
            assert_eq!(event.read().lost, round);
            uncore::flow(1.0);
            assert_eq!(event.count(), round * SECOND);
        }
        log.expect_once("was reset or has stopped answering");
    }

    fn a_box_that_another_tool_reprograms_or_freezes_is_reported_and_counts_again() {
        let _still = uncore::still();
        let freeze = if matches!(uncore::generation(), SKX | ICX) {
            1 << 8
        } else {
            1
        };
        let is_programmable = |pmu: &&Pmu| !pmu.is_free_running() && pmu.box_type() != "ubox";
        for pmu in uncore::one_of_each().iter().filter(is_programmable) {
            let event = pmu.raw(0x0160).and_kernel().all_on(pmu.cpus()[0]).open();
            event.enable();
            uncore::flow(1.0);
            let (second, select) = (event.count(), uncore::running()[0][2]);
            // Another event, another threshold alone, and a freeze after the counter has gone on.
            let changes = [
                (Running::Select, select + 1),
                (Running::Select, select | (1 << 24)),
                (Running::Box, freeze),
            ];
            for (round, (register, value)) in (1..).zip(changes) {
                uncore::flow(1.0);
                uncore::meddle(register, value);
                uncore::flow(1.0);
                next_jiffy();
                let reading = event.read();
                uncore::flow(1.0);
                assert_eq!(reading.lost, round, "{} {register:?}", pmu.name);
                assert_near!(event.count() - reading.count, second, 1);
            }
            // It must not pass for the driver's own freeze at the end.
            uncore::meddle(Running::Box, freeze);
            event.disable();
            assert_eq!(event.read().lost, 4, "{}", pmu.name);
        }
    }

    fn a_filter_that_another_tool_changes_is_reported_and_put_back() {
        let (_still, cha) = (uncore::still(), uncore::first("cha_"));
        let event = cha
            .encode([("event", 0x60), ("tid_en", 1), ("filter_tid", 5)])
            .and_kernel()
            .all_on(0)
            .open();
        event.enable();
        uncore::meddle(Running::Filter, 6);
        uncore::flow(1.0);
        assert_eq!((event.read().lost, uncore::running()[0][3]), (1, 5));
    }

    /// On Skylake and Ice Lake, it shows only by a counter that stands still while traffic flows.
    fn a_freeze_of_the_whole_die_is_reported_by_each_of_its_boxes() {
        uncore::need();
        model::need();
        let events = ["iio_", "imc_"].map(|box_type| uncore::first(box_type).traffic(1, 0).open());
        events.iter().for_each(Event::enable);
        let lost = || {
            next_jiffy();
            events.each_ref().map(|event| event.read().lost)
        };
        assert_eq!(lost(), [0, 0]);
        freeze_die();
        lost();
        assert_eq!(lost(), [1, 1]);
        let counts = events.each_ref().map(Event::count);
        assert_eq!(lost(), [1, 1]);
        assert!(events
            .iter()
            .zip(counts)
            .all(|(event, before)| event.count() > before));
    }

    fn a_ring_of_capabilities_or_a_table_of_all_ones_leaves_the_links() {
        let _still = uncore::still();
        require(uncore::generation() == SPR, "Sapphire Rapids");
        let _restore = driver::unloaded();
        for (n, name) in uncore::functions("09a7").iter().enumerate() {
            let function = uncore::config_offset(name);
            match n % 2 {
                0 => model::ask(Op::SetConfig, &[function + 0x100, 0x1001_0023]),
                _ => model::ask(Op::LoseFunction, &[function]),
            };
        }
        driver::load("").unwrap();
        assert!(uncore::all("iio_").is_empty());
        let link = uncore::first("upi_");
        assert_eq!(link.data_on(0).measure(|| uncore::flow(1.0)), link.flits(0));
        model::ask(Op::RestoreUncore, &[]);
    }

    fn a_count_goes_on_after_suspend_to_ram() {
        let (_still, link) = (uncore::still(), uncore::first("upi_"));
        let event = link.data_on(0);
        uncore::flow(1.0);
        model::suspend_to_ram();
        uncore::flow(1.0);
        let reading = event.read();
        assert_eq!((reading.count, reading.lost), (2 * link.flits(0), 0));
    }
);
