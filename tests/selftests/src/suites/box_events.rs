// SPDX-License-Identifier: GPL-2.0

//! The uncore's events: those that perf publishes, and the counters that each can use.

use crate::support::uncore::{self, GNR};
use crate::support::{command, prelude::*};
use std::collections::{BTreeMap, BTreeSet};

/// How many uncore events perf 7.3 has for each model, whether or not a PMU is there for them.
const PUBLISHED: [(u32, u32, usize); 6] = [
    (0x55, 4, 3312),
    (0x6a, 6, 3978),
    (0x8f, 8, 2282),
    (0xcf, 2, 2296),
    (0xad, 1, 848),
    (0xaf, 3, 776),
];

/// How many events one `perf stat` gets.
const BATCH: usize = 250;

/// The names in perf's tables for the PMUs that are there. Those from sysfs have a slash. Without
/// `-v`, perf looks only at the first PMU of each type of box.
fn listed() -> BTreeSet<String> {
    let list = os::run(&["perf", "list", "-v", "--deprecated", "--raw-dump", "pmu"]);
    list.split_whitespace()
        .filter(|name| !name.contains('/'))
        .map(str::to_owned)
        .collect()
}

/// Those of `names` that `perf stat` opens on each box of socket 0.
fn open(names: &[&str]) -> BTreeSet<String> {
    os::renew_time_limit();
    let mut perf = std::process::Command::new("perf");
    let output = perf
        .args([
            "stat",
            "--delay=-1",
            "-C0",
            "-x;",
            "-e",
            &names.join(","),
            "true",
        ])
        .output()
        .unwrap();
    // One that cannot be parsed stops them all.
    if !output.status.success() && names.len() > 1 {
        let (first, second) = names.split_at(names.len() / 2);
        return &open(first) | &open(second);
    }
    let text = String::from_utf8(output.stderr).unwrap();
    let rows: Vec<Vec<_>> = text.lines().map(|line| line.split(';').collect()).collect();
    let opens = |name: &str| {
        let mut own = rows
            .iter()
            .filter(|row| row.get(2) == Some(&name))
            .peekable();
        own.peek().is_some() && own.all(|row| row[0] != "<not supported>")
    };
    names
        .iter()
        .filter(|name| opens(name))
        .map(|&name| name.to_owned())
        .collect()
}

/// For a PMU of each type of box and each event code, how many such events a group can have.
fn group_sizes() -> BTreeMap<(&'static str, u64), usize> {
    let mut sizes = BTreeMap::new();
    for pmu in uncore::one_of_each()
        .iter()
        .filter(|pmu| !pmu.is_free_running())
    {
        let cpu = pmu.cpus()[0];
        for code in 0..=0xff {
            let options = pmu.raw(code).and_kernel().all_on(cpu);
            let mut group = Vec::from_iter(options.try_open());
            while let Some(Ok(member)) = group
                .first()
                .map(|leader| options.beside(leader).try_open())
            {
                group.push(member);
            }
            let box_type = if pmu.box_type() == "type" {
                "ubox"
            } else {
                pmu.box_type()
            };
            sizes.insert((box_type, code), group.len());
        }
    }
    sizes
}

tests!(
    fn perfs_events_open() {
        uncore::need();
        model::need();
        command::need("perf");
        let chip = Chip::this();
        let published = PUBLISHED
            .iter()
            .find(|row| (row.0, row.1) == (chip.model, chip.stepping));
        let has_every_box = || {
            !uncore::all("upi_").is_empty()
                && match uncore::generation() {
                    uncore::SPR => !uncore::all("hbm_").is_empty(),
                    GNR => !uncore::all("cxlcm_").is_empty(),
                    _ => true,
                }
        };
        require(
            published.is_some(),
            "a CPU for which the number of events is known",
        );
        let published = published.unwrap().2;

        let of_cores = {
            let _restore = driver::unloaded();
            listed()
        };
        let ((known, _), (theirs, has_every_box)) =
            uncore::with_each_driver(|| (&listed() - &of_cores, has_every_box()));
        require(has_every_box, "a machine with every type of box");
        let names: Vec<_> = known.iter().map(String::as_str).collect();
        let ours: BTreeSet<_> = names.chunks(BATCH).flat_map(open).collect();
        let refused = &known - &ours;
        note(format!(
            "figure: of {published}, {} open on rpmu, and intel_uncore has a PMU for {}; refused: {refused:?}",
            ours.len(),
            theirs.len()
        ));
        assert!(known.is_superset(&theirs));
        assert!((published * 99..=published * 100).contains(&(ours.len() * 100)));
    }

    fn each_event_has_the_counters_that_intel_uncore_gives_it() {
        uncore::need();
        let (ours, theirs) = uncore::with_each_driver(group_sizes);
        let differing: Vec<_> = ours
            .iter()
            .filter(|&(key, size)| theirs[key] != *size)
            .collect();
        let cache = if uncore::generation() == uncore::DMR {
            "cbo"
        } else {
            "cha"
        };
        let expected: &[_] = match uncore::generation() {
            // It lacks the UBOX's fixed counter, and takes its code for an ordinary event.
            uncore::SPR => &[(&("ubox", 0xff), &1)],
            // It does not know that Intel's list limits these.
            GNR => &[(&("iio", 0x84), &2), (&("iio", 0xc1), &2)],
            _ => &[],
        };
        assert_eq!(differing, expected);
        assert_eq!(
            [
                ours[&(cache, 0x36)],
                ours[&(cache, 0x35)],
                ours[&("imc", 0xff)]
            ],
            [1, 4, 1]
        );
    }
);
