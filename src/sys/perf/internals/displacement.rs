// SPDX-License-Identifier: GPL-2.0

//! Takes the built-in driver's PMUs away from perf, and gives them back.
//!
//! The driver itself stays, with its data, its hotplug callbacks and its NMI handler.

use super::{
    barrier::insist,
    built_in::BuiltIn,
    holders::Holders,
    hooks::{Handler, Hooks, Neighbour, Origin},
    removal,
    subsystem::{SoftwarePmu, Subsystem},
};
use crate::sys::bindings;
use core::ptr;
use kernel::{error::to_result, prelude::*};

/// Lets no event in that would be in the way.
struct Closed;

impl Handler for Closed {
    fn event_init(
        &self,
        to: Neighbour,
        origin: Origin,
        proceed: impl FnOnce() -> Result,
    ) -> Result {
        // A fork's event has a parent, which is in the way already.
        match to == Neighbour::ProcessorTrace || origin == Origin::Fork {
            true => proceed(),
            false => Err(EBUSY),
        }
    }
}

/// Fails with `EBUSY`, and logs who is the cause, if perf still has a use for the PMUs.
///
/// A software event that has been in a group with one of theirs is such a use: it stays in their
/// context. BTS has the driver's buffers.
fn check_unused(perf: &Subsystem, built_in: &BuiltIn) -> Result {
    let branch_trace = perf.branch_trace().map(SoftwarePmu::as_raw);
    let software = perf.software().filter(|&pmu| Some(pmu) != branch_trace);
    // SAFETY: They all differ, and are registered.
    let holders =
        unsafe { Holders::find(Iterator::chain(built_in.pmus(), branch_trace), software) };
    if !holders.is_empty() {
        pr_warn!("cannot take over: the counters are in use by {}\n", holders);
        return Err(EBUSY);
    }
    Ok(())
}

/// Forgets what perf has freed of a PMU, and would otherwise free or use again.
///
/// # Safety
///
/// `pmu` must be allocated, and not registered.
unsafe fn forget_freed(pmu: *mut bindings::pmu) {
    // SAFETY: By the contract.
    unsafe { ((*pmu).dev, (*pmu).cpu_pmu_context) = (ptr::null_mut(), ptr::null_mut()) };
}

/// The built-in PMUs' absence, for as long as this lives. Their names and types must be free again
/// when it is dropped.
///
/// # Invariants
///
/// None of the PMUs is registered.
pub(crate) struct Displacement(BuiltIn);

impl Displacement {
    /// Takes all of them, or none.
    pub(crate) fn new(perf: &mut Subsystem) -> Result<Option<Self>> {
        let Some(built_in) = perf.built_in.filter(|_| !perf.is_displaced) else {
            return Ok(None);
        };
        // First, so that nobody's event fails for the sake of an attempt that must fail too.
        check_unused(perf, &built_in)?;
        let _closed = Hooks::new(perf, Closed)?;
        check_unused(perf, &built_in)?;
        for pmu in built_in.pmus() {
            // SAFETY: The PMU is registered, has no event and no stray, and accepts none.
            unsafe {
                removal::unregister(pmu);
                forget_freed(pmu);
            }
        }
        perf.is_displaced = true;
        // INVARIANT: Just unregistered.
        Ok(Some(Self(built_in)))
    }
}

impl Drop for Displacement {
    fn drop(&mut self) {
        for pmu in self.0.pmus() {
            // SAFETY: By the invariant the PMU is not registered, nor is it after a failure. It and its
            // name are never freed.
            unsafe {
                // Any other gets the lowest type that is free, which is the one that it had.
                let is_main = (*pmu).type_ == bindings::PERF_TYPE_RAW as c_int;
                let (name, pmu_type) = ((*pmu).name, if is_main { (*pmu).type_ } else { -1 });
                let register = || {
                    to_result(bindings::perf_pmu_register(pmu, name, pmu_type))
                        .inspect_err(|_| forget_freed(pmu))
                };
                if let Err(error) = insist(register) {
                    let name = CStr::from_char_ptr(name);
                    pr_err!("cannot give the PMU {} back: {:?}\n", name, error);
                }
            }
        }
        pr_info!("the built-in driver has the core counters again\n");
    }
}
