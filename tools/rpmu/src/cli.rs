// SPDX-License-Identifier: GPL-2.0

//! The command line, which is also the source of the help, the man page and the completions.

use crate::host::pci::Address;
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum, ValueHint};
use clap_mangen::{roff::Roff, Man};
use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

/// Checks a host for the rpmu driver, and shows a server's wiring and traffic.
///
/// iostat, top, export and topology need the uncore PMUs of the rpmu module or of the kernel's
/// intel_uncore. On AMD, iostat, top and export use the kernel's amd_uncore.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Examples:
  rpmu doctor
  sudo rpmu take-over
  sudo rpmu verify
  rpmu top
  rpmu topology
  rpmu iostat list
  rpmu iostat upi -- ./program
  rpmu iostat iio 0000:17 -I 1000"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Tell whether this host can run the driver, and what stands in the way
    ///
    /// It changes nothing. The exit status is 0 if the driver can run, 3 if something blocks it, and
    /// 4 if that cannot be told.
    #[command(after_help = "\
Examples:
  rpmu doctor
  rpmu doctor --json
  sudo rpmu doctor --dump >host.toml")]
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Print this host as a machine file for the hardware model
        ///
        /// It only reads, loads no module and holds no serial number. On Intel it needs root and the
        /// msr module. The exit status is 4 if some register could not be read.
        #[arg(long, conflicts_with = "json")]
        dump: bool,
    },

    /// Make rpmu the driver of this running host, in place of the built-in one
    ///
    /// Plain perf, the NMI watchdog and KVM's guests then count on rpmu. The watchdog is off for a
    /// moment, and intel_uncore is unloaded if rpmu can take its place. After a failure or a signal, the
    /// host is as it was. To do this at each boot, enable rpmu-take-over.service.
    #[command(after_help = "\
Examples:
  sudo rpmu take-over
  sudo rpmu take-over max_cpu_percent=10
  sudo rpmu take-over --module rpmu.ko")]
    TakeOver(TakeOver),

    /// Undo a take-over
    ///
    /// It unloads rpmu, and puts the NMI watchdog and intel_uncore back as they were. After a failure or
    /// a signal, the host is as it was.
    #[command(after_help = "\
Examples:
  sudo rpmu hand-back")]
    HandBack,

    /// Tell whether the loaded driver counts right on this host
    ///
    /// It runs known workloads on rpmu, and on the built-in driver where that is present. It changes
    /// no setting, and needs root for some checks. The exit status is 0 if rpmu has passed every
    /// check, 3 if it has failed one, and 4 if one could not be made.
    #[command(after_help = "\
Examples:
  sudo rpmu verify
  sudo rpmu verify --json >report.json
  sudo rpmu verify --cost")]
    Verify {
        /// Print a report in JSON, to attach to a bug
        #[arg(long)]
        json: bool,
        /// Check the kernel's own drivers, and not rpmu
        #[arg(long)]
        built_in: bool,
        /// Check nothing, but time a sample, a context switch and a read on each driver
        #[arg(long)]
        cost: bool,
    },

    /// Count a command's instructions repeatably, and compare them with a baseline
    ///
    /// The command runs on one CPU, with fixed addresses and with the same bytes from getrandom each
    /// time, so any key that it makes is no secret. Its output goes to standard error. The exit
    /// status is 3 if the count has grown, and the command's own if that has failed.
    #[command(after_help = "\
Examples:
  rpmu count -- ./program
  rpmu count --baseline program.count --update -- ./program
  rpmu count --baseline program.count --tolerance 1 -- ./program
  rpmu count --baseline all.count --run small='./program 10' --run large='./program 1000'")]
    Count(Count),

    /// Run a command whose core events all go to rpmu
    ///
    /// Beside the built-in driver, plain events such as cycles, perf's own event names and its
    /// metrics would go to that driver. This preloads a library, and so does not reach a program
    /// that is linked statically or is set-user-ID.
    #[command(after_help = "\
Examples:
  rpmu run perf stat ./program
  rpmu run perf stat -M TopdownL1 ./program
  rpmu run perf record -g ./program")]
    Run {
        /// The command and its arguments
        #[arg(
            required = true,
            trailing_var_arg = true,
            value_name = "CMD",
            value_hint = ValueHint::CommandWithArguments
        )]
        command: Vec<OsString>,
    },

    /// List the links and root ports, or measure their traffic, the memory's and who causes it
    #[command(
        subcommand,
        after_help = "\
Examples:
  rpmu iostat list
  rpmu iostat upi -- sleep 10
  rpmu iostat memory -- sleep 10
  rpmu iostat processes -I 1000
  rpmu iostat pcie -I 1000 --sort traffic --hide-idle"
    )]
    Iostat(Iostat),

    /// Watch the sockets, their links, their memory, PCIe devices and processes, the busiest first
    ///
    /// A bar shows how full the fuller direction is; for a socket, that of its fullest link, port
    /// or memory. q quits. It needs root, or kernel.perf_event_paranoid at 0 or below.
    #[command(after_help = "\
Examples:
  rpmu top
  rpmu top -I 250")]
    Top {
        /// Show new rates every MS milliseconds
        #[arg(short = 'I', long, value_name = "MS", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
        interval: u32,
        /// Leave out the processes, which take two counters on each CPU and a record at each context switch
        #[arg(long)]
        no_processes: bool,
    },

    /// Serve the tables of iostat to Prometheus, at /metrics
    ///
    /// Its counters lose nothing between scrapes. It has no TLS and no passwords, and listens on the
    /// loopback unless told otherwise. To run it at each boot, enable rpmu-export.service.
    #[command(after_help = "\
Examples:
  sudo rpmu export
  sudo rpmu export --listen [::]:9747 --tables upi,memory,pcie")]
    Export(Export),

    /// Show how many UPI links lie between any two sockets
    ///
    /// A link whose two ends disagree is flagged, and is not counted as a path. With --measure the
    /// exit status is 3 if the traffic contradicts the driver, and 4 if some pair of sockets could not be
    /// told.
    #[command(after_help = "\
Examples:
  rpmu topology
  rpmu topology --dot | dot -Tsvg >sockets.svg
  sudo rpmu topology --measure --keep")]
    Topology(Topology),

    /// Print a completion script for a shell
    #[command(after_help = "\
Examples:
  source <(rpmu completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },

    /// Print the man page
    #[command(after_help = "\
Examples:
  rpmu man | man -l -")]
    Man,
}

#[derive(Subcommand)]
pub enum Iostat {
    /// List the PCI root ports and the UPI links
    #[command(after_help = "\
Examples:
  rpmu iostat list
  rpmu iostat list --json")]
    List(Output),

    /// Measure each UPI link's traffic, how full it is, and its time in low-power states
    ///
    /// A GB is 10^9 bytes. It needs root, or kernel.perf_event_paranoid at 0 or below.
    #[command(after_help = "\
Examples:
  rpmu iostat upi -- numactl --cpunodebind=0 --membind=1 ./program
  rpmu iostat upi -I 500 --csv >links.csv")]
    Upi {
        /// Only the links with these numbers
        #[arg(long = "link", value_name = "N", value_delimiter = ',', value_parser = number)]
        links: Vec<u8>,
        #[command(flatten)]
        measure: Measure,
    },

    /// Measure the reads and writes through each IIO stack
    ///
    /// Inbound is what devices ask of memory, and outbound what CPUs ask of devices. It needs root,
    /// or kernel.perf_event_paranoid at 0 or below.
    #[command(after_help = "\
Examples:
  rpmu iostat iio -- dd if=/dev/nvme0n1 of=/dev/null bs=1M count=1000 iflag=direct
  rpmu iostat iio 17,0000:ae -I 1000")]
    Iio {
        /// Only these: a stack by its bus, 17 or 0000:17, or one root port by a device, 0000:18:00.0
        #[arg(value_name = "PORT", value_delimiter = ',')]
        ports: Vec<Address>,
        #[command(flatten)]
        measure: Measure,
    },

    /// Measure the data to and from the devices of each PCIe root port, and how full its link is
    ///
    /// A GB is 10^9 bytes. It needs root, or kernel.perf_event_paranoid at 0 or below.
    #[command(after_help = "\
Examples:
  rpmu iostat pcie -I 1000 --sort utilisation --hide-idle
  rpmu iostat pcie 18:00.0 -- ./program")]
    Pcie {
        /// Only these: a stack's ports by its bus, 17 or 0000:17, or one by a device, 0000:18:00.0
        #[arg(value_name = "PORT", value_delimiter = ',')]
        ports: Vec<Address>,
        #[command(flatten)]
        measure: Measure,
    },

    /// Measure the reads and writes of each memory channel and socket, how full it is, and its latency
    ///
    /// Remote is what other sockets ask of a socket's memory. It works on a Xeon, and on AMD from
    /// Zen 2 on. A GB is 10^9 bytes. It needs root, or kernel.perf_event_paranoid at 0 or below.
    #[command(after_help = "\
Examples:
  rpmu iostat memory -- ./program
  rpmu iostat memory -I 1000 --hide-idle")]
    Memory(Measure),

    /// Measure the data on each link between AMD's sockets
    ///
    /// It works on Zen 2 to Zen 5. A GB is 10^9 bytes. It needs root, or kernel.perf_event_paranoid
    /// at 0 or below.
    #[command(after_help = "\
Examples:
  rpmu iostat xgmi -- numactl --cpunodebind=0 --membind=1 ./program")]
    Xgmi(Measure),

    /// Measure what each process reads from local and from remote memory
    ///
    /// The last row is what no task has read. A GB is 10^9 bytes. It needs root, or
    /// kernel.perf_event_paranoid at 0 or below.
    #[command(after_help = "\
Examples:
  rpmu iostat processes -- make
  rpmu iostat processes -I 1000 --hide-idle")]
    Processes(Measure),

    /// Measure what the tasks of each cgroup read from local and from remote memory
    ///
    /// A cgroup's row leaves out those below it. The last row is what no task has read. A GB is 10^9
    /// bytes. It needs root, or kernel.perf_event_paranoid at 0 or below.
    #[command(after_help = "\
Examples:
  rpmu iostat cgroups -I 1000")]
    Cgroups(Measure),
}

/// An item of a list, which may have been typed with spaces.
fn number(text: &str) -> Result<u8, std::num::ParseIntError> {
    text.trim().parse()
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Order {
    /// Bytes per second, in all directions
    Traffic,
    /// How full the fuller direction is, and then by traffic
    #[value(alias = "utilization")]
    Utilisation,
}

/// The module's parameters that a user may add to a take-over.
const PARAMETERS: [&str; 5] = [
    "max_cpu_percent",
    "max_sample_rate",
    "unlisted_cpu",
    "allow_tsx_force_abort",
    "user_rdpmc",
];

/// The kernel would pass over a name that it does not know.
fn parameter(text: &str) -> Result<String, String> {
    match text.split_once('=') {
        Some((name, value)) if PARAMETERS.contains(&name) => {
            match crate::host::decimal::<u32>(value) {
                Some(number) => Ok(format!("{name}={number}")),
                None => Err(format!("the value of {name} must be a number")),
            }
        }
        _ => Err(format!(
            "it must be NAME=NUMBER, with one of {}",
            PARAMETERS.join(", ")
        )),
    }
}

#[derive(Args)]
pub struct TakeOver {
    /// Load this file, and not the installed module
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub module: Option<PathBuf>,
    /// Parameters of the module. If it is loaded already, its others are kept
    #[arg(value_name = "NAME=NUMBER", value_parser = parameter)]
    pub parameters: Vec<String>,
}

#[derive(Args)]
pub struct Measure {
    /// Print rates every MS milliseconds, and not totals at the end
    #[arg(short = 'I', long, value_name = "MS", value_parser = clap::value_parser!(u32).range(1..))]
    pub interval: Option<u32>,
    /// Put the highest first
    #[arg(long, value_name = "BY", ignore_case = true)]
    pub sort: Option<Order>,
    /// Only these sockets
    #[arg(long = "socket", value_name = "N", value_delimiter = ',', value_parser = number)]
    pub sockets: Vec<u8>,
    /// Leave out what is down or carries less than 1 MB/s
    #[arg(long)]
    pub hide_idle: bool,
    /// Add a row for each socket, with the sum of its rows
    #[arg(long)]
    pub totals: bool,
    #[command(flatten)]
    pub output: Output,
    /// Print rates in Prometheus's text format
    #[arg(long, conflicts_with_all = ["json", "csv", "totals"])]
    pub prometheus: bool,
    /// With --prometheus, replace FILE with each report, as node_exporter's collector needs
    #[arg(short = 'o', long = "output", value_name = "FILE", requires = "prometheus", conflicts_with_all = ["json", "csv"])]
    pub file: Option<PathBuf>,
    /// Measure while this runs, and exit with its status; without it, measure until Ctrl-C
    #[arg(last = true, value_name = "CMD", value_hint = ValueHint::CommandName)]
    pub command: Vec<OsString>,
}

/// A percentage, with or without its sign.
fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number
        .filter(|number| (0.0..=1000.0).contains(number))
        .ok_or("expected a percentage from 0 to 1000, such as 0.5")
}

#[derive(Args)]
pub struct Count {
    /// Fail if the count is greater than the one in FILE
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Store the count in the baseline instead
    #[arg(long, requires = "baseline")]
    pub update: bool,
    /// Let the count exceed the baseline by this much
    #[arg(long, value_name = "PERCENT", default_value_t = 0.0, value_parser = percent, requires = "baseline")]
    pub tolerance: f64,
    /// The command's standard input; without it, that is empty
    #[arg(long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Count a line of the shell under a name, in place of CMD; may be repeated
    #[arg(long, value_name = "NAME=LINE", value_parser = named_line, conflicts_with = "command")]
    pub run: Vec<(String, String)>,
    /// For scripts/count: the command's root directory
    #[arg(long, hide = true)]
    pub root: Option<PathBuf>,
    /// For scripts/count: the name and the value of a variable for the command
    #[arg(long, hide = true, num_args = 2, allow_hyphen_values = true)]
    pub env: Vec<OsString>,
    /// The command and its arguments
    #[arg(required_unless_present = "run", trailing_var_arg = true, value_name = "CMD", value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

fn named_line(text: &str) -> Result<(String, String), &'static str> {
    let is_fit = |name: &str, line: &str| {
        !name.is_empty() && !name.contains(char::is_control) && !line.trim().is_empty()
    };
    text.split_once('=')
        .filter(|(name, line)| is_fit(name.trim(), line))
        .map(|(name, line)| (name.trim().to_owned(), line.to_owned()))
        .ok_or("expected a name and a line of the shell, such as small='./program 10'")
}

/// What rpmu iostat calls them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum TableName {
    Upi,
    Xgmi,
    Memory,
    Pcie,
    Iio,
    Processes,
    Cgroups,
}

/// An address and a port, or a port on the loopback.
fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    let on_loopback = || {
        let port = text
            .strip_prefix("localhost:")
            .unwrap_or(text)
            .parse()
            .ok()?;
        Some(SocketAddr::from(([127, 0, 0, 1], port)))
    };
    let address = text.parse().ok().or_else(on_loopback);
    address.ok_or("expected a port, or an address and a port such as 127.0.0.1:9747 or [::]:9747")
}

fn table_name(text: &str) -> Result<TableName, String> {
    TableName::from_str(text.trim(), true)
        .map_err(|_| "expected upi, xgmi, memory, pcie, iio, processes or cgroups".into())
}

#[derive(Args)]
pub struct Export {
    /// Listen here; [::]:9747 is every address of this host
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:9747", value_parser = listen_address)]
    pub listen: SocketAddr,
    /// Only these of upi, xgmi, memory, pcie, iio, processes and cgroups; without it, all that this host has but iio
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = table_name)]
    pub tables: Vec<TableName>,
}

#[derive(Args)]
pub struct Topology {
    /// Print a picture for Graphviz
    #[arg(long, conflicts_with_all = ["json", "csv"])]
    pub dot: bool,
    /// Find out where the links lead by sending traffic between each pair of sockets
    #[arg(long)]
    pub measure: bool,
    /// Keep what is measured, for the other reports to use where the driver cannot tell
    #[arg(long, requires = "measure")]
    pub keep: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Output {
    /// Print JSON
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV
    #[arg(long)]
    csv: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Csv,
}

impl Output {
    pub fn format(&self) -> Format {
        match (self.json, self.csv) {
            (true, _) => Format::Json,
            (_, true) => Format::Csv,
            _ => Format::Text,
        }
    }
}

/// One page, with the help of every subcommand.
pub fn man_page() -> io::Result<Vec<u8>> {
    fn add(roff: &mut Roff, command: &mut clap::Command) {
        if command.has_subcommands() {
            return command
                .get_subcommands_mut()
                .for_each(|inner| add(roff, inner));
        }
        roff.control("SS", command.get_bin_name()).control("nf", []);
        for line in command.render_long_help().to_string().lines() {
            roff.text([line.into()]);
        }
        roff.control("fi", []);
    }

    let mut command = Cli::command().disable_help_subcommand(true).term_width(72);
    command.build();
    let (mut page, man) = (Vec::new(), Man::new(command.clone()));
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;

    let mut roff = Roff::new();
    add(roff.control("SH", ["COMMANDS"]), &mut command);
    for (title, text) in [
        ("EXIT STATUS", "With a CMD, its status, or 126 or 127 if it cannot be run. Otherwise 0, 1 after an error, or 2 after a mistake on the command line. doctor also gives 3 if the driver is blocked, and 4 if it could not read what it needed. verify gives 3 if a check has failed, and 4 if one could not be made. count gives 3 if the count has grown. topology --measure gives 3 if the traffic contradicts the driver, and 4 if some pair of sockets could not be told."),
        ("ENVIRONMENT", "SYSFS_PATH names a directory to read in place of /sys, and RPMU_STATE one in place of /var/lib/rpmu."),
        ("SEE ALSO", "perf-iostat(1), perf-stat(1)"),
    ] {
        roff.control("SH", [title]).text([text.into()]);
    }
    roff.to_writer(&mut page)?;
    Ok(page)
}
