// SPDX-License-Identifier: GPL-2.0

//! Probes on the tracepoints that tell what perf tells only the built-in driver: every task switch,
//! and every entry into a KVM guest.

use super::{bindings, percpu::ThisCpu, smp, task::Task};
use core::ptr;
use kernel::{
    error::to_result,
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc, Mutex,
    },
    types::Opaque,
};

/// Calls `visit` for each tracepoint of `module`, or of the kernel itself if that is null.
///
/// # Safety
///
/// `module` must be null or stay loaded.
unsafe fn for_each<F: FnMut(&[u8], *mut bindings::tracepoint)>(
    module: *mut bindings::module,
    mut visit: F,
) {
    /// # Safety
    ///
    /// `tracepoint` must be alive, and `visit` must point to an `F` that nothing else uses.
    unsafe extern "C" fn call<F: FnMut(&[u8], *mut bindings::tracepoint)>(
        tracepoint: *mut bindings::tracepoint,
        visit: *mut c_void,
    ) {
        // SAFETY: By the contract. Every tracepoint has a name.
        unsafe {
            let name = CStr::from_char_ptr((*tracepoint).name);
            (*visit.cast::<F>())(name.to_bytes(), tracepoint);
        }
    }

    let visit = (&raw mut visit).cast();
    // SAFETY: By the contract, and `visit` outlives the calls.
    unsafe {
        if module.is_null() {
            return bindings::for_each_kernel_tracepoint(Some(call::<F>), visit);
        }
        (0..)
            .map(|index| bindings::rpmu_module_tracepoint(module, index))
            .take_while(|tracepoint| !tracepoint.is_null())
            .for_each(|tracepoint| call::<F>(tracepoint, visit));
    }
}

/// Adds a probe to a tracepoint, or takes it off.
///
/// # Safety
///
/// `probe` must have the tracepoint's signature, and `data` must stay valid for it until it has
/// been taken off and no CPU runs it any more.
unsafe fn set_probe(
    tracepoint: *mut bindings::tracepoint,
    (probe, data): (*const (), *const ()),
    on: bool,
) -> Result {
    let (probe, data) = (probe.cast_mut().cast(), data.cast_mut().cast());
    // SAFETY: By the contract.
    to_result(unsafe {
        match on {
            true => bindings::tracepoint_probe_register(tracepoint, probe, data),
            false => bindings::tracepoint_probe_unregister(tracepoint, probe, data),
        }
    })
}

/// What the probes call. Nothing here may sleep.
pub(crate) trait Handler: Send + Sync + 'static {
    /// This CPU is about to switch tasks. perf has yet to take the old task's events off.
    fn switch_tasks(&self, cpu: &ThisCpu, old: &Task, new: &Task);

    /// This CPU is about to enter a guest, or has left one. It may be told of leaving without having
    /// entered.
    fn set_in_guest(&self, cpu: &ThisCpu, in_guest: bool);
}

/// Calls [`Handler::switch_tasks`] for as long as anyone needs it.
///
/// # Invariants
///
/// The probe is on just while `users` is not 0, and that changes to or from 0 under `lock`.
#[pin_data(PinnedDrop)]
pub(crate) struct TaskSwitches<T: Handler> {
    handler: Arc<T>,
    users: Atomic<u32>,
    #[pin]
    lock: Mutex<()>,
}

impl<T: Handler> TaskSwitches<T> {
    /// With no user yet.
    pub(crate) fn new(handler: Arc<T>) -> impl PinInit<Self> {
        pin_init!(Self {
            handler,
            users: Atomic::new(0),
            lock <- new_mutex!(()),
        })
    }

    /// # Safety
    ///
    /// Only `sched_switch` may call this, with a live `T`.
    unsafe extern "C" fn probe(
        handler: *mut c_void,
        _preempted: bool,
        old: *mut bindings::task_struct,
        new: *mut bindings::task_struct,
        _old_state: c_uint,
    ) {
        // SAFETY: By the contract. The scheduler has interrupts off, and both tasks are alive.
        unsafe {
            let (old, new) = (Task::from_raw(old), Task::from_raw(new));
            (*handler.cast::<T>()).switch_tasks(&ThisCpu::assume(), old, new);
        }
    }

    fn turn(&self, on: bool) -> Result {
        let probe = (Self::probe as *const (), Arc::as_ptr(&self.handler).cast());
        let mut result = Err(ENOENT);
        // SAFETY: The probe has that signature, and `drop` waits for it before the handler goes.
        unsafe {
            for_each(ptr::null_mut(), |name, tracepoint| {
                if name == b"sched_switch" {
                    result = set_probe(tracepoint, probe, on);
                }
            });
        }
        result
    }

    /// Adds a user if there is one already. Takes no lock.
    pub(crate) fn join(&self) -> bool {
        let mut seen = self.users.load(Relaxed);
        while seen != 0 {
            match self.users.cmpxchg(seen, seen.wrapping_add(1), Full) {
                Ok(_) => return true,
                Err(now) => seen = now,
            }
        }
        false
    }

    /// Adds a user. This may take the hotplug lock, as may the next.
    pub(crate) fn add(&self) -> Result {
        let _lock = self.lock.lock();
        if !self.join() {
            self.turn(true)?;
            self.users.add(1, Relaxed);
        }
        Ok(())
    }

    /// Undoes [`Self::add`] or [`Self::join`].
    pub(crate) fn remove(&self) {
        let _lock = self.lock.lock();
        if self.users.fetch_add(u32::MAX, Full) == 1 {
            // Taking a probe off cannot fail.
            let _ = self.turn(false);
        }
    }
}

#[pinned_drop]
impl<T: Handler> PinnedDrop for TaskSwitches<T> {
    fn drop(self: Pin<&mut Self>) {
        if self.users.load(Relaxed) != 0 {
            let _ = self.turn(false);
        }
        // SAFETY: No preconditions.
        unsafe { bindings::rpmu_tracepoint_synchronize_unregister() };
    }
}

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
