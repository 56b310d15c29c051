// SPDX-License-Identifier: GPL-2.0

//! Carries out the instructions that reach the model's hardware.

use crate::arguments::Arguments;
use crate::blocks::Blocks;
use crate::detail::{Detail, Need};
use crate::meter::{Flag, Meter};
use crate::outcome::{self, Outcome};
use crate::vcpu::{Vcpu, APIC_LVTPC, CR4, PAGE_OFFSET, RAX, RBX, RCX, RDI, RDX, RIP, RSI};
use crate::{simulator, spinning};
use rpmu_control::{Op, Tally};
use rpmu_model::activity::Mode;
use rpmu_model::decode::{Hook, Transfer};
use rpmu_model::pci::{self, Address};
use rpmu_model::system::System;
use rpmu_model::{Fault, Notice};
use std::cell::Cell;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::OnceLock;
use std::time::Instant;

const CR4_PCE: u64 = 1 << 8;
const INT3: u8 = 0xcc;

/// An MSR on which QEMU itself always faults: the APIC's destination format, which x2APIC lacks.
/// Any other hole in that range also sets an APIC error for good, and then no CPU can be started.
const FAULTING_MSR: u64 = 0x80e;

thread_local! {
    static HALTED_SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
    static IN_GUEST: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread's CPU is running a guest of its own. The guest's hardware is its hypervisor's
/// to provide, and its addresses are not the machine's.
pub fn is_in_guest() -> bool {
    IN_GUEST.get()
}

/// Offsets in the APIC's page: the first extended entry, and a register that ignores writes.
const APIC_IBS_ENTRY: u64 = 0x500;
const APIC_VERSION: u64 = 0x30;

/// Linux maps libraries and the vDSO above this, and programs below.
const LIBRARIES: u64 = 0x7000_0000_0000;

/// A place in the translated code where the model must look.
pub struct Site {
    pub hook: Hook,
    pub mode: Mode,
    /// From the start of the instruction's page to its end. QEMU reuses a translation wherever
    /// that page is mapped, so the rest of the address is known only when it runs.
    pub end: u64,
}

impl Site {
    fn next(&self, vcpu: &Vcpu) -> u64 {
        (vcpu.get(RIP) & !PAGE_OFFSET).wrapping_add(self.end)
    }
}

/// If the `int3` that is about to run is no longer in memory, has the CPU run what is there.
///
/// Linux keeps an `int3` on an instruction while it patches it. QEMU discards the translations of a
/// byte before it stores the byte, so another CPU can translate the `int3` again in between, and it
/// then stays for good. Storing the byte once more from here discards that translation too.
fn retry_if_stale(vcpu: &Vcpu, address: u64) {
    let Some(physical) = vcpu.physical(address) else {
        return;
    };
    if let Some([byte]) = vcpu.peek(address).filter(|&bytes| bytes != [INT3]) {
        vcpu.write_bytes(physical, &[byte]);
        outcome::cancel_exception(vcpu, address);
    }
}

pub static EMULATOR: OnceLock<Emulator> = OnceLock::new();

pub fn emulator() -> &'static Emulator {
    EMULATOR.get().expect("the plugin is not installed")
}

pub struct Emulator {
    pub system: System,
    pub meter: Meter,
    pub detail: Detail,
    pub blocks: Option<Blocks>,
    pci_latch: AtomicU32,
    is_resuming: AtomicBool,
    /// Where the journal goes when QEMU exits.
    pub journal: Option<PathBuf>,
}

impl Emulator {
    pub fn new(arguments: Arguments, detail: Detail) -> Result<Self, String> {
        Ok(Self {
            system: arguments.power_on()?,
            meter: Meter::new(),
            detail,
            blocks: arguments.blocks.then(Blocks::default),
            pci_latch: AtomicU32::new(0),
            is_resuming: AtomicBool::new(arguments.resume.is_some()),
            journal: arguments.save,
        })
    }

    /// Runs `action` on a model that is up to date, and then lets the consequences happen.
    pub fn synced<T>(&self, vcpu: &mut Vcpu, index: usize, action: impl FnOnce() -> T) -> T {
        for mode in Mode::ALL {
            self.system
                .cpu(index)
                .retire(mode, self.meter.read(index, mode));
        }
        self.system.cpu(index).tally(
            Tally::ModuleInstructions,
            self.meter.take_module_instructions(index),
        );
        let result = action();
        let mut cpu = self.system.cpu(index);
        cpu.deliver(vcpu);
        for mode in Mode::ALL {
            self.meter.restart(index, mode, cpu.headroom(mode));
        }
        simulator::with(|own| own.restart(Mode::ALL.map(|mode| cpu.patience(mode))));
        self.detail
            .set_wanted(index, Need::Steps, cpu.is_recording());
        self.detail
            .set_wanted(index, Need::Simulation, cpu.needs_simulation());
        let [user, kernel] = Mode::ALL.map(|mode| cpu.follows_branches(mode));
        self.meter.set_flag(index, Flag::UserBranches, user);
        self.meter.set_flag(index, Flag::KernelBranches, kernel);
        self.meter
            .set_flag(index, Flag::FarBranches, user || kernel);
        self.report_findings();
        result
    }

    /// Looks at an instruction that is about to run, and says how its outcome is to differ from
    /// QEMU's. QEMU ignores writes to registers and functions that it does not have.
    pub fn intercept(&self, vcpu: &mut Vcpu, index: usize, site: &Site) -> Option<Outcome> {
        let system = &self.system;
        match site.hook {
            Hook::Pause => spinning::pause(),
            _ => spinning::end(),
        }
        match site.hook {
            // Each of the others leaves the guest before it has any effect.
            _ if is_in_guest() && !matches!(site.hook, Hook::Pause) => None,
            Hook::Cpuid => Some(self.cpuid(vcpu, index, site.mode)),
            Hook::Rdmsr => {
                let msr = vcpu.get(RCX) as u32;
                let result = self.synced(vcpu, index, || system.rdmsr(index, msr))?;
                Some(match result {
                    Ok(value) => Outcome::default().set_pair(value),
                    Err(Fault) => Outcome::default().swap(vcpu, RCX, FAULTING_MSR),
                })
            }
            Hook::Wrmsr => {
                let msr = vcpu.get(RCX) as u32;
                let value = (vcpu.get(RDX) << 32) | (vcpu.get(RAX) & 0xffff_ffff);
                let Fault = self
                    .synced(vcpu, index, || system.wrmsr(index, msr, value))?
                    .err()?;
                Some(Outcome::default().swap(vcpu, RCX, FAULTING_MSR))
            }
            // QEMU raises an exception for every `rdpmc`.
            Hook::Rdpmc if site.mode == Mode::User && vcpu.get(CR4) & CR4_PCE == 0 => None,
            Hook::Rdpmc => {
                let counter = vcpu.get(RCX) as u32;
                let Ok(value) =
                    self.synced(vcpu, index, || system.rdpmc(index, site.mode, counter))
                else {
                    // Without leave to use it, the exception is the general protection fault of silicon.
                    let forbid = || Outcome::default().swap(vcpu, CR4, vcpu.get(CR4) & !CR4_PCE);
                    return (site.mode == Mode::User).then(forbid);
                };
                outcome::cancel_exception(vcpu, site.next(vcpu));
                Some(Outcome::default().set_pair(value))
            }
            // The vDSO must go on reading the TSC that the kernel keeps time with.
            Hook::Rdtsc if !system.answers_rdtsc() || vcpu.get(RIP) >= LIBRARIES => None,
            Hook::Rdtsc => {
                let tsc = self.synced(vcpu, index, || system.cpu(index).tsc());
                Some(Outcome::default().set_pair(tsc))
            }
            Hook::Halt => {
                self.synced(vcpu, index, || system.cpu(index).halt());
                HALTED_SINCE.set(Some(Instant::now()));
                None
            }
            Hook::Pause => {
                if system.is_noisy() && system.cpu(index).wait() {
                    self.synced(vcpu, index, || ());
                }
                None
            }
            Hook::Vmrun => {
                self.set_in_guest(vcpu, index, true);
                None
            }
            Hook::Breakpoint => {
                retry_if_stale(vcpu, site.next(vcpu).wrapping_sub(1));
                None
            }
            Hook::Apic {
                base,
                displacement,
                data,
                write,
            } => {
                let offset = vcpu.get(base);
                let is_at = |own: u64| {
                    let physical = (APIC_LVTPC & !PAGE_OFFSET) | own;
                    offset == own && vcpu.physical(displacement + offset) == Some(physical)
                };
                if write && is_at(APIC_LVTPC & PAGE_OFFSET) {
                    system.cpu(index).tally(Tally::LvtpcWrites, 1);
                }
                let value = is_at(APIC_IBS_ENTRY).then(|| write.then(|| vcpu.get(data) as u32))?;
                let entry = system.access_ibs_entry(index, value)?;
                // QEMU would take the access for an error, and then start no other CPU.
                let outcome = Outcome::default().swap(vcpu, base, APIC_VERSION);
                Some(match write {
                    true => outcome,
                    false => outcome.set(data, entry.into()),
                })
            }
            Hook::Port(transfer) => {
                let port = vcpu.get(RDX) as u16;
                if port == pci::ADDRESS_PORT && transfer.write && transfer.bytes == 4 {
                    self.pci_latch.store(vcpu.get(RAX) as u32, Relaxed);
                }
                let address = Address::from_port(self.pci_latch.load(Relaxed), port)?;
                Some(Outcome::default().set(RAX, self.configure(vcpu, address, transfer)?))
            }
        }
    }

    pub fn store(&self, physical: u64, value: u64) {
        if self.system.store(physical, value).is_some() {
            self.report_findings();
        }
    }

    pub fn set_in_guest(&self, vcpu: &mut Vcpu, index: usize, in_guest: bool) {
        IN_GUEST.set(in_guest);
        self.synced(vcpu, index, || {
            self.system.cpu(index).set_in_guest(in_guest)
        });
    }

    fn cpuid(&self, vcpu: &mut Vcpu, index: usize, mode: Mode) -> Outcome {
        let (leaf, subleaf) = (vcpu.get(RAX) as u32, vcpu.get(RCX) as u32);
        if leaf != rpmu_control::LEAF {
            let patches = self.system.cpuid(index, mode, leaf, subleaf).into_iter();
            return patches.zip([RAX, RBX, RCX, RDX]).fold(
                Outcome::default(),
                |outcome, ((mask, value), register)| {
                    outcome.set_bits(register, mask.into(), value.into())
                },
            );
        }
        let arguments = [RDX, RSI, RDI].map(|register| vcpu.get(register));
        let op = Op::from_number(subleaf.into());
        let mut result = self.synced(vcpu, index, || self.system.control(index, op?, arguments));
        let ([address, room, _], cpus) = (arguments, self.system.cpu_count());
        match op.filter(|_| result.is_some()) {
            Some(Op::ReadMapped) => result = vcpu.peek(address).map(u64::from_le_bytes),
            Some(Op::TakeBlocks) => {
                result =
                    (self.blocks.as_ref()).and_then(|own| own.hand_over(vcpu, cpus, address, room));
            }
            _ => {}
        }
        let answer = result.map_or(rpmu_control::REFUSED, |_| rpmu_control::ACCEPTED);
        Outcome::default()
            .set(RAX, answer.into())
            .set(RDX, result.unwrap_or(0))
    }

    /// Returns the new `rax` if this is a read of one of the model's functions.
    fn configure(&self, vcpu: &Vcpu, address: Address, transfer: Transfer) -> Option<u64> {
        let (rax, mask) = (vcpu.get(RAX), (1 << (8 * transfer.bytes)) - 1);
        if transfer.write {
            self.system.write_config(address, (rax & mask) as u32)?;
            self.report_findings();
            return None;
        }
        let value = u64::from(self.system.read_config(address)?);
        // A 32-bit result clears the upper half; a narrower one leaves the rest alone.
        let kept = if transfer.bytes == 4 { 0 } else { rax & !mask };
        Some(kept | (value & mask))
    }

    fn report_findings(&self) {
        let (violations, notices) = self.system.take_findings();
        for violation in violations {
            eprintln!("model: violation: {violation}");
        }
        // The runner puts these in words.
        for notice in notices {
            match notice {
                Notice::Unmodelled(code) => eprintln!("not modelled: r{code:x}"),
                Notice::Uncore => eprintln!("not modelled: uncore"),
            }
        }
    }

    /// The CPU takes an interrupt, which ends any halt.
    pub fn wake(&self, index: usize) {
        if let Some(since) = HALTED_SINCE.take() {
            self.system.cpu(index).rest(since.elapsed());
        }
    }

    /// Gives the hardware its power-on state.
    pub fn reset(&self, vcpu: &Vcpu) {
        self.detail.forget_tsc();
        self.system.lose_power();
        self.fill_memory(vcpu);
    }

    /// QEMU does not save the device whose memory holds the discovery tables.
    pub fn resume(&self, vcpu: &Vcpu) {
        if self.is_resuming.load(Relaxed) && self.is_resuming.swap(false, Relaxed) {
            self.fill_memory(vcpu);
        }
    }

    fn fill_memory(&self, vcpu: &Vcpu) {
        for (address, value) in self.system.memory() {
            vcpu.write_quadword(address, value);
        }
    }
}
