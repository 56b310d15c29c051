// SPDX-License-Identifier: GPL-2.0

//! The speed of the memory, as firmware lists it.

use super::Sysfs;
use dmidecode::{memory_device::Type, EntryPoint, Structure};

/// What a channel can carry.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub bytes_per_second: f64,
    /// Whether all DIMMs run at that speed, and not only the fastest.
    pub is_of_all: bool,
}

/// No server runs DDR4 slower. Old firmware can give the clock in place of the transfers.
const SLOWEST: u16 = 1600;
const BYTES_PER_TRANSFER: f64 = 8.0;

/// `None` if firmware does not tell, or the user is not root.
pub fn capacity(sysfs: &Sysfs) -> Option<Capacity> {
    let read = |name| std::fs::read(sysfs.path("firmware/dmi/tables").join(name)).ok();
    let (entry, table) = (read("smbios_entry_point")?, read("DMI")?);
    let structures = EntryPoint::search(&entry).ok()?.structures(&table);
    let speeds = Vec::from_iter(
        structures
            .flatten()
            .filter_map(|structure| match structure {
                Structure::MemoryDevice(dimm)
                    if matches!(
                        dimm.memory_type,
                        Type::Ram | Type::Dram | Type::Ddr4 | Type::Ddr5
                    ) =>
                {
                    let speed = dimm.configured_memory_speed;
                    speed
                        .filter(|speed| dimm.size != Some(0) && (SLOWEST..u16::MAX).contains(speed))
                }
                _ => None,
            }),
    );
    let fastest = *speeds.iter().max()?;
    Some(Capacity {
        bytes_per_second: f64::from(fastest) * 1e6 * BYTES_PER_TRANSFER,
        is_of_all: speeds.iter().all(|&speed| speed == fastest),
    })
}
