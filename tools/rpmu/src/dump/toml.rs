// SPDX-License-Identifier: GPL-2.0

//! The style of a machine file: registers in hexadecimal, and a line for each item of a list.

use crate::table::printable;
use toml_edit::{value, Array, InlineTable, Table, Value};

/// An integer that shows as at least so many hexadecimal digits.
pub fn hex(number: impl Into<u32>, digits: usize) -> Value {
    let text = format!("0x{:0digits$x}", number.into());
    text.parse().expect("a hexadecimal number is TOML")
}

/// TOML's integers are signed, so a machine file has a quadword as a string.
pub fn quadword(number: u64) -> Value {
    format!("{number:#018x}").into()
}

/// Adds a list to `table`, unless it is empty.
pub fn add_list(table: &mut Table, key: &str, items: impl IntoIterator<Item = InlineTable>) {
    let mut list = Array::new();
    for item in items {
        list.push_formatted(Value::from(item).decorated("\n    ", ""));
    }
    list.set_trailing_comma(true);
    list.set_trailing("\n");
    if !list.is_empty() {
        table[key] = value(list);
    }
}

/// Lines of comment. No text can break out of them.
pub fn comments(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let line = |text: &str| ["# ", &printable(text), "\n"].concat();
    lines.into_iter().map(|text| line(text.as_ref())).collect()
}

/// Puts lines of comment above a key that `table` has.
pub fn comment(table: &mut Table, key: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) {
    if let Some(mut key) = table.key_mut(key) {
        key.leaf_decor_mut().set_prefix(comments(lines));
    }
}
