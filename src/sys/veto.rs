// SPDX-License-Identifier: GPL-2.0

//! Keeps other modules from loading.

use super::bindings::{self, rpmu_coming_module_name, rpmu_notifier_from_errno};
use core::marker::PhantomData;
use kernel::{prelude::*, types::Opaque};

/// Decides which modules may load.
pub(crate) trait Policy: 'static {
    /// Is asked before a module's own code runs. An error fails its load.
    fn admit(name: &[u8]) -> Result;
}

/// A [`Policy`] that is in force.
///
/// # Invariants
///
/// `block` is registered.
#[pin_data(PinnedDrop)]
pub(crate) struct Registration<T: Policy> {
    #[pin]
    block: Opaque<bindings::notifier_block>,
    _policy: PhantomData<fn(T)>,
}

// SAFETY: Any thread may unregister.
unsafe impl<T: Policy> Send for Registration<T> {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl<T: Policy> Sync for Registration<T> {}

impl<T: Policy> Registration<T> {
    /// Puts the policy in force.
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            block <- Opaque::ffi_init(|block: *mut bindings::notifier_block| {
                // SAFETY: `block` is writable and pinned, and is unregistered before it is freed.
                // Registering fails only for a block that is in the list already.
                unsafe {
                    block.write(bindings::notifier_block {
                        notifier_call: Some(Self::notify),
                        next: core::ptr::null_mut(),
                        priority: 0,
                    });
                    bindings::register_module_notifier(block);
                }
            }),
            _policy: PhantomData,
        })
    }

    /// # Safety
    ///
    /// Only the module loader may call this.
    unsafe extern "C" fn notify(
        _block: *mut bindings::notifier_block,
        state: c_ulong,
        module: *mut c_void,
    ) -> c_int {
        // SAFETY: By the contract `module` is alive, and so is its name.
        let name = unsafe {
            let name = rpmu_coming_module_name(state, module.cast());
            (!name.is_null()).then(|| CStr::from_char_ptr(name))
        };
        let refusal = name.and_then(|name| T::admit(name.to_bytes()).err());
        // SAFETY: No preconditions.
        unsafe { rpmu_notifier_from_errno(refusal.map_or(0, Error::to_errno)) }
    }
}

#[pinned_drop]
impl<T: Policy> PinnedDrop for Registration<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant it is registered. This waits for any call.
        unsafe { bindings::unregister_module_notifier(self.block.get()) };
    }
}
