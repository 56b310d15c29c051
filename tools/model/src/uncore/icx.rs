// SPDX-License-Identifier: GPL-2.0

//! A socket of Ice Lake-SP or Ice Lake-D.

use super::kind::Kind;
use super::layout::{Base, Offsets};
use super::skx;
use super::traffic::Rate;
use super::xeon::{Builder, M2M, UPI};

/// Each IIO box's control register and its first bandwidth counter.
const BLOCKS: [(u32, u32); 6] = [
    (0xa50, 0xaa0),
    (0xa70, 0xab0),
    (0xa90, 0xac0),
    (0xae0, 0xb30),
    (0xb00, 0xb40),
    (0xb20, 0xb50),
];

fn cha(number: u32) -> u32 {
    match number {
        ..18 => 0xe00 + 14 * number,
        18..34 => 0xe0e + 14 * number,
        _ => 0xb60 + 14 * (number - 34),
    }
}

pub(super) fn populate(socket: &mut Builder<'_>) {
    let bus = socket.ubox_bus();
    socket.add_ubox(socket.at(bus, 0, 0), 0x3450);
    socket.add_stack_roots();
    skx::add_controls(socket);
    socket.add_cha_bits(socket.at(bus, 30, 3), 0x345b, 40);
    socket.add_chas(
        cha,
        Offsets {
            filters: &[5],
            ..skx::CHA
        },
    );
    // There is no persistent memory.
    let none = Rate::of(0, 1);
    socket.add_controllers(0x3451, |[reads, writes]| {
        vec![
            (0x2290, reads),
            (0x2298, writes),
            (0x22a0, none),
            (0x22a8, none),
        ]
    });
    for number in 0..4 {
        let base = socket.function(socket.at(bus, 12 + number, 0), 0x344a);
        socket.add(Kind::M2m, number.into(), base, M2M);
    }
    for link in &socket.socket().links {
        let at = socket.at(bus, 2 + link.id, 1);
        socket.add_link(link, at, 0x3441, UPI);
        socket.add_link_state(link, at);
        let mesh = socket.function(socket.at(bus, 5 + link.id, 1), 0x3446);
        socket.add(
            Kind::M3upi,
            link.id.into(),
            mesh,
            Offsets::new(0xa0, 0xd8, 4, 0xa8),
        );
    }

    // The stack that each box watches.
    let stacks = match socket.machine.cpu.model {
        0x6c => [3, 2, 0, 4, 5, 1],
        _ => [1, 2, 3, 4, 5, 0],
    };
    for (number, (id, (base, bandwidth))) in (0..).zip(stacks.into_iter().zip(BLOCKS)) {
        let traffic = socket.add_iio(number, Some(id), base, skx::IIO);
        socket.add(Kind::Irp, number, Base::Msr(base - 6), skx::IRP);
        socket.add(
            Kind::M2pcie,
            number,
            Base::Msr(base - 0x10),
            Offsets::new(0, 6, 1, 1),
        );
        socket.add_free_running(base + 5, traffic.clock(), 48);
        for port in 0..8 {
            socket.add_free_running(bandwidth + u32::from(port), traffic.arriving(port, 32), 48);
        }
    }
}
