// SPDX-License-Identifier: GPL-2.0

//! `rpmu export`, with clients of our own and with Prometheus.

use crate::support::exporter::{self, request, scrape, sum, Server, ADDRESS};
use crate::support::{command, prelude::*, uncore};
use serde_json::Value;
use std::io::Write;
use std::net::TcpStream;
use std::process::{Command, Stdio};

const FIRST_LINK: &str = "rpmu_upi_outgoing_data_bytes_total{socket=\"0\",link=\"0\"";

fn need() -> os::Undo {
    let still = uncore::still();
    require(uncore::must_have_links(), "UPI links");
    still
}

/// One that has been read since the call.
fn fresh_scrape() -> String {
    let time = |metrics: &str| sum(metrics, "rpmu_upi_timestamp_seconds").unwrap();
    let mut metrics = scrape();
    let before = time(&metrics);
    os::wait_until("there is a new report", || {
        metrics = scrape();
        time(&metrics) != before
    });
    metrics
}

/// The values that Prometheus gives for an expression. None until it is up.
fn query(expression: &str) -> Option<Vec<f64>> {
    let encoded = String::from_iter(expression.bytes().map(|byte| format!("%{byte:02x}")));
    let response = request(
        "127.0.0.1:9090",
        &format!("GET /api/v1/query?query={encoded}"),
    )?;
    let answer: Value = serde_json::from_str(response.split_once("\r\n\r\n")?.1).ok()?;
    assert_eq!(answer["status"], "success", "{expression}: {answer}");
    let value = |series: &Value| series["value"][1].as_str().unwrap().parse().unwrap();
    Some(
        answer["data"]["result"]
            .as_array()?
            .iter()
            .map(value)
            .collect(),
    )
}

tests!(
    fn the_counters_lose_nothing_between_scrapes() {
        let (_still, _server) = (need(), exporter::start(&[]));
        let memory: u64 = uncore::memory_rates(0, Flow::MemoryWrite).iter().sum();
        let mut seconds = 0;
        for more in [0, 1, 500] {
            uncore::flow(more as f64);
            seconds += more;
            let metrics = fresh_scrape();
            assert_near!(
                sum(&metrics, FIRST_LINK).unwrap(),
                seconds * uncore::link_rate(0, 0, Flow::Data),
                8
            );
            let dram = String::from_iter(
                metrics
                    .split_inclusive('\n')
                    .filter(|line| !line.contains("kind=")),
            );
            assert_near!(
                sum(&dram, "rpmu_memory_write_bytes_total{socket=\"0\"").unwrap(),
                seconds * memory,
                2048
            );
            for table in ["upi", "memory", "pcie", "processes", "cgroups"] {
                assert!(
                    sum(&metrics, &format!("rpmu_{table}_counted_seconds_total")).is_some(),
                    "{table}"
                );
            }
        }
    }

    fn a_command_that_has_come_and_gone_between_scrapes_counts_up_from_zero() {
        let (_still, _server) = (need(), exporter::start(&["--tables", "upi, Processes,iio"]));
        for _ in 0..2 {
            os::spawn(|| {
                os::set_name("a\"b\\c\nd");
                workload::read_lines([0, 1000]);
            })
            .join();
        }
        let series = r#"rpmu_processes_remote_bytes_total{command="a\"b\\c\nd"}"#;
        let mut seen = Vec::new();
        os::wait_until("all its reads are there", || {
            seen.extend(sum(&scrape(), series));
            seen.last() == Some(&128_000.0)
        });
        assert_eq!(seen[0], 0.0);
        assert!(
            !scrape().contains("rpmu_memory_")
                && scrape().contains("rpmu_iio_inbound_read_bytes_total{")
        );
    }

    fn rude_clients_keep_nobody_else_from_the_metrics() {
        let (_still, server) = (need(), exporter::start(&[]));
        let files = || os::list(format!("/proc/{}/fd", server.0.id())).len();
        let before = files();
        let connect = |text: &[u8]| {
            let mut stream = TcpStream::connect(ADDRESS).unwrap();
            _ = stream.write_all(text);
            stream
        };
        let endless = [&b"GET /metrics HTTP/1.1\r\nX: "[..], &[b'x'; 40_000]].concat();
        let texts = [
            &b""[..],
            b"GET /met",
            b"GET /metrics HTTP/1.1\r\n\r\n",
            b"\x16\x03\x01\xff\0\0",
            &endless,
        ];
        let mut rude = Vec::new();
        for _ in 0..4 {
            rude.extend(texts.iter().cycle().take(100).map(|text| connect(text)));
            assert!(sum(&scrape(), FIRST_LINK).is_some());
        }
        // 160 of them would stay for good. It has a few files of its own open now and then.
        assert!(files() < before + 128 + 8);
        let status = |line| request(ADDRESS, line).unwrap()[9..12].to_owned();
        assert_eq!(
            [
                "GET /",
                "POST /metrics",
                "HEAD /metrics",
                "GET /metrics?x=1"
            ]
            .map(status),
            ["404", "405", "200", "200"]
        );
    }

    fn it_listens_on_the_loopback_alone_and_ends_at_a_signal() {
        let (_still, mut server) = (need(), exporter::start(&[]));
        assert!(request("127.0.0.2:9747", "GET /metrics").is_none());
        let second = Command::new("rpmu").arg("export").output().unwrap();
        let message = String::from_utf8(second.stderr).unwrap();
        assert!(
            second.status.code() == Some(1) && message.contains("cannot listen on 127.0.0.1:9747"),
            "{message}"
        );
        os::run(&["sh", "-c", &format!("kill {}", server.0.id())]);
        assert!(server.0.wait().unwrap().success());
    }

    fn prometheus_has_the_models_bytes_and_a_series_for_each_panel_of_the_dashboard() {
        const DIRECTORY: &str = "/tmp/rpmu-selftest-prometheus";
        ["prometheus", "promtool"]
            .into_iter()
            .for_each(command::need);
        require(
            uncore::all("cha_").len() >= 4 && uncore::functions("0a54").len() == 2,
            "a Xeon with every figure",
        );
        let (_still, _server) = (need(), exporter::start(&[]));
        let _remove = os::Undo::new(|| _ = std::fs::remove_dir_all(DIRECTORY));
        std::fs::create_dir(DIRECTORY).unwrap();
        let settings = format!("scrape_configs: [{{job_name: rpmu, scrape_interval: 5s, static_configs: [{{targets: ['{ADDRESS}']}}]}}]");
        std::fs::write(format!("{DIRECTORY}/prometheus.yml"), settings).unwrap();
        let arguments = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:9090",
        ];
        let mut prometheus = Command::new("prometheus");
        let _prometheus = Server(
            prometheus
                .args(arguments)
                .current_dir(DIRECTORY)
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );

        // It is a large program for an emulator.
        os::set_time_limit(900);
        while query("up").is_none() {
            os::sleep_ms(500);
        }
        uncore::flow(100.0);
        let bytes = (100 * uncore::link_rate(0, 0, Flow::Data)) as f64;
        os::wait_until("Prometheus has the bytes", || {
            query(&format!("{FIRST_LINK}}}")) == Some(vec![bytes])
        });
        // The traffic flows on.
        model::ask(Op::RestoreUncore, &[]);
        let dashboard: Value =
            serde_json::from_str(include_str!("../../../../tools/rpmu/grafana.json")).unwrap();
        for panel in dashboard["panels"].as_array().unwrap() {
            for target in panel["targets"].as_array().unwrap() {
                let expression = target["expr"]
                    .as_str()
                    .unwrap()
                    .replace("$__rate_interval", "1m")
                    .replace("$instance", ".*");
                os::wait_until(&expression, || {
                    query(&expression).is_some_and(|values| !values.is_empty())
                });
            }
        }
        std::fs::write(format!("{DIRECTORY}/metrics"), scrape()).unwrap();
        os::run(&[
            "sh",
            "-c",
            &format!("promtool check metrics <{DIRECTORY}/metrics"),
        ]);
    }
);
