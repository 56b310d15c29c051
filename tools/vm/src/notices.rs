// SPDX-License-Identifier: GPL-2.0

//! Tells the user which of the events that they have counted say nothing of their program.

use crate::failure::say;
use std::path::PathBuf;

/// How the model begins such a line among QEMU's messages.
pub const PREFIX: &str = "not modelled: ";

const CODES_SHOWN: usize = 12;

fn sentences(notices: &[&str]) -> Vec<String> {
    let (uncore, codes): (Vec<&str>, Vec<_>) = notices.iter().partition(|&&own| own == "uncore");
    let shown = codes[..codes.len().min(CODES_SHOWN)].join(", ");
    let rest = match codes.len().saturating_sub(CODES_SHOWN) {
        0 => String::new(),
        more => format!(" and {more} more, which the log has"),
    };
    let of_core = format!(
        "the model lacks these events, so they count 0 whatever the program does: {shown}{rest}"
    );
    let of_uncore = "the model's uncore counts made-up traffic, and of a program only its non-temporal accesses";
    let all = [(codes.len(), of_core), (uncore.len(), of_uncore.to_owned())];
    all.into_iter()
        .filter(|own| own.0 != 0)
        .map(|own| own.1)
        .collect()
}

pub struct Notices {
    /// The file of QEMU's messages.
    path: PathBuf,
    told: usize,
}

impl Notices {
    pub fn new(path: PathBuf) -> Self {
        Self { path, told: 0 }
    }

    /// Prints those that have come since the last call.
    pub fn tell(&mut self) {
        let messages = std::fs::read_to_string(&self.path).unwrap_or_default();
        let whole = messages
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'));
        let new = Vec::from_iter(
            whole
                .filter_map(|line| line.strip_prefix(PREFIX))
                .skip(self.told),
        );
        self.told += new.len();
        sentences(&new).into_iter().for_each(say);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_events_make_one_short_line() {
        assert!(sentences(&[]).is_empty());
        let lines = sentences(&[&["r108"; 30][..], &["uncore"]].concat());
        assert!(
            lines[0].ends_with("r108, r108 and 18 more, which the log has"),
            "{lines:?}"
        );
        assert!(lines[1].contains("made-up traffic"));
    }
}
