// SPDX-License-Identifier: GPL-2.0

//! A socket of Skylake-SP.

use super::layout::{Layout, Msr, UpiFunction};
use crate::machine::Machine;
use crate::pci::Location;

const CPU_BUS_NUMBER: u32 = 0x300;
const GLOBAL_CONTROL: u32 = 0x700;
const FREE_RUNNING_WIDTH: u32 = 36;

pub(super) fn populate(layout: &mut Layout, machine: &Machine, n: usize) {
    let bus = |id| machine.sockets[n].stack(id).map_or(0, |stack| stack.bus);
    let buses = u64::from_le_bytes([bus(0), bus(1), bus(2), bus(3), bus(4), bus(5), 0, 0x80]);
    layout
        .msrs
        .insert((n, CPU_BUS_NUMBER), Msr::Constant(buses));
    layout.msrs.insert((n, GLOBAL_CONTROL), Msr::GlobalControl);

    layout.add_ubox(machine, n, Location::new(bus(0), 8, 0), 0x2014);
    let upi = UpiFunction {
        device_id: 0x2058,
        control: 0x378,
        counter: 0x318,
    };
    layout.add_links(machine, n, Location::new(bus(3), 0x0e, 0), upi);

    for id in 0..6 {
        let base = 0xa40 + 0x20 * u32::from(id);
        let traffic = layout.add_iio(machine, n, Some(id), [base, base + 8, base + 1]);
        layout.add_free_running(n, base + 5, traffic.clock(), FREE_RUNNING_WIDTH);
        for port in 0..4 {
            let (first, p) = (0xb00 + 0x10 * u32::from(id), u32::from(port));
            for (address, rate) in [
                (first + p, traffic.arriving(port, 4)),
                (first + 4 + p, traffic.leaving(port, 4)),
                // Cycles in which the port is in use.
                (first + 8 + 2 * p, traffic.arriving(port, 32)),
                (first + 9 + 2 * p, traffic.leaving(port, 32)),
            ] {
                layout.add_free_running(n, address, rate, FREE_RUNNING_WIDTH);
            }
        }
    }
}
