// SPDX-License-Identifier: GPL-2.0

//! The operations of a PMU, and the functions through which perf calls them.

use super::{
    attr::Attr,
    event::{Event, Private},
    internals::{counts, overflow, rdpmc, strays},
    request::Request,
    slots::{self, Added},
};
use crate::sys::{
    bindings,
    percpu::ThisCpu,
    task::{Slab, Task},
};
use core::ops::Deref;
use kernel::{
    cpu::CpuId,
    error::{from_result, VTABLE_DEFAULT_ERROR},
    prelude::*,
    types::Opaque,
};

/// The operations of `struct pmu`.
///
/// Those that take a [`ThisCpu`] run on the event's CPU, and an NMI can land anywhere in them.
#[vtable]
pub(crate) trait Driver: Sized + Send + Sync + 'static {
    /// The driver's own part of an event.
    type Data: Send + Sync;

    /// The type and `config` with which another PMU is to serve a new event, if it is.
    fn forward(&self, _attr: &Attr) -> Option<(u32, u64)> {
        None
    }

    /// Accepts or refuses a new event that is meant for this PMU. May sleep.
    fn event_init(&self, request: &Request<'_, Self::Data>) -> Result<Self::Data>;

    /// Is called once for each event that [`Self::event_init`] accepted. May sleep.
    fn event_destroy(&self, _event: &Event<Self::Data>) {}

    /// Whether the PMU has only some of the CPUs. Is asked once, when it is registered.
    fn has_some_cpus(&self) -> bool {
        false
    }

    /// For such a PMU, whether a task's events are to be added on `cpu`. Must not sleep.
    fn has_cpu(&self, _cpu: CpuId) -> bool {
        true
    }

    /// Where perf is to get [tasks' data](Request::attach_task_data). Is asked once, as is the next.
    fn task_slab(&self) -> Option<&Slab> {
        None
    }

    /// Whether precise samples can have XMM registers.
    fn samples_xmm(&self) -> bool {
        false
    }

    /// The task that [some events](Event::count_switch_user) follow is about to be switched out, or
    /// has been switched in. They are added, and the PMU is disabled.
    fn switch_task(&self, _cpu: &ThisCpu, _task: &Task, _is_in: bool) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Gives an event a counter, and starts it if `start` is set.
    fn add<'pmu>(
        &'pmu self,
        cpu: &ThisCpu,
        event: &Event<Self::Data>,
        added: Added<'pmu, Self::Data>,
        start: bool,
    ) -> Result;

    /// Stops an event and frees its counter.
    fn del(&self, cpu: &ThisCpu, event: &Event<Self::Data>);

    /// Starts an event that has a counter.
    fn start(&self, cpu: &ThisCpu, event: &Event<Self::Data>);

    /// Stops an event and brings its count up to date. perf may call this while it takes a sample.
    fn stop(&self, cpu: &ThisCpu, event: &Event<Self::Data>);

    /// Brings an event's count up to date. perf may call this while it takes a sample.
    fn read(&self, cpu: &ThisCpu, event: &Event<Self::Data>);

    /// Lets all of this CPU's started events count again.
    fn enable(&self, cpu: &ThisCpu);

    /// Keeps all of this CPU's events from counting while perf changes them.
    fn disable(&self, cpu: &ThisCpu);

    /// perf is about to read a whole group on this CPU, from its leader on.
    fn begin_group_read(&self, _cpu: &ThisCpu) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Ends that, and returns whether it had begun.
    fn end_group_read(&self, _cpu: &ThisCpu) -> bool {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// A task is about to be allowed `rdpmc`, with which it can read any counter. May sleep.
    fn expose_counters(&self) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// The operand with which user space can `rdpmc` a running event.
    fn rdpmc_index(&self, _event: &Event<Self::Data>) -> Option<u32> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Whether an event may change to this period.
    fn check_period(_event: &Event<Self::Data>, _period: u64) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}

/// A driver, with the `struct pmu` that perf keeps for it.
#[pin_data]
pub(crate) struct Pmu<T: Driver> {
    #[pin]
    pub(super) raw: Opaque<bindings::pmu>,
    driver: T,
}

// SAFETY: perf does its own locking of `raw`, and the rest is `Send`.
unsafe impl<T: Driver> Send for Pmu<T> {}
// SAFETY: perf does its own locking of `raw`, and the rest is `Sync`.
unsafe impl<T: Driver> Sync for Pmu<T> {}

impl<T: Driver> Deref for Pmu<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.driver
    }
}

type RawEvent = *mut bindings::perf_event;

/// The `extern` functions share one contract: perf calls them for a registered `Self` and for its
/// events, in the context that `struct pmu` documents. All but `event_init`, `destroy`, `mapped`,
/// `unmapped`, `event_idx` and `check_period` run with interrupts off, on the CPU that the event is
/// scheduled on.
#[allow(clippy::missing_safety_doc)]
impl<T: Driver> Pmu<T> {
    pub(super) fn new(driver: T) -> impl PinInit<Self> {
        pin_init!(Self {
            raw: Opaque::zeroed(),
            driver
        })
    }

    /// A `struct pmu` with nothing but its operations.
    pub(super) fn callbacks(&self) -> bindings::pmu {
        let mut table = bindings::pmu {
            event_init: Some(Self::event_init_callback),
            add: Some(Self::add_callback),
            del: Some(Self::del_callback),
            start: Some(Self::start_callback),
            stop: Some(Self::stop_callback),
            read: Some(Self::read_callback),
            pmu_enable: Some(Self::enable_callback),
            pmu_disable: Some(Self::disable_callback),
            ..Zeroable::zeroed()
        };
        if self.driver.has_some_cpus() {
            table.filter = Some(Self::filter_callback);
        }
        if let Some(slab) = self.driver.task_slab() {
            table.task_ctx_cache = slab.as_raw();
        }
        if T::HAS_SWITCH_TASK {
            table.sched_task = Some(Self::sched_task_callback);
        }
        if T::HAS_BEGIN_GROUP_READ {
            table.start_txn = Some(Self::start_txn_callback);
            table.commit_txn = Some(Self::commit_txn_callback);
            table.cancel_txn = Some(Self::cancel_txn_callback);
        }
        if T::HAS_EXPOSE_COUNTERS {
            table.event_mapped = Some(Self::mapped_callback);
            table.event_unmapped = Some(Self::unmapped_callback);
        }
        if T::HAS_RDPMC_INDEX {
            table.event_idx = Some(Self::event_idx_callback);
        }
        if T::HAS_CHECK_PERIOD {
            table.check_period = Some(Self::check_period_callback);
        }
        table
    }

    /// # Safety
    ///
    /// `raw` must be that of a `Self` that lives during `'a`.
    unsafe fn driver<'a>(raw: *mut bindings::pmu) -> &'a T {
        // SAFETY: By the contract.
        unsafe { &(*kernel::container_of!(Opaque::cast_from(raw), Self, raw)).driver }
    }

    /// # Safety
    ///
    /// `raw` must be an event of a `Self`. The driver must live during `'pmu`, and the event during
    /// `'a`.
    unsafe fn open<'pmu, 'a>(raw: RawEvent) -> (&'pmu T, &'a Event<T::Data>) {
        // SAFETY: By the contract.
        unsafe { (Self::driver((*raw).pmu), Event::from_raw(raw)) }
    }

    unsafe extern "C" fn event_init_callback(raw: RawEvent) -> c_int {
        from_result(|| {
            // SAFETY: perf has set the event's PMU, and holds the lock of its group.
            let (pmu, request) = unsafe { ((*raw).pmu, Request::from_raw(raw)) };
            // SAFETY: The PMU is registered, and perf holds a reference to its module.
            let (driver, is_ours, is_loading) = unsafe {
                let is_core = (*pmu).task_ctx_nr == bindings::perf_hw_context;
                let is_ours = request.attr().is_for((*pmu).type_ as u32, is_core);
                (
                    Self::driver(pmu),
                    is_ours,
                    bindings::rpmu_module_is_coming((*pmu).module),
                )
            };
            // A load can still fail, and would then free the PMU whatever events it has.
            if is_loading || !is_ours {
                return Err(ENOENT);
            }
            if let Some((pmu_type, config)) = driver.forward(request.attr()) {
                return Err(request.forward(pmu_type, config));
            }
            // First, so that nothing can fail once the driver has accepted.
            let private = KBox::new_uninit(GFP_KERNEL)?;
            let data = driver.event_init(&request)?;
            strays::event_opened();
            // SAFETY: The event is ours now, and nobody else can see it yet.
            unsafe {
                let delivery = overflow::set_up::<T::Data>(raw, request.attr());
                let private = KBox::write(private, Private::new(data, delivery));
                (*raw).pmu_private = KBox::into_raw(private).cast();
                (*raw).destroy = Some(Self::destroy_callback);
                // A BPF program can read the event just before perf first adds it.
                Event::<T::Data>::from_raw(raw).set_running(false);
            }
            Ok(0)
        })
    }

    unsafe extern "C" fn destroy_callback(raw: RawEvent) {
        // SAFETY: `event_init` accepted the event, and this is the last call for it. The event
        // still holds its reference to the module.
        unsafe {
            let (driver, event) = Self::open(raw);
            driver.event_destroy(event);
            drop(KBox::<Private<T::Data>>::from_raw(
                (*raw).pmu_private.cast(),
            ));
            strays::event_closed(raw);
        }
    }

    /// Returns whether to pass the PMU over.
    unsafe extern "C" fn filter_callback(raw: *mut bindings::pmu, cpu: c_int) -> bool {
        // SAFETY: By the shared contract.
        let driver = unsafe { Self::driver(raw) };
        !CpuId::from_i32(cpu).is_some_and(|cpu| driver.has_cpu(cpu))
    }

    unsafe extern "C" fn add_callback(raw: RawEvent, flags: c_int) -> c_int {
        // SAFETY: By the shared contract. The driver lives until all of its events are gone, which
        // serves as `'pmu`.
        let ((driver, event), cpu) = unsafe { (Self::open(raw), ThisCpu::assume()) };
        event.set_running(false);
        // SAFETY: perf calls `del` on this CPU before it lets go of an event that it has added, and
        // both that and a failure here evict it. `add` takes any `'pmu`, so it cannot keep `added`.
        let added = unsafe { Added::new(event) };
        let start = flags & bindings::PERF_EF_START as c_int != 0;
        match driver.add(&cpu, event, added, start) {
            Ok(()) => 0,
            Err(error) => {
                // SAFETY: perf calls no `del` now, and the driver has returned.
                unsafe { slots::evict(event) };
                error.to_errno()
            }
        }
    }

    unsafe extern "C" fn del_callback(raw: RawEvent, _flags: c_int) {
        // SAFETY: By the shared contract.
        let ((driver, event), cpu) = unsafe { (Self::open(raw), ThisCpu::assume()) };
        driver.del(&cpu, event);
        // SAFETY: This is the CPU that added the event, and the driver has returned.
        unsafe { slots::evict(event) };
    }

    unsafe extern "C" fn start_callback(raw: RawEvent, _flags: c_int) {
        // SAFETY: By the shared contract.
        let ((driver, event), cpu) = unsafe { (Self::open(raw), ThisCpu::assume()) };
        driver.start(&cpu, event);
    }

    unsafe extern "C" fn stop_callback(raw: RawEvent, _flags: c_int) {
        // SAFETY: By the shared contract.
        let ((driver, event), cpu) = unsafe { (Self::open(raw), ThisCpu::assume()) };
        driver.stop(&cpu, event);
    }

    unsafe extern "C" fn read_callback(raw: RawEvent) {
        // SAFETY: By the shared contract.
        let ((driver, event), cpu) = unsafe { (Self::open(raw), ThisCpu::assume()) };
        driver.read(&cpu, event);
    }

    unsafe extern "C" fn enable_callback(raw: *mut bindings::pmu) {
        // SAFETY: By the shared contract.
        let (driver, cpu) = unsafe { (Self::driver(raw), ThisCpu::assume()) };
        driver.enable(&cpu);
    }

    unsafe extern "C" fn disable_callback(raw: *mut bindings::pmu) {
        // SAFETY: By the shared contract.
        let (driver, cpu) = unsafe { (Self::driver(raw), ThisCpu::assume()) };
        driver.disable(&cpu);
    }

    unsafe extern "C" fn sched_task_callback(
        context: *mut bindings::perf_event_pmu_context,
        task: *mut bindings::task_struct,
        is_in: bool,
    ) {
        // SAFETY: By the shared contract. The task is the one that this CPU is running.
        unsafe {
            Self::driver((*context).pmu).switch_task(
                &ThisCpu::assume(),
                Task::from_raw(task),
                is_in,
            );
        }
    }

    /// While a group is added, this nests as `perf_pmu_disable()` does, which is not exported.
    unsafe extern "C" fn start_txn_callback(raw: *mut bindings::pmu, flags: c_uint) {
        // SAFETY: By the shared contract.
        let (driver, cpu) = unsafe { (Self::driver(raw), ThisCpu::assume()) };
        if flags != bindings::PERF_PMU_TXN_ADD {
            return driver.begin_group_read(&cpu);
        }
        // SAFETY: By the shared contract the PMU is registered.
        if unsafe { counts::nest_disable(raw, &cpu) } {
            // SAFETY: By the shared contract.
            unsafe { Self::disable_out_of_line(raw) };
        }
    }

    /// perf nearly always has the PMU disabled before it adds a group.
    #[cold]
    #[inline(never)]
    unsafe fn disable_out_of_line(raw: *mut bindings::pmu) {
        // SAFETY: By the shared contract.
        unsafe { Self::driver(raw).disable(&ThisCpu::assume()) };
    }

    unsafe extern "C" fn cancel_txn_callback(raw: *mut bindings::pmu) {
        // SAFETY: By the shared contract.
        let (driver, cpu) = unsafe { (Self::driver(raw), ThisCpu::assume()) };
        if driver.end_group_read(&cpu) {
            return;
        }
        // SAFETY: By the shared contract the PMU is registered.
        if unsafe { counts::unnest_disable(raw, &cpu) } {
            // SAFETY: By the shared contract.
            unsafe { Self::enable_out_of_line(raw) };
        }
    }

    #[cold]
    #[inline(never)]
    unsafe fn enable_out_of_line(raw: *mut bindings::pmu) {
        // SAFETY: By the shared contract.
        unsafe { Self::driver(raw).enable(&ThisCpu::assume()) };
    }

    /// Each `add` has taken effect by itself, so there is nothing to commit or to take back.
    unsafe extern "C" fn commit_txn_callback(raw: *mut bindings::pmu) -> c_int {
        // SAFETY: By the shared contract.
        unsafe { Self::cancel_txn_callback(raw) };
        0
    }

    unsafe extern "C" fn mapped_callback(raw: RawEvent, mm: *mut bindings::mm_struct) {
        // SAFETY: By the shared contract.
        let (driver, event) = unsafe { Self::open(raw) };
        if event.offers_rdpmc() {
            driver.expose_counters();
            // SAFETY: perf passes the address space of a live mapping.
            unsafe { rdpmc::count_mapping(mm, true) };
        }
    }

    unsafe extern "C" fn unmapped_callback(raw: RawEvent, mm: *mut bindings::mm_struct) {
        // SAFETY: By the shared contract. The mapping was counted, since the offer never changes.
        unsafe {
            if Event::<T::Data>::from_raw(raw).offers_rdpmc() {
                rdpmc::count_mapping(mm, false);
            }
        }
    }

    unsafe extern "C" fn event_idx_callback(raw: RawEvent) -> c_int {
        // SAFETY: By the shared contract.
        let (driver, event) = unsafe { Self::open(raw) };
        // The page holds one more than the operand, so that 0 can mean "use read()".
        let index = driver.rdpmc_index(event);
        index.map_or(0, |index| index.wrapping_add(1) as c_int)
    }

    unsafe extern "C" fn check_period_callback(raw: RawEvent, period: u64) -> c_int {
        // SAFETY: By the shared contract.
        let event = unsafe { Event::from_raw(raw) };
        from_result(|| T::check_period(event, period).map(|()| 0))
    }
}
