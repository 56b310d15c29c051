// SPDX-License-Identifier: GPL-2.0

//! The `rpmu` command's reports.

use super::os;
use crate::harness::require;
use serde_json::Value;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

/// How much traffic [`with_traffic`] sends.
pub const SECONDS: u64 = 1000;

pub fn need(program: &str) {
    require(
        os::has_program(program),
        "perf, rpmu, tmux, Prometheus or PCM on PATH",
    );
}

/// Runs a command with [`SECONDS`] of traffic as its workload.
pub fn with_traffic(command: &str) -> String {
    need(command.split(' ').next().unwrap());
    let (program, seconds) = (os::sibling("selftest"), SECONDS.to_string());
    let words: Vec<_> = command
        .split(' ')
        .chain(["--", &program, "--traffic", &seconds])
        .collect();
    os::run(&words)
}

/// What one of perf's metrics in MB/s adds up to, with [`SECONDS`] of traffic.
pub fn metric_megabytes(metric: &str) -> f64 {
    let output = with_traffic(&format!("perf stat -a -j -M {metric}"));
    let lines: Vec<Value> = output
        .lines()
        .map(|line| serde_json::from_str(line).expect(&output))
        .collect();
    let figure = |field: &str, text: &str, key: &str| -> f64 {
        let line = lines.iter().find(|line| {
            line[field]
                .as_str()
                .is_some_and(|found| found.contains(text))
        });
        line.expect(&output)[key].as_str().unwrap().parse().unwrap()
    };
    figure("metric-unit", metric, "metric-value")
        * figure("event", "duration_time", "counter-value")
        / 1e9
}

/// The rows of the first report in some output.
pub fn rows(output: &str, key: &str) -> Vec<Value> {
    let report: Value = serde_json::from_str(output.lines().next().unwrap()).expect(output);
    report[key].as_array().unwrap().clone()
}

/// The rows and the messages of `rpmu iostat TOPIC`, with `meanwhile` as its workload.
pub fn rows_during(topic: &str, key: &str, meanwhile: impl FnOnce()) -> (Vec<Value>, String) {
    need("rpmu");
    let mut child = Command::new("rpmu")
        .args([
            "iostat",
            topic,
            "--json",
            "--",
            "sh",
            "-c",
            "echo; read line",
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut errors = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    errors.find(String::is_empty).unwrap();
    meanwhile();
    child.stdin.take().unwrap().write_all(b"\n").unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    (
        rows(&String::from_utf8(output.stdout).unwrap(), key),
        errors.collect(),
    )
}

/// `rpmu iostat`, as it prints one JSON report after another.
pub struct Live {
    pub child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Live {
    pub fn start(arguments: &str) -> Self {
        need("rpmu");
        let mut command = Command::new("rpmu");
        command
            .arg("iostat")
            .args(arguments.split(' '))
            .arg("--json");
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, lines }
    }

    pub fn next_line(&mut self) -> String {
        self.lines.next().unwrap().unwrap()
    }

    pub fn next(&mut self) -> Value {
        serde_json::from_str(&self.next_line()).unwrap()
    }

    /// Sends Ctrl-C, and returns the reports that are left.
    pub fn finish(mut self) -> Vec<Value> {
        // SAFETY: No preconditions.
        os::check(unsafe { libc::kill(self.child.id() as i32, libc::SIGINT) }).unwrap();
        let rest = self
            .lines
            .map(|line| serde_json::from_str(&line.unwrap()).unwrap())
            .collect();
        assert!(self.child.wait().unwrap().success());
        rest
    }
}
