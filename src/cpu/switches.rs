// SPDX-License-Identifier: GPL-2.0

//! The files by which root changes the vendor's settings.

use super::{
    hw::{Switch, Vendor},
    owner::Owner,
    state::Cpus,
};
use crate::sys::{
    smp,
    sysfs::{Group, Text},
};
use kernel::{fmt::Write, prelude::*, str::Formatter, sync::Arc};

struct File<V: Vendor> {
    owner: Arc<Owner<Cpus<V>>>,
    index: usize,
}

impl<V: Vendor> File<V> {
    fn switch(&self) -> Option<&Switch> {
        self.owner.counters().hw.switches().nth(self.index)
    }
}

impl<V: Vendor> Text for File<V> {
    fn show(&self, out: &mut Formatter<'_>) -> Result {
        let is_on = self.switch().ok_or(ENOENT)?.is_on.get();
        Ok(out.write_str(if is_on { "1" } else { "0" })?)
    }

    fn is_switch(&self) -> bool {
        true
    }

    fn turn(&self, on: bool) {
        let Some(switch) = self.switch() else { return };
        switch.is_on.set(on);
        if let Some(apply) = switch.apply {
            // Not `on`: of two writers at once, the last must have its way on every CPU.
            smp::on_each_cpu(|cpu| apply(cpu, switch.is_on.get()));
        }
    }
}

pub(super) fn add_files<V: Vendor>(group: &mut Group, owner: &Arc<Owner<Cpus<V>>>) -> Result {
    for (index, switch) in owner.counters().hw.switches().enumerate() {
        group.add_live(
            fmt!("{}", switch.name),
            File {
                owner: owner.clone(),
                index,
            },
        )?;
    }
    Ok(())
}
