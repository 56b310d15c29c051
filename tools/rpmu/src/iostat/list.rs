// SPDX-License-Identifier: GPL-2.0

//! `rpmu iostat list`

use crate::cli::Format;
use crate::host::wiring::Wiring;
use crate::output::warn;
use crate::table::{self, cell};
use crate::traffic::subject::Port;
use anyhow::Result;

pub fn render(wiring: &Wiring, format: Format) -> Result<String> {
    let links = &wiring.links;
    let [ports, unmapped] = [false, true].map(|is_doubtful| {
        let stacks = wiring
            .stacks
            .iter()
            .filter(|stack| wiring.is_doubtful(stack) == is_doubtful);
        stacks.map(Port::from).collect::<Vec<_>>()
    });
    if format != Format::Json {
        if !unmapped.is_empty() {
            warn(format_args!(
                "the stacks with no known bus are left out ({}); they may be absent, and rpmu iostat iio shows any that has traffic",
                unmapped.len()
            ));
        }
        if let (Err(why), 2..) = (wiring.need_links(), wiring.placement.sockets.count) {
            warn(why);
        }
    }
    match format {
        Format::Text => {
            let ports = ports.iter().map(|port| format!("{port}\n"));
            Ok(ports
                .chain(links.iter().map(|link| format!("{link}\n")))
                .collect())
        }
        Format::Json => table::json(
            &serde_json::json!({ "ports": ports, "links": links, "unmapped_ports": unmapped }),
        ),
        Format::Csv => {
            let header =
                ["Name", "Socket", "PMU", "Bus", "Peer Socket", "Peer Link"].map(str::to_owned);
            let ports = ports.iter().map(|port| {
                let none = String::new;
                [
                    port.to_string(),
                    port.socket.to_string(),
                    port.pmu.clone(),
                    cell(port.bus),
                    none(),
                    none(),
                ]
            });
            let links = links.iter().map(|link| {
                let (socket, number) = (link.far_socket(), link.peer.map(|peer| peer.link));
                let pmu = format!("uncore_upi_{}", link.end.link);
                [
                    link.to_string(),
                    link.end.socket.to_string(),
                    pmu,
                    String::new(),
                    cell(socket),
                    cell(number),
                ]
            });
            let rows = [header].into_iter().chain(ports).chain(links);
            table::csv(&rows.map(Vec::from).collect::<Vec<_>>())
        }
    }
}
