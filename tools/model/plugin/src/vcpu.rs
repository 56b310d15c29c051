// SPDX-License-Identifier: GPL-2.0

//! The registers, memory and APIC of the emulated CPU that this thread runs.

use crate::ffi;
use rpmu_model::{activity::Mode, cpu::Apic};
use std::ffi::CStr;
use std::marker::PhantomData;
use std::sync::OnceLock;

/// The general registers in the order that instructions number them, then some others.
const NAMES: [&str; 41] = [
    "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15", "rip", "cr4", "eflags", "cs", "ss", "cr2", "fs_base", "gs_base", "xmm0", "xmm1",
    "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12",
    "xmm13", "xmm14", "xmm15", "cr0",
];

pub const RAX: usize = 0;
pub const RCX: usize = 1;
pub const RDX: usize = 2;
pub const RBX: usize = 3;
pub const RSP: usize = 4;
pub const RSI: usize = 6;
pub const RDI: usize = 7;
pub const RIP: usize = 16;
pub const CR4: usize = 17;
pub const EFLAGS: usize = 18;
pub const CS: usize = 19;
pub const SS: usize = 20;
pub const CR2: usize = 21;
pub const FS_BASE: usize = 22;
pub const XMM0: usize = 24;
const CR0: usize = 40;

pub const PAGE_OFFSET: u64 = 0xfff;

pub const DEBUG_VECTOR: u64 = 1;
pub const NMI_VECTOR: u64 = 2;

const APIC_BASE: u64 = 0xfee0_0000;
const APIC_TPR: u64 = APIC_BASE + 0x80;
pub const APIC_LVTPC: u64 = APIC_BASE + 0x340;
const MSI_NMI: u32 = 0x400;

/// QEMU's handles for [`NAMES`], which are the same on every CPU.
static HANDLES: OnceLock<[usize; NAMES.len()]> = OnceLock::new();

thread_local! {
    // SAFETY: No preconditions.
    static BUFFER: ffi::Bytes = unsafe { ffi::g_byte_array_new() };
}

/// Calls `access` with this thread's buffer holding `input`, and returns what it begins with then.
fn exchange(input: &[u8], access: impl FnOnce(ffi::Bytes) -> bool) -> Option<u128> {
    let buffer = BUFFER.with(|buffer| *buffer);
    // SAFETY: `buffer` is a live array that only this thread uses, and `input` has that length.
    unsafe {
        ffi::g_byte_array_set_size(buffer, 0);
        ffi::g_byte_array_append(buffer, input.as_ptr(), input.len() as u32);
    }
    if !access(buffer) {
        return None;
    }
    let mut value = [0; 16];
    // SAFETY: The array holds `len` bytes, at least one after a successful access.
    let bytes = unsafe { std::slice::from_raw_parts((*buffer).data, (*buffer).len as usize) };
    let length = bytes.len().min(value.len());
    value[..length].copy_from_slice(&bytes[..length]);
    Some(u128::from_le_bytes(value))
}

/// Proof that QEMU is calling the plugin on behalf of a CPU.
pub struct Vcpu(PhantomData<*mut ()>);

impl Vcpu {
    /// # Safety
    ///
    /// The caller must be a callback that QEMU runs on a CPU's thread, and drop the result before
    /// it returns.
    pub unsafe fn current() -> Self {
        Self(PhantomData)
    }

    /// Looks the registers up. QEMU allows that while it sets a CPU up.
    pub fn find_registers(&self) {
        HANDLES.get_or_init(|| {
            // SAFETY: There is a current CPU. The array is never freed and holds `len` entries.
            let all = unsafe {
                let array = &*ffi::qemu_plugin_get_registers();
                std::slice::from_raw_parts(array.data, array.len as usize)
            };
            NAMES.map(|name| {
                // SAFETY: Register names are static C strings.
                let name_of = |r: &ffi::RegisterDescriptor| unsafe { CStr::from_ptr(r.name) };
                let found = all
                    .iter()
                    .find(|r| name_of(r).to_bytes() == name.as_bytes());
                let found = found.expect("QEMU lacks an x86-64 register");
                // The lowest bit makes `rip` read-only, because a write inside a block would be
                // lost. The model writes it only between two blocks.
                assert_eq!(
                    found.handle as usize & 1 != 0,
                    found.is_readonly,
                    "QEMU's handles have changed"
                );
                found.handle as usize & !1
            })
        });
    }

    fn handle(register: usize) -> ffi::Opaque {
        HANDLES.get().expect("no CPU has been set up")[register] as ffi::Opaque
    }

    pub fn get(&self, register: usize) -> u64 {
        self.get_wide(register) as u64
    }

    /// The privilege level. In real mode, a code segment's low bits do not tell it.
    pub fn mode(&self) -> Mode {
        const PROTECTED: u64 = 1;
        match self.get(CS) & 3 != 0 && self.get(CR0) & PROTECTED != 0 {
            true => Mode::User,
            false => Mode::Kernel,
        }
    }

    pub fn get_wide(&self, register: usize) -> u128 {
        // SAFETY: There is a current CPU, and the handle and the buffer are valid.
        exchange(&[], |buffer| unsafe {
            ffi::qemu_plugin_read_register(Self::handle(register), buffer)
        })
        .expect("this callback may not read registers")
    }

    pub fn set(&self, register: usize, value: u64) {
        // SAFETY: There is a current CPU, the handle is valid, and the buffer holds a register.
        exchange(&value.to_le_bytes(), |buffer| unsafe {
            ffi::qemu_plugin_write_register(Self::handle(register), buffer)
        })
        .expect("this callback may not write registers");
    }

    /// Reads up to sixteen bytes of virtual memory.
    pub fn peek<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        // SAFETY: There is a current CPU, and the buffer is valid.
        let value = exchange(&[], |buffer| unsafe {
            ffi::qemu_plugin_read_memory_vaddr(address, buffer, N)
        })?;
        value.to_le_bytes().first_chunk().copied()
    }

    /// Where an exception leads. QEMU tells neither an exception's number nor where the table of
    /// handlers is, but Linux always has that at one address.
    pub fn handler_of(&self, vector: u64) -> Option<u64> {
        const TABLE: u64 = 0xffff_fe00_0000_0000;
        let gate = u128::from_le_bytes(self.peek(TABLE + 16 * vector)?);
        Some((gate as u64 & 0xffff) | (((gate >> 48) as u64) << 16))
    }

    pub fn physical(&self, address: u64) -> Option<u64> {
        let mut physical = 0;
        // SAFETY: There is a current CPU, and `physical` is writable.
        unsafe { ffi::qemu_plugin_translate_vaddr(address, &mut physical) }.then_some(physical)
    }

    /// Reads up to sixteen bytes of physical memory.
    fn read_bytes(&self, physical: u64, length: usize) -> Option<u128> {
        // SAFETY: There is a current CPU, and the buffer is valid.
        exchange(&[], |buffer| unsafe {
            ffi::qemu_plugin_read_memory_hwaddr(physical, buffer, length) == ffi::HWADDR_OK
        })
    }

    pub fn write_quadword(&self, physical: u64, value: u64) {
        self.write_physical(physical, value as u32);
        self.write_physical(physical + 4, (value >> 32) as u32);
    }

    fn write_physical(&self, address: u64, value: u32) {
        self.write_bytes(address, &value.to_le_bytes());
    }

    /// Writes virtual memory, whatever its protection. `None` if it is not mapped.
    pub fn poke(&self, address: u64, bytes: &[u8]) -> Option<()> {
        // SAFETY: There is a current CPU, and the buffer is valid.
        exchange(bytes, |buffer| unsafe {
            ffi::qemu_plugin_write_memory_vaddr(address, buffer)
        })
        .map(drop)
    }

    /// Writes physical memory.
    pub fn write_bytes(&self, physical: u64, bytes: &[u8]) {
        self.try_write_bytes(physical, bytes)
            .expect("a device of the model is not mapped");
    }

    pub fn try_write_bytes(&self, physical: u64, bytes: &[u8]) -> Option<()> {
        // SAFETY: There is a current CPU, and the buffer is valid.
        exchange(bytes, |buffer| unsafe {
            ffi::qemu_plugin_write_memory_hwaddr(physical, buffer) == ffi::HWADDR_OK
        })
        .map(drop)
    }
}

impl Apic for Vcpu {
    fn lvtpc(&mut self) -> Option<u32> {
        // In x2APIC mode the page reads as all ones.
        self.read_bytes(APIC_LVTPC, 4)
            .map(|entry| entry as u32)
            .filter(|&entry| entry != u32::MAX)
    }

    fn set_lvtpc(&mut self, value: u32) {
        self.write_physical(APIC_LVTPC, value);
    }

    fn set_priority(&mut self, value: u32) {
        self.write_physical(APIC_TPR, value);
    }

    fn send_nmi(&mut self, apic_id: u32) {
        self.write_physical(APIC_BASE | (u64::from(apic_id) << 12), MSI_NMI);
    }

    fn send_vector(&mut self, apic_id: u32, vector: u8) {
        self.write_physical(APIC_BASE | (u64::from(apic_id) << 12), vector.into());
    }

    fn read_physical(&mut self, address: u64) -> u64 {
        self.read_bytes(address, 8)
            .map_or(u64::MAX, |value| value as u64)
    }
}
