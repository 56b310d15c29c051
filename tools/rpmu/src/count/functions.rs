// SPDX-License-Identifier: GPL-2.0

//! Puts the model's blocks of code down to functions.
//!
//! The model knows no processes, and two programs may have the same addresses. So a block belongs to
//! the file that was mapped there and has its bytes.

use super::mappings::Mapping;
use crate::table::printable;
use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSegment, ObjectSymbol, SymbolKind};
use rpmu_control::Block;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

/// The name for code without a symbol, as perf has it.
const UNKNOWN: &str = "[unknown]";

/// Without a library's version, so that an upgrade does not rename its functions.
fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let end = name.find(".so.").map_or(name.len(), |at| at + ".so".len());
    name[..end].to_owned()
}

/// Without the hash that Rust adds, which changes with every build.
fn demangled(symbol: &str) -> String {
    let rust = rustc_demangle::try_demangle(symbol).map(|name| format!("{name:#}"));
    let cpp = || {
        cpp_demangle::Symbol::new(symbol)
            .ok()?
            .demangle(&Default::default())
            .ok()
    };
    rust.ok()
        .or_else(|| symbol.starts_with("_Z").then(cpp)?)
        .unwrap_or_else(|| symbol.to_owned())
}

/// Adds up the `instructions` at each offset of an ELF file by symbol. `None` if it is no such file.
fn by_symbol<'a>(file: &'a [u8], instructions: &[(u64, u64)]) -> Option<BTreeMap<&'a [u8], u64>> {
    let elf = ElfFile64::<LittleEndian>::parse(file).ok()?;
    let mut symbols = Vec::from_iter(
        elf.symbols()
            .chain(elf.dynamic_symbols())
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() != 0),
    );
    symbols.sort_by_cached_key(ObjectSymbol::address);
    let segments = Vec::from_iter(elf.segments().map(|own| (own.file_range(), own.address())));
    let symbol_at = |offset: u64| {
        let address = segments.iter().find_map(|&((start, size), address)| {
            address.checked_add(offset.checked_sub(start).filter(|&into| into < size)?)
        })?;
        let below = &symbols[..symbols.partition_point(|own| own.address() <= address)];
        let start = below.last()?.address();
        let aliases = below.iter().rev().take_while(|own| own.address() == start);
        aliases
            .filter(|own| address - start < own.size())
            .filter_map(|own| own.name_bytes().ok())
            .min_by_key(|name| (name.starts_with(b"_"), name.len(), *name))
    };
    let mut sums = BTreeMap::new();
    for &(offset, count) in instructions {
        *sums
            .entry(symbol_at(offset).unwrap_or(UNKNOWN.as_bytes()))
            .or_default() += count;
    }
    Some(sums)
}

/// The blocks that belong to no file yet, by their addresses.
struct Unclaimed(Vec<Block>);

impl Unclaimed {
    /// Takes those in `mapping` that `fit` at their offset in the file. Returns that, and their counts.
    fn claim(&mut self, mapping: &Mapping, fit: impl Fn(u64, &[u8]) -> bool) -> Vec<(u64, u64)> {
        let first = self
            .0
            .partition_point(|block| block.address < mapping.start);
        let inside = self.0[first..]
            .iter_mut()
            .take_while(|block| block.address - mapping.start < mapping.length);
        let claim = |block: &mut Block| {
            let offset = mapping.offset.wrapping_add(block.address - mapping.start);
            (block.instructions != 0 && fit(offset, block.code()))
                .then(|| (offset, std::mem::take(&mut block.instructions)))
        };
        inside.filter_map(claim).collect()
    }
}

/// The instructions of each function, as "name (file)". The mappings' paths start from `root`.
pub fn count(
    mut blocks: Vec<Block>,
    mappings: &BTreeSet<Mapping>,
    root: &Path,
) -> BTreeMap<String, u64> {
    blocks.sort_unstable_by_key(|block| block.address);
    let (mut blocks, mut functions) = (Unclaimed(blocks), BTreeMap::new());
    let mut add = |symbol: &str, path: &Path, instructions: u64| {
        let name = printable(&format!("{} ({})", demangled(symbol), file_name(path)));
        *functions.entry(name.trim().to_owned()).or_default() += instructions;
    };
    let mut without_file = Vec::new();
    for same in Vec::from_iter(mappings).chunk_by(|a, b| a.path == b.path) {
        let path = &same[0].path;
        let file = File::open(root.join(path.strip_prefix("/").unwrap_or(path)));
        // SAFETY: The command has ended, and with it all that could be expected to change the file.
        let Ok(file) = file.and_then(|file| unsafe { Mmap::map(&file) }) else {
            without_file.extend_from_slice(same);
            continue;
        };
        let fit = |offset, code: &[u8]| {
            file.get(offset as usize..)
                .is_some_and(|own| own.starts_with(code))
        };
        let own = Vec::from_iter(same.iter().flat_map(|mapping| blocks.claim(mapping, fit)));
        match by_symbol(&file, &own) {
            Some(sums) => sums
                .into_iter()
                .for_each(|(name, sum)| add(&String::from_utf8_lossy(name), path, sum)),
            None => own.iter().for_each(|&(_, count)| add(UNKNOWN, path, count)),
        }
    }
    // A compiler's output at run time, and files that are gone.
    for mapping in without_file {
        let own = blocks.claim(mapping, |_, _| true);
        if !own.is_empty() {
            add(
                UNKNOWN,
                "no file".as_ref(),
                own.iter().map(|(_, count)| count).sum(),
            );
        }
    }
    functions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_nothing_that_changes_with_a_build_or_a_version() {
        assert_eq!(
            demangled("_ZN5words4main17h0123456789abcdefE"),
            "words::main"
        );
        assert_eq!(demangled("_ZN4Tree6insertEi"), "Tree::insert(int)");
        assert_eq!(demangled("f"), "f");
        assert_eq!(
            file_name("/usr/lib/libsqlite3.so.0.8.6".as_ref()),
            "libsqlite3.so"
        );
        assert_eq!(file_name("/share/my.sort".as_ref()), "my.sort");
    }
}
