// SPDX-License-Identifier: GPL-2.0

//! The `[pmu]` table of a machine file, and a hybrid's `[[kind]]` tables.

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PmuSpec {
    pub version: u32,
    /// As CPUID counts them, on Intel in leaf 0xa. So is the next.
    pub counters: usize,
    #[serde(default)]
    pub fixed_counters: usize,
    /// The general counters that are there, if those are others.
    pub counter_mask: Option<u32>,
    pub fixed_counter_mask: Option<u32>,
    /// Whether CPUID has leaf 0x23, which tells the masks.
    #[serde(default)]
    pub extended_leaf: bool,
    /// Whether a select has `eq` and a second unit mask.
    #[serde(default)]
    pub second_umask: bool,
    /// CPUID leaf 0x1a.
    #[serde(default)]
    pub core_type: u32,
    #[serde(default)]
    pub full_width_writes: bool,
    #[serde(default)]
    pub tsx: bool,
    #[serde(default)]
    pub tsx_force_abort: bool,
    topdown: Option<bool>,
    #[serde(default)]
    pub smm_freeze: bool,
    #[serde(default)]
    pub leaks_to_sibling: bool,
    /// The only general counters that count with the kernel left out.
    pub user_only_counters: Option<Vec<usize>>,
    #[serde(default)]
    pub min_period: u64,
    #[serde(default, deserialize_with = "super::wide")]
    pub status_at_reset: u64,
    #[serde(default)]
    pub restrictions: Vec<Restriction>,
    /// How many branches it records.
    #[serde(default)]
    pub lbr_depth: usize,
    /// As in IA32_PERF_CAPABILITIES. So is the next.
    #[serde(default)]
    pub lbr_format: u8,
    #[serde(default)]
    pub pebs_format: u8,
    /// Whether PEBS is as KVM offers it: on general counters, and with only the basic group.
    #[serde(default)]
    pub basic_pebs: bool,
    /// The general counters whose events its branch records can count.
    #[serde(default)]
    pub branch_counters: u8,
    /// By their status bits: the counters that an overflow can reload, and those whose overflow can.
    #[serde(default)]
    pub reloaded_counters: u64,
    #[serde(default)]
    pub reloading_counters: u64,
    /// Whether `rdpmc` can be made to clear the top-down metrics.
    #[serde(default)]
    pub metrics_clear: bool,
    /// Whether a counter can be hidden from `rdpmc` in user mode.
    #[serde(default)]
    pub rdpmc_user_disable: bool,
    /// Whether AMD's interrupt can freeze the branches.
    #[serde(default)]
    pub lbr_freeze: bool,
    #[serde(default)]
    pub ibs: bool,
}

fn low_bits(count: usize) -> u32 {
    ((1u64 << count.min(32)) - 1) as u32
}

impl PmuSpec {
    pub const ARCHITECTURAL_LBR: u8 = 0x3f;
    pub const ARCHITECTURAL_PEBS: u8 = 0xf;

    pub fn has_architectural_lbr(&self) -> bool {
        self.lbr_format == Self::ARCHITECTURAL_LBR
    }

    /// Whether PEBS has the one layout that it had before Ice Lake.
    pub fn has_fixed_records(&self) -> bool {
        matches!(self.pebs_format, 2 | 3)
    }

    /// Whether software chooses the groups of a PEBS record.
    pub fn has_adaptive_records(&self) -> bool {
        self.pebs_format >= 4 && !self.basic_pebs
    }

    /// The status bits of all counters.
    pub fn counter_bits(&self) -> u64 {
        u64::from(self.general()) | (u64::from(self.fixed()) << 32)
    }

    /// The general counters that are there.
    pub fn general(&self) -> u32 {
        self.counter_mask.unwrap_or(low_bits(self.counters))
    }

    /// The fixed counters that are there.
    pub fn fixed(&self) -> u32 {
        self.fixed_counter_mask
            .unwrap_or(low_bits(self.fixed_counters))
    }

    pub fn has_general(&self, number: usize) -> bool {
        number < 32 && (self.general() >> number) & 1 != 0
    }

    pub fn has_fixed(&self, number: usize) -> bool {
        number < 32 && (self.fixed() >> number) & 1 != 0
    }

    /// A PMU of another version, with the counters that have the bits `counters` of the status
    /// register. `None` if the model has no registers for them.
    pub fn with_registers(&self, version: u64, counters: u64) -> Option<Self> {
        let (general, fixed) = (counters as u32, (counters >> 32) as u32);
        (version <= 6 && general <= 0x3ff && fixed <= 0x7f).then(|| Self {
            version: version as u32,
            counter_mask: Some(general),
            fixed_counter_mask: Some(fixed),
            ..self.clone()
        })
    }

    /// Whether there is a PERF_METRICS.
    pub fn has_metrics(&self) -> bool {
        self.topdown
            .unwrap_or(self.version >= 5 && self.has_fixed(3))
    }
}

/// An event that does not work everywhere. The first that matches applies.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Restriction {
    pub event: u8,
    pub umask: Option<u8>,
    pub counters: Option<Vec<usize>>,
    #[serde(default)]
    pub min_period: u64,
}

/// The next so many cores of each socket, and their PMU.
#[derive(Clone, Debug)]
pub(super) struct Kind {
    pub cores: usize,
    pub pmu: PmuSpec,
}

/// Each `[[kind]]` of a file. Beside `cores`, it has the keys of `[pmu]` in which it differs.
pub(super) fn kinds(file: &toml::Table) -> Result<Vec<Kind>, String> {
    let tables = file.get("kind").and_then(toml::Value::as_array);
    let kind = |own: &toml::Table| {
        let common = file.get("pmu").and_then(toml::Value::as_table);
        let mut keys = common.ok_or("it needs a [pmu] table")?.clone();
        keys.extend(own.clone());
        let cores = keys.remove("cores").ok_or("cores is missing")?;
        let cores = cores.try_into::<u8>();
        Ok(Kind {
            cores: cores.map_err(|error| format!("cores: {error}"))?.into(),
            pmu: keys.try_into().map_err(|error| error.to_string())?,
        })
    };
    let tables = tables.into_iter().flatten();
    tables
        .filter_map(toml::Value::as_table)
        .enumerate()
        .map(|(n, own)| kind(own).map_err(|why: String| format!("kind {n}: {}", why.trim_end())))
        .collect()
}
