// SPDX-License-Identifier: GPL-2.0

//! A socket of Sapphire Rapids.

use super::kind::Kind;
use super::layout::{Base, Offsets, Target};
use super::memory::HBM_CHANNELS;
use super::table::{self};
use super::xeon::{Builder, CHANNEL, IN_MSRS, M2M, UPI};
use crate::machine::Machine;

const GLOBAL_CONTROL: u32 = 0x2ff0;
const CHA_COUNT: u32 = 0x2ffe;
const BLOCKS: u16 = 12;
const EMERALD_RAPIDS: u8 = 0xcf;

/// The IIO box that watches a stack.
pub(crate) fn block(machine: &Machine, stack: u8) -> Option<u16> {
    let pairs: &[_] = match machine.cpu.mcc {
        _ if machine.cpu.model == EMERALD_RAPIDS => &[
            (0, 7),
            (1, 1),
            (2, 2),
            (3, 3),
            (4, 8),
            (5, 6),
            (8, 0),
            (9, 4),
            (10, 5),
            (11, 9),
        ],
        true => &[(0, 0), (1, 1), (2, 2), (3, 10), (4, 4), (5, 5), (8, 3)],
        false => &[
            (0, 1),
            (1, 2),
            (2, 4),
            (3, 6),
            (4, 7),
            (5, 9),
            (8, 0),
            (9, 3),
            (10, 5),
            (11, 8),
        ],
    };
    Some(pairs.iter().find(|pair| pair.0 == stack)?.1)
}

fn add_stacks(socket: &mut Builder<'_>) {
    for number in 0..BLOCKS {
        let step = 0x10 * u32::from(number);
        let stack = (0..12).find(|&id| block(socket.machine, id) == Some(number));
        let traffic = socket.add_iio(number, stack, 0x3000 + step, IN_MSRS);
        socket.add_free_running(0x340e + step, traffic.clock(), 48);
        for port in 0..8 {
            let first = 0x3800 + step + u32::from(port);
            socket.add_free_running(first, traffic.arriving(port, 32), 48);
            socket.add_free_running(first + 8, traffic.leaving_requests(port), 48);
        }
    }
}

/// Where M2PCIe, the PCU and MDF are is not public, and only the table tells a driver.
fn add_others(socket: &mut Builder<'_>, bus: u8) {
    for (kind, count, first) in [
        (Kind::Irp, BLOCKS, 0x3400),
        (Kind::M2pcie, 2, 0x3200),
        (Kind::Pcu, 1, 0x2fc0),
        (Kind::Mdf, 2, 0x2800),
    ] {
        socket.add_in_msrs(kind, count, first);
    }
    // Only PCM tells of its fixed counter.
    let with_clock = Offsets {
        fixed: Some([0xe, 0xf]),
        ..IN_MSRS
    };
    socket.add(Kind::Ubox, 0, Base::Msr(0x2fd0), with_clock);
    socket.add_chas(|number| 0x2000 + 0x10 * number, table::CHA);
    // The cycles in which the queues are not empty.
    socket.add_controllers(0x3251, |[reads, writes]| {
        vec![(0x2318, reads), (0x2320, writes)]
    });
    let with_hbm = HBM_CHANNELS as u8 * u8::from(socket.machine.cpu.hbm);
    for number in 0..4 + with_hbm {
        let base = socket.function(socket.at(bus, 12 + number % 4, number / 4), 0x324a);
        socket.add(Kind::M2m, number.into(), base, M2M);
    }
    for number in 0..with_hbm {
        let start = socket.memory(0x94_1c00 + 0x4000 * u64::from(number));
        socket.add_memory_box(Kind::Hbm, number.into(), Base::Memory(start), CHANNEL);
    }
    socket.add_cxl();
}

pub(super) fn populate(socket: &mut Builder<'_>) {
    let (bus, cpu) = (socket.ubox_bus(), &socket.machine.cpu);
    socket.add_ubox(socket.at(bus, 0, 0), 0x3250);
    socket.add_stack_roots();
    socket.add_bus_list();
    socket.add_msr(GLOBAL_CONTROL, Target::GlobalControl(socket.n));
    let count = if cpu.model == EMERALD_RAPIDS {
        0
    } else {
        cpu.cha_count()
    };
    socket.add_msr(CHA_COUNT, Target::Constant(count.into()));

    // CAPID4 tells the variant of the die.
    let power_control = socket.at(bus + 1, 0x1e, 3);
    socket.layout.pci.add(power_control, 0x325b);
    socket
        .layout
        .pci
        .set(power_control, 0x94, if cpu.mcc { 1 << 6 } else { 3 << 6 });

    add_stacks(socket);
    add_others(socket, bus);
    let mut entries: Vec<_> = socket.added.iter().map(table::entry).collect();
    // As on some real parts, the entry for UPI names a function that is not there.
    let nowhere = table::config_address(socket.at(bus, 0xc, 7), 0x318);
    entries.insert(BLOCKS.into(), [0x8000_0000_0830_3804, nowhere, 8]);
    socket.add_tables(GLOBAL_CONTROL, &entries);

    for link in &socket.socket().links {
        let at = socket.at(bus, 1 + link.id, 1);
        socket.add_link(link, at, 0x3241, UPI);
        socket.add_link_state(link, at);
        // Linux has the selects 8 apart, and PCM 4.
        let mesh = socket.function(socket.at(bus, 5 + link.id, 1), 0x3246);
        socket.add(
            Kind::M3upi,
            link.id.into(),
            mesh,
            Offsets::new(0xa0, 0xd8, 8, 0xa8),
        );
    }
}
