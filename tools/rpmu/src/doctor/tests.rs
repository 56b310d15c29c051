// SPDX-License-Identifier: GPL-2.0

use super::Status::{Blocked, Note, Ok, Unknown, Warning};
use super::*;
use crate::host::fake::{unprivileged, Fake, AMD, INTEL};
use crate::host::support::kernel_series;
use flate2::{write::GzEncoder, Compression};
use rpmu_abi::cpuid::{EAX, EBX, EDX, HYBRID, HYPERVISOR, PERF_CTR_EXT_CORE, PERF_MON_V2};
use serde_json::{json, Value};
use std::io::Write;

const RELEASE: &str = "proc/sys/kernel/osrelease";
const OS_RELEASE: &str = "etc/os-release";
const CMDLINE: &str = "proc/cmdline";
const WATCHDOG: &str = "proc/sys/kernel/nmi_watchdog";
const PARANOID: &str = "proc/sys/kernel/perf_event_paranoid";
const SIG_ENFORCE: &str = "sys/module/module/parameters/sig_enforce";
const LOCKDOWN: &str = "sys/kernel/security/lockdown";
const SECURE_BOOT: &str =
    "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";
const BUILT_IN_PMU: &str = "sys/bus/event_source/devices/cpu";
const GOVERNOR: &str = "sys/devices/system/cpu/cpufreq/policy1/scaling_governor";
const NO_TURBO: &str = "sys/devices/system/cpu/intel_pstate/no_turbo";
const IDLE: &str = "sys/devices/system/cpu/cpu1/cpuidle";

const DROP_IN: &str = "initcall_blacklist=init_hw_perf_events";
const TAKE_OVER: &str = "sudo rpmu take-over";
const COLUMNS: usize = 100;

fn release() -> String {
    format!("{}.4-amd64", kernel_series()[0])
}

/// Its perf watchdog is there, and `intel_uncore` is a module.
const CONFIG: &str = "CONFIG_X86_64=y\nCONFIG_SMP=y\nCONFIG_RUST=y\nCONFIG_PERF_EVENTS=y\n\
    CONFIG_EVENT_TRACING=y\nCONFIG_PCI=y\nCONFIG_MODULES=y\nCONFIG_SECURITY_LOCKDOWN_LSM=y\n\
    CONFIG_HARDLOCKUP_DETECTOR_PERF=y\nCONFIG_PERF_EVENTS_INTEL_UNCORE=m\n";

/// A Skylake-SP with nothing in the way, on which rpmu is installed but not loaded.
fn xeon() -> Fake {
    let mut host = Fake::empty();
    host.set_cpu(INTEL, 6, 0x55, 4);
    *host.register(0xa, EAX) = 0x0730_0404;
    *host.register(0xa, EDX) = 0x603;
    for (file, text) in [
        (RELEASE, release().as_str()),
        (OS_RELEASE, "NAME=\"Debian GNU/Linux\"\nID=debian"),
        (CMDLINE, "root=/dev/sda1 quiet"),
        (WATCHDOG, "0"),
        (PARANOID, "0"),
        ("proc/sys/kernel/modules_disabled", "0"),
        (SIG_ENFORCE, "N"),
        (LOCKDOWN, "[none] integrity confidentiality"),
        ("sys/kernel/security/lsm", "lockdown"),
        (&format!("{BUILT_IN_PMU}/rdpmc"), "1"),
        ("sys/devices/system/cpu/cpufreq/policy1/affected_cpus", "1"),
        (GOVERNOR, "performance"),
        (NO_TURBO, "1"),
        (&format!("{IDLE}/state0/latency"), "0"),
        (&format!("{IDLE}/state0/disable"), "0"),
        (&format!("{IDLE}/state1/latency"), "133"),
        (&format!("{IDLE}/state1/disable"), "1"),
        (
            &format!("lib/modules/{}/modules.dep", release()),
            "kernel/a.ko: b.ko\nupdates/dkms/rpmu.ko.xz:",
        ),
    ] {
        host.write(file, format!("{text}\n"));
    }
    host.configure("", "");
    host
}

impl Fake {
    fn configure(&self, old: &str, new: &str) {
        self.write(
            &format!("boot/config-{}", release()),
            CONFIG.replace(old, new),
        );
    }

    fn load(&self, module: &str, pmus: &[&str]) {
        self.write(&format!("sys/module/{module}/initstate"), "live\n");
        for pmu in pmus {
            self.write(&format!("sys/bus/event_source/devices/{pmu}/type"), "9\n");
            if module == "rpmu" && pmu.starts_with("uncore_") {
                self.write(
                    &format!("sys/bus/event_source/devices/{pmu}/provider"),
                    "rpmu\n",
                );
            }
        }
    }

    fn boot_drop_in(&self) {
        self.write(
            CMDLINE,
            "quiet initcall_blacklist=other,init_hw_perf_events\n",
        );
        self.remove(BUILT_IN_PMU);
        if self.system.sysfs.has_module("rpmu") {
            self.remove("sys/module/rpmu");
        }
    }

    fn take_over(&self) {
        self.load("rpmu", &["cpu"]);
        self.write(&format!("{BUILT_IN_PMU}/last_refusal"), "none\n");
    }

    fn report(&self) -> Report {
        Report::new(&self.system)
    }

    fn cure(&self, name: &str) -> String {
        let mut checks = self.report().checks.into_iter();
        let check = checks.find(|check| check.name == name).unwrap();
        check.finding.cure.unwrap()
    }

    fn exit_status(&self) -> u8 {
        self.report().verdict as u8
    }

    /// An empty `cure` stands for none.
    #[track_caller]
    fn expect(&self, name: &str, status: Status, detail: &str, cure: &str) {
        let mut report = self.report();
        report.checks.retain(|check| check.name == name);
        let found = &report.checks[0].finding;
        assert!(
            found.status == status && found.detail.contains(detail),
            "{found:?}"
        );
        let given = found.cure.as_deref().unwrap_or_default();
        assert!(
            given.contains(cure) && given.is_empty() == cure.is_empty(),
            "{found:?}"
        );
        // Only an error, which may hold a path, can be too long for its line.
        if status != Unknown || !cure.is_empty() {
            let margin = "warning  signature  ".len();
            let lines = given.lines().map(|line| "-> ".len() + line.len());
            assert!(
                lines
                    .chain([found.detail.len()])
                    .all(|width| margin + width <= COLUMNS),
                "{found:?}"
            );
        }
    }
}

#[test]
fn a_sound_host_is_ready() {
    let host = xeon();
    let report = host.report();
    let others = report
        .checks
        .iter()
        .filter(|check| check.finding.status != Ok);
    assert_eq!(
        others.map(|check| check.name).collect::<Vec<_>>(),
        ["mode", "drop-in"]
    );
    assert!(report
        .text()
        .ends_with("is not loaded: sudo rpmu take-over\n"));
    assert_eq!(host.exit_status(), 0);
    host.load("rpmu", &["rpmu"]);
    assert!(host
        .report()
        .text()
        .ends_with("can run here, and is loaded\n"));
}

#[test]
fn a_cpu_is_listed_unlisted_or_hopeless() {
    let mut host = xeon();
    host.expect(
        "cpu",
        Ok,
        "Intel family 0x6 model 0x55 is supported, as skylake",
        "",
    );
    host.set_cpu(AMD, 0x19, 0x11, 1);
    host.expect("cpu", Ok, "zen4", "");
    host.set_cpu(AMD, 0x15, 0x02, 0);
    host.expect("cpu", Blocked, "older than Zen", "no cure");
    host.set_cpu("HygonGenuine", 0x18, 0, 0);
    host.expect(
        "cpu",
        Ok,
        "Hygon family 0x18 model 0x0 is supported, as hygon",
        "",
    );
    host.set_cpu("CentaurHauls", 7, 0x3b, 0);
    host.expect(
        "cpu",
        Blocked,
        "is not AMD's, Hygon's or Intel's",
        "no cure",
    );
    host.set_cpu(AMD, 0x1b, 0, 0);
    host.expect("cpu", Warning, "only architectural events", "");

    host.set_cpu(INTEL, 6, 0x3e, 0);
    host.expect(
        "cpu",
        Blocked,
        "not on the driver's list",
        "modprobe rpmu unlisted_cpu=1",
    );
    assert_eq!(host.exit_status(), 3);
    host.load("rpmu", &["rpmu"]);
    host.expect("cpu", Warning, "only architectural events", "");
    assert_eq!(host.exit_status(), 0);

    *host.register(0xa, EAX) = 0x0728_0201;
    host.expect("cpu", Blocked, "perfmon version 1", "no cure");
}

#[test]
fn a_newer_cpu_needs_no_parameter() {
    let mut host = xeon();
    *host.register(0xa, EAX) = 0x0830_0805;
    host.set_cpu(INTEL, 19, 0x7f, 0);
    host.expect("cpu", Warning, "only architectural events", "");
    // The list has that model, but not as a hybrid.
    host.set_cpu(INTEL, 6, 0x6a, 0);
    host.raise(HYBRID);
    host.expect("cpu", Warning, "only architectural events", "");
    assert_eq!(host.exit_status(), 0);
}

#[test]
fn in_a_guest_an_old_cpu_is_the_hypervisors_doing() {
    let mut host = xeon();
    host.raise(HYPERVISOR);
    host.set_cpu(INTEL, 6, 0x3e, 0);
    host.expect("cpu", Warning, "only architectural events", "");
    *host.register(0xa, EAX) = 0x0728_0201;
    host.expect("cpu", Blocked, "perfmon version 1", "-cpu host");
    host.set_cpu(AMD, 0xf, 0x6b, 1);
    host.expect("cpu", Warning, "only architectural events", "");
    assert_eq!(host.exit_status(), 0);
}

#[test]
fn a_hybrid_has_counters_and_a_pmu_for_each_kind() {
    let mut host = xeon();
    host.set_cpu(INTEL, 6, 0x97, 2);
    host.raise(HYBRID);
    *host.register(0xa, EAX) = 0x0730_0605;
    let mut with_type = |number| {
        *host.register(0x1a, EAX) = number;
        host.system.cpuid.clone()
    };
    let (atom, core) = (with_type(0x2000_0001), with_type(0x4000_0001));
    host.system.kinds = crate::host::kinds::group([(0, core), (16, atom)].into_iter());
    host.remove(BUILT_IN_PMU);
    host.write(&format!("{BUILT_IN_PMU}_core/rdpmc"), "1\n");
    host.expect("cpu", Ok, "is supported, as alder_lake", "");
    host.expect("mode", Note, "rpmu_core/cycles/", TAKE_OVER);
    host.load("rpmu", &["rpmu_core", "rpmu_atom"]);
    host.expect(
        "counters",
        Ok,
        "8 general and 4 fixed; 6 and 3 from CPU 16 on",
        "",
    );

    host.write(CMDLINE, DROP_IN);
    host.remove("sys/bus/event_source");
    host.load("rpmu", &["cpu_core", "cpu_atom"]);
    host.expect("counters", Ok, "8 general", "");
    host.expect("mode", Note, "drop-in: rpmu has", "boot without");
}

#[test]
fn only_a_driver_can_tell_whether_an_amd_guest_has_the_old_counters() {
    let mut host = xeon();
    host.raise(HYPERVISOR);
    host.set_cpu(AMD, 0x17, 0x01, 2);
    host.expect("counters", Ok, "4 general and 0 fixed, in a virtual", "");
    host.remove(BUILT_IN_PMU);
    host.expect("counters", Blocked, "without a PMU", "pmu=on");
    host.write(CMDLINE, DROP_IN);
    host.expect("counters", Unknown, "the four old ones", "modprobe rpmu");
}

#[test]
fn a_virtual_machine_needs_its_pmu() {
    let mut host = xeon();
    host.expect("counters", Ok, "4 general and 3 fixed", "");
    let perfmon = std::mem::take(host.register(0xa, EAX));
    host.expect("counters", Blocked, "CPUID lists none", "pmu=on");
    host.raise(HYPERVISOR);
    host.expect(
        "counters",
        Blocked,
        "this is a virtual machine without a PMU",
        "pmu=on",
    );
    *host.register(0xa, EAX) = perfmon;
    host.expect("counters", Ok, "in a virtual machine", "");

    host.set_cpu(AMD, 0x19, 0x11, 1);
    host.raise(PERF_CTR_EXT_CORE);
    host.expect("counters", Ok, "6 general and 0 fixed", "");
    host.raise(PERF_MON_V2);
    host.expect("counters", Blocked, "without a PMU", "pmu=on");
    *host.register(PERF_MON_V2.leaf.0, EBX) = 4;
    host.expect("counters", Ok, "4 general", "");
}

#[test]
fn counters_that_no_driver_has_taken_are_in_doubt() {
    let mut host = xeon();
    host.remove(BUILT_IN_PMU);
    host.expect("counters", Unknown, "has not come up", "dmesg");
    assert_eq!(host.exit_status(), 4);
    host.write(CMDLINE, DROP_IN);
    host.expect("counters", Ok, "4 general", "");
    host.raise(HYPERVISOR);
    host.expect("counters", Unknown, "no driver has tried", "modprobe rpmu");
    host.load("rpmu", &[]);
    host.expect("counters", Blocked, "rpmu has turned them down", "dmesg");
    host.load("rpmu", &["cpu"]);
    host.expect("counters", Ok, "4 general", "");
}

#[test]
fn perfmon_6_needs_drop_in_mode() {
    let mut host = xeon();
    *host.register(0xa, EAX) = 0x0d30_0a06;
    host.expect("counters", Blocked, "perfmon 6", TAKE_OVER);
    host.take_over();
    host.expect("counters", Ok, "10 general", "");
    host.boot_drop_in();
    host.expect("counters", Ok, "10 general", "");
}

#[test]
fn a_kernel_must_be_of_a_supported_series() {
    let host = xeon();
    for series in kernel_series() {
        for ending in ["", "-rc1", ".12+deb13"] {
            host.write(RELEASE, format!("{series}{ending}"));
            host.write(
                &format!("lib/modules/{series}{ending}/modules.dep"),
                "extra/rpmu.ko:\n",
            );
            host.expect("kernel", Ok, "is supported", "");
        }
    }
    for other in ["6.12.48", &format!("{}0.1", kernel_series()[0])] {
        host.write(RELEASE, other);
        host.expect(
            "kernel",
            Blocked,
            "not of a supported series",
            kernel_series()[0],
        );
    }
    host.load("rpmu", &["rpmu"]);
    host.expect("kernel", Warning, "not of a supported series", "boot Linux");
}

#[test]
fn a_kernel_without_the_module_is_judged_by_its_configuration() {
    let host = xeon();
    host.expect("kernel", Ok, "rpmu is built for it", "");
    host.write(
        &format!("lib/modules/{}/modules.dep", release()),
        "a/not-rpmu.ko: b/rpmu.ko\n",
    );
    host.expect("kernel", Note, "not installed", "make && sudo make install");
    assert_eq!(host.exit_status(), 0);
    host.configure(
        "CONFIG_RUST=y",
        "# CONFIG_RUST is not set\nCONFIG_RUST_IS_AVAILABLE=y",
    );
    host.expect("kernel", Blocked, "lacks CONFIG_RUST", "boot a kernel");
    host.remove("boot");
    host.expect("kernel", Unknown, "no configuration can be read", "");

    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed
        .write_all(CONFIG.replace("PCI=y", "PCI=n").as_bytes())
        .unwrap();
    host.write("proc/config.gz", packed.finish().unwrap());
    host.expect("kernel", Blocked, "lacks CONFIG_PCI", "boot a kernel");
}

#[test]
fn each_distribution_has_its_own_cures() {
    let release = release();
    for (id, kernel, build, boot) in [
        (
            "debian",
            "on Debian 13, as root:\napt-get install -t trixie-backports linux-image-amd64",
            "sudo apt-get install linux-headers-RELEASE\n\
             make && sudo make install, or install the package rpmu-dkms",
            "update-grub",
        ),
        (
            "ubuntu",
            "on Ubuntu 26.04, as root:\napt-get install linux-generic",
            "sudo apt-get install linux-headers-RELEASE\n\
             sudo apt-get install linux-lib-rust-RELEASE\nmake && sudo make install",
            "update-grub",
        ),
        (
            "fedora",
            "dnf upgrade kernel",
            "sudo dnf install kernel-devel-RELEASE\nmake && sudo make install",
            "grubby --update-kernel=ALL",
        ),
        (
            "arch",
            "pacman -Syu linux linux-headers",
            "sudo pacman -S --needed linux-headers\nmake && sudo make install",
            "grub.cfg\nfor another boot loader",
        ),
        (
            "gentoo",
            "boot ",
            "install the headers of Linux RELEASE\nmake && sudo make install",
            "command line in your boot loader",
        ),
    ] {
        let host = xeon();
        host.write(OS_RELEASE, format!("ID={id}\n"));
        host.remove("lib/modules");
        host.expect("kernel", Note, "not installed", "make");
        assert_eq!(host.cure("kernel"), build.replace("RELEASE", &release));
        host.boot_drop_in();
        host.write("sys/bus/event_source/devices/intel_pt/type", "9\n");
        host.expect("tracing", Warning, "no driver", boot);
        host.configure("RUST=y", "RUST=n");
        host.expect("kernel", Blocked, "lacks CONFIG_RUST", kernel);
        host.write(RELEASE, "6.12.48");
        host.expect("kernel", Blocked, "not of a supported series", kernel);
        assert_eq!(host.cure("kernel").contains("as root"), id != "gentoo");
    }
}

#[test]
fn a_distribution_is_known_by_its_id_or_else_by_the_first_that_it_is_like() {
    let host = xeon();
    host.write(RELEASE, "6.12.48");
    host.write("usr/lib/os-release", "ID=arch\n");
    for (text, version) in [
        ("ID_LIKE=debian\nID=ubuntu\n", "Ubuntu"),
        ("ID=linuxmint\nID_LIKE=\"ubuntu debian\"\n", "Ubuntu"),
        ("ID='rocky'\nID_LIKE='rhel centos fedora'", "Fedora"),
        ("VERSION_ID=arch\n#ID=arch\nID=\"debian\"\n", "Debian"),
    ] {
        host.write(OS_RELEASE, text);
        host.expect("kernel", Blocked, "series", &format!("; on {version}"));
    }
    host.remove(OS_RELEASE);
    host.expect("kernel", Blocked, "series", "; on Arch");
    host.remove("usr");
    assert!(!host.cure("kernel").contains("; on "));
}

#[test]
fn what_the_kernels_tree_has_is_not_asked_for() {
    let (host, tree) = (xeon(), format!("lib/modules/{}/build", release()));
    host.write(OS_RELEASE, "ID=ubuntu\n");
    host.remove("lib/modules");
    host.write(&format!("{tree}/Makefile"), "");
    let cure = host.cure("kernel");
    assert!(cure.starts_with("sudo apt-get install linux-lib-rust-"));
    host.write(&format!("{tree}/rust/libkernel.rmeta"), "");
    assert_eq!(host.cure("kernel"), "make && sudo make install");
}

#[test]
fn a_kernel_that_is_too_new_is_not_cured_by_a_newer_one() {
    let host = xeon();
    let newest = kernel_series().pop().unwrap();
    for release in [&format!("{newest}0.1"), "99.0.1"] {
        host.write(RELEASE, release);
        host.expect("kernel", Blocked, "series", "update rpmu, or boot Linux");
        assert!(!host.cure("kernel").contains("apt-get"));
    }
}

#[test]
fn a_hostile_release_stays_text_in_a_cure() {
    let host = xeon();
    host.write(RELEASE, format!("{}\x1b[2J", release()));
    host.write(&format!("boot/config-{}\x1b[2J", release()), CONFIG);
    let cure = host.cure("kernel");
    assert!(cure.contains("linux-headers-") && !cure.contains('\x1b'));
}

#[test]
fn whatever_enforces_signatures_is_named() {
    for (file, text, cause) in [
        (SIG_ENFORCE, "Y\n", "module.sig_enforce needs one"),
        (
            LOCKDOWN,
            "none [integrity] confidentiality\n",
            "lockdown needs one",
        ),
    ] {
        let mut host = xeon();
        // Not every kernel minds Secure Boot.
        host.write(SECURE_BOOT, [6, 0, 0, 0, 1]);
        host.expect("signature", Ok, "needs none", "");
        host.write(file, text);
        host.expect(
            "signature",
            Blocked,
            "Secure Boot needs one",
            "enrol the key",
        );
        host.write(SECURE_BOOT, [6, 0, 0, 0, 0]);
        host.expect("signature", Blocked, cause, "\"Secure Boot\"");
        assert_eq!(host.exit_status(), 3);

        host.system.is_module_signed = || true;
        host.expect("signature", Unknown, "may not be enrolled", "modprobe rpmu");
        assert_eq!(host.exit_status(), 4);
        host.load("rpmu", &["rpmu"]);
        host.expect("signature", Ok, "has accepted", "");
    }
}

#[test]
fn a_kernel_may_take_any_module_or_none() {
    let host = xeon();
    host.remove(SIG_ENFORCE);
    host.expect("signature", Ok, "needs none", "");
    host.write("proc/sys/kernel/modules_disabled", "1\n");
    host.expect("signature", Blocked, "modules_disabled", "reboot");
}

#[test]
fn lockdown_is_read_and_never_guessed() {
    let host = xeon();
    host.write(LOCKDOWN, "none [integrity] confidentiality\n");
    host.expect("lockdown", Note, "only signed modules", "");
    host.write(LOCKDOWN, "none integrity [confidentiality]\n");
    host.expect(
        "lockdown",
        Warning,
        "kernel registers",
        "boot without lockdown=",
    );
    host.remove(LOCKDOWN);
    host.expect("lockdown", Ok, "off", "");
    host.remove("sys/kernel/security");
    for check in ["lockdown", "signature"] {
        host.expect(check, Unknown, "securityfs", "mount -t securityfs");
    }
    host.configure("LOCKDOWN_LSM=y", "LOCKDOWN_LSM=n");
    host.expect("lockdown", Ok, "off", "");
}

#[test]
fn only_a_watchdog_that_uses_a_counter_blocks() {
    let host = xeon();
    host.write(WATCHDOG, "1\n");
    host.expect("watchdog", Blocked, "EBUSY", "sysctl kernel.nmi_watchdog=0");
    host.configure("DETECTOR_PERF", "DETECTOR_BUDDY");
    host.expect("watchdog", Ok, "uses no counter", "");
    host.remove("boot");
    host.expect("watchdog", Blocked, "EBUSY", "nmi_watchdog=0");
    host.take_over();
    host.expect("watchdog", Ok, "runs on rpmu", "");
    host.remove(WATCHDOG);
    host.expect("watchdog", Ok, "has no NMI watchdog", "");
}

#[test]
fn intel_uncore_as_a_module_costs_only_the_uncore() {
    let mut host = xeon();
    host.load("intel_uncore", &["uncore_upi_0"]);
    host.expect(
        "uncore",
        Warning,
        "intel_uncore is there",
        "rmmod intel_uncore",
    );
    assert_eq!(host.exit_status(), 0);
    host.load("rpmu", &["rpmu"]);
    host.expect(
        "uncore",
        Warning,
        "intel_uncore is there",
        "rmmod intel_uncore",
    );
    host.remove("sys/module/intel_uncore");
    host.remove("sys/bus/event_source/devices/uncore_upi_0");
    host.expect(
        "uncore",
        Warning,
        "has no UPI or IIO PMUs",
        "load rpmu afresh",
    );
    host.load("rpmu", &["uncore_iio_0"]);
    host.expect("uncore", Note, "the UPI links are hidden", "");
    host.load("rpmu", &["uncore_upi_0"]);
    host.expect("uncore", Ok, "rpmu has the uncore PMUs", "");

    host.raise(HYPERVISOR);
    host.expect("uncore", Note, "a virtual machine", "");
    host.set_cpu(INTEL, 6, 0x5e, 3);
    host.expect("uncore", Note, "for this CPU", "");
}

#[test]
fn a_built_in_intel_uncore_needs_a_boot_argument() {
    const ARGUMENT: &str = "initcall_blacklist=intel_uncore_init";
    let cure = format!("boot with {ARGUMENT}\nadd that to GRUB_CMDLINE_LINUX");
    // Firmware may hide the links and the stacks, and the configuration need not be readable.
    for (pmu, has_config) in [
        ("uncore_upi_0", true),
        ("uncore_upi_0", false),
        ("uncore_cha_0", true),
    ] {
        let (host, directory) = (xeon(), format!("sys/bus/event_source/devices/{pmu}"));
        host.write(OS_RELEASE, "ID=ubuntu");
        host.configure("UNCORE=m", "UNCORE=y");
        if !has_config {
            host.remove("boot");
        }
        host.write(&format!("{directory}/type"), "9\n");
        host.expect("uncore", Warning, "built in", &cure);
        host.load("rpmu", &["rpmu"]);
        host.expect("uncore", Warning, "built in", &cure);
        assert_eq!(host.exit_status(), 0);

        host.write(CMDLINE, format!("{DROP_IN} {ARGUMENT}"));
        host.expect("uncore", Warning, "built in", "needs CONFIG_KALLSYMS");
        host.remove(&directory);
        host.remove("sys/module/rpmu");
        host.expect("uncore", Ok, "not in the way", "");
        host.load("rpmu", &["uncore_upi_0"]);
        host.expect("uncore", Ok, "rpmu has", "");
    }
}

#[test]
fn each_mode_has_its_price_and_the_way_to_a_better_one() {
    let mut host = xeon();
    host.expect("mode", Note, "rpmu/cycles/", TAKE_OVER);
    host.expect("drop-in", Note, "gives up BTS", "");
    host.take_over();
    host.expect("mode", Ok, "rpmu has taken over", "");
    host.set_cpu(AMD, 0x19, 0x11, 1);
    host.expect("drop-in", Ok, "keeps the NMI watchdog", "");
    host.boot_drop_in();
    host.expect("mode", Note, "drop-in", &format!("boot without {DROP_IN}"));
    host.expect("drop-in", Note, "gives up the NMI watchdog", TAKE_OVER);
    // That one is for init.
    host.write(CMDLINE, format!("quiet -- {DROP_IN}"));
    host.expect("mode", Note, "has not come up", "");
}

#[test]
fn each_level_of_paranoia_says_what_users_may_count() {
    let (host, cure) = (xeon(), "sysctl kernel.perf_event_paranoid=0");
    for (level, status, detail, cure) in [
        ("-1", Ok, "whole CPUs", ""),
        ("1", Note, "only their own tasks", cure),
        ("2", Note, "in user mode", cure),
        ("4", Warning, "nothing", cure),
    ] {
        host.write(PARANOID, level);
        host.expect("paranoid", status, detail, cure);
        assert_eq!(host.exit_status(), 0);
    }
}

#[test]
fn the_governor_and_boost_make_cycles_wander() {
    let host = xeon();
    // Its CPUs are offline.
    host.write("sys/devices/system/cpu/cpufreq/policy0/affected_cpus", "\n");
    host.expect("frequency", Ok, "boost is off", "");
    host.write(NO_TURBO, "0\n");
    host.expect(
        "frequency",
        Warning,
        "vary with boost",
        &format!("echo 1 >/{NO_TURBO}"),
    );
    host.write(GOVERNOR, "powersave\n");
    host.expect(
        "frequency",
        Warning,
        "the powersave governor and boost",
        "-g performance\necho 1",
    );

    host.remove(NO_TURBO);
    host.expect("frequency", Warning, "and perhaps boost", "-g performance");
    host.write(GOVERNOR, "performance\n");
    host.expect("frequency", Unknown, "whether the cores boost", "");
    assert_eq!(host.exit_status(), 0);
    let boost = "sys/devices/system/cpu/cpufreq/boost";
    host.write(boost, "1\n");
    host.expect(
        "frequency",
        Warning,
        "vary with boost",
        &format!("echo 0 >/{boost}"),
    );
    host.remove("sys/devices/system/cpu/cpufreq");
    host.expect("frequency", Note, "no cpufreq driver", "firmware");
}

#[test]
fn idle_states_stop_cycles() {
    let host = xeon();
    host.expect("idle", Ok, "is disabled", "");
    host.write(&format!("{IDLE}/state1/disable"), "0\n");
    host.expect("idle", Note, "up to 133 us", "idle=poll");
    host.remove(IDLE);
    host.expect("idle", Note, "cycles stop", "idle=poll");
    host.write(CMDLINE, "idle=poll\n");
    host.expect("idle", Ok, "never halt", "");
}

/// As a distribution leaves a server, with Secure Boot.
fn untouched() -> Fake {
    let host = xeon();
    host.load("intel_uncore", &["uncore_upi_0"]);
    host.write(SECURE_BOOT, [6, 0, 0, 0, 1]);
    for (file, text) in [
        (SIG_ENFORCE, "Y"),
        (LOCKDOWN, "none [integrity] confidentiality"),
        (WATCHDOG, "1"),
        (PARANOID, "3"),
        (GOVERNOR, "powersave"),
        (NO_TURBO, "0"),
        (&format!("{IDLE}/state1/disable"), "0"),
    ] {
        host.write(file, text);
    }
    host
}

#[test]
fn much_in_the_way_still_fits_a_screen_and_nothing_is_changed() {
    let host = untouched();
    let (before, text) = (host.files(), host.report().text());
    assert!(
        text.lines().count() <= 24 && text.lines().all(|line| line.len() <= COLUMNS),
        "{text}"
    );
    assert!(
        text.contains("  -> sudo rpmu take-over, or sysctl kernel.nmi_watchdog=0\n"),
        "{text}"
    );
    assert!(
        text.ends_with("\nrpmu is blocked by: signature, watchdog\n"),
        "{text}"
    );
    assert_eq!(host.files(), before);
}

#[test]
fn json_has_the_verdict_and_every_check() {
    let report: Value = serde_json::from_str(&table::json(&untouched().report()).unwrap()).unwrap();
    assert_eq!(
        (&report["verdict"], &report["loaded"]),
        (&json!("blocked"), &json!(false))
    );
    let checks = report["checks"].as_array().unwrap();
    let names: Vec<_> = checks
        .iter()
        .map(|check| check["name"].as_str().unwrap())
        .collect();
    assert_eq!(
        names.join(" "),
        "cpu counters kernel signature lockdown watchdog uncore mode drop-in paranoid frequency idle tracing kvm tsx refusal"
    );
    assert_eq!(
        checks[1],
        json!({"name": "counters", "status": "ok", "detail": "4 general and 3 fixed", "cure": null})
    );
    assert_eq!(
        checks[5]["cure"],
        "sudo rpmu take-over, or sysctl kernel.nmi_watchdog=0"
    );
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_a_block_outweighs_it() {
    let host = xeon();
    host.forbid(LOCKDOWN);
    unprivileged(|| {
        host.expect(
            "lockdown",
            Unknown,
            "security/lockdown: Permission denied",
            "",
        );
        assert!(host.report().text().ends_with("depends on: signature\n"));
        assert_eq!(host.exit_status(), 4);
        host.write(WATCHDOG, "1\n");
        assert_eq!(host.exit_status(), 3);
    });
}

#[test]
fn junk_in_a_setting_is_named() {
    for (file, check) in [
        (WATCHDOG, "watchdog"),
        (PARANOID, "paranoid"),
        (SIG_ENFORCE, "signature"),
        (LOCKDOWN, "lockdown"),
        (NO_TURBO, "frequency"),
        (&format!("{IDLE}/state0/latency"), "idle"),
    ] {
        for junk in ["", "99999999999999999999", "][", "[other]"] {
            let host = xeon();
            host.write(file, junk);
            host.expect(check, Unknown, &format!("{file} holds {junk:?}"), "");
        }
    }
}

#[test]
fn hostile_text_in_any_file_stays_text() {
    const HOSTILE: &[u8] = b"a\x1b[2J\"\\\n\0\xff\xc2\x9b\rok  cpu";
    let host = untouched();
    host.write("proc/config.gz", b"\x1f\x8b\x08");
    let mut quoted = 0;
    for (file, contents) in host.files() {
        host.write(&file, HOSTILE);
        let report = host.report();
        let (text, json) = (report.text(), table::json(&report).unwrap());
        assert!(
            !text.contains(|c: char| c.is_control() && c != '\n'),
            "{file}: {text:?}"
        );
        let rows = text.lines().filter(|line| !line.starts_with(' '));
        let asides = report.checks[CHECKS.len() - 3..].iter();
        let unshown = asides
            .filter(|check| check.finding.status == Status::Ok)
            .count();
        assert_eq!(rows.count(), CHECKS.len() - unshown + 2, "{file}: {text}");

        let parsed: Value = serde_json::from_str(&json).unwrap();
        for (n, check) in report.checks.iter().enumerate() {
            assert_eq!(parsed["checks"][n]["detail"], check.finding.detail);
            quoted += usize::from(check.finding.detail.contains('\x1b'));
        }
        host.write(&file, contents);
    }
    // The release and the governor.
    assert_eq!(quoted, 2);
}

#[test]
fn intel_pt_needs_the_built_in_drivers_nmi_handler() {
    let (host, cure) = (xeon(), format!("boot with {DROP_IN},pt_init,bts_init"));
    host.expect("tracing", Ok, "no Intel PT", "");
    host.write("sys/bus/event_source/devices/intel_pt/type", "9\n");
    host.expect("tracing", Ok, "works alongside", "");
    host.take_over();
    host.expect("tracing", Ok, "works alongside", "");
    host.boot_drop_in();
    host.expect("tracing", Warning, "no driver serves its interrupt", &cure);
    assert_eq!(host.exit_status(), 0);
}

#[test]
fn kvm_is_mentioned_only_when_something_is_lost() {
    let host = xeon();
    host.expect("kvm", Ok, "not loaded", "");
    assert!(!host.report().text().contains(" kvm "));
    host.load("kvm_amd", &[]);
    host.expect("kvm", Note, "rpmu's events wait", TAKE_OVER);
    assert!(host.report().text().contains(" kvm "));
    host.take_over();
    host.expect("kvm", Ok, "count on rpmu", "");
    host.boot_drop_in();
    host.expect("kvm", Note, "guests have no counters", "");
}

#[test]
fn the_two_drivers_tsx_switches_are_compared() {
    let host = xeon();
    host.load("rpmu", &["rpmu"]);
    host.expect("tsx", Ok, "no counter conflicts", "");
    for (built_in, ours, status, detail, cure) in [
        ("1", "1", Note, "transactions abort", "echo 0"),
        ("0", "1", Note, "are spared", ""),
        ("0", "0", Note, "are spared", ""),
        ("1", "0", Warning, "the built-in driver may", "echo 0"),
    ] {
        host.write(&format!("{BUILT_IN_PMU}/allow_tsx_force_abort"), built_in);
        host.write(
            "sys/bus/event_source/devices/rpmu/allow_tsx_force_abort",
            ours,
        );
        host.expect("tsx", status, detail, cure);
    }
}

#[test]
fn the_last_refusal_is_shown() {
    const FILE: &str = "sys/bus/event_source/devices/rpmu/last_refusal";
    let host = xeon();
    host.load("rpmu", &["rpmu"]);
    host.write(FILE, "none\n");
    host.expect("refusal", Ok, "no event", "");
    host.write(FILE, "EINVAL: a reason\n");
    host.expect("refusal", Note, "EINVAL: a reason", "");
}
