// SPDX-License-Identifier: GPL-2.0

//! The wiring of Skylake-SP.

use crate::support::{pmu::DEVICES, prelude::*};

fn need_skylake() {
    let chip = Chip::this();
    require(chip.intel && chip.model == 0x55, "Skylake-SP");
    require(driver::is_loaded(), "rpmu loaded");
    require(
        !std::fs::exists("/sys/module/intel_uncore").unwrap(),
        "intel_uncore not loaded",
    );
}

/// A line for each UPI and IIO PMU, with its die files.
fn wiring() -> Vec<String> {
    let is_unit = |name: &String| {
        name.starts_with("uncore_upi_") || name.starts_with("uncore_iio_") && !name.contains("free")
    };
    let describe = |pmu: String| {
        let directory = format!("/sys/devices/{pmu}");
        let dies = os::list(&directory)
            .into_iter()
            .filter(|file| file.starts_with("die"));
        dies.fold(pmu, |line, die| {
            let text = std::fs::read_to_string(format!("{directory}/{die}")).unwrap();
            format!("{line} {die}={}", text.strip_suffix('\n').unwrap())
        })
    };
    os::list(DEVICES)
        .into_iter()
        .filter(is_unit)
        .map(describe)
        .collect()
}

tests!(
    fn the_files_show_the_published_topology() {
        need_skylake();
        model::need();
        assert_eq!(
            wiring(),
            [
                "uncore_iio_0 die0=0000:00 die1=0000:80",
                "uncore_iio_1 die0=0000:17 die1=0000:85",
                "uncore_iio_2 die0=0000:3a die1=0000:ae",
                "uncore_iio_3 die0=0000:5d die1=0000:d7",
                "uncore_iio_4",
                "uncore_iio_5",
                "uncore_upi_0 die0=upi_1,die_1 die1=upi_1,die_0",
                "uncore_upi_1 die0=upi_0,die_1 die1=upi_0,die_0",
            ]
        );
    }

    fn the_units_do_not_count() {
        need_skylake();
        let kind = os::read_number(format!("{DEVICES}/uncore_upi_0/type")) as u32;
        assert_eq!(
            Options::new(kind, 1).and_kernel().all_on(0).error(),
            Some(EOPNOTSUPP)
        );
    }

    fn intel_uncore_agrees_and_keeps_its_names() {
        need_skylake();
        let (ours, _restore) = (wiring(), driver::unloaded());
        assert_eq!(wiring(), [""; 0]);
        os::run(&["modprobe", "intel-uncore"]);
        let _remove = os::Undo::new(|| drop(os::run(&["rmmod", "intel-uncore"])));
        assert_eq!(wiring(), ours);

        let mut log = Log::start();
        driver::load("").unwrap();
        log.expect_once("intel_uncore has them");
        assert_near!(
            Pmu::ours()
                .instructions()
                .open()
                .measure(|| spin(1_000_000)),
            1_000_000,
            1000
        );
    }
);
