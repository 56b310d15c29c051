// SPDX-License-Identifier: GPL-2.0

//! The PMUs that see memory traffic: a Xeon's, or those of the kernel's `amd_uncore`.

use super::pmu::Pmu;
use super::Sysfs;
use anyhow::Result;

pub struct Memory {
    /// A Xeon's are the same on each socket. Each of AMD's is on one socket, from Zen 4 on.
    pub channels: Vec<Pmu>,
    /// A Xeon's CHAs, which tell local requests from remote ones.
    pub home_agents: Vec<Pmu>,
    /// AMD's data fabric.
    pub fabric: Option<Pmu>,
}

impl Memory {
    pub fn read(sysfs: &Sysfs) -> Result<Self> {
        Ok(Self {
            channels: [
                Pmu::of_type(sysfs, "uncore_imc")?,
                Pmu::all(sysfs, "amd_umc_")?,
            ]
            .concat(),
            home_agents: Pmu::of_type(sysfs, "uncore_cha")?,
            fabric: Pmu::named(sysfs, "amd_df"),
        })
    }

    pub fn pmus(&self) -> Vec<Pmu> {
        [&self.channels, &self.home_agents, self.fabric.as_slice()].concat()
    }
}
