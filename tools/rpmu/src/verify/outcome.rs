// SPDX-License-Identifier: GPL-2.0

//! What a check finds.

use serde::Serialize;

/// The numbers are exit statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pass = 0,
    /// The check could not be made.
    Unknown = 4,
    Fail = 3,
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub status: Status,
    pub detail: String,
}

/// Why a check has nothing to look at on this PMU.
#[derive(Debug)]
pub struct LeftOut(pub &'static str);

impl std::fmt::Display for LeftOut {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(self.0)
    }
}

/// `None` if the check is for another kind of host. Any error but [`LeftOut`] makes it unknown.
pub type Checked = anyhow::Result<Option<Outcome>>;

pub fn leave_out(reason: &'static str) -> Checked {
    anyhow::bail!(LeftOut(reason))
}

pub fn judge(passes: bool, detail: String) -> Checked {
    let status = if passes { Status::Pass } else { Status::Fail };
    Ok(Some(Outcome { status, detail }))
}

/// Whether a count is all of `truth`, and at most a hundredth more. Silicon adds one for each
/// interrupt, and the code around a workload counts too.
pub fn is_about(count: u64, truth: u64) -> bool {
    (truth..=truth + truth / 100).contains(&count)
}
