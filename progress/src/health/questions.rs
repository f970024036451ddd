//! Answering a peer that asks how a call stands. A question is answered at once, and never kept.

use rondel_transport::Transport;

use super::gossip::News;
use super::history::History;
use super::roster::Roster;
use super::standing::Standing;
use crate::error::{Cause, Disagreement};

use crate::run::{Calls, Frame, Role};

/// Gives a disagreement in place of an answer, if the question shows one in a call that has succeeded.
pub fn answer<T: Transport>(
    calls: &mut Calls<T>,
    history: &History,
    roster: &Roster,
    question: &Frame<'_>,
) -> Option<Cause> {
    let (key, theirs, asker) =
        (question.key(), question.header.fingerprint(), question.header.source());
    let differs = |rank, ours| {
        Disagreement::of_call([rank, asker as usize], [ours, theirs]).map(Cause::Disagreement)
    };
    let streams = calls.matcher().streams();
    // The key of a recv that has met no send means nothing here.
    let (run, record) =
        (calls.find(key).filter(|_| key.role() != Role::Posted), streams.find(key.stream));
    if let Some(communicator) = streams.revoked(key.stream).filter(|_| run.is_none()) {
        calls.links_mut().tell(question.peer, News::Revoked.header(communicator), &[]);
        return None;
    }
    let (standing, last_calls) = match (run, record) {
        (Some(run), _) => {
            if let Some(cause) = differs(run.rank(), run.fingerprint()).filter(|_| run.is_running())
            {
                calls.fail(run.ticket(), cause);
                return None;
            }
            (Standing::Running, String::new())
        }
        (None, Some(record)) if calls.matcher().has_made(key) => {
            let rank = record.group().rank();
            // Its abort may be slower than this answer, which would then hide the cause.
            if let Some(cause) = history.cause_of(key) {
                calls.links_mut().abort(question, rank, cause);
                return None;
            }
            let entry = history.find(key).filter(|it| !it.has_failed);
            if let Some(cause) = entry.and_then(|it| differs(rank, it.print)) {
                return Some(cause);
            }
            (Standing::Finished, String::new())
        }
        (None, Some(_)) if calls.refusal().is_some() => (Standing::Never, String::new()),
        (None, None) if calls.refusal().is_some() => (Standing::Unknown, String::new()),
        (None, record) => {
            // The asker may never hear of the loss itself, and this rank may never make the call.
            let needs_all = key.role() == Role::Collective && !theirs.is_recovery();
            if let Some(record) = record.filter(|_| needs_all) {
                let dead =
                    roster.dead().find_map(|it| record.group().rank_of(it.0)).map(Cause::PeerLeft);
                if let Some(cause) =
                    dead.or_else(|| streams.loss_of(record.communicator()).cloned())
                {
                    let rank = record.group().rank();
                    calls.links_mut().abort(question, rank, &cause);
                    return None;
                }
            }
            (Standing::Absent, history.last_calls(key.stream, streams))
        }
    };
    standing.tell(calls.links_mut(), question.peer, key, &last_calls);
    None
}
