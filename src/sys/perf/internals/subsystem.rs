// SPDX-License-Identifier: GPL-2.0

//! perf itself, and the PMUs that the kernel has of its own.

use super::built_in::{self, BuiltIn};
use super::listing::peek_pointer;
use crate::sys::bindings;
use core::{mem::offset_of, ptr};
use kernel::{bindings as core_bindings, error::from_err_ptr, prelude::*};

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

/// Every PMU whose events can join another PMU's group, if this kernel has it.
pub(super) type SoftwarePmus = [Option<SoftwarePmu>; SOFTWARE.len() + CLOCKS.len()];

/// A PMU of the kernel whose events can join another PMU's group.
///
/// # Invariants
///
/// The PMU stays registered for good.
#[derive(Clone, Copy)]
pub(crate) struct SoftwarePmu(ptr::NonNull<bindings::pmu>);

// SAFETY: The pointer is to a static of the kernel, which does its own locking of it.
unsafe impl Send for SoftwarePmu {}
// SAFETY: As above.
unsafe impl Sync for SoftwarePmu {}

impl SoftwarePmu {
    pub(super) fn as_raw(self) -> *mut bindings::pmu {
        self.0.as_ptr()
    }

    /// Whether any of its events is open at about this time. May be called in any context.
    pub(crate) fn has_events(self) -> bool {
        // SAFETY: By the invariant the list's head is there. The link is only compared.
        unsafe {
            let head = &raw mut (*self.as_raw()).events;
            (&raw const (*head).next).read_volatile() != head
        }
    }
}

/// What a module must know of perf to register a PMU.
///
/// # Invariants
///
/// `bus` is perf's.
pub(crate) struct Subsystem {
    pub(in crate::sys::perf) module: &'static ThisModule,
    bus: *const core_bindings::bus_type,
    pub(super) software: SoftwarePmus,
    pub(super) built_in: Option<BuiltIn>,
    /// Whether that driver's PMUs have been taken away.
    pub(super) is_displaced: bool,
}

/// The PMU of a software event, which is a static.
fn pmu_of(config: u32) -> Result<*mut bindings::pmu> {
    let mut attr = bindings::perf_event_attr {
        type_: bindings::PERF_TYPE_SOFTWARE,
        size: size_of::<bindings::perf_event_attr>() as u32,
        config: config.into(),
        ..Zeroable::zeroed()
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

impl Subsystem {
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
        let mut software = SoftwarePmus::default();
        let this = Self {
            module,
            bus,
            software,
            built_in: None,
            is_displaced: false,
        };
        // INVARIANT: Only built-in PMUs are looked for.
        let built_in = |pmu| ptr::NonNull::new(pmu).map(SoftwarePmu);
        let (named, clocks) = software.split_at_mut(SOFTWARE.len());
        for (pmu, name) in named.iter_mut().zip(SOFTWARE) {
            *pmu = this.pmu_named(name).and_then(built_in);
        }
        for (pmu, config) in clocks.iter_mut().zip(CLOCKS) {
            *pmu = built_in(pmu_of(config)?);
        }
        let core = built_in::NAMES.map(|name| {
            let pmu = ptr::NonNull::new(this.pmu_named(name.to_bytes())?)?;
            let module = peek_pointer(pmu.as_ptr().cast(), offset_of!(bindings::pmu, module));
            module.is_null().then_some(pmu)
        });
        Ok(Self {
            software,
            // SAFETY: They were found by their devices, and a PMU without a module is built in.
            built_in: unsafe { BuiltIn::new(core) },
            ..this
        })
    }

    /// The built-in core driver, if it has come up.
    pub(crate) fn built_in(&self) -> Option<BuiltIn> {
        self.built_in
    }

    /// Those of the built-in driver's PMUs that perf still knows.
    pub(super) fn core_pmus(&self) -> impl Iterator<Item = *mut bindings::pmu> {
        let built_in = self.built_in.filter(|_| !self.is_displaced);
        built_in.into_iter().flat_map(|built_in| built_in.pmus())
    }

    pub(super) fn software(&self) -> impl Iterator<Item = *mut bindings::pmu> + Clone {
        self.software.into_iter().flatten().map(SoftwarePmu::as_raw)
    }

    fn software_pmu(&self, name: &[u8]) -> Option<SoftwarePmu> {
        let index = SOFTWARE.iter().position(|&own| own == name)?;
        *self.software.get(index)?
    }

    /// The PMU of Intel PT, if it has come up.
    pub(crate) fn processor_trace(&self) -> Option<SoftwarePmu> {
        self.software_pmu(b"intel_pt")
    }

    /// The same of BTS.
    pub(crate) fn branch_trace(&self) -> Option<SoftwarePmu> {
        self.software_pmu(b"intel_bts")
    }

    /// The type of the kernel's PMU for AMD's instruction-based sampling, if it has come up.
    pub(crate) fn ibs_type(&self) -> Option<u32> {
        let pmu = self.pmu_named(b"ibs_op")?;
        // SAFETY: That PMU is built in, and stays once the kernel has booted.
        Some(unsafe { (*pmu).type_ } as u32)
    }

    /// Whether there is a PMU whose name `matches`.
    pub(crate) fn has_pmu(&self, matches: impl Fn(&[u8]) -> bool) -> bool {
        self.find_pmu(matches).is_some()
    }

    fn pmu_named(&self, name: &[u8]) -> Option<*mut bindings::pmu> {
        self.find_pmu(|other| other == name)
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
            // SAFETY: By the contract. A device on this bus has a name, and its data is its PMU.
            unsafe {
                let (matches, found) = &mut *search.cast::<Search<F>>();
                if matches(CStr::from_char_ptr((*device).kobj.name).to_bytes()) {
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
}
