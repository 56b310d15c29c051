// SPDX-License-Identifier: GPL-2.0

//! The hardware model as a TCG plugin: `-accel tcg,thread=multi -plugin FILE,machine=FILE`.
//!
//! This file holds the functions that QEMU calls. Each CPU must have a thread of its own.

mod arguments;
mod blocks;
mod detail;
mod emulate;
mod ffi;
mod meter;
mod outcome;
mod simulate;
mod simulator;
mod spinning;
mod stream;
mod vcpu;

use arguments::Arguments;
use detail::{Detail, Need};
use emulate::{emulator, is_in_guest, Emulator, Site, EMULATOR};
use rpmu_model::activity::{Activity, Mode};
use rpmu_model::decode::{Classifier, Hook, Move};
use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_int, c_uint, CStr};
use std::ptr::null_mut;
use vcpu::{Vcpu, CR2};

/// Where a CPU starts after power comes on.
const RESET_VECTOR: u64 = 0xffff_fff0;

const LONGEST_INSTRUCTION: u64 = 15;
const CACHE_LINE: u64 = 64;

const VMRUN: [u8; 3] = [0x0f, 0x01, 0xd8];

thread_local! {
    static CLASSIFIER: RefCell<Classifier> = RefCell::default();
    /// An exception has been raised, and not yet delivered.
    static RAISED: Cell<bool> = const { Cell::new(false) };
    /// It has come in the middle of a block of user-mode code.
    static IS_UNFINISHED: Cell<bool> = const { Cell::new(false) };
}

/// The version of QEMU's interface that this plugin is written for.
#[no_mangle]
#[allow(non_upper_case_globals)]
pub static qemu_plugin_version: c_int = ffi::API_VERSION;

/// QEMU's entry point.
///
/// # Safety
///
/// `id` must be this plugin's, and `argv` must hold `argc` C strings.
#[no_mangle]
pub unsafe extern "C" fn qemu_plugin_install(
    id: ffi::Id,
    _info: ffi::Opaque,
    argc: c_int,
    argv: *const *const c_char,
) -> c_int {
    // SAFETY: By the contract.
    let argument = |n| unsafe { CStr::from_ptr(*argv.add(n)) }.to_string_lossy();
    let arguments: Vec<_> = (0..argc as usize).map(argument).collect();
    let detail = Detail::new(id, register_callbacks);
    match Arguments::parse(&arguments).and_then(|arguments| Emulator::new(arguments, detail)) {
        Ok(emulator) => EMULATOR.get_or_init(|| emulator),
        Err(error) => {
            eprintln!("model: {error}");
            return 1;
        }
    };
    register_callbacks(null_mut());
    0
}

/// QEMU forgets these whenever it discards the translated code at the plugin's wish.
///
/// There must be none for a CPU that goes idle or resumes. QEMU does not wait for such a CPU before
/// it frees the callbacks, and would now and then crash.
extern "C" fn register_callbacks(_: ffi::Opaque) {
    let id = emulator().detail.settle();
    // SAFETY: `id` is this plugin's, and the callbacks have the right signatures.
    unsafe {
        ffi::qemu_plugin_register_vcpu_init_cb(id, on_cpu_init, null_mut());
        ffi::qemu_plugin_register_vcpu_discon_cb(
            id,
            ffi::DISCON_INTERRUPT | ffi::DISCON_EXCEPTION,
            on_diversion,
            null_mut(),
        );
        ffi::qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate, null_mut());
        ffi::qemu_plugin_register_atexit_cb(id, on_exit, null_mut());
    }
}

/// Whether the instruction before `address` may have an outcome: `cpuid`, `rdtsc`, `rdmsr`, `in`, or an
/// access to a device.
fn may_follow_outcome(vcpu: &Vcpu, address: u64, watches_devices: bool) -> bool {
    let end = vcpu.peek(address.wrapping_sub(2));
    matches!(end, Some([0x0f, 0xa2 | 0x31 | 0x32] | [_, 0xec | 0xed]))
        || matches!(end, Some([0x40..0x80, 0xff])) && emulator().system.has_ibs()
        || watches_devices
            && vcpu
                .peek(address.wrapping_sub(8))
                .is_some_and(Move::may_end)
}

/// Instruments a block. The counts of a run of instructions are added before its last one, which
/// is the first that might not be followed by the next.
extern "C" fn on_translate(block: ffi::Opaque, _: ffi::Opaque) {
    let emulator = emulator();
    // SAFETY: A CPU's thread translates the code that it is about to run.
    let vcpu = unsafe { Vcpu::current() };
    // SAFETY: QEMU passes a valid block.
    let instructions = unsafe { ffi::Instruction::all(block) };
    // QEMU translates a block anew for each privilege level.
    let mode = vcpu.mode();
    let mut run = Activity::default();
    let mut follows_hook = None;
    let mut stream = emulator
        .detail
        .has(Need::Steps)
        .then(stream::Block::default);

    if let Some(blocks) = emulator.blocks.as_ref().filter(|_| mode == Mode::User) {
        // SAFETY: The block is being translated.
        unsafe { blocks.instrument(&emulator.meter, &instructions) };
    }

    let decode =
        |own: &ffi::Instruction| CLASSIFIER.with_borrow_mut(|c| c.decode(own.bytes(), mode));
    let instructions = Vec::from_iter(instructions.iter().map(|own| (own, decode(own))));
    if emulator.detail.has(Need::Simulation) {
        // SAFETY: The block is being translated.
        unsafe { simulate::instrument(&vcpu, mode, &instructions) };
    }

    for (index, (own, decoded)) in instructions.iter().enumerate() {
        let (insn, address, length) = (own.handle, own.address, own.bytes().len());
        // SAFETY: `insn` is being translated, and each callback is given the data it expects.
        let call = |callback, data| unsafe {
            ffi::qemu_plugin_register_vcpu_insn_exec_cb(insn, callback, ffi::CB_RW_REGS, data);
        };
        // Firmware is not to give the model's functions any resources.
        let has_devices = Mode::at(address) == Mode::Kernel && emulator.system.has_pci();
        let last = index + 1 == instructions.len();

        if address == RESET_VECTOR {
            call(on_reset, null_mut());
        }
        if index == 0 && mode == Mode::Kernel && vcpu.peek(address.wrapping_sub(3)) == Some(VMRUN) {
            call(on_guest_exit, null_mut());
        }
        if follows_hook.unwrap_or_else(|| may_follow_outcome(&vcpu, address, has_devices)) {
            call(on_next_instruction, null_mut());
        }
        follows_hook = Some(matches!(
            decoded.hook,
            Some(Hook::Cpuid | Hook::Rdtsc | Hook::Rdmsr | Hook::Port(_) | Hook::Apic { .. })
        ));

        run += decoded.activity;
        if decoded.may_leave || last || stream.is_some() {
            // SAFETY: `insn` is being translated.
            unsafe {
                emulator
                    .meter
                    .count(insn, (address, mode), std::mem::take(&mut run))
            };
        }
        if let Some(stream) = &mut stream {
            // SAFETY: `insn` is being translated.
            unsafe { stream.instrument(emulator, insn, (address, length, mode), decoded) };
        } else if last {
            // SAFETY: `insn` is being translated.
            unsafe {
                emulator
                    .meter
                    .watch(insn, mode, ffi::CB_NO_REGS, (on_deadline, 0))
            };
        }
        // An access to a device always ends its block: QEMU translates it again on its own if not.
        if let Some(moves) = decoded.moves.filter(|_| last && has_devices) {
            let register = match moves {
                Move::Load(register) => register,
                Move::Store => 0,
            };
            // SAFETY: `insn` is being translated, and the callback takes its data for a number.
            unsafe {
                ffi::qemu_plugin_register_vcpu_mem_cb(
                    insn,
                    on_move,
                    ffi::CB_NO_REGS,
                    ffi::MEM_RW,
                    register as ffi::Opaque,
                );
            }
        }
        if decoded.streams && (decoded.activity.loads != 0 || emulator.system.has_uncore()) {
            // SAFETY: `insn` is being translated, and the callback takes no data.
            unsafe {
                ffi::qemu_plugin_register_vcpu_mem_cb(
                    insn,
                    on_stream,
                    ffi::CB_NO_REGS,
                    ffi::MEM_RW,
                    null_mut(),
                );
            }
        }
        match decoded.hook {
            None => {}
            Some(Hook::Apic { write: false, .. }) if !emulator.system.has_ibs() => {}
            Some(Hook::Port(_)) if !has_devices => {}
            Some(hook) => {
                let end = (address & 0xfff) + length as u64;
                // QEMU does not say when it discards a block, so the site is never freed.
                let site = Box::new(Site { hook, mode, end });
                call(on_site, Box::into_raw(site).cast());
            }
        }
    }
}

extern "C" fn on_site(cpu: c_uint, site: ffi::Opaque) {
    // SAFETY: This is a CPU's callback, and its data is a `Site` that is never freed.
    let outcome =
        unsafe { emulator().intercept(&mut Vcpu::current(), cpu as usize, &*site.cast()) };
    outcome.into_iter().for_each(outcome::Outcome::arrange);
}

/// QEMU has just made an access, and has yet to put what it has loaded in `register`.
extern "C" fn on_move(_: c_uint, access: u32, address: u64, register: ffi::Opaque) {
    // SAFETY: This is a CPU's callback, and `access` is the one that it is about.
    let (vcpu, bytes, is_store) = unsafe {
        (
            Vcpu::current(),
            1 << ffi::qemu_plugin_mem_size_shift(access),
            ffi::qemu_plugin_mem_is_store(access),
        )
    };
    let Some(physical) = vcpu.physical(address).filter(|_| !is_in_guest()) else {
        return;
    };
    if is_store {
        let mut value = 0u64;
        // SAFETY: A plain move has at most eight bytes, and QEMU has set those.
        unsafe {
            let stored = ffi::qemu_plugin_mem_get_value(access).data;
            std::ptr::copy_nonoverlapping(
                stored.as_ptr().cast::<u8>(),
                (&raw mut value).cast(),
                bytes,
            );
        }
        emulator().store(physical, value);
    } else if let Some(value) = emulator().system.load(physical) {
        let mask = u64::MAX >> (64 - 8 * bytes);
        let outcome = outcome::Outcome::default().set_bits(register as usize, mask, value & mask);
        outcome.arrange();
    }
}

/// A non-temporal load or store. The one that begins a cache line stands for all of it.
extern "C" fn on_stream(cpu: c_uint, access: u32, address: u64, _: ffi::Opaque) {
    // SAFETY: This is a CPU's callback, and `access` is the one that it is about.
    let (vcpu, is_store) = unsafe { (Vcpu::current(), ffi::qemu_plugin_mem_is_store(access)) };
    let physical = (address % CACHE_LINE == 0).then(|| vcpu.physical(address));
    if let Some(physical) = physical.flatten() {
        emulator()
            .system
            .stream_line(cpu as usize, physical, is_store);
    }
}

/// Whether the exception at `address` is a page fault on the instruction's own bytes.
fn is_fetch_fault(vcpu: &Vcpu, address: u64) -> bool {
    let missing = vcpu.get(CR2);
    missing.wrapping_sub(address) < LONGEST_INSTRUCTION && vcpu.physical(missing).is_none()
}

extern "C" fn on_deadline(cpu: c_uint, _: ffi::Opaque) {
    // SAFETY: This is a CPU's callback.
    emulator().synced(&mut unsafe { Vcpu::current() }, cpu as usize, || ());
}

/// The host goes on after its `vmrun`.
extern "C" fn on_guest_exit(cpu: c_uint, _: ffi::Opaque) {
    // SAFETY: This is a CPU's callback.
    emulator().set_in_guest(&mut unsafe { Vcpu::current() }, cpu as usize, false);
}

extern "C" fn on_next_instruction(_: c_uint, _: ffi::Opaque) {
    // SAFETY: This is a CPU's callback.
    outcome::apply(&unsafe { Vcpu::current() });
}

/// QEMU reports an exception when it is raised, and again as an interrupt once it is delivered.
extern "C" fn on_diversion(cpu: c_uint, kind: c_int, from: u64, to: u64, _: ffi::Opaque) {
    // SAFETY: This is a CPU's callback.
    let mut vcpu = unsafe { Vcpu::current() };
    outcome::apply(&vcpu);
    emulator().resume(&vcpu);
    emulator().wake(cpu as usize);
    spinning::end();
    if kind == ffi::DISCON_INTERRUPT
        && emulator().detail.has(Need::Simulation)
        && !outcome::is_cancelled()
    {
        simulate::enter_handler(&vcpu, to);
    }
    simulator::with(|own| own.divert(kind == ffi::DISCON_INTERRUPT || is_fetch_fault(&vcpu, from)));
    if emulator().detail.has(Need::Steps) && !outcome::is_cancelled() {
        let handler = (kind == ffi::DISCON_INTERRUPT).then_some(to);
        stream::divert(emulator(), &mut vcpu, cpu as usize, from, handler);
    }
    match (kind, RAISED.replace(kind == ffi::DISCON_EXCEPTION)) {
        (ffi::DISCON_EXCEPTION, _) if vcpu.mode() == Mode::Kernel => IS_UNFINISHED.set(false),
        // Each page fault counts as an instruction. One that has begun to run is counted already.
        (ffi::DISCON_EXCEPTION, _) if is_fetch_fault(&vcpu, from) => {
            emulator()
                .meter
                .add(cpu as usize, Mode::User, Activity::plain(1));
        }
        (ffi::DISCON_EXCEPTION, _) => IS_UNFINISHED.set(true),
        (_, true) => {
            // Only now is `from` exact.
            if let Some(blocks) = emulator().blocks.as_ref().filter(|_| IS_UNFINISHED.take()) {
                blocks.take_back(&emulator().meter, cpu as usize, from);
            }
            outcome::after_delivery(&vcpu);
        }
        (_, false) => {
            if emulator().system.is_noisy() {
                let transfer = Activity {
                    branches: 1,
                    ..Activity::plain(1)
                };
                emulator().meter.add(cpu as usize, Mode::at(from), transfer);
            }
            let uncounted = emulator()
                .meter
                .read(cpu as usize, Mode::Kernel)
                .instructions;
            emulator()
                .system
                .cpu(cpu as usize)
                .interrupted(from, uncounted);
        }
    }
}

extern "C" fn on_cpu_init(_: c_uint, _: ffi::Opaque) {
    // SAFETY: This is a CPU's callback.
    unsafe { Vcpu::current() }.find_registers();
}

extern "C" fn on_reset(_: c_uint, _: ffi::Opaque) {
    // A guest's firmware starts there too.
    if !is_in_guest() {
        // SAFETY: This is a CPU's callback.
        emulator().reset(&unsafe { Vcpu::current() });
    }
}

extern "C" fn on_exit(_: ffi::Opaque) {
    let emulator = emulator();
    if let Some((path, journal)) = emulator.journal.as_ref().zip(emulator.system.journal()) {
        if let Err(error) = std::fs::write(path, journal) {
            eprintln!("model: {}: {error}", path.display());
        }
    }
}
