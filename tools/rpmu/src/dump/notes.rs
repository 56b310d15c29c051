// SPDX-License-Identifier: GPL-2.0

//! How a dump falls short of its host.

use crate::table::printable;

#[derive(Default)]
pub struct Notes {
    unread: Vec<String>,
    different: Vec<String>,
}

impl Notes {
    /// Something could not be read. `outcome` is what the file has instead.
    pub fn unread(&mut self, error: &anyhow::Error, outcome: &str) {
        let note = format!("Not read: {error:#}. {outcome}.");
        if !self.unread.contains(&note) {
            self.unread.push(note);
        }
    }

    /// The replay will not be like the host.
    pub fn differs(&mut self, what: impl std::fmt::Display) {
        self.different
            .push(format!("Not replayed exactly: {what}."));
    }

    pub fn is_complete(&self) -> bool {
        self.unread.is_empty()
    }

    pub fn lines(&self) -> impl Iterator<Item = String> + '_ {
        self.unread
            .iter()
            .chain(&self.different)
            .map(|note| printable(note))
    }
}
