// SPDX-License-Identifier: GPL-2.0

//! Finding out which PMUs the kernel has.

use crate::sys::bindings;
use core::ptr;
use kernel::{bindings as core_bindings, device::Device, error::from_err_ptr, prelude::*};

/// Whether there is a PMU whose name `matches`.
pub(crate) fn any_registered<F: Fn(&[u8]) -> bool>(matches: F) -> Result<bool> {
    /// # Safety
    ///
    /// `device` must be alive, and `matches` must point to an `F`.
    unsafe extern "C" fn visit<F: Fn(&[u8]) -> bool>(
        device: *mut core_bindings::device,
        matches: *mut c_void,
    ) -> c_int {
        // SAFETY: By the contract.
        unsafe { (*matches.cast::<F>())(<Device>::from_raw(device).name().to_bytes()) }.into()
    }

    // perf does not export its bus, but any event leads to a PMU that is on it.
    let mut attr = bindings::perf_event_attr {
        type_: bindings::PERF_TYPE_SOFTWARE,
        size: size_of::<bindings::perf_event_attr>() as u32,
        config: bindings::PERF_COUNT_SW_DUMMY.into(),
        ..Default::default()
    };
    attr.set_disabled(1);
    // SAFETY: The attributes are valid. x86 never takes CPU 0 offline.
    let event = from_err_ptr(unsafe {
        bindings::perf_event_create_kernel_counter(
            &mut attr,
            0,
            ptr::null_mut(),
            None,
            ptr::null_mut(),
        )
    })?;
    // SAFETY: The event is ours to release. The software PMU and its device are never freed.
    let device = unsafe {
        let device = (*(*event).pmu).dev.cast::<core_bindings::device>();
        bindings::perf_event_release_kernel(event);
        device
    };
    if device.is_null() {
        return Err(ENODEV);
    }

    let matches = ptr::from_ref(&matches).cast_mut().cast();
    // SAFETY: The bus is static, and the iteration keeps each device alive for `visit`.
    let found = unsafe {
        core_bindings::bus_for_each_dev((*device).bus, ptr::null_mut(), matches, Some(visit::<F>))
    };
    Ok(found > 0)
}
