// SPDX-License-Identifier: GPL-2.0

//! What a dump leaves alone.

use super::modelled::{DEVICES, MSRS};
use super::{dump, host, DISCOVERY};
use crate::host::fake::unprivileged;
use crate::host::names;
use rpmu_abi::cpuid::{Cpuid, EBX};

/// As the manual has them.
fn listed_offsets(device_id: &str) -> Option<&'static [usize]> {
    Some(match device_id {
        "0x2014" | "0x3450" | "0x3250" => &[0xc0, 0xd4],
        "0x2058" | "0x3441" | "0x3241" => &[0x94, 0x120],
        "0x09a2" => &[0x3f4],
        "0x09a6" => &[
            0x190, 0x194, 0x198, 0x19c, 0x1a0, 0x1c0, 0x1c4, 0x1c8, 0x1cc,
        ],
        "0x325b" => &[0x94],
        // Where the model has its two capabilities.
        "0x09a7" => &[0x100, 0x108, 0x110, 0x118, 0x11c],
        _ => return None,
    })
}

#[test]
fn nothing_but_the_listed_registers_matters_and_nothing_is_changed() {
    for machine in ["skx-2s", "icx-2s", "spr-2s-snc"] {
        let host = host(machine);
        let (files, expected) = (host.files(), dump(&host));
        assert!(host.files() == files);

        // Another vendor's device, with the ID of a link.
        host.add_function("0000:44:00.0", &[0x2058_1234]);
        host.forbid(&format!("{DEVICES}/0000:44:00.0/config"));
        for (file, bytes) in &files {
            let (kept, width): (Vec<_>, _) = if file.ends_with("/msr") {
                (MSRS.iter().map(|&address| address as usize).collect(), 8)
            } else if let Some(directory) = file.strip_suffix("/config") {
                let id = String::from_utf8_lossy(&files[&format!("{directory}/device")]);
                let Some(offsets) = listed_offsets(id.trim()) else {
                    host.forbid(file);
                    continue;
                };
                (offsets.into(), 4)
            } else {
                continue;
            };
            let mut junk = [0xa5; 0x1000];
            for offset in kept.into_iter().filter(|&offset| offset < bytes.len()) {
                junk[offset..][..width].copy_from_slice(&bytes[offset..][..width]);
            }
            host.write(file, junk);
        }
        assert_eq!(unprivileged(|| dump(&host)), expected);
    }
}

#[test]
fn no_serial_number_gets_in() {
    const SERIAL: u32 = 0x5e71_a15e;
    const PPIN: u64 = 0x4f;
    let mut host = host("spr-2s-snc");
    let expected = dump(&host);

    host.system.cpuid.0.insert((3, 0), [SERIAL; 4]);
    *host.register(1, EBX) = SERIAL;
    host.patch("dev/cpu/0/msr", PPIN, &[SERIAL.to_le_bytes(); 2].concat());
    host.write(
        "sys/devices/system/cpu/cpu0/topology/ppin",
        format!("{SERIAL:#x}\n"),
    );
    // A Device Serial Number capability comes first in each function.
    for address in names(&host.path(DEVICES)).unwrap() {
        for (offset, value) in [(0x100, 0x1101_0003), (0x104, SERIAL), (0x108, SERIAL)] {
            host.set_config(&address, offset, value);
        }
    }
    // What the table's BAR has after the table.
    host.patch(
        &format!("{DEVICES}/{DISCOVERY}/resource0"),
        0x800,
        &[1, 0, 0, 0, 0, 0, 0, 0].repeat(256),
    );
    assert_eq!(dump(&host), expected);
}

#[test]
fn this_cpu_is_not_asked_for_its_serial_number() {
    let leaves = Cpuid::read().0;
    assert!(leaves.contains_key(&(1, 0)) && !leaves.contains_key(&(3, 0)));
}
