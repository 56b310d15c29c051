// SPDX-License-Identifier: GPL-2.0

//! The CPU and the running kernel. Nothing here writes.

use super::distribution::Distribution;
use super::kinds::{self, Kind};
use super::{read, Sysfs};
use anyhow::{bail, Result};
use flate2::read::GzDecoder;
use rpmu_abi::cpuid::{Cpuid, HYBRID};
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

const SECURE_BOOT: &str = "firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";

pub struct System {
    pub sysfs: Sysfs,
    /// In a hybrid, that of the first kind.
    pub cpuid: Cpuid,
    /// None unless CPUID says that this is a hybrid.
    pub kinds: Vec<Kind>,
    /// Where `proc`, `dev`, `boot` and `lib` are.
    pub root: PathBuf,
    /// Whether the installed module has a signature.
    pub is_module_signed: fn() -> bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lockdown {
    None,
    Integrity,
    Confidentiality,
}

/// A kernel's `.config`.
pub struct Config(String);

impl Config {
    /// Whether an option such as `CONFIG_RUST` is `y`.
    pub fn has(&self, option: &str) -> bool {
        let wanted = format!("{option}=y");
        self.0.lines().any(|line| line == wanted)
    }
}

/// `modinfo` knows where a module is installed, and how it is compressed.
fn is_module_signed() -> bool {
    // A user's PATH may lack /sbin.
    ["modinfo", "/sbin/modinfo"]
        .into_iter()
        .find_map(|program| {
            Command::new(program)
                .args(["-F", "signer", "rpmu"])
                .output()
                .ok()
        })
        .is_some_and(|output| !output.stdout.trim_ascii().is_empty())
}

pub fn any_text(text: &str) -> Option<String> {
    Some(text.to_owned())
}

impl System {
    pub fn this(sysfs: Sysfs) -> Self {
        let cpuid = Cpuid::read();
        let kinds = cpuid.has(HYBRID).then(kinds::read).unwrap_or_default();
        Self {
            sysfs,
            cpuid: kinds.first().map_or(cpuid, |kind| kind.cpuid.clone()),
            kinds,
            root: "/".into(),
            is_module_signed,
        }
    }

    pub fn release(&self) -> Result<String> {
        read(
            &self.root.join("proc/sys/kernel/osrelease"),
            "text",
            any_text,
        )
    }

    pub fn distribution(&self) -> Distribution {
        Distribution::of(&self.root)
    }

    /// A number in `kernel.`, or `None` if this kernel has no such setting.
    pub fn sysctl(&self, name: &str) -> Result<Option<i32>> {
        let directory = self.root.join("proc/sys/kernel");
        let path = directory.join(name);
        if directory.exists() && matches!(path.try_exists(), Ok(false)) {
            return Ok(None);
        }
        read(&path, "a number", |text| text.parse().ok()).map(Some)
    }

    /// Whether `value` is among those that the command line gives to `key`.
    pub fn booted_with(&self, key: &str, value: &str) -> Result<bool> {
        let line = read(&self.root.join("proc/cmdline"), "text", any_text)?;
        let words = line.split_whitespace().take_while(|&word| word != "--");
        let lists = words.filter_map(|word| word.strip_prefix(key)?.strip_prefix('='));
        Ok(lists
            .flat_map(|list| list.split(','))
            .any(|given| given == value))
    }

    pub fn config(&self) -> Result<Config> {
        let release = self.release()?;
        let packed = File::open(self.root.join("proc/config.gz"))
            .and_then(|file| std::io::read_to_string(GzDecoder::new(file)));
        let plain = [
            format!("boot/config-{release}"),
            format!("lib/modules/{release}/config"),
            format!("lib/modules/{release}/build/.config"),
        ];
        let plain = plain
            .into_iter()
            .map(|path| fs::read_to_string(self.root.join(path)));
        match [packed].into_iter().chain(plain).find_map(Result::ok) {
            Some(text) => Ok(Config(text)),
            None => bail!("no configuration can be read in /proc, /boot or /lib/modules"),
        }
    }

    /// Whether the running kernel's modules include rpmu.
    pub fn is_module_installed(&self) -> Result<bool> {
        let path = format!("lib/modules/{}/modules.dep", self.release()?);
        let list = fs::read_to_string(self.root.join(path)).unwrap_or_default();
        let mut names = list
            .lines()
            .filter_map(|line| line.split(':').next()?.rsplit('/').next());
        Ok(names.any(|name| name.starts_with("rpmu.ko")))
    }

    /// `None` if securityfs is not there to tell.
    pub fn lockdown(&self) -> Result<Option<Lockdown>> {
        let directory = self.sysfs.path("kernel/security");
        let path = directory.join("lockdown");
        if matches!(path.try_exists(), Ok(false)) {
            let is_mounted = directory.join("lsm").exists();
            let is_left_out = || {
                self.config()
                    .is_ok_and(|config| !config.has("CONFIG_SECURITY_LOCKDOWN_LSM"))
            };
            return Ok((is_mounted || is_left_out()).then_some(Lockdown::None));
        }
        read(&path, "a lockdown mode", |text| {
            match text.split_once('[')?.1.split_once(']')?.0 {
                "none" => Some(Lockdown::None),
                "integrity" => Some(Lockdown::Integrity),
                "confidentiality" => Some(Lockdown::Confidentiality),
                _ => None,
            }
        })
        .map(Some)
    }

    /// Whether firmware is known to have Secure Boot on.
    pub fn has_secure_boot(&self) -> bool {
        // The variable's attributes come first.
        matches!(
            fs::read(self.sysfs.path(SECURE_BOOT)).as_deref(),
            Ok([_, _, _, _, 1])
        )
    }

    pub fn has_pmu(&self, name: &str) -> bool {
        self.sysfs
            .path("bus/event_source/devices")
            .join(name)
            .exists()
    }

    fn main_pmu_has(&self, file: &str) -> bool {
        ["cpu", "cpu_core"]
            .iter()
            .any(|pmu| self.has_pmu(&format!("{pmu}/{file}")))
    }

    /// Whether the kernel's own core driver has its PMUs. `rdpmc` is its setting, and `last_refusal` a
    /// file of rpmu's.
    pub fn has_built_in_pmu(&self) -> bool {
        self.main_pmu_has("rdpmc") && !self.main_pmu_has("last_refusal")
    }

    /// Whether that driver has come up, and rpmu has taken its place.
    pub fn is_taken_over(&self) -> bool {
        self.main_pmu_has("rdpmc") && self.main_pmu_has("last_refusal")
    }

    /// Whether the NMI watchdog is on, and is of the kind that has a counter on each CPU.
    pub fn has_counting_watchdog(&self) -> bool {
        let is_another_kind = || {
            self.config()
                .is_ok_and(|config| !config.has("CONFIG_HARDLOCKUP_DETECTOR_PERF"))
        };
        matches!(self.sysctl("nmi_watchdog"), Ok(Some(1..))) && !is_another_kind()
    }

    /// The name of rpmu's core PMU, or of its first, if it is driving the core counters.
    pub fn our_pmu(&self) -> Option<&'static str> {
        let names: &[_] = match self.has_built_in_pmu() {
            true => &["rpmu", "rpmu_core"],
            false => &["rpmu", "rpmu_core", "cpu", "cpu_core"],
        };
        let found = names.iter().copied().find(|name| self.has_pmu(name));
        found.filter(|_| self.sysfs.has_module("rpmu"))
    }

    pub fn has_our_pmu(&self) -> bool {
        self.our_pmu().is_some()
    }
}
