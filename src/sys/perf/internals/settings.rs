// SPDX-License-Identifier: GPL-2.0

//! The settings of the built-in core driver. It keeps them in static variables, which only the
//! functions of its sysfs files reach.

use crate::sys::{compat, local::Local};
use core::ptr::{self, NonNull};
use kernel::{bindings as core_bindings, error::to_result, page::PAGE_SIZE, prelude::*};

/// A file of the built-in driver that holds one digit.
///
/// # Invariants
///
/// The attribute is a static, and its functions do not look at their device.
#[derive(Clone, Copy)]
pub(crate) struct Setting(NonNull<core_bindings::device_attribute>);

// SAFETY: sysfs too calls the file's functions from any thread.
unsafe impl Send for Setting {}
// SAFETY: As above.
unsafe impl Sync for Setting {}

impl Setting {
    /// # Safety
    ///
    /// `directory` must be that of a built-in core PMU, and any file with that name must be as the
    /// invariant says.
    pub(super) unsafe fn find(directory: *mut core_bindings::kobject, name: &CStr) -> Option<Self> {
        // SAFETY: By the contract the directory is alive. A file's node points to its attribute.
        unsafe {
            let node = core_bindings::kernfs_find_and_get_ns(
                (*directory).sd,
                name.as_char_ptr(),
                ptr::null(),
            );
            let attribute = NonNull::new(node.as_ref()?.priv_.cast());
            core_bindings::kernfs_put(node);
            // INVARIANT: By the contract.
            attribute.map(Self)
        }
    }

    pub(super) fn as_raw(self) -> *const core_bindings::attribute {
        self.0.as_ptr().cast()
    }

    /// The file's name.
    pub(crate) fn name(self) -> &'static CStr {
        // SAFETY: By the invariant the attribute is a static, and so is its name.
        unsafe { CStr::from_char_ptr((*self.as_raw()).name) }
    }

    /// The file's permissions.
    pub(crate) fn mode(self) -> core_bindings::umode_t {
        // SAFETY: By the invariant.
        unsafe { (*self.as_raw()).mode }
    }

    /// Reads the file.
    pub(crate) fn get(self) -> u8 {
        /// The buffer that sysfs would give. A new one would have to be zeroed for each event.
        #[repr(align(4096))]
        struct Page([Local<u8>; PAGE_SIZE]);
        // As `__page_aligned_bss` does. Among the other variables it would be padded on both sides.
        #[link_section = ".bss..page_aligned"]
        static PAGE: Page = Page([const { Local::new(0) }; PAGE_SIZE]);

        let _locked = super::listing::lock();
        // SAFETY: By the invariant, and the page is writable.
        unsafe {
            if let Some(show) = compat::function!(*self.0.as_ptr(), show in __bindgen_anon_1) {
                let page = PAGE.0.as_ptr().cast_mut().cast();
                show(ptr::null_mut(), self.0.as_ptr(), page);
            }
        }
        PAGE.0[0].get().wrapping_sub(b'0')
    }

    /// Writes the file. This may take the hotplug lock.
    pub(crate) fn set(self, text: &CStr) -> Result {
        // SAFETY: By the invariant, and the text has that length.
        to_result(unsafe {
            let store = compat::function!(*self.0.as_ptr(), store in __bindgen_anon_2);
            let (length, text) = (text.count_bytes(), text.as_char_ptr());
            store.ok_or(EPERM)?(ptr::null_mut(), self.0.as_ptr(), text, length) as c_int
        })
    }
}
