// SPDX-License-Identifier: GPL-2.0

//! Has the module asked first when one of its neighbours gets an event, or is about to handle an NMI.
//!
//! The *neighbours* are the kernel's PMUs that use the same hardware as the core counters.

use super::{barrier::wait_for_openers, built_in, built_in_nmi, subsystem::Subsystem};
use crate::sys::{bindings, percpu::ThisCpu, perf::attr::Attr};
use core::ptr::{self, NonNull};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::atomic::{Atomic, Full},
};

type EventInit = unsafe extern "C" fn(*mut bindings::perf_event) -> c_int;
type NmiHandler = unsafe extern "C" fn(c_uint, *mut bindings::pt_regs) -> c_int;

/// Which of them a PMU is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Neighbour {
    /// One of the built-in core driver's.
    BuiltIn,
    /// `intel_pt`
    ProcessorTrace,
    /// `intel_bts`
    BranchTrace,
}

/// Where a new event comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// `perf_event_open`, whose caller is told of a failure.
    User,
    /// The kernel, for a KVM guest or the NMI watchdog. A failure is told to nobody. perf holds no lock
    /// of a group.
    Kernel,
    /// A fork, which would fail with it.
    Fork,
}

/// What the hooks call.
pub(crate) trait Handler: Send + Sync + 'static {
    /// An event is meant for a neighbour, which `proceed` asks. May sleep.
    fn event_init(&self, to: Neighbour, origin: Origin, proceed: impl FnOnce() -> Result)
        -> Result;

    /// Stands in for the `built_in` driver's NMI handler, from the first event of PT or BTS on. Those
    /// make that handler run without the counters. It must not lock, allocate, print or panic.
    fn handle_nmi(&self, _cpu: &ThisCpu, built_in: impl FnOnce() -> u32) -> u32 {
        built_in()
    }
}

#[derive(Clone, Copy)]
struct Hooked {
    neighbour: Neighbour,
    pmu: *mut bindings::pmu,
    event_init: EventInit,
}

struct Table<T> {
    handler: T,
    pmus: [Option<Hooked>; built_in::NAMES.len() + 2],
    nmi: Option<(NonNull<bindings::nmiaction>, NmiHandler)>,
}

/// The address of the one [`Table`], or 0: the kernel passes the hooks no data.
static TABLE: Atomic<usize> = Atomic::new(0);

/// The hooks, for as long as this lives. A module can have one at a time.
///
/// # Invariants
///
/// [`TABLE`] points to the table. That has the kernel's own functions, of PMUs and of an NMI handler's
/// entry that are never freed.
pub(crate) struct Hooks<T: Handler>(KBox<Table<T>>);

// SAFETY: The pointers are to what the kernel keeps for good, and `T` is `Send`.
unsafe impl<T: Handler> Send for Hooks<T> {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl<T: Handler> Sync for Hooks<T> {}

impl<T: Handler> Hooks<T> {
    /// An event that is being opened meanwhile may yet get past, but none once this has returned.
    pub(crate) fn new(perf: &Subsystem, handler: T) -> Result<Self> {
        let tracers = [
            (Neighbour::ProcessorTrace, perf.processor_trace()),
            (Neighbour::BranchTrace, perf.branch_trace()),
        ];
        let tracers = tracers
            .into_iter()
            .filter_map(|(own, pmu)| Some((own, pmu?)));
        let core = perf.core_pmus().map(|pmu| (Neighbour::BuiltIn, pmu));
        let mut all = Iterator::chain(core, tracers.clone().map(|(own, pmu)| (own, pmu.as_raw())));
        let pmus = core::array::from_fn(|_| {
            let (neighbour, pmu) = all.next()?;
            Some(Hooked {
                neighbour,
                pmu,
                // SAFETY: None of these PMUs is ever freed.
                event_init: unsafe { (*pmu).event_init }?,
            })
        });
        let action = match perf.built_in.and(tracers.clone().next()) {
            Some(_) => Some(built_in_nmi::find()?.ok_or(ENOENT)?),
            None => None,
        };
        // SAFETY: The entry is a static.
        let nmi = action.and_then(|action| Some((action, unsafe { action.as_ref() }.handler?)));
        let table = KBox::new(Table { handler, pmus, nmi }, GFP_KERNEL)?;
        let address = ptr::from_ref::<Table<T>>(&table).expose_provenance();
        TABLE.cmpxchg(0, address, Full).map_err(|_| EBUSY)?;
        // INVARIANT: No other hooks are there, so the functions that were read are the kernel's.
        let this = Self(table);
        this.0.set_event_init(|_| Self::event_init);
        if this.0.pmus[0].is_some() {
            wait_for_openers();
        }
        if tracers.into_iter().any(|(_, pmu)| pmu.has_events()) {
            this.0.set_nmi_handler(|_| Self::handle_nmi);
        }
        Ok(this)
    }

    /// # Safety
    ///
    /// The caller must be a hook, and not keep the result.
    unsafe fn table<'a>() -> &'a Table<T> {
        // SAFETY: By the invariant, and `drop` waits for the hooks. `Atomic::load` would cost a call.
        unsafe { &*ptr::with_exposed_provenance(TABLE.as_ptr().read_volatile()) }
    }

    /// # Safety
    ///
    /// Only perf may call this, as the `event_init` of a hooked PMU.
    unsafe extern "C" fn event_init(event: *mut bindings::perf_event) -> c_int {
        // SAFETY: By the contract. perf has set the event's PMU, and nobody else can see the event.
        from_result(|| unsafe {
            let (table, pmu) = (Self::table(), (*event).pmu);
            let mut hooked = table.pmus.iter().flatten();
            let hooked = hooked.find(|hooked| hooked.pmu == pmu).ok_or(ENOENT)?;
            let is_core = hooked.neighbour == Neighbour::BuiltIn;
            let context = (*event).overflow_handler_context;
            if !Attr::of(event).is_for((*pmu).type_ as u32, is_core)
                || context == built_in::waiting()
            {
                return Ok((hooked.event_init)(event));
            }
            if !is_core {
                table.set_nmi_handler(|_| Self::handle_nmi);
            }
            // KVM gives its events a context, and the watchdog's come from a kernel thread.
            let origin = if !(*event).parent.is_null() {
                Origin::Fork
            } else if !context.is_null() || current!().mm().is_none() {
                Origin::Kernel
            } else {
                Origin::User
            };
            let proceed = || to_result((hooked.event_init)(event));
            let handler = &table.handler;
            handler
                .event_init(hooked.neighbour, origin, proceed)
                .map(|()| 0)
        })
    }

    /// # Safety
    ///
    /// Only the kernel's NMI code may call this, in place of the hooked handler.
    unsafe extern "C" fn handle_nmi(nmi_type: c_uint, regs: *mut bindings::pt_regs) -> c_int {
        // SAFETY: By the contract. The built-in handler is called as the kernel would call it.
        unsafe {
            let table = Self::table();
            let built_in = || table.nmi.map_or(0, |(_, own)| own(nmi_type, regs) as u32);
            table.handler.handle_nmi(&ThisCpu::assume(), built_in) as c_int
        }
    }
}

impl<T> Table<T> {
    /// `choose` is given the kernel's own function.
    fn set_event_init(&self, choose: impl Fn(EventInit) -> EventInit) {
        for hooked in self.pmus.iter().flatten() {
            let function = Some(choose(hooked.event_init));
            // SAFETY: The PMU is never freed, and the write is one instruction.
            unsafe { (&raw mut (*hooked.pmu).event_init).write_volatile(function) };
        }
    }

    /// The same for the NMI handler.
    fn set_nmi_handler(&self, choose: impl Fn(NmiHandler) -> NmiHandler) {
        if let Some((action, own)) = self.nmi {
            // SAFETY: The entry is a static, and the write is one instruction.
            unsafe { (&raw mut (*action.as_ptr()).handler).write_volatile(Some(choose(own))) };
        }
    }
}

impl<T: Handler> Drop for Hooks<T> {
    fn drop(&mut self) {
        self.0.set_event_init(|own| own);
        if self.0.pmus[0].is_some() {
            wait_for_openers();
        }
        // Until now an opener could have hooked it. The kernel calls NMI handlers under RCU.
        if self.0.nmi.is_some() {
            self.0.set_nmi_handler(|own| own);
            // SAFETY: No preconditions.
            unsafe { kernel::bindings::synchronize_rcu() };
        }
        TABLE.xchg(0, Full);
    }
}
