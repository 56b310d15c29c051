// SPDX-License-Identifier: GPL-2.0

//! perf's generic events. They go to the main PMU, unless the upper half of `config` names another.
//!
//! In drop-in mode there is no built-in driver to compare with. So `data/` records what that
//! programs for each event on each machine and the names that it has, and both are held to it.

use crate::support::chip::FIXED_CTR_CTRL;
use crate::support::{pmu::is_drop_in, prelude::*};

/// A machine's family and model, and its table.
const TABLES: [(u64, u64, &str); 10] = [
    (0x17, 0x01, include_str!("../../data/zen1.txt")),
    (0x17, 0x31, include_str!("../../data/zen2.txt")),
    (0x19, 0x01, include_str!("../../data/zen3.txt")),
    (0x19, 0x11, include_str!("../../data/zen4.txt")),
    (0x1a, 0x02, include_str!("../../data/zen5.txt")),
    (6, 0x3f, include_str!("../../data/haswell.txt")),
    (6, 0x4f, include_str!("../../data/broadwell.txt")),
    (6, 0x55, include_str!("../../data/skx-2s.txt")),
    (6, 0x6a, include_str!("../../data/icx-2s.txt")),
    (6, 0x8f, include_str!("../../data/spr-4s.txt")),
];

/// What the one running event has been given.
fn programmed(chip: &Chip) -> String {
    const EVENT: u64 = 0xf_ff84_ffff;
    const OFFCORE_RSP_0: u64 = 0x1a6;
    let peek = |msr| model::ask(Op::Peek, &[0, msr]);
    match (0..chip.counters)
        .map(|n| peek(chip.select_msr(n)))
        .find(|select| select & crate::support::chip::ENABLE != 0)
    {
        Some(select) if chip.intel && select & EVENT == chip.off_core_codes()[0] => {
            format!("{:#x} {:#x}", select & EVENT, peek(OFFCORE_RSP_0))
        }
        Some(select) => format!("{:#x}", select & EVENT),
        None => format!("fixed{}", peek(FIXED_CTR_CTRL).trailing_zeros() / 4),
    }
}

/// A line for each generic event that opens or makes no sense: its type, its config and what it
/// becomes.
fn table(pmu: &Pmu) -> Vec<String> {
    let pmu = u64::from(pmu.raw(0).attr.type_) << perf::PERF_PMU_TYPE_SHIFT;
    let hardware = (0..10).map(|config| (perf::PERF_TYPE_HARDWARE, config));
    let caches = (0..7).flat_map(|cache| [0, 0x100, 0x200].map(|operation| cache | operation));
    let caches = caches
        .flat_map(|config| [config, config | 0x10000])
        .map(|config| (perf::PERF_TYPE_HW_CACHE, config));
    let line = |(kind, config)| {
        let event = match Options::new(kind, config | pmu).try_open() {
            Ok(event) => event,
            Err(ENOENT) => return None,
            Err(errno) => return Some(format!("{kind} {config:#x} errno {errno}")),
        };
        event.enable();
        Some(format!("{kind} {config:#x} {}", programmed(&Chip::this())))
    };
    // Or the counters would be taken and given back for each.
    let _hold = Options::new(perf::PERF_TYPE_HARDWARE, pmu).open();
    hardware.chain(caches).filter_map(line).collect()
}

/// A line for each file in `events`, with the `config` or the scale in it.
fn names(pmu: &Pmu) -> Vec<String> {
    let line = |name: String| match name.contains('.') {
        true => format!("{name} {}", os::read(pmu.path(&format!("events/{name}")))),
        false => format!("{name} {:#x}", pmu.event(&name).attr.config),
    };
    os::list(pmu.path("events")).into_iter().map(line).collect()
}

/// This machine's table, and its names.
fn recorded() -> (&'static str, &'static str) {
    model::need();
    let Chip { family, model, .. } = Chip::this();
    let found = TABLES
        .iter()
        .find(|table| (table.0, table.1) == (family.into(), model.into()));
    require(found.is_some(), "a machine with a recorded table");
    parts(found.unwrap().2)
}

fn parts(file: &str) -> (&str, &str) {
    file.trim_end().split_once("\n\n").unwrap_or_default()
}

tests!(
    fn each_driver_programs_what_is_recorded() {
        let (recorded, _) = recorded();
        both(|pmu| {
            let found = table(pmu).join("\n");
            assert!(found == recorded, "it programs:\n{found}");
        });
    }

    fn the_main_pmu_has_the_names_that_are_recorded() {
        let (_, recorded) = recorded();
        let found = names(&Pmu::main()).join("\n");
        assert!(found == recorded, "it has:\n{found}");
    }

    fn so_does_rpmu_on_every_amd_model() {
        model::need();
        require(is_drop_in(), "drop-in mode");
        require(!Chip::this().intel, "an AMD CPU");
        for (family, number, recorded) in TABLES.into_iter().filter(|table| table.0 != 6) {
            let _restore = driver::unloaded();
            model::pose_as(family, number);
            driver::load("").unwrap();
            assert_eq!(
                table(&Pmu::ours()).join("\n"),
                parts(recorded).0,
                "model {number:#x}"
            );
        }
    }

    fn an_unknown_generic_event_gives_the_usual_errno() {
        model::need();
        Pmu::ours();
        let lacking = match Chip::this().intel {
            true => perf::PERF_COUNT_HW_STALLED_CYCLES_BACKEND,
            false => perf::PERF_COUNT_HW_BUS_CYCLES,
        };
        for ((kind, config), errno) in [
            ((perf::PERF_TYPE_HARDWARE, 10), EINVAL),
            ((perf::PERF_TYPE_HW_CACHE, 7), EINVAL),
            ((perf::PERF_TYPE_HW_CACHE, 0x300), EINVAL),
            ((perf::PERF_TYPE_HW_CACHE, 0x20000), EINVAL),
            ((perf::PERF_TYPE_HARDWARE, lacking.into()), ENOENT),
            ((perf::PERF_TYPE_HW_CACHE, 0x10200), ENOENT),
        ] {
            let error = model::without_writes(|| Options::new(kind, config).error());
            assert_eq!(error, Some(errno), "{kind} {config:#x}");
        }
    }
);
