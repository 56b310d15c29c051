// SPDX-License-Identifier: GPL-2.0

//! A virtual machine whose every instruction is known.

use super::{chip::Chip, model, os};
use crate::harness::require;
use kvm_bindings::{kvm_regs, kvm_userspace_memory_region, KVM_MAX_CPUID_ENTRIES};
use kvm_ioctls::{Kvm, VcpuExit, VcpuFd};
use rpmu_control::{Health, Op};
use std::fs::{exists, File};
use std::os::unix::fs::FileExt;

/// In 16-bit user mode: `1: dec ecx; jnz 1b; out 0, al`.
const CODE: [u8; 6] = [0x66, 0x49, 0x75, 0xfc, 0xe6, 0];

/// The same in real mode, between enabling AMD's first counter for instructions and reading that. It needs `ebx` for
/// its count: `wrmsr; 1: dec ebx; jnz 1b; mov cl, 4; rdmsr; hlt`.
const COUNTING_CODE: [u8; 11] = [
    0x0f, 0x30, 0x66, 0x4b, 0x75, 0xfc, 0xb1, 0x04, 0x0f, 0x32, 0xf4,
];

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
        memory.0[CODE.len()..][..COUNTING_CODE.len()].copy_from_slice(&COUNTING_CODE);
        let kvm = Kvm::new().unwrap();
        let machine = kvm.create_vm().unwrap();
        let region = kvm_userspace_memory_region {
            memory_size: size_of::<Page>() as u64,
            userspace_addr: memory.0.as_mut_ptr() as u64,
            ..Default::default()
        };
        // SAFETY: The page outlives the guest's one CPU.
        unsafe { machine.set_user_memory_region(region) }.unwrap();
        let cpu = machine.create_vcpu(0).unwrap();
        cpu.set_cpuid2(&kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES).unwrap())
            .unwrap();
        Self {
            cpu,
            _memory: memory,
        }
    }

    /// At a privilege `level` of 0 or 3.
    fn run(&mut self, level: u8, prepare: impl FnOnce(&mut kvm_regs)) {
        const PROTECTED: u64 = 1;
        const MAY_USE_PORTS: u64 = 0x3002;
        let mut segments = self.cpu.get_sregs().unwrap();
        for segment in [&mut segments.cs, &mut segments.ss] {
            (segment.base, segment.selector, segment.dpl) = (0, level.into(), level);
        }
        segments.cr0 = (segments.cr0 & !PROTECTED) | u64::from(level != 0);
        self.cpu.set_sregs(&segments).unwrap();
        let mut registers = self.cpu.get_regs().unwrap();
        registers.rflags = MAY_USE_PORTS;
        prepare(&mut registers);
        self.cpu.set_regs(&registers).unwrap();
        let exit = self.cpu.run().unwrap();
        assert!(
            matches!(exit, VcpuExit::Hlt | VcpuExit::IoOut(..)),
            "{exit:?}"
        );
    }

    /// Runs this many instructions and one more.
    pub fn spin(&mut self, instructions: u64) {
        self.run(3, |registers| {
            (registers.rip, registers.rcx) = (0, instructions / 2)
        });
    }

    /// Asserts that a new guest's own counter has this many instructions, after it has run them.
    #[track_caller]
    pub fn assert_counts(&mut self, instructions: u64) {
        const FIRST_SELECT: u64 = 0xc001_0000;
        const INSTRUCTIONS_IN_BOTH_MODES: u64 = 0x43_00c0;
        self.run(0, |registers| {
            (registers.rip, registers.rbx) = (CODE.len() as u64, instructions / 2);
            (registers.rcx, registers.rdx, registers.rax) =
                (FIRST_SELECT, 0, INSTRUCTIONS_IN_BOTH_MODES);
        });
        assert_near!(self.cpu.get_regs().unwrap().rax, instructions + 2, 2);
    }
}

/// The module of `tests/modules`, until this is dropped.
pub struct FakeKvm {
    parameter: File,
    _unload: os::Undo,
}

impl FakeKvm {
    /// No other task is to run between an entry and its exit, so this one gets priority.
    pub fn load() -> Self {
        require(
            Chip::this().intel && os::has_module("fake_kvm"),
            "an Intel CPU, and tests/modules",
        );
        os::run_expedited(&["modprobe", "fake_kvm"]);
        os::take_turns();
        Self {
            _unload: os::Undo::new(|| os::run_expedited(&["rmmod", "fake_kvm"])),
            parameter: File::create("/sys/module/fake_kvm/parameters/fire").unwrap(),
        }
    }

    pub fn fire(&self, tracepoint: &str) {
        self.parameter
            .write_all_at(tracepoint.as_bytes(), 0)
            .unwrap();
    }

    pub fn as_guest(&self, work: impl FnOnce()) {
        self.fire("entry");
        work();
        self.fire("exit");
    }
}
