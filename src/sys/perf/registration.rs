// SPDX-License-Identifier: GPL-2.0

//! Making a PMU known to perf, and taking it away again.

use super::{
    driver::{Driver, Pmu},
    internals::{built_in::directory, holders::Holders, removal, strays, subsystem::Subsystem},
};
use crate::sys::{bindings, sysfs::Groups};
use core::ops::Deref;
use kernel::{
    bindings as core_bindings, cpu::CpuId, error::to_result, prelude::*, str::CString, sync::Arc,
};

/// A [`Pmu`] that has not been registered.
pub(crate) struct Unregistered<T: Driver> {
    pmu: Arc<Pmu<T>>,
    /// The time from one rotation of its events to the next, or 0 for perf's own choice.
    pub(crate) rotation_ms: c_int,
}

impl<T: Driver> Unregistered<T> {
    /// Puts a driver in a PMU of its own.
    pub(crate) fn new(driver: T) -> Result<Self> {
        Ok(Self {
            pmu: Arc::pin_init(Pmu::new(driver), GFP_KERNEL)?,
            rotation_ms: 0,
        })
    }

    /// The PMU, for what must be in place before its first event.
    pub(crate) fn share(&self) -> Arc<Pmu<T>> {
        self.pmu.clone()
    }
}

impl<T: Driver> Pmu<T> {
    /// Who keeps the module loaded through this PMU.
    pub(crate) fn holders(&self) -> Holders {
        let raw = self.raw.get();
        // SAFETY: A PMU that has no module has never been registered. perf has set its list up by the
        // time that the module has loaded, and leaves it empty when the PMU goes.
        unsafe {
            match (*raw).module.is_null() || bindings::rpmu_module_is_coming((*raw).module) {
                true => Holders::default(),
                false => strays::holders(raw),
            }
        }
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
/// `pmu.raw` is registered with a device, and points to `name` and `groups`.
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
        Unregistered { pmu, rotation_ms }: Unregistered<T>,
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
                hrtimer_interval_ms: rotation_ms,
                capabilities: (capabilities | registers) as c_int,
                ..pmu.callbacks()
            });
            bindings::perf_pmu_register(raw, name.as_char_ptr(), pmu_type)
        })?;
        // INVARIANT: Just registered, and perf's bus was there for `Subsystem::find`.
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
        // SAFETY: By the invariant the PMU has a device, with this group.
        to_result(unsafe {
            core_bindings::sysfs_update_group(directory(self.pmu.raw.get()), group)
        })
    }

    /// What `perf_event_open` calls the PMU.
    pub(crate) fn pmu_type(&self) -> u32 {
        // SAFETY: By the invariant perf has set it.
        unsafe { (*self.pmu.raw.get()).type_ as u32 }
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
        strays::wait_for_the_last();
        // SAFETY: By the invariant the PMU is registered with a device. It has no event and no stray.
        unsafe { removal::unregister(self.pmu.raw.get()) };
    }
}
