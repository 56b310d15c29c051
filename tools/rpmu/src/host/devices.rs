// SPDX-License-Identifier: GPL-2.0

//! The root ports and devices below a root bus.

use super::pci::{hex, Address, Bus};
use super::{decimal, names, read, Sysfs};
use crate::table::printable;
use anyhow::Result;
use serde::Serialize;
use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const BRIDGE: u32 = 0x06;
const ISA_BRIDGE: u32 = 0x0601;
const PCI_BRIDGE: u32 = 0x0604;
const PERIPHERAL: u32 = 0x08;
const COUNTERS: u32 = 0x11;

#[derive(Clone, Serialize)]
pub struct Device {
    pub address: String,
    /// The vendor's and the device's.
    pub id: String,
    class: String,
    pub driver: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.name, self.driver.as_ref().unwrap_or(&self.id)) {
            (Some(name), _) => write!(f, "{} {}", self.address, printable(name)),
            (None, what) => write!(f, "{} ({})", self.address, what.escape_debug()),
        }
    }
}

/// What `lspci` calls each function, by its address. Empty if that cannot be run.
pub fn lspci_names(sysfs: &Sysfs) -> HashMap<String, String> {
    let mut option = std::ffi::OsString::from("sysfs.path=");
    option.push(sysfs.path("bus/pci"));
    let mut lspci = Command::new("lspci");
    lspci
        .args(["-Dvmm", "-A", "linux-sysfs", "-O"])
        .arg(option)
        .stdin(Stdio::null());
    let output = lspci
        .output()
        .map(|output| output.stdout)
        .unwrap_or_default();
    let entry = |record: &str| {
        let field = |name| record.lines().find_map(|line| line.strip_prefix(name));
        let name = format!("{} {}", field("Vendor:\t")?, field("Device:\t")?);
        Some((field("Slot:\t")?.to_owned(), name))
    };
    String::from_utf8_lossy(&output)
        .split("\n\n")
        .filter_map(entry)
        .collect()
}

/// What a PCIe link has negotiated.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Speed {
    pub gigatransfers_per_second: f64,
    pub lanes: u8,
}

impl Speed {
    /// `None` if the link is down, or its port does not say.
    pub fn read(port: &Path) -> Option<Self> {
        let rate = |text: &str| text.split_once(" GT/s")?.0.parse().ok();
        let speed = Self {
            gigatransfers_per_second: read(&port.join("current_link_speed"), "", rate).ok()?,
            lanes: read(&port.join("current_link_width"), "", decimal).ok()?,
        };
        Some(speed)
            .filter(|speed| speed.bytes_per_second().is_normal() && speed.bytes_per_second() > 0.0)
    }

    /// In each direction, after the line's encoding.
    pub fn bytes_per_second(self) -> f64 {
        let encoding = match self.gigatransfers_per_second {
            ..=5.0 => 8.0 / 10.0,
            ..=32.0 => 128.0 / 130.0,
            _ => 242.0 / 256.0,
        };
        self.gigatransfers_per_second * 1e9 * f64::from(self.lanes) * encoding / 8.0
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GT/s x{}", self.gigatransfers_per_second, self.lanes)
    }
}

/// One function on a root bus, and all that is behind it.
#[derive(Clone)]
pub struct Branch {
    pub address: String,
    pub slot: u8,
    pub directory: PathBuf,
    class: u32,
    /// Those behind it that have a function on them.
    pub buses: Vec<Bus>,
    pub devices: Vec<Device>,
}

/// The functions in a directory. Links lead to functions elsewhere, and a port's services have names
/// much like its own.
fn functions(directory: &Path) -> Result<Vec<(String, Bus, u8)>> {
    let function = |name: String| {
        let address: Address = name.parse().ok()?;
        let is_here = !directory.join(&name).is_symlink();
        is_here.then_some((name, address.bus()?, address.slot?))
    };
    Ok(names(directory)?.into_iter().filter_map(function).collect())
}

fn number(function: &Path, file: &str) -> Result<u32> {
    read(&function.join(file), "a hexadecimal number", hex)
}

impl Branch {
    /// Those of a root bus.
    pub fn all(sysfs: &Sysfs, root: Bus) -> Result<Vec<Self>> {
        let directory = sysfs.path(&format!("devices/pci{root}"));
        let mut all = Vec::new();
        for branch in Self::all_in(&directory)? {
            // VMD takes root ports into a segment of its own, where they keep their slots.
            let is_bus = |name: &String| name.strip_prefix("pci").and_then(Bus::parse).is_some();
            match names(&branch.directory)?.into_iter().find(is_bus) {
                Some(bus) => all.extend(Self::all_in(&branch.directory.join(bus))?),
                None => all.push(branch),
            }
        }
        Ok(all)
    }

    fn all_in(directory: &Path) -> Result<Vec<Self>> {
        let branch = |(address, _, slot): (String, Bus, u8)| {
            let directory = directory.join(&address);
            let mut branch = Self {
                address: address.clone(),
                slot,
                class: number(&directory, "class")?,
                directory: directory.clone(),
                buses: Vec::new(),
                devices: Vec::new(),
            };
            branch.add(address, &directory, branch.class, true)?;
            Ok(branch)
        };
        functions(directory)?.into_iter().map(branch).collect()
    }

    fn add(&mut self, address: String, path: &Path, class: u32, is_on_root: bool) -> Result<()> {
        let link = path.join("driver").read_link().ok();
        let driver = link.and_then(|link| Some(link.file_name()?.to_string_lossy().into_owned()));
        // `intel_uncore` binds the functions of its boxes.
        let is_unused = matches!(driver.as_deref(), None | Some("skx_uncore" | "icx_uncore"));
        let is_the_cpus_own =
            is_on_root && is_unused && matches!(class >> 16, PERIPHERAL | COUNTERS);
        if class >> 16 != BRIDGE && !is_the_cpus_own {
            let id = format!(
                "{:04x}:{:04x}",
                number(path, "vendor")?,
                number(path, "device")?
            );
            self.devices.push(Device {
                address,
                id,
                class: format!("{class:06x}"),
                driver,
                name: None,
            });
        }
        if class >> 16 == BRIDGE {
            for (address, bus, _) in functions(path)? {
                let path = path.join(&address);
                self.buses.push(bus);
                self.add(address, &path, number(&path, "class")?, false)?;
            }
        }
        Ok(())
    }

    pub fn is_pci_bridge(&self) -> bool {
        self.class >> 8 == PCI_BRIDGE
    }

    /// Whether it shows that the chipset's functions are on this bus.
    pub fn is_chipset(&self) -> bool {
        self.class >> 8 == ISA_BRIDGE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drive_behind_vmd_is_under_its_own_root_port() {
        let fake = crate::host::fake::Fake::empty();
        let mut path = "sys/devices/pci0000:17".to_owned();
        for (directory, class) in [
            ("0000:17:00.5", "0x010400"),
            ("pci10000:00/10000:00:03.0", "0x060400"),
            ("10000:01:00.0", "0x010802"),
        ] {
            path = format!("{path}/{directory}");
            for (file, text) in [("class", class), ("vendor", "0x8086"), ("device", "0x0a54")] {
                fake.write(&format!("{path}/{file}"), text);
            }
        }
        let branches = Branch::all(&fake.system.sysfs, Bus::parse("0000:17").unwrap()).unwrap();
        let found = Vec::from_iter(branches.iter().map(|own| {
            (
                own.slot,
                own.is_pci_bridge(),
                own.devices[0].address.as_str(),
            )
        }));
        assert_eq!(found, [(3, true, "10000:01:00.0")]);
    }

    #[test]
    fn a_links_capacity_allows_for_its_encoding() {
        for (gigatransfers_per_second, lanes, megabytes) in [
            (2.5, 1, 250),
            (5.0, 4, 2000),
            (8.0, 4, 3938),
            (32.0, 16, 63015),
        ] {
            let speed = Speed {
                gigatransfers_per_second,
                lanes,
            };
            assert_eq!((speed.bytes_per_second() / 1e6) as u64, megabytes);
        }
    }
}
