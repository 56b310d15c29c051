// SPDX-License-Identifier: GPL-2.0

//! What a table is of, and its columns.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Bytes,
    /// The share of a capacity that is in use.
    Utilisation,
    /// A share of the time, or of the traffic.
    Share,
    /// Bytes that the other columns may have too.
    AllBytes,
    Nanoseconds,
}

impl Unit {
    pub fn is_bytes(self) -> bool {
        matches!(self, Self::Bytes | Self::AllBytes)
    }
}

pub struct Column {
    pub title: &'static str,
    /// Its name in JSON, less its unit.
    pub key: &'static str,
    pub unit: Unit,
    pub help: &'static str,
}

impl Column {
    pub const fn new(
        title: &'static str,
        key: &'static str,
        unit: Unit,
        help: &'static str,
    ) -> Self {
        Self {
            title,
            key,
            unit,
            help,
        }
    }
}

/// What a report has a row for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum About {
    Links,
    Ports,
    /// And each socket.
    Channels,
    FabricLinks,
    Processes,
    Cgroups,
}

/// What a report is of.
pub struct Topic {
    /// As on the command line.
    pub name: &'static str,
    pub about: About,
    pub columns: &'static [Column],
    /// How many of those come before the status in CSV.
    pub first_columns: usize,
    /// The unit for bytes in tables, and its size.
    pub unit: (&'static str, f64),
}

impl Topic {
    pub fn is_of_tasks(&self) -> bool {
        matches!(self.about, About::Processes | About::Cgroups)
    }

    pub fn has(&self, unit: Unit) -> bool {
        self.columns.iter().any(|column| column.unit == unit)
    }
}
