// SPDX-License-Identifier: GPL-2.0

//! How a test in the guest steers the hardware model.
//!
//! A request is a `cpuid` with [`LEAF`] in `eax`, an [`Op`] in `ecx` and its arguments `a`, `b`
//! and `c` in `rdx`, `rsi` and `rdi`. The model answers with [`ACCEPTED`] or [`REFUSED`] in `eax`
//! and the result in `rdx`. Silicon treats the leaf like any other that it does not have.

mod blocks;

pub use blocks::{counts_blocks, take_blocks, Block};

/// The private CPUID leaf.
pub const LEAF: u32 = 0x4d4f_444c;
/// The request was carried out.
pub const ACCEPTED: u32 = 0x4d4f_4b21;
/// The request makes no sense on this machine.
pub const REFUSED: u32 = 0x4d4e_4f21;

macro_rules! numbered {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $name {
            /// The inverse of `as u64`.
            pub fn from_number(number: u64) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|&value| value as u64 == number)
            }
        }
    };
}

numbered! {
    /// A request. Unless it names a CPU, it acts on the one that makes it.
    Op {
        /// Does nothing.
        Hello,
        /// How many instructions have run in user mode (`a` = 0) or kernel mode.
        TrueCount,
        /// Counts `a` more user-mode instructions, as if they had been executed. The interrupt of
        /// an overflow among them comes `b` instructions later.
        Retire,
        /// The machine-wide [`Tally`] `a`.
        Tally,
        /// How often MSR `a` has been read (`b` = 0) or written, machine-wide.
        MsrTally,
        /// The contents of PMU MSR `b` on CPU `a`. Not tallied.
        Peek,
        /// Writes `c` to PMU MSR `b` on CPU `a`, as firmware might. Not tallied.
        Poke,
        /// Sets the status bits `a` and, unless `b` is 0, raises the counter interrupt.
        SetStatus,
        /// Sets the status bits `a` and raises the interrupt just after the next status read.
        SetStatusAfterRead,
        /// Makes the status bits `a`, and no others, ignore their acknowledgement.
        StickStatus,
        /// From now on, the counter interrupt trails its overflow by `a` instructions.
        DelayInterrupt,
        /// Sends an NMI that does not come from the PMU.
        ForeignNmi,
        /// Gives the PMU of every CPU the [`Health`] `a`.
        SetHealth,
        /// Leaves every CPU with `a` general counters, at most as many as the machine file says.
        /// A hybrid refuses.
        SetCounters,
        /// Register `b` (0 to 3: eax, ebx, ecx, edx) of CPUID leaf `a` reads `c` from now on. The
        /// upper half of `a` is the subleaf. This acts on every CPU.
        SetCpuid,
        /// Undoes every change to CPUID and to the counters that there are.
        RestoreCpuid,
        /// Whether a program's own `rdtsc` reads the model's clock (`a` = 1) or the host's.
        ModelTsc,
        /// The frequency of the TSC (`a` = 0) or the core in MHz.
        Frequency,
        /// Whether traffic stands still (`a` = 1) or flows with the host's time.
        StopTraffic,
        /// Sends the traffic of `a` microseconds through every link and stack at once.
        AddTraffic,
        /// The same, just after the next read of the lower half of a counter in PCI space.
        AddTrafficBetweenHalves,
        /// The bytes per second of [`Flow`] `c` that leave socket `a` on link `b`.
        LinkRate,
        /// The bytes per second of [`Flow`] `c` through port `b` of the stack with root bus `a`,
        /// whose upper byte is the segment.
        PortRate,
        /// The dword of configuration space at `a`, as in the memory-mapped space, reads `b`.
        SetConfig,
        /// The function that `a` is in reads as all ones.
        LoseFunction,
        /// MSR `b` of socket `a` reads `c`.
        FixUncoreMsr,
        /// Writes `c` to MSR `b` of socket `a`, as another tool might.
        WriteUncoreMsr,
        /// Puts the uncore's registers and traffic back as they were at power-on.
        RestoreUncore,
        /// Counts just enough user-mode instructions for a sampling counter to overflow, if one is
        /// running, but leaves [`Later`] `a` until `b` more kernel instructions have run, or until
        /// the CPU halts. Does nothing while an earlier one is waiting.
        Overflow,
        /// The [`Trace`] `a`.
        Trace,
        /// All that any counter of any CPU has counted while it had the event code `a`, and
        /// `b` in that event's extra register. The metrics have perf's codes, from 0x8000.
        /// With `c`, only what it has lost of that as it wrote PEBS records.
        Counted,
        /// While `a` is 1, and the CPU does not halt, an xAPIC holds all interrupts but NMIs back.
        HoldInterrupts,
        /// While `a` is 1, the counter interrupt masks LVTPC on AMD too, as it did under KVM.
        MaskLvtpc,
        /// The CPU stands still for `a` milliseconds, as when a busy host deschedules it.
        Stall,
        /// Runs `a` instructions in system management mode.
        Smi,
        /// Runs `a` user-mode instructions in a transaction, which aborts unless `b` is 0.
        Transaction,
        /// Writes `a` to LVTPC, as KVM does round a guest that has the PMU. Not tallied.
        SetLvtpc,
        /// As [`Op::SetCpuid`], on this CPU alone.
        SetOwnCpuid,
        /// Powers a PMU of version `a` on, with the counters that have the status bits `b`. CPUID
        /// stays as it is.
        SetOwnCounters,
        /// The bytes per second of [`Flow`] `c` of channel `b` of socket `a`'s memory.
        MemoryRate,
        /// The [`Running`] `b` of the `a`th uncore counter that is enabled.
        UncoreRunning,
        /// Writes `c` to that register, as another tool might.
        MeddleWithRunning,
        /// The next PEBS record has the fault [`Spoil`] `a`.
        SpoilRecord,
        /// The instructions that all CPUs have run in the kernel. Of a CPU that has not halted since,
        /// the last few thousand may be missing.
        AllKernelInstructions,
        /// Counts just enough user-mode instructions for a sampling counter to overflow.
        OverflowNow,
        /// The quadword at the linear address `a`, whatever its protection, as Meltdown would give it.
        /// Refused if the current page tables lack it.
        ReadMapped,
        /// Writes up to `b` of the [`Block`]s that have run at the linear address `a`, has them count
        /// from 0 again, and returns how many they were. With `b` = 0, returns how many there can be.
        /// Refused unless the emulator counts blocks.
        TakeBlocks,
        /// Whether all events follow fixed rules (`a` = 1), or the caches and the branch predictor are
        /// simulated. Returns which it was.
        Synthetic,
    }
}

numbered! {
    /// What can be wrong with a PEBS record.
    Spoil {
        /// The buffer's index ends inside it.
        Short,
        /// It says that it has no size.
        Sizeless,
        /// Its size is less than its groups take.
        Torn,
        /// It has a group that nobody has asked for.
        Unknown,
        /// The buffer's index lies far outside the buffer.
        WildIndex,
        /// It names no counter.
        Nameless,
        /// It names the first four.
        Ambiguous,
    }
}

numbered! {
    /// A kind of traffic.
    Flow {
        /// A link's payload.
        Data,
        /// A link's headers and credits.
        NonData,
        /// A device reads memory.
        InboundRead,
        /// A device writes memory.
        InboundWrite,
        /// A CPU reads a device.
        OutboundRead,
        /// A CPU writes a device.
        OutboundWrite,
        /// Not bytes, but the ticks of a link's clock, or of a memory channel's fixed counter.
        Ticks,
        /// Those in which it sends on fewer lanes.
        L0pTicks,
        /// Those in which it is shut down.
        L1Ticks,
        /// Read from a memory channel.
        MemoryRead,
        /// Written to it.
        MemoryWrite,
        /// Not bytes, but the percentage of both that other sockets ask for.
        RemotePercent,
        /// What a memory channel could carry.
        Capacity,
        /// Read from a channel of HBM.
        HbmRead,
        /// Written to it.
        HbmWrite,
        /// Read from the memory behind a CXL port.
        CxlRead,
        /// Written to it.
        CxlWrite,
        /// Read from the Optane on a memory channel.
        OptaneRead,
        /// Written to it.
        OptaneWrite,
        /// Not bytes, but the nanoseconds that a core waits for its own socket's memory.
        LocalLatency,
        /// The same for another's.
        RemoteLatency,
        /// Not bytes, but the percentage of a socket's DMA that misses its cache.
        DmaMissPercent,
        /// Not bytes, but the slots that a link could fill.
        Slots,
        /// A device reads another.
        PeerRead,
        /// It writes another.
        PeerWrite,
        /// Another reads it.
        ReadByPeer,
        /// Another writes it.
        WrittenByPeer,
    }
}

numbered! {
    /// Something about an uncore counter that is enabled.
    Running {
        /// A number for its box. To be written, the box's control register.
        Box,
        /// Its number in the box, which is 16 for the fixed one. To be written, its count.
        Counter,
        /// Its select.
        Select,
        /// Its box's filter.
        Filter,
    }
}

numbered! {
    /// What [`Op::Overflow`] leaves until later.
    Later {
        /// The overflow and its interrupt.
        Both,
        /// The same, and further until it cannot fall between a counter's read and its reload. No
        /// real counter gains a period's worth there.
        BothOutsideReloads,
        /// The interrupt.
        Interrupt,
        /// A second interrupt for the one overflow.
        Echo,
    }
}

numbered! {
    /// Something about the last [`Op::Overflow`].
    Trace {
        /// 1 until what it has left for later has happened.
        Waiting,
        /// 1 if a counter has overflowed.
        Overflowed,
        /// The address at which the later NMI was taken, or 0.
        Address,
        /// How many kernel instructions had run by then.
        Instructions,
        /// How many other interrupts had come by then.
        Disturbances,
    }
}

numbered! {
    /// A machine-wide count of what software and the PMU have done.
    Tally {
        /// `rdmsr` of PMU registers.
        MsrReads,
        /// `wrmsr` to PMU registers.
        MsrWrites,
        /// `rdpmc`.
        Rdpmcs,
        /// Counters that wrapped.
        Overflows,
        /// Counter interrupts that reached a CPU.
        Interrupts,
        /// Things that software must never do, such as a write that faults.
        Violations,
        /// Times that the registers were given their power-on values.
        PowerLosses,
        /// Reads and writes of the uncore's counters and their controls.
        UncoreAccesses,
        /// Writes to the APIC's entry for the counter interrupt.
        LvtpcWrites,
        /// Instructions in modules, on a kernel with KASLR.
        ModuleInstructions,
        /// Counter interrupts that took nearly 100 ms of the host's time to be handled, or more.
        OverdueInterrupts,
    }
}

numbered! {
    /// How the PMU's registers respond.
    Health {
        /// As on silicon.
        Working,
        /// They read as zero and ignore writes, as under some hypervisors.
        Deaf,
        /// Every access faults, as under others.
        Faulting,
        /// Only Intel's extra registers fault, as under KVM.
        NoExtraRegisters,
        /// All but the counters and their controls fault, although CPUID announces them.
        OnlyCounters,
        /// The branch records read as zero and ignore writes.
        DeafBranchRecords,
        /// It works, but software is trying which registers there are, so a fault is no violation.
        Probed,
    }
}

/// Makes a request. `None` if there is no model or it refuses.
pub fn request(op: Op, [a, b, c]: [u64; 3]) -> Option<u64> {
    let (answer, result): (u32, u64);
    // SAFETY: `cpuid` writes eax, ebx, ecx and edx only. The compiler reserves rbx, so it is saved.
    unsafe {
        std::arch::asm!(
            "mov {saved}, rbx",
            "cpuid",
            "mov rbx, {saved}",
            saved = out(reg) _,
            inout("eax") LEAF => answer,
            inout("ecx") op as u32 => _,
            inout("rdx") a => result,
            in("rsi") b,
            in("rdi") c,
            options(nostack),
        );
    }
    (answer == ACCEPTED).then_some(result)
}
