// SPDX-License-Identifier: GPL-2.0

//! The settings of the built-in core driver. It keeps them in static variables, which only its
//! sysfs files show.

use crate::sys::{bindings, compat, local::Local};
use core::ptr::NonNull;
use kernel::{bindings as core_bindings, page::PAGE_SIZE, prelude::*};

/// A file of the built-in driver that holds 0 or 1.
///
/// # Invariants
///
/// `attribute` is a file of `device`, and neither is ever freed.
#[derive(Clone, Copy)]
pub(crate) struct BuiltInToggle {
    device: *mut core_bindings::device,
    attribute: *mut core_bindings::device_attribute,
}

// SAFETY: sysfs too calls the file's function from any thread.
unsafe impl Send for BuiltInToggle {}
// SAFETY: As above.
unsafe impl Sync for BuiltInToggle {}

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

impl BuiltInToggle {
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
    pub(crate) fn is_on(self) -> bool {
        /// The buffer that sysfs would give. A new one would have to be zeroed for each event.
        #[repr(align(4096))]
        struct Page([Local<u8>; PAGE_SIZE]);
        // As `__page_aligned_bss` does. Among the other variables it would be padded on both sides.
        #[link_section = ".bss..page_aligned"]
        static PAGE: Page = Page([const { Local::new(0) }; PAGE_SIZE]);

        // SAFETY: By the invariant both are alive, and the page is writable. Callers at the same time
        // only overwrite each other's digit.
        unsafe {
            if let Some(show) = compat::function!(*self.attribute, show in __bindgen_anon_1) {
                show(
                    self.device,
                    self.attribute,
                    PAGE.0.as_ptr().cast_mut().cast(),
                );
            }
        }
        PAGE.0[0].get() != b'0'
    }
}

/// Waits until the built-in driver is not in the middle of giving the counters back.
///
/// It frees their reservation first, and only then takes its own debug store area off each CPU, which
/// would take ours off. It does both under a lock that it also takes for a first event. The caller
/// has the counters, so that event fails.
pub(crate) fn wait_for_built_in() {
    let mut attr = bindings::perf_event_attr {
        type_: bindings::PERF_TYPE_RAW,
        size: size_of::<bindings::perf_event_attr>() as u32,
        ..Zeroable::zeroed()
    };
    attr.set_disabled(1);
    // SAFETY: The attributes are valid, the task is alive, and any event is ours to release.
    unsafe {
        let (task, nothing) = (current!().as_ptr().cast(), core::ptr::null_mut());
        let event = bindings::perf_event_create_kernel_counter(&mut attr, -1, task, None, nothing);
        if let Ok(event) = kernel::error::from_err_ptr(event) {
            bindings::perf_event_release_kernel(event);
        }
    }
}
