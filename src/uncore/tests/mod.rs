// SPDX-License-Identifier: GPL-2.0

//! Surveys of machines that the model cannot present.

mod script;

use super::hw::space::Address;
use super::topology::{TypeId, Wiring};
use kernel::prelude::*;
use script::{at, Script};

const BUSES: Option<u64> = Some(0x8000_0000_5d00_1700);

/// Two dies in packages 0 and 2 and in segments of their own, whose node IDs are 5 and 0. Link 0 of
/// the first leads to link 2 of the second.
fn skylake() -> Result<Script> {
    let mut script = Script::with(&[0, 2]);
    script.msrs = &[BUSES, BUSES];
    for (segment, node, device, far_end) in [(0, 5, 0x0e, 0x0_0200), (9, 0, 0x10, 0x5_0000)] {
        script.set(
            at(segment, 0, 8, 0),
            &[(0, 0x2014), (0xc0, node), (0xd4, 0o075)],
        )?;
        script.set(
            at(segment, 0x5d, device, 0),
            &[(0, 0x2058), (0x120, 0x10), (0x94, far_end)],
        )?;
    }
    Ok(script)
}

/// Two dies in one segment. The first has stacks 0 and 4, the second stack 1.
fn ice_lake() -> Result<Script> {
    let mut script = Script::with(&[0, 1]);
    for (bus, node) in [(0x7e, 0), (0xfe, 1)] {
        script.set(at(0, bus, 0, 0), &[(0, 0x3450), (0xc0, node), (0xd4, 0o10)])?;
    }
    for (bus, ids) in [(0, 0x00), (0x4a, 0x40), (0x97, 0x11)] {
        script.set(at(0, bus, 0, 0), &[(0, 0x09a2), (0x3f4, ids)])?;
    }
    Ok(script)
}

/// A die in each segment, in groups of four with the same node IDs. Each has link 3, stacks 0 and
/// 8, and a table with IIO boxes 0 and 1.
fn sapphire_rapids(packages: &'static [u8]) -> Result<Script> {
    let mut script = Script::with(packages);
    for segment in 0..packages.len() as u32 {
        let (node, far_end) = (segment % 4, (((segment % 4) ^ 1) << 16) | 0x300);
        script.set(
            at(segment, 0x7e, 0, 0),
            &[(0, 0x3250), (0xc0, node), (0xd4, 0o3210)],
        )?;
        script.set(
            at(segment, 0x7e, 4, 1),
            &[(0, 0x3241), (0x120, 0x10), (0x94, far_end)],
        )?;
        script.set(at(segment, 0x7f, 0x1e, 3), &[(0, 0x325b), (0x94, 0xc0)])?;
        script.set(
            at(segment, 0x6a, 3, 0),
            &[(0, 0x09a6), (0x1a0, 0x101), (0x190, 0x1500), (0x198, 0x6a)],
        )?;
        script.set(
            at(segment, 0x6a, 3, 1),
            &[(0, 0x09a7), (0x108, 2), (0x10c, 1), (0x118, 1), (0x11c, 0)],
        )?;
    }
    let entries = [
        [0x2_0400, 0x2ff0, 0, 0],
        [0x0830_0204, 0x3000, 1, 0],
        [0x0830_0204, 0x3010, 0x1_0001, 0],
    ];
    script
        .table
        .extend_from_slice(entries.as_flattened(), GFP_KERNEL)?;
    Ok(script)
}

/// Die, link, and the far die and link.
fn links(wiring: &Wiring) -> impl DoubleEndedIterator<Item = (u32, u8, Option<(u32, u8)>)> + '_ {
    wiring.links.iter().filter_map(|end| {
        Some((
            end.die?.0,
            end.link.0,
            end.peer.map(|peer| (peer.die.0, peer.link.0)),
        ))
    })
}

/// Die, PMU, segment and bus.
fn roots(wiring: &Wiring) -> impl Iterator<Item = (u32, u16, u32, u8)> + '_ {
    wiring
        .roots
        .iter()
        .map(|root| (root.die.0, root.stack, root.bus.segment, root.bus.bus))
}

/// Die, PMU and address.
fn of_type(wiring: &Wiring, type_id: TypeId) -> impl Iterator<Item = (u32, u16, Address)> + '_ {
    let own = wiring
        .boxes
        .iter()
        .filter(move |found| found.id.type_id == type_id);
    own.filter_map(|found| Some((found.die?.0, found.id.number, found.address)))
}

fn boxes(wiring: &Wiring) -> impl Iterator<Item = (u32, u16, Address)> + '_ {
    of_type(wiring, TypeId::STACK)
}

/// A table's entry for four counters in MSRs, in memory and in PCI space.
const IN_MSRS: u64 = 0x0830_0204;
const IN_MEMORY: u64 = 0x4000_0000_0830_4004;
const IN_CONFIG: u64 = 0x8000_0000_0830_3004;

/// Adds an entry to the table.
fn list(script: &mut Script, registers: u64, address: u64, type_id: u64, number: u64) -> Result {
    script.table[0] += 1 << 16;
    Ok(script.table.extend_from_slice(
        &[registers, address, type_id | (number << 16), 0],
        GFP_KERNEL,
    )?)
}

#[kunit_tests(rpmu_survey)]
mod suite {
    use super::*;

    #[test]
    fn node_ids_packages_and_segments_are_translated_to_dies() -> Result {
        let wiring = skylake()?.survey(0x55, 4)?;
        assert!(links(&wiring).eq([(0, 0, Some((1, 2))), (1, 2, Some((0, 0)))]));
        assert!(roots(&wiring).filter(|root| root.0 == 1).eq([
            (1, 0, 9, 0),
            (1, 1, 9, 0x17),
            (1, 3, 9, 0x5d)
        ]));
        assert!(!wiring.incomplete);
        Ok(())
    }

    #[test]
    fn an_untrained_link_has_no_far_end_and_one_that_is_gone_is_left_out() -> Result {
        for (status, count) in [(0, 1), (0xffff_ffef, 1), (!0, 0)] {
            let mut script = skylake()?;
            script.set(at(0, 0x5d, 0x0e, 0), &[(0x120, status)])?;
            let wiring = script.survey(0x55, 4)?;
            assert!(links(&wiring)
                .rev()
                .skip(1)
                .eq([(0, 0, None)].into_iter().take(count)));
            assert_eq!(of_type(&wiring, TypeId::LINK).count(), 1 + count);
        }
        Ok(())
    }

    #[test]
    fn a_upi_links_doubtful_far_end_is_left_out() -> Result {
        // Gone, a node that is not there, a link that no die has, its own node.
        for far_end in [!0, 0x3_0200, 0x0_1f00, 0x5_0200] {
            let mut script = skylake()?;
            script.set(at(0, 0x5d, 0x0e, 0), &[(0x94, far_end)])?;
            assert!(links(&script.survey(0x55, 4)?).next() == Some((0, 0, None)));
        }
        assert!(links(&skylake()?.survey(0x55, 11)?).eq([(0, 0, None), (1, 2, None)]));
        Ok(())
    }

    #[test]
    fn a_die_without_bus_numbers_has_links_but_no_buses() -> Result {
        let cases: [&[_]; 3] = [
            &[BUSES, None],
            &[BUSES, Some(0x5d00_1700)],
            &[BUSES, Some(!0)],
        ];
        for msrs in cases {
            let mut script = skylake()?;
            script.msrs = msrs;
            let wiring = script.survey(0x55, 4)?;
            assert_eq!(links(&wiring).count(), 2);
            assert!(roots(&wiring).map(|root| root.0).eq([0; 3]));
            assert_eq!(wiring.incomplete, msrs[1].is_none());
        }
        Ok(())
    }

    #[test]
    fn ice_lake_and_ice_lake_d_map_the_stacks_that_they_have() -> Result {
        let mut script = ice_lake()?;
        // No stack has this ID.
        script.set(at(0, 0xb0, 0, 0), &[(0, 0x09a2), (0x3f4, 0x71)])?;
        assert!(roots(&script.survey(0x6a, 6)?).eq([
            (1, 0, 0, 0x97),
            (0, 3, 0, 0x4a),
            (0, 5, 0, 0)
        ]));
        assert!(roots(&script.survey(0x6c, 1)?).eq([
            (0, 2, 0, 0),
            (0, 3, 0, 0x4a),
            (1, 5, 0, 0x97)
        ]));
        Ok(())
    }

    #[test]
    fn two_buses_that_claim_one_stack_are_both_left_out() -> Result {
        let mut script = ice_lake()?;
        script.set(at(0, 0x16, 0, 0), &[(0, 0x09a2), (0x3f4, 0x40)])?;
        assert!(roots(&script.survey(0x6a, 6)?).eq([(1, 0, 0, 0x97), (0, 5, 0, 0)]));
        Ok(())
    }

    #[test]
    fn only_the_known_variants_of_sapphire_rapids_are_mapped() -> Result {
        let mut script = sapphire_rapids(&[0])?;
        assert!(roots(&script.survey(0x8f, 8)?).eq([(0, 0, 0, 0x6a), (0, 1, 0, 0)]));
        assert!(roots(&script.survey(0xcf, 2)?).eq([(0, 0, 0, 0x6a), (0, 7, 0, 0)]));
        script.set(at(0, 0x7f, 0x1e, 3), &[(0x94, 0x40)])?;
        assert!(roots(&script.survey(0x8f, 8)?).eq([(0, 3, 0, 0x6a)]));
        for capid4 in [0x80, !0] {
            script.set(at(0, 0x7f, 0x1e, 3), &[(0x94, capid4)])?;
            let wiring = script.survey(0x8f, 8)?;
            assert_eq!((roots(&wiring).count(), boxes(&wiring).count()), (0, 2));
        }
        Ok(())
    }

    #[test]
    fn a_upi_function_in_another_slot_is_no_link() -> Result {
        let mut script = sapphire_rapids(&[0, 1])?;
        for stray in [
            at(0, 0x7e, 0, 1),
            at(0, 0x7e, 5, 1),
            at(0, 0x7e, 2, 2),
            at(0, 0x70, 2, 1),
        ] {
            script.set(stray, &[(0, 0x3241), (0x120, 0x10)])?;
        }
        assert!(links(&script.survey(0x8f, 8)?).eq([(0, 3, Some((1, 3))), (1, 3, Some((0, 3)))]));
        Ok(())
    }

    #[test]
    fn sockets_whose_node_ids_repeat_go_by_numa_affinity() -> Result {
        const PACKAGES: [u8; 12] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11];
        const NEAR: [Option<u32>; 12] = {
            let (mut near, mut segment) = ([None; 12], 1);
            while segment < 12 {
                near[segment] = Some(segment as u32);
                segment += 1;
            }
            near
        };
        for count in [8, 12] {
            let mut script = sapphire_rapids(&PACKAGES[..count])?;
            assert_eq!(links(&script.survey(0x8f, 8)?).count(), 0);
            // Die 0 has no CPU online.
            script.near = &NEAR;
            let wiring = script.survey(0x8f, 8)?;
            assert!(wiring.incomplete);
            assert!(links(&wiring).eq((1..count as u32).map(|die| (die, 3, None))));
            assert!(roots(&wiring).all(|(die, _, segment, _)| die == segment));
            assert_eq!(roots(&wiring).count(), 2 * (count - 1));
        }
        Ok(())
    }

    #[test]
    fn a_bad_entry_in_a_discovery_table_is_passed_over() -> Result {
        // An empty entry, or one of a link, is no fault of the table's.
        for (word, value, rejects) in [
            (4, 0, 0),
            (4, 0x0830_0004, 1),
            (4, 0x0830_0604, 1),
            (4, 0x0830_0200, 1),
            (4, 0x0830_0208, 1),
            (4, 0x0820_0204, 1),
            (4, 0x4000_0000_0830_0204, 1),
            (4, 0xc000_0000_0830_0204, 1),
            (5, 0x186, 1),
            (5, 0x3010, 1),
            (5, 0x30fe, 1),
            (5, 0x1_0000_3000, 1),
            (6, 0x100_0001, 1),
            (6, 8, 0),
            (6, !0, 0),
        ] {
            let mut script = sapphire_rapids(&[0])?;
            script.table[word] = value;
            let wiring = script.survey(0x8f, 8)?;
            assert!(boxes(&wiring).eq([(0, 1, Address::Msr(0x3010))]));
            assert_eq!(wiring.rejects.count, rejects);
        }
        Ok(())
    }

    #[test]
    fn a_box_in_ram_or_in_no_function_or_on_another_box_is_passed_over() -> Result {
        for (registers, address, type_id) in [
            (IN_MEMORY, 0x10_0000, 6),
            (IN_MSRS, 0x2800, 6),
            (IN_CONFIG, 0x7e6_0438, 7),
            (IN_MSRS, 0x3010, 2),
        ] {
            let mut script = sapphire_rapids(&[0])?;
            list(&mut script, registers, address, type_id, 0)?;
            let wiring = script.survey(0x8f, 8)?;
            assert_eq!(
                of_type(&wiring, TypeId::Programmable(type_id as u16)).count(),
                0
            );
            assert_eq!((boxes(&wiring).count(), wiring.rejects.count), (2, 1));
        }
        Ok(())
    }

    #[test]
    fn a_discovery_entry_may_repeat_but_not_contradict_another() -> Result {
        for (second, count) in [(0x3400, 1), (0x3410, 0)] {
            let mut script = sapphire_rapids(&[0])?;
            list(&mut script, IN_MSRS, 0x3400, 2, 0)?;
            list(&mut script, IN_MSRS, second, 2, 0)?;
            let wiring = script.survey(0x8f, 8)?;
            let irp = of_type(&wiring, TypeId::Programmable(2));
            assert_eq!(
                (irp.count().min(1), wiring.rejects.count),
                (count, 1 - count)
            );
        }
        Ok(())
    }

    #[test]
    fn the_msr_that_counts_the_chas_wins_over_the_discovery_table() -> Result {
        let cases: [(&[_], _); 3] = [(&[Some(2)], 2), (&[Some(0)], 3), (&[None], 3)];
        for (msrs, count) in cases {
            let mut script = sapphire_rapids(&[0])?;
            (0..3).try_for_each(|n| list(&mut script, IN_MSRS, 0x2000 + 0x10 * n, 0, n))?;
            script.msrs = msrs;
            assert_eq!(
                of_type(&script.survey(0x8f, 8)?, TypeId::CHA).count(),
                count
            );
        }
        Ok(())
    }

    #[test]
    fn a_discovery_table_in_a_high_pci_segment_names_its_own_functions() -> Result {
        let mut script = Script::with(&[0]);
        script.set(at(9, 0x6a, 3, 1), &[(0, 0x09a7), (0x108, 1)])?;
        script.set(at(9, 0xfe, 16, 1), &[(0, 0x3241)])?;
        script
            .table
            .extend_from_slice(&[0x400, 0x3fe0, 0, 0], GFP_KERNEL)?;
        list(&mut script, IN_CONFIG, 0x1fe8_1318, 8, 0)?;
        let link = Address::Config(at(9, 0xfe, 16, 1), 0x318);
        assert!(of_type(&script.survey(0xad, 1)?, TypeId::LINK).eq([(0, 0, link)]));
        Ok(())
    }

    #[test]
    fn without_numa_a_discovery_table_goes_by_the_socket_of_its_stack() -> Result {
        let mut script = Script::with(&[0, 1]);
        script.set(at(0, 0x6a, 3, 1), &[(0, 0x09a7), (0x108, 1)])?;
        script
            .table
            .extend_from_slice(&[0x400, 0x3fe0, 0, 0], GFP_KERNEL)?;
        list(&mut script, IN_MSRS, 0x2900, 1, 0)?;
        assert_eq!(boxes(&script.survey(0xad, 1)?).count(), 0);
        script.set(at(0, 0x6a, 0, 0), &[(0, 0x09a2), (0x3f4, 1)])?;
        assert!(boxes(&script.survey(0xad, 1)?).eq([(1, 0, Address::Msr(0x2900))]));
        Ok(())
    }

    #[test]
    fn the_upi_links_are_found_despite_a_bad_discovery_table() -> Result {
        for (shape, count) in [
            (0, 0),
            (!0, 0),
            (0x2_0000, 0),
            (0x3ff_ff00, 0),
            (0x3ff_0400, 4),
        ] {
            let mut script = sapphire_rapids(&[0, 1])?;
            script.table[0] = shape;
            let wiring = script.survey(0x8f, 8)?;
            assert_eq!((boxes(&wiring).count(), links(&wiring).count()), (count, 2));
        }
        Ok(())
    }

    #[test]
    fn junk_in_the_registers_never_names_a_die_that_is_not_there() -> Result {
        const ROUNDS: usize = 1500;
        let mut state = 0x9e37_79b9_7f4a_7c15u64;
        // How many surveys have found links, root buses and boxes, and how many have lost
        // something.
        let (mut found, mut damaged) = ([0; 3], 0);
        let sizes = |wiring: &Wiring| {
            [
                links(wiring).count(),
                roots(wiring).count(),
                boxes(wiring).count(),
            ]
        };
        for round in 0..ROUNDS {
            let (mut script, model) = match round % 3 {
                0 => (skylake()?, 0x55),
                1 => (ice_lake()?, 0x6a),
                _ => (sapphire_rapids(&[0, 1])?, 0x8f),
            };
            let whole = sizes(&script.survey(model, 4)?);
            script.scramble(|value| {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
                match state >> 60 {
                    0 => !0,
                    1 => state.rotate_left(32),
                    2 | 3 => value ^ (1 << ((state >> 32) % 32)),
                    _ => value,
                }
            });
            let wiring = script.survey(model, 4)?;
            assert!(links(&wiring).all(|(die, link, far)| die < 2
                && link < 4
                && far.is_none_or(|far| far.0 == 1 - die && far.1 < 4)));
            assert!(roots(&wiring).all(|root| root.0 < 2));
            assert!(boxes(&wiring).all(|(die, pmu, _)| die < 2 && pmu < 16));
            for (count, size) in found.iter_mut().zip(sizes(&wiring)) {
                *count += usize::from(size != 0);
            }
            damaged += usize::from(sizes(&wiring) != whole);
        }
        assert!(found.iter().all(|&count| count > ROUNDS / 3));
        assert!(damaged > ROUNDS / 3);
        Ok(())
    }
}
