// SPDX-License-Identifier: GPL-2.0

//! Which distribution this is, and what `src/supported/distributions` says of it.

use std::fs;
use std::path::Path;

const TABLE: &str = include_str!("../../../../src/supported/distributions");

/// The ID of every distribution that the table does not know.
const OTHER: &str = "other";

pub struct Distribution(String);

/// The table's text for a key, which may have several lines.
fn rows(id: &str, key: &str) -> Option<String> {
    let text = |line: &'static str| {
        let (its_id, rest) = line.split_once(' ')?;
        let (its_key, text) = rest.trim_start().split_once(' ')?;
        (its_id == id && its_key == key).then_some(text.trim_start())
    };
    let lines = TABLE.lines().filter(|line| !line.starts_with('#'));
    let lines: Vec<_> = lines.filter_map(text).collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}

impl Distribution {
    /// The first of `ID` and `ID_LIKE` in `os-release` that the table knows.
    pub fn of(root: &Path) -> Self {
        let bytes = fs::read(root.join("etc/os-release"))
            .or_else(|_| fs::read(root.join("usr/lib/os-release")))
            .unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let value = |key| text.lines().rev().find_map(|line| line.strip_prefix(key));
        let values = ["ID=", "ID_LIKE="].into_iter().filter_map(value);
        let mut ids = values.flat_map(|value| value.split([' ', '"', '\'']));
        let known = ids.find(|id| rows(id, "install").is_some());
        Self(known.unwrap_or(OTHER).to_owned())
    }

    pub fn fact(&self, key: &str) -> Option<String> {
        rows(&self.0, key).or_else(|| rows(OTHER, key))
    }

    /// How to install the table's `package.NAME` for a kernel, if there is such a thing.
    pub fn install(&self, name: &str, release: &str) -> Option<String> {
        let packages = self.fact(&format!("package.{name}"))?;
        let command = self.fact("install").unwrap_or_else(|| "install".into());
        Some(format!("{command} {packages}").replace("{release}", release))
    }
}
