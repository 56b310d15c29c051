// SPDX-License-Identifier: GPL-2.0

//! What one event asks the hardware to record, and whether it may.

use crate::cpu::hw::{
    lbr::{Filter, Lbr},
    Encoding, Precise, Refusal, Vendor, Wanted,
};
use crate::sys::{local::Local, perf::Attr};

/// The branches that `attr` asks for. An event that only counts has no sample to put them in.
fn branches<V: Vendor>(hw: &V, attr: &Attr) -> Result<Option<Filter>, Refusal> {
    let Some(request) = attr.branch_request() else {
        return Ok(None);
    };
    let lbr = hw.lbr().ok_or(Refusal::BranchStack)?;
    if request.call_stack() && !lbr.has_call_stack() {
        return Err(Refusal::BranchFilter);
    }
    lbr.check(request)?;
    Ok(Some(Filter::new(request, V::Lbr::FUSES)?).filter(|_| attr.is_sampling()))
}

pub(in crate::cpu) struct Recording<V: Vendor> {
    pub(super) branches: Option<Filter>,
    pub(super) precise: Option<Wanted<V>>,
    /// Whether it has neither. Each task switch asks, and this takes one comparison.
    is_empty: bool,
    /// Whether it has a whole CPU's branches, and so keeps the probe on task switches there.
    pub(in crate::cpu) uses_probe: bool,
    /// Whether nothing has been found against batching its samples when it was opened.
    may_batch: bool,
    /// Whether its samples must tell which registers the newest branch was in. No record has that.
    pub(super) needs_index: Local<bool>,
}

impl<V: Vendor> Recording<V> {
    /// What `attr` asks for. That may change how the event is to be counted.
    pub(in crate::cpu) fn new(
        hw: &V,
        encoding: &mut Encoding<V::Config>,
        attr: &Attr,
    ) -> Result<Self, Refusal> {
        let branches = branches(hw, attr)?;
        let precise = match attr.precision() {
            0 => None,
            _ => {
                let depth = branches.and(hw.lbr()).map_or(0, Lbr::depth);
                Some(hw.precise()?.encode(encoding, attr, depth)?)
            }
        };
        Ok(Self {
            is_empty: branches.is_none() && precise.is_none(),
            // A call stack's index is of use only once the stack has wrapped round.
            needs_index: Local::new(
                branches.is_some_and(|own| own.wants_index() && !own.selection.call_stack()),
            ),
            branches,
            precise,
            uses_probe: false,
            may_batch: false,
        })
    }

    /// Refuses an event that does not go with the `others` in its group.
    pub(in crate::cpu) fn admit<'a>(
        &self,
        hw: &V,
        mut others: impl Iterator<Item = (&'a V::Config, &'a Self)> + Clone,
    ) -> Result<(), Refusal> {
        if let Some(wanted) = &self.precise {
            hw.precise()?
                .admit(wanted, others.clone().map(|(config, _)| config))?;
        }
        let Some(own) = self.branches else {
            return Ok(());
        };
        let differs = |other: Filter| other.selection != own.selection;
        match others.any(|(_, other)| other.branches.is_some_and(differs)) {
            true => Err(Refusal::MixedBranchFilters),
            false => Ok(()),
        }
    }

    /// Whether the event only counts or takes plain samples.
    pub(in crate::cpu) fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// Whether its samples come from records, and not from the interrupt.
    pub(in crate::cpu) fn is_precise(&self) -> bool {
        self.precise.is_some()
    }

    /// For a precise event that is being opened.
    pub(in crate::cpu) fn allow_batches(&mut self, may_batch: bool) {
        self.may_batch = may_batch;
    }

    /// What that has been told. On a CPU without records this costs nothing.
    pub(in crate::cpu) fn may_batch(&self) -> bool {
        size_of::<Option<Wanted<V>>>() != 0 && self.may_batch
    }

    /// Whether a record has all that it asks of the hardware.
    pub(in crate::cpu) fn is_all_in_a_record(&self) -> bool {
        !self.needs_index.get()
    }
}
