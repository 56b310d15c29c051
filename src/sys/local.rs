// SPDX-License-Identifier: GPL-2.0

//! Words that a CPU shares with its own NMI handler.
//!
//! This is C's `local_t` with `READ_ONCE()` and `WRITE_ONCE()`. `Atomic` would do, but each of its
//! operations is a function call, and those that modify also lock the bus.

use core::{arch::asm, cell::UnsafeCell};
use kernel::prelude::Zeroable;

/// A type that x86 loads and stores with one instruction.
///
/// # Safety
///
/// The type must be a scalar of at most 8 bytes, aligned to its size.
pub(crate) unsafe trait Word: Copy {}

// SAFETY: A naturally aligned scalar of 1 byte.
unsafe impl Word for bool {}
// SAFETY: A naturally aligned scalar of 1 byte.
unsafe impl Word for u8 {}
// SAFETY: A naturally aligned scalar of 4 bytes.
unsafe impl Word for u32 {}
// SAFETY: A naturally aligned scalar of 8 bytes.
unsafe impl Word for u64 {}
// SAFETY: A naturally aligned scalar of 8 bytes.
unsafe impl Word for i64 {}
// SAFETY: A naturally aligned scalar of 8 bytes.
unsafe impl<T> Word for *mut T {}

/// A word that one CPU at a time writes.
///
/// Accesses happen in program order, and an NMI cannot split one. Other CPUs may read the word;
/// should they write it too, updates can be lost, but every value read is one that was written.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Local<T: Word>(UnsafeCell<T>);

// SAFETY: Every access is one aligned machine instruction, which the kernel's memory model does not
// count as a data race.
unsafe impl<T: Word + Send> Sync for Local<T> {}

// SAFETY: It is transparent, and a word may be zero.
unsafe impl<T: Word + Zeroable> Zeroable for Local<T> {}

impl<T: Word> Local<T> {
    /// A word that holds `value`.
    pub(crate) const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// Views a word that C owns.
    ///
    /// # Safety
    ///
    /// `word` must be aligned, and valid for reads and writes during `'a`.
    pub(super) unsafe fn from_raw<'a>(word: *mut T) -> &'a Self {
        // SAFETY: `Self` is transparent, and the rest is the contract.
        unsafe { &*word.cast() }
    }

    /// Loads the word.
    pub(crate) fn get(&self) -> T {
        // SAFETY: The pointer comes from a reference.
        unsafe { self.0.get().read_volatile() }
    }

    /// Stores the word.
    pub(crate) fn set(&self, value: T) {
        // SAFETY: The pointer comes from a reference to a cell.
        unsafe { self.0.get().write_volatile(value) }
    }
}

/// As [`Local`], for any type of one byte, such as a state.
#[derive(Default)]
pub(crate) struct LocalByte<T: Copy>(UnsafeCell<T>);

// SAFETY: As for `Local`. Both accessors check that `T` is one byte, which cannot be torn.
unsafe impl<T: Copy + Send> Sync for LocalByte<T> {}

impl<T: Copy> LocalByte<T> {
    /// Loads the byte.
    pub(crate) fn get(&self) -> T {
        const { assert!(size_of::<T>() == 1) };
        // SAFETY: The pointer comes from a reference.
        unsafe { self.0.get().read_volatile() }
    }

    /// Stores the byte.
    pub(crate) fn set(&self, value: T) {
        const { assert!(size_of::<T>() == 1) };
        // SAFETY: The pointer comes from a reference to a cell.
        unsafe { self.0.get().write_volatile(value) }
    }
}

/// C's `smp_mb()`: other CPUs see this one's stores before it loads anything more.
pub(crate) fn full_barrier() {
    // SAFETY: The instruction only orders accesses.
    unsafe { asm!("mfence", options(nostack, preserves_flags)) };
}

macro_rules! modify {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        pub(crate) fn $name(&self, operand: u64) {
            // SAFETY: The instruction touches only the cell and the flags.
            unsafe {
                asm!(
                    concat!(stringify!($name), " qword ptr [{}], {}"),
                    in(reg) self.0.get(),
                    in(reg) operand,
                    options(nostack),
                );
            }
        }
    };
}

impl Local<u64> {
    /// As [`Self::add`] but cheaper, where nothing that interrupts the caller changes the word.
    pub(crate) fn add_alone(&self, operand: u64) {
        self.set(self.get().wrapping_add(operand));
    }

    modify! {
        /// Adds, with wrapping.
        add
    }
    modify! {
        /// Sets bits.
        or
    }
    modify! {
        /// Keeps only these bits.
        and
    }
}
