// SPDX-License-Identifier: GPL-2.0

//! A socket of Ice Lake-SP.

use super::layout::{Layout, Msr, UpiFunction};
use crate::machine::Machine;
use crate::pci::Location;

const GLOBAL_CONTROL: u32 = 0x700;

/// Each IIO block's stack, its control register and its first bandwidth counter.
const BLOCKS: [(u8, u32, u32); 6] = [
    (1, 0xa50, 0xaa0),
    (2, 0xa70, 0xab0),
    (3, 0xa90, 0xac0),
    (4, 0xae0, 0xb30),
    (5, 0xb00, 0xb40),
    (0, 0xb20, 0xb50),
];

pub(super) fn populate(layout: &mut Layout, machine: &Machine, n: usize) {
    let bus = machine.sockets[n].ubox_bus.expect("it has been checked");
    layout.msrs.insert((n, GLOBAL_CONTROL), Msr::GlobalControl);
    layout.add_ubox(machine, n, Location::new(bus, 0, 0), 0x3450);
    let upi = UpiFunction {
        device_id: 0x3441,
        control: 0x318,
        counter: 0x320,
    };
    layout.add_links(machine, n, Location::new(bus, 2, 1), upi);
    layout.add_stack_roots(n, &machine.sockets[n]);

    for (id, base, bandwidth) in BLOCKS {
        let traffic = layout.add_iio(machine, n, Some(id), [base, base + 8, base + 1]);
        layout.add_free_running(n, base + 5, traffic.clock(), 48);
        for port in 0..8 {
            let rate = traffic.arriving(port, 32);
            layout.add_free_running(n, bandwidth + u32::from(port), rate, 48);
        }
    }
}
