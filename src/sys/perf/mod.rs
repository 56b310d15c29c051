// SPDX-License-Identifier: GPL-2.0

//! Performance monitoring units.
//!
//! A driver implements [`Driver`], puts itself in a [`Pmu`] and holds a [`Registration`].

mod callbacks;
mod context;
mod event;
mod host;
mod leftovers;
mod overflow;
mod request;

pub(crate) use context::{Added, Context, Slots};
pub(crate) use event::Event;
pub(crate) use host::Host;
pub(crate) use request::{allow_cpu, Cache, Generic, Request, Selection};

use super::{bindings, percpu::PerCpu, sysfs::Groups};
use core::ops::Deref;
use kernel::{
    cpu::CpuId,
    error::{to_result, VTABLE_DEFAULT_ERROR},
    prelude::*,
    str::CString,
    sync::Arc,
    types::Opaque,
};

/// The operations of `struct pmu`.
///
/// Those that take a [`Context`] run with interrupts off on the event's CPU, and an NMI can land
/// anywhere in them.
#[vtable]
pub(crate) trait Driver: Sized + Send + Sync + 'static {
    /// The driver's own part of an event.
    type EventData: Send + Sync;
    /// The driver's state on each CPU.
    type CpuData: Default + Send + Sync;
    /// How many events [`Context::place`] can keep on each CPU.
    type Slots: context::AnySlots;

    /// Accepts or refuses a new event. `ENOENT` offers it to other PMUs.
    fn event_init(pmu: &Pmu<Self>, request: &Request<'_, Self>) -> Result<Self::EventData>;

    /// Is called once for each event that [`Self::event_init`] accepted, and may sleep.
    fn event_destroy(_pmu: &Pmu<Self>, _event: &Event<Self>) {}

    /// Gives an event a counter, and starts it if `start` is set.
    fn add(context: &Context<'_, Self>, event: Added<'_, Self>, start: bool) -> Result;

    /// Stops an event and frees its counter.
    fn del(context: &Context<'_, Self>, event: &Event<Self>);

    /// Starts an event that has a counter.
    fn start(context: &Context<'_, Self>, event: &Event<Self>);

    /// Stops an event and brings its count up to date. May be called from inside
    /// [`Context::overflow`].
    fn stop(context: &Context<'_, Self>, event: &Event<Self>);

    /// Brings an event's count up to date. May be called from inside [`Context::overflow`].
    fn read(context: &Context<'_, Self>, event: &Event<Self>);

    /// Lets all of this CPU's started events count again.
    fn enable(context: &Context<'_, Self>);

    /// Holds all of this CPU's events while perf changes them.
    fn disable(context: &Context<'_, Self>);

    /// The operand with which user space can `rdpmc` a running event.
    fn rdpmc_index(_pmu: &Pmu<Self>, _event: &Event<Self>) -> Option<u32> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Whether an event may change to this period.
    fn check_period(_event: &Event<Self>, _period: u64) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}

/// A driver, with what perf and each CPU keep for it.
#[pin_data]
pub(crate) struct Pmu<T: Driver> {
    #[pin]
    raw: Opaque<bindings::pmu>,
    cpus: PerCpu<context::OnCpu<T>>,
    #[pin]
    driver: T,
}

// SAFETY: perf does its own locking of `raw`, and the rest is `Send`.
unsafe impl<T: Driver> Send for Pmu<T> {}
// SAFETY: perf does its own locking of `raw`, and the rest is `Sync`.
unsafe impl<T: Driver> Sync for Pmu<T> {}

impl<T: Driver> Pmu<T> {
    /// The driver's state on every CPU.
    pub(crate) fn cpu_data(&self) -> impl Iterator<Item = &T::CpuData> {
        self.cpus.iter().map(|cpu| &cpu.data)
    }

    /// # Safety
    ///
    /// `raw` must be that of a `Self` that lives during `'a`.
    unsafe fn from_raw<'a>(raw: *mut bindings::pmu) -> &'a Self {
        // SAFETY: By the contract.
        unsafe { &*kernel::container_of!(Opaque::cast_from(raw), Self, raw) }
    }
}

impl<T: Driver> Deref for Pmu<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.driver
    }
}

/// A [`Pmu`] that has not been registered.
pub(crate) struct Unregistered<T: Driver>(Arc<Pmu<T>>);

impl<T: Driver> Unregistered<T> {
    pub(crate) fn new(driver: impl PinInit<T>) -> Result<Self> {
        let pmu =
            try_pin_init!(Pmu { raw: Opaque::zeroed(), cpus: PerCpu::new()?, driver <- driver });
        Arc::pin_init(pmu, GFP_KERNEL).map(Self)
    }

    /// The PMU, for what must be in place before its first event.
    pub(crate) fn share(&self) -> Arc<Pmu<T>> {
        self.0.clone()
    }
}

/// What kind of PMU perf is to see.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// The CPU's own: it has `PERF_TYPE_RAW` and is offered the generic events.
    MainCore,
    /// A PMU of the CPU that is reached only by its name.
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
    host: Host,
    _name: CString,
    groups: Groups,
}

impl<T: Driver> Registration<T> {
    /// The kernel warns if the name, or the type of a [`Role::MainCore`], is taken: ask
    /// [`Host::has_pmu`] first.
    pub(crate) fn new(
        Unregistered(pmu): Unregistered<T>,
        host: &Host,
        name: CString,
        role: Role,
        groups: Groups,
    ) -> Result<Self> {
        let (kind, context, capabilities) = {
            let (hardware, mediated) = (
                bindings::perf_hw_context,
                bindings::PERF_PMU_CAP_MEDIATED_VPMU,
            );
            match role {
                Role::MainCore => (bindings::PERF_TYPE_RAW as c_int, hardware, mediated),
                Role::OtherCore => (-1, hardware, mediated),
                Role::Uncore => (
                    -1,
                    bindings::perf_invalid_context,
                    bindings::PERF_PMU_CAP_NO_EXCLUDE,
                ),
            }
        };
        let raw = pmu.raw.get();
        // SAFETY: `Unregistered` was the only way to register `raw`, and nothing reads it before
        // there are events. It is pinned, and `drop` unregisters it before freeing what it uses.
        to_result(unsafe {
            raw.write(bindings::pmu {
                module: host.module.as_ptr().cast(),
                attr_groups: groups.as_raw().cast_mut().cast(),
                task_ctx_nr: context,
                capabilities: capabilities as c_int,
                ..callbacks::Callbacks::<T>::table()
            });
            bindings::perf_pmu_register(raw, name.as_char_ptr(), kind)
        })?;
        // INVARIANT: Just registered.
        Ok(Self {
            pmu,
            host: *host,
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
        to_result(unsafe {
            let device = (*self.pmu.raw.get()).dev.cast::<kernel::bindings::device>();
            kernel::bindings::sysfs_update_group(&raw mut (*device).kobj, group)
        })
    }
}

impl<T: Driver> Deref for Registration<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.pmu
    }
}

impl<T: Driver> Drop for Registration<T> {
    fn drop(&mut self) {
        let raw = self.pmu.raw.get();
        leftovers::wait_for_strays(&self.host, raw);
        // SAFETY: By the invariant the PMU is registered.
        unsafe {
            leftovers::cancel_rotation(raw);
            // It refuses only a PMU with an `event_unmapped` operation, and destroys its events.
            bindings::perf_pmu_unregister(raw);
        }
    }
}
