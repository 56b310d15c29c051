// SPDX-License-Identifier: GPL-2.0

//! The settings of the built-in core driver. It keeps them in static variables, which only its
//! sysfs files show.

use crate::sys::bindings;
use core::ptr::NonNull;
use kernel::{bindings as core_bindings, page::PAGE_SIZE, prelude::*};

/// A file of the built-in driver that holds 0 or 1.
///
/// # Invariants
///
/// `attribute` is a file of `device`, and neither is ever freed.
#[derive(Clone, Copy)]
pub(crate) struct BuiltInSwitch {
    device: *mut core_bindings::device,
    attribute: *mut core_bindings::device_attribute,
}

// SAFETY: sysfs too calls the file's function from any thread.
unsafe impl Send for BuiltInSwitch {}
// SAFETY: As above.
unsafe impl Sync for BuiltInSwitch {}

/// The entries of a list that ends in null, or none if `list` is null.
///
/// # Safety
///
/// `list` must be null or such a list, and never change.
unsafe fn entries<T>(list: *const *mut T) -> impl Iterator<Item = NonNull<T>> {
    let end = if list.is_null() { 0 } else { usize::MAX };
    // SAFETY: By the contract, since this stops at the first null.
    (0..end).map_while(move |index| NonNull::new(unsafe { *list.add(index) }))
}

impl BuiltInSwitch {
    /// Looks among the files that a PMU has for some CPUs only.
    ///
    /// # Safety
    ///
    /// `pmu` must be built into the kernel, and have its device.
    pub(super) unsafe fn find(pmu: *mut bindings::pmu, name: &CStr) -> Option<Self> {
        // SAFETY: By the contract its groups are static. Those without a directory hold the
        // device's own attributes.
        unsafe {
            let attribute = entries::<core_bindings::attribute_group>((*pmu).attr_update.cast())
                .filter(|group| group.as_ref().name.is_null())
                .flat_map(|group| entries(group.as_ref().__bindgen_anon_2.attrs))
                .find(|attribute| CStr::from_char_ptr(attribute.as_ref().name) == name)?;
            // INVARIANT: By the contract.
            Some(Self {
                device: (*pmu).dev.cast(),
                attribute: attribute.as_ptr().cast(),
            })
        }
    }

    /// Reads the file. May sleep.
    pub(crate) fn is_on(self) -> Result<bool> {
        let mut page = KVec::from_elem(0u8, PAGE_SIZE, GFP_KERNEL)?;
        // SAFETY: By the invariant both are alive. The buffer is a zeroed page, as sysfs gives.
        unsafe {
            let show = (*self.attribute).__bindgen_anon_1.show.ok_or(EIO)?;
            show(self.device, self.attribute, page.as_mut_ptr());
        }
        Ok(page.first() != Some(&b'0'))
    }
}
