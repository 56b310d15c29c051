// SPDX-License-Identifier: GPL-2.0

//! perf's generic events, which go to whichever driver has the main PMU.
//!
//! The two drivers cannot have it in the same boot. So `data/` records what the built-in driver
//! programs for each event on each machine, and both are held to that.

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

/// Intel's off-core response events, which need an extra register.
const OFF_CORE: [&str; 2] = [" 0x1b7", " 0x12a"];

/// What the one running event has been given.
fn programmed(chip: &Chip) -> String {
    const EVENT: u64 = 0xf_ff84_ffff;
    let peek = |msr| model::ask(Op::Peek, &[0, msr]);
    match (0..chip.counters)
        .map(|n| peek(chip.select_msr(n)))
        .find(|select| select & crate::support::chip::ENABLE != 0)
    {
        Some(select) => format!("{:#x}", select & EVENT),
        None => format!("fixed{}", peek(FIXED_CTR_CTRL).trailing_zeros() / 4),
    }
}

/// A line for each generic event that opens: its type, its config and what it becomes.
fn table() -> Vec<String> {
    let hardware = (0..10).map(|config| (perf::PERF_TYPE_HARDWARE, config));
    let caches = (0..7).flat_map(|cache| [0, 0x100, 0x200].map(|operation| cache | operation));
    let caches = caches
        .flat_map(|config| [config, config | 0x10000])
        .map(|config| (perf::PERF_TYPE_HW_CACHE, config));
    let line = |(kind, config)| {
        let event = Options::new(kind, config).try_open().ok()?;
        event.enable();
        Some(format!("{kind} {config:#x} {}", programmed(&Chip::this())))
    };
    // Or the counters would be taken and given back for each.
    let _hold = Options::new(perf::PERF_TYPE_HARDWARE, 0).open();
    hardware.chain(caches).filter_map(line).collect()
}

tests!(
    fn the_built_in_driver_programs_what_is_recorded() {
        model::need();
        Pmu::built_in();
        let Chip { family, model, .. } = Chip::this();
        let recorded = TABLES
            .iter()
            .find(|table| (table.0, table.1) == (family.into(), model.into()));
        require(recorded.is_some(), "a machine with a recorded table");
        let found = table().join("\n");
        assert!(
            found == recorded.unwrap().2.trim_end(),
            "it programs:\n{found}"
        );
    }

    fn so_does_rpmu_on_every_model_of_this_vendor() {
        model::need();
        require(is_drop_in(), "drop-in mode");
        let intel = Chip::this().intel;
        for (family, number, recorded) in TABLES.into_iter().filter(|table| (table.0 == 6) == intel)
        {
            let _restore = driver::unloaded();
            model::pose_as(family, number);
            driver::load("").unwrap();
            let expected = recorded
                .lines()
                .filter(|line| !OFF_CORE.iter().any(|code| line.ends_with(code)));
            assert_eq!(table(), expected.collect::<Vec<_>>(), "model {number:#x}");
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
