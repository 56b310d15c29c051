// SPDX-License-Identifier: GPL-2.0

//! A socket of Skylake-SP, Cascade Lake or Cooper Lake.

use super::kind::Kind;
use super::layout::{Base, Offsets, Target};
use super::xeon::Builder;

const CPU_BUS_NUMBER: u32 = 0x300;
const FREE_RUNNING_WIDTH: u32 = 36;

// Ice Lake has these too.
pub(super) const IIO: Offsets = Offsets::new(0, 8, 1, 1);
pub(super) const IRP: Offsets = Offsets::new(0, 3, 1, 1);
pub(super) const CHA: Offsets = Offsets {
    filters: &[5, 6],
    ..Offsets::new(0, 1, 1, 8)
};

const IN_CONFIG: Offsets = Offsets::new(0xf4, 0xd8, 4, 0xa0);

/// Adds the global control, the UBOX's counters and the power unit's.
pub(super) fn add_controls(socket: &mut Builder<'_>) {
    socket.add_msr(0x700, Target::GlobalControl(socket.n));
    let ubox = Offsets {
        control: None,
        fixed: Some([3, 4]),
        ..Offsets::new(0, 5, 1, 9)
    };
    socket.add(Kind::Ubox, 0, Base::Msr(0x700), ubox);
    let pcu = Offsets {
        filters: &[5],
        ..Offsets::new(0, 1, 1, 7)
    };
    socket.add(Kind::Pcu, 0, Base::Msr(0x710), pcu);
}

fn add_links(socket: &mut Builder<'_>, bus: u8) {
    for link in &socket.socket().links {
        // Cooper Lake's last three. Their device IDs are not public, and so are the first three's.
        let at = socket.at(bus, 0x0e + link.id % 3, 4 * (link.id / 3));
        socket.add_link(link, at, 0x2058, Offsets::new(0x378, 0x350, 8, 0x318));
        socket.add_link_state(link, at);

        let (device, function) = match (socket.machine.cpu.is_cooper_lake(), link.id) {
            (false, 2) => (18, 5),
            (_, id) => (18 + id / 2, 1 + id % 2),
        };
        let mesh = socket.function(
            socket.at(bus, device, function),
            0x204d + u16::from(link.id % 2),
        );
        socket.add(Kind::M3upi, link.id.into(), mesh, IN_CONFIG);
    }
}

fn add_memory(socket: &mut Builder<'_>, bus: u8) {
    let offsets = Offsets {
        fixed: Some([0xf0, 0xd0]),
        ..IN_CONFIG
    };
    for controller in 0..2 {
        let mesh = socket.function(socket.at(bus, 8 + controller, 0), 0x2066);
        socket.add(
            Kind::M2m,
            controller.into(),
            mesh,
            Offsets::new(0x258, 0x228, 8, 0x200),
        );
        for (n, (device, function, id)) in
            (0..).zip([(10, 2, 0x2042), (10, 6, 0x2046), (11, 2, 0x204a)])
        {
            let base = socket.function(socket.at(bus, device + 2 * controller, function), id);
            socket.add_channel(3 * u16::from(controller) + n, base, offsets);
        }
    }
}

fn add_stack(socket: &mut Builder<'_>, id: u8) {
    let base = 0xa40 + 0x20 * u32::from(id);
    let traffic = socket.add_iio(id.into(), Some(id), base, IIO);
    socket.add(Kind::Irp, id.into(), Base::Msr(base + 0x18), IRP);
    socket.add_free_running(base + 5, traffic.clock(), FREE_RUNNING_WIDTH);
    for port in 0..4 {
        let (first, p) = (0xb00 + 0x10 * u32::from(id), u32::from(port));
        for (address, rate) in [
            (first + p, traffic.arriving(port, 4)),
            (first + 4 + p, traffic.leaving(port, 4)),
            // Cycles in which the port is in use.
            (first + 8 + 2 * p, traffic.arriving(port, 32)),
            (first + 9 + 2 * p, traffic.leaving(port, 32)),
        ] {
            socket.add_free_running(address, rate, FREE_RUNNING_WIDTH);
        }
    }
}

pub(super) fn populate(socket: &mut Builder<'_>) {
    let stacks = socket.socket();
    let bus = |id| stacks.stack(id).map_or(0, |stack| stack.bus);
    let buses = u64::from_le_bytes([bus(0), bus(1), bus(2), bus(3), bus(4), bus(5), 0, 0x80]);
    // Functions whose stack is absent join the links.
    let home = |id| stacks.stack(id).map_or(bus(3), |stack| stack.bus);

    socket.add_msr(CPU_BUS_NUMBER, Target::Constant(buses));
    socket.add_ubox(socket.at(bus(0), 8, 0), 0x2014);
    add_controls(socket);
    socket.add_cha_bits(socket.at(home(1), 30, 3), 0x2083, 28);
    socket.add_chas(|number| 0xe00 + 0x10 * number, CHA);
    add_memory(socket, home(2));
    add_links(socket, bus(3));
    for (number, (device, function)) in (0..).zip([(21, 1), (22, 1), (23, 1), (21, 5)]) {
        let base = socket.function(socket.at(bus(3), device, function), 0x2088);
        socket.add(Kind::M2pcie, number, base, IN_CONFIG);
    }
    (0..6).for_each(|id| add_stack(socket, id));
}
