// SPDX-License-Identifier: GPL-2.0

//! The memory that one CPU writes its PEBS records to, and the registers that make it do so.
//!
//! Whoever uses these must have the counters reserved, or the built-in driver may point the CPU at
//! memory of its own.

use super::{bindings, local::Local, percpu::ThisCpu};
use core::{iter::zip, slice};
use kernel::{
    bindings::{
        MSR_IA32_DS_AREA, MSR_IA32_PEBS_BASE, MSR_IA32_PEBS_ENABLE, MSR_IA32_PEBS_INDEX,
        MSR_IA32_PMC_V6_GP0_CFG_C, MSR_IA32_PMC_V6_STEP,
    },
    cpu::CpuId,
    prelude::*,
    sync::atomic::{Atomic, Full},
};

/// The memory is 64 KiB, as the built-in driver's is.
const ORDER: u64 = 4;
const BYTES: usize = 4096 << ORDER;
const WORDS: usize = BYTES / 8;

/// The debug store area takes the end of it.
const AREA: usize = WORDS - 128;
const BASE: usize = AREA + 4;
const INDEX: usize = AREA + 5;
const MAXIMUM: usize = AREA + 6;
const THRESHOLD: usize = AREA + 7;
/// What each counter is loaded with after its record.
const RELOADS: usize = AREA + 8;

/// No record with the groups that may be asked for is longer, in words.
const LONGEST_RECORD: usize = 176;
/// In bytes. This leaves room for the records that are written until the interrupt comes.
const HIGHEST_THRESHOLD: u64 = 8 * AREA as u64 - 4096;

/// The registers that describe an architectural buffer.
const ARCHITECTURAL: [u32; 2] = [MSR_IA32_PEBS_BASE, MSR_IA32_PEBS_INDEX];
/// In the architectural index register: where the next record goes.
const OFFSET: u64 = 0x7ff_fff0;
/// That register, for an empty buffer that interrupts once it has so many `bytes`.
const fn empty_until(bytes: u64) -> u64 {
    (1 << 32) | (bytes.div_ceil(16) << 36)
}
const EMPTY: u64 = empty_until(1);
/// In an architectural counter's configuration: it writes records, and what they have.
const ENABLED: u64 = 1 << 63;
const GROUPS: u64 = (3 << 61) | (1 << 49) | (3 << 40);

/// In the low bits of the memory's address.
const IS_ARCHITECTURAL: usize = BYTES / 2;
const CPU: usize = IS_ARCHITECTURAL - 1;

/// How the CPU is told of the memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interface {
    /// By its linear address, in the debug store area.
    DebugStore,
    /// By its physical address, in registers.
    Architectural,
}

/// What the CPU has written.
#[derive(Default)]
pub(crate) struct Filled {
    /// In words.
    pub(crate) length: usize,
    /// Whether it may have had no room for a record.
    pub(crate) is_full: bool,
}

/// One CPU's buffer.
///
/// # Invariants
///
/// - `memory` is 0 or, from then on, the address of [`BYTES`] from `kmalloc()`. The bits that their
///   alignment leaves free have the buffer's CPU and its interface, which so cannot change either.
/// - That CPU writes to it only for the counters in `enabled`, and then is installed.
pub(crate) struct Buffer {
    memory: Atomic<usize>,
    is_installed: Local<bool>,
    /// Whether the register with the address of the debug store may have changed since.
    is_in_doubt: Local<bool>,
    /// What the two architectural registers held for the built-in driver.
    found: [Local<u64>; 2],
    enabled: Local<u64>,
}

impl Default for Buffer {
    fn default() -> Self {
        Self {
            memory: Atomic::new(0),
            is_installed: Local::new(false),
            is_in_doubt: Local::new(false),
            found: Default::default(),
            enabled: Local::new(0),
        }
    }
}

/// The register that has one counter write architectural records.
fn configuration_of(counter: u32) -> u32 {
    MSR_IA32_PMC_V6_GP0_CFG_C + MSR_IA32_PMC_V6_STEP * (counter % 48)
}

/// The value of the base register for this memory.
fn architectural_base(words: &[Local<u64>; WORDS]) -> u64 {
    // SAFETY: The memory is in the direct map.
    unsafe { bindings::rpmu_virt_to_phys(words.as_ptr().cast()) | ORDER }
}

impl Buffer {
    /// Gives it its memory, and with that its CPU and interface, unless it has them.
    pub(crate) fn allocate(&self, cpu: CpuId, interface: Interface) -> Result {
        kernel::static_assert!(kernel::bindings::NR_CPUS as usize <= CPU + 1);
        if self.words().is_some() {
            return Ok(());
        }
        // SAFETY: A `CpuId` is in range.
        let memory = unsafe { bindings::rpmu_kzalloc_for_cpu(BYTES, cpu.into()) };
        if memory.is_null() {
            return Err(ENOMEM);
        }
        let tag = (usize::from(interface == Interface::Architectural) * IS_ARCHITECTURAL)
            | cpu.as_u32() as usize;
        if self.memory.cmpxchg(0, memory as usize | tag, Full).is_err() {
            // SAFETY: Nobody else knows of it.
            unsafe { kernel::bindings::kfree(memory) };
        }
        Ok(())
    }

    fn tagged(&self) -> usize {
        // SAFETY: The word is ours. `Atomic::load` would cost a call.
        unsafe { self.memory.as_ptr().read_volatile() }
    }

    fn interface(&self) -> Interface {
        match self.tagged() & IS_ARCHITECTURAL {
            0 => Interface::DebugStore,
            _ => Interface::Architectural,
        }
    }

    /// Safe code must not see the debug store area, which is at the end.
    fn words(&self) -> Option<&[Local<u64>; WORDS]> {
        // SAFETY: By the invariant the memory lives as long as `self`.
        // It is aligned to its size, and any value will do for a word.
        unsafe { ((self.tagged() & !(BYTES - 1)) as *const [Local<u64>; WORDS]).as_ref() }
    }

    fn is_of(&self, _cpu: &ThisCpu) -> bool {
        self.tagged() & CPU == CpuId::current().as_u32() as usize
    }

    /// The counters that write records, by their bits in the status register.
    pub(crate) fn enabled(&self) -> u64 {
        self.enabled.get()
    }

    fn install(&self, words: &[Local<u64>; WORDS], interface: Interface) {
        let address = |index: usize| words.as_ptr().wrapping_add(index) as u64;
        words[BASE].set(address(0));
        words[INDEX].set(address(0));
        words[MAXIMUM].set(address(AREA));
        words[RELOADS..].iter().for_each(|word| word.set(0));
        match interface {
            Interface::DebugStore => self.point_to_area(words),
            // SAFETY: The CPU writes within these bounds, and only while a counter is enabled.
            Interface::Architectural => unsafe {
                let before = ARCHITECTURAL.map(|msr| bindings::rpmu_rdmsrq(msr));
                if before[0] != architectural_base(words) {
                    zip(&self.found, before).for_each(|(found, value)| found.set(value));
                }
                bindings::rpmu_wrmsrq(MSR_IA32_PEBS_BASE, architectural_base(words));
                bindings::rpmu_wrmsrq(MSR_IA32_PEBS_INDEX, EMPTY);
            },
        }
        self.is_installed.set(true);
    }

    /// The area must describe the buffer.
    fn point_to_area(&self, words: &[Local<u64>; WORDS]) {
        // SAFETY: The CPU writes within the area's bounds, and only while a counter is enabled. The
        // kernel's direct map is always present, accessed and dirty, as the debug store must be.
        unsafe { bindings::rpmu_wrmsrq(MSR_IA32_DS_AREA, words[AREA..].as_ptr() as u64) };
        self.is_in_doubt.set(false);
    }

    /// Has the next [`Self::enable`] give the CPU the address of the debug store again.
    pub(crate) fn doubt(&self) {
        self.is_in_doubt.set(true);
    }

    /// Gives the built-in driver its architectural buffer back. It tells a CPU of that only when the CPU
    /// comes online, and would otherwise have records written to this memory.
    pub(crate) fn put_back(&self, cpu: &ThisCpu) {
        let Some(words) = self.words().filter(|_| self.is_of(cpu)) else {
            return;
        };
        // SAFETY: These values were there, and have not been replaced since: that driver frees its
        // buffer only with the CPU offline, and writes the registers again afterwards.
        unsafe {
            if bindings::rpmu_rdmsrq(MSR_IA32_PEBS_BASE) == architectural_base(words) {
                zip(ARCHITECTURAL, &self.found)
                    .for_each(|(msr, found)| bindings::rpmu_wrmsrq(msr, found.get()));
                self.is_installed.set(false);
            }
        }
    }

    /// Has the overflow of the counter with this status bit write a record, and the first record
    /// interrupt. `layout` is its size in bytes with the debug store, and otherwise its groups.
    ///
    /// Does nothing without memory for this CPU, nor where that would vanish from the page tables
    /// in user mode.
    pub(crate) fn enable(&self, cpu: &ThisCpu, counter: u32, layout: u64) {
        let interface = self.interface();
        let is_mapped = interface == Interface::Architectural || !isolates_page_tables();
        let Some(words) = self.words().filter(|_| is_mapped && self.is_of(cpu)) else {
            return;
        };
        if !self.is_installed.get() {
            self.install(words, interface);
        } else if self.is_in_doubt.get() && interface == Interface::DebugStore {
            self.point_to_area(words);
        }
        // INVARIANT: Noted first.
        self.enabled.or(1u64.wrapping_shl(counter));
        words[THRESHOLD].set(words[BASE].get().wrapping_add(layout));
        let (msr, value) = match interface {
            Interface::DebugStore => (MSR_IA32_PEBS_ENABLE, self.enabled.get()),
            Interface::Architectural => (configuration_of(counter), ENABLED | (layout & GROUPS)),
        };
        // SAFETY: The memory is installed, and `drop` does not free it while a counter is enabled.
        unsafe { bindings::rpmu_wrmsrq(msr, value) };
    }

    /// Has a counter that is enabled go on from `value` after each record, and not from 0. `layout` is
    /// the number of its word for that in the debug store, and otherwise its groups.
    #[inline(always)]
    pub(crate) fn set_reload(&self, cpu: &ThisCpu, counter: u32, layout: u64, value: u64) {
        match (self.words(), self.interface()) {
            (Some(words), Interface::DebugStore) => {
                words[RELOADS + layout as usize % 64].set(value)
            }
            _ if self.enabled.get().wrapping_shr(counter) & 1 == 0 || !self.is_of(cpu) => {}
            _ => {
                let value = ENABLED | (layout & GROUPS) | u64::from(value as u32);
                // SAFETY: The counter writes records already.
                unsafe { bindings::rpmu_wrmsrq(configuration_of(counter), value) };
            }
        }
    }

    /// Has an empty buffer interrupt once it has so many `bytes`, or is nearly full. With the architectural
    /// interface, that holds only until the next [`Self::take`].
    pub(crate) fn set_threshold(&self, cpu: &ThisCpu, bytes: u64) {
        let bytes = bytes.min(HIGHEST_THRESHOLD);
        match (self.words(), self.interface()) {
            (Some(words), Interface::DebugStore) => {
                words[THRESHOLD].set(words[BASE].get().wrapping_add(bytes))
            }
            _ if !self.is_installed.get() || !self.is_of(cpu) => {}
            // SAFETY: The new index is at the start of the installed memory.
            _ => unsafe { bindings::rpmu_wrmsrq(MSR_IA32_PEBS_INDEX, empty_until(bytes)) },
        }
    }

    /// Undoes [`Self::enable`].
    pub(crate) fn disable(&self, cpu: &ThisCpu, counter: u32) {
        let others = self.enabled.get() & !1u64.wrapping_shl(counter);
        if others == self.enabled.get() || !self.is_of(cpu) {
            return;
        }
        let (msr, value) = match self.interface() {
            Interface::DebugStore => (MSR_IA32_PEBS_ENABLE, others),
            Interface::Architectural => (configuration_of(counter), 0),
        };
        // SAFETY: This only takes one counter away.
        unsafe { bindings::rpmu_wrmsrq(msr, value) };
        self.enabled.set(others);
    }

    /// Has none of `counters` write a record, whatever has happened to the registers.
    pub(crate) fn reset(&self, cpu: &ThisCpu, interface: Interface, counters: u64) {
        let all = counters | self.enabled.get();
        // SAFETY: These only turn records off. A fault is caught.
        unsafe {
            match interface {
                Interface::DebugStore => _ = bindings::rpmu_wrmsrq_safe(MSR_IA32_PEBS_ENABLE, 0),
                Interface::Architectural => (0..u64::BITS)
                    .filter(|bit| all >> bit & 1 != 0)
                    .for_each(|bit| _ = bindings::rpmu_wrmsrq_safe(configuration_of(bit), 0)),
            }
        }
        if self.is_of(cpu) && interface == self.interface() {
            self.enabled.set(0);
            self.is_installed.set(false);
        }
    }

    /// Whether the CPU has written a record since the last [`Self::take`].
    #[inline(always)]
    pub(crate) fn has_records(&self, cpu: &ThisCpu) -> bool {
        let words = self.words().filter(|_| self.enabled.get() != 0);
        words.is_some_and(|words| match self.interface() {
            Interface::DebugStore => words[INDEX].get() != words[BASE].get(),
            // SAFETY: Reading does no harm.
            Interface::Architectural => unsafe {
                self.is_of(cpu) && bindings::rpmu_rdmsrq(MSR_IA32_PEBS_INDEX) & OFFSET != 0
            },
        })
    }

    /// Empties the buffer. `None` if the CPU has left its index outside.
    pub(crate) fn take(&self, cpu: &ThisCpu) -> Option<Filled> {
        let Some(words) = self
            .words()
            .filter(|_| self.is_installed.get() && self.is_of(cpu))
        else {
            return Some(Filled::default());
        };
        let bytes = match self.interface() {
            Interface::DebugStore => {
                let bytes = words[INDEX].get().wrapping_sub(words[BASE].get());
                words[INDEX].set(words[BASE].get());
                bytes
            }
            // SAFETY: The new index is at the start of the installed memory.
            Interface::Architectural => unsafe {
                let bytes = bindings::rpmu_rdmsrq(MSR_IA32_PEBS_INDEX) & OFFSET;
                bindings::rpmu_wrmsrq(MSR_IA32_PEBS_INDEX, EMPTY);
                bytes
            },
        };
        let length = bytes as usize / 8;
        (length <= WORDS).then_some(Filled {
            length,
            is_full: length > AREA - LONGEST_RECORD,
        })
    }

    /// The first words of the buffer, which stay as they are until the next record.
    #[inline(always)]
    pub(crate) fn records(&self, length: usize) -> &[Local<u64>] {
        let most = match self.interface() {
            Interface::DebugStore => AREA,
            Interface::Architectural => WORDS,
        };
        self.words().map_or(&[], |words| {
            // SAFETY: That is within the memory, and ends before any debug store area.
            unsafe { slice::from_raw_parts(words.as_ptr(), length.min(most)) }
        })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(words) = self.words().filter(|_| self.enabled.get() == 0) {
            // SAFETY: By the invariant the CPU writes to it no more.
            unsafe { kernel::bindings::kfree(words.as_ptr().cast()) };
        }
    }
}

/// Has no counter write a record to the debug store, on a CPU that may have one.
pub(crate) fn turn_off(_cpu: &ThisCpu) {
    // SAFETY: This only turns records off. A fault is caught.
    unsafe { bindings::rpmu_wrmsrq_safe(MSR_IA32_PEBS_ENABLE, 0) };
}

/// Whether the kernel has found PEBS, and firmware has not turned it off.
pub(crate) fn is_available() -> bool {
    // SAFETY: No preconditions.
    unsafe { bindings::rpmu_has_pebs() }
}

/// Whether user mode runs with page tables that lack the kernel's memory.
pub(crate) fn isolates_page_tables() -> bool {
    // SAFETY: No preconditions.
    unsafe { bindings::rpmu_has_pti() }
}
