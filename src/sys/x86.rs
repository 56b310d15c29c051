// SPDX-License-Identifier: GPL-2.0

//! Instructions and state of the CPU, other than MSRs.

use super::compat::bitfield;
use super::{bindings, local::Local, percpu::ThisCpu};
use core::{arch::asm, mem::offset_of};
use kernel::{fmt, static_assert};

/// The `eax`, `ebx`, `ecx` and `edx` of subleaf 0 of a CPUID leaf, or zeros if there is none.
pub(crate) fn cpuid(leaf: u32) -> [u32; 4] {
    cpuid_count(leaf, 0)
}

/// The same of any subleaf.
pub(crate) fn cpuid_count(leaf: u32, subleaf: u32) -> [u32; 4] {
    const EXTENDED: u32 = 0x8000_0000;

    // Newer compilers know that this is safe.
    #[allow(unused_unsafe)]
    // SAFETY: Every x86-64 CPU has the instruction.
    let read = |leaf, subleaf| unsafe { core::arch::x86_64::__cpuid_count(leaf, subleaf) };
    // Beyond its last leaf, an Intel CPU repeats that one.
    if leaf > read(leaf & EXTENDED, 0).eax {
        return [0; 4];
    }
    let result = read(leaf, subleaf);
    [result.eax, result.ebx, result.ecx, result.edx]
}

/// Runs `rdpmc` or `rdmsr`, and gives `$otherwise` in both halves if that faults.
macro_rules! read_register {
    ($instruction:literal, $operand:expr, $otherwise:expr) => {{
        type Entry = bindings::exception_table_entry;
        static_assert!(offset_of!(Entry, fixup) == 4 && offset_of!(Entry, data) == 8);

        let (operand, otherwise): (u32, u32) = ($operand, $otherwise);
        let (low, high): (u64, u64);
        // SAFETY: The instruction has no side effect, and the entry has a fault go on after it.
        unsafe {
            asm!(
                concat!("2: ", $instruction),
                "3:",
                ".pushsection __ex_table, \"aM\", @progbits, {size}",
                ".balign 4",
                ".long 2b - .",
                ".long 3b - .",
                ".long {fixup_type}",
                ".popsection",
                size = const size_of::<Entry>(),
                fixup_type = const bindings::EX_TYPE_DEFAULT,
                in("ecx") operand,
                inout("rax") u64::from(otherwise) => low,
                inout("rdx") u64::from(otherwise) => high,
                options(nostack),
            );
        }
        (high << 32) | low
    }};
}

/// Reads a performance counter, or gives 0 if there is no such counter.
///
/// The kernel's `rdpmc()` oopses on a counter that CPUID has promised but a hypervisor lacks.
#[inline]
pub(crate) fn rdpmc(_cpu: &ThisCpu, index: u32) -> u64 {
    read_register!("rdpmc", index, 0)
}

/// Reads an MSR, or gives all ones if there is none. The tracepoint `read_msr` does not see this.
#[inline]
pub(super) fn rdmsr_or_ones(_cpu: &ThisCpu, address: u32) -> u64 {
    read_register!("rdmsr", address, u32::MAX)
}

/// Has the local APIC deliver counter interrupts, as NMIs.
pub(crate) fn unmask_lvtpc(_cpu: &ThisCpu) {
    // SAFETY: The entry is not used for anything else.
    unsafe { bindings::rpmu_lvtpc_set_nmi() }
}

/// Whether the local APIC's entry for counter interrupts is masked.
pub(crate) fn is_lvtpc_masked(_cpu: &ThisCpu) -> bool {
    // SAFETY: Reading the entry has no side effect.
    unsafe { bindings::rpmu_lvtpc_is_masked() }
}

/// Whether that entry is set to deliver an NMI.
pub(crate) fn is_lvtpc_nmi(_cpu: &ThisCpu) -> bool {
    // SAFETY: Reading the entry has no side effect.
    unsafe { bindings::rpmu_lvtpc_is_nmi() }
}

/// Sets whether Intel's counters stand still in system management mode.
pub(crate) fn set_freeze_in_smm(_cpu: &ThisCpu, on: bool) {
    // SAFETY: This changes only that bit, and with interrupts off nobody changes another meanwhile.
    unsafe { bindings::rpmu_set_freeze_in_smm(on) }
}

/// An address of user mode has none of these bits, even with five levels of page tables.
pub(crate) const KERNEL_BITS: u64 = 0xff << 56;

/// Whether no user can have this linear address, even with five levels of page tables.
pub(crate) fn is_kernel_address(address: u64) -> bool {
    address & KERNEL_BITS != 0
}

/// The code at `address`, in the current task or the kernel, with zeros for what cannot be read.
/// May be called in an NMI.
pub(crate) fn read_code(_cpu: &ThisCpu, address: u64) -> [u8; 16] {
    let mut bytes = [0; 16];
    // SAFETY: `bytes` has that length, and the helper takes any address.
    unsafe { bindings::rpmu_read_code(bytes.as_mut_ptr().cast(), address as usize, bytes.len()) };
    bytes
}

/// Adds one to the PMI row of `/proc/interrupts`.
pub(crate) fn count_pmi(_cpu: &ThisCpu) {
    // SAFETY: The caller cannot leave this CPU.
    unsafe { bindings::rpmu_inc_perf_irq_stat() }
}

/// Whether `rdpmc` works in user mode, here and now.
pub(crate) fn user_rdpmc_enabled() -> bool {
    // SAFETY: No preconditions.
    unsafe { bindings::rpmu_cr4_pce() }
}

/// Whether a hypervisor in this kernel has turned VMX or SVM on.
pub(crate) fn virtualization_enabled() -> bool {
    // SAFETY: No preconditions.
    unsafe { bindings::rpmu_virtualization_enabled() }
}

/// Whether a core can have two threads online, now or later.
pub(crate) fn smt_possible() -> bool {
    // SAFETY: No preconditions.
    unsafe { bindings::rpmu_cpu_smt_possible() }
}

/// Whether one has now.
pub(crate) fn smt_active() -> bool {
    // SAFETY: No preconditions.
    unsafe { bindings::rpmu_cpu_smt_active() }
}

/// Nanoseconds for each tick of the TSC, times 2^32; 0 if the kernel does not know.
static TICK: Local<u64> = Local::new(0);

/// Makes [`clock`] cheaper.
pub(crate) fn set_up_clock() {
    // SAFETY: It is an integer, and any value will do.
    let kilohertz = unsafe { (&raw const bindings::tsc_khz).read_volatile() };
    TICK.set(
        (1_000_000u64 << 32)
            .checked_div(kilohertz.into())
            .unwrap_or(0),
    );
}

/// The time-stamp counter.
#[inline(always)]
pub(crate) fn tsc() -> u64 {
    // SAFETY: The kernel may always read it.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// Nanoseconds from a clock that an NMI handler may read. CPUs may disagree about it, and it may
/// jump either way in system sleep.
#[inline]
pub(crate) fn clock() -> u64 {
    // SAFETY: Neither has preconditions.
    unsafe {
        match TICK.get() {
            0 => bindings::sched_clock(),
            tick => ((u128::from(core::arch::x86_64::_rdtsc()) * u128::from(tick)) >> 32) as u64,
        }
    }
}

/// Who made a CPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum VendorId {
    /// `AuthenticAMD`
    Amd,
    /// `HygonGenuine`
    Hygon,
    /// `GenuineIntel`
    Intel,
    /// Anyone else.
    Other,
}

bitfield! {
    /// CPUID leaf 1, `eax`.
    struct Signature(u32) {
        27:20 extended_family;
        19:16 extended_model;
        11:8 family;
        7:4 model;
        3:0 stepping;
    }
}

/// Which CPU this is.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    /// Who made it.
    pub(crate) vendor: VendorId,
    /// With the extended family added.
    pub(crate) family: u32,
    /// With the extended model as its upper half.
    pub(crate) model: u32,
    /// The revision of that model.
    pub(crate) stepping: u32,
    /// Whether a hypervisor shows itself.
    pub(crate) is_virtual: bool,
}

impl Identity {
    /// Asks `cpuid` for leaves 0 and 1.
    pub(crate) fn read(cpuid: impl Fn(u32) -> [u32; 4]) -> Self {
        const HYPERVISOR: u32 = 1 << 31;

        let [_, ebx, ecx, edx] = cpuid(0);
        let vendor = match [ebx, edx, ecx].map(u32::to_le_bytes).as_flattened() {
            b"AuthenticAMD" => VendorId::Amd,
            b"HygonGenuine" => VendorId::Hygon,
            b"GenuineIntel" => VendorId::Intel,
            _ => VendorId::Other,
        };
        let [signature, _, features, _] = cpuid(1);
        let signature = Signature::from_raw(signature);
        Self {
            vendor,
            family: match signature.family().get() {
                0xf => 0xf + signature.extended_family().get(),
                family => family,
            },
            model: (signature.extended_model().get() << 4) | signature.model().get(),
            stepping: signature.stepping().get(),
            is_virtual: features & HYPERVISOR != 0,
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let vendor = match self.vendor {
            VendorId::Amd => "AMD",
            VendorId::Hygon => "Hygon",
            VendorId::Intel => "Intel",
            VendorId::Other => "CPU",
        };
        write!(
            out,
            "{vendor} family {:#x} model {:#x}",
            self.family, self.model
        )
    }
}
