// SPDX-License-Identifier: GPL-2.0

//! Waits for the events that are being opened. perf opens each under SRCU, and exports a wait for that
//! only as part of taking a PMU away.

use crate::sys::bindings;
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*,
    time::{delay::fsleep, Delta},
    types::Opaque,
};

/// In place of a PMU's device: it is to have none.
const NO_DEVICE: usize = usize::MAX;

/// Tries `step` until there is memory for it, for what has no way back.
pub(super) fn insist<T>(mut step: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match step() {
            Err(error) if error == ENOMEM => fsleep(Delta::from_millis(10)),
            other => return other,
        }
    }
}

extern "C" fn decline(_event: *mut bindings::perf_event) -> c_int {
    ENOENT.to_errno()
}

/// Returns once each event that was being opened or inherited is on its PMU's list, or has failed. It
/// waits for RCU too. The caller must not be opening an event itself.
pub(crate) fn wait_for_openers() {
    let pmu = Opaque::<bindings::pmu>::zeroed();
    // SAFETY: The PMU takes no event, so perf calls nothing else of it. It stays where it is until it
    // has been unregistered. Without a device or a type of its own, only memory can be lacking.
    let _ = insist(|| unsafe {
        pmu.get().write(bindings::pmu {
            dev: ptr::without_provenance_mut(NO_DEVICE),
            task_ctx_nr: bindings::perf_invalid_context,
            event_init: Some(decline),
            ..Zeroable::zeroed()
        });
        let name = c"rpmu_barrier".as_char_ptr();
        to_result(bindings::perf_pmu_register(pmu.get(), name, -1))?;
        to_result(bindings::perf_pmu_unregister(pmu.get()))
    });
}
