// SPDX-License-Identifier: GPL-2.0

//! perf's generic events. They go to the main PMU, unless the upper half of `config` names another.
//!
//! In drop-in mode there is no built-in driver to compare with. So `data/` records what that
//! programs for each event on each machine and the names that it has, and both are held to it.

use crate::support::chip::FIXED_CTR_CTRL;
use crate::support::{model::peek, pmu::is_drop_in, prelude::*};

macro_rules! tables {
    ($($family:literal $model:literal $($name:literal)+,)*) => {
        &[$(($family, $model, &[$(include_str!(concat!("../../data/", $name, ".txt"))),+])),*]
    };
}

const HYGON: u64 = 0x18;

/// A machine's family and model, and the table of each of its kinds of core.
const TABLES: &[(u64, u64, &[&str])] = tables! {
    0x17 0x01 "zen1",
    0x17 0x31 "zen2",
    0x19 0x01 "zen3",
    0x19 0x11 "zen4",
    0x1a 0x02 "zen5",
    0x1a 0x50 "zen5",
    0x18 0x02 "zen1",
    6 0x3f "haswell",
    6 0x4f "broadwell",
    6 0x55 "skx-2s",
    6 0x6a "icx-2s",
    6 0x8f "spr-4s",
    6 0xcf "emr-2s",
    6 0xad "gnr-2s",
    6 0x9c "jsl",
    6 0xbe "adl-n",
    6 0xaf "srf-1s",
    6 0xdd "cwf-1s",
    6 0x97 "adl-core" "adl-atom",
    6 0xb7 "adl-core",
    6 0xaa "mtl-core" "mtl-atom",
    6 0xbd "lnl-core" "lnl-atom",
    6 0xc5 "arl-h-core" "lnl-atom" "mtl-atom",
    6 0xcc "lnl-core" "lnl-atom",
    18 0x01 "nvl-core" "nvl-atom",
    19 0x01 "dmr-2s",
};

/// What the one running event has been given.
fn programmed(chip: &Chip) -> String {
    const EVENT: u64 = 0xf_ff84_ffff;
    let responses = if chip.has_off_module_registers() {
        0x3e0
    } else {
        0x1a6
    };
    match (0..chip.counters)
        .map(|n| peek(chip.select_msr(n)))
        .find(|select| select & crate::support::chip::ENABLE != 0)
    {
        Some(select) if chip.intel && select & EVENT == chip.off_core_codes()[0] => {
            format!("{:#x} {:#x}", select & EVENT, peek(responses))
        }
        Some(select) => format!("{:#x}", select & EVENT),
        None => format!("fixed{}", peek(FIXED_CTR_CTRL).trailing_zeros() / 4),
    }
}

/// A line for each generic event that opens or makes no sense: its type, its config and what it
/// becomes.
fn table(pmu: &Pmu) -> Vec<String> {
    let hardware = (0..10).map(|config| (perf::PERF_TYPE_HARDWARE, config));
    let caches = (0..7).flat_map(|cache| [0, 0x100, 0x200].map(|operation| cache | operation));
    let caches = caches
        .flat_map(|config| [config, config | 0x10000])
        .map(|config| (perf::PERF_TYPE_HW_CACHE, config));
    let line = |(pmu_type, config)| {
        let event = match pmu.generic(pmu_type, config).try_open() {
            Ok(event) => event,
            Err(ENOENT) => return None,
            Err(errno) => return Some(format!("{pmu_type} {config:#x} errno {errno}")),
        };
        event.enable();
        Some(format!(
            "{pmu_type} {config:#x} {}",
            programmed(&Chip::this())
        ))
    };
    // Or the counters would be taken and given back for each.
    let _hold = pmu.generic(perf::PERF_TYPE_HARDWARE, 0).open();
    hardware.chain(caches).filter_map(line).collect()
}

/// A line for each file in `events`, with the `config` or the scale in it.
fn names(pmu: &Pmu) -> Vec<String> {
    let line = |name: String| match name.contains('.') {
        true => format!("{name} {}", os::read(pmu.path(&format!("events/{name}")))),
        false => format!("{name} {:#x}", pmu.event(&name).attr.config),
    };
    // These two are for precise sampling. A hybrid has them even without that.
    let is_counted = |name: &String| name != "mem-loads" && name != "mem-stores";
    os::list(pmu.path("events"))
        .into_iter()
        .filter(is_counted)
        .map(line)
        .collect()
}

/// The table of a kind of core on this machine, and its names.
fn recorded(kind: usize) -> (&'static str, &'static str) {
    model::need();
    let Chip { family, model, .. } = Chip::this();
    let found = TABLES
        .iter()
        .find(|table| (table.0, table.1) == (family.into(), model.into()));
    require(found.is_some(), "a machine with a recorded table");
    parts(found.unwrap().2[kind])
}

fn parts(file: &str) -> (&str, &str) {
    file.trim_end().split_once("\n\n").unwrap_or_default()
}

/// The built-in driver gives Hygon the generic events of a K7.
fn is_taken_for_a_k7(pmu: &Pmu) -> bool {
    !pmu.is_ours && u64::from(Chip::this().family) == HYGON
}

/// What is not as recorded, of every kind, so that one run gives a new machine's files.
#[derive(Default)]
struct Differences(std::cell::RefCell<String>);

impl Differences {
    fn compare(&self, pmu: &Pmu, verb: &str, found: &str, recorded: &str) {
        if found != recorded {
            *self.0.borrow_mut() += &format!("{} {verb}:\n{found}\n\n", pmu.name);
        }
    }

    fn assert_none(self) {
        assert!(self.0.borrow().is_empty(), "{}", self.0.borrow());
    }
}

tests!(
    fn each_driver_programs_what_is_recorded() {
        let differences = Differences::default();
        on_each_kind(|kind| {
            both(|pmu| {
                let (found, recorded) = (table(pmu).join("\n"), recorded(kind).0);
                match is_taken_for_a_k7(pmu) {
                    true => assert_ne!(found, recorded),
                    false => differences.compare(pmu, "programs", &found, recorded),
                }
            });
        });
        differences.assert_none();
    }

    fn the_main_pmu_has_the_names_that_are_recorded() {
        require(
            !is_taken_for_a_k7(&Pmu::main()),
            "a driver that knows this CPU's events",
        );
        let differences = Differences::default();
        on_each_kind(|kind| {
            let pmu = Pmu::main();
            differences.compare(&pmu, "has", &names(&pmu).join("\n"), recorded(kind).1);
        });
        differences.assert_none();
    }

    fn rpmu_programs_what_is_recorded_on_every_amd_model() {
        model::need();
        require(is_drop_in(), "drop-in mode");
        require(!Chip::this().intel, "an AMD CPU");
        const ZEN: u64 = 0x17;
        let _restore = driver::unloaded();
        for &(family, number, recorded) in TABLES.iter().filter(|table| table.0 >= ZEN) {
            let _restore = driver::unloaded();
            model::pose_as(family, number);
            driver::load("").unwrap();
            assert_eq!(
                table(&Pmu::ours()).join("\n"),
                parts(recorded[0]).0,
                "model {number:#x}"
            );
        }
    }

    fn an_unknown_generic_event_gives_the_usual_errno() {
        model::need();
        Pmu::main();
        let lacking = match Chip::this().intel {
            true => perf::PERF_COUNT_HW_STALLED_CYCLES_BACKEND,
            false => perf::PERF_COUNT_HW_BUS_CYCLES,
        };
        for ((pmu_type, config), errno) in [
            ((perf::PERF_TYPE_HARDWARE, 10), EINVAL),
            ((perf::PERF_TYPE_HW_CACHE, 7), EINVAL),
            ((perf::PERF_TYPE_HW_CACHE, 0x300), EINVAL),
            ((perf::PERF_TYPE_HW_CACHE, 0x20000), EINVAL),
            ((perf::PERF_TYPE_HARDWARE, lacking.into()), ENOENT),
            ((perf::PERF_TYPE_HW_CACHE, 0x10200), ENOENT),
        ] {
            let open = || Options::new(pmu_type, config).error();
            // The built-in driver sets its PEBS buffers up before it looks at an event.
            let error = match Pmu::main().is_ours {
                true => model::without_writes(open),
                false => open(),
            };
            assert_eq!(error, Some(errno), "{pmu_type} {config:#x}");
        }
    }

    /// Their `any` and their scale depend on it.
    fn the_names_for_top_down_follow_smt_as_it_is_turned_off_and_on() {
        const SMT: &str = "/sys/devices/system/cpu/smt/control";
        let pmu = Pmu::main();
        require(
            pmu.has_event("topdown-total-slots") && os::read(SMT) == "on",
            "Haswell to Skylake, with SMT",
        );
        let files = || {
            ["", ".scale"]
                .map(|end| os::read(pmu.path(&format!("events/topdown-total-slots{end}"))))
        };
        let assert_files = |has_any, scale| {
            let [terms, found] = files();
            assert_eq!((terms.contains("any="), found.as_str()), (has_any, scale));
        };
        let off = os::set(SMT, "off");
        assert_files(false, "4");
        drop(off);
        assert_files(true, "2");
    }
);
