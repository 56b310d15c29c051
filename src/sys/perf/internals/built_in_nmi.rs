// SPDX-License-Identifier: GPL-2.0

//! Finds the built-in driver's NMI handler, which alone can serve Intel PT.

use super::listing::{peek, peek_pointer};
use crate::sys::bindings;
use core::{mem::offset_of, ptr::NonNull};
use kernel::{error::to_result, prelude::*, sync::rcu, types::Opaque};

extern "C" fn claim_nothing(_nmi_type: c_uint, _regs: *mut bindings::pt_regs) -> c_int {
    0
}

/// The kernel's entry for that handler, which is a static and stays registered.
///
/// The list of handlers is not exported, but an entry of our own leads into it.
pub(super) fn find() -> Result<Option<NonNull<bindings::nmiaction>>> {
    const NAME: &CStr = c"rpmu_search";
    let is_wanted = |action: &*mut bindings::nmiaction| {
        // One link is the head of the list, and has no name.
        let name = peek_pointer(action.cast(), offset_of!(bindings::nmiaction, name));
        peek::<[u8; 4]>(name, 0) == *b"PMI\0"
    };
    let own = Opaque::<bindings::nmiaction>::zeroed();
    // SAFETY: `own` stays where it is until it has been unregistered, which waits for its handler. The
    // list is a ring that RCU protects.
    unsafe {
        let first = &raw mut (*own.get()).list;
        ((*first).next, (*first).prev) = (first, first);
        (*own.get()).handler = Some(claim_nothing);
        (*own.get()).name = NAME.as_char_ptr();
        to_result(bindings::__register_nmi_handler(
            bindings::NMI_LOCAL,
            own.get(),
        ))?;
        let next = |link: &*mut bindings::list_head| {
            Some((&raw const (**link).next).read_volatile()).filter(|&next| next != first)
        };
        let reading = rcu::read_lock();
        let found = core::iter::successors(Some(first), next)
            .map(|link| {
                link.wrapping_byte_sub(offset_of!(bindings::nmiaction, list))
                    .cast()
            })
            .find(is_wanted);
        reading.unlock();
        bindings::unregister_nmi_handler(bindings::NMI_LOCAL, NAME.as_char_ptr());
        Ok(found.and_then(NonNull::new))
    }
}
