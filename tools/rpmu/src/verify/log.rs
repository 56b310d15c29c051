// SPDX-License-Identifier: GPL-2.0

//! The kernel's complaints.

use anyhow::{Context, Result};
use rpmu_abi::kmsg::Kmsg;

/// What the kernel or either driver logs when the PMU is mishandled.
const COMPLAINTS: [&str; 5] = [
    "NMI received for unknown reason",
    "WARNING:",
    "unchecked MSR access",
    "irq loop stuck",
    "status bit does not clear",
];

/// The log, from when this was made.
pub struct Log(Kmsg);

impl Log {
    pub fn start() -> Result<Self> {
        Kmsg::from_now()
            .map(Self)
            .context("only root can read the kernel's log")
    }

    /// Those since the last call.
    pub fn complaints(&self) -> Result<Vec<String>> {
        let messages = self
            .0
            .take()
            .context("cannot read all of the kernel's log")?;
        let is_complaint = |text: &String| COMPLAINTS.iter().any(|words| text.contains(words));
        Ok(messages
            .into_iter()
            .map(|message| message.text)
            .filter(is_complaint)
            .collect())
    }
}
