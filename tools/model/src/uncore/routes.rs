// SPDX-License-Identifier: GPL-2.0

//! The links that a cache line crosses on its way to another socket.

use super::kind::Kind;
use super::pmon::Pmon;
use crate::machine::{Machine, Peer};

/// One direction of a link.
#[derive(Clone, Copy)]
pub(super) struct Hop {
    /// The boxes of the end that sends and of the one that receives, where the machine shows them.
    pub boxes: [Option<usize>; 2],
    pub to: usize,
}

pub(super) struct Routes {
    /// By socket and destination, the links that start a shortest path.
    first_hops: Vec<Vec<Vec<Hop>>>,
    /// Lines take turns on such links.
    turn: usize,
}

/// How many links lie between each socket and `goal`.
fn distances(hops: &[Vec<Hop>], goal: usize) -> Vec<usize> {
    let mut distances = vec![usize::MAX; hops.len()];
    distances[goal] = 0;
    for _ in hops {
        for (socket, own) in hops.iter().enumerate() {
            let through = own.iter().map(|hop| distances[hop.to].saturating_add(1));
            distances[socket] = through.fold(distances[socket], usize::min);
        }
    }
    distances
}

impl Routes {
    pub fn new(machine: &Machine, pmons: &[Pmon]) -> Self {
        let box_at = |end: Peer| {
            pmons.iter().map(|pmon| pmon.name).position(|name| {
                (name.socket, name.kind, name.number) == (end.socket, Kind::Upi, end.link.into())
            })
        };
        let hops_of = |socket: usize| {
            let links = machine.sockets[socket].links.iter();
            Vec::from_iter(links.filter_map(|link| {
                let (near, far) = (
                    Peer {
                        socket,
                        link: link.id,
                    },
                    link.peer?,
                );
                Some(Hop {
                    boxes: [near, far].map(box_at),
                    to: far.socket,
                })
            }))
        };
        let sockets = 0..machine.sockets.len();
        let hops: Vec<_> = sockets.clone().map(hops_of).collect();
        let towards = |from: usize, goal| {
            let distances = distances(&hops, goal);
            let is_closer = |hop: &&Hop| distances[hop.to] < distances[from];
            hops[from].iter().filter(is_closer).copied().collect()
        };
        let from_one = |from| sockets.clone().map(|goal| towards(from, goal)).collect();
        Self {
            first_hops: sockets.clone().map(from_one).collect(),
            turn: 0,
        }
    }

    /// The hops of the next line. There are none if no path leads there.
    pub fn next_path(&mut self, mut from: usize, goal: usize) -> impl Iterator<Item = Hop> + '_ {
        self.turn += 1;
        std::iter::from_fn(move || {
            let choice = &self.first_hops[from][goal];
            let hop = choice[self.turn.checked_rem(choice.len())?];
            from = hop.to;
            Some(hop)
        })
    }
}
