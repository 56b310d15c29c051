// SPDX-License-Identifier: GPL-2.0

//! The probes on KVM's entries and exits.

use super::probe::{for_each, set_probe, Handler};
use crate::sys::{bindings, smp};
use core::ptr;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    types::Opaque,
};

/// Calls [`Handler::set_in_guest`], whether KVM is built in, is loaded, or comes later.
///
/// # Invariants
///
/// `block` is registered, once the initializer has returned.
#[pin_data(PinnedDrop)]
pub(crate) struct Guests<T: Handler> {
    handler: Arc<T>,
    #[pin]
    block: Opaque<bindings::notifier_block>,
    /// Whether KVM is there, and lacks one of the probes.
    is_blind: Atomic<u32>,
}

// SAFETY: The kernel locks `block`, and the rest is `Send`.
unsafe impl<T: Handler> Send for Guests<T> {}
// SAFETY: The kernel locks `block`, and the rest is `Sync`.
unsafe impl<T: Handler> Sync for Guests<T> {}

impl<T: Handler> Guests<T> {
    /// Begins at once.
    pub(crate) fn new(handler: Arc<T>) -> Result<Pin<KBox<Self>>> {
        let this = pin_init!(Self {
            handler,
            block: Opaque::new(bindings::notifier_block {
                notifier_call: Some(Self::notify),
                next: ptr::null_mut(),
                priority: 0,
            }),
            is_blind: Atomic::new(0),
        });
        let this = KBox::pin_init(this, GFP_KERNEL)?;
        // SAFETY: The block is pinned, and `drop` unregisters it. Registering fails only for a block
        // that is registered already. It reports each module that is there as coming.
        unsafe {
            this.turn(ptr::null_mut(), true);
            bindings::register_tracepoint_module_notifier(this.block.get());
        }
        Ok(this)
    }

    /// Whether no entry into a guest can go unseen.
    pub(crate) fn sees_all(&self) -> bool {
        self.is_blind.load(Relaxed) == 0
    }

    /// # Safety
    ///
    /// `module` must be null or stay loaded.
    unsafe fn turn(&self, module: *mut bindings::module, on: bool) {
        let (mut found, mut hooked) = (0, 0);
        let visit = |name: &[u8], tracepoint| {
            let probe = match name {
                b"kvm_entry" => Self::entry as *const (),
                b"kvm_exit" => Self::exit as *const (),
                b"kvm_userspace_exit" => Self::return_to_user as *const (),
                _ => return,
            };
            // SAFETY: Each has its tracepoint's signature, and `drop` waits before the handler goes.
            let result =
                unsafe { set_probe(tracepoint, (probe, Arc::as_ptr(&self.handler).cast()), on) };
            (found, hooked) = (found + 1, hooked + u32::from(result.is_ok()));
        };
        // SAFETY: By the contract. A module's name ends in a NUL.
        let is_kvm = unsafe {
            for_each(module, visit);
            match module.is_null() {
                true => cfg!(CONFIG_KVM = "y"),
                false => {
                    CStr::from_char_ptr(
                        (&raw const (*module.cast::<kernel::bindings::module>()).name).cast(),
                    ) == c"kvm"
                }
            }
        };
        if is_kvm || found != 0 {
            self.is_blind.store(u32::from(on && hooked != 3), Relaxed);
        }
    }

    /// # Safety
    ///
    /// Only the kernel may call this, for the registered block of a `Self` and a `struct tp_module`.
    unsafe extern "C" fn notify(
        block: *mut bindings::notifier_block,
        state: c_ulong,
        module: *mut c_void,
    ) -> c_int {
        // SAFETY: By the contract. A module stays while it is reported.
        unsafe {
            let this = &*kernel::container_of!(Opaque::cast_from(block), Self, block);
            let is_coming = state == bindings::MODULE_STATE_COMING as c_ulong;
            this.turn((*module.cast::<bindings::tp_module>()).mod_, is_coming);
        }
        kernel::bindings::NOTIFY_OK as c_int
    }

    /// # Safety
    ///
    /// Only `kvm_entry` may call this, with a live `T`.
    unsafe extern "C" fn entry(handler: *mut c_void, _: *mut bindings::kvm_vcpu, _: bool) {
        // SAFETY: By the contract.
        smp::on_this_cpu(|cpu| unsafe { &*handler.cast::<T>() }.set_in_guest(cpu, true));
    }

    /// # Safety
    ///
    /// Only `kvm_exit` may call this, with a live `T`.
    unsafe extern "C" fn exit(handler: *mut c_void, _: *mut bindings::kvm_vcpu, _: u32) {
        // SAFETY: By the contract.
        smp::on_this_cpu(|cpu| unsafe { &*handler.cast::<T>() }.set_in_guest(cpu, false));
    }

    /// An entry that fails has no exit. Its thread reports that to user space, by when it may be on
    /// another CPU. A CPU that takes an interrupt is in no guest, so all can be told.
    ///
    /// # Safety
    ///
    /// Only `kvm_userspace_exit` may call this, with a live `T`.
    unsafe extern "C" fn return_to_user(handler: *mut c_void, reason: u32, _errno: c_int) {
        if let bindings::KVM_EXIT_FAIL_ENTRY | bindings::KVM_EXIT_INTERNAL_ERROR = reason {
            // SAFETY: By the contract.
            let handler = unsafe { &*handler.cast::<T>() };
            smp::on_each_cpu(|cpu| handler.set_in_guest(cpu, false));
        }
    }
}

#[pinned_drop]
impl<T: Handler> PinnedDrop for Guests<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant it is registered. Unregistering reports each module as going.
        unsafe {
            bindings::unregister_tracepoint_module_notifier(self.block.get());
            self.turn(ptr::null_mut(), false);
            bindings::rpmu_tracepoint_synchronize_unregister();
        }
    }
}
