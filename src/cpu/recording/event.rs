// SPDX-License-Identifier: GPL-2.0

//! What one event asks the hardware to record, and whether it may.

use crate::counter::{CounterMask, LocalMask};
use crate::cpu::hw::{
    lbr::{Filter, Lbr},
    Coverage, Encoding, Precise, Refusal, Vendor, Wanted,
};
use crate::sys::{local::Local, perf::Attr};

/// The branches that `attr` asks for. An event that only counts has no sample to put them in.
fn branches<V: Vendor>(
    hw: &V,
    attr: &Attr,
    of_leader: Option<Filter>,
) -> Result<Option<Filter>, Refusal> {
    let Some(request) = attr.branch_request() else {
        return Ok(None);
    };
    let lbr = hw.lbr().ok_or(Refusal::BranchStack)?;
    if request.call_stack() && !lbr.has_call_stack() {
        return Err(Refusal::BranchFilter);
    }
    lbr.check(request)?;
    let filter = match request.counters() {
        true if lbr.counters().is_empty() => return Err(Refusal::BranchCounters),
        true if request.call_stack() => None,
        true if request.only_counts() => of_leader,
        _ => Some(Filter::new(request, V::Lbr::FUSES)?),
    };
    Ok(Some(filter.ok_or(Refusal::CountsWithoutBranches)?).filter(|_| attr.is_sampling()))
}

/// An event's records may not have all that it asks for: from now on, or while its group has counts that
/// the hardware has not.
const LACKS_FOR_GOOD: u8 = 1 << 0;
const LACKS_COUNTS: u8 = 1 << 1;

/// What an event has to do with the other counters of its group.
#[derive(Default)]
pub(in crate::cpu) struct Ties {
    /// By their places in the group, the others whose overflow reloads it.
    pub(in crate::cpu) causes: u32,
    /// Whether the branch records count its events.
    pub(in crate::cpu) is_between_branches: bool,
    /// Whether its records can have their counts.
    pub(in crate::cpu) wants_counts: bool,
    /// If they do: the counters of its group, with its own.
    pub(in crate::cpu) snapped: LocalMask,
    /// 0 unless its branches come with counts. Then a byte for each of those, with one more than the number of
    /// its counter, or all ones.
    pub(in crate::cpu) order: Local<u32>,
}

pub(in crate::cpu) struct Recording<V: Vendor> {
    pub(in crate::cpu) branches: Option<Filter>,
    pub(super) precise: Option<Wanted<V>>,
    pub(in crate::cpu) ties: Ties,
    /// Whether it has none of the three. Each task switch asks, and this takes one comparison.
    is_empty: bool,
    /// Whether its counter or its records must be set up once its whole group has counters.
    is_tied: bool,
    /// Whether its branches come from the registers, and not from a record.
    pub(super) reads_branches: bool,
    /// Whether it has a whole CPU's branches, and so keeps the probe on task switches there.
    pub(in crate::cpu) uses_probe: bool,
    /// Whether nothing has been found against batching its samples when it was opened.
    may_batch: bool,
    lacks: Local<u8>,
}

impl<V: Vendor> Recording<V> {
    /// What `attr` asks for, in the group of a `leader`. That may change how the event is to be counted.
    #[inline(always)]
    pub(in crate::cpu) fn new(
        hw: &V,
        encoding: &mut Encoding<V::Config>,
        attr: &Attr,
        leader: Option<&Self>,
    ) -> Result<Self, Refusal> {
        let branches = branches(hw, attr, leader.and_then(|own| own.branches))?;
        let (precise, coverage) = match attr.precision() {
            0 => (None, Coverage::default()),
            _ => {
                let depth = branches.and(hw.lbr()).map_or(0, Lbr::depth);
                let (wanted, coverage) = hw.precise()?.encode(encoding, attr, depth)?;
                (Some(wanted), coverage)
            }
        };
        let is_tied = coverage.has_counts || attr.depends_on_group();
        // A call stack's index is of use only once the stack has wrapped round.
        let lacks_index =
            branches.is_some_and(|own| own.wants_index() && !own.selection.call_stack());
        Ok(Self {
            is_empty: branches.is_none() && precise.is_none() && !is_tied,
            is_tied,
            reads_branches: branches.is_some() && !coverage.has_branches,
            lacks: Local::new(u8::from(!coverage.has_all || lacks_index) * LACKS_FOR_GOOD),
            ties: Ties {
                is_between_branches: attr.branch_request().is_some_and(|own| own.counters()),
                wants_counts: coverage.has_counts,
                ..Ties::default()
            },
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
        self.lacks.get() == 0
    }

    /// From now on its samples must tell which registers the newest branch was in. No record has that.
    pub(super) fn note_need_of_index(&self) {
        self.lacks.set(self.lacks.get() | LACKS_FOR_GOOD);
    }

    /// Whether it has any [`Ties`] of its own. On a CPU without records this costs nothing.
    pub(in crate::cpu) fn is_tied(&self) -> bool {
        size_of::<Option<Wanted<V>>>() != 0 && self.is_tied
    }

    /// Sets [`Ties::snapped`], for an event that wants counts.
    pub(in crate::cpu) fn set_snapped(&self, counters: CounterMask) {
        self.ties.snapped.set(counters);
        let lacking = u8::from(counters.is_empty()) * LACKS_COUNTS;
        self.lacks.set((self.lacks.get() & !LACKS_COUNTS) | lacking);
    }
}
