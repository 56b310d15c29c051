// SPDX-License-Identifier: GPL-2.0

//! What an instruction means to the model.

use crate::activity::{Activity, Mode};
use crate::stream::BranchKind;
use iced_x86::{
    Decoder, FlowControl, Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic,
    OpAccess, OpKind, Register,
};

const FIXMAP: std::ops::Range<u64> = 0xffff_ffff_ff40_0000..0xffff_ffff_ff80_0000;

/// An instruction that the model may have to carry out in the emulator's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hook {
    /// `cpuid`
    Cpuid,
    /// `rdmsr`
    Rdmsr,
    /// `wrmsr`
    Wrmsr,
    /// `rdpmc`
    Rdpmc,
    /// `rdtsc` in user mode.
    Rdtsc,
    /// `hlt`
    Halt,
    /// `pause` in kernel mode.
    Pause,
    /// `vmrun`
    Vmrun,
    /// `int3` in kernel mode.
    Breakpoint,
    /// A move to or from `displacement` plus general register `base`, in the range where Linux maps the
    /// local APIC.
    Apic {
        /// The register that holds the offset.
        base: usize,
        /// Where the APIC would be.
        displacement: u64,
        /// The register that is loaded or stored.
        data: usize,
        /// Whether it is stored.
        write: bool,
    },
    /// `in` or `out` at the port in `dx`.
    Port(Transfer),
}

/// A plain move between memory and a general register, which is how Linux reaches a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// Into the general register with this number, as instructions encode it.
    Load(usize),
    /// From a register or an immediate.
    Store,
}

impl Move {
    fn of(insn: &Instruction) -> Option<Self> {
        let is_plain = matches!(insn.mnemonic(), Mnemonic::Mov | Mnemonic::Movzx)
            && insn.memory_base().is_gpr64()
            && insn.memory_base() != Register::RSP
            && insn.segment_prefix() == Register::None;
        match (insn.op0_kind(), insn.op1_kind()) {
            (OpKind::Memory, _) if is_plain => Some(Self::Store),
            (_, OpKind::Memory) if is_plain && insn.op0_register().is_gpr() => {
                Some(Self::Load(insn.op0_register().full_register().number()))
            }
            _ => None,
        }
    }

    /// Whether some of these bytes, up to their end, could be a load.
    pub fn may_end(bytes: [u8; 8]) -> bool {
        (0..bytes.len() - 1).any(|start| {
            let insn = Decoder::new(64, &bytes[start..], 0).decode();
            start + insn.len() == bytes.len() && matches!(Self::of(&insn), Some(Self::Load(_)))
        })
    }
}

/// A move to or from the accumulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transfer {
    /// 1, 2 or 4.
    pub bytes: u8,
    /// From the accumulator to the device.
    pub write: bool,
}

/// One instruction, decoded.
#[derive(Debug, PartialEq, Eq)]
pub struct Decoded {
    /// What it adds to the counts.
    pub activity: Activity,
    /// Whether the instructions after it might not run.
    pub may_leave: bool,
    /// Whether the model must see it before it runs.
    pub hook: Option<Hook>,
    /// In kernel mode, whether it may reach a device.
    pub moves: Option<Move>,
    /// In user mode, whether it is a non-temporal load or store, which no cache keeps from memory.
    pub streams: bool,
    /// What it is, if it is a branch. An instruction that only raises an exception is none.
    pub branch: Option<BranchKind>,
    /// Whether it is a `cmp` or a `test`, which a conditional jump can be fused with.
    pub compares: bool,
    /// Whether it is `rdtsc` or `rdtscp`.
    pub reads_tsc: bool,
}

/// Decodes instructions.
pub struct Classifier(InstructionInfoFactory);

impl Default for Classifier {
    fn default() -> Self {
        Self(InstructionInfoFactory::new())
    }
}

impl Classifier {
    /// Decodes `bytes`, which hold exactly one instruction.
    pub fn decode(&mut self, bytes: &[u8], mode: Mode) -> Decoded {
        let mut decoded = Decoded {
            activity: Activity {
                instructions: 1,
                ..Activity::default()
            },
            may_leave: true,
            hook: None,
            moves: None,
            streams: false,
            branch: None,
            compares: false,
            reads_tsc: false,
        };
        let insn = Decoder::new(64, bytes, 0).decode();
        // QEMU has translated an `int3`, and Linux has patched a longer instruction in since.
        if mode == Mode::Kernel && matches!(bytes, [0x0f | 0x2e | 0x66 | 0xe8 | 0xe9 | 0xeb]) {
            decoded.hook = Some(Hook::Breakpoint);
        }
        // Not 64-bit code.
        if insn.is_invalid() || insn.len() != bytes.len() {
            return decoded;
        }

        let info = self
            .0
            .info_options(&insn, InstructionInfoOptions::NO_REGISTER_USAGE);
        for access in info.used_memory().iter().map(|memory| memory.access()) {
            use OpAccess::*;
            decoded.activity.loads |= u64::from(matches!(
                access,
                Read | CondRead | ReadWrite | ReadCondWrite
            ));
            decoded.activity.stores |= u64::from(matches!(
                access,
                Write | CondWrite | ReadWrite | ReadCondWrite
            ));
        }
        decoded.activity.branches = u64::from(insn.flow_control() != FlowControl::Next);
        decoded.activity.conditional =
            u64::from(insn.flow_control() == FlowControl::ConditionalBranch);
        decoded.branch = branch_kind(&insn);
        decoded.compares = matches!(insn.mnemonic(), Mnemonic::Cmp | Mnemonic::Test);
        decoded.reads_tsc = matches!(insn.mnemonic(), Mnemonic::Rdtsc | Mnemonic::Rdtscp);
        decoded.hook = hook(&insn, mode);
        decoded.moves = Move::of(&insn).filter(|_| mode == Mode::Kernel);
        decoded.streams = mode == Mode::User && is_non_temporal(insn.mnemonic());
        decoded.may_leave = decoded.hook.is_some()
            || decoded.activity.synthetic_cycles() > 1
            || insn.is_privileged()
            || matches!(
                insn.mnemonic(),
                Mnemonic::Div | Mnemonic::Idiv | Mnemonic::Pause
            );
        decoded
    }

    /// The address that the instruction in `bytes` reads or writes, if it is at `address`.
    /// `register` gives a general register by its number, and the bases of FS and GS as 16 and 17.
    pub fn data_address(
        &mut self,
        (bytes, address): (&[u8], u64),
        store: bool,
        register: impl Fn(usize) -> u64,
    ) -> Option<u64> {
        let insn = Decoder::with_ip(64, bytes, address, 0).decode();
        let is_wanted = |access| match access {
            OpAccess::Read | OpAccess::CondRead => !store,
            OpAccess::Write | OpAccess::CondWrite => store,
            _ => true,
        };
        let mut accesses = self.0.info(&insn).used_memory().iter();
        let memory = accesses.find(|memory| is_wanted(memory.access()))?;
        memory.virtual_address(0, |own, _, _| match own {
            Register::FS => Some(register(16)),
            Register::GS => Some(register(17)),
            _ if own.is_segment_register() => Some(0),
            _ => own.is_gpr().then(|| register(own.full_register().number())),
        })
    }
}

fn branch_kind(insn: &Instruction) -> Option<BranchKind> {
    use BranchKind::*;
    Some(match insn.flow_control() {
        FlowControl::ConditionalBranch => Conditional,
        _ if insn.is_jmp_short_or_near() => Jump,
        _ if insn.is_jmp_near_indirect() => IndirectJump,
        _ if insn.is_call_near() => Call,
        _ if insn.is_call_near_indirect() => IndirectCall,
        _ if insn.mnemonic() == Mnemonic::Ret => Return,
        FlowControl::Next | FlowControl::Interrupt | FlowControl::Exception => return None,
        _ => Far,
    })
}

fn is_non_temporal(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(
        mnemonic,
        Movnti
            | Movntdq
            | Movntps
            | Movntpd
            | Vmovntdq
            | Vmovntps
            | Vmovntpd
            | Movntdqa
            | Vmovntdqa
    )
}

fn hook(insn: &Instruction, mode: Mode) -> Option<Hook> {
    let accumulator = |operand: u32, write: bool| {
        let register = insn.op_register(operand);
        (insn.op_kind(operand) == OpKind::Register
            && matches!(register, Register::AL | Register::AX | Register::EAX))
        .then(|| Transfer {
            bytes: register.size() as u8,
            write,
        })
    };
    let is_dx = |operand| insn.op_register(operand) == Register::DX;

    match (insn.mnemonic(), mode) {
        (Mnemonic::Cpuid, _) => Some(Hook::Cpuid),
        (Mnemonic::Rdpmc, _) => Some(Hook::Rdpmc),
        (Mnemonic::Rdtsc, Mode::User) => Some(Hook::Rdtsc),
        (_, Mode::User) => None,
        (Mnemonic::Rdmsr, _) => Some(Hook::Rdmsr),
        (Mnemonic::Wrmsr, _) => Some(Hook::Wrmsr),
        (Mnemonic::Hlt, _) => Some(Hook::Halt),
        (Mnemonic::Pause, _) => Some(Hook::Pause),
        (Mnemonic::Vmrun, _) => Some(Hook::Vmrun),
        (Mnemonic::Int3, _) => Some(Hook::Breakpoint),
        (Mnemonic::In, _) if is_dx(1) => accumulator(0, false).map(Hook::Port),
        (Mnemonic::Out, _) if is_dx(0) => accumulator(1, true).map(Hook::Port),
        (Mnemonic::Mov, _)
            if insn.memory_base().is_gpr64() && FIXMAP.contains(&insn.memory_displacement64()) =>
        {
            let write = insn.op0_kind() == OpKind::Memory;
            Some(Hook::Apic {
                base: insn.memory_base().number(),
                displacement: insn.memory_displacement64(),
                data: insn.op_register(write.into()).full_register().number(),
                write,
            })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8], mode: Mode) -> Decoded {
        Classifier::default().decode(bytes, mode)
    }

    #[test]
    fn counts_branches_loads_and_stores() {
        for (bytes, expected) in [
            (&[0x48, 0xff, 0xc9][..], (0, 0, 0)), // dec rcx
            (&[0x48, 0x8d, 0x03], (0, 0, 0)),     // lea rax, [rbx]
            (&[0x0f, 0x1f, 0x00], (0, 0, 0)),     // nop [rax]
            (&[0x75, 0xfb], (1, 0, 0)),           // jnz
            (&[0x48, 0x8b, 0x03], (0, 1, 0)),     // mov rax, [rbx]
            (&[0x48, 0x01, 0x03], (0, 1, 1)),     // add [rbx], rax
            (&[0xff, 0x13], (1, 1, 1)),           // call [rbx]
            (&[0xc3], (1, 1, 0)),                 // ret
        ] {
            let Decoded {
                activity: a,
                may_leave,
                ..
            } = decode(bytes, Mode::User);
            assert_eq!((a.branches, a.loads, a.stores), expected, "{bytes:x?}");
            assert_eq!(may_leave, expected != (0, 0, 0), "{bytes:x?}");
        }
    }

    #[test]
    fn only_a_jump_with_a_condition_is_conditional() {
        for (bytes, expected) in [
            (&[0x75, 0xfb][..], 1),   // jnz
            (&[0xe2, 0xfe], 1),       // loop
            (&[0xeb, 0xfe], 0),       // jmp
            (&[0x0f, 0x44, 0xc3], 0), // cmove eax, ebx
            (&[0xf3, 0xa4], 0),       // rep movsb
        ] {
            let activity = decode(bytes, Mode::User).activity;
            assert_eq!(activity.conditional, expected, "{bytes:x?}");
        }
    }

    #[test]
    fn finds_the_address_of_an_access() {
        let address = |bytes: &[u8], store| {
            Classifier::default().data_address((bytes, 0x1000), store, |n| 0x100 * n as u64)
        };
        assert_eq!(address(&[0x48, 0x8b, 0x44, 0x8b, 0x08], false), Some(0x708)); // [rbx + 4 * rcx + 8]
        assert_eq!(address(&[0x8b, 0x05, 0x10, 0, 0, 0], false), Some(0x1016)); // [rip + 16]
        assert_eq!(address(&[0xff, 0x13], true), Some(0x3f8)); // call [rbx]
        assert_eq!(address(&[0x89, 0xd8], false), None); // mov eax, ebx
    }

    #[test]
    fn sees_wrmsr_behind_a_prefix_but_not_in_user_mode() {
        assert_eq!(
            decode(&[0x3e, 0x0f, 0x30], Mode::Kernel).hook,
            Some(Hook::Wrmsr)
        );
        assert_eq!(decode(&[0x0f, 0x30], Mode::User).hook, None);
    }

    #[test]
    fn sees_the_kernels_breakpoints_but_not_a_debuggers() {
        assert_eq!(decode(&[0xcc], Mode::Kernel).hook, Some(Hook::Breakpoint));
        assert_eq!(decode(&[0xcc], Mode::User).hook, None);
    }

    #[test]
    fn the_first_byte_alone_of_a_nop_or_a_jump_was_a_breakpoint() {
        for byte in [0x0f, 0x66, 0xe9, 0xeb] {
            assert_eq!(decode(&[byte], Mode::Kernel).hook, Some(Hook::Breakpoint));
        }
        assert_eq!(decode(&[0x66, 0x90], Mode::Kernel).hook, None);
    }

    #[test]
    fn sees_the_moves_that_may_reach_a_device() {
        for (bytes, expected) in [
            (&[0x41, 0x8b, 0x45, 0x00][..], Some(Move::Load(0))), // mov eax, [r13]
            (&[0x4c, 0x8b, 0x24, 0x03], Some(Move::Load(12))),    // mov r12, [rbx + rax]
            (&[0x89, 0x53, 0x04], Some(Move::Store)),             // mov [rbx + 4], edx
            (&[0x8b, 0x04, 0x24], None),                          // mov eax, [rsp]
            (&[0x89, 0xd8], None),                                // mov eax, ebx
        ] {
            assert_eq!(decode(bytes, Mode::Kernel).moves, expected);
            let mut end = [0x90; 8];
            end[8 - bytes.len()..].copy_from_slice(bytes);
            assert_eq!(Move::may_end(end), matches!(expected, Some(Move::Load(_))));
        }
    }

    #[test]
    fn sees_configuration_space_and_apic_accesses() {
        let hook = |bytes: &[u8]| decode(bytes, Mode::Kernel).hook;
        let transfer = |bytes, write| Transfer { bytes, write };
        assert_eq!(hook(&[0xef]), Some(Hook::Port(transfer(4, true))));
        assert_eq!(hook(&[0x66, 0xed]), Some(Hook::Port(transfer(2, false))));
        let apic = Hook::Apic {
            base: 7,
            displacement: 0xffff_ffff_ff5f_d000,
            data: 6,
            write: true,
        };
        assert_eq!(hook(&[0x89, 0xb7, 0x00, 0xd0, 0x5f, 0xff]), Some(apic));
    }
}
