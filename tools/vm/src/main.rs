// SPDX-License-Identifier: GPL-2.0

//! What `scripts/vm` and `scripts/count` run: `rpmu-vm CHECKOUT vm|count ARGUMENT...`.
//!
//! It runs on the host, and so is linked statically. QEMU runs in the build root.

// Each of these uses only those above it.
mod failure;

mod checkout;

mod shares;

mod options;

mod count;

mod hardware;

mod monitor;

mod notices;

mod qemu;

mod states;

mod guest;

use anyhow::{bail, Result};
use checkout::Checkout;
use options::Request;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn run() -> Result<u8> {
    let mut arguments = std::env::args_os().skip(1);
    let (Some(top), Some(entry)) = (arguments.next(), arguments.next()) else {
        bail!("run scripts/vm or scripts/count");
    };
    let checkout = Checkout(top.into());
    let request = match entry == "count" {
        true => count::parse(arguments.collect(), |name| std::env::var_os(name))?,
        false => options::parse(arguments.collect())?,
    };
    match request {
        Request::Run(options) => guest::run(&checkout, &options),
        // The entries have the text, so that it needs no build.
        Request::Help => Err(Command::new(checkout.script(entry))
            .arg("--help")
            .exec()
            .into()),
    }
}

fn main() -> ExitCode {
    ExitCode::from(run().unwrap_or_else(failure::report))
}
