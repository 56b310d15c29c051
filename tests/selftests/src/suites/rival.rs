// SPDX-License-Identifier: GPL-2.0

//! `intel_uncore`, which would reset the boxes and dump its stack if it loaded while rpmu has them.

use crate::support::{prelude::*, uncore};
use std::process::Command;

tests!(
    fn intel_uncore_is_refused_with_the_reason_and_no_count_is_disturbed() {
        uncore::need_c_driver();
        let (_still, mut log) = (uncore::still(), Log::start());
        let events =
            ["upi_", "iio_", "imc_"].map(|box_type| uncore::first(box_type).traffic(1, 0).open());
        events.iter().for_each(Event::enable);
        uncore::flow(1.0);
        let second = events.each_ref().map(Event::count);

        let output = Command::new("modprobe")
            .arg("intel-uncore")
            .output()
            .unwrap();
        assert!(String::from_utf8(output.stderr)
            .unwrap()
            .contains("Device or resource busy"));
        log.expect_once(
            "intel_uncore may not load while rpmu has the uncore PMUs; rmmod rpmu first",
        );
        uncore::flow(1.0);
        for (event, second) in events.iter().zip(second) {
            let reading = event.read();
            assert!(
                reading.lost == 0 && reading.count.abs_diff(2 * second) <= 1,
                "{reading:?}"
            );
        }
    }

    fn modules_other_than_intel_uncore_load() {
        uncore::need();
        require(
            !std::fs::exists("/sys/module/msr").unwrap(),
            "the module msr, not yet loaded",
        );
        os::run(&["modprobe", "msr"]);
        os::run(&["rmmod", "msr"]);
    }
);
