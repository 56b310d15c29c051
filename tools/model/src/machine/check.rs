// SPDX-License-Identifier: GPL-2.0

//! Finds what is out of range or contradictory in a machine file.

use super::verdict::{within, Verdict};
use super::{wiring, Generation, Machine, PmuSpec};
use crate::uncore::table;
use std::collections::HashSet;

pub(super) fn check(machine: &Machine) -> Verdict {
    let cpu = &machine.cpu;
    require!(
        cpu.name.len() < 48 && cpu.name.bytes().all(|byte| matches!(byte, b' '..=b'~')),
        "cpu.name must be at most 47 printable ASCII characters"
    );
    within("cpu.family", cpu.family, 6..=255)?;
    within("cpu.stepping", cpu.stepping, 0..=15)?;
    within("cpu.cores", cpu.cores, 1..=64)?;
    within("cpu.clusters", cpu.clusters, 1..=4)?;
    require!(
        cpu.cores % cpu.clusters == 0,
        "cpu.cores must be a multiple of cpu.clusters"
    );
    within("cpu.tsc_mhz", cpu.tsc_mhz, 100..=10_000)?;
    within("cpu.core_mhz", cpu.core_mhz, 100..=10_000)?;
    if let Some(speed) = cpu.upi_mts {
        require!(cpu.uncore.is_some(), "cpu.upi_mts needs cpu.uncore");
        within("cpu.upi_mts", speed, 1000..=32_000)?;
    }
    within(
        "the number of [[socket]] tables",
        machine.sockets.len(),
        1..=8,
    )?;
    within("the number of CPUs", machine.cpu_count(), 1..=64)?;
    if !machine.is_intel() {
        for (key, set) in [
            ("cpu.dies", cpu.dies != 1),
            ("cpu.smt", cpu.smt),
            ("[[kind]]", !machine.kinds.is_empty()),
        ] {
            require!(!set, "{key} is for Intel, and cpu.vendor is another");
        }
    }
    match &machine.pmu {
        Some(spec) if machine.is_intel() => intel_pmu(spec)?,
        Some(spec) => {
            require!(
                !(spec.ibs && machine.cpu.x2apic),
                "pmu.ibs does not go with cpu.x2apic: the model has its interrupt only in the APIC's page"
            );
            amd_pmu(spec)?;
        }
        None => {}
    }
    kinds(machine)?;
    // A hybrid's kinds may each have the leaf.
    for spec in (0..machine.cpu_count()).filter_map(|cpu| machine.pmu_of(cpu)) {
        require!(
            spec.pebs_format != PmuSpec::ARCHITECTURAL_PEBS
                || (spec.version == 6 && spec.extended_leaf),
            "pmu.pebs_format = 0xf needs version 6 and pmu.extended_leaf"
        );
    }
    uncore(machine)?;
    wiring::check(machine)?;
    overrides(machine)
}

fn uncore(machine: &Machine) -> Verdict {
    use Generation::*;
    let cpu = &machine.cpu;
    require!(
        cpu.uncore
            .is_none_or(|uncore| (uncore != Zen) == machine.is_intel()),
        "cpu.uncore is for Intel, but for \"zen\", which is for AMD"
    );
    let is = |wanted: &[Generation]| cpu.uncore.is_some_and(|own| wanted.contains(&own));
    for (key, is_set, is_allowed, needs) in [
        (
            "chas",
            cpu.chas.is_some(),
            is(&[Skx, Icx, Spr, Gnr]),
            "of a Xeon",
        ),
        ("mcc", cpu.mcc, is(&[Spr]), "= \"spr\""),
        ("hbm", cpu.hbm, is(&[Spr]), "= \"spr\""),
        ("cxl", cpu.cxl, is(&[Spr, Gnr]), "= \"spr\" or \"gnr\""),
        (
            "optane",
            cpu.optane,
            is(&[Skx, Icx, Spr]),
            "= \"skx\", \"icx\" or \"spr\"",
        ),
        (
            "memory_mts",
            cpu.memory_mts.is_some(),
            cpu.uncore.is_some(),
            "to be set",
        ),
        ("tables", cpu.tables != 1, is(&[Gnr]), "= \"gnr\""),
    ] {
        require!(!is_set || is_allowed, "cpu.{key} needs cpu.uncore {needs}");
    }
    within(
        "cpu.chas",
        cpu.cha_count(),
        1..=if is(&[Skx]) { 28 } else { 40 },
    )?;
    within("cpu.memory_mts", cpu.memory_speed(), 1600..=12800)?;
    within("cpu.tables", cpu.tables, 1..=2)?;
    within("cpu.dies", cpu.dies, 1..=2)?;
    require!(
        !is(&[Dmr]) || (cpu.dies, cpu.clusters) == (2, 1),
        "cpu.uncore = \"dmr\" needs cpu.dies = 2 and cpu.clusters = 1"
    );
    require!(
        machine.sockets.len() % cpu.dies == 0,
        "the number of [[socket]] tables must be a multiple of cpu.dies"
    );
    Ok(())
}

fn kinds(machine: &Machine) -> Verdict {
    for (n, kind) in machine.kinds.iter().enumerate() {
        within("cores", kind.cores, 1..=machine.cpu.cores)
            .and_then(|()| intel_pmu(&kind.pmu))
            .map_err(|why| format!("kind {n}: {why}"))?;
    }
    let cores: usize = machine.kinds.iter().map(|kind| kind.cores).sum();
    require!(
        machine.kinds.is_empty() || cores == machine.cpu.cores,
        "the kinds have {cores} cores, but cpu.cores is {}",
        machine.cpu.cores
    );
    Ok(())
}

fn amd_pmu(spec: &PmuSpec) -> Verdict {
    within("pmu.version", spec.version, 1..=2)?;
    within("pmu.counters", spec.counters, 1..=15)?;
    require!(
        spec.version == 2 || matches!(spec.counters, 4 | 6),
        "pmu.counters is {}; with version 1 it must be 4 or 6",
        spec.counters
    );
    for (key, set) in [
        ("fixed_counters", spec.fixed_counters != 0),
        ("counter_mask", spec.counter_mask.is_some()),
        ("fixed_counter_mask", spec.fixed_counter_mask.is_some()),
        ("extended_leaf", spec.extended_leaf),
        ("second_umask", spec.second_umask),
        ("core_type", spec.core_type != 0),
        ("full_width_writes", spec.full_width_writes),
        ("tsx_force_abort", spec.tsx_force_abort),
        ("tsx", spec.tsx),
        ("topdown", spec.has_metrics()),
        ("smm_freeze", spec.smm_freeze),
        ("leaks_to_sibling", spec.leaks_to_sibling),
        ("user_only_counters", spec.user_only_counters.is_some()),
        ("min_period", spec.min_period != 0),
        ("restrictions", !spec.restrictions.is_empty()),
        ("lbr_format", spec.lbr_format != 0),
        ("pebs_format", spec.pebs_format != 0),
        ("basic_pebs", spec.basic_pebs),
        ("branch_counters", spec.branch_counters != 0),
        ("reloaded_counters", spec.reloaded_counters != 0),
        ("reloading_counters", spec.reloading_counters != 0),
        ("metrics_clear", spec.metrics_clear),
        ("rdpmc_user_disable", spec.rdpmc_user_disable),
    ] {
        require!(!set, "pmu.{key} is for Intel, and cpu.vendor is another");
    }
    require!(
        spec.version == 2 || spec.status_at_reset == 0,
        "pmu.status_at_reset needs a status register, which version 1 lacks"
    );
    within("pmu.lbr_depth", spec.lbr_depth, 0..=16)?;
    require!(
        spec.version == 2 || spec.lbr_depth == 0,
        "pmu.lbr_depth needs version 2"
    );
    require!(
        !spec.lbr_freeze || spec.lbr_depth != 0,
        "pmu.lbr_freeze needs pmu.lbr_depth"
    );
    Ok(())
}

fn intel_recorders(spec: &PmuSpec) -> Verdict {
    for (key, set) in [("lbr_freeze", spec.lbr_freeze), ("ibs", spec.ibs)] {
        require!(!set, "pmu.{key} is for AMD, and cpu.vendor is Intel");
    }
    require!(
        matches!(
            (spec.lbr_format, spec.lbr_depth),
            (0, 0) | (4 | 5 | 7, 16 | 32) | (PmuSpec::ARCHITECTURAL_LBR, 8 | 16 | 32)
        ),
        "pmu.lbr_format is {:#x} and pmu.lbr_depth is {}; formats 4, 5 and 7 go with a depth of 16 \
         or 32, and 0x3f with 8, 16 or 32",
        spec.lbr_format,
        spec.lbr_depth
    );
    require!(
        matches!(spec.pebs_format, 0 | 2..=6 | PmuSpec::ARCHITECTURAL_PEBS),
        "pmu.pebs_format is {}; it must be from 2 to 6, or 0xf",
        spec.pebs_format
    );
    require!(
        !spec.basic_pebs || matches!(spec.pebs_format, 4..=6),
        "pmu.basic_pebs needs a pmu.pebs_format from 4 to 6"
    );
    within("pmu.branch_counters", spec.branch_counters, 0..=0xf)?;
    require!(
        spec.branch_counters == 0 || spec.has_architectural_lbr(),
        "pmu.branch_counters needs pmu.lbr_format = 0x3f"
    );
    Ok(())
}

fn intel_pmu(spec: &PmuSpec) -> Verdict {
    intel_recorders(spec)?;
    within("pmu.version", spec.version, 2..=6)?;
    within("pmu.counters", spec.counters, 1..=10)?;
    within("pmu.fixed_counters", spec.fixed_counters, 0..=7)?;
    within("pmu.counter_mask", spec.general(), 1..=0x3ff)?;
    within("pmu.fixed_counter_mask", spec.fixed(), 0..=0x7f)?;
    require!(
        !spec.has_metrics() || spec.has_fixed(3),
        "pmu.topdown needs the fourth fixed counter"
    );
    require!(
        !spec.second_umask || spec.extended_leaf,
        "pmu.second_umask needs pmu.extended_leaf, which tells of it"
    );
    require!(
        !spec.rdpmc_user_disable || spec.extended_leaf,
        "pmu.rdpmc_user_disable needs pmu.extended_leaf, which tells of it"
    );
    require!(
        !spec.metrics_clear || spec.version == 6,
        "pmu.metrics_clear needs version 6"
    );
    let reloads = spec.reloaded_counters | spec.reloading_counters;
    require!(
        reloads == 0 || (spec.version == 6 && spec.extended_leaf),
        "pmu.reloaded_counters and pmu.reloading_counters need version 6 and pmu.extended_leaf"
    );
    require!(
        reloads & !spec.counter_bits() == 0,
        "pmu.reloaded_counters or pmu.reloading_counters names a counter that is not there"
    );
    let last = spec.general().ilog2() as usize;
    for &counter in spec.user_only_counters.iter().flatten() {
        within("pmu.user_only_counters: a counter", counter, 0..=last)?;
    }
    for rule in &spec.restrictions {
        for &counter in rule.counters.iter().flatten() {
            let key = format_args!("a counter of event {:#x}", rule.event).to_string();
            within(key, counter, 0..=last)?;
        }
    }
    Ok(())
}

fn overrides(machine: &Machine) -> Verdict {
    for kind in machine.overrides.cpuid.iter().filter_map(|raw| raw.kind) {
        require!(
            kind < machine.kinds.len(),
            "override.cpuid: there is no kind {kind}"
        );
    }
    for socket in machine.overrides.msr.iter().filter_map(|raw| raw.socket) {
        within(
            "override.msr: socket",
            socket,
            0..=machine.sockets.len() - 1,
        )?;
    }
    for raw in &machine.overrides.discovery {
        require!(
            machine.cpu.uncore.is_some_and(Generation::has_tables),
            "override.discovery needs cpu.uncore = \"spr\", \"gnr\" or \"dmr\""
        );
        within(
            "override.discovery: socket",
            raw.socket,
            0..=machine.sockets.len() - 1,
        )?;
        require!(
            raw.offset < table::SIZE && raw.offset % 8 == 0,
            "override.discovery: offset {:#x} must be a multiple of 8 below {:#x}",
            raw.offset,
            table::SIZE
        );
    }
    let mut places = HashSet::new();
    for raw in machine.overrides.functions.iter().flatten() {
        require!(
            machine.cpu.uncore.is_some(),
            "override.functions needs cpu.uncore"
        );
        within("override.functions: device", raw.device, 0..=31)?;
        within("override.functions: function", raw.function, 0..=7)?;
        within("override.functions: device_id", raw.device_id, 8..=0xfffe)?;
        require!(
            places.insert(raw.location()),
            "override.functions: {:02x}:{:02x}.{} is there twice",
            raw.bus,
            raw.device,
            raw.function
        );
    }
    for raw in &machine.overrides.pci {
        within("override.pci: device", raw.device, 0..=31)?;
        within("override.pci: function", raw.function, 0..=7)?;
        require!(
            raw.offset < 0x1000 && raw.offset % 4 == 0,
            "override.pci: offset {:#x} must be a multiple of 4 below 0x1000",
            raw.offset
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::machine::{shipped_text, Machine};

    #[test]
    fn every_mistake_is_named() {
        for (machine, from, to, message) in [
            ("zen4", "format = 1", "format = 2\nnew = 1", "format is 2"),
            ("zen4", "format = 1", "", "must start with `format = 1`"),
            ("zen4", "counters", "countres", "unknown field `countres`"),
            ("zen4", "\"amd\"", "\"via\"", "unknown variant `via`"),
            ("zen4", "cores = 2", "cores = 0", "cpu.cores is 0"),
            (
                "zen4",
                "[cpu]",
                "[cpu]\nuncore = 'skx'",
                "cpu.uncore is for Intel",
            ),
            (
                "skx-2s",
                "[cpu]",
                "[cpu]\nhbm = true",
                "cpu.hbm needs cpu.uncore",
            ),
            ("skx-2s", "[cpu]", "[cpu]\nchas = 29", "cpu.chas is 29"),
            (
                "srf-1s",
                "[cpu]",
                "[cpu]\ndies = 2",
                "a multiple of cpu.dies",
            ),
            ("gnr-2s", "segment = 2", "segment = 16", "segment is 16"),
            ("gnr-2s", "segment = 2", "segment = 1", "is taken"),
            ("gnr-2s", "id = 12,", "id = 16,", "stack 12 must exist"),
            ("zen4", "name = \"", "name = \"\\n", "printable ASCII"),
            (
                "zen4",
                "[pmu]",
                "[pmu]\nfixed_counters = 3",
                "pmu.fixed_counters is for Intel",
            ),
            (
                "zen4",
                "[[socket]]",
                "[[socket]]\nlinks = [{ id = 0 }]",
                "need cpu.uncore",
            ),
            (
                "haswell",
                "counters = [1]",
                "counters = [4]",
                "a counter of event 0xc0 is 4",
            ),
            (
                "skx-2s",
                "bus = 0x85",
                "bus = 0x17",
                "socket 1: bus 0x17 is taken",
            ),
            (
                "haswell",
                "[pmu]",
                "[pmu]\ntopdown = true",
                "needs the fourth fixed counter",
            ),
            (
                "haswell",
                "[pmu]",
                "[pmu]\nuser_only_counters = [4]",
                "a counter is 4",
            ),
            ("zen4", "[pmu]", "[pmu]\ntsx = true", "pmu.tsx is for Intel"),
            ("skx-2s", "bus = 0x85", "bus = 0x185", "expected u8"),
            (
                "skx-2s",
                "[[socket]]",
                "[[socket]]\nnode_id = 1",
                "another socket has node_id 1",
            ),
            (
                "skx-2s",
                "socket = 1, link = 1",
                "socket = 1, link = 0",
                "does not lead back",
            ),
            (
                "skx-2s",
                "socket = 1, link = 1",
                "socket = 5, link = 1",
                "does not lead back",
            ),
            (
                "icx-2s",
                "ubox_bus = 0x7e",
                "",
                "socket 0: ubox_bus is missing",
            ),
            (
                "icx-2s",
                "ubox_bus = 0x7e",
                "ubox_bus = 0x60",
                "bus 0x64 is not between",
            ),
            ("icx-2s", "bus = 0x30", "bus = 0x17", "bus 0x17 is taken"),
            ("icx-2s", "bus = 0x30", "bus = 0x03", "bus 0x3 is QEMU's"),
            ("icx-2s", "port = 0", "port = 8", "a device's port is 8"),
            (
                "icx-2s",
                "lanes = 16",
                "lanes = 3",
                "a device's lanes must be",
            ),
            ("icx-2s", "lanes = 16", "pcie = 0", "a device's pcie is 0"),
            (
                "icx-2s",
                "upi_mts = 11200",
                "upi_mts = 11",
                "cpu.upi_mts is 11",
            ),
            (
                "skx-2s",
                "[[socket]]",
                "[[socket]]\nubox_bus = 9",
                "ubox_bus is not for",
            ),
            (
                "icx-2s-gaps",
                "[override]",
                "[override]\nfunctions = [{ bus = 9, device = 32, function = 0, device_id = 9 }]",
                "override.functions: device is 32",
            ),
            (
                "spr-4s",
                "{ id = 8, bus = 0x30 },",
                "",
                "stack 8 must exist",
            ),
            ("spr-4s", "id = 9", "id = 7", "there is no stack 7"),
            ("spr-4s", "ubox_bus = 0xfe", "ubox_bus = 0xff", "no room"),
            (
                "spr-2s-snc",
                "cores = 2",
                "cores = 3",
                "a multiple of cpu.clusters",
            ),
            ("zen2", "counters = 6", "counters = 5", "it must be 4 or 6"),
            (
                "zen4",
                "[pmu]",
                "[[kind]]\ncores = 2\n[pmu]",
                "[[kind]] is for Intel",
            ),
            (
                "no-pmu",
                "[[socket]]",
                "[[kind]]\n[[socket]]",
                "kind 0: it needs a [pmu]",
            ),
            ("adl", "cores = 2", "", "kind 0: cores is missing"),
            (
                "adl",
                "cores = 2",
                "cores = -1",
                "kind 0: cores: invalid value",
            ),
            ("adl", "cores = 2", "cores = 1", "the kinds have 3 cores"),
            (
                "adl",
                "core_type",
                "coretype",
                "kind 0: unknown field `coretype`",
            ),
            (
                "adl",
                "mask = 0xff",
                "mask = 0",
                "kind 0: pmu.counter_mask is 0",
            ),
            (
                "adl",
                "[pmu]",
                "[pmu]\nsecond_umask = true",
                "needs pmu.extended_leaf",
            ),
            (
                "lnl",
                "leaf = 0xa",
                "leaf = 0xa, kind = 2",
                "there is no kind 2",
            ),
            ("skx-2s", "\"0x8000", "\"8000", "\"0x...\" in quotes"),
        ] {
            let text = shipped_text(machine).replacen(from, to, 1);
            let error = Machine::parse(&text).expect_err(message);
            assert!(error.contains(message), "{error}");
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(2000))]

        #[test]
        fn whatever_its_numbers_a_file_is_refused_or_powers_on(
            name in "zen4|haswell|skx-2s|icx-2s-gaps|spr-2s-snc|adl|lnl",
            edits in proptest::collection::vec((0..1000usize, "[0-9]|1[0-9]|0x[0-9a-f]{1,2}|0xff|0xffff|-1|99999999999"), 1..4),
        ) {
            let mut words: Vec<String> = shipped_text(&name).split_inclusive([' ', ',', '\n']).map(Into::into).collect();
            let is_number = |&at: &usize| at > 1 && words[at - 1] == "= " && words[at].starts_with(|c: char| c.is_ascii_digit());
            let numbers: Vec<_> = (0..words.len()).filter(is_number).skip(1).collect();
            for (place, number) in edits {
                let word = &mut words[numbers[place % numbers.len()]];
                word.replace_range(..word.len() - 1, &number);
            }
            match Machine::parse(&words.concat()) {
                Ok(machine) => {
                    proptest::prop_assert!(machine.qemu_arguments().len() >= 10);
                    proptest::prop_assert!(crate::system::System::new(machine).cpu_count() > 0);
                }
                Err(message) => proptest::prop_assert!(message.len() > 10),
            }
        }
    }

    #[test]
    fn a_file_from_windows_reads_the_same() {
        let text = shipped_text("skx-2s");
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(
            format!("{:?}", Machine::parse(&windows).unwrap()),
            format!("{:?}", Machine::parse(&text).unwrap())
        );
    }
}
