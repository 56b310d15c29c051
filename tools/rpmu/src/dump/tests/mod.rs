// SPDX-License-Identifier: GPL-2.0

mod modelled;
mod privacy;
mod replay;

use super::machine_file;
use crate::host::fake::{unprivileged, Fake};
use modelled::{shipped, Modelled, DEVICES};

/// The first discovery function of `spr-2s-snc`.
const DISCOVERY: &str = "0000:6a:03.1";

fn host(machine: &str) -> Fake {
    Modelled::new(&shipped(machine)).host()
}

#[track_caller]
fn dump(host: &Fake) -> String {
    let (file, notes) = machine_file(&host.system).unwrap();
    assert!(notes.is_complete(), "{file}");
    file
}

/// A dump that says what stopped it, once and in its first lines, and that the model still takes.
#[track_caller]
fn stopped(host: &Fake, why: &str) -> String {
    let (file, notes) = unprivileged(|| machine_file(&host.system)).unwrap();
    let told: Vec<_> = notes.lines().filter(|line| line.contains(why)).collect();
    assert!(!notes.is_complete() && told.len() == 1, "{file}");
    assert!(file.contains(&format!("\n# {}\n", told[0])), "{file}");
    Modelled::new(&file);
    file
}

#[test]
fn permissions_are_named_as_the_cause() {
    let host = host("skx-2s");
    host.forbid("dev/cpu/1/msr");
    let file = stopped(&host, "MSR 0x300: permission denied; run as root");
    assert!(file.contains("bus = 0x17") && !file.contains("bus = 0x85"));
    host.forbid(&format!("{DEVICES}/0000:d7:0e.0/config"));
    let file = stopped(
        &host,
        "0x94 of 0000:d7:0e.0: permission denied; run as root",
    );
    assert!(!file.contains("uncore ="));
}

#[test]
fn a_configuration_space_that_is_short_is_not_blamed_on_permissions() {
    let host = host("icx-2s");
    host.write(&format!("{DEVICES}/0000:16:00.0/config"), [0; 256]);
    stopped(
        &host,
        "0x3f4 of 0000:16:00.0: its configuration space does not reach that far",
    );
}

#[test]
fn without_the_msr_module_its_device_is_left_alone() {
    let host = host("haswell");
    assert!(dump(&host).contains("full_width_writes"));
    host.remove("sys/class/msr");
    assert!(!stopped(&host, "run modprobe msr").contains("full_width_writes"));
}

#[test]
fn lockdown_is_named_as_the_cause_only_if_it_is_on() {
    let (host, lockdown) = (host("spr-2s-snc"), "sys/kernel/security/lockdown");
    host.forbid(&format!("{DEVICES}/{DISCOVERY}/resource0"));
    host.write(lockdown, "[none] integrity confidentiality\n");
    stopped(&host, "BAR 0 of 0000:6a:03.1: permission denied");
    host.write(lockdown, "none [integrity] confidentiality\n");
    let file = stopped(&host, "a discovery table: kernel lockdown forbids it");
    assert!(!file.contains("socket = 0, offset") && file.contains("socket = 1, offset"));
}

#[test]
fn a_host_that_cannot_be_described_is_an_error() {
    let error = |host: &Fake| format!("{:#}", machine_file(&host.system).err().unwrap());
    let mut host = host("zen4");
    host.set_cpu("CentaurHauls", 7, 0x3b, 0);
    assert!(error(&host).contains("only AMD's, Hygon's and Intel's"));
    host.write("sys/devices/system/cpu/online", "\n");
    assert!(error(&host).contains("online holds \"\", which is not a list of CPUs"));
}

#[test]
fn hostile_text_stays_text() {
    let mut host = host("skx-2s");
    host.set_name("a\"\\\n[pmu]\x1b é#");
    let file: toml_edit::DocumentMut = dump(&host).parse().unwrap();
    assert_eq!(file["cpu"]["name"].as_str(), Some(r#"a"\?[pmu]? ??#"#));
    host.write(
        &format!("{DEVICES}/0000:00:08.0/device"),
        "x\nformat = 2\x7f",
    );
    stopped(&host, "which is not a hexadecimal ID");
}
