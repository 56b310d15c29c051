// SPDX-License-Identifier: GPL-2.0

//! Making a PMU known to perf, and taking it away again.

use super::{
    driver::{Driver, Pmu},
    internals::{removal, strays, subsystem::Subsystem},
};
use crate::sys::{bindings, sysfs::Groups};
use core::ops::Deref;
use kernel::{
    bindings as core_bindings, cpu::CpuId, error::to_result, prelude::*, str::CString, sync::Arc,
};

/// A [`Pmu`] that has not been registered.
pub(crate) struct Unregistered<T: Driver>(Arc<Pmu<T>>);

impl<T: Driver> Unregistered<T> {
    /// Puts a driver in a PMU of its own.
    pub(crate) fn new(driver: T) -> Result<Self> {
        Arc::pin_init(Pmu::new(driver), GFP_KERNEL).map(Self)
    }

    /// The PMU, for what must be in place before its first event.
    pub(crate) fn share(&self) -> Arc<Pmu<T>> {
        self.0.clone()
    }
}

/// What sort of PMU perf is to see.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// The CPU's own: it has `PERF_TYPE_RAW` and is offered the generic events.
    MainCore,
    /// A PMU of the CPU that is reached by its type, which a generic event has in the upper half of
    /// its `config`. It is also offered the generic events that the main one has declined.
    OtherCore,
    /// Counts outside the CPUs.
    Uncore,
}

/// A PMU that perf knows.
///
/// # Invariants
///
/// `pmu.raw` is registered, and points to `name` and `groups`.
pub(crate) struct Registration<T: Driver> {
    pmu: Arc<Pmu<T>>,
    _name: CString,
    groups: Groups,
}

impl<T: Driver> Registration<T> {
    /// Registers `pmu`. It accepts no event until the module has finished loading.
    ///
    /// The kernel warns if the name, or the type of a [`Role::MainCore`], is taken: ask
    /// [`Subsystem::has_pmu`] first.
    pub(crate) fn new(
        Unregistered(pmu): Unregistered<T>,
        perf: &Subsystem,
        name: CString,
        role: Role,
        groups: Groups,
    ) -> Result<Self> {
        let (pmu_type, context, capabilities) = {
            let (hardware, mediated) = (
                bindings::perf_hw_context,
                bindings::PERF_PMU_CAP_MEDIATED_VPMU,
            );
            match role {
                Role::MainCore => (bindings::PERF_TYPE_RAW as c_int, hardware, mediated),
                Role::OtherCore => (
                    -1,
                    hardware,
                    mediated | bindings::PERF_PMU_CAP_EXTENDED_HW_TYPE,
                ),
                Role::Uncore => (
                    -1,
                    bindings::perf_invalid_context,
                    bindings::PERF_PMU_CAP_NO_EXCLUDE,
                ),
            }
        };
        let registers = match pmu.samples_xmm() {
            true => bindings::PERF_PMU_CAP_EXTENDED_REGS,
            false => 0,
        };
        strays::watch_for(perf);
        let raw = pmu.raw.get();
        // SAFETY: `Unregistered` was the only way to register `raw`, and nothing reads it before
        // there are events. It is pinned, and `drop` unregisters it before freeing what it uses.
        to_result(unsafe {
            raw.write(bindings::pmu {
                module: perf.module.as_ptr().cast(),
                attr_groups: groups.as_raw().cast_mut().cast(),
                task_ctx_nr: context,
                capabilities: (capabilities | registers) as c_int,
                ..pmu.callbacks()
            });
            bindings::perf_pmu_register(raw, name.as_char_ptr(), pmu_type)
        })?;
        // INVARIANT: Just registered.
        Ok(Self {
            pmu,
            _name: name,
            groups,
        })
    }

    /// Moves the PMU's events from one online CPU to another. May sleep.
    pub(crate) fn migrate(&self, from: CpuId, to: CpuId) {
        let (from, to) = (from.as_u32() as c_int, to.as_u32() as c_int);
        if from != to {
            // SAFETY: By the invariant the PMU is registered, and the two CPUs are in range.
            unsafe { bindings::perf_pmu_migrate_context(self.pmu.raw.get(), from, to) };
        }
    }

    /// Asks each file of the last group anew whether it exists. Meanwhile none of them does.
    pub(crate) fn refresh_files(&self) -> Result {
        let group = self.groups.last().ok_or(ENOENT)?;
        // SAFETY: By the invariant the PMU is registered, and so it has a device with this group.
        to_result(unsafe { core_bindings::sysfs_update_group(self.directory(), group) })
    }

    /// The PMU's directory in sysfs.
    fn directory(&self) -> *mut core_bindings::kobject {
        // SAFETY: By the invariant the PMU is registered. It has a device, since perf's bus was
        // there for `Subsystem::find`.
        unsafe { &raw mut (*(*self.pmu.raw.get()).dev.cast::<core_bindings::device>()).kobj }
    }
}

impl<T: Driver> Deref for Registration<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.pmu
    }
}

impl<T: Driver> Drop for Registration<T> {
    /// The PMU has no event by now: none is accepted while the module loads, and each keeps the
    /// module from being unloaded.
    fn drop(&mut self) {
        // SAFETY: By the invariant the PMU is registered, with that directory, and it has no event.
        unsafe { removal::unregister(self.pmu.raw.get(), self.directory()) };
    }
}
