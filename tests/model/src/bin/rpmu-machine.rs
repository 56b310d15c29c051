// SPDX-License-Identifier: GPL-2.0

//! Checks a machine file and prints QEMU's arguments for it, one to a line.

use rpmu_model::machine::Machine;
use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let result = match arguments.as_slice() {
        [file] => Machine::load(Path::new(file)),
        _ => Err("usage: rpmu-machine FILE".to_owned()),
    };
    match result {
        Ok(machine) => {
            println!("{}", machine.qemu_arguments().join("\n"));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{}", error.trim_end());
            ExitCode::FAILURE
        }
    }
}
