// SPDX-License-Identifier: GPL-2.0

//! Sorting, by the kernel's heapsort.
//!
//! `slice::sort_unstable_by_key` can take kilobytes of stack, and objtool rejects its panic path.

use super::bindings;
use core::ptr;
use kernel::prelude::*;

/// Sorts `items` by `key`. Equal ones may change places.
pub(crate) fn by_key<T, K: Ord, F: Fn(&T) -> K>(items: &mut [T], key: F) {
    /// # Safety
    ///
    /// `a` and `b` must each point to a `T`, and `key` to an `F`.
    unsafe extern "C" fn compare<T, K: Ord, F: Fn(&T) -> K>(
        a: *const c_void,
        b: *const c_void,
        key: *const c_void,
    ) -> c_int {
        // SAFETY: By the contract.
        let (a, b, key) = unsafe { (&*a.cast(), &*b.cast(), &*key.cast::<F>()) };
        key(a).cmp(&key(b)) as c_int
    }

    // SAFETY: The function compares elements of `items` and exchanges their bytes, and that moves
    // them. It stays within them whatever the comparisons say.
    unsafe {
        bindings::sort_r(
            items.as_mut_ptr().cast(),
            items.len(),
            size_of::<T>(),
            Some(compare::<T, K, F>),
            None,
            ptr::from_ref(&key).cast(),
        )
    };
}
