// SPDX-License-Identifier: GPL-2.0

//! What the functions of a built module call, and how much of the stack they take.

use anyhow::Result;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex, SymbolKind};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub const TRAP: &str = "(trap)";
pub const INDIRECT: &str = "(indirect)";

/// What each of the module's functions calls or jumps to.
pub type Graph = BTreeMap<String, BTreeSet<String>>;

/// The bytes of the stack that each function takes itself.
pub type Frames = BTreeMap<String, u64>;

struct Function {
    name: String,
    section: SectionIndex,
    addresses: Range<u64>,
}

fn pushed_by(instruction: &Instruction) -> u64 {
    match instruction.mnemonic() {
        Mnemonic::Push => 8,
        Mnemonic::Sub if instruction.op0_register() == Register::RSP => instruction
            .try_immediate(1)
            .ok()
            .filter(|&bytes| bytes as i64 > 0)
            .unwrap_or(0),
        _ => 0,
    }
}

pub fn read(module: &[u8]) -> Result<(Graph, Frames)> {
    let file = object::File::parse(module)?;
    let name = |symbol: &object::Symbol| {
        Ok::<_, object::Error>(format!("{:#}", rustc_demangle::demangle(symbol.name()?)))
    };
    let mut functions = Vec::new();
    for symbol in file
        .symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text)
    {
        if let Some(section) = symbol.section_index() {
            functions.push(Function {
                name: name(&symbol)?,
                section,
                addresses: symbol.address()..symbol.address() + symbol.size(),
            });
        }
    }
    let at = |section, address| {
        let mut all = functions.iter();
        let found = all
            .find(|function| function.section == section && function.addresses.contains(&address));
        found.map_or_else(
            || format!("section {section:?} at {address:#x}"),
            |function| function.name.clone(),
        )
    };

    let (mut graph, mut frames) = (Graph::new(), Frames::new());
    for section in file.sections() {
        let relocations: BTreeMap<_, _> = section.relocations().collect();
        // A relocation replaces the target that the instruction itself shows.
        let target = |instruction: &Instruction| -> Result<String> {
            let Some((&place, relocation)) = relocations
                .range(instruction.ip()..instruction.next_ip())
                .next()
            else {
                return Ok(match instruction.op0_kind() {
                    OpKind::NearBranch64 => at(section.index(), instruction.near_branch_target()),
                    _ => INDIRECT.to_owned(),
                });
            };
            let RelocationTarget::Symbol(index) = relocation.target() else {
                return Ok(INDIRECT.to_owned());
            };
            let symbol = file.symbol_by_index(index)?;
            let address = symbol.address().wrapping_add_signed(relocation.addend());
            Ok(match symbol.section_index() {
                Some(section) => at(section, address.wrapping_add(instruction.next_ip() - place)),
                None if symbol.name()?.starts_with("__x86_indirect_") => INDIRECT.to_owned(),
                None => name(&symbol)?,
            })
        };
        for function in functions
            .iter()
            .filter(|function| function.section == section.index())
        {
            let Range { start, end } = function.addresses;
            let code = &section.data()?[start as usize..end as usize];
            let targets = graph.entry(function.name.clone()).or_default();
            // It begins with the return address. Several instances can have one name.
            let mut frame = 8;
            for instruction in Decoder::with_ip(64, code, start, DecoderOptions::NONE) {
                frame += pushed_by(&instruction);
                match instruction.flow_control() {
                    FlowControl::Exception => _ = targets.insert(TRAP.to_owned()),
                    FlowControl::Next | FlowControl::Return => {}
                    // Padding after a return or a jump.
                    _ if instruction.mnemonic() == Mnemonic::Int3 => {}
                    _ => _ = targets.insert(target(&instruction)?),
                }
            }
            let largest = frames.entry(function.name.clone()).or_default();
            *largest = frame.max(*largest);
        }
    }
    Ok((graph, frames))
}
