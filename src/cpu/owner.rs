// SPDX-License-Identifier: GPL-2.0

//! Taking the counters from the rest of the kernel, and handling their NMIs while they are ours.
//!
//! They are taken all together at the first event and given back after the last. The built-in
//! driver does the same, so whichever comes second gets `EBUSY`, unless it is given way. A CPU's
//! registers are reset only when it gets an event or comes online. A machine has one [`Owner`], which all
//! of its core PMUs share.

use super::{
    hw::{late, GeneralRegisters},
    reserved::{self, Reserved},
    zeroing::Zeroing,
};
use crate::notice::Pace;
use crate::sys::{
    cpuhp,
    local::Local,
    nmi::{self, Nmi},
    percpu::ThisCpu,
    perf::{BuiltIn, SoftwarePmu},
    pt_regs::PtRegs,
    smp, syscore,
    task::Task,
    tracepoint,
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

    /// Ends all counting for good, and leaves no counter selected.
    fn shut_down(&self, this_cpu: &ThisCpu);

    /// Lets events be added.
    fn open(&self);

    /// Undoes [`Self::open`]. Those that are added stay. May sleep.
    fn close(&self);

    /// Leaves the hardware of each online CPU that has been used fit for its next owner. No event is
    /// added, nor can one be until [`Self::open`]. An NMI handler that still thinks the counters are ours ends before its CPU can run another
    /// driver's code.
    fn hand_back(&self);

    /// Says whether a CPU is going offline. If so, each event that perf takes off it leaves its counter clear.
    fn set_leaving(&self, this_cpu: &ThisCpu, is_leaving: bool);

    /// For a CPU that was offline at [`Self::hand_back`]: touches no counter.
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

#[pin_data]
struct Handler<M> {
    #[pin]
    machine: M,
    /// Changes under the lock of the lease, but is read without.
    owned: Local<bool>,
}

impl<M: Machine> nmi::Handler for Handler<M> {
    #[inline(always)]
    fn handle(&self, this_cpu: &ThisCpu, nmi: &Nmi) -> u32 {
        if !self.owned.get() {
            return self.machine.handle_late_nmi(this_cpu);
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
    /// Not held without events, nor while those wait for the built-in driver to finish.
    reserved: Reserved,
    /// Whether the counters are being left to that driver, or to the next kernel.
    is_giving_way: bool,
}

/// Who else uses the counters.
pub(super) struct Rivals {
    /// The built-in driver, if it has its PMUs.
    pub(super) built_in: Option<BuiltIn>,
    /// BTS. On some CPUs it reserves nothing.
    pub(super) branch_trace: Option<SoftwarePmu>,
}

#[pin_data]
pub(super) struct Owner<M: Machine> {
    #[pin]
    nmi: nmi::Registration<Handler<M>>,
    #[pin]
    lease: Mutex<Lease>,
    /// Held by whoever is [being given way](Self::give_way).
    #[pin]
    right_of_way: Mutex<()>,
    rivals: Rivals,
    pub(super) zeroing: Zeroing,
    refused: Pace,
    evicted: Pace,
}

impl<M: Machine> Owner<M> {
    pub(super) fn new(
        machine: impl PinInit<M>,
        rivals: Rivals,
        zeroing: Zeroing,
    ) -> impl PinInit<Self, Error> {
        let handler = pin_init!(Handler::<M> {
            machine <- machine,
            owned: Local::new(false),
        });
        try_pin_init!(Self {
            // The handler outlasts the last event for as long as an NMI can be on its way.
            nmi <- nmi::Registration::new(handler, late::LIFETIME),
            lease <- new_mutex!(Lease::default()),
            right_of_way <- new_mutex!(()),
            rivals,
            zeroing,
            refused: Pace::recurring(),
            evicted: Pace::recurring(),
        })
    }

    pub(super) fn machine(&self) -> &M {
        &self.nmi.machine
    }

    /// Makes sure that the counters are ours.
    fn take(&self, lease: &mut Lease) -> Result {
        if lease.is_giving_way {
            return Err(EBUSY);
        } else if lease.reserved.is_held() {
            return Ok(());
        } else if self
            .rivals
            .branch_trace
            .is_some_and(SoftwarePmu::has_events)
        {
            return Err(EBUSY);
        }
        lease.reserved.acquire(self.machine().registers(), || {
            // Events that have been waiting may be precise, and are added as soon as they can be.
            if let Some(built_in) = self.rivals.built_in.filter(|_| lease.events != 0) {
                built_in.wait_for_release();
            }
            self.zeroing.get_over_with()?;
            self.nmi.turn_on()
        })?;
        self.rivals
            .built_in
            .inspect(|built_in| built_in.set_muted(true));
        self.nmi.owned.set(true);
        self.machine().open();
        Ok(())
    }

    /// Undoes [`Self::take`]. No event is added anywhere.
    fn give_back(&self, lease: &mut Lease) {
        if lease.reserved.is_held() {
            self.nmi.owned.set(false);
            self.machine().hand_back();
            self.rivals
                .built_in
                .inspect(|built_in| built_in.set_muted(false));
            self.nmi.turn_off_later();
            lease.reserved.release();
        }
    }

    /// Makes sure that the counters are ours, for one more event. An inherited one can wait for them
    /// with its parent.
    ///
    /// perf may hold locks here that nest inside the hotplug lock, so this cannot take that.
    pub(super) fn acquire(&self, is_inherited: bool) -> Result {
        let mut lease = self.lease.lock();
        if !is_inherited {
            self.take(&mut lease).inspect_err(|&error| {
                if error == EBUSY && self.refused.allows() {
                    reserved::print_holders(self.rivals.built_in);
                }
            })?;
        }
        lease.events += 1;
        Ok(())
    }

    /// Undoes [`Self::acquire`].
    pub(super) fn release(&self) {
        let mut lease = self.lease.lock();
        lease.events -= 1;
        if lease.events == 0 {
            self.give_back(&mut lease);
        }
    }

    /// Leaves the counters to the built-in driver, for `open` to take. `evict` must have perf try
    /// again to add every event that is added; all then fail, as if they had lost their turn.
    pub(super) fn give_way(
        &self,
        evict: impl FnOnce() -> Result,
        open: impl FnOnce() -> Result,
    ) -> Result {
        let _right = self.right_of_way.lock();
        let has_counters = {
            let mut lease = self.lease.lock();
            lease.is_giving_way = true;
            lease.reserved.is_held()
        };
        let leave = || {
            self.machine().close();
            evict()?;
            self.give_back(&mut self.lease.lock());
            if self.evicted.allows() {
                pr_warn!(
                    "a KVM guest or the NMI watchdog needs the counters, so rpmu's events do not run \
                     until it is done; after rpmu take-over, all can share them\n"
                );
            }
            Ok(())
        };
        let result = if has_counters { leave() } else { Ok(()) }.and_then(|()| open());
        let mut lease = self.lease.lock();
        lease.is_giving_way = false;
        if lease.reserved.is_held() {
            self.machine().open();
        }
        result
    }

    /// Takes the counters again for any events that are waiting. perf keeps trying to add those.
    pub(super) fn take_back(&self) -> Result {
        let mut lease = self.lease.lock();
        match lease.events {
            0 => Ok(()),
            _ => self.take(&mut lease),
        }
    }

    /// Has `write` change the built-in driver's `rdpmc` file, unless that could zero a running counter.
    /// It may take the hotplug lock.
    pub(super) fn change_rdpmc(&self, write: impl FnOnce() -> Result) -> Result {
        if !self.locked(|| self.zeroing.begin_write(self.nmi.owned.get())) {
            pr_notice!(
                "rdpmc cannot be turned on while rpmu has events: it would spoil their counts\n"
            );
            return Err(EBUSY);
        }
        let result = write();
        self.locked(|| self.zeroing.end_write());
        result
    }

    /// Has every running event programmed anew.
    pub(super) fn restart(&self) {
        self.locked(|| smp::on_each_cpu(|this_cpu| self.restart_on(this_cpu)));
    }

    /// Runs `action` while the counters are neither taken nor given back.
    pub(super) fn locked<T>(&self, action: impl FnOnce() -> T) -> T {
        let _lease = self.lease.lock();
        action()
    }

    fn restart_on(&self, this_cpu: &ThisCpu) {
        syscore::Handler::suspend(self, this_cpu);
        syscore::Handler::resume(self, this_cpu);
    }
}

impl<M: Machine> cpuhp::Handler for Owner<M> {
    fn online(&self, cpu: CpuId) {
        let _lease = self.lease.lock();
        smp::on_this_cpu(|this_cpu| {
            self.machine().identify(this_cpu);
            self.machine().set_leaving(this_cpu, false);
        });
        if !self.nmi.owned.get() {
            smp::on_this_cpu(|this_cpu| self.machine().abandon(this_cpu));
            return self.zeroing.note_use();
        }
        // The watchdog, or a thread that is bound to this CPU, may have started events on it already.
        smp::on_this_cpu(|this_cpu| self.machine().suspend(this_cpu));
        self.zeroing.get_over_with_on(cpu);
        smp::on_this_cpu(|this_cpu| self.machine().resume(this_cpu));
    }

    fn offline(&self, _cpu: CpuId) {
        smp::on_this_cpu(|this_cpu| self.machine().set_leaving(this_cpu, true));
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

    /// After `kexec`, the next kernel would take a selected counter for firmware's.
    fn shut_down(&self) {
        let mut lease = self.lease.lock();
        lease.is_giving_way = true;
        self.machine().close();
        smp::on_each_cpu(|this_cpu| self.machine().shut_down(this_cpu));
    }
}
