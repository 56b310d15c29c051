// SPDX-License-Identifier: GPL-2.0

//! `rpmu topology --measure`, beside the model's steady traffic.

use crate::support::{command, prelude::*, uncore};
use serde_json::{json, Value};
use std::process::Command;

const STATE: &str = "/tmp/rpmu-selftest-state";

fn need() -> os::Undo {
    uncore::need();
    model::need();
    command::need("rpmu");
    require(uncore::must_have_links(), "UPI links");
    std::env::set_var("RPMU_STATE", STATE);
    os::Undo::new(|| _ = std::fs::remove_dir_all(STATE))
}

fn measure(more: &[&str]) -> (i32, Value) {
    let output = Command::new("rpmu")
        .args(["topology", "--json", "--measure"])
        .args(more)
        .output()
        .unwrap();
    let report = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    (output.status.code().unwrap(), report)
}

fn links(report: &Value) -> impl Iterator<Item = &Value> {
    report["links"].as_array().unwrap().iter()
}

fn has_die_files() -> bool {
    uncore::all("upi_")
        .iter()
        .any(|pmu| pmu.die_file(0).is_some())
}

tests!(
    fn traffic_finds_what_the_die_files_say_on_a_busy_host() {
        let _state = need();
        require(has_die_files(), "a driver that knows the far ends");
        let said: Value = serde_json::from_str(&os::run(&["rpmu", "topology", "--json"])).unwrap();
        require(
            links(&said).all(|link| link["state"] != "unknown"),
            "links that are all visible",
        );
        let _busy = (os::cpu_count() <= 4).then(workload::keep_every_cpu_busy);
        let (status, found) = measure(&[]);
        assert_eq!((status, &found["hops"]), (0, &said["hops"]), "{found}");
        for link in links(&found) {
            assert_eq!(link["measured_socket"], link["peer"]["socket"], "{link}");
        }
        let hops = said["hops"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|row| row.as_array().unwrap());
        let indirect = hops.filter(|hops| hops.as_u64() > Some(1)).count() / 2;
        assert_eq!(
            found["measurement"]["indirect"].as_array().unwrap().len(),
            indirect
        );
    }

    fn a_die_file_that_is_wrong_is_found_out_and_nothing_is_kept() {
        let _state = need();
        require(
            uncore::dies() == 8 && uncore::generation() == uncore::SKX && has_die_files(),
            "eight sockets",
        );
        let (_restore, _remove) = (driver::unloaded(), uncore::load_c_driver());
        let (status, found) = measure(&["--keep"]);
        assert!(
            status == 3 && links(&found).any(|link| link["contradiction"].is_string()),
            "{found}"
        );
        assert!(os::list(STATE).is_empty());
    }

    fn what_is_kept_serves_the_other_reports_where_the_driver_cannot_tell() {
        let _state = need();
        require(
            !has_die_files() && uncore::dies() == 2,
            "two sockets, and no far end that is known",
        );
        let first_link = || {
            let output = os::run(&["rpmu", "iostat", "upi", "--json", "--", "sleep", "0.2"]);
            (command::rows(&output, "links").remove(0), output)
        };
        assert_eq!(first_link().0["state"], "unknown");
        let (status, found) = measure(&["--keep"]);
        assert_eq!(
            (status, &found["hops"]),
            (0, &json!([[0, 1], [1, 0]])),
            "{found}"
        );
        for link in links(&found).filter(|link| link["state"] != "down") {
            assert_eq!(
                link["measured_socket"],
                1 - link["socket"].as_u64().unwrap(),
                "{link}"
            );
        }
        assert!(
            os::run(&["rpmu", "iostat", "list"]).contains("UPI Link 0 on Socket 0 -> Socket 1\n")
        );
        assert!(os::run(&["rpmu", "topology", "--dot"]).contains("s0 -- s1 [taillabel=\"0\"];"));
        os::wait_until("a rate is precise", || first_link().0["status"] == "ok");
        // What it receives, another link has sent.
        let (row, _) = first_link();
        let share = |key: &str| row[format!("{key}_utilisation_percent")].as_f64().unwrap();
        let bytes = |key: &str| row[format!("{key}_data_bytes")].as_f64().unwrap();
        assert!(
            (share("incoming") / share("outgoing") / (bytes("incoming") / bytes("outgoing")) - 1.0)
                .abs()
                < 0.02,
            "{row}"
        );

        let file = format!("{STATE}/topology.json");
        let kept = os::read(&file);
        for (text, complaint) in [
            (format!("\u{feff}{}", kept.replace('\n', "\r\n")), None),
            (
                kept.replace("\"format\": 1", "\"format\": 2"),
                Some("it has format 2"),
            ),
            (kept.replace("\"0-", "\"1-"), Some("another board")),
            (kept[..40].to_owned(), Some("EOF while parsing")),
        ] {
            std::fs::write(&file, text).unwrap();
            let (row, output) = first_link();
            assert_eq!(
                row["state"],
                if complaint.is_some() { "unknown" } else { "up" }
            );
            assert!(complaint.is_none_or(|own| output.contains(own)), "{output}");
        }
    }

    fn a_pair_with_a_socket_that_is_offline_is_not_told() {
        let _state = need();
        require(uncore::dies() <= 4, "at most four sockets");
        let last = uncore::die_of(os::cpu_count() - 1);
        let cpus = Vec::from_iter((0..os::cpu_count()).filter(|&cpu| uncore::die_of(cpu) == last));
        require(has_die_files(), "a driver that names the socket meanwhile");
        let _away = Vec::from_iter(cpus.into_iter().map(os::offline));
        let (status, found) = measure(&["--keep"]);
        let reason = format!("socket {last} has no CPU online");
        assert!(
            status == 4 && found["measurement"]["untold"].to_string().contains(&reason),
            "{found}"
        );
        assert!(
            os::list(STATE).is_empty() && links(&found).all(|link| link["contradiction"].is_null())
        );
    }
);
