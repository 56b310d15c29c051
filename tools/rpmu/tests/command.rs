// SPDX-License-Identifier: GPL-2.0

//! The command on a made-up sysfs. No PMU there has a CPU, so nothing here opens an event.

use serde_json::{json, Value};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

struct Host(tempfile::TempDir);

struct Outcome {
    status: i32,
    out: String,
    err: String,
}

const PMUS: &str = "bus/event_source/devices";

impl Host {
    fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Sockets 0 and 2 are linked to socket 1.
    fn chain() -> Self {
        let host = Self::empty();
        host.write("devices/system/cpu/online", "0-2");
        for cpu in ["0", "1", "2"] {
            for id in ["physical_package_id", "die_id"] {
                host.write(&format!("devices/system/cpu/cpu{cpu}/topology/{id}"), cpu);
            }
        }
        for pmu in ["upi_0", "upi_1", "iio_2", "iio_10", "iio_free_running_2"] {
            for (file, text) in [
                ("cpumask", ""),
                ("format/event", "config:0-7"),
                ("format/umask", "config:8-15"),
                ("format/ch_mask", "config:36-47"),
                ("format/fc_mask", "config:48-50"),
            ] {
                host.set(&format!("{pmu}/{file}"), text);
            }
        }
        for (file, text) in [
            ("upi_0/die0", "upi_1,die_1"),
            ("upi_1/die1", "upi_0,die_0"),
            ("upi_0/die1", "upi_0,die_2"),
            ("upi_0/die2", "upi_0,die_1"),
            ("iio_2/die0", "0000:17"),
            ("iio_10/die0", "0000:ae"),
            ("iio_2/die1", "0001:17"),
        ] {
            host.set(file, text);
        }
        for (path, class) in [
            ("ae:00.0", "0x060400"),
            ("ae:00.0/0000:af:00.0", "0x010802"),
            ("ae:05.0", "0x088000"),
        ] {
            host.add_function(path, class);
        }
        host
    }

    fn add_function(&self, path: &str, class: &str) {
        for (file, text) in [("class", class), ("vendor", "0x8086"), ("device", "0x0a54")] {
            self.write(&format!("devices/pci0000:ae/0000:{path}/{file}"), text);
        }
    }

    fn remove(&self, file: &str) {
        std::fs::remove_file(self.0.path().join(format!("{PMUS}/uncore_{file}"))).unwrap();
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.0.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{text}\n")).unwrap();
    }

    fn set(&self, file: &str, text: &str) {
        self.write(&format!("{PMUS}/uncore_{file}"), text);
    }

    fn command(&self, arguments: &[&str]) -> Command {
        // A shell's background job ignores SIGINT, and so would the command.
        let mut command = Command::new("env");
        command.args(["--default-signal=INT", env!("CARGO_BIN_EXE_rpmu")]);
        command.env("SYSFS_PATH", self.0.path()).args(arguments);
        command
    }

    fn run_words(&self, arguments: &[&str]) -> Outcome {
        let output = self.command(arguments).output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome {
            status: output.status.code().unwrap(),
            out,
            err,
        }
    }

    fn run(&self, arguments: &str) -> Outcome {
        self.run_words(&arguments.split(' ').collect::<Vec<_>>())
    }

    fn out(&self, arguments: &str) -> String {
        let outcome = self.run(arguments);
        assert_eq!(outcome.status, 0, "{}", outcome.err);
        outcome.out
    }

    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.out(arguments)).unwrap()
    }

    #[track_caller]
    fn assert_fails(&self, arguments: &str, status: i32, message: &str) {
        let outcome = self.run(arguments);
        assert!(outcome.err.contains(message), "{}", outcome.err);
        assert_eq!((outcome.status, outcome.out.as_str()), (status, ""));
    }
}

/// What a program prints for some input, which it must accept in silence.
fn through(program: &[&str], input: &str) -> String {
    let mut command = Command::new(program[0]);
    command
        .args(&program[1..])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_list_goes_by_number_and_shows_what_is_down() {
    let host = Host::chain();
    assert_eq!(
        host.out("iostat list"),
        "S0-uncore_iio_2<0000:17>
S0-uncore_iio_10<0000:ae>
S1-uncore_iio_2<0001:17>
S2-uncore_iio_2<unknown>
S2-uncore_iio_10<unknown>
UPI Link 0 on Socket 0 -> UPI Link 1 on Socket 1
UPI Link 0 on Socket 1 -> UPI Link 0 on Socket 2
UPI Link 0 on Socket 2 -> UPI Link 0 on Socket 1
UPI Link 1 on Socket 0 -> down or absent
UPI Link 1 on Socket 1 -> UPI Link 0 on Socket 0
UPI Link 1 on Socket 2 -> down or absent
"
    );
    let list = host.json("iostat list --json");
    assert_eq!(
        list["links"][3],
        json!({"link": 1, "socket": 0, "state": "down", "peer": null})
    );
    let disk =
        json!({"address": "0000:af:00.0", "id": "8086:0a54", "class": "010802", "driver": null});
    assert_eq!(
        list["ports"][1],
        json!({"socket": 0, "pmu": "uncore_iio_10", "bus": "0000:ae", "devices": [disk]})
    );
    let csv = host.out("iostat list --csv");
    assert_eq!(
        csv.lines().nth(6),
        Some("UPI Link 0 on Socket 0 -> UPI Link 1 on Socket 1,0,uncore_upi_0,,1,1")
    );
}

#[test]
fn the_topology_counts_hops() {
    let host = Host::chain();
    assert_eq!(
        host.out("topology --csv"),
        "Hops,Socket 0,Socket 1,Socket 2\nSocket 0,0,1,2\nSocket 1,1,0,1\nSocket 2,2,1,0\n"
    );
    assert!(!host.out("topology").contains("disagree"));
    let picture = through(&["dot", "-Tplain"], &host.out("topology --dot"));
    assert_eq!(
        picture
            .lines()
            .filter(|line| line.starts_with("edge"))
            .count(),
        2
    );
}

#[test]
fn a_link_whose_ends_disagree_is_flagged_and_is_no_path() {
    for (far_end, problem) in [
        ("upi_1,die_1", "that leads to UPI Link 0 on Socket 0"),
        ("upi_1,die_0", "that is down or absent"),
        ("upi_31,die_15", "there is no such link"),
        ("upi_0,die_2", "that is its own socket"),
    ] {
        let host = Host::chain();
        host.set("upi_0/die2", far_end);
        assert!(host.out("topology").contains(problem));
        assert!(host.run("topology --csv").err.contains(problem));
        assert_eq!(host.json("topology --json")["hops"][0], json!([0, 1, null]));
        assert!(through(&["dot", "-Tplain"], &host.out("topology --dot")).contains("dashed red"));
    }
}

#[test]
fn a_row_without_a_measurement_has_no_number() {
    let host = Host::chain();
    let rows = host.json("iostat upi --json -- echo noise")["links"].clone();
    for (row, status) in [(0, "hidden"), (3, "down")] {
        assert_eq!(
            (&rows[row]["status"], &rows[row]["outgoing_data_bytes"]),
            (&json!(status), &Value::Null)
        );
    }
    let outcome = host.run("iostat upi -- true");
    let row: Vec<_> = outcome
        .out
        .lines()
        .nth(4)
        .unwrap()
        .split_whitespace()
        .rev()
        .take(8)
        .collect();
    assert_eq!(row, ["down", "-", "-", "-", "-", "-", "-", "-"]);
    assert_eq!(outcome.err.matches("rpmu: down: ").count(), 1);
    let csv = host.out("iostat upi --csv -- true");
    assert!(csv.ends_with(",UPI Link 1 on Socket 2 -> down or absent,,,down,2,1,,,,,,,,,\n"));
    assert!(csv.contains("Link 0 on Socket 2,,,hidden,1,0,2,0,"));
    assert!(csv.contains(",Status,Socket,Link Number,Peer Socket,Peer Link,Incoming Data(GB),"));

    host.write("devices/system/cpu/online", "0-1");
    assert_eq!(
        host.json("iostat upi --json -- true")["links"][2]["status"],
        "offline"
    );
}

#[test]
fn links_that_cannot_be_seen_are_not_called_absent() {
    let host = Host::chain();
    for pmu in ["upi_0", "upi_1"] {
        host.set(&format!("{pmu}/provider"), "rpmu");
    }
    // Socket 2's link 1 counts, but has no far end. Its link 0 has no counters, but is a far end.
    host.set("upi_1/cpumask", "2");
    // A socket is online if any PMU counts there.
    host.set("iio_2/cpumask", "0-2");
    host.remove("upi_0/die2");
    let links = host.json("iostat list --json")["links"].clone();
    assert_eq!(
        [2, 3, 5].map(|row| &links[row]["state"]),
        ["unknown", "down", "up"]
    );
    assert_eq!(host.json("topology --json")["hops"][2], json!([2, 1, 0]));
    assert!(host
        .out("topology")
        .contains("UPI Link 1 on Socket 2 -> unknown\n"));
    assert!(host.out("topology --dot").contains("s1 -- s2"));

    for pmu in ["upi_0", "upi_1"] {
        std::fs::remove_dir_all(host.0.path().join(format!("{PMUS}/uncore_{pmu}"))).unwrap();
    }
    let message = "no UPI link is visible, though there are 3 sockets";
    for command in ["topology", "iostat upi -- true"] {
        host.assert_fails(command, 1, message);
    }
    assert!(host.run("iostat list").err.contains(message));
}

#[test]
fn a_stack_without_a_bus_does_not_vanish() {
    let host = Host::chain();
    let unmapped = json!([{"socket": 1, "pmu": "uncore_iio_10", "bus": null, "devices": []}]);
    assert_eq!(host.json("iostat list --json")["unmapped_ports"], unmapped);
    let list = host.run("iostat list");
    assert!(list.err.contains("no known bus") && list.out.contains("S2-uncore_iio_2<unknown>"));
}

#[test]
fn a_device_is_measured_by_its_root_port_where_that_is_known() {
    let host = Host::chain();
    let names = |arguments: &str| {
        let report = host.json(&format!("iostat {arguments} --json -- true"));
        let rows = report["ports"].as_array().unwrap().iter();
        rows.map(|row| &row["name"].as_str().unwrap()["S0-uncore_iio_10".len()..])
            .collect::<String>()
    };
    host.add_function("ae:03.0", "0x060400");
    host.add_function("ae:03.0/0000:b0:00.0", "0x020000");
    assert_eq!(names("iio b0"), "<0000:ae>");

    host.write(
        "devices/system/cpu/modalias",
        "cpu:type:x86,ven0000fam0006mod0055:feature:,0000",
    );
    assert_eq!(names("iio b0"), "<0000:ae:03.0>");
    assert_eq!(names("iio ae:03.0"), "<0000:ae:03.0>");
    assert_eq!(names("iio ae,b0"), "<0000:ae>");
    assert_eq!(names("pcie ae"), "<0000:ae:00.0><0000:ae:03.0>");

    // Ice Lake has no root port in slot 0.
    host.write(
        "devices/system/cpu/modalias",
        "cpu:type:x86,ven0000fam0006mod006A:feature:,0000",
    );
    assert_eq!(names("pcie ae"), "<0000:ae:03.0><0000:ae other>");
    // The chipset's ports only look like the stack's.
    host.add_function("ae:1f.0", "0x060100");
    assert_eq!(names("pcie b0"), "<0000:ae>");
}

#[test]
fn a_filter_or_a_file_that_cannot_work_is_refused_before_the_command_runs() {
    let host = Host::chain();
    let rows = |filter: &[&str]| {
        let outcome =
            host.run_words(&[&["iostat", "upi", "--csv"], filter, &["--", "true"]].concat());
        outcome.out.lines().count() - 1
    };
    assert_eq!(
        [
            rows(&["--socket", "0, 2"]),
            rows(&["--link=1", "--totals"]),
            rows(&["--hide-idle"])
        ],
        [4, 6, 4]
    );
    for (options, status, message) in [
        ("--socket 3", 1, "there is no socket 3"),
        ("--link 2", 1, "no link 2 is visible"),
        ("--sort size", 2, "possible values: traffic, utilisation"),
        ("--prometheus --json", 2, "cannot be used with"),
        ("--prometheus -I 10", 1, "give --output FILE"),
        ("-o file", 2, "--prometheus"),
        ("--prometheus -o /dev/null", 1, "is not a plain file"),
        ("--prometheus -o /absent/file", 1, "cannot write beside"),
    ] {
        host.assert_fails(
            &format!("iostat upi {options} -- echo ran"),
            status,
            message,
        );
    }
    host.assert_fails("top", 1, "needs a terminal");
}

#[test]
fn a_signal_ends_it_while_nobody_reads() {
    let host = Host::chain();
    for command in [&[][..], &["sleep", "600"]] {
        let mut rpmu = host.command(&["iostat", "upi", "--json", "-I", "1", "--"]);
        let mut child = rpmu
            .args(command)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let is_stalled = || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            std::fs::read_to_string(format!("/proc/{}/wchan", child.id()))
                .unwrap()
                .contains("pipe_write")
        };
        while !is_stalled() {}
        through(&["sh"], &format!("kill {}", child.id()));
        assert_eq!(child.wait().unwrap().code(), Some(128 + 15));
    }
}

#[test]
fn a_box_that_intel_uncore_has_bound_is_no_device() {
    let host = Host::chain();
    let devices = |driver: &str| {
        let link = host.0.path().join("devices/pci0000:ae/0000:ae:05.0/driver");
        _ = std::fs::remove_file(&link);
        std::os::unix::fs::symlink(format!("../{driver}"), link).unwrap();
        host.out("iostat list --json")
            .matches("0000:ae:05.0")
            .count()
    };
    assert_eq!(
        ["skx_uncore", "icx_uncore", "ioatdma"].map(devices),
        [0, 0, 1]
    );
}

#[test]
fn memory_needs_its_pmus_and_names_what_is_missing() {
    let error = |host: &Host, kind: &str| host.run(&format!("iostat {kind} -- true")).err;
    let host = Host::chain();
    assert!(error(&host, "memory").contains("no PMU uncore_imc_0"));
    assert!(error(&host, "xgmi").contains("a Xeon's are in rpmu iostat upi"));

    for (file, text) in [
        ("cpumask", ""),
        ("format/event", "config:0-7"),
        ("format/umask", "config:8-15"),
        ("events/cas_count_read", "event=0x04,umask=0x03"),
        ("events/cas_count_write", "event=0x04,umask=oops"),
    ] {
        host.set(&format!("imc/{file}"), text);
    }
    assert!(error(&host, "memory").contains("cas_count_write"));
    host.set("imc/events/cas_count_write", "event=0x04,umask=0x0c");
    let report = host.json("iostat memory --json --socket 2 -- true");
    for row in [&report["channels"][0], &report["sockets"][0]] {
        assert_eq!(
            [&row["socket"], &row["status"], &row["read_bytes"]],
            [&json!(2), &json!("hidden"), &Value::Null]
        );
    }

    let amd = Host::empty();
    amd.write("devices/system/cpu/online", "");
    amd.write(
        "devices/system/cpu/modalias",
        "cpu:type:x86,ven0002fam0019mod0011:feature:,0000",
    );
    assert!(error(&amd, "memory").contains("modprobe amd-uncore"));
    assert!(error(&amd, "upi").contains("on AMD there are rpmu iostat memory"));
}

#[test]
fn a_port_is_found_as_people_type_it() {
    let host = Host::chain();
    let buses = |ports: &str| {
        let report = host.json(&format!("iostat iio {ports} --json -- true"));
        let rows = report["ports"].as_array().unwrap().iter();
        rows.map(|row| row["bus"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    for port in [
        "ae",
        "AE",
        "0000:ae",
        "0:Ae",
        "0000:AE:00.0",
        "af:00.0",
        "ae,af",
    ] {
        assert_eq!(buses(port), "0000:ae");
    }
    assert_eq!(buses("1:17,0000:17"), "0000:17 0001:17");
    host.assert_fails("iostat iio 17 -- true", 1, "under both 0000:17 and 0001:17");
    host.assert_fails(
        "iostat iio ae,18 -- true",
        1,
        "no root port on or above bus 18",
    );
    host.assert_fails("iostat iio sleep 1", 2, "a command goes after --");
}

#[test]
fn a_drivers_name_stays_text() {
    let (host, name) = (Host::chain(), "a,\"b\"\n\u{1b}");
    let link = host
        .0
        .path()
        .join("devices/pci0000:ae/0000:ae:00.0/0000:af:00.0/driver");
    std::os::unix::fs::symlink(format!("../{name}"), link).unwrap();
    assert_eq!(
        host.json("iostat list --json")["ports"][1]["devices"][0]["driver"],
        name
    );
    assert!(!host.out("iostat iio -- true").contains('\u{1b}'));
    let text = host.out("iostat iio --csv -- true");
    let records: Result<Vec<_>, _> = csv::Reader::from_reader(text.as_bytes())
        .records()
        .collect();
    assert_eq!(records.unwrap().len(), 5);
    let metrics = host.out("iostat pcie --prometheus -- echo noise");
    assert!(
        metrics.contains("driver=\"a,\\\"b\\\"\\n\u{1b}\"} 1\n"),
        "{metrics}"
    );
    through(&["promtool", "check", "metrics"], &metrics);
}

#[test]
fn a_malformed_file_is_named() {
    for (file, text) in [
        ("upi_0/die0", "upi_1"),
        ("upi_0/die0", "upi_1,die_99999"),
        ("upi_0/die0", ""),
        ("iio_2/die0", "0000:170"),
        ("iio_2/cpumask", "0-"),
        ("iio_2/format/event", "config:60-70"),
        ("iio_2/format/umask", "config1:0-7"),
    ] {
        let host = Host::chain();
        host.set(file, text);
        host.assert_fails(
            "iostat iio -- true",
            1,
            &format!("uncore_{file} holds {text:?}"),
        );
    }
    let host = Host::chain();
    host.set("iio_2/format/event", "config:0-3");
    host.assert_fails("iostat iio -- true", 1, "too narrow");
}

#[test]
fn what_is_missing_is_named() {
    for command in ["topology", "iostat list", "iostat upi", "iostat iio"] {
        Host::empty().assert_fails(command, 1, "no UPI or IIO PMUs: load rpmu or intel_uncore");
    }
    let host = Host::chain();
    for file in [
        "upi_0/die0",
        "upi_0/die1",
        "upi_0/die2",
        "upi_1/die1",
        "iio_2/die0",
        "iio_2/die1",
        "iio_10/die0",
    ] {
        host.remove(file);
    }
    host.assert_fails("topology", 1, "does not say where the links lead");
    host.assert_fails("iostat iio 17", 1, "does not say which bus");
    assert!(host
        .out("iostat list")
        .starts_with("S0-uncore_iio_2<unknown>\n"));
    host.assert_fails("iostat upi -I 0", 2, "--interval");
}

#[test]
fn the_commands_status_and_arguments_are_passed_on() {
    let host = Host::chain();
    let words = |script| {
        [
            "iostat", "upi", "-I", "5", "--", "sh", "-c", script, "-", "$(x) 'y'",
        ]
    };
    let mut rpmu = host.command(&words("echo \"$1\"; read line; exit 42"));
    let mut child = rpmu
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut out = String::new();
    while !out.contains("$(x) 'y'\n") || out.matches("Outgoing Data(GB/s)").count() < 2 {
        out += &(lines.next().unwrap().unwrap() + "\n");
    }
    // This ends the command.
    drop(child.stdin.take());
    lines.for_each(drop);
    assert_eq!(child.wait().unwrap().code(), Some(42));
    assert_eq!(host.run_words(&words("kill -TERM $$")).status, 128 + 15);
    host.assert_fails(
        "iostat upi -- no-such-program",
        127,
        "cannot run \"no-such-program\"",
    );
    host.assert_fails("iostat upi -- /", 126, "cannot run");
}

#[test]
fn an_interrupt_ends_the_command_and_still_gives_the_report() {
    let outcome = Host::chain().run_words(&[
        "iostat",
        "upi",
        "--",
        "sh",
        "-c",
        "kill -INT $PPID; exec sleep 60",
    ]);
    assert_eq!(outcome.status, 128 + 2);
    assert!(outcome.out.ends_with("seconds time elapsed\n"));
}

#[test]
fn a_reader_that_has_seen_enough_is_no_error() {
    let host = Host::chain();
    for (command, status) in [
        (&[][..], 0),
        (&["sh", "-c", "read line; sleep 0.1; exit 7"], 7),
    ] {
        let mut rpmu = host.command(&["iostat", "upi", "-I", "1", "--"]);
        let mut child = rpmu
            .args(command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        BufReader::new(child.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        // This closes standard input, so the command goes on only once the reader has gone.
        assert_eq!(child.wait().unwrap().code(), Some(status));
    }
}

#[test]
fn the_doctor_exits_with_its_verdict_even_if_nobody_reads_it() {
    // Whatever the CPU and the kernel are, nothing says that they work.
    let host = Host::empty();
    let outcome = host.run("doctor --json");
    let report: Value = serde_json::from_str(&outcome.out).unwrap();
    let verdict = (report["verdict"].as_str().unwrap(), outcome.status);
    assert!(
        matches!(verdict, ("blocked", 3) | ("unknown", 4)),
        "{verdict:?}"
    );
    assert_eq!(host.run("doctor").status, outcome.status);

    let mut child = host
        .command(&["doctor"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    assert_eq!(child.wait().unwrap().code(), Some(outcome.status));
}

#[test]
fn a_dump_that_cannot_be_made_prints_only_why() {
    let host = Host::empty();
    host.assert_fails("doctor --dump", 1, "devices/system/cpu/online");
    host.assert_fails("doctor --dump --json", 2, "cannot be used with");
}

#[test]
fn the_help_the_man_page_and_the_completions_know_every_command() {
    let host = Host::empty();
    let page = host.out("man");
    for command in [
        "doctor",
        "run",
        "topology",
        "iostat list",
        "iostat upi",
        "iostat iio",
        "iostat pcie",
        "top",
    ] {
        assert!(host
            .out(&format!("{command} --help"))
            .contains(&format!("Examples:\n  rpmu {command}")));
        assert!(page.contains(&format!(".SS \"rpmu {command}\"")), "{page}");
    }
    let script = host.out("completions bash")
        + "COMP_WORDS=(rpmu iostat upi --in) COMP_CWORD=3; _rpmu rpmu --in upi; echo $COMPREPLY";
    assert_eq!(through(&["bash"], &script), "--interval\n");
}

#[test]
fn run_needs_the_driver_and_passes_on_what_its_command_does() {
    let host = Host::empty();
    host.assert_fails("run true", 1, "rpmu is not driving the core counters");
    // Drop-in mode, which needs no library.
    host.write("module/rpmu/initstate", "live");
    host.write(&format!("{PMUS}/cpu/type"), "4");
    let outcome = host.run_words(&["run", "sh", "-c", "echo \"$1\"; exit 7", "", "--help; $x"]);
    assert_eq!((outcome.status, outcome.out.as_str()), (7, "--help; $x\n"));
    host.assert_fails("run /absent", 127, "cannot run \"/absent\"");
    host.assert_fails("run /", 126, "cannot run \"/\"");

    host.write(&format!("{PMUS}/rpmu/type"), "11");
    host.assert_fails("run true", 1, "librpmu_preload.so is missing");
}
