// SPDX-License-Identifier: GPL-2.0

//! From the model to a dump and back, and hosts that the model cannot be as they are.

use super::modelled::{shipped, Modelled, DEVICES, MACHINES};
use super::{dump, host, machine_file, DISCOVERY};
use crate::host::{fake::Fake, names};
use proptest::prelude::*;
use proptest::sample::Index;
use rpmu_abi::cpuid::{EAX, HYPERVISOR};

fn without_remarks(file: &str) -> Vec<&str> {
    file.lines()
        .filter(|line| !line.starts_with("# Not replayed"))
        .collect()
}

/// The dump of a host, whose replay has the same dump.
#[track_caller]
fn replayed(host: &Fake) -> String {
    let first = dump(host);
    let second = dump(&Modelled::new(&first).host());
    assert_eq!(without_remarks(&first), without_remarks(&second));
    first
}

/// Machines of which a dump has the cores, but not all of the uncore or its traffic.
const BEYOND_A_DUMP: [&str; 8] = [
    "clx-ap",
    "cpx-2s",
    "cwf-1s",
    "dmr-2s",
    "gnr-2s",
    "spr-mcc",
    "srf-1s",
    "superdome-8s",
];

#[test]
fn the_smaller_die_of_sapphire_rapids_comes_back() {
    let both = shipped("spr-mcc");
    let first = &both[..both.find("links = ").unwrap()];
    let file = replayed(&Modelled::new(first).host());
    assert!(file.contains("mcc = true"), "{file}");
    assert!(Modelled::new(&file).hardware() == Modelled::new(first).hardware());
}

#[test]
fn granite_rapids_says_that_its_uncore_is_left_out() {
    let file = dump(&host("srf-1s"));
    assert!(
        file.contains("Not replayed exactly: the uncore") && !file.contains("uncore = "),
        "{file}"
    );
}

#[test]
fn every_shipped_machine_comes_back() {
    let files = names(MACHINES.as_ref()).unwrap();
    assert!(files.len() > 10);
    for name in files.iter().map(|file| file.strip_suffix(".toml").unwrap()) {
        let mut original = shipped(name);
        // Their overrides offer Intel PT, which a replay does not.
        if ["broadwell", "icx-d"].contains(&name) {
            original.truncate(original.find("[override]").unwrap());
        }
        // Nor has it AMD's data fabric.
        if original.contains("uncore = \"zen\"") {
            continue;
        }
        let hardware = |text: &str| Modelled::new(text).hardware();
        if BEYOND_A_DUMP.contains(&name) {
            let file = dump(&Modelled::new(&original).host());
            assert!(
                hardware(&file).perfmon == hardware(&original).perfmon,
                "{file}"
            );
            continue;
        }
        let file = replayed(&Modelled::new(&original).host());
        assert_eq!(file.contains("Not replayed"), name == "zen4-32", "{file}");
        assert!(hardware(&file) == hardware(&original), "{file}");

        // The sockets' tables give the traffic, so they must be right without the raw registers.
        let tables = |text: &str| hardware(text.split("[override]").next().unwrap());
        assert!(tables(&file) == tables(&original), "{file}");
    }
}

#[test]
fn a_second_segment_is_moved_into_the_first() {
    let host = host("icx-2s");
    for old in names(&host.path(DEVICES))
        .unwrap()
        .iter()
        .filter(|name| name.as_str() >= "0000:80")
    {
        let path = |address: &str| host.path(&format!("{DEVICES}/{address}"));
        std::fs::rename(path(old), path(&old.replace("0000:", "0001:"))).unwrap();
    }
    let file = replayed(&host);
    assert!(
        file.contains("0001:fe is 0f") && file.contains("ubox_bus = 0x0f"),
        "{file}"
    );
    assert_eq!(
        file.matches("peer =").count(),
        shipped("icx-2s").matches("peer =").count()
    );
}

#[test]
fn a_stack_on_one_of_qemus_buses_is_moved_in_its_register_too() {
    let host = host("skx-2s");
    host.patch("dev/cpu/0/msr", 0x301, &[2]);
    let file = replayed(&host);
    assert!(
        file.contains("0000:02 is 05") && file.contains("0x8000000007060500"),
        "{file}"
    );
}

#[test]
fn gaps_in_the_package_ids_are_closed() {
    let host = host("skx-2s");
    host.set_topology(1, "physical_package_id", 2);
    for ubox in ["0000:00:08.0", "0000:80:08.0"] {
        host.set_config(ubox, 0xd4, 1 << 6);
    }
    let file = replayed(&host);
    assert!(file.contains("the package IDs [0, 2]"), "{file}");
    assert!(Modelled::new(&file).hardware() == Modelled::new(&shipped("skx-2s")).hardware());
}

#[test]
fn a_link_that_does_not_lead_back_keeps_its_register() {
    let host = host("skx-2s");
    host.set_config("0000:5d:0e.0", 0x94, 0x0007_0300);
    let file = replayed(&host);
    assert!(
        file.contains("no traffic flows on 0000:5d:0e.0, 0000:d7:0f.0"),
        "{file}"
    );
    assert!(file.contains("value = 0x00070300"), "{file}");
}

#[test]
fn an_uncore_that_does_not_fit_is_kept_in_comments() {
    let host = host("icx-2s");
    host.remove(&format!("{DEVICES}/0000:fe:00.0"));
    let file = dump(&host);
    assert!(
        file.contains("PCI shows a UBOX for 1 of 2 sockets"),
        "{file}"
    );
    assert!(
        file.contains("\n# 0000:7e:00.0 3450 0xc0=0x0 0xd4=0x8\n"),
        "{file}"
    );
    Modelled::new(&file);
}

#[test]
fn a_virtual_machine_with_a_newer_pmu_keeps_its_cpuid() {
    let mut host = host("icx-2s");
    host.raise(HYPERVISOR);
    *host.register(0xa, EAX) = 0x0d30_0c07;
    let file = replayed(&host);
    assert!(
        file.contains("CPUID says perfmon 7")
            && file.contains("the general counters 0xfff")
            && !file.contains("uncore ="),
        "{file}"
    );
}

#[test]
fn a_hybrid_with_many_threads_keeps_two_cores_of_each_kind() {
    let mut host = host("adl");
    host.write("sys/devices/system/cpu/online", "0-5\n");
    for cpu in 0..6 {
        for (name, id) in [
            ("physical_package_id", 0),
            ("die_id", 0),
            ("core_id", cpu / 2),
        ] {
            host.set_topology(cpu, name, id);
        }
    }
    host.system.kinds[0].cpus = (0..4).collect();
    let file = replayed(&host);
    assert!(file.contains("6 CPUs on 3 cores become 4 CPUs"), "{file}");
    assert!(Modelled::new(&file).hardware() == Modelled::new(&shipped("adl")).hardware());
}

#[test]
fn an_amd_guest_has_the_old_counters_only_if_a_driver_has_found_them() {
    let host = host("epyc-guest");
    assert!(dump(&host).contains("counters = 4"));
    host.remove("sys/bus/event_source/devices/cpu");
    assert!(!dump(&host).contains("[pmu]"));
}

#[test]
fn a_ring_of_capabilities_ends() {
    let host = host("spr-2s-snc");
    host.set_config(DISCOVERY, 0x110, 0x1001_0001);
    assert!(replayed(&host).contains("0000:6a:03.1 has no discovery table"));
}

/// The files of registers, and offsets that are read in some of them.
const REGISTERS: [(&str, &[u64]); 3] = [
    (
        "config",
        &[
            0x94, 0xc0, 0xd4, 0x120, 0x190, 0x194, 0x198, 0x1a0, 0x1cc, 0x3f4,
        ],
    ),
    ("msr", &[0x300, 0x304]),
    ("resource0", &[0, 8, 0x20, 0x30]),
];

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn the_model_takes_the_dump_of_any_junk(
        machine in prop::sample::select(&["skx-2s", "icx-2s-gaps", "spr-2s-snc"][..]),
        junk in prop::collection::vec(any::<(Index, Index)>(), 1..200),
        values in prop::collection::vec(prop_oneof![0..64u32, Just(u32::MAX), any::<u32>()], 200),
    ) {
        let host = host(machine);
        let files = host.files().into_keys();
        let kind = |file: String| Some((REGISTERS.iter().find(|kind| file.ends_with(kind.0))?.1, file));
        let files: Vec<_> = files.filter_map(kind).collect();
        for ((file, offset), value) in junk.into_iter().zip(values) {
            let (offsets, file) = file.get(&files);
            host.patch(file, *offset.get(offsets), &value.to_le_bytes());
        }
        Modelled::new(&machine_file(&host.system).unwrap().0);
    }
}
