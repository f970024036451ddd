//! A first exchange over a network, while the job can still take another.

use std::collections::BTreeSet;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use super::agreeing::agree;
use crate::launch::Launcher;
use crate::process::without_signals;
use crate::{Arrival, ConnectError, Header, Transport, failed_to};

const NAP: Duration = Duration::from_micros(200);

/// The ranks that `rank` exchanges a frame with, each of which names `rank` in turn. They are on the nodes
/// before and after its own, and join all ranks into one whole. So NICs of two networks are found out.
pub fn partners(nodes: &[u32], rank: usize) -> BTreeSet<usize> {
    let count = nodes.iter().max().map_or(1, |last| last + 1);
    let members = |node| Vec::from_iter((0..nodes.len()).filter(|&it| nodes[it] == node % count));
    let (node, mut partners) = (nodes[rank], BTreeSet::new());
    for first in [node, node + count - 1] {
        let (these, next) = (members(first), members(first + 1));
        for place in 0..these.len().max(next.len()) {
            for shift in [0, 1] {
                let (one, other) = (these[place % these.len()], next[(place + shift) % next.len()]);
                partners.extend((one == rank).then_some(other).or((other == rank).then_some(one)));
            }
        }
    }
    partners.remove(&rank);
    partners
}

/// Sends each of the `partners` a frame, and waits for one from each.
pub fn exchange(
    network: &mut impl Transport,
    partners: BTreeSet<usize>,
    patience: Duration,
) -> Result<(), ConnectError> {
    let (began, mut untold, mut unheard) = (Instant::now(), partners.clone(), partners);
    while let Some(&late) = unheard.first().or(untold.first()) {
        // SAFETY: it has no payload.
        untold.retain(|&peer| !unsafe { network.send(peer, Header::default(), [].as_ptr(), 0) });
        network.flush();
        match network.receive() {
            Some(Arrival::Frame(frame)) => {
                unheard.remove(&frame.peer);
                // SAFETY: it has just arrived.
                unsafe { network.release(frame.peer) };
            }
            Some(Arrival::Departure(peer)) => return Err(error_of_losing(network, peer)),
            _ if began.elapsed() >= patience => {
                return Err(ConnectError::Unavailable(format!(
                    "a first exchange with rank {late} got no answer in {patience:?}"
                )));
            }
            Some(Arrival::Heading(_) | Arrival::Movement) => {}
            None => thread::sleep(NAP),
        }
    }
    Ok(())
}

/// Has all ranks agree on the `outcome` of their exchanges. This rank's own frames may still
/// be on their way, so it drives `network` meanwhile.
pub fn conclude(
    launcher: &mut Launcher,
    network: &mut impl Transport,
    outcome: Result<(), ConnectError>,
) -> Result<(), ConnectError> {
    // Dropping it stops the driver, also in a panic.
    let (stop, stopped) = channel::<()>();
    let drive = move || loop {
        match network.receive() {
            // SAFETY: it has just arrived. Only an exchange that has failed leaves any.
            Some(Arrival::Frame(frame)) => unsafe { network.release(frame.peer) },
            Some(Arrival::Departure(peer)) => break Err(error_of_losing(network, peer)),
            Some(_) => {}
            None if stopped.recv_timeout(NAP) == Err(RecvTimeoutError::Timeout) => {}
            None => break Ok(()),
        }
    };
    thread::scope(|scope| {
        let (stop, driver) =
            (stop, without_signals(|| thread::Builder::new().spawn_scoped(scope, drive)));
        let driver = driver.map_err(failed_to("start a thread"));
        let (driver, _) = agree(launcher, outcome.and(driver), |_| Vec::new())?;
        drop(stop);
        // A departure is reported only once, so the engine would never hear of this one.
        let driven = driver.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        agree(launcher, driven, |()| Vec::new()).map(drop)
    })
}

fn error_of_losing(network: &impl Transport, peer: usize) -> ConnectError {
    let failed = |why| format!("a first exchange with rank {peer} failed: {why}");
    network
        .why_unreachable(peer)
        .map(failed)
        .map_or(ConnectError::Lost(peer), ConnectError::Unavailable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partners_name_each_other_across_nodes_and_join_all_ranks() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let count = random.u32(2..7);
            let mut nodes = Vec::from_iter(0..count);
            nodes.extend((0..random.usize(..20)).map(|_| random.u32(..count)));
            let all = Vec::from_iter((0..nodes.len()).map(|rank| partners(&nodes, rank)));
            for (rank, peers) in all.iter().enumerate() {
                assert!(
                    peers.iter().all(|&it| all[it].contains(&rank) && nodes[it] != nodes[rank])
                );
            }
            let mut joined = BTreeSet::from([0]);
            for _ in 0..nodes.len() {
                joined = joined.iter().flat_map(|&it| &all[it]).chain(&joined).copied().collect();
            }
            assert_eq!(joined.len(), nodes.len(), "{nodes:?}");
        }
        let even = Vec::from_iter((0..640).map(|rank| rank / 64));
        assert_eq!(partners(&even, 100).len(), 4);
    }
}
