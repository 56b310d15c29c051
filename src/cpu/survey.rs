// SPDX-License-Identifier: GPL-2.0

//! Finds each kind of core, and tries its registers on a CPU of that kind.

use super::{
    hw::{
        probe::{Environment, Unsupported},
        trial, Counters, Vendor,
    },
    reserved::{self, Reserved},
};
use crate::sys::{percpu::ThisCpu, perf::BuiltIn, smp};
use kernel::prelude::*;

/// Runs `action` on the first online CPU of a kind, if there is one.
fn on_kind<V: Vendor, T: Send>(
    environment: &Environment,
    kind: usize,
    action: impl Fn(&ThisCpu) -> T + Sync,
) -> Option<T> {
    let if_of_kind =
        |this_cpu: &ThisCpu| (V::kind_of(this_cpu, environment) == kind).then(|| action(this_cpu));
    smp::online_cpus().find_map(|cpu| smp::on_cpu(cpu, if_of_kind).ok().flatten())
}

/// Fails with `ENODEV` if the registers that CPUID has promised do not work.
#[inline(never)]
pub(super) fn test_registers<V: Vendor>(
    kinds: &[V],
    environment: &Environment,
    built_in: Option<BuiltIn>,
) -> Result {
    let first = kinds.iter().take(1).map(V::counters);
    let mut reserved = Reserved::default();
    match reserved.acquire(first.flat_map(Counters::general_registers), || Ok(())) {
        // Whoever has the counters has found that they work.
        Err(error) if error == EBUSY => {
            reserved::print_holders(built_in);
            return Ok(());
        }
        other => other?,
    }
    let mut running = None;
    for (kind, hw) in kinds.iter().enumerate() {
        let found = on_kind::<V, _>(environment, kind, |this_cpu| {
            trial::test_registers(hw.counters(), this_cpu)
        });
        let found = found.transpose();
        running = running.or(found
            .map_err(|why| why.report(&environment.identity))?
            .flatten());
    }
    if let Some((msr, value)) = running {
        pr_warn!(
            "firmware left a counter running on a CPU (MSR {:#x} is {:#x}); its first event will stop it\n",
            msr.address(),
            value
        );
    }
    Ok(())
}

/// Every kind that the model can have, by its number, whether or not such a CPU is online. Fails
/// with `ENODEV`, and logs why, if one cannot be driven. It writes no counter.
#[inline(never)]
pub(super) fn kinds<V: Vendor>(environment: &Environment) -> Result<KVec<V>> {
    let mut kinds = KVec::new();
    for kind in 0..smp::on_this_cpu(|this_cpu| V::kind_count(this_cpu, environment)) {
        let probe = |this_cpu: &ThisCpu| V::probe(this_cpu, environment, kind);
        let hw = on_kind::<V, _>(environment, kind, probe)
            .unwrap_or_else(|| smp::on_this_cpu(probe))
            .map_err(|why: Unsupported| why.report(&environment.identity))?;
        kinds.push(hw, GFP_KERNEL)?;
    }
    if !kinds.iter().all(V::is_listed) {
        pr_notice!(
            "{} is not on the driver's list, so only its architectural events are counted\n",
            environment.identity
        );
    }
    Ok(kinds)
}
