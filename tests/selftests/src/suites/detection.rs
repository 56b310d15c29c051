// SPDX-License-Identifier: GPL-2.0

//! Real CPUs, and what hypervisors make of them: the model poses as each, and rpmu is loaded on it.
//!
//! It does so in drop-in mode, since the built-in driver has seen the true one.

use crate::support::{event::group, pmu::is_drop_in, prelude::*};

const WORK: u64 = 1_000_000;
const SLACK: u64 = 2000;

/// A line of `data/cpus.txt`.
struct Description {
    cpu: &'static str,
    pmu: &'static str,
    name: &'static str,
    version: u64,
    general: u64,
    fixed: u64,
    registers: &'static str,
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text, 16).expect(text)
}

impl Description {
    fn parse(line: &'static str) -> Self {
        let [cpu, pmu, counters, registers] = line.split(" | ").collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let ((pmu, name), counters) = (pmu.split_once(' ').unwrap(), counters.split(' '));
        let [version, general, fixed] = counters.map(hex).collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        Self {
            cpu,
            pmu,
            name,
            version,
            general,
            fixed,
            registers,
        }
    }

    fn is_intel(&self) -> bool {
        !self.registers.contains("80000001")
    }

    /// Makes the CPU that the test is on such a core.
    fn impose(&self) {
        let set = |leaf, register, value| model::ask(Op::SetOwnCpuid, &[leaf, register, value]);
        model::ask(
            Op::SetOwnCounters,
            &[self.version, self.general | (self.fixed << 32)],
        );
        if self.is_intel() {
            // The flag for leaf 0x23. Without it, the leaf has the model's own counters.
            set(
                (1 << 32) | 7,
                0,
                u64::from(self.registers.contains(" 23.")) << 8,
            );
        }
        if self.name == "hygon" {
            for (register, text) in [(1, b"Hygo"), (3, b"nGen"), (2, b"uine")] {
                set(0, register, u32::from_le_bytes(*text).into());
            }
        }
        for (place, value) in self
            .registers
            .split(' ')
            .map(|term| term.split_once('=').unwrap())
        {
            let (leaf, register) = place.rsplit_once('.').unwrap();
            let (leaf, subleaf) = leaf.split_once('.').unwrap_or((leaf, "0"));
            set(
                (hex(subleaf) << 32) | hex(leaf),
                hex(register) - 0xa,
                hex(value),
            );
        }
    }

    /// Asserts that rpmu has exactly its counters, and that all of them count and sample.
    fn assert_is_driven(&self) {
        let pmu = Pmu::ours();
        assert_eq!(
            (pmu.name, &*os::read(pmu.path("caps/pmu_name"))),
            (self.pmu, self.name)
        );
        let fixed = (0..16)
            .rev()
            .filter(|number| (self.fixed >> number) & 1 != 0);
        let fixed = fixed.map(|number| pmu.raw(crate::support::chip::fixed_code(number)));
        let general = vec![pmu.branches().every(WORK); self.general.count_ones() as usize];
        let events = group(fixed.chain(general));
        assert_eq!(pmu.instructions().beside(&events[0]).error(), Some(EINVAL));

        let (fixed, general) = events.split_at(self.fixed.count_ones() as usize);
        let rings: Vec<_> = general.iter().map(Event::map).collect();
        events[0].during(|| spin(7 * WORK));
        assert!(fixed.iter().all(|event| event.count() > WORK));
        for (event, mut ring) in general.iter().zip(rings) {
            assert_near!(event.count(), 7 * WORK / 2, SLACK);
            assert_eq!(ring.periods(), [WORK; 3]);
        }
    }
}

/// Loads rpmu on a machine of these kinds of core, and runs `test` with it loaded.
fn on_machine(kinds: &[Description], test: impl FnOnce()) {
    rerun_if_stalled();
    note(kinds[0].cpu);
    let (_restore, cpus) = (driver::unloaded(), os::cpu_count());
    let first_cpu = |kind| kind * cpus / kinds.len();
    for cpu in 0..cpus {
        os::pin(cpu);
        kinds[cpu * kinds.len() / cpus].impose();
    }
    driver::load("").unwrap();
    for (number, kind) in kinds.iter().enumerate().rev() {
        os::pin(first_cpu(number));
        kind.assert_is_driven();
    }
    test();
}

fn need_a_guest_for(intel: bool) {
    model::need();
    require(is_drop_in(), "drop-in mode");
    require(Chip::this().intel == intel, "the other vendor's CPU");
    require(
        !intel || chip::kinds().len() == 2 && Chip::this().version >= 6,
        "two kinds of core, with perfmon 6",
    );
}

/// Takes each of one vendor's CPUs through detection, and returns how many there are.
fn detect_all(intel: bool) -> usize {
    need_a_guest_for(intel);
    let _restore = driver::unloaded();
    let lines = include_str!("../../data/cpus.txt")
        .lines()
        .filter(|line| !line.starts_with('#'));
    let cores: Vec<_> = lines
        .map(Description::parse)
        .filter(|core| core.is_intel() == intel)
        .collect();
    let detect = |kinds: &[Description]| {
        on_machine(kinds, || {
            let details = super::doctor::details();
            let (general, fixed) = (kinds[0].general.count_ones(), kinds[0].fixed.count_ones());
            assert!(details["cpu"].contains("is supported"), "{details:?}");
            assert!(
                details["counters"].starts_with(&format!("{general} general and {fixed} fixed")),
                "{details:?}"
            );
        })
    };
    cores
        .chunk_by(|one, other| one.cpu == other.cpu)
        .map(detect)
        .count()
}

tests!(
    fn twenty_intel_cpus_load_count_and_sample() {
        assert_eq!(detect_all(true), 20);
    }

    fn twelve_amd_and_hygon_cpus_load_count_and_sample() {
        assert_eq!(detect_all(false), 12);
    }

    fn an_intel_guest_uses_what_it_is_given() {
        need_a_guest_for(true);
        let _restore = driver::unloaded();
        let guest = |line, absent: &[&str]| {
            on_machine(&[Description::parse(line)], || {
                let pmu = Pmu::ours();
                let all = ["cpu-cycles", "cache-misses", "ref-cycles", "slots"];
                let missing: Vec<_> = all
                    .into_iter()
                    .filter(|name| !pmu.has_event(name))
                    .collect();
                assert_eq!(missing, absent);
                assert!(pmu
                    .serve(&["perf", "stat", "true"])
                    .contains("instructions"));
                assert!(pmu.event("cpu-cycles").open().measure(|| spin(WORK)) > WORK);
            })
        };
        guest(
            "two counters and no fixed one | cpu sapphire_rapids | 2 3 0 | \
             1.a=806f8 1.c=fffa7203 7.d=0 a.a=7300202 a.b=1c a.c=0 a.d=0 1a.a=0",
            &["cache-misses", "ref-cycles", "slots"],
        );
        guest(
            "no event for reference cycles, but their counter | cpu sapphire_rapids | 2 ff 7 | \
             1.a=806f8 1.c=fffa7203 7.d=0 a.a=7300802 a.b=4 a.c=0 a.d=603 1a.a=0",
            &["slots"],
        );
        guest(
            "a newer model, and gaps in both masks | cpu unlisted | 6 3cd 55 | \
             1.a=470ff0 1.c=fffa7203 7.d=0 a.a=d300106 a.b=0 a.c=1 a.d=8601 1a.a=0 \
             23.a=3 23.1.a=3cd 23.1.b=55",
            &["slots"],
        );
    }

    fn an_amd_guest_uses_the_four_old_counters_whatever_model_it_is_shown() {
        need_a_guest_for(false);
        let _restore = driver::unloaded();
        for line in [
            "EPYC | cpu zen4 | 1 f 0 | 1.a=a10f11 1.c=fed83203 80000001.c=3f7",
            "QEMU's own | cpu unlisted | 1 f 0 | 1.a=60fb1 1.c=fed83203 80000001.c=3f7",
        ] {
            on_machine(&[Description::parse(line)], || {
                assert_eq!(
                    super::doctor::details()["counters"],
                    "4 general and 0 fixed, in a virtual machine"
                );
            });
        }
    }
);
