// SPDX-License-Identifier: GPL-2.0

//! The hardware model's machines, as a kernel would show them.

use crate::host::{fake::Fake, kinds};
use rpmu_abi::cpuid::{Cpuid, ECX, HYBRID, LEAVES, X2APIC};
use rpmu_model::{activity::Mode, machine::Machine, pci::Address, system::System};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

pub const MACHINES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../model/machines");
pub const DEVICES: &str = "sys/bus/pci/devices";

const ECAM: u64 = 0xb000_0000;
const PAGE: u64 = 0x1000;
/// The device IDs of the functions that describe the wiring.
const WIRING: [u32; 10] = [
    0x2014, 0x3450, 0x3250, 0x2058, 0x3441, 0x3241, 0x09a2, 0x09a6, 0x09a7, 0x325b,
];
/// The types of a stack's and a link's entry in a discovery table.
const WIRED_BOXES: [u16; 2] = [1, 8];
/// Skylake's bus numbers, and the core PMU's capabilities.
pub const MSRS: [u32; 2] = [0x300, 0x345];

pub fn shipped(name: &str) -> String {
    std::fs::read_to_string(format!("{MACHINES}/{name}.toml")).unwrap()
}

pub struct Modelled {
    system: System,
    qemu: Vec<String>,
}

/// All that a driver can find out of a machine's wiring and counters, whatever is plugged into it.
#[derive(PartialEq)]
pub struct Hardware {
    functions: BTreeMap<String, Vec<u32>>,
    /// The entries of the discovery tables, by their addresses.
    entries: Vec<(u64, [u64; 3])>,
    /// For each socket.
    msrs: Vec<[Option<u64>; 2]>,
    /// For each kind of core: its leaves, and which counters it has.
    pub perfmon: Vec<([[u32; 4]; 5], Vec<u32>)>,
    cpu: String,
    nodes: usize,
}

impl Modelled {
    #[track_caller]
    pub fn new(text: &str) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let machine = Machine::load(file.path()).unwrap_or_else(|error| panic!("{error}\n{text}"));
        Self {
            qemu: machine.qemu_arguments(),
            system: System::new(machine),
        }
    }

    /// The value of `key` in QEMU's arguments.
    fn option(&self, key: &str) -> &str {
        let mut parts = self.qemu.iter().flat_map(|argument| argument.split(','));
        parts
            .find_map(|part| part.strip_prefix(key)?.strip_prefix('='))
            .unwrap()
    }

    fn number(&self, key: &str) -> u32 {
        self.option(key).parse().unwrap()
    }

    fn nodes(&self) -> usize {
        self.qemu
            .iter()
            .filter(|argument| argument.starts_with("node,"))
            .count()
    }

    fn cpus_per_socket(&self) -> usize {
        (self.number("cores") * self.number("threads")) as usize
    }

    /// The configuration space of each function, by its address.
    fn functions(&self) -> BTreeMap<String, Vec<u32>> {
        let function = |n: u64| {
            let read = |offset| {
                self.system
                    .read_config(Address::from_physical(ECAM + n * PAGE + offset)?)
            };
            let dwords = (0..PAGE).step_by(4).map(read).collect::<Option<_>>()?;
            Some((
                format!("0000:{:02x}:{:02x}.{}", n >> 8, (n >> 3) & 31, n & 7),
                dwords,
            ))
        };
        (0..1 << 16).filter_map(function).collect()
    }

    fn msrs(&self, cpu: usize) -> [Option<u64>; 2] {
        MSRS.map(|address| self.system.rdmsr(cpu, address)?.ok())
    }

    fn entries(&self) -> Vec<(u64, [u64; 3])> {
        let memory: BTreeMap<_, _> = self.system.memory().into_iter().collect();
        let word = |at: u64| memory.get(&at).copied().unwrap_or(0);
        let listed = |table: u64| (1..=(word(table) >> 16) & 0x3ff).map(move |n| table + 32 * n);
        let starts = memory
            .keys()
            .filter(|&at| at % PAGE == 0)
            .flat_map(|&table| listed(table));
        let entries = starts.map(|start| (start, [0, 8, 16].map(|offset| word(start + offset))));
        entries
            .filter(|(_, words)| WIRED_BOXES.contains(&(words[2] as u16)))
            .collect()
    }

    pub fn hardware(&self) -> Hardware {
        let mut functions = self.functions();
        functions.retain(|_, dwords| WIRING.contains(&(dwords[0] >> 16)));
        let firsts = (0..self.system.cpu_count()).step_by(self.cpus_per_socket());
        let of_cpu = |cpu| {
            let leaves = [(0xa, 0), (0x1a, 0), (0x23, 0), (0x23, 1), (0x8000_0022, 0)];
            let answer = |(leaf, subleaf)| self.system.cpuid(cpu, Mode::User, leaf, subleaf);
            let counters = (0xc1..0xcb)
                .chain(0x309..0x310)
                .chain([0x329, 0x1900, 0xc001_0201]);
            (
                leaves.map(|leaf| answer(leaf).map(|(_, value)| value)),
                counters
                    .filter(|&msr| self.system.rdmsr(cpu, msr) == Some(Ok(0)))
                    .collect(),
            )
        };
        let mut perfmon: Vec<_> = (0..self.system.cpu_count()).map(of_cpu).collect();
        perfmon.dedup();
        Hardware {
            functions,
            entries: self.entries(),
            msrs: firsts.map(|cpu| self.msrs(cpu)).collect(),
            perfmon,
            cpu: self.qemu[1].clone(),
            nodes: self.nodes(),
        }
    }

    pub fn host(&self) -> Fake {
        let mut host = Fake::empty();
        self.add_cpuid(&mut host);
        self.add_cpus(&host);
        let memory: BTreeMap<_, _> = self.system.memory().into_iter().collect();
        for (address, dwords) in self.functions() {
            let is_express =
                (dwords[1] >> 20) & 1 == 1 && dwords[dwords[13] as usize / 4] as u8 == 0x10;
            host.add_function(&address, &dwords[..if is_express { 0x400 } else { 0x40 }]);
            let bar = u64::from(dwords[4]);
            if bar != 0 {
                let words = (bar..bar + PAGE)
                    .step_by(8)
                    .map(|at| memory.get(&at).unwrap_or(&0));
                let bytes: Vec<_> = words.flat_map(|word| word.to_le_bytes()).collect();
                host.write(&format!("{DEVICES}/{address}/resource0"), bytes);
            }
        }
        host
    }

    fn add_cpuid(&self, host: &mut Fake) {
        let [family, model, stepping] = ["family", "model", "stepping"].map(|key| self.number(key));
        host.set_cpu(self.option("vendor"), family, model, stepping);
        host.set_name(self.option("model-id"));
        *host.register(1, ECX) = if self.option("x2apic") == "on" {
            X2APIC.mask
        } else {
            0
        };
        let common = host.system.cpuid.clone();
        host.system.cpuid = self.cpuid_of(0, &common);
        if host.system.cpuid.has(HYBRID) {
            let cpus = 0..self.system.cpu_count();
            host.system.kinds =
                kinds::group(cpus.map(|cpu| (cpu as u16, self.cpuid_of(cpu, &common))));
        }
        host.write("sys/bus/event_source/devices/cpu/rdpmc", "1\n");
    }

    /// What the model makes of the emulator's leaves on one CPU.
    fn cpuid_of(&self, cpu: usize, emulated: &Cpuid) -> Cpuid {
        let mut cpuid = emulated.clone();
        for leaf in LEAVES {
            let answer = self.system.cpuid(cpu, Mode::User, leaf.0, leaf.1);
            for (register, (mask, value)) in cpuid.0.entry(leaf).or_default().iter_mut().zip(answer)
            {
                *register = (*register & !mask) | value;
            }
        }
        cpuid
    }

    fn add_cpus(&self, host: &Fake) {
        let (count, each) = (self.system.cpu_count(), self.cpus_per_socket());
        host.write(
            "sys/devices/system/cpu/online",
            format!("0-{}\n", count - 1),
        );
        host.write(
            "sys/devices/system/node/has_cpu",
            format!("0-{}\n", self.nodes() - 1),
        );
        host.write("sys/class/msr/msr0/dev", "202:0\n");
        for cpu in 0..count {
            let core = cpu % each / self.number("threads") as usize;
            for (name, id) in [
                ("physical_package_id", cpu / each),
                ("die_id", cpu / each),
                ("core_id", core),
            ] {
                host.set_topology(cpu, name, id);
            }
            let file = format!("dev/cpu/{cpu}/msr");
            host.write(&file, "");
            for (address, value) in MSRS.into_iter().zip(self.msrs(cpu)) {
                if let Some(value) = value {
                    host.patch(&file, address.into(), &value.to_le_bytes());
                }
            }
        }
    }
}

impl Fake {
    pub fn add_function(&self, address: &str, dwords: &[u32]) {
        let file = |name| format!("{DEVICES}/{address}/{name}");
        let bytes: Vec<_> = dwords
            .iter()
            .flat_map(|dword| dword.to_le_bytes())
            .collect();
        self.write(&file("config"), bytes);
        self.write(&file("vendor"), format!("{:#06x}\n", dwords[0] & 0xffff));
        self.write(&file("device"), format!("{:#06x}\n", dwords[0] >> 16));
    }

    pub fn set_topology(&self, cpu: usize, name: &str, id: usize) {
        self.write(
            &format!("sys/devices/system/cpu/cpu{cpu}/topology/{name}"),
            format!("{id}\n"),
        );
    }

    pub fn patch(&self, file: &str, offset: u64, bytes: &[u8]) {
        let file = File::options().write(true).open(self.path(file)).unwrap();
        file.write_all_at(bytes, offset).unwrap();
    }

    pub fn set_config(&self, address: &str, offset: u64, value: u32) {
        self.patch(
            &format!("{DEVICES}/{address}/config"),
            offset,
            &value.to_le_bytes(),
        );
    }
}
