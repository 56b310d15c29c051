// SPDX-License-Identifier: GPL-2.0

//! Taking the counters from the rest of the kernel, and handling their NMIs while they are ours.
//!
//! They are taken all together at the first event and given back after the last. The built-in
//! driver does the same, so whichever comes second gets `EBUSY`. A CPU's registers are reset only
//! when it gets an event or comes online. A machine has one [`Owner`], which all of its core PMUs share.

use super::hw::{late, GeneralRegisters};
use crate::notice::Notice;
use crate::sys::{
    cpuhp,
    local::Local,
    msr::Reservation,
    nmi::{self, Nmi},
    percpu::ThisCpu,
    perf::SoftwarePmu,
    pt_regs::PtRegs,
    smp, syscore,
    task::Task,
    tracepoint, x86,
};
use kernel::{cpu::CpuId, new_mutex, prelude::*, sync::Mutex};

/// The counters of all CPUs, as far as their owner is concerned. A method acts on one CPU's.
pub(super) trait Machine: Send + Sync + 'static {
    /// The registers to reserve. They stand for the fixed counters and the global registers too.
    fn registers(&self) -> impl Iterator<Item = GeneralRegisters>;

    /// Finds out what a CPU that has come online is, whoever has the counters.
    fn identify(&self, this_cpu: &ThisCpu);

    /// Resets the hardware, whatever has happened to it, and has any running event go on.
    fn resume(&self, this_cpu: &ThisCpu);

    /// Brings every running event up to date, and stops counting until [`Self::resume`].
    fn suspend(&self, this_cpu: &ThisCpu);

    /// Leaves the hardware of each online CPU that has been used fit for its next owner. No event is
    /// left. An NMI handler that still thinks the counters are ours ends before its CPU can run another
    /// driver's code.
    fn hand_back(&self);

    /// For a CPU that was offline at that time: touches no counter.
    fn abandon(&self, this_cpu: &ThisCpu);

    /// As [`nmi::Handler::handle`], while the counters are ours.
    fn handle_overflows(&self, this_cpu: &ThisCpu, nmi: &Nmi) -> u32;

    /// The same when they no longer are. Any overflow is then the built-in driver's.
    fn handle_late_nmi(&self, this_cpu: &ThisCpu) -> u32;

    /// As [`nmi::Handler::follow_up`].
    fn follow_up(&self, this_cpu: &ThisCpu, entry: &PtRegs);

    /// As in [`tracepoint::Handler`], and so is the next.
    fn switch_tasks(&self, this_cpu: &ThisCpu, old: &Task, new: &Task);

    fn set_in_guest(&self, this_cpu: &ThisCpu, in_guest: bool);
}

/// No CPU has more general counters.
type Reserved = [Option<Reservation>; 16];

pub(super) fn reserve(registers: impl Iterator<Item = GeneralRegisters>) -> Result<Reserved> {
    let mut reserved = Reserved::default();
    for (place, GeneralRegisters { counter, select }) in reserved.iter_mut().zip(registers) {
        *place = Some(Reservation::new(counter, select)?);
    }
    Ok(reserved)
}

pub(super) fn print_reserved() {
    pr_notice!(
        "the counters are in use by the NMI watchdog (sysctl kernel.nmi_watchdog=0 frees them), \
         another perf session or a KVM guest\n"
    );
}

fn print_traced() {
    pr_notice!(
        "Intel PT is in use, and the built-in driver serves it by taking over the counters' \
         interrupt; end that session first\n"
    );
}

fn print_disturbed() {
    pr_warn!(
        "Intel PT was started while rpmu has events; the built-in driver now handles the counters' \
         interrupts too, so samples can be lost and counts be too high\n"
    );
}

#[pin_data]
struct Handler<M> {
    #[pin]
    machine: M,
    /// Changes under the lock of the lease, but is read without.
    owned: Local<bool>,
    /// Intel PT, beside the built-in driver. It reserves no counter, but while it has events that
    /// driver's NMI handler acknowledges every overflow and rewrites the global control register.
    processor_trace: Option<SoftwarePmu>,
    #[pin]
    disturbed: Notice,
}

impl<M> Handler<M> {
    fn is_traced(&self) -> bool {
        self.processor_trace.is_some_and(SoftwarePmu::has_events)
    }
}

impl<M: Machine> nmi::Handler for Handler<M> {
    #[inline(always)]
    fn handle(&self, this_cpu: &ThisCpu, nmi: &Nmi) -> u32 {
        if !self.owned.get() {
            return self.machine.handle_late_nmi(this_cpu);
        }
        if self.is_traced() {
            self.disturbed.give();
        }
        self.machine.handle_overflows(this_cpu, nmi)
    }

    fn follow_up(&self, this_cpu: &ThisCpu, entry: &PtRegs) {
        self.machine.follow_up(this_cpu, entry);
    }
}

#[derive(Default)]
struct Lease {
    events: usize,
    reserved: Option<Reserved>,
}

#[pin_data]
pub(super) struct Owner<M: Machine> {
    #[pin]
    nmi: nmi::Registration<Handler<M>>,
    #[pin]
    lease: Mutex<Lease>,
    #[pin]
    reserved: Notice,
    #[pin]
    traced: Notice,
}

impl<M: Machine> Owner<M> {
    pub(super) fn new(
        machine: impl PinInit<M>,
        processor_trace: Option<SoftwarePmu>,
    ) -> impl PinInit<Self, Error> {
        let handler = pin_init!(Handler::<M> {
            machine <- machine,
            owned: Local::new(false),
            processor_trace,
            disturbed <- Notice::recurring(print_disturbed),
        });
        try_pin_init!(Self {
            // The handler outlasts the last event for as long as an NMI can be on its way.
            nmi <- nmi::Registration::new(handler, late::LIFETIME),
            lease <- new_mutex!(Lease::default()),
            reserved <- Notice::recurring(print_reserved),
            traced <- Notice::recurring(print_traced),
        })
    }

    pub(super) fn machine(&self) -> &M {
        &self.nmi.machine
    }

    /// Makes sure that the counters are ours, for one more event.
    ///
    /// perf may hold locks here that nest inside the hotplug lock, so this cannot take that.
    pub(super) fn acquire(&self) -> Result {
        let mut lease = self.lease.lock();
        if lease.events == 0 {
            if self.nmi.is_traced() {
                self.traced.give();
                return Err(EBUSY);
            }
            let reserved = reserve(self.machine().registers()).inspect_err(|&error| {
                if error == EBUSY {
                    self.reserved.give();
                }
            })?;
            self.nmi.turn_on()?;
            lease.reserved = Some(reserved);
            // While every task may use `rdpmc`, a CPU zeroes the counters that the built-in driver
            // has used at its next change of address space. Get that over with before they count.
            if x86::user_rdpmc_enabled() {
                smp::switch_address_spaces();
            }
            self.nmi.owned.set(true);
        }
        lease.events += 1;
        Ok(())
    }

    /// Has every running event programmed anew.
    pub(super) fn restart(&self) {
        self.locked(|| smp::on_each_cpu(|this_cpu| self.restart_on(this_cpu)));
    }

    /// Runs `action` while the counters are neither taken nor given back.
    pub(super) fn locked(&self, action: impl FnOnce()) {
        let _lease = self.lease.lock();
        action();
    }

    fn restart_on(&self, this_cpu: &ThisCpu) {
        syscore::Handler::suspend(self, this_cpu);
        syscore::Handler::resume(self, this_cpu);
    }

    /// Undoes [`Self::acquire`].
    pub(super) fn release(&self) {
        let mut lease = self.lease.lock();
        lease.events -= 1;
        if lease.events == 0 {
            self.nmi.owned.set(false);
            self.machine().hand_back();
            lease.reserved = None;
            self.nmi.turn_off_later();
        }
    }
}

impl<M: Machine> cpuhp::Handler for Owner<M> {
    fn online(&self, _cpu: CpuId) {
        let _lease = self.lease.lock();
        smp::on_this_cpu(|this_cpu| {
            self.machine().identify(this_cpu);
            if !self.nmi.owned.get() {
                self.machine().abandon(this_cpu);
            }
            // Threads that are bound to this CPU may have started events on it already.
            self.restart_on(this_cpu);
        });
    }
}

impl<M: Machine> tracepoint::Handler for Owner<M> {
    fn switch_tasks(&self, this_cpu: &ThisCpu, old: &Task, new: &Task) {
        self.machine().switch_tasks(this_cpu, old, new);
    }

    fn set_in_guest(&self, this_cpu: &ThisCpu, in_guest: bool) {
        self.machine().set_in_guest(this_cpu, in_guest);
    }
}

impl<M: Machine> syscore::Handler for Owner<M> {
    fn suspend(&self, this_cpu: &ThisCpu) {
        if self.nmi.owned.get() {
            self.machine().suspend(this_cpu);
        }
    }

    fn resume(&self, this_cpu: &ThisCpu) {
        if self.nmi.owned.get() {
            self.machine().resume(this_cpu);
        }
    }
}
