// SPDX-License-Identifier: GPL-2.0

//! `intel_uncore`, loaded while rpmu counts. It resets blocks before it finds their names taken.

use crate::support::{prelude::*, uncore};

tests!(
    fn a_count_is_right_or_is_reported_as_too_low() {
        let (_still, _loaded) = (uncore::still(), driver::reloaded(""));
        let pmus = ["upi_", "iio_", "iio_free_running_"].map(uncore::first);
        let events = [
            pmus[0].traffic(1, 0),
            pmus[1].traffic(1, 0),
            pmus[2].traffic(0xff, 0x10),
        ]
        .map(Options::open);
        events.iter().for_each(Event::enable);
        uncore::flow(1.0);
        let second = events.each_ref().map(Event::count);

        let mut log = Log::start();
        let _remove = uncore::load_c_driver();
        uncore::flow(1.0);
        let after = events.each_ref().map(Event::read);
        uncore::flow(1.0);
        for ((event, reading), second) in events.iter().zip(&after).zip(second) {
            assert!(
                reading.lost > 0 || reading.count == 2 * second,
                "{reading:?}"
            );
            assert_eq!(event.count() - reading.count, second);
        }
        assert!(after.iter().any(|reading| reading.lost > 0));
        os::sleep_ms(50);
        log.expect_once("intel_uncore and tools such as PCM reset them");
    }
);
