// SPDX-License-Identifier: GPL-2.0

//! The functions that perf calls.
//!
//! They share one contract: perf calls them for a registered `Pmu<T>` and for its events, in the
//! context that `struct pmu` documents. All but `event_init`, `destroy`, `event_idx` and
//! `check_period` run with interrupts off, on the CPU that the event is scheduled on.

#![allow(clippy::missing_safety_doc)]

use super::{event::Private, overflow, Added, Driver, Event, Pmu, Request};
use crate::sys::{bindings, percpu::ThisCpu};
use core::marker::PhantomData;
use kernel::{error::from_result, prelude::*};

type RawEvent = *mut bindings::perf_event;

pub(super) struct Callbacks<T>(PhantomData<T>);

impl<T: Driver> Callbacks<T> {
    /// A `struct pmu` with nothing but its operations.
    pub(super) fn table() -> bindings::pmu {
        let mut table = bindings::pmu {
            event_init: Some(Self::event_init),
            add: Some(Self::add),
            del: Some(Self::del),
            start: Some(Self::start),
            stop: Some(Self::stop),
            read: Some(Self::read),
            pmu_enable: Some(Self::enable),
            pmu_disable: Some(Self::disable),
            ..Default::default()
        };
        if T::HAS_RDPMC_INDEX {
            table.event_idx = Some(Self::event_idx);
        }
        if T::HAS_CHECK_PERIOD {
            table.check_period = Some(Self::check_period);
        }
        table
    }

    unsafe extern "C" fn event_init(raw: RawEvent) -> c_int {
        from_result(|| {
            // SAFETY: perf has set the event's PMU, and holds the lock of its group.
            let (pmu, request) =
                unsafe { (Pmu::<T>::from_raw((*raw).pmu), Request::from_raw(raw)) };
            // First, so that nothing can fail once the driver has accepted.
            let private = KBox::new_uninit(GFP_KERNEL)?;
            let data = T::event_init(pmu, &request)?;
            // SAFETY: The event is ours now, and nobody else can see it yet.
            unsafe {
                let private = KBox::write(
                    private,
                    Private::<T>::new(data, overflow::wrap_handler::<T>(raw)),
                );
                (*raw).pmu_private = KBox::into_raw(private).cast();
                (*raw).destroy = Some(Self::destroy);
                // A BPF program can read the event just before perf first adds it.
                Event::<T>::from_raw(raw).set_running(false);
            }
            Ok(0)
        })
    }

    unsafe extern "C" fn destroy(raw: RawEvent) {
        // SAFETY: `event_init` accepted the event, and this is the last call for it.
        unsafe {
            T::event_destroy(Pmu::from_raw((*raw).pmu), Event::from_raw(raw));
            drop(KBox::<Private<T>>::from_raw((*raw).pmu_private.cast()));
        }
    }

    /// # Safety
    ///
    /// Interrupts must be off during `'a`, and `raw` must be an event of a `Pmu<T>`.
    unsafe fn open<'a>(raw: RawEvent) -> (&'a Pmu<T>, &'a Event<T>, ThisCpu) {
        // SAFETY: By the contract.
        unsafe {
            (
                Pmu::from_raw((*raw).pmu),
                Event::from_raw(raw),
                ThisCpu::assume(),
            )
        }
    }

    unsafe extern "C" fn add(raw: RawEvent, flags: c_int) -> c_int {
        // SAFETY: By the module's contract.
        let (pmu, event, cpu) = unsafe { Self::open(raw) };
        let context = pmu.context(&cpu);
        event.set_running(false);
        // SAFETY: perf calls `del` on this CPU before it lets go of an event that it has added,
        // and both that and a failure here evict it.
        let added = unsafe { Added::new(event) };
        let result = T::add(
            &context,
            added,
            flags & bindings::PERF_EF_START as c_int != 0,
        );
        from_result(|| result.map(|()| 0).inspect_err(|_| context.evict(event)))
    }

    unsafe extern "C" fn del(raw: RawEvent, _flags: c_int) {
        // SAFETY: By the module's contract.
        let (pmu, event, cpu) = unsafe { Self::open(raw) };
        let context = pmu.context(&cpu);
        T::del(&context, event);
        context.evict(event);
    }

    unsafe extern "C" fn start(raw: RawEvent, _flags: c_int) {
        // SAFETY: By the module's contract.
        let (pmu, event, cpu) = unsafe { Self::open(raw) };
        T::start(&pmu.context(&cpu), event);
    }

    unsafe extern "C" fn stop(raw: RawEvent, _flags: c_int) {
        // SAFETY: By the module's contract.
        let (pmu, event, cpu) = unsafe { Self::open(raw) };
        T::stop(&pmu.context(&cpu), event);
    }

    unsafe extern "C" fn read(raw: RawEvent) {
        // SAFETY: By the module's contract.
        let (pmu, event, cpu) = unsafe { Self::open(raw) };
        T::read(&pmu.context(&cpu), event);
    }

    unsafe extern "C" fn enable(raw: *mut bindings::pmu) {
        // SAFETY: By the module's contract.
        let (pmu, cpu) = unsafe { (Pmu::<T>::from_raw(raw), ThisCpu::assume()) };
        T::enable(&pmu.context(&cpu));
    }

    unsafe extern "C" fn disable(raw: *mut bindings::pmu) {
        // SAFETY: By the module's contract.
        let (pmu, cpu) = unsafe { (Pmu::<T>::from_raw(raw), ThisCpu::assume()) };
        T::disable(&pmu.context(&cpu));
    }

    unsafe extern "C" fn event_idx(raw: RawEvent) -> c_int {
        // SAFETY: By the module's contract.
        let (pmu, event) = unsafe { (Pmu::from_raw((*raw).pmu), Event::from_raw(raw)) };
        // The page holds one more than the operand, so that 0 can mean "use read()".
        T::rdpmc_index(pmu, event).map_or(0, |index| index.wrapping_add(1) as c_int)
    }

    unsafe extern "C" fn check_period(raw: RawEvent, period: u64) -> c_int {
        // SAFETY: By the module's contract.
        let event = unsafe { Event::from_raw(raw) };
        from_result(|| T::check_period(event, period).map(|()| 0))
    }
}
