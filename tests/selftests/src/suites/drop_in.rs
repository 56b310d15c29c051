// SPDX-License-Identifier: GPL-2.0

//! The perf tool with no PMU named, when rpmu is the only driver.

use super::perf_tool::{figure, own_rows, perf, profile, ratio, WORK};
use crate::support::{
    pmu::{has_ibs, is_drop_in},
    prelude::*,
};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

tests!(
    fn plain_stat_works() {
        require(is_drop_in(), "drop-in mode");
        // Scaled, since there are more events than counters.
        let output = own_rows(&perf("stat -x, -d", WORK));
        assert!(
            figure(&output, "instructions") > 0.7 * WORK as f64,
            "{output}"
        );
        assert!(figure(&output, "cycles") > WORK as f64, "{output}");
        let detail = if Chip::this().is_atom {
            "LLC-load"
        } else {
            "L1-dcache-load"
        };
        assert!(figure(&output, detail) > 0.0, "{output}");
    }

    fn plain_record_works() {
        require(is_drop_in(), "drop-in mode");
        let report = profile("", "");
        assert!(report.contains("cycles"), "{report}");
        assert_near!(ratio(&report), 300, 75);
    }

    fn top_works() {
        require(is_drop_in(), "drop-in mode");
        let (_ours, stats) = (Pmu::ours(), Stats::now());
        // On a hybrid, perf shows the first PMU in the alphabet.
        let kinds = Pmu::ours().kinds();
        let shown = kinds
            .iter()
            .filter_map(|pmu| Some((pmu.name, pmu.core_cpus().pop()?)))
            .min();
        os::pin(shown.unwrap().1);
        let busy = os::spawn(|| loop {
            workload::three_to_one(WORK);
        });
        let _stop = os::Undo::new(|| busy.kill());
        let mut top = Command::new("perf")
            .args([
                "top",
                "--stdio",
                "--no-bpf-event",
                "-F",
                "200",
                "-d",
                "1",
                "-K",
            ])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut screen = BufReader::new(top.stdout.take().unwrap()).lines();
        let found = screen.any(|line| line.unwrap().contains("three_parts"));
        top.kill().unwrap();
        top.wait().unwrap();
        assert!(found && (stats.growth(["samples"])[0] > 0 || has_ibs()));
    }
);
