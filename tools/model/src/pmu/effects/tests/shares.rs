// SPDX-License-Identifier: GPL-2.0

//! Works out perf's own formulas, from the stock kernel's source, for programs that do one thing badly.

use super::formula::Formula;
use crate::activity::{Activity, Category, Signal};
use crate::effect::Effect;
use crate::machine::{shipped, Machine};
use crate::pmu::{effects::slots, select, Pmu};
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

type Entry = HashMap<String, String>;

/// A machine, and perf's directory for it.
const LISTS: [(&str, &str); 24] = [
    ("haswell", "haswell"),
    ("broadwell", "broadwell"),
    ("cfl", "skylake"),
    ("skx-2s", "skylakex"),
    ("skx-8s", "cascadelakex"),
    ("icx-2s", "icelakex"),
    ("spr-4s", "sapphirerapids"),
    ("emr-2s", "emeraldrapids"),
    ("gnr-2s", "graniterapids"),
    ("srf-1s", "sierraforest"),
    ("cwf-1s", "clearwaterforest"),
    ("jsl", "elkhartlake"),
    ("adl-n", "alderlaken"),
    ("adl", "alderlake"),
    ("mtl", "meteorlake"),
    ("lnl", "lunarlake"),
    ("arl-h", "arrowlake"),
    ("ptl", "pantherlake"),
    ("zen1", "amdzen1"),
    ("zen2", "amdzen2"),
    ("zen3", "amdzen3"),
    ("zen4", "amdzen4"),
    ("zen5", "amdzen5"),
    ("zen6", "amdzen6"),
];

/// In the order of the categories.
const METRICS_EVENTS: [&str; 8] = [
    "retiring",
    "bad-spec",
    "fe-bound",
    "be-bound",
    "heavy-ops",
    "br-mispredict",
    "fetch-lat",
    "mem-bound",
];

/// The shares that the manual leads to. None may be 0 / 0.
const MAIN: [&str; 8] = [
    "retiring",
    "bad_speculation",
    "frontend_bound",
    "backend_bound",
    "memory_bound",
    "core_bound",
    "dram_bound",
    "heavy_operations",
];

fn lists() -> PathBuf {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/kernel");
    let output = std::process::Command::new(script)
        .arg("stock")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    Path::new(String::from_utf8(output.stdout).unwrap().trim())
        .join("build/source/tools/perf/pmu-events/arch/x86")
}

/// The fields that are text. A file that is no list has none.
fn entries(path: PathBuf) -> Vec<Entry> {
    let file: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let entry = |own: &serde_json::Value| {
        let fields = own.as_object().unwrap().iter();
        fields
            .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())))
            .collect()
    };
    file.as_array().into_iter().flatten().map(entry).collect()
}

/// Each has a little of everything, and most of them one thing nearly all the time.
fn programs() -> Vec<Activity> {
    const MILLION: u64 = 1_000_000;
    let mut plain = Activity {
        branches: MILLION,
        conditional: MILLION,
        loads: MILLION,
        stores: MILLION,
        ..Activity::plain(6 * MILLION)
    };
    plain.outcomes.served[..3].fill([MILLION - 60, 10, 10, 10, 10, 10, 10]);
    plain.outcomes.mispredicted = [100, 10, 10];
    let mut all = vec![plain; 20];
    for (n, program) in all[..18].iter_mut().enumerate() {
        let served = &mut program.outcomes.served[n / 6];
        served[0] -= 900_000;
        served[1 + n % 6] += 900_000;
    }
    all[18].outcomes.mispredicted[0] = MILLION / 2;
    for program in &mut all {
        program.cycles = Effect::cycles().total(program.instructions, &program.outcomes);
    }
    all
}

fn number(text: &str) -> u64 {
    let text = text.split(',').next().unwrap();
    text.strip_prefix("0x")
        .map_or(text.parse(), |hex| u64::from_str_radix(hex, 16))
        .unwrap()
}

struct Core<'a> {
    machine: &'a Machine,
    pmu: RefCell<Pmu>,
    /// Events and metrics, by their names in lower case.
    entries: HashMap<String, &'a Entry>,
}

impl Core<'_> {
    /// Of a name and perhaps terms, such as `a.b,cmask=1`.
    fn signal(&self, text: &str) -> Option<Signal> {
        let (mut terms, mut pmu) = (text.split(','), self.pmu.borrow_mut());
        let name = terms.next()?;
        if let Some(category) = METRICS_EVENTS
            .iter()
            .position(|own| name.strip_prefix("topdown-") == Some(own))
        {
            return Some(Signal::Effect(slots(Category::ALL[category], pmu.width())));
        }
        let (entry, terms) = (self.entries.get(name)?, Vec::from_iter(terms));
        let field = |key: &str, term: &str| {
            let given = terms.iter().find_map(|own| own.strip_prefix(term));
            let given = given.map(|rest| rest.strip_prefix('=').unwrap_or("1"));
            given
                .or(entry.get(key).map(String::as_str))
                .map_or(0, number)
        };
        let (event, umask) = (field("EventCode", "event"), field("UMask", "umask"));
        let code = match (event, umask) {
            (0, 1..=7) => crate::pmu::intel::FIXED_CODES[umask as usize - 1],
            _ => {
                (event & 0xff) | ((event >> 8) << 32) | ((umask & 0xff) << 8) | ((umask >> 8) << 40)
            }
        };
        let flags = [
            ("EdgeDetect", "edge", 18),
            ("AnyThread", "any", 21),
            ("Invert", "inv", 23),
            ("CounterMask", "cmask", 24),
        ];
        let flags: u64 = flags
            .iter()
            .map(|(key, term, shift)| field(key, term) << shift)
            .sum();
        pmu.extra
            .iter_mut()
            .for_each(|own| own.value = field("MSRValue", "offcore_rsp"));
        pmu.selects
            .fill(code | flags | select::ENABLE | select::USER | select::KERNEL);
        let mut on_each = (0..8).filter_map(|counter| Some(pmu.wiring(counter)?.signal));
        Some(
            on_each
                .find(|&own| own != Signal::Nothing)
                .unwrap_or(Signal::Nothing),
        )
    }

    /// `None` for what needs more than the core's counters.
    fn value(&self, word: &str, program: &Activity) -> Option<f64> {
        let word = word.to_lowercase();
        match &*word {
            "#smt_on" => return Some(self.machine.cpu.smt.into()),
            "#core_wide" | "#has_pmem" => return Some(0.0),
            "tma_info_system_core_frequency" => return Some(3.0),
            // The retire latency of an event, which the model gives as 7.
            _ if word.ends_with(":r") || word.ends_with("@r") => return Some(7.0),
            _ => {}
        }
        if let Some(text) = self
            .entries
            .get(&word)
            .and_then(|entry| entry.get("MetricExpr"))
        {
            return Formula::evaluate(text, &|word| self.value(word, program));
        }
        let event = match Vec::from_iter(word.split('@'))[..] {
            [event] => event.to_owned(),
            [pmu, event, _] if pmu.starts_with("cpu") && !pmu.contains('.') => event.to_owned(),
            [event, terms, _] => format!("{event},{terms}"),
            _ => return None,
        };
        Some(self.signal(&event)?.total(program, self.machine.clock()) as f64)
    }
}

#[test]
fn every_share_that_perf_publishes_is_from_0_to_100_percent() {
    let (lists, programs, mut checked, mut wrong) = (lists(), programs(), 0, Vec::new());
    for (name, directory) in LISTS {
        let files = std::fs::read_dir(lists.join(directory))
            .unwrap()
            .map(|own| own.unwrap().path());
        let files = files.filter(|path| {
            !path
                .file_name()
                .unwrap()
                .to_string_lossy()
                .starts_with("uncore")
        });
        let (all, machine) = (Vec::from_iter(files.flat_map(entries)), shipped(name));
        for (cpu, unit) in [(0, "cpu_core"), (2, "cpu_atom")]
            .into_iter()
            .take(1 + usize::from(machine.kind_of(0).is_some()))
        {
            let own = all
                .iter()
                .filter(|entry| entry.get("Unit").is_none_or(|own| own == unit));
            let named = own.filter_map(|entry| {
                Some((
                    entry
                        .get("EventName")
                        .or(entry.get("MetricName"))?
                        .to_lowercase(),
                    entry,
                ))
            });
            let pmu = Pmu {
                is_synthetic: false,
                ..Pmu::new(&machine, cpu).unwrap()
            };
            let core = Core {
                machine: &machine,
                pmu: pmu.into(),
                entries: named.collect(),
            };
            for (metric, entry) in &core.entries {
                let scale = entry
                    .get("ScaleUnit")
                    .and_then(|unit| unit.split_once('%')?.0.parse().ok());
                let Some(scale) = scale.or(metric.starts_with("tma_bottleneck").then_some(1.0))
                else {
                    continue;
                };
                let shares = programs
                    .iter()
                    .map(|program| Some(scale * core.value(metric, program)?));
                let may_be_undefined = !MAIN.contains(&metric.trim_start_matches("tma_"));
                let Some(shares) = shares.collect::<Option<Vec<f64>>>() else {
                    assert!(
                        may_be_undefined,
                        "{name} {unit} {metric} has an unknown word"
                    );
                    continue;
                };
                let is_right = |share: &f64| {
                    (-0.05..100.05).contains(share) || share.is_nan() && may_be_undefined
                };
                wrong.extend(
                    shares
                        .iter()
                        .find(|own| !is_right(own))
                        .map(|share| format!("{name} {unit} {metric}: {share}")),
                );
                checked += 1;
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
    // Linux 7.3 has 1,701. The other shares need the uncore, MSRs or transactions.
    assert!(checked > 1600, "{checked}");
}
