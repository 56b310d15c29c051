// SPDX-License-Identifier: GPL-2.0

//! PMUs in sysfs.

use super::{
    chip::{self, Chip},
    driver,
    event::Options,
    features, model, os,
};
use crate::harness::{note, require};
use perf_event_open_sys::bindings as perf;
use std::path::{Path, PathBuf};

pub const DEVICES: &str = "/sys/bus/event_source/devices";

pub struct Pmu {
    pub name: &'static str,
    pub is_ours: bool,
}

pub fn exists(name: &str) -> bool {
    Path::new(DEVICES).join(name).exists()
}

/// Whether the kernel was told to leave its own driver out.
pub fn is_alone() -> bool {
    os::is_initcall_blacklisted("init_hw_perf_events")
}

pub fn is_drop_in() -> bool {
    is_alone() || driver::had_taken_over()
}

/// Whether rpmu must have the core PMU. With perfmon 6, it cannot beside the built-in driver.
pub fn must_be_ours() -> bool {
    let version = Chip::this().version;
    driver::is_loaded() && version != 0 && (version < 6 || is_drop_in())
}

/// Runs a test on rpmu, and on the kernel's own driver if that is there. With perfmon 6, a boot has
/// only one of the two.
pub fn both<T: PartialEq + std::fmt::Debug>(test: impl Fn(&Pmu) -> T) {
    if Chip::this().version >= 6 {
        test(&Pmu::main());
        return;
    }
    let ours = Pmu::ours();
    // First, so that a test which is wrong about perf fails here.
    let expected = (!is_drop_in()).then(|| test(&Pmu::built_in()));
    note("rpmu:");
    let found = test(&ours);
    if let Some(expected) = expected {
        assert_eq!(found, expected, "rpmu against the built-in driver");
    }
}

/// The names that a driver's core PMUs can have, in the order of a hybrid's kinds.
const MAIN_NAMES: [&str; 4] = ["cpu", "cpu_core", "cpu_atom", "cpu_lowpower"];
const BESIDE_NAMES: [&str; 4] = ["rpmu", "rpmu_core", "rpmu_atom", "rpmu_lowpower"];

/// Runs `test` on the first CPU of each kind of core, with the kind's number. Ends on CPU 0.
pub fn on_each_kind(test: impl Fn(usize)) {
    for (number, cpus) in chip::kinds().iter().enumerate() {
        os::pin(cpus[0]);
        note(Pmu::main().name);
        test(number);
    }
    os::pin(0);
}

impl Pmu {
    fn all(names: [&'static str; 4], is_ours: bool) -> impl Iterator<Item = Self> {
        let names = names.into_iter().filter(|name| exists(name));
        names.map(move |name| Self { name, is_ours })
    }

    /// The one for the CPU that the test is on.
    fn here(names: [&'static str; 4], is_ours: bool) -> Option<Self> {
        Self::all(names, is_ours).find(|pmu| pmu.core_cpus().contains(&os::this_cpu()))
    }

    pub fn find_ours() -> Option<Self> {
        let names = if is_drop_in() {
            MAIN_NAMES
        } else {
            BESIDE_NAMES
        };
        Self::here(names, true).filter(|_| driver::is_loaded())
    }

    pub fn ours() -> Self {
        Self::find_ours().unwrap_or_else(|| {
            require(must_be_ours(), "rpmu loaded, on a CPU that it supports");
            panic!("rpmu has no PMU for CPU {}", os::this_cpu())
        })
    }

    /// For a test of one driver: rpmu, or the built-in one in a boot that has only that.
    pub fn whichever() -> Self {
        if must_be_ours() {
            Self::ours()
        } else {
            Self::main()
        }
    }

    pub fn built_in() -> Self {
        let pmu = Self::here(MAIN_NAMES, false).filter(|_| !is_drop_in());
        require(pmu.is_some(), "the built-in driver");
        pmu.unwrap()
    }

    /// The PMU `cpu`, or a hybrid's like it, whichever driver has it.
    pub fn main() -> Self {
        if is_drop_in() {
            Self::ours()
        } else {
            Self::built_in()
        }
    }

    /// All core PMUs of the same driver.
    pub fn kinds(&self) -> Vec<Self> {
        let is_main = MAIN_NAMES.contains(&self.name);
        Self::all(
            if is_main { MAIN_NAMES } else { BESIDE_NAMES },
            self.is_ours,
        )
        .collect()
    }

    pub fn is_hybrid(&self) -> bool {
        self.path("cpus").exists()
    }

    /// The CPUs that a core PMU counts on.
    pub fn core_cpus(&self) -> Vec<usize> {
        match self.is_hybrid() {
            true => os::expand(&os::read(self.path("cpus"))),
            false => (0..os::cpu_count()).collect(),
        }
    }

    /// A generic event of this PMU.
    pub fn generic(&self, pmu_type: u32, config: u64) -> Options {
        Options::new(
            pmu_type,
            (os::read_number(self.path("type")) << 32) | config,
        )
    }

    pub fn path(&self, file: &str) -> PathBuf {
        [DEVICES, self.name, file].iter().collect()
    }

    pub fn raw(&self, config: u64) -> Options {
        Options::new(os::read_number(self.path("type")) as u32, config)
    }

    /// The bits of a field, lowest first. Those of `config1` count from 64, and of `config2` from 128.
    pub fn field_bits(&self, name: &str) -> Vec<usize> {
        let format = os::read(self.path(&format!("format/{name}")));
        let (word, bits) = format.split_once(':').unwrap();
        let first = 64
            * ["config", "config1", "config2"]
                .iter()
                .position(|&own| own == word)
                .unwrap();
        os::expand(bits)
            .into_iter()
            .map(|bit| first + bit)
            .collect()
    }

    /// Beside the built-in driver, only that has the names beyond the generic ones.
    fn event_file(&self, name: &str) -> Option<PathBuf> {
        let main = match self.name {
            "rpmu" if exists("cpu_core") => "cpu_core".to_owned(),
            name => name.replace("rpmu", "cpu"),
        };
        let files = [self.name, &main].map(|pmu| [DEVICES, pmu, "events", name].iter().collect());
        files.into_iter().find(|file: &PathBuf| file.exists())
    }

    pub fn has_event(&self, name: &str) -> bool {
        self.event_file(name).is_some()
    }

    /// A named event, encoded as the perf tool would.
    pub fn event(&self, name: &str) -> Options {
        let text = os::read(self.event_file(name).expect(name));
        // On a hybrid, the built-in driver pads some with zeros.
        let text = text.split(['\0', '\n']).next().unwrap();
        self.encode(text.split(',').map(|term| {
            let (field, value) = term.split_once('=').unwrap_or((term, "1"));
            let hex = value.strip_prefix("0x");
            (
                field,
                hex.map_or_else(|| value.parse(), |hex| u64::from_str_radix(hex, 16))
                    .unwrap(),
            )
        }))
    }

    pub fn encode<'a>(&self, terms: impl IntoIterator<Item = (&'a str, u64)>) -> Options {
        let mut words = [0; 3];
        for (field, value) in terms {
            for (from, to) in self.field_bits(field).into_iter().enumerate() {
                words[to / 64] |= ((value >> from) & 1) << (to % 64);
            }
        }
        self.raw(words[0]).config1(words[1]).config2(words[2])
    }

    /// Asserts that an event fails to open. rpmu must have written no register by then, and must
    /// give a reason that has `reason` in it.
    #[track_caller]
    pub fn assert_refuses(&self, options: Options, errno: i32, reason: &str) {
        let error = match self.is_ours {
            true => model::without_writes(|| options.error()),
            false => options.error(),
        };
        assert_eq!(error, Some(errno), "config {:#x}", options.attr.config);
        if self.is_ours {
            let given = os::read(self.path("last_refusal"));
            assert!(given.contains(reason), "{given}");
        }
    }

    /// Lets a task that maps an event use `rdpmc`, until the result is dropped.
    pub fn allow_rdpmc(&self) -> Option<os::Undo> {
        require(!is_alone(), "the built-in driver's width of a counter");
        (self.is_ours && !is_drop_in()).then(|| os::set(Self::built_in().path("rdpmc"), "2"))
    }

    /// Runs a client of perf that names no PMU, so that this one serves it. Returns its output and
    /// then its errors.
    pub fn serve(&self, command: &[&str]) -> String {
        require(os::has_program(command[0]), "perf, rr, PAPI or bpftrace");
        if !self.is_ours {
            return os::run(command);
        }
        let stats = driver::Stats::now();
        let prefix: &[_] = if is_drop_in() { &[] } else { &["rpmu", "run"] };
        let output = os::run(&[prefix, command].concat());
        assert!(
            stats.growth(["events"])[0] > 0,
            "rpmu was not asked:\n{output}"
        );
        output
    }

    pub fn instructions(&self) -> Options {
        self.event("instructions")
    }

    /// A group whose last event samples loads with their data source.
    pub fn timed_loads(&self, period: u64) -> Vec<Options> {
        let fields =
            perf::PERF_SAMPLE_ADDR | perf::PERF_SAMPLE_DATA_SRC | perf::PERF_SAMPLE_WEIGHT_STRUCT;
        let companion = features::has_loads_companion().then(|| self.event("mem-loads-aux"));
        let loads = self
            .event("mem-loads")
            .every(period)
            .precise(2)
            .sampling(fields);
        companion.into_iter().chain([loads]).collect()
    }

    /// An event that no fixed counter can take.
    pub fn branches(&self) -> Options {
        self.event("branch-instructions")
    }
}

/// Whether precise events go to AMD's IBS.
pub fn has_ibs() -> bool {
    exists("ibs_op")
}
