// SPDX-License-Identifier: GPL-2.0

//! Reads registers, and says what stands in the way. No file is opened for writing.

use crate::host::pci::{hex, Bus};
use crate::host::support::pci::INTEL;
use crate::host::system::{Lockdown, System};
use crate::host::{names, read};
use anyhow::{anyhow, ensure, Result};
use memmap2::{MmapOptions, MmapRaw};
use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

fn explain(error: io::Error) -> String {
    match error.kind() {
        ErrorKind::PermissionDenied => "permission denied; run as root".to_owned(),
        _ => error.to_string(),
    }
}

pub fn msr(system: &System, cpu: u16, address: u32) -> Result<u64> {
    // Without its driver, opening the device would have the kernel load that.
    ensure!(
        system.sysfs.path("class/msr").exists(),
        "MSR {address:#x}: the msr module is not loaded; run modprobe msr"
    );
    let mut bytes = [0; 8];
    File::open(system.root.join(format!("dev/cpu/{cpu}/msr")))
        .and_then(|file| file.read_exact_at(&mut bytes, address.into()))
        .map_err(|error| anyhow!("MSR {address:#x}: {}", explain(error)))?;
    Ok(u64::from_le_bytes(bytes))
}

/// Where a PCI function is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub bus: Bus,
    pub device: u8,
    pub function: u8,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:02x}.{}", self.bus, self.device, self.function)
    }
}

/// Intel's functions and their device IDs, in order. The kernel has these without asking them.
pub fn intel_functions(system: &System) -> Result<Vec<(Location, u16)>> {
    let names = names(&system.sysfs.path("bus/pci/devices"))?;
    let mut found = Vec::new();
    for at in names.iter().filter_map(|name| Location::parse(name)) {
        let id = |name| read(&at.file(system, name), "a hexadecimal ID", hex::<u16>);
        if id("vendor")? == INTEL {
            found.push((at, id("device")?));
        }
    }
    found.sort();
    Ok(found)
}

impl Location {
    fn parse(name: &str) -> Option<Self> {
        let (bus, slot) = name.rsplit_once(':')?;
        let (device, function) = slot.split_once('.')?;
        Some(Self {
            bus: Bus::parse(bus)?,
            device: hex(device).filter(|&device| device < 32)?,
            function: hex(function).filter(|&function| function < 8)?,
        })
    }

    fn file(self, system: &System, name: &str) -> PathBuf {
        system.sysfs.path(&format!("bus/pci/devices/{self}/{name}"))
    }

    /// A dword of configuration space.
    pub fn config(self, system: &System, offset: u16) -> Result<u32> {
        let (path, mut bytes) = (self.file(system, "config"), [0; 4]);
        let result =
            File::open(&path).and_then(|file| file.read_exact_at(&mut bytes, offset.into()));
        let why = match result {
            Ok(()) => return Ok(u32::from_le_bytes(bytes)),
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => explain(error),
            // The file has its full size for all, but ends early for those without the right.
            Err(_) if path.metadata().is_ok_and(|file| file.len() > offset.into()) => {
                explain(ErrorKind::PermissionDenied.into())
            }
            Err(_) => "its configuration space does not reach that far".to_owned(),
        };
        Err(anyhow!("offset {offset:#x} of {self}: {why}"))
    }

    /// The memory of a BAR.
    pub fn map(self, system: &System, bar: u32) -> Result<Memory> {
        let mapped = File::open(self.file(system, &format!("resource{bar}")))
            .and_then(|file| MmapOptions::new().map_raw_read_only(&file));
        mapped.map(Memory).map_err(|error| {
            let is_locked_down =
                matches!(system.lockdown(), Ok(Some(mode)) if mode != Lockdown::None);
            if is_locked_down || error.raw_os_error() == Some(libc::EPERM) {
                anyhow!("kernel lockdown forbids it; boot without lockdown or Secure Boot")
            } else if error.raw_os_error() == Some(libc::EINVAL) {
                anyhow!("a driver such as intel_vsec has claimed it; boot with iomem=relaxed")
            } else {
                anyhow!("BAR {bar} of {self}: {}", explain(error))
            }
        })
    }
}

pub struct Memory(MmapRaw);

impl Memory {
    /// The quadword with this index, in one access.
    pub fn word(&self, index: usize) -> Option<u64> {
        let start = self.0.as_ptr().cast::<u64>();
        // SAFETY: The quadword is inside the mapping, which is readable and starts on a page.
        (index < self.0.len() / 8).then(|| unsafe { start.add(index).read_volatile() })
    }
}
