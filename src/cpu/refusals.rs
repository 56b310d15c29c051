// SPDX-License-Identifier: GPL-2.0

//! Tells users why an event was not opened. An error number alone has many causes.

use super::hw::Refusal;
use crate::sys::{
    local::{Local, LocalByte},
    sysfs::Text,
};
use kernel::{fmt::Write, prelude::*, str::Formatter, sync::Arc};

#[derive(Default)]
pub(super) struct Refusals {
    last: LocalByte<Option<Refusal>>,
    /// A bit for each reason that the log has.
    logged: Local<u64>,
}

impl Refusals {
    /// Notes a reason, and returns its error.
    pub(super) fn report(&self, refusal: Refusal) -> Error {
        self.last.set(Some(refusal));
        // The perf tool runs into these by itself, but for the last, which the owner logs.
        let is_routine = matches!(
            refusal,
            Refusal::NoPreciseSamples
                | Refusal::TooPrecise
                | Refusal::NotInIbs
                | Refusal::NoPreciseCounter
                | Refusal::BranchStack
                | Refusal::AbsentGeneric
                | Refusal::MeaninglessCache
                | Refusal::OtherKind
                | Refusal::Busy
        );
        let bit = 1 << refusal as u8;
        if !is_routine && self.logged.get() & bit == 0 {
            self.logged.or(bit);
            pr_info!("an event was refused with {}\n", refusal.text());
        }
        refusal.into()
    }
}

/// The file `last_refusal`.
impl Text for Arc<Refusals> {
    fn show(&self, out: &mut Formatter<'_>) -> Result {
        Ok(out.write_str(self.last.get().map_or("none", Refusal::text))?)
    }
}
