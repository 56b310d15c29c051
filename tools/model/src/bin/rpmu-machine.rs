// SPDX-License-Identifier: GPL-2.0

//! Checks a machine file and prints QEMU's arguments for it, one to a line. A machine with several
//! PCI segments needs an ACPI table too, which this writes to TABLE.

use rpmu_model::machine::Machine;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

fn qemu_arguments(file: &OsString, table: Option<&OsString>) -> Result<Vec<String>, String> {
    let machine = Machine::load(Path::new(file))?;
    let mut arguments = machine.qemu_arguments();
    if let (Some(path), Some(table)) = (table.map(Path::new), machine.acpi_table()) {
        std::fs::write(path, table).map_err(|error| format!("{}: {error}", path.display()))?;
        arguments.extend(["-acpitable".to_owned(), format!("file={}", path.display())]);
    }
    Ok(arguments)
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let result = match arguments.as_slice() {
        [file] | [file, _] => qemu_arguments(file, arguments.get(1)),
        _ => Err("usage: rpmu-machine FILE [TABLE]".to_owned()),
    };
    match result {
        Ok(arguments) => {
            println!("{}", arguments.join("\n"));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{}", error.trim_end());
            ExitCode::FAILURE
        }
    }
}
