// SPDX-License-Identifier: GPL-2.0

//! The names of the core PMUs.

use super::kinds::Kinds;
use crate::cpu::hw::{
    probe::{Environment, Mode},
    Vendor,
};
use kernel::{prelude::*, str::CString};

/// What a hybrid's PMUs have after "cpu" or "rpmu", by the number of the kind.
const SUFFIXES: [&str; 3] = ["_core", "_atom", "_lowpower"];

#[derive(Clone, Copy)]
pub(in crate::cpu) struct Naming {
    stem: &'static str,
    /// Whether the first has no suffix.
    is_first_plain: bool,
}

impl Naming {
    pub(in crate::cpu) fn new<V: Vendor>(kinds: &Kinds<V>, environment: &Environment) -> Self {
        // A model that is sold without its E-cores has the names of a hybrid only where perf's
        // event tables need them, and not for those who load it as an unlisted one.
        let is_beside = environment.mode == Mode::Beside;
        let may_be_plain = is_beside || environment.unlisted_cpu;
        let is_hybrid = kinds.all.iter().any(|cpus| cpus.hw.is_hybrid());
        Self {
            stem: if is_beside { "rpmu" } else { "cpu" },
            is_first_plain: !kinds.are_several() || (may_be_plain && !is_hybrid),
        }
    }

    pub(in crate::cpu) fn suffix(self, kind: usize) -> Option<&'static str> {
        let suffix = SUFFIXES.get(kind).copied();
        suffix.filter(|_| kind != 0 || !self.is_first_plain)
    }

    pub(in crate::cpu) fn name(self, kind: usize) -> Result<CString> {
        CString::try_from_fmt(fmt!("{}{}", self.stem, self.suffix(kind).unwrap_or("")))
    }
}
