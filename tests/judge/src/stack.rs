// SPDX-License-Identifier: GPL-2.0

//! Bounds the stack that the module's deepest chain of calls takes.

use crate::call_graph::{self, Frames, Graph};
use anyhow::Result;
use std::collections::BTreeMap;

/// A task has 16 KiB, and what the module calls in the kernel can take half of that.
const MOST_BYTES: u64 = 6 << 10;

/// Its bytes, and its functions.
type Chain = (u64, Vec<String>);

fn deepest(name: &str, module: &(Graph, Frames), known: &mut BTreeMap<String, Chain>) -> Chain {
    let (Some(frame), None) = (module.1.get(name), known.get(name)) else {
        return known.get(name).cloned().unwrap_or_default();
    };
    // A function's jumps within itself lead back here.
    known.insert(name.to_owned(), Chain::default());
    let below = module.0[name]
        .iter()
        .map(|target| deepest(target, module, known));
    let (bytes, mut names) = below.max().unwrap_or_default();
    names.insert(0, format!("{frame} {name}"));
    known.insert(name.to_owned(), (bytes + frame, names.clone()));
    (bytes + frame, names)
}

fn judge(module: &(Graph, Frames)) -> (String, bool) {
    let mut known = BTreeMap::new();
    let chains = module
        .1
        .keys()
        .map(|name| deepest(name, module, &mut known));
    let (bytes, names) = chains.max().unwrap_or_default();
    let is_good = (1..=MOST_BYTES).contains(&bytes);
    let (chain, verdict) = (names.join("\n# "), if is_good { "ok" } else { "not ok" });
    let report = format!("KTAP version 1\n1..1\n# {bytes} bytes:\n# {chain}\n{verdict} 1 no_chain_of_calls_takes_over_6_kib\n");
    (report, is_good)
}

/// KTAP with one test, and whether that has passed.
pub fn check(module: &[u8]) -> Result<(String, bool)> {
    Ok(judge(&call_graph::read(module)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_add_up_along_a_chain_and_not_across() {
        let passes = |callee_of_b: &str| {
            let calls = [
                ("a", ["b", "c"]),
                ("b", ["b", callee_of_b]),
                ("c", ["c", "kmalloc"]),
            ];
            let graph =
                calls.map(|(name, targets)| (name.to_owned(), targets.map(str::to_owned).into()));
            judge(&(
                graph.into(),
                calls.map(|(name, _)| (name.to_owned(), 3000)).into(),
            ))
            .1
        };
        assert!(passes("printk") && !passes("c"));
    }
}
