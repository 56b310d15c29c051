// SPDX-License-Identifier: GPL-2.0

//! NMI handlers.

use super::{bindings, percpu::ThisCpu};
use core::ptr;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        Arc,
    },
    types::Opaque,
};

/// The registers of interrupted code.
#[repr(transparent)]
pub(crate) struct Regs(Opaque<bindings::pt_regs>);

impl Regs {
    pub(super) fn as_raw(&self) -> *mut bindings::pt_regs {
        self.0.get()
    }
}

/// Handles NMIs. It must not lock, allocate, print or panic.
pub(crate) trait Handler: Send + Sync + 'static {
    /// Returns how many causes it has found. The kernel reports an NMI for which nobody finds one.
    fn handle(&self, cpu: &ThisCpu, regs: &Regs) -> u32;
}

/// The kernel removes a handler by its name, so this must differ from every other.
const NAME: &CStr = c"rpmu";

/// The registered handler, since the kernel passes it no data.
static HANDLER: Atomic<*mut c_void> = Atomic::new(ptr::null_mut());

/// A handler that sees every NMI before the kernel's own do. A module can have one.
///
/// # Invariants
///
/// `action` is registered, and [`HANDLER`] points to the `T` in `handler`.
#[pin_data(PinnedDrop)]
pub(crate) struct Registration<T: Handler> {
    handler: Arc<T>,
    #[pin]
    action: Opaque<bindings::nmiaction>,
}

// SAFETY: Any thread may unregister.
unsafe impl<T: Handler> Send for Registration<T> {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl<T: Handler> Sync for Registration<T> {}

impl<T: Handler> Registration<T> {
    pub(crate) fn new(handler: Arc<T>) -> impl PinInit<Self, Error> {
        let data = Arc::as_ptr(&handler).cast_mut().cast();
        try_pin_init!(Self {
            handler,
            action <- Opaque::try_ffi_init(|action: *mut bindings::nmiaction| {
                HANDLER.cmpxchg(ptr::null_mut(), data, Full).map_err(|_| EBUSY)?;
                // SAFETY: `action` is writable and pinned, and is unregistered before it is freed.
                let status = unsafe {
                    let list = &raw mut (*action).list;
                    action.write(bindings::nmiaction {
                        list: bindings::list_head { next: list, prev: list },
                        handler: Some(Self::handle),
                        flags: bindings::NMI_FLAG_FIRST as c_ulong,
                        name: NAME.as_char_ptr(),
                        max_duration: 0,
                    });
                    bindings::__register_nmi_handler(bindings::NMI_LOCAL, action)
                };
                // INVARIANT: On success, both hold.
                kernel::error::to_result(status)
                    .inspect_err(|_| HANDLER.store(ptr::null_mut(), Release))
            }),
        })
    }

    /// # Safety
    ///
    /// Only the kernel's NMI code may call this, while `Self` is registered.
    unsafe extern "C" fn handle(_kind: c_uint, regs: *mut bindings::pt_regs) -> c_int {
        // SAFETY: By the invariant `HANDLER` is a live `T`. An NMI has interrupts off and valid
        // registers, over which `Regs` is transparent.
        let (handler, cpu, regs) = unsafe {
            (
                &*HANDLER.load(Acquire).cast::<T>(),
                ThisCpu::assume(),
                &*regs.cast(),
            )
        };
        handler.handle(&cpu, regs) as c_int
    }
}

#[pinned_drop]
impl<T: Handler> PinnedDrop for Registration<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant the name is registered. This waits for running handlers.
        unsafe { bindings::unregister_nmi_handler(bindings::NMI_LOCAL, NAME.as_char_ptr()) };
        HANDLER.store(ptr::null_mut(), Release);
    }
}
