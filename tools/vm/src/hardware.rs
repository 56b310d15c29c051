// SPDX-License-Identifier: GPL-2.0

//! QEMU's arguments for a guest: its machine, its devices and its kernel's command line.

use crate::checkout::GuestFiles;
use rpmu_agent::{CONTROL, STREAMS};
use rpmu_model::machine::{Machine, QEMU_BUSES};
use std::ffi::OsString;

/// Where QEMU sees the run's own directory, which is the guest's `/run/vm`.
pub const RUN: &str = "/tmp/run";

const KEEPS_STATE: &str = "x-pcie-pm-no-soft-reset=on";

const ALWAYS: [&str; 4] = ["console=ttyS0", "reboot=triple", "panic=-1", "oops=panic"];

/// The user can give each of these another value.
const DEFAULTS: [&str; 7] = [
    // The watchdog would hold the counters.
    "nmi_watchdog=0",
    // These only slow an emulator down.
    "mitigations=off",
    "cryptomgr.notests",
    // Time runs at the host's pace but instructions do not, so the kernel's clock checks, and its
    // limit on the time spent in sampling, would misfire.
    "no_timer_check",
    "tsc=reliable",
    "sysctl.kernel.perf_cpu_time_max_percent=0",
    // The kernel's own default. At Debian's 3, PAPI finds no event, even as root.
    "sysctl.kernel.perf_event_paranoid=2",
];

/// The kernel takes a dash for an underscore, and a sysctl's slash for a dot.
fn name_of(parameter: &str) -> String {
    let name = parameter.split('=').next().unwrap_or_default();
    name.replace('-', "_").replace('/', ".")
}

/// A default is left out if the user names it: the kernel does not always let a later value win.
fn command_line(append: &[OsString]) -> OsString {
    let own = append.join(" ".as_ref());
    let named = Vec::from_iter(own.to_string_lossy().split_whitespace().map(name_of));
    let defaults = DEFAULTS
        .into_iter()
        .filter(|default| !named.contains(&name_of(default)));
    let ours = ALWAYS.into_iter().chain(defaults).map(OsString::from);
    Vec::from_iter(ours.chain(append.iter().cloned())).join(" ".as_ref())
}

#[derive(Default)]
struct Arguments {
    words: Vec<OsString>,
    root_ports: usize,
}

impl Arguments {
    fn add(&mut self, option: &str, value: impl Into<OsString>) {
        self.words.extend([option.into(), value.into()]);
    }

    /// Each device gets a PCIe port, because only there does it survive suspend to RAM, and the
    /// kernel's 9p driver cannot set one up again.
    fn plug(&mut self, device: &str) {
        self.root_ports += 1;
        let n = self.root_ports;
        assert!(QEMU_BUSES.contains(&n), "a machine file may have bus {n}");
        self.add(
            "-device",
            format!("pcie-root-port,id=port{n},chassis={n},hotplug=off"),
        );
        self.add("-device", format!("{device},bus=port{n},{KEEPS_STATE}"));
    }

    fn export(&mut self, tag: &str, path: &str) {
        self.add(
            "-fsdev",
            format!("local,id={tag},path={path},security_model=none,multidevs=remap"),
        );
        self.plug(&format!("virtio-9p-pci,fsdev={tag},mount_tag={tag}"));
    }
}

/// All that a guest can tell of QEMU's arguments. The caller adds the plugin, and a character
/// device for each port and for `shell`.
pub fn arguments(machine: &Machine, files: &GuestFiles, append: &[OsString]) -> Vec<OsString> {
    let mut qemu = Arguments::default();
    qemu.words
        .extend(["-nodefaults", "-no-user-config", "-no-reboot"].map(OsString::from));
    qemu.words
        .extend(machine.qemu_arguments().into_iter().map(OsString::from));
    if machine.acpi_table().is_some() {
        qemu.add("-acpitable", format!("file={RUN}/ssdt"));
    }
    qemu.add("-machine", "q35");
    qemu.add("-accel", "tcg,thread=multi");
    qemu.add("-display", "none");
    qemu.add("-nic", "none");
    qemu.add("-kernel", &files.kernel);
    qemu.add("-initrd", &files.initramfs);
    qemu.add("-append", command_line(append));
    qemu.add("-serial", format!("file:{RUN}/console"));

    qemu.plug("virtio-serial-pci,addr=0.0,multifunction=on");
    qemu.add("-device", "virtconsole,chardev=shell");
    for port in STREAMS.into_iter().chain([CONTROL]) {
        qemu.add(
            "-device",
            format!("virtserialport,chardev={port},name={port}"),
        );
    }
    qemu.export("root", "/,readonly=on");
    qemu.export("run", RUN);
    qemu.export("shares", "/tmp/shares");
    if let Some(disk) = &files.disk {
        qemu.add(
            "-blockdev",
            format!("file,node-name=disk,filename={disk},read-only=on,locking=off"),
        );
        // There is no bus left for it.
        qemu.add(
            "-device",
            format!("virtio-blk-pci,drive=disk,num-queues=1,bus=port1,addr=0.1,{KEEPS_STATE}"),
        );
    }
    qemu.words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_value_takes_the_place_of_a_default() {
        let line = command_line(&["quiet mitigations=auto".into(), "nmi-watchdog=1".into()]);
        let line = line.to_str().unwrap();
        assert!(
            line.ends_with("paranoid=2 quiet mitigations=auto nmi-watchdog=1"),
            "{line}"
        );
        assert!(
            !line.contains("=off") && !line.contains("watchdog=0"),
            "{line}"
        );
        assert!(command_line(&[])
            .to_str()
            .unwrap()
            .contains(" nmi_watchdog=0 mitigations=off "));
    }
}
