// SPDX-License-Identifier: GPL-2.0

//! The check of which IIO PMU, and which of its ports, a device is said to be behind.
//!
//! A read of a device's configuration space is traffic that any device takes, and that a stack counts.

use super::outcome::{judge, leave_out, Checked};
use crate::host::{devices::Device, wiring::Wiring, Sysfs};
use crate::probe::{Probe, UNSTEADY};
use crate::traffic::parts::{self, Part};
use crate::traffic::{iio, meters::Code, Meters};
use anyhow::{Context, Result};
use std::fs::File;
use std::os::unix::fs::FileExt;

/// Intel lists it up to Ice Lake.
const CONFIGURATION_READS: Code = (0xc1, 0x40);

enum Seen<'a> {
    AtItsPort,
    Elsewhere(&'a str),
    Nowhere,
}

fn find<'a>(
    sysfs: &Sysfs,
    wiring: &'a Wiring,
    part: &Part<'_>,
    device: &Device,
) -> Result<Seen<'a>> {
    let mut probe = Probe::new(Meters::new(sysfs, &wiring.placement));
    let mut sums = vec![iio::count(
        &mut probe.meters,
        part,
        &[CONFIGURATION_READS],
        1.0,
    )?];
    let stacks = wiring
        .stacks
        .iter()
        .filter(|stack| wiring.placement.counts(&stack.pmu, stack.socket));
    let stacks = Vec::from_iter(stacks.filter(|stack| stack.socket == part.stack.socket));
    for stack in &stacks {
        sums.push(iio::count(
            &mut probe.meters,
            &Part::whole(stack)?,
            &[CONFIGURATION_READS],
            1.0,
        )?);
    }
    let path = sysfs.path(&format!("bus/pci/devices/{}/config", device.address));
    let file = File::open(&path).with_context(|| format!("cannot open {path:?}"))?;
    let mut read_its_id = || Ok(file.read_exact_at(&mut [0; 4], 0).map(|()| 1.0)?);
    let shares = probe
        .shares(&sums, &mut read_its_id, &|_| true)?
        .context(UNSTEADY)?;
    Ok(match shares.iter().position(|&share| share > 0.5) {
        Some(0) => Seen::AtItsPort,
        Some(other) => Seen::Elsewhere(&stacks[other - 1].pmu.name),
        None => Seen::Nowhere,
    })
}

pub fn map(sysfs: &Sysfs, wiring: &Wiring) -> Checked {
    let (mut found, mut unseen) = (0, 0);
    for part in parts::select(wiring, &[], true)? {
        let is_counted = wiring.placement.counts(&part.stack.pmu, part.stack.socket);
        let Some(device) = part
            .port
            .devices
            .first()
            .filter(|_| is_counted && part.root_port.is_some())
        else {
            continue;
        };
        match find(sysfs, wiring, &part, device)? {
            Seen::AtItsPort => found += 1,
            Seen::Nowhere => unseen += 1,
            Seen::Elsewhere(pmu) => {
                return judge(
                    false,
                    format!(
                        "reads of {} are counted by {pmu}, but not as {}",
                        device.address, part.port
                    ),
                );
            }
        }
    }
    match (found, unseen) {
        (0, 0) => leave_out("no root port that the driver knows has a device"),
        (0, _) => leave_out("no stack counts reads of a device's configuration space"),
        _ => judge(
            unseen == 0,
            format!(
                "{found} of {} ports count the reads of their own device",
                found + unseen
            ),
        ),
    }
}
