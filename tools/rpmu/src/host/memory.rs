// SPDX-License-Identifier: GPL-2.0

//! The PMUs that see memory traffic: a Xeon's, or those of the kernel's `amd_uncore`.

use super::dimms::{self, Capacity};
use super::pmu::Pmu;
use super::{names, Sysfs};
use anyhow::Result;

pub struct Memory {
    /// A Xeon's are the same on each socket. Each of AMD's is on one socket, from Zen 4 on.
    pub channels: Vec<Pmu>,
    pub capacity: Option<Capacity>,
    /// Whether firmware lists persistent memory, which would share those channels.
    pub may_have_optane: bool,
    pub hbm: Vec<Pmu>,
    /// The two boxes of each CXL port, which a socket has with or without a device.
    pub cxl: [Vec<Pmu>; 2],
    /// Whether the kernel has found memory behind one.
    pub has_cxl_memory: bool,
    /// A Xeon's CHAs, which tell local requests from remote ones.
    pub home_agents: Vec<Pmu>,
    /// AMD's data fabric.
    pub fabric: Option<Pmu>,
    /// AMD's L3, of which a socket has several.
    pub caches: Option<Pmu>,
}

impl Memory {
    pub fn read(sysfs: &Sysfs) -> Result<Self> {
        let of_type = |name| Pmu::of_type(sysfs, name);
        let cxl_devices = names(&sysfs.path("bus/cxl/devices"))?;
        Ok(Self {
            channels: [of_type("uncore_imc")?, Pmu::all(sysfs, "amd_umc_")?].concat(),
            capacity: dimms::capacity(sysfs),
            may_have_optane: sysfs.path("firmware/acpi/tables/NFIT").exists(),
            hbm: of_type("uncore_hbm")?,
            cxl: [of_type("uncore_cxlcm")?, of_type("uncore_cxldp")?],
            has_cxl_memory: cxl_devices.iter().any(|name| name.starts_with("mem")),
            home_agents: of_type("uncore_cha")?,
            fabric: Pmu::named(sysfs, "amd_df"),
            caches: Pmu::named(sysfs, "amd_l3"),
        })
    }

    pub fn pmus(&self) -> Vec<Pmu> {
        let [link_layers, data_paths] = &self.cxl;
        let xeons = [
            &self.channels[..],
            &self.hbm,
            link_layers,
            data_paths,
            &self.home_agents,
        ];
        [
            &xeons.concat(),
            self.fabric.as_slice(),
            self.caches.as_slice(),
        ]
        .concat()
    }
}
