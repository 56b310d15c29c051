// SPDX-License-Identifier: GPL-2.0

//! The wiring of the model's Xeons, as `data/wiring` has it.

use super::{model, os};
use crate::harness::require;

/// By the CPU's name: a line for each PMU, and after a blank one those that `intel_uncore` has
/// otherwise.
const MACHINES: [(&str, &str); 12] = [
    (
        "Cascade Lake-AP",
        include_str!("../../data/wiring/clx-ap.txt"),
    ),
    (
        "Superdome Flex",
        include_str!("../../data/wiring/superdome-8s.txt"),
    ),
    ("Cooper Lake", include_str!("../../data/wiring/cpx-2s.txt")),
    ("Ice Lake-D", include_str!("../../data/wiring/icx-d.txt")),
    (
        "Sapphire Rapids MCC",
        include_str!("../../data/wiring/spr-mcc.txt"),
    ),
    (
        "Granite Rapids",
        include_str!("../../data/wiring/gnr-2s.txt"),
    ),
    ("Skylake-SP", include_str!("../../data/wiring/skx-2s.txt")),
    ("Cascade Lake", include_str!("../../data/wiring/skx-8s.txt")),
    ("Ice Lake-SP", include_str!("../../data/wiring/icx-2s.txt")),
    (
        "Ice Lake-SP with gaps",
        include_str!("../../data/wiring/icx-2s-gaps.txt"),
    ),
    (
        "Sapphire Rapids",
        include_str!("../../data/wiring/spr-4s.txt"),
    ),
    (
        "Sapphire Rapids with SNC",
        include_str!("../../data/wiring/spr-2s-snc.txt"),
    ),
];

fn file() -> Option<&'static str> {
    let cpus = os::read("/proc/cpuinfo");
    let known = MACHINES
        .iter()
        .find(|(name, _)| cpus.contains(&format!("Modelled Intel {name}\n")));
    known.map(|&(_, file)| file)
}

/// rpmu's lines, and those in which `intel_uncore` differs. Skips the test unless they are known.
pub fn lines() -> (Vec<&'static str>, Vec<&'static str>) {
    model::need();
    let file = file();
    require(file.is_some(), "a machine whose wiring is known");
    let mut lines = file.unwrap().lines().filter(|line| !line.starts_with('#'));
    (
        lines.by_ref().take_while(|line| !line.is_empty()).collect(),
        lines.collect(),
    )
}

/// The dies for which a PMU whose name starts with `prefix`, such as `upi_0`, has a file; each as
/// often as there are such PMUs.
pub fn dies_with_a_file(prefix: &str) -> Vec<usize> {
    let lines = lines()
        .0
        .into_iter()
        .filter(|line| line.starts_with(prefix));
    let files = lines.flat_map(|line| line.split(' ').skip(2).enumerate());
    files
        .filter(|&(_, text)| text != "-")
        .map(|(die, _)| die)
        .collect()
}
