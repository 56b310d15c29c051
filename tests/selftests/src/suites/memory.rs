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

const KINDS: [(&str, [Flow; 2]); 4] = [
    ("dram", [Flow::MemoryRead, Flow::MemoryWrite]),
    ("optane", [Flow::OptaneRead, Flow::OptaneWrite]),
    ("hbm", [Flow::HbmRead, Flow::HbmWrite]),
    ("cxl", [Flow::CxlRead, Flow::CxlWrite]),
];

/// Asserts that each channel and socket has exactly its bytes, and is `ok` unless something is guessed or left out.
fn check_bytes() {
    let output = with_traffic("rpmu iostat memory --json");
    let (channels, totals) = (rows(&output, "channels"), rows(&output, "sockets"));
    let is_reported = |kind: &str, key: &str| {
        kind != "cxl" || key == "write_bytes" || uncore::generation() == uncore::GNR
    };
    assert_eq!(totals.len() as u64, sockets());
    for (socket, sum) in (0..).zip(&totals) {
        for (way, key) in ["read_bytes", "write_bytes"].into_iter().enumerate() {
            let mut all = 0;
            for (kind, flows) in KINDS.into_iter().filter(|own| is_reported(own.0, key)) {
                let own = channels
                    .iter()
                    .filter(|row| row["socket"] == socket && row["kind"] == kind);
                let found =
                    Vec::from_iter(own.map(|row| (number(row, key) + SECONDS / 2) / SECONDS));
                let mut truth = uncore::memory_rates(socket, flows[way]);
                // A CXL port without a device has no row.
                truth.retain(|&rate| rate != 0);
                assert_eq!(found, truth, "{output}");
                all += total(socket, flows[way]);
            }
            // Each counter may be a line short.
            assert_near!(number(sum, key), SECONDS * all, 2048);
        }
        assert_eq!(
            number(sum, "total_bytes"),
            number(sum, "read_bytes") + number(sum, "write_bytes")
        );
    }
    let status = |kind: &str| match kind {
        "hbm" => "assumed",
        _ if !is_reported(kind, "read_bytes") => "partial",
        _ => "ok",
    };
    for row in &channels {
        assert_eq!(
            row["status"],
            status(row["kind"].as_str().unwrap()),
            "{output}"
        );
    }
    let is_whole = channels.iter().all(|row| row["status"] == "ok");
    // On Zen 4 the events for the remote share take turns.
    assert!(
        !Chip::this().intel || totals.iter().all(|row| (row["status"] == "ok") == is_whole),
        "{output}"
    );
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
        uncore::with_each_driver(check_bytes);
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

    fn utilisation_latency_and_dma_misses_are_the_models_on_a_busy_host() {
        model::need();
        require(uncore::is_present() || pmu::exists("amd_df"), "a server");
        let (chip, _busy) = (Chip::this(), workload::keep_every_cpu_busy());
        // Where events take turns, they are estimates.
        let tolerance = if has_channel_pmus() { 0.02 } else { 0.15 };
        let check = |row: &Value, key: &str, truth: Option<f64>| match (row[key].as_f64(), truth) {
            (Some(found), Some(truth)) => assert!(
                (found / truth - 1.0).abs() < tolerance,
                "{key} is not {truth} in {row}"
            ),
            (found, truth) => assert_eq!(found, truth, "{key} in {row}"),
        };
        let used = |socket| {
            let [reads, writes, capacity] = [Flow::MemoryRead, Flow::MemoryWrite, Flow::Capacity]
                .map(|flow| uncore::memory_rates(socket, flow));
            Vec::from_iter(
                (0..reads.len())
                    .map(|own| 100.0 * (reads[own] + writes[own]) as f64 / capacity[own] as f64),
            )
        };
        let mut channels = steady("memory", "channels").1;
        channels.retain(|row| row["kind"] == "dram");
        let truth = Vec::from_iter((0..sockets()).flat_map(used));
        assert_eq!(channels.len(), truth.len());
        for (row, truth) in channels.iter().zip(truth) {
            check(row, "utilisation_percent", Some(truth));
        }
        let has_events =
            chip.intel && uncore::generation() != uncore::SKX && uncore::all("cha_").len() >= 4;
        let has_latency = (has_events && !chip.is_atom) || pmu::exists("amd_umc_0");
        for (socket, row) in (0..).zip(steady("memory", "sockets").1) {
            let (used, truth) = (used(socket), |flow| {
                uncore::memory_rates(socket, flow)[0] as f64
            });
            check(
                &row,
                "utilisation_percent",
                Some(used.iter().sum::<f64>() / used.len() as f64),
            );
            check(
                &row,
                "dma_miss_percent",
                has_events.then(|| truth(Flow::DmaMissPercent)),
            );
            // With fewer home agents, only some of the figures have counters.
            if has_events || !chip.intel || uncore::generation() == uncore::SKX {
                check(
                    &row,
                    "local_latency_ns",
                    has_latency.then(|| truth(Flow::LocalLatency)),
                );
                check(
                    &row,
                    "remote_latency_ns",
                    (has_latency && sockets() > 1).then(|| truth(Flow::RemoteLatency)),
                );
            }
        }
    }

    fn a_channel_whose_counters_stand_still_is_not_ok() {
        let _still = uncore::still();
        need("rpmu");
        require(
            uncore::generation() != uncore::DMR,
            "events for memory traffic",
        );
        let output = os::run(&["rpmu", "iostat", "memory", "--json", "--", "true"]);
        let all = [rows(&output, "channels"), rows(&output, "sockets")].concat();
        assert!(
            !all.is_empty() && all.iter().all(|row| row["status"] == "silent"),
            "{output}"
        );
    }

    fn intels_pcm_agrees_within_two_percent_and_has_no_complaint() {
        uncore::need();
        model::need();
        need("pcm-memory");
        let cpus = |of| os::read(format!("/sys/devices/system/cpu/cpu0/topology/{of}_cpus"));
        require(
            cpus("die") == cpus("package"),
            "packages of one die: PCM aborts on the model's CPUID of others",
        );
        require(
            Chip::this().model == uncore::generation() && uncore::generation() != uncore::DMR,
            "a Xeon that the model has PCM's registers for",
        );
        let (seconds, ours) = steady("memory", "channels");
        let ours = ["read_bytes", "write_bytes"].map(|key| {
            let dram = ours.iter().filter(|row| row["kind"] == "dram");
            dram.map(|row| number(row, key) as f64 / seconds / 1e6)
                .sum::<f64>()
        });
        // It reads the counters a little off its own clock, which matters less over a longer interval.
        let agrees = |seconds| {
            os::renew_time_limit();
            let settings = [
                "PCM_NO_MSR=1",
                "PCM_USE_UNCORE_PERF=1",
                "PCM_KEEP_NMI_WATCHDOG=1",
            ];
            let output = os::run(
                &[
                    &["env"],
                    &settings[..],
                    &["pcm-memory", seconds, "-i=2", "-csv"],
                ]
                .concat(),
            );
            // It asks for a fixed counter in the UBOX, which neither driver knows of on Granite Rapids.
            let is_expected = |line: &&str| {
                uncore::generation() == uncore::GNR && line.starts_with("config: 0xff ")
            };
            let refused = output.lines().filter(|line| line.starts_with("config: "));
            assert_eq!(
                Vec::from_iter(refused.filter(|line| !is_expected(line))),
                [""; 0]
            );
            let table = Vec::from_iter(
                output
                    .lines()
                    .skip_while(|line| !line.starts_with("Date,"))
                    .take(3),
            );
            let cells = || table[0].split(',').zip(table[2].split(','));
            let theirs = ["Mem Read (MB/s)", "Mem Write (MB/s)"].map(|title| {
                let own = cells().filter(|cell| cell.0 == title);
                own.map(|cell| cell.1.trim().parse::<f64>().unwrap())
                    .sum::<f64>()
            });
            note(format_args!(
                "figure: MB/s read and written: rpmu {ours:.0?}, pcm-memory {theirs:.0?}"
            ));
            (0..2).all(|way| (theirs[way] / ours[way] - 1.0).abs() < 0.02)
        };
        assert!(["8", "16", "32", "64"].into_iter().any(agrees));
    }

    fn the_tables_and_prometheus_have_every_channel_and_socket() {
        let _still = uncore::still();
        let mut channels = KINDS
            .map(|(_, flows)| uncore::memory_rates(0, flows[1]))
            .concat();
        channels.retain(|&rate| rate != 0);
        let csv = with_traffic("rpmu iostat memory --csv --socket 0");
        let mut lines = csv.lines();
        assert_eq!(
            lines.next(),
            Some("Time(s),Channel,Read(GB),Write(GB),Total(GB),Remote(%),Status,Socket,Channel Number,PMU,Kind,Local(ns),Remote(ns),DMA Miss(%),Used(%)")
        );
        let first = ",Channel 0 on Socket 0,2000.000000000,1000.000000000,3000.000000000,,ok,0,0,uncore_imc_0,dram,,,,";
        assert!(lines.next().unwrap().contains(first), "{csv}");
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
            count("rpmu_memory_write_bytes_per_second{"),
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
