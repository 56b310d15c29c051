// SPDX-License-Identifier: GPL-2.0

//! The kernel's numbering of packages, dies and NUMA nodes.

use super::{bindings, percpu::ThisCpu};
use kernel::cpu::CpuId;

/// A logical die: the numbers are dense, and the same as in sysfs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Die(pub(crate) u32);

/// A physical package, as its APIC IDs name it. The numbers may have gaps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Package(pub(crate) u8);

/// A NUMA node, as the kernel numbers it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct NumaNode(pub(super) i32);

/// The die of a CPU that is or has been online.
pub(crate) fn die_of(cpu: CpuId) -> Die {
    // SAFETY: A `CpuId` is in range.
    Die(unsafe { bindings::rpmu_topology_logical_die_id(cpu.into()) })
}

/// The logical package of a CPU that is or has been online.
pub(crate) fn package_of(cpu: CpuId) -> u32 {
    // SAFETY: A `CpuId` is in range.
    unsafe { bindings::rpmu_topology_logical_package_id(cpu.into()) }
}

/// This CPU's core, numbered densely over the machine, and whether it is the second of two threads.
pub(crate) fn core_and_thread(_cpu: &ThisCpu) -> (u32, bool) {
    // SAFETY: The caller cannot leave this CPU.
    unsafe {
        (
            bindings::rpmu_topology_this_core(),
            bindings::rpmu_topology_is_second_thread(),
        )
    }
}

/// How many dies the machine can have, online or not.
pub(crate) fn die_count() -> u32 {
    // SAFETY: No preconditions.
    unsafe {
        bindings::rpmu_topology_max_packages() * bindings::rpmu_topology_max_dies_per_package()
    }
}

/// The NUMA node of a CPU.
pub(crate) fn node_of(cpu: CpuId) -> NumaNode {
    // SAFETY: A `CpuId` is in range.
    NumaNode(unsafe { bindings::rpmu_cpu_to_node(cpu.into()) })
}

/// Whether a package has more than one die.
pub(crate) fn has_multi_die_packages() -> bool {
    // SAFETY: No preconditions.
    unsafe { bindings::rpmu_topology_max_dies_per_package() > 1 }
}

/// The logical number of a package, if the machine has it.
pub(crate) fn logical_package(package: Package) -> Option<u32> {
    // SAFETY: Any number may be asked about.
    unsafe { bindings::rpmu_topology_phys_to_logical_pkg(package.0.into()) }
        .try_into()
        .ok()
}
