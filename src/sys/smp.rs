// SPDX-License-Identifier: GPL-2.0

//! Running code on other CPUs. Whatever waits for them needs interrupts on.

use super::{bindings, compat, percpu::ThisCpu};
use core::ptr;
use kernel::{bindings as core_bindings, cpu::CpuId, error::to_result, prelude::*, types::Opaque};

/// Whether `cpu` is online at about this time.
pub(crate) fn is_online(cpu: CpuId) -> bool {
    // SAFETY: A `CpuId` is in range.
    unsafe { bindings::rpmu_cpu_online(cpu.into()) }
}

/// The CPUs that are online at about this time.
pub(crate) fn online_cpus() -> impl Iterator<Item = CpuId> {
    (0..kernel::cpu::nr_cpu_ids())
        .filter_map(CpuId::from_u32)
        .filter(|&cpu| is_online(cpu))
}

/// # Safety
///
/// Interrupts must be off, and `action` must point to an `F` that this CPU may call.
unsafe extern "C" fn call<F: Fn(&ThisCpu)>(action: *mut c_void) {
    // SAFETY: By the contract.
    unsafe { (*action.cast::<F>())(&ThisCpu::assume()) }
}

/// # Safety
///
/// `mask` must be readable.
unsafe fn on_each_of<F: Fn(&ThisCpu) + Sync>(mask: *const core_bindings::cpumask, action: F) {
    // SAFETY: A cross call has interrupts off, and `action` is `Sync` and outlives the wait.
    unsafe {
        core_bindings::on_each_cpu_cond_mask(
            None,
            Some(call::<F>),
            ptr::from_ref(&action).cast_mut().cast(),
            true,
            mask,
        );
    }
}

/// Runs `action` on every online CPU and waits. No CPU is in an NMI handler while it runs it.
pub(crate) fn on_each_cpu<F: Fn(&ThisCpu) + Sync>(action: F) {
    // SAFETY: The mask is a static.
    unsafe { on_each_of(&raw const core_bindings::__cpu_online_mask, action) }
}

/// The same, on those CPUs that are `wanted`.
pub(crate) fn on_some_cpus<W, F>(wanted: W, action: F)
where
    W: Fn(CpuId) -> bool,
    F: Fn(&ThisCpu) + Sync,
{
    /// # Safety
    ///
    /// `both` must point to those two, on the CPU that has made them.
    unsafe extern "C" fn ask<W: Fn(CpuId) -> bool, F>(cpu: c_int, both: *mut c_void) -> bool {
        // SAFETY: By the contract.
        CpuId::from_i32(cpu).is_some_and(unsafe { &(*both.cast::<Both<W, F>>()).wanted })
    }

    /// Each CPU sees only its first field.
    #[repr(C)]
    struct Both<W, F> {
        action: F,
        wanted: W,
    }

    let both = Both { action, wanted };
    // SAFETY: This CPU does the asking. A cross call has interrupts off, and `action` is `Sync` and
    // outlives the wait. The mask is a static.
    unsafe {
        core_bindings::on_each_cpu_cond_mask(
            Some(ask::<W, F>),
            Some(call::<F>),
            ptr::from_ref(&both).cast_mut().cast(),
            true,
            &raw const core_bindings::__cpu_online_mask,
        );
    }
}

/// Some CPUs, each of which enters and leaves by itself.
pub(crate) struct CpuSet(KBox<Opaque<core_bindings::cpumask>>);

// SAFETY: Its bits are changed atomically.
unsafe impl Sync for CpuSet {}

impl CpuSet {
    /// An empty one.
    pub(crate) fn new() -> Result<Self> {
        KBox::init(pin_init::init_zeroed::<Opaque<_>>(), GFP_KERNEL).map(Self)
    }

    /// Puts this CPU in, or takes it out. Does not sleep.
    pub(crate) fn set(&self, _cpu: &ThisCpu, is_in: bool) {
        // SAFETY: The mask has a bit for every CPU.
        unsafe { bindings::rpmu_cpumask_assign_this_cpu(self.0.get().cast(), is_in) }
    }

    /// As [`on_each_cpu`], for those in the set.
    pub(crate) fn on_each<F: Fn(&ThisCpu) + Sync>(&self, action: F) {
        // SAFETY: The mask is ours.
        unsafe { on_each_of(self.0.get(), action) }
    }
}

/// Runs `action` on `cpu` and waits. Fails with `ENXIO` if that is offline.
pub(crate) fn on_cpu<T: Send>(cpu: CpuId, action: impl Fn(&ThisCpu) -> T + Sync) -> Result<T> {
    /// # Safety
    ///
    /// It must be sound to call `action` on another CPU while this one waits.
    unsafe fn run<F: Fn(&ThisCpu)>(cpu: CpuId, action: F) -> Result {
        let data = ptr::from_ref(&action).cast_mut().cast();
        // SAFETY: A cross call has interrupts off, and `action` outlives the wait.
        to_result(unsafe {
            core_bindings::smp_call_function_single(cpu.into(), Some(call::<F>), data, compat::WAIT)
        })
    }

    let result = core::cell::Cell::new(None);
    // SAFETY: `action` is `Sync`, `T` is `Send`, and this CPU leaves the cell alone meanwhile.
    unsafe { run(cpu, |cpu| result.set(Some(action(cpu)))) }?;
    result.into_inner().ok_or(ENXIO)
}

/// Runs `action` here, with interrupts off.
pub(crate) fn on_this_cpu<T>(action: impl FnOnce(&ThisCpu) -> T) -> T {
    // SAFETY: Interrupts are off.
    compat::with_interrupts_off(|| action(&unsafe { ThisCpu::assume() }))
}
