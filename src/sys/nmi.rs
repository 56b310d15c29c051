// SPDX-License-Identifier: GPL-2.0

//! NMI handlers.

use super::{
    bindings,
    percpu::{PerCpu, ThisCpu},
    pt_regs::PtRegs,
};
use core::{ops::Deref, ptr};
use kernel::{
    error::to_result,
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Full},
        Mutex,
    },
    time::{delay::fsleep, Delta, Instant, Monotonic},
    types::Opaque,
};

/// Handles NMIs. It must not lock, allocate, print or panic.
pub(crate) trait Handler: Send + Sync + 'static {
    /// Returns how many causes it has found. The kernel reports an NMI for which nobody finds one.
    fn handle(&self, cpu: &ThisCpu, nmi: &Nmi) -> u32;

    /// Runs in an ordinary interrupt, after [`Nmi::request_follow_up`]. By then the current task's
    /// registers have been saved, and `entry` are those with which it entered the kernel.
    fn follow_up(&self, cpu: &ThisCpu, entry: &PtRegs);
}

/// The registers that an NMI has interrupted. Only [`Handler::handle`] is given one.
#[repr(transparent)]
pub(crate) struct Nmi(PtRegs);

impl Nmi {
    /// Has [`Handler::follow_up`] called on this CPU as soon as interrupts are on.
    pub(crate) fn request_follow_up(&self, cpu: &ThisCpu) {
        // SAFETY: The handler is running, so its registration is alive. That waits for the work
        // before it is freed.
        unsafe { bindings::irq_work_queue((*registered()).follow_ups.get(cpu).0.get()) };
    }
}

impl Deref for Nmi {
    type Target = PtRegs;

    fn deref(&self) -> &PtRegs {
        &self.0
    }
}

/// The kernel removes a handler by its name, so this must differ from every other.
const NAME: &CStr = c"rpmu";

/// The address of the one [`Registration`]'s [`Head`], or 0: the kernel passes a handler no data.
/// Linux 7.0 has no atomic pointers.
static REGISTERED: Atomic<usize> = Atomic::new(0);

fn registered() -> *const Head {
    // SAFETY: The pointer is to a static. `Atomic::load` would cost a call.
    unsafe { REGISTERED.as_ptr().read_volatile() as *const Head }
}

/// The part of a [`Registration`] that is the same for every handler.
struct Head {
    /// Each takes the address of the registration.
    handle: unsafe fn(*const Head, &Nmi) -> u32,
    follow_up: unsafe fn(*const Head),
    follow_ups: PerCpu<FollowUp>,
}

/// An `irq_work` that is set up to call [`follow_up`].
struct FollowUp(Opaque<bindings::irq_work>);

// SAFETY: Any CPU may queue an `irq_work`, or wait for it.
unsafe impl Sync for FollowUp {}

impl Default for FollowUp {
    fn default() -> Self {
        let work = Opaque::zeroed();
        // SAFETY: The work is writable, and may move until it is queued.
        unsafe { bindings::rpmu_init_irq_work(work.get(), Some(follow_up)) };
        Self(work)
    }
}

/// What the kernel calls. It prints this function's name when an NMI has taken long, so the
/// function is not generic, and its name is not mangled.
///
/// # Safety
///
/// Only the kernel's NMI code may call this, while a [`Registration`] lives.
#[no_mangle]
unsafe extern "C" fn rpmu_nmi_handler(_nmi_type: c_uint, regs: *mut bindings::pt_regs) -> c_int {
    let head = registered();
    // SAFETY: By the contract `head` is alive and this is an NMI. `Nmi` is transparent.
    unsafe { ((*head).handle)(head, &*regs.cast()) as c_int }
}

/// # Safety
///
/// Only the `irq_work` of a live [`Registration`] may call this.
unsafe extern "C" fn follow_up(_work: *mut bindings::irq_work) {
    let head = registered();
    // SAFETY: By the contract `head` is alive, and this is a hard interrupt.
    unsafe { ((*head).follow_up)(head) }
}

#[derive(Default)]
struct State {
    is_on: bool,
    /// Since when the handler has not been needed.
    idle_since: Option<Instant<Monotonic>>,
}

/// A handler that is in front of the kernel's own for as long as it is needed, and a little longer.
/// A module can have one.
///
/// # Invariants
///
/// - `action` is registered just while `state.is_on`.
/// - [`REGISTERED`] points to `self` from before that first happens until it is dropped.
/// - `work` is set up to call [`Self::expire`].
#[pin_data(PinnedDrop)]
#[repr(C)]
pub(crate) struct Registration<T: Handler> {
    /// First, so that a pointer to it is a pointer to the whole.
    head: Head,
    #[pin]
    handler: T,
    linger: Delta,
    #[pin]
    state: Mutex<State>,
    #[pin]
    action: Opaque<bindings::nmiaction>,
    #[pin]
    work: Opaque<kernel::bindings::delayed_work>,
}

// SAFETY: Any thread may unregister the action and cancel the work, and `T` is `Send`.
unsafe impl<T: Handler> Send for Registration<T> {}
// SAFETY: `action` is changed only under the lock, the workqueue code locks `work`, and `T` is
// `Sync`.
unsafe impl<T: Handler> Sync for Registration<T> {}

impl<T: Handler> Registration<T> {
    /// The handler is off to begin with. Once it is no longer needed, it stays on for `linger`.
    pub(crate) fn new(handler: impl PinInit<T>, linger: Delta) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            head: Head {
                handle: Self::handle,
                follow_up: Self::follow_up,
                follow_ups: PerCpu::new()?,
            },
            handler <- handler,
            linger,
            state <- new_mutex!(State::default()),
            action: Opaque::zeroed(),
            // SAFETY: `work` is writable and pinned.
            work <- Opaque::ffi_init(|work: *mut kernel::bindings::delayed_work| unsafe {
                bindings::rpmu_init_delayed_work(work.cast(), Some(Self::expire))
            }),
        })
    }

    fn address(&self) -> usize {
        ptr::from_ref(self) as usize
    }

    /// Has the kernel call the handler. Fails with `EBUSY` if the module has another.
    pub(crate) fn turn_on(&self) -> Result {
        let mut state = self.state.lock();
        if !state.is_on {
            let taken = REGISTERED.cmpxchg(0, self.address(), Full);
            if taken.is_err_and(|other| other != self.address()) {
                return Err(EBUSY);
            }
            let action = self.action.get();
            // SAFETY: By the invariant `action` is not registered. It is pinned, and `drop`
            // unregisters it.
            to_result(unsafe {
                let list = &raw mut (*action).list;
                action.write(bindings::nmiaction {
                    list: bindings::list_head {
                        next: list,
                        prev: list,
                    },
                    handler: Some(rpmu_nmi_handler),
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
    pub(crate) fn turn_off_later(&self) {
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

    /// # Safety
    ///
    /// `this` must point to a live `Self`, and interrupts must be off.
    unsafe fn handle(this: *const Head, nmi: &Nmi) -> u32 {
        // SAFETY: By the contract.
        let (this, cpu) = unsafe { (&*this.cast::<Self>(), ThisCpu::assume()) };
        this.handler.handle(&cpu, nmi)
    }

    /// # Safety
    ///
    /// As for [`Self::handle`].
    unsafe fn follow_up(this: *const Head) {
        // SAFETY: By the contract.
        let (this, cpu) = unsafe { (&*this.cast::<Self>(), ThisCpu::assume()) };
        this.handler.follow_up(&cpu, PtRegs::of_current_task(&cpu));
    }
}

impl<T: Handler> Deref for Registration<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.handler
    }
}

#[pinned_drop]
impl<T: Handler> PinnedDrop for Registration<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant the work is set up. This copes with one that queues itself.
        unsafe { kernel::bindings::cancel_delayed_work_sync(self.work.get()) };
        let mut state = self.state.lock();
        state.idle_since.get_or_insert_with(Instant::now);
        while self.settle(&mut state) {
            fsleep(self.linger);
        }
        for work in self.head.follow_ups.iter() {
            // SAFETY: The work is set up.
            unsafe { bindings::irq_work_sync(work.0.get()) };
        }
        // This fails if the handler has never been on.
        let _ = REGISTERED.cmpxchg(self.address(), 0, Full);
    }
}
