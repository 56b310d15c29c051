// SPDX-License-Identifier: GPL-2.0

//! The rates, shares and ports of `rpmu iostat`, against the model's traffic.

use crate::support::command::{self, rows, rows_during, with_traffic, Live, SECONDS};
use crate::support::{prelude::*, uncore};
use serde_json::Value;

fn need() {
    uncore::need();
    model::need();
}

fn number(row: &Value, key: &str) -> u64 {
    row[key]
        .as_u64()
        .unwrap_or_else(|| panic!("no {key} in {row}"))
}

/// A link's true figures per second, and its shares in percent.
fn true_link(row: &Value) -> Vec<(&'static str, f64)> {
    let [near, far] = [row, &row["peer"]].map(|end| {
        move |flow| uncore::link_rate(number(end, "socket"), number(end, "link"), flow) as f64
    });
    let percent = |ticks: f64| 100.0 * ticks / near(Flow::Ticks);
    let used = |bytes: f64| 100.0 * bytes * 9.0 / 64.0 / near(Flow::Slots);
    vec![
        ("outgoing_data_bytes", near(Flow::Data)),
        ("outgoing_non_data_bytes", near(Flow::NonData)),
        ("incoming_data_bytes", far(Flow::Data)),
        ("incoming_non_data_bytes", far(Flow::NonData)),
        (
            "outgoing_utilisation_percent",
            used(near(Flow::Data) + near(Flow::NonData)),
        ),
        (
            "incoming_utilisation_percent",
            used(far(Flow::Data) + far(Flow::NonData)),
        ),
        ("outgoing_l0p_percent", percent(near(Flow::L0pTicks))),
        ("incoming_l0p_percent", percent(far(Flow::L0pTicks))),
        ("l1_percent", percent(near(Flow::L1Ticks))),
    ]
}

/// The model's port for a row, and the MB/s of its link, as the machine files have them.
fn model_port(row: &Value) -> Option<(u64, f64)> {
    let address = row["devices"][0]["address"].as_str()?;
    let is_second = u8::from_str_radix(&address[5..7], 16).unwrap()
        - u8::from_str_radix(&row["bus"].as_str()?[5..], 16).unwrap()
        == 2;
    let lanes = if row["devices"][0]["id"] == "15b3:1017" {
        16.0
    } else {
        4.0
    };
    Some(match (uncore::generation(), is_second) {
        (uncore::SKX, _) => (3 * u64::from(is_second), lanes * 984.615),
        (uncore::ICX, _) => (6 * u64::from(is_second), lanes * 1969.23),
        (_, false) => (0, lanes * 3938.46),
        (_, true) => (6, 500.0),
    })
}

fn true_port(row: &Value) -> Vec<(&'static str, f64)> {
    let port = model_port(row).filter(|_| row["root_port"].is_string());
    let ports = port.map_or(0..uncore::ports_per_stack(), |(port, _)| port..port + 1);
    let sum = |flows: [Flow; 4]| {
        flows
            .map(|flow| uncore::port_rate(row["bus"].as_str().unwrap(), ports.clone(), flow))
            .iter()
            .sum::<u64>() as f64
    };
    let (to, from) = (
        sum([
            Flow::InboundRead,
            Flow::OutboundWrite,
            Flow::PeerRead,
            Flow::WrittenByPeer,
        ]),
        sum([
            Flow::InboundWrite,
            Flow::OutboundRead,
            Flow::PeerWrite,
            Flow::ReadByPeer,
        ]),
    );
    let mut figures = vec![("to_device_bytes", to), ("from_device_bytes", from)];
    if let Some((_, megabytes)) = port {
        figures.extend(
            [
                ("to_device_utilisation_percent", to),
                ("from_device_utilisation_percent", from),
            ]
            .map(|(key, rate)| (key, rate / megabytes / 1e4)),
        );
    }
    figures
}

type Truth = fn(&Value) -> Vec<(&'static str, f64)>;

/// Asserts that each figure of each row that is `ok` is within 2%. Returns how many rows are, and
/// the worst error.
fn check(report: &Value, key: &str, truth: Truth) -> (usize, f64) {
    let rows = report[key]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["status"] == "ok");
    let error = |row: &Value| {
        let errors = truth(row).into_iter().map(|(key, expected)| {
            let seconds = if key.ends_with("bytes") {
                report["seconds"].as_f64().unwrap()
            } else {
                1.0
            };
            let error = (row[key].as_f64().expect(key) / seconds / expected - 1.0).abs();
            assert!(
                error <= 0.02,
                "{key} is not {expected} over {seconds} s in {row}"
            );
            error
        });
        errors.fold(0.0, f64::max)
    };
    (rows.clone().count(), rows.map(error).fold(0.0, f64::max))
}

/// Checks reports until so many rows have been `ok`, and the short one at the end.
fn follow(arguments: &str, key: &str, truth: Truth, intervals: usize) {
    let mut live = Live::start(arguments);
    let mut reports = vec![live.next()];
    let each = reports[0][key].as_array().unwrap().len();
    let mut good = 0;
    while good < intervals * each {
        reports.push(live.next());
        good += check(reports.last().unwrap(), key, truth).0;
    }
    reports.extend(live.finish());
    let (good, worst) = reports
        .iter()
        .map(|report| check(report, key, truth))
        .fold((0, 0.0), |sum, one| (sum.0 + one.0, one.1.max(sum.1)));
    note(format_args!(
        "figure: {arguments}: {good} of {} rows ok, the worst {:.2}% off",
        reports.len() * each,
        100.0 * worst
    ));
}

/// The first two CPUs of the last socket. The first counts for it.
fn twins() -> [usize; 2] {
    need();
    let last = uncore::die_of(os::cpu_count() - 1);
    let cpus: Vec<_> = (0..os::cpu_count())
        .filter(|&cpu| uncore::die_of(cpu) == last)
        .collect();
    require(cpus.len() == 2, "sockets with two CPUs");
    [cpus[0], cpus[1]]
}

fn statuses(report: &Value) -> Vec<&str> {
    report["links"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["status"].as_str().unwrap())
        .collect()
}

/// From Prometheus metrics: the data that socket 0's link 0 sends, and whether its status is `ok`.
fn rate_of_first_link(metrics: &str) -> (f64, bool) {
    let line = |name: &str| {
        let start = format!("rpmu_upi_{name}{{socket=\"0\",link=\"0\",");
        metrics
            .lines()
            .find(|line| line.starts_with(&start))
            .expect(metrics)
    };
    let (_, rate) = line("outgoing_data_bytes_per_second")
        .rsplit_once(' ')
        .unwrap();
    (rate.parse().unwrap(), line("status").contains("\"ok\""))
}

fn need_cards() {
    need();
    require(uncore::functions("0a54").len() == 2, "two drives");
}

tests!(
    fn every_figure_of_a_link_is_right_on_a_busy_host() {
        need();
        let _busy = workload::keep_every_cpu_busy();
        follow("upi -I 100", "links", true_link, 20);
    }

    fn every_figure_of_a_port_is_right_on_a_busy_host() {
        need_cards();
        let _busy = workload::keep_every_cpu_busy();
        follow("pcie -I 100", "ports", true_port, 10);
    }

    fn both_drivers_give_the_figures_of_links_and_ports() {
        need_cards();
        require(
            uncore::generation() != uncore::SPR,
            "an intel_uncore that counts each link",
        );
        uncore::with_each_driver(|| {
            follow("upi -I 100", "links", true_link, 3);
            follow("pcie -I 100", "ports", true_port, 3);
        });
    }

    fn two_drives_on_one_stack_each_have_their_own_bytes_and_name() {
        need_cards();
        let (_still, drives) = (uncore::still(), uncore::functions("0a54"));
        let together = rows(
            &with_traffic(&format!("rpmu iostat pcie --json {}", drives.join(","))),
            "ports",
        );
        assert_eq!(together.len(), 2);
        for (drive, row) in drives.iter().zip(together) {
            for (key, rate) in &true_port(&row)[..2] {
                assert_near!(number(&row, key), SECONDS as f64 * rate, 32);
            }
            let name = row["devices"][0]["name"].as_str().unwrap();
            assert!(
                os::run(&["lspci", "-s", drive])
                    .trim_end()
                    .ends_with(&format!(": {name}"))
                    && name.starts_with("Intel"),
                "{row}"
            );

            let alone = rows(
                &with_traffic(&format!("rpmu iostat iio --json {drive}")),
                "ports",
            );
            let (bus, (port, _)) = (row["bus"].as_str().unwrap(), model_port(&row).unwrap());
            let bytes = SECONDS * uncore::port_rate(bus, port..port + 1, Flow::OutboundRead);
            assert_eq!(
                (alone.len(), number(&alone[0], "outbound_read_bytes")),
                (1, bytes)
            );
        }
    }

    fn what_devices_exchange_with_each_other_is_in_their_ports_bytes() {
        need();
        require(
            Chip::this().model == 0xcf,
            "Emerald Rapids, whose card has peers",
        );
        let (_still, card) = (uncore::still(), uncore::functions("1017").remove(0));
        let row = rows(
            &with_traffic(&format!("rpmu iostat pcie --json {card}")),
            "ports",
        )
        .remove(0);
        let rate = |flow| SECONDS * uncore::port_rate(row["bus"].as_str().unwrap(), 4..5, flow);
        use Flow::*;
        assert_ne!(rate(PeerRead), 0);
        for (key, flows) in [
            (
                "to_device_bytes",
                [InboundRead, OutboundWrite, PeerRead, WrittenByPeer],
            ),
            (
                "from_device_bytes",
                [InboundWrite, OutboundRead, PeerWrite, ReadByPeer],
            ),
        ] {
            assert_near!(number(&row, key), flows.map(rate).iter().sum::<u64>(), 32);
        }
        assert_eq!(row["status"], "ok");
    }

    fn rows_are_sorted_filtered_and_added_up() {
        need_cards();
        let _still = uncore::still();
        let output = with_traffic("rpmu iostat iio --json --sort traffic --socket 1 --totals");
        let (ports, sockets) = (rows(&output, "ports"), rows(&output, "sockets"));
        let bytes: Vec<_> = ports
            .iter()
            .map(|row| number(row, "inbound_read_bytes"))
            .collect();
        assert!(bytes.len() > 3 && ports.iter().all(|row| row["socket"] == 1));
        // By rate, and each has been counted for a time of its own.
        let rates = ports
            .iter()
            .zip(&bytes)
            .map(|(row, &bytes)| bytes as f64 / row["counted_seconds"].as_f64().unwrap());
        assert!(
            rates.collect::<Vec<_>>().is_sorted_by(|a, b| a >= b),
            "{output}"
        );
        assert_eq!(
            (sockets.len(), number(&sockets[0], "inbound_read_bytes")),
            (1, bytes.iter().sum())
        );

        let links = rows(
            &with_traffic("rpmu iostat upi --json --link 1 --socket 0 --hide-idle"),
            "links",
        );
        assert_eq!(links.len(), 1);
        assert_eq!(
            number(&links[0], "outgoing_data_bytes"),
            SECONDS * uncore::link_rate(0, 1, Flow::Data)
        );
        assert!(links[0]["incoming_non_data_bytes"].is_u64());
        assert!(rows(
            &os::run(&[
                "rpmu",
                "iostat",
                "upi",
                "--json",
                "--hide-idle",
                "--",
                "true"
            ]),
            "links"
        )
        .is_empty());
    }

    fn promtool_accepts_the_metrics() {
        need_cards();
        command::need("promtool");
        let script = "cd $(mktemp -d) && for kind in upi iio pcie; do \
                      rpmu iostat $kind --prometheus -I 100 -o $kind.prom -- sleep 0.3; done 2>/dev/null; \
                      cat *.prom | promtool check metrics && ls -A && cat *.prom && rm -r $PWD";
        let output = os::run(&["sh", "-ec", script]);
        assert!(
            output.starts_with("iio.prom\npcie.prom\nupi.prom\n# HELP"),
            "{output}"
        );
        assert!(rate_of_first_link(&output).0 > 0.0 && output.contains("rpmu_pcie_device_info{"));
    }

    fn the_metrics_have_a_links_rate() {
        need();
        command::need("rpmu");
        let truth = uncore::link_rate(0, 0, Flow::Data);
        os::wait_until("a rate is precise", || {
            let output = os::run(&[
                "rpmu",
                "iostat",
                "upi",
                "--prometheus",
                "--",
                "sleep",
                "0.2",
            ]);
            let (rate, is_ok) = rate_of_first_link(&output);
            if is_ok {
                assert_near!(rate, truth, truth / 50);
            }
            is_ok
        });
    }

    fn what_a_move_to_another_cpu_has_cost_is_not_ok() {
        let twins = twins();
        let last = uncore::die_of(twins[0]);
        // An even number, so that the count ends on the CPU on which it began.
        let (rows, _) = rows_during("upi", "links", || {
            twins
                .iter()
                .cycle()
                .take(4)
                .for_each(|&cpu| drop(os::offline(cpu)));
        });
        for row in rows
            .iter()
            .filter(|row| row["socket"] == last && row["state"] == "up")
        {
            assert!(
                row["status"] == "interrupted" && row["outgoing_data_bytes"].is_u64(),
                "{row}"
            );
        }
    }

    fn a_socket_that_has_come_back_is_counted_again() {
        let (twins, mut live) = (twins(), Live::start("upi -I 100"));
        let mut until = |is_done: &dyn Fn(&[&str]) -> bool| loop {
            let report = live.next();
            if is_done(&statuses(&report)) {
                break report;
            }
        };
        let is_whole = |statuses: &[&str]| statuses.iter().all(|&status| status == "ok");
        until(&is_whole);
        let away = twins.map(os::offline);
        // The other end can then tell alone what it receives.
        let report = until(&|statuses| statuses.contains(&"offline") && statuses.contains(&"ok"));
        assert!(
            report["links"][0]["incoming_data_bytes"].as_u64() > Some(0),
            "{report}"
        );
        drop(away);
        check(&until(&is_whole), "links", true_link);
        live.finish();
    }

    fn no_socket_seems_offline_while_its_cpus_come_and_go() {
        let twins = twins();
        let _online = os::Undo::new(move || {
            twins
                .iter()
                .for_each(|cpu| os::write(format!("/sys/devices/system/cpu/cpu{cpu}/online"), "1"))
        });
        let churn = os::spawn(|| loop {
            twins.iter().for_each(|&cpu| drop(os::offline(cpu)))
        });
        let _stop = os::Undo::new(|| churn.kill());
        for _ in 0..6 {
            let mut live = Live::start("upi -I 100");
            for report in [live.next(), live.next()].into_iter().chain(live.finish()) {
                assert!(
                    statuses(&report).iter().all(|status| [
                        "ok",
                        "imprecise",
                        "interrupted",
                        "partial"
                    ]
                    .contains(status)),
                    "{report}"
                );
                check(&report, "links", true_link);
            }
        }
    }
);
