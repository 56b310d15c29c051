// SPDX-License-Identifier: GPL-2.0

//! `rpmu take-over` and `rpmu hand-back`, on a host with its watchdog on.

use crate::support::take_over::{assert_served, core_pmus, from_stock, this_process, WATCHDOG};
use crate::support::{command, prelude::*, uncore};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

const STAND_INS: &str = "/tmp/rpmu-selftest-kmod";

/// The watchdog is on, and `intel_uncore` is loaded if it can be.
fn stock_host() -> impl Drop {
    command::need("rpmu");
    require(!os::has_lockdep(), "a kernel that can unload intel_uncore");
    require(os::has_module("rpmu"), "rpmu.ko installed");
    let has_uncore = uncore::must_be_ours();
    let stock = from_stock();
    let c_driver = has_uncore.then(uncore::load_c_driver);
    os::write(WATCHDOG, "1");
    let expedited = os::set("/sys/kernel/rcu_expedited", "1");
    os::Undo::new(move || {
        os::run(&["rpmu", "hand-back"]);
        drop((expedited, c_driver, stock));
    })
}

fn state() -> impl PartialEq + std::fmt::Debug {
    let modules = ["rpmu", "intel_uncore"]
        .map(|name| std::fs::exists(format!("/sys/module/{name}")).unwrap());
    (core_pmus(), modules, os::read(WATCHDOG))
}

#[track_caller]
fn assert_fails(output: std::io::Result<Output>, status: i32, cause: &str) {
    let output = output.unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(message.contains(cause), "{message}");
    assert_eq!(output.status.code(), Some(status), "{message}");
}

/// Asserts that a command fails with this cause, and changes nothing.
#[track_caller]
fn assert_refused(arguments: &[&str], cause: &str) {
    let before = state();
    assert_fails(Command::new("rpmu").args(arguments).output(), 1, cause);
    assert_eq!(state(), before);
}

/// `rpmu`, whose `n`th load or unload of a module is preceded by `script`. In that, `$command` is the
/// number of the process that the user has started.
fn disturbed(subcommand: &str, n: usize, script: &str) -> Command {
    let _ = std::fs::remove_dir_all(STAND_INS);
    std::fs::create_dir(STAND_INS).unwrap();
    for name in ["insmod", "modprobe", "rmmod"] {
        let path = format!("{STAND_INS}/{name}");
        let text = format!(
            "#!/bin/sh\n[ $1 != --show-depends ] || PATH=${{PATH#*:}} exec {name} \"$@\"\n\
             echo >>{STAND_INS}/calls\nread -r _ _ _ command _ </proc/$PPID/stat\n\
             [ $(wc -l <{STAND_INS}/calls) != {n} ] || {{ {script}; }}\nPATH=${{PATH#*:}} exec {name} \"$@\"\n"
        );
        os::write(&path, &text);
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut command = Command::new("rpmu");
    let path = format!("{STAND_INS}:{}", std::env::var("PATH").unwrap());
    command.arg(subcommand).env("PATH", path);
    command
}

/// Asserts that the host is as it was after a failure or a signal at each step that runs a program.
fn assert_turns_back(subcommand: &str) {
    // Each signal is sure to have arrived when the step goes on.
    const UNTIL_PENDING: &str =
        "while grep -q 'ShdPnd:\t0*$' /proc/$PPID/status; do sleep 0.01; done";
    let (before, steps) = (state(), 1 + usize::from(uncore::is_present()));
    for n in 1..=steps {
        assert_fails(
            disturbed(subcommand, n, "echo broken >&2; exit 1").output(),
            1,
            "broken; the host is as it was",
        );
        assert_eq!(state(), before);
        let interrupt = format!("kill -INT $command; {UNTIL_PENDING}");
        assert_fails(
            disturbed(subcommand, n, &interrupt).output(),
            130,
            "interrupted",
        );
        assert_eq!(state(), before);
        // The output ends when the work has been taken back.
        let output = disturbed(
            subcommand,
            n,
            &format!("kill -KILL $command; {UNTIL_PENDING}"),
        )
        .output();
        assert_eq!(output.unwrap().status.code(), None);
        assert_eq!(state(), before);
    }
}

tests!(
    fn a_stock_host_is_taken_over_and_handed_back() {
        let _host = stock_host();
        let (before, had_uncore) = (state(), !uncore::all("").is_empty());
        for _ in 0..2 {
            os::run(&["rpmu", "take-over"]);
            assert_served(true);
            assert!(os::read(Pmu::main().path("holders")).contains("the NMI watchdog"));
            assert_eq!(
                crate::support::pmu::exists("uncore_iio_0/provider"),
                had_uncore
            );
        }
        assert!(os::run(&["rpmu", "doctor"]).contains("rpmu has taken over"));
        for _ in 0..2 {
            os::run(&["rpmu", "hand-back"]);
            assert_eq!(state(), before);
        }
        assert_served(false);
    }

    fn a_watchdog_that_is_off_stays_off() {
        let _host = stock_host();
        os::write(WATCHDOG, "0");
        for subcommand in ["take-over", "hand-back"] {
            os::run(&["rpmu", subcommand]);
            assert_eq!(os::read(WATCHDOG), "0");
        }
    }

    fn a_process_that_has_the_counters_is_named() {
        let _host = stock_host();
        for subcommand in ["take-over", "hand-back"] {
            let event = Pmu::main().instructions().open();
            assert_refused(&[subcommand], &this_process());
            drop(event);
            if let Some(pmu) = uncore::all("iio_").first() {
                let _event = pmu.raw(1).and_kernel().all_on(0).open();
                assert_refused(&[subcommand], &this_process());
            }
            os::run(&["rpmu", subcommand]);
        }
    }

    fn a_module_that_is_loaded_beside_keeps_its_parameters() {
        require(Chip::this().version < 6, "a CPU on which rpmu loads beside");
        let _host = stock_host();
        driver::load("max_cpu_percent=7").unwrap();
        assert_refused(
            &["take-over", "max_sample_rate=1"],
            "max_sample_rate is 1; it must be from",
        );
        assert_refused(&["take-over", "--module", "/etc/passwd"], "/etc/passwd");
        assert!(os::read(Pmu::ours().path("parameters")).starts_with("max_cpu_percent=7 "));
        let file = os::run(&["modinfo", "-n", "rpmu"]);
        os::run(&[
            "rpmu",
            "take-over",
            "--module",
            file.trim(),
            "max_sample_rate=500",
        ]);
        let parameters = os::read(Pmu::main().path("parameters"));
        assert!(
            parameters.starts_with("max_cpu_percent=7 max_sample_rate=500 "),
            "{parameters}"
        );
        assert_refused(
            &["take-over", "max_sample_rate=600"],
            "run rpmu hand-back first",
        );
    }

    fn the_parameters_of_modprobe_d_hold_unless_the_command_has_others() {
        const DIRECTORY: &str = "/run/modprobe.d";
        let (_host, file) = (stock_host(), format!("{DIRECTORY}/rpmu-selftest.conf"));
        std::fs::create_dir_all(DIRECTORY).unwrap();
        let _remove = os::Undo::new({
            let file = file.clone();
            move || std::fs::remove_file(&file).unwrap()
        });
        os::write(&file, "install rpmu /bin/false\n");
        assert_refused(&["take-over"], "install /bin/false");
        os::write(
            &file,
            "options rpmu max_cpu_percent=9 max_sample_rate=400 take_over=0\n",
        );
        os::run(&["rpmu", "take-over", "max_sample_rate=500"]);
        let parameters = os::read(Pmu::main().path("parameters"));
        assert!(
            parameters.starts_with("max_cpu_percent=9 max_sample_rate=500 "),
            "{parameters}"
        );
    }

    fn a_failure_or_a_signal_at_any_step_leaves_the_host_as_it_was() {
        let _host = stock_host();
        assert_turns_back("take-over");
        os::run(&["rpmu", "take-over"]);
        assert_turns_back("hand-back");
        assert_served(true);
    }

    fn hand_back_mends_what_a_command_that_was_killed_outright_has_left() {
        let _host = stock_host();
        let (before, last) = (state(), 1 + usize::from(uncore::is_present()));
        disturbed("take-over", last, "kill -KILL $PPID $command; exit")
            .output()
            .unwrap();
        assert_eq!(os::read(WATCHDOG), "0");
        os::run(&["rpmu", "hand-back"]);
        assert_eq!(state(), before);
    }

    fn only_root_may_take_over() {
        command::need("rpmu");
        os::as_nobody(|| {
            assert_fails(
                Command::new("rpmu").arg("take-over").output(),
                1,
                "use sudo",
            )
        });
    }
);
