// SPDX-License-Identifier: GPL-2.0

//! What the series before Linux 7.3 lack or spell differently.

use super::bindings;
use core::borrow::Borrow;
use kernel::{bindings as core_bindings, prelude::*};

#[cfg(RPMU_BEFORE_7_2)]
pub(crate) use super::bitfield::bitfield;
#[cfg(not(RPMU_BEFORE_7_2))]
pub(crate) use kernel::bitfield;
pub(crate) use series::*;

#[cfg(not(RPMU_BEFORE_7_3))]
mod series {
    use super::*;

    /// The type of a parameter that is on or off.
    pub(crate) type Flag = bool;

    pub(in crate::sys) const WAIT: bool = true;
    pub(in crate::sys) const HRTIMER_RESTART: core_bindings::hrtimer_restart =
        core_bindings::hrtimer_restart::HRTIMER_RESTART;

    pub(in crate::sys) fn with_interrupts_off<T>(action: impl FnOnce() -> T) -> T {
        let _off = kernel::interrupt::local_interrupt_disable();
        action()
    }

    /// Declares the module, by calling `$declare!` with [`Flag`] and its two values.
    macro_rules! with_flag {
        ($declare:ident) => {
            $declare!(bool, false, true);
        };
    }
    pub(crate) use with_flag;
}

#[cfg(RPMU_BEFORE_7_3)]
mod series {
    use super::*;

    /// The type of a parameter that is on or off.
    pub(crate) type Flag = u8;

    pub(in crate::sys) const WAIT: c_int = 1;
    pub(in crate::sys) const HRTIMER_RESTART: core_bindings::hrtimer_restart =
        core_bindings::hrtimer_restart_HRTIMER_RESTART;

    pub(in crate::sys) fn with_interrupts_off<T>(action: impl FnOnce() -> T) -> T {
        // SAFETY: No preconditions.
        let flags = unsafe { bindings::rpmu_local_irq_save() };
        let result = action();
        // SAFETY: They were saved just now, on this CPU.
        unsafe { bindings::rpmu_local_irq_restore(flags) };
        result
    }

    /// Declares the module, by calling `$declare!` with [`Flag`] and its two values.
    macro_rules! with_flag {
        ($declare:ident) => {
            $declare!(u8, 0, 1);
        };
    }
    pub(crate) use with_flag;
}

/// The field of a `device_attribute` for one of its functions, which newer series have in a union.
#[cfg(RPMU_PLAIN_ATTRIBUTES)]
macro_rules! function {
    ($attribute:expr, $name:ident in $union:ident) => {
        $attribute.$name
    };
}
#[cfg(not(RPMU_PLAIN_ATTRIBUTES))]
macro_rules! function {
    ($attribute:expr, $name:ident in $union:ident) => {
        $attribute.$union.$name
    };
}
pub(in crate::sys) use function;

/// A parameter's value, which is given by reference before 7.3.
pub(crate) fn parameter<T: Copy>(value: impl Borrow<T>) -> T {
    *value.borrow()
}

/// Whether a parameter that is a [`Flag`] is on.
pub(crate) fn is_on(flag: impl Borrow<Flag>) -> bool {
    parameter::<Flag>(flag) != Flag::default()
}

/// `EOPNOTSUPP`. Not every series has a constant for it in the kernel crate, nor for the next two.
pub(crate) fn eopnotsupp() -> Error {
    Error::from_errno(-(bindings::EOPNOTSUPP as c_int))
}

/// `ENOLINK`.
pub(crate) fn enolink() -> Error {
    Error::from_errno(-(bindings::ENOLINK as c_int))
}

/// `ENODATA`.
pub(crate) fn enodata() -> Error {
    Error::from_errno(-(bindings::ENODATA as c_int))
}
