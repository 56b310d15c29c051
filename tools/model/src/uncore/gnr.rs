// SPDX-License-Identifier: GPL-2.0

//! A socket of Granite Rapids or Sierra Forest.
//!
//! Only the table tells a driver where the global control, the PCU, B2HOT, B2CXL and MDF are. Their
//! real addresses are not public, and nor is B2UPI's device ID.

use super::kind::Kind;
use super::layout::{Base, Offsets};
use super::memory::MemoryTraffic;
use super::table::{self};
use super::xeon::{Builder, CHANNEL, IN_MSRS, M2M, UPI};

const GLOBAL_CONTROL: u32 = 0x3fe0;
const BLOCKS: u16 = 15;

/// The IIO box that watches a stack.
pub(crate) fn block(stack: u8) -> Option<u16> {
    Some(match stack {
        0 => 0,
        1..=4 => u16::from(stack) + 1,
        5 => 7,
        8 => 1,
        12 => 6,
        16 => 14,
        20 => 9,
        26 => 12,
        28 => 8,
        29 => 11,
        _ => return None,
    })
}

fn add_stacks(socket: &mut Builder<'_>) {
    for number in 0..BLOCKS {
        let (n, stack) = (
            u32::from(number),
            (0..30).find(|&id| block(id) == Some(number)),
        );
        let traffic = socket.add_iio(number, stack, 0x2900 + 0x10 * n, IN_MSRS);
        socket.add_free_running(0x290e + 0x10 * n, traffic.clock(), 48);
        for port in 0..8 {
            let step = 0x80 * n + 0x10 * u32::from(port);
            socket.add_free_running(0x360e + step, traffic.arriving(port, 32), 48);
            socket.add_free_running(0x2e0e + step, traffic.leaving_requests(port), 48);
        }
    }
}

fn add_memory(socket: &mut Builder<'_>, bus: u8) {
    for channel in 0..MemoryTraffic::new(socket.machine, socket.n).channels {
        let start = socket.memory(0x24_e800 + 0x4000 * u64::from(channel));
        socket.add_channel(channel, Base::Memory(start), CHANNEL);
    }
    for number in 0..2 {
        let base = socket.function(socket.at(bus, 5, 1 + number), 0x324a);
        socket.add(Kind::B2cmi, number.into(), base, M2M);
        let start = socket.memory(0xb0_0000 + 0x4000 * u64::from(number));
        socket.add(Kind::B2cxl, number.into(), Base::Memory(start), table::CXL);
    }
    socket.add_cxl();
}

pub(super) fn populate(socket: &mut Builder<'_>) {
    let bus = socket.ubox_bus();
    // The kernel finds a bus only by a function in its first slot.
    socket.layout.pci.add(socket.at(bus, 0, 1), 0x3251);
    socket.add_stack_roots();
    socket.add_bus_list();

    add_stacks(socket);
    socket.add_chas(|number| 0x2000 + 0x10 * number, table::CHA);
    for (kind, count, first) in [
        (Kind::Irp, 4, 0x2a00),
        (Kind::Pcu, 2, 0x3f80),
        (Kind::Ubox, 1, 0x3ff0),
        (Kind::B2hot, 2, 0x2c00),
        (Kind::MdfSbo, 2, 0x2800),
    ] {
        socket.add_in_msrs(kind, count, first);
    }
    add_memory(socket, bus);
    for link in &socket.socket().links {
        socket.add_link(link, socket.at(bus, 16 + link.id, 1), 0x3241, UPI);
        let mesh = socket.function(socket.at(bus, 24 + link.id, 0), 0x3246);
        socket.add(
            Kind::B2upi,
            link.id.into(),
            mesh,
            Offsets::new(0x408, 0x430, 8, 0x410),
        );
    }
    for (kind, device, id) in [(Kind::PcieX16, 8, 0x0db0), (Kind::PcieX8, 9, 0x0db6)] {
        let base = socket.function(socket.at(bus, device, 0), id);
        socket.add(kind, 0, base, Offsets::new(0x620, 0x630, 8, 0x650));
    }
    let entries: Vec<_> = socket.added.iter().map(table::entry).collect();
    socket.add_tables(GLOBAL_CONTROL, &entries);
}
