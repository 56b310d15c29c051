// SPDX-License-Identifier: GPL-2.0

//! Shows the caches and the branch predictor each access and each block, while [`crate::detail`] says so.
//!
//! An NMI's handler is left out. It would otherwise take longer than the time between two samples at
//! perf's default frequency, and the program would hardly run.

use crate::detail::Need;
use crate::emulate::emulator;
use crate::vcpu::{Vcpu, NMI_VECTOR, PAGE_OFFSET, RIP};
use crate::{ffi, simulator};
use rpmu_model::activity::Mode;
use rpmu_model::decode::Decoded;
use rpmu_model::simulation::{Block, Simulator};
use rpmu_model::stream::Access;
use std::cell::Cell;
use std::ffi::c_uint;

const IRETQ: [u8; 2] = [0x48, 0xcf];

thread_local! {
    /// How many handlers the CPU is in, from that of an NMI on.
    static NMI_DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// The CPU has come to the `handler` of an interrupt or an exception.
pub fn enter_handler(vcpu: &Vcpu, handler: u64) {
    if NMI_DEPTH.get() != 0 || vcpu.handler_of(NMI_VECTOR) == Some(handler) {
        NMI_DEPTH.set(NMI_DEPTH.get() + 1);
    }
}

extern "C" fn on_iret(_: c_uint, _: ffi::Opaque) {
    NMI_DEPTH.set(NMI_DEPTH.get().saturating_sub(1));
}

/// Instruments a block. This must come before anything else is added to its instructions.
///
/// # Safety
///
/// The block must be the one that is being translated.
pub unsafe fn instrument(vcpu: &Vcpu, mode: Mode, block: &[(&ffi::Instruction, Decoded)]) {
    let [(first, _), (last, ending)] = [&block[0], &block[block.len() - 1]];
    let Some(physical) = vcpu.physical(first.address) else {
        return;
    };
    let last_start = last.address.wrapping_sub(first.address) as u16;
    // QEMU does not say when it discards a block, so this is never freed.
    let description = Box::into_raw(Box::new(Block {
        mode,
        physical,
        length: last_start + last.bytes().len() as u16,
        branch: ending.branch.map(|kind| (kind, last_start)),
    }));
    let flags = match emulator().detail.has(Need::Steps) {
        true => ffi::CB_R_REGS,
        false => ffi::CB_NO_REGS,
    };
    // SAFETY: By the contract. Each callback is given the data that it expects.
    unsafe {
        ffi::qemu_plugin_register_vcpu_insn_exec_cb(
            first.handle,
            on_block,
            flags,
            description.cast(),
        );
        if last.bytes() == IRETQ {
            let none = std::ptr::null_mut();
            ffi::qemu_plugin_register_vcpu_insn_exec_cb(
                last.handle,
                on_iret,
                ffi::CB_NO_REGS,
                none,
            );
        }
        for (instruction, decoded) in block {
            // A non-temporal store passes the caches by.
            let stores = decoded.activity.stores != 0 && !decoded.streams;
            if decoded.activity.loads != 0 || stores {
                let place = ((instruction.address & PAGE_OFFSET) << 1) as usize | mode as usize;
                ffi::qemu_plugin_register_vcpu_mem_cb(
                    instruction.handle,
                    on_access,
                    flags,
                    ffi::MEM_RW,
                    place as ffi::Opaque,
                );
            }
        }
    }
}

/// That of the code that is running, if the PMU may sample single instructions.
///
/// # Safety
///
/// As for [`Vcpu::current`].
unsafe fn page() -> Option<u64> {
    // SAFETY: By the contract.
    let page = || unsafe { Vcpu::current() }.get(RIP) & !PAGE_OFFSET;
    emulator().detail.has(Need::Steps).then(page)
}

#[inline]
fn run(cpu: c_uint, mode: Mode, step: impl FnOnce(&mut Simulator) -> bool) {
    let cpu = cpu as usize;
    if simulator::with_new(cpu, step) {
        emulator().meter.use_up_headroom(cpu, mode);
    }
}

extern "C" fn on_block(cpu: c_uint, block: ffi::Opaque) {
    // SAFETY: This is a CPU's callback, and its data is a `Block` that is never freed.
    let (block, page): (&Block, _) = unsafe { (&*block.cast(), || page()) };
    if NMI_DEPTH.get() != 0 {
        if block.mode == Mode::Kernel {
            return;
        }
        // The simulation was off when the handler returned.
        NMI_DEPTH.set(0);
    }
    run(cpu, block.mode, |own| {
        own.enter(&emulator().system.hierarchy, block, page)
    });
}

extern "C" fn on_access(cpu: c_uint, kind: u32, linear: u64, place: ffi::Opaque) {
    if NMI_DEPTH.get() != 0 {
        return;
    }
    // SAFETY: This is a CPU's callback, and `kind` and `linear` are those that it is about.
    let access = unsafe {
        let found = ffi::qemu_plugin_get_hwaddr(kind, linear);
        if found.is_null() || ffi::qemu_plugin_hwaddr_is_io(found) {
            return;
        }
        Access {
            linear,
            physical: ffi::qemu_plugin_hwaddr_phys_addr(found),
            is_store: ffi::qemu_plugin_mem_is_store(kind),
        }
    };
    let (mode, offset) = (Mode::ALL[place as usize & 1], (place as usize >> 1) as u16);
    // SAFETY: This is a CPU's callback.
    let page = || unsafe { page() };
    run(cpu, mode, |own| {
        own.access(&emulator().system.hierarchy, (mode, offset), access, page)
    });
}
