// SPDX-License-Identifier: GPL-2.0

//! From a file to a [`Machine`].

use super::{check, pmu, text, Machine};
use std::path::Path;

/// The format that this release reads.
const FORMAT: i64 = 1;

impl Machine {
    /// Reads and checks a machine file.
    pub fn load(path: &Path) -> Result<Self, String> {
        Self::parse(&text::read(path)?).map_err(|message| text::shortened(&message))
    }

    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        // The version comes first: it explains keys that this release does not know.
        let table: toml::Table = text.parse().map_err(|e: toml::de::Error| e.to_string())?;
        match table.get("format").and_then(toml::Value::as_integer) {
            Some(FORMAT) => {}
            Some(other) => return Err(format!("format is {other}; this release reads {FORMAT}")),
            None => return Err(format!("the file must start with `format = {FORMAT}`")),
        }
        let mut machine: Self = toml::from_str(text).map_err(|error| error.to_string())?;
        machine.kinds = pmu::kinds(&table)?;
        check::check(&machine)?;
        Ok(machine)
    }
}
