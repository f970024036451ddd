//! Calls that one rank has made and another, which is leaving, never will.

use std::collections::BTreeSet;

use rondel_transport::Transport;

use super::history::History;
use super::late::Unheard;
use super::parting::Parting;
use super::standing::Standing;
use crate::error::{CallError, Cause, ErrorKind, Summary};
use crate::run::{CallKey, Calls, Role, Run, take_early, take_leftovers};

fn skipping(skipper: usize, maker: usize, call: &str) -> Summary {
    let text = format!(
        "ranks disagree on the calls that they made: rank {skipper} has no counterpart to this one \
         of rank {maker}: {call}"
    );
    Summary::new(ErrorKind::Disagreement, vec![skipper, maker], text)
}

/// The same for a call that failed on its maker. One that was refused has sent nothing, and its own
/// rank has had the error.
fn skipping_failed(skipping: Summary, cause: Option<Cause>) -> Summary {
    let refusal = cause.map(|it| it.kind()).filter(|it| !it.suggests_absence());
    Summary { kind: refusal.unwrap_or(skipping.kind), ..skipping }
}

/// Whether ranks need not agree on the call with this key, since they have recovered from a failure. One
/// may then even have made a communicator that another never did.
fn is_forgiven<T: Transport>(calls: &Calls<T>, parting: &Parting, key: CallKey) -> bool {
    let streams = calls.matcher().streams();
    match streams.find(key.stream) {
        Some(record) => {
            record.discards() || record.group().others().any(|it| parting.is_written_off(it))
        }
        None => streams.has_any_discarded() || parting.has_written_off_any(),
    }
}

/// Deals with what has come for calls that this rank never made, and returns all credit. It is
/// leaving, and so makes no more.
pub fn settle<T: Transport>(calls: &mut Calls<T>, unheard: &mut Unheard, parting: &mut Parting) {
    let (own, (keys, recvs)) = (calls.links().transport().rank(), take_leftovers(calls));
    let mut told = BTreeSet::new();
    for key in keys {
        // It has come for a later stage of a call that is pending.
        if calls.find(key).is_some() {
            continue;
        }
        if is_forgiven(calls, parting, key) {
            take_early(calls, key, |_, _| ());
            continue;
        }
        let mut tell = |calls: &mut Calls<T>, peer| {
            // One answer stands for all later collectives of its stream.
            if key.peer().is_some() || told.insert((peer, key.stream)) {
                Standing::Never.tell(calls.links_mut(), peer, key, "");
            }
        };
        // First, since a send that has lent its memory takes the end of the loan for success.
        key.peer().into_iter().for_each(|peer| tell(calls, peer));
        let mut cause_of_send = None;
        take_early(calls, key, |calls, frame| match (frame.cause(), frame.header.fingerprint()) {
            (cause, _) if key.role() != Role::Collective => cause_of_send = cause,
            // This rank may well have made that call, on a stream that it has since forgotten.
            (Some(cause), print) if cause.kind() == ErrorKind::Disagreement => {
                let error = CallError::new(own, print.kind(), key.number, cause);
                unheard.add(key.stream, key.stream, error);
            }
            (cause, print) => {
                if cause.is_none() {
                    tell(calls, frame.peer);
                }
                let call = format!("{print} (call {})", key.number);
                parting.complain(skipping_failed(skipping(own, frame.peer, &call), cause));
            }
        });
        if let Some(peer) = key.peer() {
            let call = format!("a send with tag {}", key.tag());
            parting.complain(skipping_failed(skipping(own, peer, &call), cause_of_send));
        }
    }
    for (key, cause) in recvs {
        if is_forgiven(calls, parting, key) {
            continue;
        }
        let (peer, call) = (key.peer().unwrap_or(own), format!("a recv with tag {}", key.tag()));
        parting.complain(skipping_failed(skipping(own, peer, &call), Some(cause)));
    }
    calls.links_mut().return_all_credit();
}

/// Fails the calls that wait in vain for `peer`, which has said so of the one with this rank's `key`.
pub fn hear_leaving<T: Transport>(
    calls: &mut Calls<T>,
    history: &History,
    parting: &mut Parting,
    (peer, key, standing): (usize, CallKey, Standing),
) {
    let needs_peer = |run: &Run| calls.needed_by(run, |it| it == peer).is_some();
    // A send may have come for a recv since it asked.
    let is_skipped = match (standing, key.role()) {
        (Standing::Never, Role::Collective | Role::Send) => true,
        _ => calls.find(key).is_some_and(|run| run.is_running() && needs_peer(run)),
    };
    if !is_skipped {
        return;
    }
    let own = calls.links().transport().rank();
    parting.blame(peer, skipping(peer, own, &history.name_of(key, calls.matcher().streams())));
    let cause_for = |run: &Run| run.program().group().rank_of(peer).map(Cause::PeerLeft);
    if key.role() == Role::Posted || (standing, key.role()) == (Standing::Never, Role::Collective) {
        calls.fail_each(|_, run| {
            let other = run.key();
            let is_in_line = !run.is_voting()
                && (other.stream, other.role(), other.peer())
                    == (key.stream, key.role(), key.peer());
            (is_in_line && (key.role() == Role::Posted || other.number >= key.number))
                .then(|| cause_for(run))?
        });
    } else if let Some((ticket, cause)) =
        calls.find(key).and_then(|it| Some((it.ticket(), cause_for(it)?)))
    {
        calls.fail(ticket, cause);
    }
}
