// SPDX-License-Identifier: GPL-2.0

//! Memory traffic as `perf` and the `rpmu` command report it, and the links between AMD's sockets.

use crate::support::command::{metric_megabytes, need, rows, with_traffic, Live, SECONDS};
use crate::support::{pmu, prelude::*, uncore};
use serde_json::Value;

fn number(row: &Value, key: &str) -> u64 {
    row[key]
        .as_u64()
        .unwrap_or_else(|| panic!("no {key} in {row}"))
}

fn sockets() -> u64 {
    uncore::die_of(os::cpu_count() - 1) + 1
}

fn total(socket: u64, flow: Flow) -> u64 {
    uncore::memory_rates(socket, flow).iter().sum()
}

/// Zen 2 and Zen 3 have more channels than counters, so that their traffic must flow steadily.
fn has_channel_pmus() -> bool {
    pmu::exists("amd_umc_0") || uncore::is_present()
}

fn need_amd() {
    model::need();
    require(pmu::exists("amd_df"), "AMD's data fabric");
}

/// Asserts that each channel and socket has exactly its bytes. Returns the sockets' rows.
fn check_bytes() -> Vec<Value> {
    let output = with_traffic("rpmu iostat memory --json");
    let (channels, totals) = (rows(&output, "channels"), rows(&output, "sockets"));
    assert_eq!(totals.len() as u64, sockets());
    for (socket, sum) in (0..).zip(&totals) {
        for (key, flow) in [
            ("read_bytes", Flow::MemoryRead),
            ("write_bytes", Flow::MemoryWrite),
        ] {
            let own = channels.iter().filter(|row| row["socket"] == socket);
            let found: Vec<_> = own
                .map(|row| (number(row, key) + SECONDS / 2) / SECONDS)
                .collect();
            assert_eq!(found, uncore::memory_rates(socket, flow), "{output}");
            // Each counter may be a line short.
            assert_near!(number(sum, key), SECONDS * total(socket, flow), 2048);
        }
        assert_eq!(
            number(sum, "total_bytes"),
            number(sum, "read_bytes") + number(sum, "write_bytes")
        );
    }
    assert!(channels.iter().all(|row| row["status"] == "ok"), "{output}");
    totals
}

/// The first report of steady traffic whose rows are all precise.
fn steady(topic: &str, key: &str) -> (f64, Vec<Value>) {
    // On AMD the events take turns, and need long to even out.
    let interval = if Chip::this().intel { 200 } else { 1500 };
    let mut live = Live::start(&format!("{topic} -I {interval}"));
    let reports = std::iter::repeat_with(|| live.next());
    let mut reports = reports.map(|report| {
        (
            report["seconds"].as_f64().unwrap(),
            report[key].as_array().unwrap().clone(),
        )
    });
    let found = reports.find(|(_, rows)| rows.iter().all(|row| row["status"] != "imprecise"));
    live.finish();
    found.unwrap()
}

tests!(
    fn perfs_metrics_are_the_models_bytes_with_either_driver() {
        let _still = uncore::still();
        uncore::with_each_driver(|| {
            for (metric, flow) in [
                ("memory_bandwidth_read", Flow::MemoryRead),
                ("memory_bandwidth_write", Flow::MemoryWrite),
            ] {
                let bytes = SECONDS
                    * (0..sockets())
                        .map(|socket| total(socket, flow))
                        .sum::<u64>();
                assert_near!(metric_megabytes(metric) * 1e6, bytes, bytes / 100_000);
            }
        });
    }

    fn rpmu_reports_each_channels_bytes_with_either_driver() {
        let _still = uncore::still();
        uncore::with_each_driver(|| assert!(check_bytes().iter().all(|row| row["status"] == "ok")));
    }

    fn the_remote_share_is_the_models_where_events_tell_it() {
        model::need();
        require(has_channel_pmus(), "the memory controllers' PMUs");
        let is_told = sockets() > 1 && (Chip::this().intel || Chip::this().family == 0x19);
        for (socket, row) in (0..).zip(steady("memory", "sockets").1) {
            let truth = uncore::memory_rates(socket, Flow::RemotePercent)[0] as f64;
            match row["remote_percent"].as_f64() {
                // On Zen 4 the events take turns.
                Some(percent) => assert!(is_told && (percent / truth - 1.0).abs() < 0.15, "{row}"),
                None => assert!(!is_told, "{row}"),
            }
        }
    }

    fn the_tables_and_prometheus_have_every_channel_and_socket() {
        let _still = uncore::still();
        let channels = uncore::memory_rates(0, Flow::MemoryRead);
        let csv = with_traffic("rpmu iostat memory --csv --socket 0");
        let mut lines = csv.lines();
        assert_eq!(
            lines.next(),
            Some("Time(s),Channel,Read(GB),Write(GB),Total(GB),Remote(%),Status,Socket,Channel Number,PMU")
        );
        let first = ",Channel 0 on Socket 0,2000.000000000,1000.000000000,3000.000000000,,ok,0,0,uncore_imc_0";
        assert!(lines.next().unwrap().ends_with(first), "{csv}");
        assert!(
            lines
                .nth(channels.len() - 1)
                .unwrap()
                .contains(",Socket 0 total,"),
            "{csv}"
        );

        let metrics = with_traffic("rpmu iostat memory --prometheus");
        let count = |name: &str| {
            metrics
                .lines()
                .filter(|line| line.starts_with(name))
                .count() as u64
        };
        assert_eq!(
            count("rpmu_memory_read_bytes_per_second{"),
            sockets() * channels.len() as u64
        );
        assert_eq!(
            count("rpmu_memory_remote_ratio{"),
            if sockets() > 1 { sockets() } else { 0 }
        );
    }

    fn more_events_than_the_soft_limit_on_files_open_and_the_command_keeps_it() {
        uncore::need();
        need("rpmu");
        let output = os::run(&[
            "bash",
            "-c",
            "ulimit -Sn 12; rpmu iostat memory -- bash -c 'ulimit -Sn'",
        ]);
        assert!(
            output.starts_with("12\n") && output.contains("Socket 0 total"),
            "{output}"
        );
    }

    fn on_amd_rpmu_and_perf_report_the_models_bytes() {
        need_amd();
        require(has_channel_pmus(), "the memory controllers' PMUs");
        let _still = uncore::stop_traffic();
        check_bytes();
        let bytes = SECONDS
            * (0..sockets())
                .map(|socket| total(socket, Flow::MemoryRead))
                .sum::<u64>();
        assert_near!(
            metric_megabytes("umc_mem_read_bandwidth") * 1e6,
            bytes,
            bytes / 100_000
        );
    }

    fn before_zen_4_a_channel_has_one_figure() {
        need_amd();
        require(!has_channel_pmus(), "Zen 2 or Zen 3");
        let (seconds, rows) = steady("memory", "sockets");
        for (socket, row) in (0..).zip(&rows) {
            let truth = total(socket, Flow::MemoryRead) + total(socket, Flow::MemoryWrite);
            assert_near!(
                number(row, "total_bytes") as f64 / seconds,
                truth,
                truth / 7
            );
            assert!(
                row["read_bytes"].is_null() && row["status"] == "multiplexed",
                "{row}"
            );
        }
        assert_eq!(rows.len() as u64, sockets());
    }

    fn each_of_amds_links_has_its_bytes() {
        need_amd();
        let _still = uncore::stop_traffic();
        let rows = rows(&with_traffic("rpmu iostat xgmi --json"), "links");
        assert!(rows.len() >= 8);
        for row in &rows {
            let (socket, link) = (number(row, "socket"), number(row, "link"));
            let sent = |socket, link| {
                SECONDS
                    * rpmu_control::request(Op::LinkRate, [socket, link, Flow::Data as u64])
                        .unwrap_or(0)
            };
            assert_eq!(
                number(row, "outgoing_data_bytes"),
                sent(socket, link),
                "{row}"
            );
            let received = (Chip::this().family == 0x1a).then(|| sent(1 - socket, link ^ 1));
            assert_eq!(row["incoming_data_bytes"].as_u64(), received, "{row}");
        }
    }
);
