// SPDX-License-Identifier: GPL-2.0

//! NMI handlers.

use super::{bindings, percpu::ThisCpu};
use core::ptr;
use kernel::{
    error::to_result,
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Release},
        Arc, Mutex,
    },
    time::{delay::fsleep, Delta, Instant, Monotonic},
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

type Callback = unsafe extern "C" fn(c_uint, *mut bindings::pt_regs) -> c_int;

#[derive(Default)]
struct State {
    /// `Some` while there is a [`Registration`].
    callback: Option<Callback>,
    is_on: bool,
    /// Since when it has not been needed.
    idle_since: Option<Instant<Monotonic>>,
}

/// Puts a handler in front of the kernel's own for as long as it is needed, and a little longer.
///
/// # Invariants
///
/// `action` is registered just while `state.is_on`, and `work` is set up to call [`Self::expire`].
#[pin_data(PinnedDrop)]
pub(crate) struct Switch {
    linger: Delta,
    #[pin]
    state: Mutex<State>,
    #[pin]
    action: Opaque<bindings::nmiaction>,
    #[pin]
    work: Opaque<kernel::bindings::delayed_work>,
}

// SAFETY: Any thread may unregister the action and cancel the work.
unsafe impl Send for Switch {}
// SAFETY: `action` is changed only under the lock, and the workqueue code locks `work`.
unsafe impl Sync for Switch {}

impl Switch {
    pub(crate) fn new(linger: Delta) -> Result<Arc<Self>> {
        let switch = pin_init!(Self {
            linger,
            state <- new_mutex!(State::default()),
            action: Opaque::zeroed(),
            // SAFETY: `work` is writable and pinned.
            work <- Opaque::ffi_init(|work: *mut kernel::bindings::delayed_work| unsafe {
                bindings::rpmu_init_delayed_work(work.cast(), Some(Self::expire))
            }),
        });
        Arc::pin_init(switch, GFP_KERNEL)
    }

    /// Fails with `ENODEV` if there is no handler.
    pub(crate) fn turn_on(&self) -> Result {
        let mut state = self.state.lock();
        if !state.is_on {
            let (action, handler) = (self.action.get(), Some(state.callback.ok_or(ENODEV)?));
            // SAFETY: By the invariant `action` is not registered. It is pinned, and the
            // registration that has set the callback unregisters it before it lets go of `self`.
            to_result(unsafe {
                let list = &raw mut (*action).list;
                action.write(bindings::nmiaction {
                    list: bindings::list_head {
                        next: list,
                        prev: list,
                    },
                    handler,
                    flags: bindings::NMI_FLAG_FIRST as c_ulong,
                    name: NAME.as_char_ptr(),
                    max_duration: 0,
                });
                bindings::__register_nmi_handler(bindings::NMI_LOCAL, action)
            })?;
        }
        // INVARIANT: It is registered now.
        (state.is_on, state.idle_since) = (true, None);
        Ok(())
    }

    /// Turns the handler off once it has lingered, unless it is turned on again.
    pub(crate) fn let_go(&self) {
        self.state.lock().idle_since = Some(Instant::now());
        self.look_again();
    }

    fn look_again(&self) {
        // SAFETY: By the invariant the work is set up. It is pinned, and `drop` cancels it.
        unsafe {
            bindings::rpmu_schedule_delayed_work(
                self.work.get().cast(),
                self.linger.as_millis() as c_uint + 1,
            )
        };
    }

    /// Turns the handler off, unless it is needed or must linger. Returns whether it must.
    fn settle(&self, state: &mut State) -> bool {
        let Some(since) = state.idle_since.filter(|_| state.is_on) else {
            return false;
        };
        if since.elapsed() < self.linger {
            return true;
        }
        // SAFETY: By the invariant the name is registered. This waits for running handlers.
        unsafe { bindings::unregister_nmi_handler(bindings::NMI_LOCAL, NAME.as_char_ptr()) };
        // INVARIANT: Just unregistered.
        state.is_on = false;
        false
    }

    /// # Safety
    ///
    /// `work` must be that of a live `Self`.
    unsafe extern "C" fn expire(work: *mut bindings::work_struct) {
        kernel::static_assert!(core::mem::offset_of!(kernel::bindings::delayed_work, work) == 0);
        let work = Opaque::cast_from(work.cast::<kernel::bindings::delayed_work>());
        // SAFETY: By the contract.
        let this = unsafe { &*kernel::container_of!(work, Self, work) };
        if this.settle(&mut this.state.lock()) {
            this.look_again();
        }
    }
}

#[pinned_drop]
impl PinnedDrop for Switch {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant the work is set up. This copes with one that queues itself.
        unsafe { kernel::bindings::cancel_delayed_work_sync(self.work.get()) };
    }
}

/// The handler that a [`Switch`] turns on. A module can have one. Dropping it lets it linger first.
///
/// # Invariants
///
/// [`HANDLER`] points to the `T` in `_handler`.
pub(crate) struct Registration<T: Handler> {
    switch: Arc<Switch>,
    _handler: Arc<T>,
}

impl<T: Handler> Registration<T> {
    pub(crate) fn new(switch: Arc<Switch>, handler: Arc<T>) -> Result<Self> {
        let data = Arc::as_ptr(&handler).cast_mut().cast();
        HANDLER
            .cmpxchg(ptr::null_mut(), data, Full)
            .map_err(|_| EBUSY)?;
        switch.state.lock().callback = Some(Self::handle);
        // INVARIANT: Just set.
        Ok(Self {
            switch,
            _handler: handler,
        })
    }

    /// # Safety
    ///
    /// Only the kernel's NMI code may call this, while a `Self` lives.
    unsafe extern "C" fn handle(_kind: c_uint, regs: *mut bindings::pt_regs) -> c_int {
        // SAFETY: By the invariant `HANDLER` is a live `T`, and has been since before the action
        // was registered. An NMI has interrupts off and valid registers, over which `Regs` is
        // transparent.
        let (handler, cpu, regs) = unsafe {
            (
                &*HANDLER.as_ptr().read_volatile().cast::<T>(),
                ThisCpu::assume(),
                &*regs.cast(),
            )
        };
        handler.handle(&cpu, regs) as c_int
    }
}

impl<T: Handler> Drop for Registration<T> {
    fn drop(&mut self) {
        let mut state = self.switch.state.lock();
        state.callback = None;
        state.idle_since.get_or_insert_with(Instant::now);
        while self.switch.settle(&mut state) {
            fsleep(self.switch.linger);
        }
        HANDLER.store(ptr::null_mut(), Release);
    }
}
