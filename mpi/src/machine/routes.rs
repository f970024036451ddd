//! Trying rondel's network at start-up, while the job can still be left to the host.
//!
//! Connections open on first use, so a missing route would otherwise fail the first collective. One
//! rank of a node stands for it toward each other node.

use std::time::{Duration, Instant};

use rondel::{Comm, Settings, raw};

use crate::launcher::World;

/// Long enough for a lost SYN to be sent again, and short enough for a start-up.
const PATIENCE: Duration = Duration::from_secs(3);

const NAP: Duration = Duration::from_micros(200);

/// A node tries this many on each side of it, and beyond them only those 2^k places away.
const NEAREST_NODES: usize = 32;

/// The ranks that `rank` exchanges a message with. Each of them names `rank` in turn.
fn partners(nodes: &[u32], rank: usize) -> Vec<usize> {
    let mut members = vec![Vec::new(); nodes.iter().max().map_or(0, |&last| last as usize + 1)];
    nodes.iter().enumerate().for_each(|(rank, &node)| members[node as usize].push(rank));
    let (own, count) = (nodes[rank] as usize, members.len());
    let envoy = |of: usize, toward: usize| members[of][toward % members[of].len()];
    let is_tried = |&other: &usize| {
        let places = own.abs_diff(other).min(count - own.abs_diff(other));
        (1..=NEAREST_NODES).contains(&places) || places.is_power_of_two()
    };
    let others = (0..count).filter(is_tried).filter(|&other| envoy(own, other) == rank);
    others.map(|other| envoy(other, own)).collect()
}

/// Objects if any rank cannot reach one of its partners, and then abandons the job of `comm`. All
/// ranks call it, and come to the same verdict. `nodes` is the node of each.
pub fn check(
    world: &World<'_>,
    comm: &Comm,
    nodes: &[u32],
    settings: &Settings,
) -> Result<(), String> {
    let is_set = std::env::var_os("RONDEL_LINK_TIMEOUT").is_some_and(|it| !it.is_empty());
    let patience = if is_set { raw::link_timeout(settings) } else { PATIENCE };
    // The streams of a copy close with it.
    let copy = comm.dup().expect("it sends nothing");
    let exchange = |peer| {
        [copy.isend(vec![0u8], peer, 0), copy.irecv(vec![0u8], peer, 0)].map(|it| (peer, it))
    };
    let started: Vec<_> = partners(nodes, comm.rank()).into_iter().flat_map(exchange).collect();

    // A call's own time limit would log a report for each, beside the one warning.
    let (began, mut unanswered, mut verdict) = (Instant::now(), Vec::new(), Ok(()));
    for (peer, request) in started {
        let is_pending = || request.as_ref().is_ok_and(|it| !it.test());
        while is_pending() && verdict.is_ok() && began.elapsed() < patience {
            std::thread::sleep(NAP);
        }
        let outcome = if is_pending() {
            unanswered.extend(request);
            Err(format!(
                "rank {peer} cannot be reached: no answer over IP in {patience:?}; set RONDEL_IFACE \
                 to an interface that leads there, or raise RONDEL_LINK_TIMEOUT"
            ))
        } else {
            request.and_then(|it| it.wait()).map(drop).map_err(|it| it.error.to_string())
        };
        verdict = verdict.and(outcome);
    }
    world.all_or_none(verdict).inspect_err(|_| {
        raw::abandon(comm);
        // They have failed by now, which would be logged if they were only dropped.
        unanswered.into_iter().for_each(|request| drop(request.wait()));
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn partners_name_each_other_and_join_all_nodes_of_a_small_job() {
        for count in [2, 3, 7, 65, 300] {
            let nodes: Vec<u32> = (0..2 * count + 1).map(|rank| rank % count).collect();
            let all: Vec<_> = (0..nodes.len()).map(|rank| partners(&nodes, rank)).collect();
            let mut joined = BTreeSet::new();
            for (rank, peers) in all.iter().enumerate() {
                assert!(peers.iter().all(|&peer| all[peer].contains(&rank)));
                assert!(peers.iter().all(|&peer| joined.insert((nodes[rank], nodes[peer]))));
            }
            let each = if count <= 65 { count - 1 } else { 68 };
            assert_eq!(joined.len() as u32, count * each);
        }
    }
}
