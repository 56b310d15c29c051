// SPDX-License-Identifier: GPL-2.0

//! One CPU's buffer.

use super::{
    configuration::{self, ENABLED, GROUPS},
    window::{self, Window},
};
use crate::sys::{bindings, local::Local, percpu::ThisCpu};
use core::{iter::zip, slice};
use kernel::{
    bindings::{MSR_IA32_DS_AREA, MSR_IA32_PEBS_BASE, MSR_IA32_PEBS_ENABLE, MSR_IA32_PEBS_INDEX},
    cpu::CpuId,
    prelude::*,
    sync::atomic::{Atomic, Full},
};

/// The memory is 64 KiB, as the built-in driver's is.
const ORDER: u64 = 4;
const BYTES: usize = 4096 << ORDER;
const WORDS: usize = BYTES / 8;
kernel::static_assert!(BYTES == window::BYTES);

/// The debug store area takes the end of it.
const AREA: usize = WORDS - 128;
const BASE: usize = AREA + 4;
const INDEX: usize = AREA + 5;
const MAXIMUM: usize = AREA + 6;
const THRESHOLD: usize = AREA + 7;
/// What each counter is loaded with after its record.
const RELOADS: usize = AREA + 8;

/// No record with the groups that may be asked for is longer, in words.
const LONGEST_RECORD: usize = 200;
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

/// No CPU has more counters.
const COUNTERS: usize = 17;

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
/// - It is in the CPU's [`Window`] only if `window` is not 0.
pub(crate) struct Buffer {
    memory: Atomic<usize>,
    is_installed: Local<bool>,
    /// Whether the register with the address of the debug store may have changed since.
    is_in_doubt: Local<bool>,
    /// What the two architectural registers held for the built-in driver.
    found: [Local<u64>; 2],
    /// What each counter's [`configuration`] held, while `has_configurations`.
    configurations: [Local<u64>; COUNTERS],
    has_configurations: Local<bool>,
    enabled: Local<u64>,
    /// Before Ice Lake, the second enable bit of those that time loads.
    timing: Local<u64>,
    window: Local<u64>,
}

impl Default for Buffer {
    fn default() -> Self {
        Self {
            memory: Atomic::new(0),
            is_installed: Local::new(false),
            is_in_doubt: Local::new(false),
            found: Default::default(),
            configurations: Default::default(),
            has_configurations: Local::new(false),
            enabled: Local::new(0),
            timing: Local::new(0),
            window: Local::new(0),
        }
    }
}

fn bits(mut mask: u64) -> impl Iterator<Item = u32> {
    core::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros());
        mask &= mask.wrapping_sub(1);
        bit
    })
}

fn physical(words: &[Local<u64>; WORDS]) -> u64 {
    // SAFETY: The memory is in the direct map.
    unsafe { bindings::rpmu_virt_to_phys(words.as_ptr().cast()) }
}

/// The value of the base register for this memory.
fn architectural_base(words: &[Local<u64>; WORDS]) -> u64 {
    physical(words) | ORDER
}

impl Buffer {
    /// Gives it its memory, and with that its CPU and interface, unless it has them.
    pub(crate) fn allocate(&self, cpu: CpuId, interface: Interface) -> Result {
        kernel::static_assert!(kernel::bindings::NR_CPUS as usize <= CPU + 1);
        if self.words().is_some() {
            return Ok(());
        }
        if interface == Interface::DebugStore && window::is_needed() {
            Window::of(cpu).ok_or(ENODEV)?;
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

    /// The linear address at which the CPU is to reach one of the `words`.
    fn address_of(&self, words: &[Local<u64>; WORDS], index: usize) -> u64 {
        let first = match self.window.get() {
            0 => words.as_ptr() as u64,
            window => window,
        };
        first.wrapping_add((index as u64).wrapping_mul(8))
    }

    /// The buffer must be this CPU's.
    #[cold]
    #[inline(never)]
    fn install(&self, cpu: &ThisCpu, words: &[Local<u64>; WORDS], interface: Interface) {
        let is_hidden = interface == Interface::DebugStore && window::is_needed();
        // `allocate` has found that there is one.
        if let Some(window) = is_hidden.then(|| Window::of(CpuId::current())).flatten() {
            // INVARIANT: Noted first.
            self.window.set(window.address() as u64);
            // SAFETY: The window is this CPU's. So much memory is pages of its own, with no address of the
            // kernel's in its area, and `drop` closes the window.
            unsafe { window.open(cpu, physical(words)) };
        }
        let address = |index| self.address_of(words, index);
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
        // direct map and the window are always present, accessed and dirty, as the debug store must be.
        unsafe { bindings::rpmu_wrmsrq(MSR_IA32_DS_AREA, self.address_of(words, AREA)) };
        self.is_in_doubt.set(false);
    }

    /// Has the next [`Self::enable`] give the CPU the address of the debug store again.
    pub(crate) fn doubt(&self) {
        self.is_in_doubt.set(true);
    }

    /// Leaves no old record where Meltdown could read it. No counter is enabled.
    pub(crate) fn wipe(&self, cpu: &ThisCpu) {
        let words = self.words().filter(|_| self.window.get() != 0);
        if let Some(words) = words.filter(|_| self.is_installed.get() && self.is_of(cpu)) {
            // SAFETY: These are cells of the memory, and end before the debug store area.
            unsafe { words.as_ptr().cast_mut().write_bytes(0, AREA) };
        }
    }

    /// Gives the `configured` counters the [`configuration`] that [`Self::reset`] has found. The built-in driver
    /// remembers what it has written there, and would not write it again.
    pub(crate) fn put_configurations_back(&self, cpu: &ThisCpu, configured: u64) {
        let is_left = self.enabled.get() == 0 && (self.words().is_none() || self.is_of(cpu));
        if !self.has_configurations.get() || !is_left {
            return;
        }
        self.put_back(cpu);
        self.has_configurations.set(false);
        for (counter, found) in zip(bits(configured), &self.configurations) {
            // SAFETY: The value was there, and the CPU has the buffer that it had then.
            unsafe { bindings::rpmu_wrmsrq_safe(configuration::address(counter), found.get()) };
        }
    }

    /// Gives the built-in driver its architectural buffer back. It tells a CPU of that only when the CPU
    /// comes online, and would otherwise have records written to this memory.
    pub(crate) fn put_back(&self, cpu: &ThisCpu) {
        let is_architectural = self.interface() == Interface::Architectural;
        let Some(words) = self.words().filter(|_| is_architectural && self.is_of(cpu)) else {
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
    /// Does nothing without memory for this CPU.
    pub(crate) fn enable(&self, cpu: &ThisCpu, counter: u32, layout: u64) {
        let interface = self.interface();
        let Some(words) = self.words().filter(|_| self.is_of(cpu)) else {
            return;
        };
        if !self.is_installed.get() {
            self.install(cpu, words, interface);
        } else if self.is_in_doubt.get() && interface == Interface::DebugStore {
            self.point_to_area(words);
        }
        // INVARIANT: Noted first.
        self.enabled.or(1u64.wrapping_shl(counter));
        words[THRESHOLD].set(words[BASE].get().wrapping_add(layout));
        let (msr, value) = match interface {
            Interface::DebugStore => (MSR_IA32_PEBS_ENABLE, self.enabled.get() | self.timing.get()),
            Interface::Architectural => {
                (configuration::address(counter), ENABLED | (layout & GROUPS))
            }
        };
        // SAFETY: The memory is installed, and `drop` does not free it while a counter is enabled.
        unsafe { bindings::rpmu_wrmsrq(msr, value) };
    }

    /// Before Ice Lake, has one of the first four counters time loads once it is [enabled](Self::enable).
    pub(crate) fn time_loads(&self, counter: u32) {
        self.timing.or(1 << (32 + counter % 4));
    }

    /// Has none of these `counters` write the record that it owes.
    #[cold]
    #[inline(never)]
    pub(crate) fn disarm(&self, cpu: &ThisCpu, counters: u64) {
        let counters = counters & self.enabled.get();
        if counters == 0 || !self.is_of(cpu) {
            return;
        }
        // SAFETY: This only takes counters away, and then gives the register what it held.
        let blink = |msr, enabling: u64| unsafe {
            let held = bindings::rpmu_rdmsrq(msr);
            bindings::rpmu_wrmsrq(msr, held & !enabling);
            bindings::rpmu_wrmsrq(msr, held);
        };
        match self.interface() {
            Interface::DebugStore => blink(MSR_IA32_PEBS_ENABLE, counters),
            Interface::Architectural => {
                bits(counters).for_each(|counter| blink(configuration::address(counter), ENABLED))
            }
        }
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
                unsafe { bindings::rpmu_wrmsrq(configuration::address(counter), value) };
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
        self.timing.and(others << 32);
        let (msr, value) = match self.interface() {
            Interface::DebugStore => (MSR_IA32_PEBS_ENABLE, others | self.timing.get()),
            Interface::Architectural => (configuration::address(counter), 0),
        };
        // SAFETY: This only takes one counter away.
        unsafe { bindings::rpmu_wrmsrq(msr, value) };
        self.enabled.set(others);
    }

    /// Has no counter write a record, whatever has happened to the registers. The `configured` ones have a
    /// [`configuration`], and must be the same each time.
    pub(crate) fn reset(&self, cpu: &ThisCpu, interface: Interface, configured: u64) {
        if !self.has_configurations.get() && self.enabled.get() == 0 {
            self.has_configurations.set(true);
            for (counter, found) in zip(bits(configured), &self.configurations) {
                // SAFETY: Reading does no harm, and a fault is caught.
                found.set(unsafe { bindings::rpmu_rdmsrq(configuration::address(counter)) });
            }
        }
        let all = match interface {
            Interface::DebugStore => {
                turn_off(cpu);
                configured
            }
            Interface::Architectural => configured | self.enabled.get(),
        };
        for counter in bits(all) {
            // SAFETY: This only turns records off. A fault is caught.
            unsafe { bindings::rpmu_wrmsrq_safe(configuration::address(counter), 0) };
        }
        if self.is_of(cpu) && interface == self.interface() {
            self.enabled.set(0);
            self.timing.set(0);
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
            let cpu = CpuId::from_u32((self.tagged() & CPU) as u32);
            if let Some(window) = cpu.filter(|_| self.window.get() != 0).and_then(Window::of) {
                window.close(physical(words));
            }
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
