// SPDX-License-Identifier: GPL-2.0

//! The uncore PMUs' files.

use crate::support::{prelude::*, uncore, wiring};
use std::collections::BTreeMap;

/// A line for each UPI and IIO PMU, with its CPUs and its die files.
fn found() -> Vec<String> {
    let describe = |pmu: Pmu| {
        let start = format!(
            "{} {}",
            &pmu.name["uncore_".len()..],
            os::read(pmu.path("cpumask"))
        );
        (0..8).fold(start, |line, die| {
            format!("{line} {}", pmu.die_file(die).unwrap_or("-".into()))
        })
    };
    let pmus = uncore::all("upi_").into_iter().chain(uncore::all("iio_"));
    pmus.map(|pmu| describe(pmu).trim_end_matches(" -").to_owned())
        .collect()
}

/// Every file that [`found`] does not show, byte for byte.
fn other_files() -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for pmu in uncore::all("") {
        let mut names = vec!["alias".to_owned()];
        names.extend(pmu.name.contains("free").then(|| "cpumask".to_owned()));
        for directory in ["format", "events"]
            .into_iter()
            .filter(|name| pmu.path(name).exists())
        {
            names.extend(
                os::list(pmu.path(directory))
                    .iter()
                    .map(|name| format!("{directory}/{name}")),
            );
        }
        for name in names {
            let text = std::fs::read_to_string(pmu.path(&name)).unwrap_or_default();
            files.insert(format!("{}/{name}", pmu.name), text.trim_end().to_owned());
        }
    }
    files
}

fn last_dies_cpus() -> Vec<usize> {
    let count = os::cpu_count();
    let per_die = os::expand(&os::read(
        "/sys/devices/system/cpu/cpu0/topology/die_cpus_list",
    ))
    .len();
    require(count > per_die, "two sockets");
    (count - per_die..count).collect()
}

tests!(
    /// This comes first, so that under `maxcpus=` it meets a die that has never been online.
    fn a_die_that_is_offline_at_load_is_right_or_absent_and_then_appears() {
        uncore::need();
        let ((expected, _), cpus) = (wiring::lines(), last_dies_cpus());
        let away: Vec<_> = cpus.iter().map(|&cpu| os::offline(cpu)).collect();
        let _loaded = driver::reloaded("");
        for (found, expected) in found().iter().zip(&expected) {
            let mut files = found.split(' ').zip(expected.split(' ')).skip(2);
            assert!(
                files.all(|(found, expected)| found == expected || found == "-"),
                "{found}"
            );
        }
        for pmu in uncore::all("") {
            assert!(!pmu.cpus().contains(&cpus[0]), "{}", pmu.name);
        }
        let stack = uncore::first_stack();
        assert_eq!(stack.traffic(1, 0).all_on(cpus[0]).error(), Some(ENODEV));

        drop(away);
        assert_eq!(found(), expected);
        let _still = uncore::still();
        let bus = stack.die_file(uncore::die_of(cpus[0])).unwrap();
        let count = stack
            .traffic(0x83, 4)
            .all_on(cpus[0])
            .open()
            .measure(|| uncore::flow(1.0));
        assert_eq!(
            4 * count,
            uncore::port_rate(&bus, 0..uncore::ports_per_stack(), Flow::InboundRead)
        );
    }

    fn the_files_are_right_and_as_intel_uncore_has_them_except_where_that_is_wrong() {
        uncore::need();
        let (expected, differences) = wiring::lines();
        let (ours, theirs) = uncore::with_each_driver(|| (found(), other_files()));
        assert_eq!(ours.0, expected);
        let differing: Vec<_> = theirs
            .0
            .iter()
            .filter(|line| !ours.0.contains(line))
            .collect();
        assert_eq!(differing, differences);
        // It has only three of Cooper Lake's links.
        let is_shared =
            |path: &String| uncore::generation() != uncore::SKX || path.as_str() < "uncore_upi_3";
        assert!(ours
            .1
            .clone()
            .into_iter()
            .filter(|(path, _)| is_shared(path))
            .eq(theirs.1));
        assert!(ours.1.len() > 200);
    }

    fn no_stack_has_a_bus_where_their_numbering_is_in_doubt() {
        let _still = uncore::still();
        let variants: &[fn()] = match uncore::generation() {
            // A CAPID4 that no known die has.
            uncore::SPR if Chip::this().model == uncore::SPR => &[|| {
                _ = model::ask(
                    Op::SetConfig,
                    &[
                        uncore::config_offset(&uncore::functions("325b")[0]) + 0x94,
                        2 << 6,
                    ],
                )
            }],
            // Granite Rapids-D and Clearwater Forest.
            uncore::GNR => &[|| model::pose_as(6, 0xae), || model::pose_as(6, 0xdd)],
            _ => return require(false, "Sapphire Rapids or Granite Rapids"),
        };
        let (stacks, _restore) = (uncore::all("iio_").len(), driver::unloaded());
        for pose in variants {
            let _restore = driver::unloaded();
            pose();
            driver::load("").unwrap();
            assert_eq!(uncore::all("iio_").len(), stacks);
            assert!(uncore::all("iio_")
                .iter()
                .all(|pmu| pmu.die_file(0).is_none()));
            let link = uncore::first("upi_");
            assert_eq!(link.data_on(0).measure(|| uncore::flow(1.0)), link.flits(0));
            model::ask(Op::RestoreUncore, &[]);
            model::ask(Op::StopTraffic, &[1]);
        }
    }
);
