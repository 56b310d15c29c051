// SPDX-License-Identifier: GPL-2.0

//! CPU hotplug.

use core::mem::transmute;
use kernel::{bindings, cpu::CpuId, error::to_result, prelude::*, sync::Arc, types::Opaque};

/// Is told of CPUs that come and go, one at a time, in a thread that is bound to that CPU and may
/// sleep.
pub(crate) trait Handler: Send + Sync + 'static {
    /// The CPU has come online.
    fn online(&self, cpu: CpuId);
    /// The CPU is going offline, but still counts as online.
    fn offline(&self, _cpu: CpuId) {}
}

/// A dynamic hotplug state with one instance.
///
/// # Invariants
///
/// `state` is set up, and `node` is its instance.
#[pin_data(PinnedDrop)]
pub(crate) struct Registration<T: Handler> {
    handler: Arc<T>,
    state: State,
    #[pin]
    node: Opaque<bindings::hlist_node>,
}

// SAFETY: Any thread may unregister.
unsafe impl<T: Handler> Send for Registration<T> {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl<T: Handler> Sync for Registration<T> {}

/// # Invariants
///
/// The number is that of a state that this owns.
struct State(bindings::cpuhp_state);

impl Drop for State {
    fn drop(&mut self) {
        // SAFETY: By the invariant the state is ours.
        unsafe { bindings::__cpuhp_remove_state(self.0, false) };
    }
}

impl<T: Handler> Registration<T> {
    /// Tells `handler` of the CPUs that are online already, too.
    pub(crate) fn new(name: &'static CStr, handler: Arc<T>) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            handler,
            state: Self::set_up(name)?,
            node <- Opaque::try_ffi_init(|node: *mut bindings::hlist_node| {
                // SAFETY: The state takes instances, `node` is pinned, and `handler` is in place.
                to_result(unsafe { bindings::__cpuhp_state_add_instance(state.0, node, true) })
            }),
        })
    }

    fn set_up(name: &'static CStr) -> Result<State> {
        type Multi = unsafe extern "C" fn(c_uint, *mut bindings::hlist_node) -> c_int;
        type Single = unsafe extern "C" fn(c_uint) -> c_int;

        // SAFETY: The name is static. A state with instances takes its callbacks in the guise of a
        // `Single`, but calls them as a `Multi`.
        let state = unsafe {
            bindings::__cpuhp_setup_state(
                bindings::cpuhp_state_CPUHP_AP_ONLINE_DYN,
                name.as_char_ptr(),
                false,
                Some(transmute::<Multi, Single>(Self::notify::<true>)),
                Some(transmute::<Multi, Single>(Self::notify::<false>)),
                true,
            )
        };
        // INVARIANT: A result that is not negative is the new state.
        to_result(state).map(|()| State(state))
    }

    /// # Safety
    ///
    /// `cpu` must be a CPU's number, and `node` that of a registered `Self`.
    unsafe extern "C" fn notify<const ONLINE: bool>(
        cpu: c_uint,
        node: *mut bindings::hlist_node,
    ) -> c_int {
        // SAFETY: By the contract; removing the instance waits for this call.
        let (handler, cpu) = unsafe {
            let this = kernel::container_of!(Opaque::cast_from(node), Self, node);
            (&(*this).handler, CpuId::from_u32_unchecked(cpu))
        };
        match ONLINE {
            true => handler.online(cpu),
            false => handler.offline(cpu),
        }
        0
    }
}

#[pinned_drop]
impl<T: Handler> PinnedDrop for Registration<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant `node` is an instance of `state`.
        unsafe { bindings::__cpuhp_state_remove_instance(self.state.0, self.node.get(), false) };
    }
}
