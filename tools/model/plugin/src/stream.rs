// SPDX-License-Identifier: GPL-2.0

//! Shows the model single instructions and branches, while [`crate::detail`] is on.

use crate::emulate::{emulator, Emulator};
use crate::meter::Flag;
use crate::vcpu::{Vcpu, DEBUG_VECTOR, EFLAGS, FS_BASE, PAGE_OFFSET, RAX, RDX, RIP, RSP, XMM0};
use crate::{ffi, simulator};
use rpmu_model::activity::Mode;
use rpmu_model::decode::{Classifier, Decoded};
use rpmu_model::outcomes::Source;
use rpmu_model::stream::{Branch, BranchKind, Core, Incident, Instruction, Pointer};
use std::cell::Cell;
use std::ffi::c_uint;

/// What the CPU has just run, while it has [`Flag::Target`].
#[derive(Clone, Copy)]
enum Last {
    Branch(Branch),
    Rdtsc,
}

thread_local! {
    static LAST: Cell<Option<Last>> = const { Cell::new(None) };
}

/// What a callback knows of its instruction. It fits in the callback's data.
struct Place {
    /// In its page: QEMU reuses a translation wherever that is mapped.
    offset: u16,
    length: u8,
    fused: u8,
    /// The number of its [`BranchKind`].
    kind: u8,
    loads: bool,
    stores: bool,
    branches: bool,
}

impl Place {
    fn pack(&self) -> usize {
        let [low, high] = self.offset.to_le_bytes();
        let [loads, stores, branches] = [self.loads, self.stores, self.branches].map(u8::from);
        usize::from_le_bytes([
            low,
            high,
            self.length,
            self.fused,
            self.kind,
            loads,
            stores,
            branches,
        ])
    }

    fn unpack(data: ffi::Opaque) -> Self {
        let [low, high, length, fused, kind, loads, stores, branches] =
            (data as usize).to_le_bytes();
        Self {
            offset: u16::from_le_bytes([low, high]),
            length,
            fused,
            kind,
            loads: loads != 0,
            stores: stores != 0,
            branches: branches != 0,
        }
    }

    fn address(&self, vcpu: &Vcpu) -> u64 {
        (vcpu.get(RIP) & !PAGE_OFFSET) | u64::from(self.offset)
    }
}

/// A block that is being translated.
#[derive(Default)]
pub struct Block {
    /// Whether its next instruction can follow a branch or `rdtsc`, which its first can.
    is_plain_ahead: bool,
    /// The length of its last instruction, if that was a comparison.
    comparison: u8,
}

impl Block {
    /// Instruments its next instruction, whose counts have been added.
    ///
    /// # Safety
    ///
    /// `insn` must be in the block that is being translated.
    pub unsafe fn instrument(
        &mut self,
        emulator: &Emulator,
        insn: ffi::Opaque,
        (address, length, mode): (u64, usize, Mode),
        decoded: &Decoded,
    ) {
        let meter = &emulator.meter;
        let is_conditional = decoded.branch == Some(BranchKind::Conditional);
        let place = Place {
            offset: (address & PAGE_OFFSET) as u16,
            length: length as u8,
            fused: if is_conditional { self.comparison } else { 0 },
            kind: decoded.branch.map_or(0, |kind| kind as u8),
            loads: decoded.activity.loads != 0,
            stores: decoded.activity.stores != 0,
            branches: decoded.branch.is_some(),
        }
        .pack();
        let flag = decoded.branch.map(|kind| match mode {
            _ if kind == BranchKind::Far => Flag::FarBranches,
            Mode::User => Flag::UserBranches,
            Mode::Kernel => Flag::KernelBranches,
        });
        let tells_tsc = decoded.reads_tsc && mode == Mode::Kernel;
        // SAFETY: By the contract. Each callback takes its data for a `Place`, or ignores it.
        unsafe {
            if !self.is_plain_ahead {
                meter.watch_flag(insn, Flag::Target, (on_target, place));
            }
            meter.watch(insn, mode, ffi::CB_R_REGS, (on_step, place));
            if let Some(flag) = flag {
                meter.watch_flag(insn, flag, (on_branch, place));
            }
            if tells_tsc {
                let none = std::ptr::null_mut();
                ffi::qemu_plugin_register_vcpu_insn_exec_cb(insn, on_rdtsc, ffi::CB_NO_REGS, none);
            }
        }
        self.is_plain_ahead = flag.is_none() && !tells_tsc;
        self.comparison = if decoded.compares { length as u8 } else { 0 };
    }
}

fn remember(cpu: usize, last: Option<Last>) -> Option<Last> {
    emulator().meter.set_flag(cpu, Flag::Target, last.is_some());
    LAST.replace(last)
}

fn record(emulator: &Emulator, cpu: usize, branch: Branch) {
    let falls_through =
        branch.kind == BranchKind::Conditional && branch.to == branch.from + branch.length;
    if !falls_through {
        let uncounted = Mode::ALL.map(|mode| emulator.meter.read(cpu, mode));
        emulator.system.cpu(cpu).branch(&branch, uncounted);
    }
}

extern "C" fn on_branch(cpu: c_uint, place: ffi::Opaque) {
    let place = Place::unpack(place);
    let branch = Branch {
        // SAFETY: This is a CPU's callback.
        from: place.address(&unsafe { Vcpu::current() }),
        to: 0,
        kind: BranchKind::ALL[usize::from(place.kind)],
        length: place.length.into(),
        fused: place.fused.into(),
        is_mispredicted: false,
    };
    remember(cpu as usize, Some(Last::Branch(branch)));
}

extern "C" fn on_rdtsc(cpu: c_uint, _: ffi::Opaque) {
    remember(cpu as usize, Some(Last::Rdtsc));
}

extern "C" fn on_target(cpu: c_uint, place: ffi::Opaque) {
    // SAFETY: This is a CPU's callback.
    let (vcpu, cpu) = (unsafe { Vcpu::current() }, cpu as usize);
    match remember(cpu, None) {
        Some(Last::Branch(branch)) => {
            let to = Place::unpack(place).address(&vcpu);
            let is_mispredicted = simulator::with(|own| own.is_last_branch_wrong()) == Some(true);
            record(
                emulator(),
                cpu,
                Branch {
                    to,
                    is_mispredicted,
                    ..branch
                },
            );
        }
        Some(Last::Rdtsc) => emulator()
            .detail
            .learn_tsc((vcpu.get(RDX) << 32) | vcpu.get(RAX)),
        None => {}
    }
}

extern "C" fn on_step(cpu: c_uint, place: ffi::Opaque) {
    // SAFETY: This is a CPU's callback.
    let (mut vcpu, core) = unsafe { (Vcpu::current(), Stopped::current(None)) };
    let (emulator, cpu, place) = (emulator(), cpu as usize, Place::unpack(place));
    let instruction = Instruction {
        address: place.address(&vcpu),
        loads: place.loads,
        stores: place.stores,
        branches: place.branches,
    };
    emulator.synced(&mut vcpu, cpu, || {
        emulator.system.cpu(cpu).step(&instruction, &core)
    });
}

/// The CPU leaves the instruction at `from` for an exception, or has come to the `handler` of one
/// or of an interrupt.
pub fn divert(emulator: &Emulator, vcpu: &mut Vcpu, cpu: usize, from: u64, handler: Option<u64>) {
    match remember(cpu, None) {
        // A branch that faults has not been taken.
        Some(Last::Branch(branch)) if handler.is_some() || branch.from != from => {
            record(emulator, cpu, Branch { to: from, ..branch });
        }
        _ => {}
    }
    if emulator.system.cpu(cpu).owes_record() {
        // An exception has had its record written before, so there is no error code.
        let frame = handler.map(|_| vcpu.get(RSP));
        // SAFETY: The caller has a CPU.
        let core = unsafe { Stopped::current(frame) };
        emulator.synced(vcpu, cpu, || {
            emulator.system.cpu(cpu).finish_instruction(from, &core)
        });
    }
    if handler.is_some() && handler == vcpu.handler_of(DEBUG_VECTOR) {
        emulator.synced(vcpu, cpu, || emulator.system.cpu(cpu).debug_exception());
    }
    if let Some(to) = handler.filter(|_| emulator.meter.has_flag(cpu, Flag::FarBranches)) {
        let (kind, length, fused) = (BranchKind::Far, 0, 0);
        record(
            emulator,
            cpu,
            Branch {
                from,
                to,
                kind,
                length,
                fused,
                is_mispredicted: false,
            },
        );
    }
}

/// A CPU between two instructions.
struct Stopped {
    vcpu: Vcpu,
    /// Where an interrupt has saved some of its registers.
    frame: Option<u64>,
}

impl Stopped {
    /// # Safety
    ///
    /// As for [`Vcpu::current`].
    unsafe fn current(frame: Option<u64>) -> Self {
        // SAFETY: By the contract.
        let vcpu = unsafe { Vcpu::current() };
        Self { vcpu, frame }
    }
}

impl Core for Stopped {
    fn registers(&self) -> [u64; 17] {
        let saved = |offset| self.read(self.frame? + offset);
        std::array::from_fn(|n| match n.checked_sub(1) {
            None => saved(16).unwrap_or_else(|| self.vcpu.get(EFLAGS)),
            Some(RSP) => saved(24).unwrap_or_else(|| self.vcpu.get(RSP)),
            Some(register) => self.vcpu.get(register),
        })
    }

    fn xmm(&self) -> [u64; 32] {
        std::array::from_fn(|n| (self.vcpu.get_wide(XMM0 + n / 2) >> (64 * (n % 2))) as u64)
    }

    fn data_address(&self, address: u64, store: bool) -> Option<u64> {
        // The page after the instruction need not be mapped.
        let bytes: Vec<_> = (0..15)
            .map_while(|n| Some(self.vcpu.peek::<1>(address + n)?[0]))
            .collect();
        let register = |n: usize| {
            self.vcpu
                .get(n.checked_sub(16).map_or(n, |base| FS_BASE + base))
        };
        Classifier::default().data_address((&bytes, address), store, register)
    }

    fn translate(&self, linear: u64) -> Option<u64> {
        self.vcpu.physical(linear)
    }

    fn read(&self, linear: u64) -> Option<u64> {
        self.vcpu.peek(linear).map(u64::from_le_bytes)
    }

    fn write(&self, to: Pointer, words: &[u64]) -> Option<()> {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        match to {
            Pointer::Linear(address) => self.vcpu.poke(address, &bytes),
            Pointer::Physical(address) => self.vcpu.try_write_bytes(address, &bytes),
        }
    }

    fn tsc(&self) -> u64 {
        emulator().detail.tsc()
    }

    fn incidents(&self) -> Vec<Incident> {
        simulator::with(|own| own.incidents().to_vec()).unwrap_or_default()
    }

    fn last_source(&self, is_store: bool) -> Source {
        simulator::with(|own| own.last_source(is_store)).unwrap_or(Source::L1)
    }
}
