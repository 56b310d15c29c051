// SPDX-License-Identifier: GPL-2.0

//! The `[[socket]]` tables. They hold only what makes sense: the model refuses a contradiction.

use super::generation::Generation;
use super::layout::{Layout, MAX_SOCKETS};
use super::notes::Notes;
use super::survey::{Function, Role, Survey};
use super::toml::{add_list, hex};
use crate::host::support::pci::upi::{KTILP0, KTIPCSTS};
use std::collections::BTreeMap;
use toml_edit::{value, InlineTable, Table, Value};

/// On Skylake, the stack whose bus has the links.
const LINK_STACK: u8 = 3;
/// On Sapphire Rapids, the one whose bus has the discovery table.
const SERVICE_STACK: u8 = 8;
const LINK_IS_UP: u32 = 1 << 4;

/// A socket's position, and a link's number.
type End = (usize, u8);

#[derive(Clone, Default)]
pub struct Socket {
    node_id: Option<u32>,
    ubox_bus: Option<u8>,
    /// The bus of each.
    stacks: BTreeMap<u8, u8>,
    /// The peer of each.
    links: BTreeMap<u8, Option<End>>,
}

impl Socket {
    pub fn table(&self) -> Table {
        let mut table = Table::new();
        if let Some(id) = self.node_id {
            table["node_id"] = value(i64::from(id));
        }
        if let Some(bus) = self.ubox_bus {
            table["ubox_bus"] = value(hex(bus, 2));
        }
        let with_id = |id: u8, more: Option<(&str, Value)>| {
            InlineTable::from_iter([("id", i64::from(id).into())].into_iter().chain(more))
        };
        let stacks = self
            .stacks
            .iter()
            .map(|(&id, &bus)| with_id(id, Some(("bus", hex(bus, 2)))));
        add_list(&mut table, "stacks", stacks);
        let peer = |(socket, link): End| {
            (
                "peer",
                Value::from_iter([("socket", socket as i64), ("link", link.into())]),
            )
        };
        let links = self
            .links
            .iter()
            .map(|(&id, end)| with_id(id, end.map(peer)));
        add_list(&mut table, "links", links);
        table
    }
}

/// The sockets of a machine without an uncore.
pub fn plain(layout: &Layout, notes: &mut Notes) -> Vec<Socket> {
    let count = layout.sockets.len();
    if count > MAX_SOCKETS {
        notes.differs(format!("{count} sockets become {MAX_SOCKETS}"));
    }
    vec![Socket::default(); count.min(MAX_SOCKETS)]
}

/// The functions of socket `n` that have a role.
fn own(survey: &Survey, n: usize, role: Role) -> impl Iterator<Item = &Function> {
    survey
        .with(role)
        .filter(move |function| survey.owner(function) == Some(n))
}

fn stacks(survey: &Survey, uboxes: &[&Function], n: usize) -> BTreeMap<u8, u8> {
    let bus = |n: usize| uboxes.get(n).map(|ubox| u16::from(ubox.at.bus.number));
    let here = u16::from(uboxes[n].at.bus.number);
    let after_previous = |step| n.checked_sub(1).and_then(bus).map_or(0, |bus| bus + step);
    let named = |role| own(survey, n, role).flat_map(Function::stacks);
    let home = |id, role| own(survey, n, role).map(move |function| (id, function.at.bus.number));
    // The model puts some functions on the bus of a certain stack, so those come first.
    let (range, claims): (_, Vec<_>) = match survey.generation {
        Generation::Skx => (
            here..bus(n + 1).unwrap_or(0x100),
            home(0, Role::Ubox)
                .chain(home(LINK_STACK, Role::Link))
                .chain(named(Role::Ubox))
                .collect(),
        ),
        Generation::Icx => (after_previous(1)..here, named(Role::StackRoot).collect()),
        Generation::Spr => (
            after_previous(2)..here,
            home(SERVICE_STACK, Role::Discovery)
                .chain(named(Role::BusList))
                .collect(),
        ),
    };
    let mut stacks = BTreeMap::new();
    for (id, bus) in claims {
        let exists = id <= 5 || survey.generation == Generation::Spr && (8..=11).contains(&id);
        if exists && range.contains(&bus.into()) && !stacks.values().any(|&taken| taken == bus) {
            stacks.entry(id).or_insert(bus);
        }
    }
    stacks
}

/// A function's number as a link, if it is where the model has that link's counters.
fn link_number(generation: Generation, socket: &Socket, link: &Function) -> Option<u8> {
    let bus = match generation {
        Generation::Skx => *socket.stacks.get(&LINK_STACK)?,
        Generation::Icx | Generation::Spr => socket.ubox_bus?,
    };
    let all = generation.links();
    let number = link.at.device.checked_sub(all.first_device)?;
    (number < all.links && (link.at.bus.number, link.at.function) == (bus, all.function))
        .then_some(number)
}

fn is_up(link: &Function) -> bool {
    let status = link.registers[&KTIPCSTS];
    status != u32::MAX && status & LINK_IS_UP != 0
}

fn claimed_peer(sockets: &[Socket], link: &Function) -> Option<End> {
    let [_, port, node, _] = link.registers[&KTILP0].to_le_bytes();
    let socket = sockets
        .iter()
        .position(|socket| socket.node_id == Some(u32::from(node & 0xf)))?;
    is_up(link).then_some((socket, port & 0x1f))
}

fn add_links(survey: &Survey, sockets: &mut [Socket], notes: &mut Notes) {
    let end = |link| {
        let n = survey.owner(link)?;
        Some((n, link_number(survey.generation, &sockets[n], link)?))
    };
    let ends: Vec<_> = survey
        .with(Role::Link)
        .map(|link| (link, end(link), claimed_peer(sockets, link)))
        .collect();
    let mut idle = Vec::new();
    for &(link, end, peer) in &ends {
        let leads_back = |peer: &End| ends.iter().any(|far| (far.1, far.2) == (Some(*peer), end));
        let peer = peer.filter(|peer| end.is_some_and(|end| end.0 != peer.0) && leads_back(peer));
        if let Some((n, number)) = end {
            sockets[n].links.insert(number, peer);
        }
        if is_up(link) && peer.is_none() {
            idle.push(link.at.to_string());
        }
    }
    if !idle.is_empty() {
        notes.differs(format!(
            "no traffic flows on {}, for want of a far end that leads back",
            idle.join(", ")
        ));
    }
}

/// One for each UBOX of a survey that has been fitted, in the order of their buses.
pub fn describe(survey: &Survey, notes: &mut Notes) -> Vec<Socket> {
    let uboxes: Vec<_> = survey.with(Role::Ubox).collect();
    let has_node_ids = survey.slots().is_some();
    let socket = |(n, ubox): (usize, &&Function)| Socket {
        node_id: has_node_ids.then(|| ubox.node_id()),
        ubox_bus: (survey.generation != Generation::Skx).then_some(ubox.at.bus.number),
        stacks: stacks(survey, &uboxes, n),
        links: BTreeMap::new(),
    };
    let mut sockets: Vec<_> = uboxes.iter().enumerate().map(socket).collect();
    add_links(survey, &mut sockets, notes);

    if survey.slots().is_some_and(|slots| !slots.is_sorted()) {
        notes
            .differs("the stacks' traffic, since the packages are not in the order of their buses");
    }
    for function in survey.with(Role::Discovery) {
        let bus = survey
            .table_owner(function)
            .and_then(|n| sockets[n].stacks.get(&SERVICE_STACK));
        if bus != Some(&function.at.bus.number) {
            notes.differs(format!(
                "the discovery table of {}, since the model has none there",
                function.at
            ));
        }
    }
    sockets
}
