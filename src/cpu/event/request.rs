// SPDX-License-Identifier: GPL-2.0

//! Accepts a new event or refuses it. No register is touched.

use super::data::Data;
use crate::assign::Assignment;
use crate::cpu::hw::{Encoding, Vendor};
use crate::sys::{
    perf::{self, Request},
    x86,
};
use kernel::error::{code::EINVAL, Result};

pub(in crate::cpu) fn accept<V: Vendor>(
    hw: &V,
    request: &Request<'_, Data<V::Config>>,
) -> Result<Data<V::Config>> {
    let encoding = hw.encode(request.attr())?;
    // Refusing an inherited event would fail the fork. Since its parent was admitted, KVM may have
    // started, the task may have dropped its rights, or more of the group may have been enabled.
    if !request.is_inherited() {
        admit(request, &encoding)?;
    }
    Ok(Data::new(encoding))
}

fn admit<C>(request: &Request<'_, Data<C>>, encoding: &Encoding<C>) -> Result {
    let attr = request.attr();
    // Only the built-in driver can tell KVM which counters to stop around a guest.
    if !attr.counts_host() || (!attr.counts_guests() && x86::virtualization_enabled()) {
        return Err(EINVAL);
    }
    if let Some(period) = attr.fixed_period() {
        encoding.periods.check(period)?;
    }
    if encoding.counts_sibling {
        perf::allow_cpu()?;
    }
    let group = request
        .group()
        .map(|event| event.data().encoding.constraint);
    Assignment::find(group.chain([encoding.constraint])).ok_or(EINVAL)?;
    Ok(())
}
