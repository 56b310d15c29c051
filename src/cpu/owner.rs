// SPDX-License-Identifier: GPL-2.0

//! Taking the counters from the rest of the kernel, and keeping them usable while they are ours.
//!
//! They are taken all together at the first event and given back after the last. The built-in
//! driver does the same, so whichever comes second gets `EBUSY`.

use super::{hal::Hal, pmu::Core};
use crate::sys::{
    cpuhp, local::Local, msr::Reservation, nmi, percpu::ThisCpu, perf::Pmu, smp, syscore, x86,
};
use kernel::{
    cpu::CpuId,
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    time::{Instant, Monotonic},
};

/// Seconds for which a reason that has been logged is not logged again.
const QUIET_TIME: i64 = 10;

/// Reserves every general counter. That stands for the fixed ones and the global registers too.
pub(super) fn reserve(hal: &impl Hal) -> Result<KVec<Reservation>> {
    let mut reserved = KVec::new();
    for number in 0..hal.layout().counters.general().len() {
        let (counter, select) = hal.reserved_as(number);
        reserved.push(Reservation::new(counter, select)?, GFP_KERNEL)?;
    }
    Ok(reserved)
}

pub(super) fn explain_busy() {
    pr_notice!(
        "the counters are in use by the NMI watchdog (sysctl kernel.nmi_watchdog=0 frees them), \
         another perf session or a KVM guest\n"
    );
}

#[derive(Default)]
struct Lease {
    events: usize,
    reserved: KVec<Reservation>,
    last_refusal: Option<Instant<Monotonic>>,
}

#[pin_data]
pub(super) struct Owner {
    #[pin]
    lease: Mutex<Lease>,
    /// Changes under the lock, but the NMI handler reads it without.
    owned: Local<bool>,
    nmi: Arc<nmi::Switch>,
}

impl Owner {
    pub(super) fn new(nmi: Arc<nmi::Switch>) -> impl PinInit<Self> {
        pin_init!(Self { lease <- new_mutex!(Lease::default()), owned: Local::new(false), nmi })
    }

    pub(super) fn has_counters(&self) -> bool {
        self.owned.get()
    }
}

/// Makes sure that the counters are ours, for one more event.
///
/// perf may hold locks here that nest inside the hotplug lock, so this cannot take that. A CPU that
/// it misses is reset by [`cpuhp::Handler::online`].
pub(super) fn acquire<H: Hal>(pmu: &Pmu<Core<H>>) -> Result {
    let mut lease = pmu.owner.lease.lock();
    if lease.events == 0 {
        let reserved = reserve(&pmu.hal).inspect_err(|&error| {
            let recent = |when: Instant<_>| when.elapsed().as_millis() < QUIET_TIME * 1000;
            if error == EBUSY && !lease.last_refusal.is_some_and(recent) {
                lease.last_refusal = Some(Instant::now());
                explain_busy();
            }
        })?;
        pmu.owner.nmi.turn_on()?;
        lease.reserved = reserved;
        // While every task may use `rdpmc`, a CPU zeroes the counters that the built-in driver has
        // used at its next change of address space. Get that over with before they are counting.
        if x86::user_rdpmc_enabled() {
            smp::switch_address_spaces();
        }
        pmu.owner.owned.set(true);
        smp::on_each_cpu(|cpu| pmu.context(cpu).bank().reset());
    }
    lease.events += 1;
    Ok(())
}

/// Undoes [`acquire`].
pub(super) fn release<H: Hal>(pmu: &Pmu<Core<H>>) {
    let mut lease = pmu.owner.lease.lock();
    lease.events -= 1;
    if lease.events == 0 {
        pmu.owner.owned.set(false);
        // This also waits for every NMI handler that still thinks the counters are ours.
        smp::on_each_cpu(|cpu| pmu.context(cpu).bank().discard_overflows());
        lease.reserved = KVec::new();
        pmu.owner.nmi.let_go();
    }
}

impl<H: Hal> cpuhp::Handler for Pmu<Core<H>> {
    fn online(&self, _cpu: CpuId) {
        let _lease = self.owner.lease.lock();
        // Threads that are bound to this CPU may have started events on it already.
        smp::on_this_cpu(|cpu| {
            syscore::Handler::suspend(self, cpu);
            syscore::Handler::resume(self, cpu);
        });
    }
}

impl<H: Hal> syscore::Handler for Pmu<Core<H>> {
    fn suspend(&self, cpu: &ThisCpu) {
        self.context(cpu).park();
    }

    fn resume(&self, cpu: &ThisCpu) {
        if self.owner.has_counters() {
            let context = self.context(cpu);
            context.bank().reset();
            context.unpark();
        }
    }
}
