// SPDX-License-Identifier: GPL-2.0

//! The commands of the README and the manual that use the driver.

use anyhow::Result;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TextMergeStream};
use roxmltree::{Document, Node, ParsingOptions};

const PROGRAMS: [&str; 5] = ["perf", "rpmu", "rr", "grep", "cat"];
const SETTINGS: [&str; 2] = [">/sys/devices/cpu/", ">/sys/devices/rpmu/"];

/// The blocks of a Markdown file that are marked `sh`.
pub fn shell_blocks(markdown: &str) -> Vec<String> {
    let events = Vec::from_iter(TextMergeStream::new(Parser::new(markdown)));
    let block = |pair: &[Event]| match pair {
        [Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))), Event::Text(text)] => {
            (&**language == "sh").then(|| text.to_string())
        }
        _ => None,
    };
    events.windows(2).filter_map(block).collect()
}

/// The literal blocks of a page that Sphinx has written as XML, without the files that it includes.
pub fn literal_blocks(xml: &str) -> Result<Vec<String>> {
    let options = ParsingOptions {
        allow_dtd: true,
        ..Default::default()
    };
    let page = Document::parse_with_options(xml, options)?;
    let blocks = page
        .descendants()
        .filter(|node| node.has_tag_name("literal_block") && !node.has_attribute("source"));
    let text = |block: Node| block.text().unwrap_or_default().to_owned();
    Ok(blocks.map(text).collect())
}

/// From its first prompt on, a block's lines without one are output.
fn typed_lines(block: &str) -> impl Iterator<Item = &str> {
    let mut has_prompts = false;
    block.lines().map(str::trim_start).filter_map(move |line| {
        let command = line.strip_prefix("$ ");
        has_prompts |= command.is_some();
        command.or((!has_prompts).then_some(line))
    })
}

/// A line as root would type it in a guest.
fn in_guest(line: &str) -> &str {
    let line = line.split(" #").next().unwrap_or_default().trim_end();
    let line = line.strip_prefix("sudo ").unwrap_or(line);
    let Some((runner, command)) = line.split_once(" -- ") else {
        return line;
    };
    match Vec::from_iter(runner.split(' '))[..] {
        [program] | [program, "--machine", _] if program.ends_with("scripts/vm") => command,
        _ => line,
    }
}

fn uses_the_driver(command: &str) -> bool {
    match command.split_once(' ') {
        Some(("echo", rest)) => SETTINGS.iter().any(|setting| rest.contains(setting)),
        Some((program, _)) => PROGRAMS.contains(&program),
        None => false,
    }
}

/// Each once, in the order in which they first stand.
pub fn commands(blocks: &[String]) -> Vec<&str> {
    let mut commands = Vec::new();
    for command in blocks
        .iter()
        .flat_map(|block| typed_lines(block))
        .map(in_guest)
    {
        if uses_the_driver(command) && !commands.contains(&command) {
            commands.push(command);
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_shell_and_literal_blocks_are_read() {
        let markdown =
            "perf top\n\n```\nperf list\n```\n\n- a\n  ```sh\n  perf stat\n  ls\n  ```\n";
        assert_eq!(shell_blocks(markdown), ["perf stat\nls\n"]);
        let xml = "<a><literal>perf top</literal><literal_block>rpmu top &gt;x</literal_block></a>";
        assert_eq!(literal_blocks(xml).unwrap(), ["rpmu top >x"]);
    }

    #[test]
    fn a_command_is_as_root_types_it_in_a_guest() {
        let blocks = [
            "sudo perf stat -- ls   # counts\nmake\necho 1 >/sys/devices/cpu/rdpmc\necho 1 >x",
            "$ /a/scripts/vm --machine adl -- rpmu top\nrpmu 0.1\n$ perf stat -- ls",
            "scripts/vm --kernel debug -- perf list",
        ];
        assert_eq!(
            commands(&blocks.map(String::from)),
            [
                "perf stat -- ls",
                "echo 1 >/sys/devices/cpu/rdpmc",
                "rpmu top"
            ]
        );
    }
}
