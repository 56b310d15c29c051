// SPDX-License-Identifier: GPL-2.0

//! The uncore's PMUs, whichever driver has them, and the model's traffic.

use super::event::{Event, Options};
use super::pmu::{Pmu, DEVICES};
use super::{
    chip::{self, Chip},
    driver, model, os, wiring,
};
use crate::harness::{note, require};
use rpmu_abi::cpuid::HYPERVISOR;
use rpmu_control::{Flow, Op, Running};
use std::collections::BTreeSet;
use std::os::fd::AsRawFd;

pub const SKX: u32 = 0x55;
pub const ICX: u32 = 0x6a;
pub const SPR: u32 = 0x8f;
pub const GNR: u32 = 0xad;
/// Of family 19.
pub const DMR: u32 = 0x01;

/// The first model that has had this CPU's uncore.
pub fn generation() -> u32 {
    match Chip::this().model {
        0x6c => ICX,
        0xcf => SPR,
        0xae | 0xaf | 0xdd => GNR,
        model => model,
    }
}

/// The event and umask that count each kind of traffic.
pub const LINK_FLOWS: [(Flow, u64, u64); 2] = [(Flow::Data, 2, 0x0f), (Flow::NonData, 2, 0x97)];
pub fn port_flows() -> [(Flow, u64, u64); 4] {
    let outbound_read = match generation() {
        ICX | GNR => (Flow::OutboundRead, 0x83, 0x80),
        _ => (Flow::OutboundRead, 0xc0, 4),
    };
    let inbound_read = if matches!(generation(), ICX | GNR) {
        0xc0
    } else {
        0x83
    };
    [
        (Flow::InboundRead, inbound_read, 4),
        (Flow::InboundWrite, 0x83, 1),
        outbound_read,
        (Flow::OutboundWrite, 0xc0, 1),
    ]
}

/// Whether the machine has an uncore that rpmu supports. It shows a UBOX or a discovery table.
pub fn is_present() -> bool {
    let is_xeon = Chip::this().intel && matches!(generation(), SKX | ICX | SPR | GNR | DMR);
    is_xeon
        && !chip::has(HYPERVISOR)
        && ["2014", "3450", "3250", "09a7", "09a1"]
            .iter()
            .any(|id| !functions(id).is_empty())
}

/// Whether rpmu must have the uncore PMUs.
pub fn must_be_ours() -> bool {
    // This shows `intel_uncore` whether it is a module or built in.
    let has_rival =
        || os::read("/sys/devices/system/cpu/hotplug/states").contains("perf/x86/intel/uncore");
    driver::is_loaded() && is_present() && !has_rival()
}

/// Whether some of those must be UPI links.
pub fn must_have_links() -> bool {
    must_be_ours() && dies() > 1 && generation() != DMR
}

pub fn need() {
    require(
        must_be_ours(),
        "rpmu loaded on a Xeon, without intel_uncore",
    );
    assert!(!all("").is_empty(), "rpmu has no uncore PMUs");
}

pub fn need_chas() {
    require(generation() != DMR, "a Xeon with CHAs");
}

/// Skips the test unless the far end of socket 0's link 0 is known.
pub fn need_far_end() {
    require(
        wiring::dies_with_a_file("upi_0").contains(&0),
        "a link with a known far end",
    );
}

/// How many dies have an online CPU.
pub fn dies() -> usize {
    let cpus = |cpu| {
        os::read(format!(
            "/sys/devices/system/cpu/cpu{cpu}/topology/die_cpus_list"
        ))
    };
    os::online_cpus()
        .into_iter()
        .map(cpus)
        .collect::<BTreeSet<_>>()
        .len()
}

/// Only what a test sends flows, until the result is dropped. That also mends the registers.
pub fn still() -> os::Undo {
    need();
    stop_traffic()
}

/// The same, whoever has the PMUs.
pub fn stop_traffic() -> os::Undo {
    model::ask(Op::StopTraffic, &[1]);
    os::Undo::new(|| _ = model::ask(Op::RestoreUncore, &[]))
}

/// Sends the traffic of so many seconds.
pub fn flow(seconds: f64) {
    model::ask(Op::AddTraffic, &[(seconds * 1e6) as u64]);
}

pub fn link_rate(socket: u64, link: u64, flow: Flow) -> u64 {
    model::ask(Op::LinkRate, &[socket, link, flow as u64])
}

/// Bytes per second through some ports of the stack with a bus such as `0000:17`.
pub fn port_rate(bus: &str, ports: std::ops::Range<u64>, flow: Flow) -> u64 {
    let bus = u64::from_str_radix(&bus.replace(':', ""), 16).unwrap();
    ports
        .map(|port| model::ask(Op::PortRate, &[bus, port, flow as u64]))
        .sum()
}

pub fn ports_per_stack() -> u64 {
    if generation() == SKX {
        4
    } else {
        8
    }
}

/// Every uncore PMU.
pub fn boxes() -> Vec<Pmu> {
    let is_ours = driver::is_loaded();
    let names = os::list(DEVICES)
        .into_iter()
        .filter(|name| name.starts_with("uncore_"));
    names
        .map(|name| Pmu {
            name: name.leak(),
            is_ours,
        })
        .collect()
}

/// The PMUs of a type of box, such as `upi_`; with none given, the UPI and IIO ones of every type.
pub fn all(box_type: &str) -> Vec<Pmu> {
    let is_wanted = |pmu: &Pmu| match box_type {
        "" => ["upi", "iio", "iio_free_running"].contains(&pmu.box_type()),
        _ => pmu.box_type() == box_type.trim_end_matches('_'),
    };
    boxes().into_iter().filter(is_wanted).collect()
}

/// The first PMU of each type of box.
pub fn one_of_each() -> Vec<Pmu> {
    let mut all = boxes();
    all.sort_by_key(|pmu| (pmu.box_type(), pmu.name));
    all.dedup_by_key(|pmu| pmu.box_type());
    all
}

/// Each counter that is enabled: its box, its number, its select and its box's filter.
pub fn running() -> Vec<[u64; 4]> {
    let ask = |nth| {
        let parts = [
            Running::Box,
            Running::Counter,
            Running::Select,
            Running::Filter,
        ];
        let parts =
            parts.map(|what| rpmu_control::request(Op::UncoreRunning, [nth, what as u64, 0]));
        parts[0].map(|_| parts.map(Option::unwrap))
    };
    (0..).map_while(ask).collect()
}

/// Writes to a register of the first counter that is enabled.
pub fn meddle(register: Running, value: u64) {
    model::ask(Op::MeddleWithRunning, &[0, register as u64, value]);
}

/// A figure of each of a socket's memory channels.
pub fn memory_rates(socket: u64, flow: Flow) -> Vec<u64> {
    let ask = |channel| rpmu_control::request(Op::MemoryRate, [socket, channel, flow as u64]);
    (0..).map_while(ask).collect()
}

/// Each discovery table, which on the model can be written.
pub fn tables() -> Vec<&'static mut [u64; 512]> {
    let map = |name: String| {
        let path = format!("/sys/bus/pci/devices/{name}/resource0");
        let file = std::fs::File::options()
            .read(true)
            .write(true)
            .open(path)
            .unwrap();
        let (protection, fd) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: A new mapping disturbs nothing. It is a page long, and is never unmapped.
        unsafe {
            let page = libc::mmap(
                std::ptr::null_mut(),
                4096,
                protection,
                libc::MAP_SHARED,
                fd,
                0,
            );
            assert_ne!(page, libc::MAP_FAILED);
            &mut *page.cast()
        }
    };
    functions("09a7").into_iter().map(map).collect()
}

/// Skips the test if it asks for a link, and there is no other socket.
pub fn first(box_type: &str) -> Pmu {
    let first = all(box_type).into_iter().next();
    require(
        first.is_some() || box_type != "upi_" || dies() > 1,
        "UPI links",
    );
    first.unwrap_or_else(|| panic!("there is no uncore_{box_type} PMU"))
}

/// The first IIO PMU whose stack on die 0 has a known bus.
pub fn first_stack() -> Pmu {
    let first = all("iio_")
        .into_iter()
        .find(|pmu| pmu.die_file(0).is_some());
    require(
        first.is_some() || wiring::dies_with_a_file("iio_").contains(&0),
        "a stack with a known bus",
    );
    first.expect("no stack has a bus")
}

/// The addresses of the PCI functions with a device ID.
pub fn functions(id: &str) -> Vec<String> {
    let has_id =
        |name: &String| os::read(format!("/sys/bus/pci/devices/{name}/device"))[2..] == *id;
    os::list("/sys/bus/pci/devices")
        .into_iter()
        .filter(has_id)
        .collect()
}

/// Where a function is in the memory-mapped configuration space.
pub fn config_offset(address: &str) -> u64 {
    let parts = address.split([':', '.']).zip([28, 20, 15, 12]);
    parts
        .map(|(part, shift)| u64::from_str_radix(part, 16).unwrap() << shift)
        .sum()
}

pub fn die_of(cpu: usize) -> u64 {
    // AMD's dies are chiplets, which share their socket's uncore.
    let id = if Chip::this().intel {
        "die_id"
    } else {
        "physical_package_id"
    };
    os::read_number(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{id}"))
}

impl Pmu {
    /// Its name without `uncore_` and without its number.
    pub fn box_type(&self) -> &'static str {
        let name = &self.name["uncore_".len()..];
        let numbered = name
            .rsplit_once('_')
            .filter(|(_, number)| number.parse::<u16>().is_ok());
        numbered.map_or(name, |(box_type, _)| box_type)
    }

    pub fn is_free_running(&self) -> bool {
        self.box_type().ends_with("free_running")
    }

    /// The dies on which its link has not trained.
    pub fn untrained(&self) -> Vec<usize> {
        os::expand(&os::read(self.path("untrained")))
    }

    pub fn number(&self) -> u64 {
        self.name.rsplit_once('_').unwrap().1.parse().unwrap()
    }

    pub fn cpus(&self) -> Vec<usize> {
        os::expand(&os::read(self.path("cpumask")))
    }

    pub fn die_file(&self, die: u64) -> Option<String> {
        let path = self.path(&format!("die{die}"));
        path.exists().then(|| os::read(path))
    }

    /// Every port and class, where the PMU has those.
    pub fn traffic(&self, event: u64, umask: u64) -> Options {
        self.traffic_of(0..ports_per_stack(), event, umask)
    }

    pub fn traffic_of(&self, ports: std::ops::Range<u64>, event: u64, umask: u64) -> Options {
        let filters = [
            ("ch_mask", ports.map(|port| 1 << port).sum()),
            ("fc_mask", 7),
        ];
        let filters = filters
            .into_iter()
            .filter(|(name, _)| self.path("format").join(name).exists());
        self.encode(
            [("event", event), ("umask", umask)]
                .into_iter()
                .chain(filters),
        )
        .and_kernel()
        .all_on(0)
    }

    /// A link's outgoing data, counting on a CPU's die.
    pub fn data_on(&self, cpu: usize) -> Event {
        let event = self.traffic(2, 0x0f).all_on(cpu).open();
        event.enable();
        event
    }

    /// What [`Self::data_on`] counts in a second.
    pub fn flits(&self, die: u64) -> u64 {
        link_rate(die, self.number(), Flow::Data) * 9 / 64
    }
}

pub fn need_c_driver() {
    require(os::has_module("intel-uncore"), "intel_uncore as a module");
}

/// Loads `intel_uncore` until the result is dropped. Under lockdep it stays: it unregisters its
/// PMUs under the hotplug lock, and lockdep would report that and turn itself off.
pub fn load_c_driver() -> os::Undo {
    need_c_driver();
    os::run_expedited(&["modprobe", "intel-uncore"]);
    os::Undo::new(|| {
        if !os::has_lockdep() {
            os::run_expedited(&["rmmod", "intel-uncore"]);
        }
    })
}

/// What `probe` finds with rpmu, and then with `intel_uncore`.
pub fn with_each_driver<T>(probe: impl Fn() -> T) -> (T, T) {
    let ours = probe();
    note("intel_uncore:");
    let (_restore, _remove) = (driver::unloaded(), load_c_driver());
    (ours, probe())
}
