// SPDX-License-Identifier: GPL-2.0

//! A virtual machine whose every instruction is known.

use super::{model, os};
use crate::harness::require;
use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::{Kvm, VcpuExit, VcpuFd};
use rpmu_control::{Health, Op};
use std::fs::exists;

/// In real mode: `1: dec ecx; jnz 1b; hlt`.
const CODE: [u8; 5] = [0x66, 0x49, 0x75, 0xfc, 0xf4];

#[repr(align(4096))]
struct Page([u8; 4096]);

/// Loads `kvm_amd`, which turns SVM on, until the result is dropped.
pub fn load() -> os::Undo {
    require(!exists("/dev/kvm").unwrap(), "KVM unloaded");
    require(
        os::has_cpu_flag("svm") && os::has_module("kvm-amd"),
        "kvm_amd",
    );
    let _probing = model::is_present().then(|| model::with(Op::SetHealth, Health::Probed as u64));
    os::run_expedited(&["modprobe", "kvm_amd"]);
    os::Undo::new(|| os::run_expedited(&["modprobe", "-r", "kvm_amd"]))
}

pub struct Guest {
    cpu: VcpuFd,
    _memory: Box<Page>,
}

impl Guest {
    pub fn new() -> Self {
        let mut memory = Box::new(Page([0; 4096]));
        memory.0[..CODE.len()].copy_from_slice(&CODE);
        let machine = Kvm::new().unwrap().create_vm().unwrap();
        let region = kvm_userspace_memory_region {
            memory_size: size_of::<Page>() as u64,
            userspace_addr: memory.0.as_mut_ptr() as u64,
            ..Default::default()
        };
        // SAFETY: The page outlives the guest's one CPU.
        unsafe { machine.set_user_memory_region(region) }.unwrap();
        let cpu = machine.create_vcpu(0).unwrap();
        let mut segments = cpu.get_sregs().unwrap();
        (segments.cs.base, segments.cs.selector) = (0, 0);
        cpu.set_sregs(&segments).unwrap();
        Self {
            cpu,
            _memory: memory,
        }
    }

    /// Runs this many instructions and one more.
    pub fn spin(&mut self, instructions: u64) {
        let mut registers = self.cpu.get_regs().unwrap();
        (registers.rip, registers.rcx) = (0, instructions / 2);
        self.cpu.set_regs(&registers).unwrap();
        let exit = self.cpu.run().unwrap();
        assert!(matches!(exit, VcpuExit::Hlt), "{exit:?}");
    }
}
