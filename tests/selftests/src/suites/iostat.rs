// SPDX-License-Identifier: GPL-2.0

//! The traffic as `perf` and the `rpmu` command report it.

use super::meddling::{first_link, reset_first_stack};
use crate::support::command::{metric_megabytes, need, rows, rows_during, with_traffic, SECONDS};
use crate::support::uncore::{self, GNR, ICX, LINK_FLOWS, SKX, SPR};
use crate::support::{event::group, prelude::*, wiring};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

const LINK_KEYS: [&str; 2] = ["outgoing_data_bytes", "outgoing_non_data_bytes"];
const PORT_KEYS: [&str; 4] = [
    "inbound_read_bytes",
    "inbound_write_bytes",
    "outbound_read_bytes",
    "outbound_write_bytes",
];

/// The first row and the messages of `rpmu iostat TOPIC`, with `meanwhile` as its workload.
fn first_row(topic: &str, key: &str, meanwhile: impl FnOnce()) -> (Value, String) {
    let (mut rows, messages) = rows_during(topic, key, meanwhile);
    (rows.remove(0), messages)
}

fn assert_within_a_thousandth(found: f64, expected: u64) {
    assert_near!(found, expected, expected / 1000);
}

fn stacks_with_a_bus() -> usize {
    wiring::dies_with_a_file("iio_").len()
}

/// perf looks for a file for each NUMA node, and stops at a die that lacks the stack.
fn need_a_machine_that_perf_understands() {
    let (nodes, dies) = (
        os::read("/sys/devices/system/node/possible"),
        uncore::dies(),
    );
    require(
        os::expand(&nodes).len() == dies && stacks_with_a_bus() % dies == 0,
        "sockets that are alike, without SNC",
    );
}

tests!(
    fn rpmu_reports_each_links_bytes_and_no_number_for_one_that_is_down() {
        let _still = uncore::still();
        let rows = rows(&with_traffic("rpmu iostat upi --json"), "links");
        let trained = |pmu: &Pmu| pmu.cpus().len() - pmu.untrained().len();
        let up: usize = uncore::all("upi_").iter().map(trained).sum();
        let is_up = |row: &Value| {
            ["ok", "assumed", "unmapped"]
                .iter()
                .any(|own| row["status"] == *own)
        };
        assert_eq!(rows.iter().filter(|row| is_up(row)).count(), up);
        for row in &rows {
            let [socket, link] = ["socket", "link"].map(|key| row[key].as_u64().unwrap());
            for (key, (flow, ..)) in LINK_KEYS.into_iter().zip(LINK_FLOWS) {
                let bytes = is_up(row).then(|| SECONDS * uncore::link_rate(socket, link, flow));
                assert_eq!(row[key].as_u64(), bytes, "{row}");
            }
            if let [Some(socket), Some(link)] =
                ["socket", "link"].map(|key| row["peer"][key].as_u64())
            {
                let bytes = SECONDS * uncore::link_rate(socket, link, Flow::Data);
                assert_eq!(row["incoming_data_bytes"], bytes, "{row}");
            }
        }
    }

    fn a_link_that_says_it_is_untrained_shows_what_it_carries() {
        let _still = uncore::still();
        uncore::need_far_end();
        model::ask(Op::SetConfig, &[first_link() + 0x120, 0]);
        let _loaded = driver::reloaded("");
        let (row, _) = first_row("upi", "links", || ());
        assert!(
            row["status"] == "down" && row[LINK_KEYS[0]].is_null(),
            "{row}"
        );
        let (row, _) = first_row("upi", "links", || uncore::flow(1.0));
        assert!(
            row["status"] == "unmapped" && row["peer"].is_null(),
            "{row}"
        );
        assert_eq!(row[LINK_KEYS[0]], uncore::link_rate(0, 0, Flow::Data));
        model::ask(Op::RestoreUncore, &[]);
    }

    fn rpmu_reports_the_bytes_of_all_of_a_stacks_ports() {
        let _still = uncore::still();
        let mut rows = rows(&with_traffic("rpmu iostat iio --json"), "ports");
        rows.retain(|row| row["status"] != "unmapped");
        assert_eq!(rows.len(), stacks_with_a_bus());
        for row in &rows {
            for (key, (flow, ..)) in PORT_KEYS.into_iter().zip(uncore::port_flows()) {
                let rate = uncore::port_rate(
                    row["bus"].as_str().unwrap(),
                    0..uncore::ports_per_stack(),
                    flow,
                );
                // There the event for them turns out to count the answers to inbound reads.
                let is_told = flow != Flow::OutboundRead || uncore::generation() != GNR;
                assert_eq!(
                    row[key].as_u64(),
                    is_told.then_some(SECONDS * rate),
                    "{row}"
                );
                assert!(is_told || row["status"] == "partial", "{row}");
            }
        }
    }

    fn perf_iostat_reports_the_bytes_of_the_first_four_ports() {
        let _still = uncore::still();
        need_a_machine_that_perf_understands();
        let output = with_traffic("perf iostat");
        let rows: Vec<_> = output
            .lines()
            .filter(|line| line.starts_with("000"))
            .collect();
        assert_eq!(rows.len(), stacks_with_a_bus(), "{output}");
        for row in rows {
            let cells: Vec<_> = row.split_whitespace().collect();
            assert_eq!(cells.len(), 5, "{row}");
            let mut flows = uncore::port_flows().map(|(flow, ..)| flow);
            // There, its event for outbound reads is the CPU's answer to inbound ones.
            if matches!(uncore::generation(), ICX | GNR) {
                flows[2] = Flow::InboundRead;
            }
            for (cell, flow) in cells[1..].iter().zip(flows) {
                let bytes = cell.parse::<f64>().unwrap() * f64::from(1 << 20);
                assert_within_a_thousandth(
                    bytes,
                    SECONDS * uncore::port_rate(cells[0], 0..4, flow),
                );
            }
        }
    }

    fn perfs_metric_reports_the_bytes_of_all_links() {
        let _still = uncore::still();
        need_a_machine_that_perf_understands();
        let flits = |pmu: &Pmu| {
            pmu.cpus()
                .into_iter()
                .map(|cpu| pmu.flits(uncore::die_of(cpu)))
                .sum::<u64>()
        };
        let bytes = SECONDS * uncore::all("upi_").iter().map(flits).sum::<u64>() * 64 / 9;
        assert_within_a_thousandth(metric_megabytes("upi_data_transmit_bw") * 1e6, bytes);
    }

    fn the_list_and_the_tables_are_as_published_with_either_driver() {
        let _still = uncore::still();
        require(
            uncore::generation() == SKX && os::cpu_count() == 2,
            "two Skylake-SP sockets",
        );
        need("rpmu");
        let outputs = || {
            let [links, ports] = ["rpmu iostat upi", "rpmu iostat iio AF:00.0,17"].map(|command| {
                with_traffic(command)
                    .split_once("\n\n")
                    .unwrap()
                    .0
                    .to_owned()
            });
            // The shares after the bytes depend on the time that it took.
            let links: String = links
                .lines()
                .map(|line| line[..109].to_owned() + "\n")
                .collect();
            os::run(&["rpmu", "iostat", "list"]) + &links + &ports + "\n"
        };
        let (ours, theirs) = uncore::with_each_driver(outputs);
        assert!(
            ours == include_str!("../../data/iostat-skx-2s.txt"),
            "{ours}"
        );
        assert_eq!(theirs, ours);
    }

    fn the_topology_has_its_hops_and_flags_intel_uncores_node_ids() {
        uncore::need();
        model::need();
        require(uncore::dies() == 8, "eight sockets");
        need("rpmu");
        let read =
            || serde_json::from_str::<Value>(&os::run(&["rpmu", "topology", "--json"])).unwrap();
        let problems = |topology: &Value| {
            topology["links"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|link| link["problem"].is_string())
                .count()
        };
        let (ours, theirs) = uncore::with_each_driver(read);
        assert_eq!(ours["hops"][2], serde_json::json!([2, 1, 0, 1, 2, 2, 1, 2]));
        assert_eq!(problems(&ours), 0);
        assert!(problems(&theirs) > 12);
    }

    fn live_rates_follow_the_traffic_until_ctrl_c() {
        uncore::need();
        model::need();
        need("rpmu");
        let mut child = Command::new("rpmu")
            .args(["iostat", "upi", "-I", "100", "--csv"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        let header = lines.next().unwrap();
        let released = "Time(s),Link,Outgoing Data(GB/s),Outgoing Non-Data(GB/s),Status,";
        assert!(header.starts_with(released), "{header}");
        let first_link = lines.by_ref().filter(|line| {
            line.contains(",UPI Link 0 on Socket 0") && !line.contains(",imprecise,")
        });
        let rates = first_link
            .take(4)
            .map(|line| line.split(',').nth(2).unwrap().parse::<f64>().unwrap());
        let rate = uncore::link_rate(0, 0, Flow::Data);
        assert_near!(rates.sum::<f64>() / 4.0 * 1e9, rate, rate / 20);
        os::run(&["sh", "-c", &format!("kill -INT {}", child.id())]);
        assert!(lines.count() > 0);
        assert!(child.wait().unwrap().success());
    }

    fn a_count_that_cannot_be_trusted_says_why() {
        let (_still, link) = (uncore::still(), uncore::first("upi_"));
        let check =
            |(row, messages): (Value, String), status: &str, key: &str, has_number: bool| {
                assert_eq!(
                    (row["status"].as_str(), row[key].is_u64()),
                    (Some(status), has_number),
                    "{row}"
                );
                assert!(
                    messages.contains(&format!("rpmu: {status}: ")),
                    "{messages}"
                );
            };
        for (pinned, status) in [(0, "multiplexed"), (1, "starved")] {
            let rival = |umask| {
                link.traffic(1, umask)
                    .with(|attr| attr.set_pinned(pinned & u64::from(umask == 0)))
            };
            let rivals = group([0, 1, 2, 3].map(rival));
            rivals[0].enable();
            check(
                first_row("upi", "links", || os::sleep_ticks(25)),
                status,
                LINK_KEYS[0],
                pinned == 0,
            );
        }
        check(
            first_row("iio", "ports", reset_first_stack),
            "disturbed",
            PORT_KEYS[0],
            false,
        );
        let die = || _ = model::ask(Op::LoseFunction, &[first_link()]);
        // Only a link with a file can be seen to be down.
        let status = if wiring::dies_with_a_file("upi_0").contains(&0) {
            "down"
        } else {
            "disturbed"
        };
        check(first_row("upi", "links", die), status, LINK_KEYS[0], false);
    }

    fn what_intel_uncore_counts_wrongly_is_not_ok() {
        let _still = uncore::still();
        require(uncore::generation() == SPR, "Sapphire Rapids");
        let (ours, theirs) = uncore::with_each_driver(|| {
            let rows = rows(&with_traffic("rpmu iostat upi --json"), "links");
            rows[0]["status"].clone()
        });
        // The clocks stand still here, so nothing can settle how many slots a link has.
        assert_eq!([ours, theirs], ["assumed", "suspect"]);
    }

    fn a_user_without_permission_is_told_the_cure() {
        uncore::need();
        need("rpmu");
        os::as_nobody(|| {
            let output = Command::new("rpmu")
                .args(["iostat", "iio", "--", "true"])
                .output()
                .unwrap();
            assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
            assert!(String::from_utf8(output.stderr)
                .unwrap()
                .contains("perf_event_paranoid"));
        });
    }
);
