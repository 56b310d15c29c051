// SPDX-License-Identifier: GPL-2.0

//! The record of what software has done to the hardware.

use rpmu_control::Tally;
use std::collections::{HashMap, HashSet};

/// An event that tells nothing of the program that it is counted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Notice {
    /// The core's event with this code counts nothing.
    Unmodelled(u64),
    /// The uncore's count traffic that is made up.
    Uncore,
}

#[derive(Default)]
pub(crate) struct Ledger {
    tallies: HashMap<Tally, u64>,
    /// By MSR, and whether it was a write.
    msrs: HashMap<(u32, bool), u64>,
    /// Violations that have not been reported yet.
    pub violations: Vec<String>,
    /// Likewise.
    pub notices: Vec<Notice>,
    noticed: HashSet<Notice>,
    /// Not to one who has asked for synthetic events.
    pub gives_notices: bool,
}

impl Ledger {
    pub fn count(&mut self, tally: Tally) {
        self.add(tally, 1);
    }

    pub fn add(&mut self, tally: Tally, count: u64) {
        *self.tallies.entry(tally).or_default() += count;
    }

    pub fn count_msr(&mut self, msr: u32, write: bool) {
        self.count(if write {
            Tally::MsrWrites
        } else {
            Tally::MsrReads
        });
        *self.msrs.entry((msr, write)).or_default() += 1;
    }

    pub fn violation(&mut self, what: String) {
        self.count(Tally::Violations);
        self.violations.push(what);
    }

    pub fn notice(&mut self, notice: Notice) {
        if self.gives_notices && self.noticed.insert(notice) {
            self.notices.push(notice);
        }
    }

    pub fn get(&self, tally: Tally) -> u64 {
        self.tallies.get(&tally).copied().unwrap_or(0)
    }

    pub fn get_msr(&self, msr: u32, write: bool) -> u64 {
        self.msrs.get(&(msr, write)).copied().unwrap_or(0)
    }
}
