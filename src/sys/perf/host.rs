// SPDX-License-Identifier: GPL-2.0

//! The PMUs that the kernel has of its own.

use crate::sys::bindings;
use core::ptr;
use kernel::{bindings as core_bindings, device::Device, error::from_err_ptr, prelude::*};

/// The PMUs on perf's bus whose events can join another PMU's group. None is ever unregistered.
const SOFTWARE: [&[u8]; 8] = [
    b"software",
    b"tracepoint",
    b"breakpoint",
    b"kprobe",
    b"uprobe",
    b"msr",
    b"intel_pt",
    b"intel_bts",
];

/// Two more have no device.
const CLOCKS: [u32; 2] = [
    bindings::PERF_COUNT_SW_CPU_CLOCK,
    bindings::PERF_COUNT_SW_TASK_CLOCK,
];

/// What a module must know of perf to register a PMU.
///
/// # Invariants
///
/// `bus` is perf's. Each of `software` is null, or a PMU that stays registered for good.
#[derive(Clone, Copy)]
pub(crate) struct Host {
    pub(super) module: &'static ThisModule,
    bus: *const core_bindings::bus_type,
    software: [*mut bindings::pmu; SOFTWARE.len() + CLOCKS.len()],
}

// SAFETY: The pointers are to statics of the kernel, which does its own locking of them.
unsafe impl Send for Host {}
// SAFETY: As above.
unsafe impl Sync for Host {}

/// The PMU of a software event, which is a static.
fn pmu_of(config: u32) -> Result<*mut bindings::pmu> {
    let mut attr = bindings::perf_event_attr {
        type_: bindings::PERF_TYPE_SOFTWARE,
        size: size_of::<bindings::perf_event_attr>() as u32,
        config: config.into(),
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
    // SAFETY: The event is ours to release.
    unsafe {
        let pmu = (*event).pmu;
        bindings::perf_event_release_kernel(event);
        Ok(pmu)
    }
}

impl Host {
    /// Each event of a PMU that is registered with the result keeps `module` loaded.
    pub(crate) fn find(module: &'static ThisModule) -> Result<Self> {
        // perf does not export its bus, but an event leads to a PMU that is on it.
        // SAFETY: The software PMU and its device are never freed.
        let bus = unsafe {
            let device = (*pmu_of(bindings::PERF_COUNT_SW_DUMMY)?).dev;
            if device.is_null() {
                return Err(ENODEV);
            }
            (*device.cast::<core_bindings::device>()).bus
        };
        let mut host = Self {
            module,
            bus,
            software: [ptr::null_mut(); SOFTWARE.len() + CLOCKS.len()],
        };
        let mut software = host.software;
        let (named, clocks) = software.split_at_mut(SOFTWARE.len());
        for (pmu, name) in named.iter_mut().zip(SOFTWARE) {
            *pmu = host.find_pmu(|other| other == name).unwrap_or(*pmu);
        }
        for (pmu, config) in clocks.iter_mut().zip(CLOCKS) {
            *pmu = pmu_of(config)?;
        }
        // INVARIANT: Only built-in PMUs have been looked for.
        host.software = software;
        Ok(host)
    }

    /// Whether there is a PMU whose name `matches`.
    pub(crate) fn has_pmu(&self, matches: impl Fn(&[u8]) -> bool) -> bool {
        self.find_pmu(matches).is_some()
    }

    /// Nothing keeps the result alive.
    fn find_pmu<F: Fn(&[u8]) -> bool>(&self, matches: F) -> Option<*mut bindings::pmu> {
        // Not `dyn Fn`: with rustc 1.85, kCFI traps a call through that to a plain function.
        type Search<F> = (F, Option<*mut bindings::pmu>);

        /// # Safety
        ///
        /// `device` must be alive, and `search` must point to a [`Search`] that nothing else uses.
        unsafe extern "C" fn visit<F: Fn(&[u8]) -> bool>(
            device: *mut core_bindings::device,
            search: *mut c_void,
        ) -> c_int {
            // SAFETY: By the contract. The data of a device on this bus is its PMU.
            unsafe {
                let (matches, found) = &mut *search.cast::<Search<F>>();
                if matches(<Device>::from_raw(device).name().to_bytes()) {
                    *found = Some((*device).driver_data.cast());
                }
                found.is_some().into()
            }
        }

        let mut search: Search<F> = (matches, None);
        // SAFETY: By the invariant the bus is static. The iteration keeps each device alive.
        unsafe {
            core_bindings::bus_for_each_dev(
                self.bus,
                ptr::null_mut(),
                (&raw mut search).cast(),
                Some(visit::<F>),
            )
        };
        search.1
    }

    /// The PMUs whose events can join another PMU's group. They stay registered for good.
    pub(super) fn software(&self) -> impl Iterator<Item = *mut bindings::pmu> {
        self.software.into_iter().filter(|pmu| !pmu.is_null())
    }
}
