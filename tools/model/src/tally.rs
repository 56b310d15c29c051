// SPDX-License-Identifier: GPL-2.0

//! The record of what software has done to the hardware.

use rpmu_control::Tally;
use std::collections::HashMap;

#[derive(Default)]
pub(crate) struct Ledger {
    tallies: HashMap<Tally, u64>,
    /// By MSR, and whether it was a write.
    msrs: HashMap<(u32, bool), u64>,
    /// Violations that have not been reported yet.
    pub violations: Vec<String>,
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

    pub fn get(&self, tally: Tally) -> u64 {
        self.tallies.get(&tally).copied().unwrap_or(0)
    }

    pub fn get_msr(&self, msr: u32, write: bool) -> u64 {
        self.msrs.get(&(msr, write)).copied().unwrap_or(0)
    }
}
