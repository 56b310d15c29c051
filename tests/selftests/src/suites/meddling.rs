// SPDX-License-Identifier: GPL-2.0

//! The uncore when its registers wrap, tear, freeze, vanish or are meddled with.

use crate::support::prelude::*;
use crate::support::uncore::{self, ICX, SKX, SPR};

/// Socket 0's link 0, as an offset in the memory-mapped configuration space.
pub fn first_link() -> u64 {
    let links = ["2058", "3441", "3241"].map(uncore::functions).concat();
    uncore::config_offset(&links[0])
}

/// Clears the selects and counters of socket 0's first IIO PMU.
pub fn reset_first_stack() {
    let (control, reset) = match Chip::this().model {
        SKX => (0xa40, 3),
        ICX => (0xa50, 3),
        _ => (0x3000, 0x300),
    };
    model::ask(Op::WriteUncoreMsr, &[0, control, reset]);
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
            let freeze = if Chip::this().model == SPR {
                [0, 0x2ff0, 1]
            } else {
                [0, 0x700, 1 << 63]
            };
            model::ask(Op::WriteUncoreMsr, &freeze);
            uncore::first("upi_")
                .data_on(0)
                .measure(|| uncore::flow(1.0))
        };
        let second = uncore::first("upi_").flits(0);
        assert_eq!(uncore::with_each_driver(counts), (second, 0));
    }

    fn a_link_that_goes_down_is_noticed_but_not_by_intel_uncore() {
        let _still = uncore::still();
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
        let down = (Some(libc::ENOLINK), false, Some(EINVAL));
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
        let (_still, _loaded, mut log) = (uncore::still(), driver::reloaded(""), Log::start());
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
        os::sleep_ms(50);
        log.expect_once("was reset or has stopped answering");
    }

    fn a_ring_of_capabilities_or_a_table_of_all_ones_leaves_the_links() {
        let _still = uncore::still();
        require(Chip::this().model == SPR, "Sapphire Rapids");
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
