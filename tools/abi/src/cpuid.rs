// SPDX-License-Identifier: GPL-2.0

//! What CPUID says about the CPU and its counters.

use std::collections::BTreeMap;
use std::fmt;

/// The index of `eax` in a leaf.
pub const EAX: usize = 0;
/// The index of `ebx`.
pub const EBX: usize = 1;
/// The index of `ecx`.
pub const ECX: usize = 2;
/// The index of `edx`.
pub const EDX: usize = 3;

const EXTENDED: u32 = 0x8000_0000;
/// The leaves with the CPU's name.
pub const NAME_LEAVES: [u32; 3] = [0x8000_0002, 0x8000_0003, 0x8000_0004];

/// A leaf and its subleaf.
pub type Leaf = (u32, u32);

/// Besides the name, all that is ever asked. Leaf 3, the serial number, is not among them.
pub const LEAVES: [Leaf; 18] = [
    (0x0, 0),
    (0x1, 0),
    (0x6, 0),
    (0x7, 0),
    (0x7, 1),
    (0xa, 0),
    (0x15, 0),
    (0x16, 0),
    (0x1a, 0),
    (0x1c, 0),
    (0x23, 0),
    (0x23, 1),
    (0x23, 2),
    (0x8000_0000, 0),
    (0x8000_0001, 0),
    (0x8000_0007, 0),
    (0x8000_001b, 0),
    (0x8000_0022, 0),
];

/// Adjacent bits of a register.
#[derive(Clone, Copy)]
pub struct Field {
    /// Where the register is.
    pub leaf: Leaf,
    /// From [`EAX`] to [`EDX`].
    pub register: usize,
    /// The bits.
    pub mask: u32,
}

const fn field(leaf: u32, register: usize, high: u32, low: u32) -> Field {
    Field {
        leaf: (leaf, 0),
        register,
        mask: (u32::MAX >> (31 - high)) & (u32::MAX << low),
    }
}

const fn in_subleaf(subleaf: u32, field: Field) -> Field {
    Field {
        leaf: (field.leaf.0, subleaf),
        ..field
    }
}

const STEPPING: Field = field(1, EAX, 3, 0);
const MODEL: Field = field(1, EAX, 7, 4);
const FAMILY: Field = field(1, EAX, 11, 8);
const EXTENDED_MODEL: Field = field(1, EAX, 19, 16);
const EXTENDED_FAMILY: Field = field(1, EAX, 27, 20);
/// IA32_PERF_CAPABILITIES exists.
pub const PDCM: Field = field(1, ECX, 15, 15);
/// The debug store, which holds the PEBS buffer.
pub const DEBUG_STORE: Field = field(1, EDX, 21, 21);
/// The APIC has x2APIC mode.
pub const X2APIC: Field = field(1, ECX, 21, 21);
/// This is a virtual machine.
pub const HYPERVISOR: Field = field(1, ECX, 31, 31);
/// TSX's restricted transactional memory.
pub const RTM: Field = field(7, EBX, 11, 11);
/// Every transaction aborts.
pub const RTM_ALWAYS_ABORT: Field = field(7, EDX, 11, 11);
/// The MSR of that name exists.
pub const TSX_FORCE_ABORT: Field = field(7, EDX, 13, 13);
/// The package has several kinds of core.
pub const HYBRID: Field = field(7, EDX, 15, 15);
/// Architectural branch records.
pub const ARCH_LBR: Field = field(7, EDX, 19, 19);
/// Bit n stands for a depth of 8 * (n + 1).
pub const LBR_DEPTHS: Field = field(0x1c, EAX, 3, 0);
/// The general counters that branch records can count.
pub const BRANCH_COUNTERS: Field = field(0x1c, ECX, 19, 16);
/// Leaf 0x23 exists.
pub const ARCH_PERFMON_EXT: Field = in_subleaf(1, field(7, EAX, 8, 8));
/// Intel PT.
pub const PROCESSOR_TRACE: Field = field(7, EBX, 25, 25);
/// A select has no bit for the core's other thread.
pub const ANY_THREAD_DEPRECATED: Field = field(0xa, EDX, 15, 15);
/// The version of Intel's architectural performance monitoring.
pub const PERFMON_VERSION: Field = field(0xa, EAX, 7, 0);
const PERFMON_COUNTERS: Field = field(0xa, EAX, 15, 8);
const PERFMON_WIDTH: Field = field(0xa, EAX, 23, 16);
const PERFMON_FIXED_COUNTERS: Field = field(0xa, EDX, 4, 0);
const PERFMON_FIXED_MASK: Field = field(0xa, ECX, 31, 0);
/// This core's type in the top byte, and its native model below that.
pub const CORE_TYPE: Field = field(0x1a, EAX, 31, 0);
const HAS_COUNTER_MASKS: Field = field(0x23, EAX, 1, 1);
/// A select has a second unit mask.
pub const UMASK2: Field = field(0x23, EBX, 0, 0);
/// A select can compare with its counter mask for equality.
pub const EQUAL: Field = field(0x23, EBX, 1, 1);
/// A select can hide its counter from `rdpmc` in user mode.
pub const RDPMC_USER_DISABLE: Field = field(0x23, EBX, 2, 2);
/// One counter's overflow can reload others.
pub const COUNTER_RELOAD: Field = field(0x23, EAX, 2, 2);
/// Has the general and the fixed counters that can be reloaded, and then those that can reload.
pub const RELOAD_MASKS: Leaf = (0x23, 2);
/// A bit for each of this core's general counters.
pub const GENERAL_MASK: Field = in_subleaf(1, field(0x23, EAX, 31, 0));
const FIXED_MASK: Field = in_subleaf(1, field(0x23, EBX, 31, 0));
/// AMD's six core counters.
pub const PERF_CTR_EXT_CORE: Field = field(0x8000_0001, ECX, 23, 23);
/// AMD's global control and status registers.
pub const PERF_MON_V2: Field = field(0x8000_0022, EAX, 0, 0);
/// AMD's instruction-based sampling.
pub const IBS: Field = field(0x8000_0001, ECX, 10, 10);
/// AMD's branch records.
pub const LBR_STACK: Field = field(0x8000_0022, EAX, 1, 1);
/// An overflow can freeze those.
pub const LBR_FREEZE: Field = field(0x8000_0022, EAX, 2, 2);
/// How many branches they hold.
pub const LBR_STACK_SIZE: Field = field(0x8000_0022, EBX, 9, 4);
/// How many core counters there are, with PerfMonV2.
pub const NUM_PERF_CTR_CORE: Field = field(0x8000_0022, EBX, 3, 0);

/// Who has made the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// `AuthenticAMD`
    Amd,
    /// `HygonGenuine`
    Hygon,
    /// `GenuineIntel`
    Intel,
    /// Anybody else.
    Other,
}

/// Which CPU it is.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// Its maker.
    pub vendor: Vendor,
    /// With the extended family added.
    pub family: u32,
    /// With the extended model in front.
    pub model: u32,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let vendor = match self.vendor {
            Vendor::Amd => "AMD",
            Vendor::Hygon => "Hygon",
            Vendor::Intel => "Intel",
            Vendor::Other => "CPU",
        };
        write!(
            f,
            "{vendor} family {:#x} model {:#x}",
            self.family, self.model
        )
    }
}

/// The core PMU. In a hybrid, what every core has of it.
#[derive(Clone, Copy)]
pub struct Counters {
    /// On AMD, 2 with PerfMonV2 and otherwise 1.
    pub version: u32,
    /// How many general counters there are.
    pub general: u32,
    /// How many fixed ones.
    pub fixed: u32,
}

/// Masks of general and fixed counters.
pub type Masks = (u32, u32);

/// A mask of so many bits, from bit 0.
pub fn low_bits(count: u32) -> u32 {
    1u32.checked_shl(count).map_or(u32::MAX, |bit| bit - 1)
}

/// Each leaf that one CPU has.
#[derive(Clone, Default)]
pub struct Cpuid(pub BTreeMap<Leaf, [u32; 4]>);

impl Cpuid {
    /// Asks the CPU that this thread is on.
    pub fn read() -> Self {
        // Newer compilers know that this is safe.
        #[allow(unused_unsafe)]
        // SAFETY: Every x86-64 CPU has the instruction.
        let ask = |(leaf, subleaf)| unsafe { std::arch::x86_64::__cpuid_count(leaf, subleaf) };
        let leaves = LEAVES.into_iter().chain(NAME_LEAVES.map(|leaf| (leaf, 0)));
        let [last, last_extended] = [0, EXTENDED].map(|first| ask((first, 0)).eax);
        // Beyond its last leaf, an Intel CPU repeats that one.
        let present =
            leaves.filter(|&(leaf, _)| leaf <= last || (EXTENDED..=last_extended).contains(&leaf));
        let answers = present.map(|leaf| (leaf, ask(leaf)));
        Self(
            answers
                .map(|(leaf, r)| (leaf, [r.eax, r.ebx, r.ecx, r.edx]))
                .collect(),
        )
    }

    /// Its four registers, which are 0 if the CPU lacks it.
    pub fn leaf(&self, leaf: Leaf) -> [u32; 4] {
        self.0.get(&leaf).copied().unwrap_or_default()
    }

    /// A field's value, which is 0 in a leaf that the CPU lacks.
    pub fn get(&self, field: Field) -> u32 {
        (self.leaf(field.leaf)[field.register] & field.mask) >> field.mask.trailing_zeros()
    }

    /// Whether a field is not 0.
    pub fn has(&self, flag: Field) -> bool {
        self.get(flag) != 0
    }

    /// The vendor, family and model.
    pub fn identity(&self) -> Identity {
        let [_, ebx, ecx, edx] = self.leaf((0, 0));
        Identity {
            vendor: match [ebx, edx, ecx].map(u32::to_le_bytes).as_flattened() {
                b"AuthenticAMD" => Vendor::Amd,
                b"HygonGenuine" => Vendor::Hygon,
                b"GenuineIntel" => Vendor::Intel,
                _ => Vendor::Other,
            },
            family: match self.get(FAMILY) {
                0xf => 0xf + self.get(EXTENDED_FAMILY),
                family => family,
            },
            model: (self.get(EXTENDED_MODEL) << 4) | self.get(MODEL),
        }
    }

    /// The revision of the model.
    pub fn stepping(&self) -> u32 {
        self.get(STEPPING)
    }

    /// At most 47 characters of printable ASCII, whatever a hypervisor has put there.
    pub fn name(&self) -> String {
        let words = NAME_LEAVES
            .into_iter()
            .flat_map(|leaf| self.leaf((leaf, 0)));
        let bytes = words.flat_map(u32::to_le_bytes).take(47);
        let printable = bytes.take_while(|&byte| byte != 0).map(|byte| match byte {
            b' '..=b'~' => char::from(byte),
            _ => '?',
        });
        printable.collect::<String>().trim().to_owned()
    }

    /// Whether this is an E-core.
    pub fn is_atom(&self) -> bool {
        self.get(CORE_TYPE) >> 24 == 0x20
    }

    /// Whether this is an AMD CPU that may have the four old counters. No flag tells of those.
    pub fn promises_no_counter(&self) -> bool {
        matches!(self.identity().vendor, Vendor::Amd | Vendor::Hygon)
            && !self.has(PERF_CTR_EXT_CORE)
    }

    /// This core's counters, if leaf 0x23 tells.
    pub fn enumerated_masks(&self) -> Option<Masks> {
        (self.has(ARCH_PERFMON_EXT) && self.has(HAS_COUNTER_MASKS))
            .then(|| (self.get(GENERAL_MASK), self.get(FIXED_MASK)))
    }

    /// Those that every core has.
    pub fn common_masks(&self) -> Masks {
        self.counters().map_or((0, 0), |counters| {
            let more = if counters.version >= 5 {
                self.get(PERFMON_FIXED_MASK)
            } else {
                0
            };
            (low_bits(counters.general), low_bits(counters.fixed) | more)
        })
    }

    /// `None` if there is no core PMU.
    pub fn counters(&self) -> Option<Counters> {
        let (version, general, fixed) = match self.identity().vendor {
            _ if self.promises_no_counter() => (1, 4, 0),
            Vendor::Amd | Vendor::Hygon if self.has(PERF_MON_V2) => {
                (2, self.get(NUM_PERF_CTR_CORE), 0)
            }
            Vendor::Amd | Vendor::Hygon => (1, 6, 0),
            Vendor::Intel if (32..64).contains(&self.get(PERFMON_WIDTH)) => (
                self.get(PERFMON_VERSION),
                self.get(PERFMON_COUNTERS),
                self.get(PERFMON_FIXED_COUNTERS),
            ),
            _ => return None,
        };
        (version != 0 && general != 0).then_some(Counters {
            version,
            general,
            fixed,
        })
    }
}
