// SPDX-License-Identifier: GPL-2.0

//! The part of QEMU's plugin interface, version 7, that the model uses.

use std::ffi::{c_char, c_int, c_uint, c_void};

pub const API_VERSION: c_int = 7;

pub const CB_NO_REGS: c_uint = 0;
pub const CB_R_REGS: c_uint = 1;
pub const CB_RW_REGS: c_uint = 2;
pub const COND_NE: c_uint = 3;
pub const COND_GE: c_uint = 7;
pub const INLINE_ADD_U64: c_uint = 0;
pub const INLINE_STORE_U64: c_uint = 1;
pub const DISCON_INTERRUPT: c_int = 1;
pub const DISCON_EXCEPTION: c_int = 2;
pub const HWADDR_OK: c_uint = 0;
pub const MEM_RW: c_uint = 3;

pub type Id = u64;
pub type Opaque = *mut c_void;
pub type VcpuCallback = extern "C" fn(c_uint, Opaque);

/// A `u64` in every CPU's entry of a scoreboard.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ScoreboardU64 {
    pub scoreboard: Opaque,
    pub offset: usize,
}

#[repr(C)]
pub struct RegisterDescriptor {
    pub handle: Opaque,
    pub name: *const c_char,
    pub feature: *const c_char,
    pub is_readonly: bool,
}

/// What an access to memory has moved. Only as many of the low bytes are set as it had.
#[repr(C)]
pub struct MemValue {
    pub kind: c_uint,
    pub data: [std::mem::MaybeUninit<u64>; 2],
}

/// GLib's `GArray` and `GByteArray`.
#[repr(C)]
pub struct GArray<T> {
    pub data: *mut T,
    pub len: c_uint,
}

pub type Bytes = *mut GArray<u8>;

/// One of a block that is being translated.
pub struct Instruction {
    pub handle: Opaque,
    pub address: u64,
    buffer: [u8; 15],
    length: usize,
}

impl Instruction {
    /// # Safety
    ///
    /// `block` must be the one that is being translated.
    pub unsafe fn all(block: Opaque) -> Vec<Self> {
        // SAFETY: By the contract. `index` is within the block, and `buffer` has the length given.
        unsafe {
            let instruction = |index| {
                let (handle, mut buffer) = (qemu_plugin_tb_get_insn(block, index), [0; 15]);
                Self {
                    handle,
                    address: qemu_plugin_insn_vaddr(handle),
                    length: qemu_plugin_insn_data(handle, buffer.as_mut_ptr(), buffer.len()),
                    buffer,
                }
            };
            (0..qemu_plugin_tb_n_insns(block))
                .map(instruction)
                .collect()
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

extern "C" {
    pub fn g_byte_array_new() -> Bytes;
    pub fn g_byte_array_set_size(array: Bytes, len: c_uint) -> Bytes;
    pub fn g_byte_array_append(array: Bytes, data: *const u8, len: c_uint) -> Bytes;

    pub fn qemu_plugin_reset(id: Id, callback: extern "C" fn(Opaque), data: Opaque);
    pub fn qemu_plugin_register_vcpu_init_cb(id: Id, callback: VcpuCallback, data: Opaque);
    pub fn qemu_plugin_register_vcpu_discon_cb(
        id: Id,
        kind: c_int,
        callback: extern "C" fn(c_uint, c_int, u64, u64, Opaque),
        data: Opaque,
    );
    pub fn qemu_plugin_register_vcpu_tb_trans_cb(
        id: Id,
        callback: extern "C" fn(Opaque, Opaque),
        data: Opaque,
    );
    pub fn qemu_plugin_register_atexit_cb(id: Id, callback: extern "C" fn(Opaque), data: Opaque);

    pub fn qemu_plugin_tb_n_insns(block: Opaque) -> usize;
    pub fn qemu_plugin_tb_get_insn(block: Opaque, index: usize) -> Opaque;
    pub fn qemu_plugin_insn_vaddr(insn: Opaque) -> u64;
    pub fn qemu_plugin_insn_data(insn: Opaque, to: *mut u8, len: usize) -> usize;
    pub fn qemu_plugin_register_vcpu_insn_exec_cb(
        insn: Opaque,
        callback: VcpuCallback,
        flags: c_uint,
        data: Opaque,
    );
    pub fn qemu_plugin_register_vcpu_insn_exec_cond_cb(
        insn: Opaque,
        callback: VcpuCallback,
        flags: c_uint,
        condition: c_uint,
        entry: ScoreboardU64,
        operand: u64,
        data: Opaque,
    );
    pub fn qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
        insn: Opaque,
        operation: c_uint,
        entry: ScoreboardU64,
        operand: u64,
    );

    pub fn qemu_plugin_register_vcpu_mem_cb(
        insn: Opaque,
        callback: extern "C" fn(c_uint, u32, u64, Opaque),
        flags: c_uint,
        directions: c_uint,
        data: Opaque,
    );
    pub fn qemu_plugin_mem_size_shift(access: u32) -> c_uint;
    pub fn qemu_plugin_mem_is_store(access: u32) -> bool;
    pub fn qemu_plugin_mem_get_value(access: u32) -> MemValue;
    pub fn qemu_plugin_get_hwaddr(access: u32, address: u64) -> Opaque;
    pub fn qemu_plugin_hwaddr_is_io(found: Opaque) -> bool;
    pub fn qemu_plugin_hwaddr_phys_addr(found: Opaque) -> u64;

    pub fn qemu_plugin_scoreboard_new(entry_size: usize) -> Opaque;
    pub fn qemu_plugin_u64_get(entry: ScoreboardU64, cpu: c_uint) -> u64;
    pub fn qemu_plugin_u64_add(entry: ScoreboardU64, cpu: c_uint, added: u64);
    pub fn qemu_plugin_u64_set(entry: ScoreboardU64, cpu: c_uint, value: u64);

    pub fn qemu_plugin_get_registers() -> *mut GArray<RegisterDescriptor>;
    pub fn qemu_plugin_read_register(handle: Opaque, to: Bytes) -> bool;
    pub fn qemu_plugin_write_register(handle: Opaque, from: Bytes) -> bool;
    pub fn qemu_plugin_read_memory_vaddr(address: u64, to: Bytes, len: usize) -> bool;
    pub fn qemu_plugin_write_memory_vaddr(address: u64, from: Bytes) -> bool;
    pub fn qemu_plugin_read_memory_hwaddr(address: u64, to: Bytes, len: usize) -> c_uint;
    pub fn qemu_plugin_write_memory_hwaddr(address: u64, from: Bytes) -> c_uint;
    pub fn qemu_plugin_translate_vaddr(address: u64, physical: *mut u64) -> bool;
}
