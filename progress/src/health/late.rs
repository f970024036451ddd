//! Disagreements that come to light after a call has succeeded here.
//!
//! A rank that only sends may finish before anything contradicts it. But a call that has succeeded
//! has had every message that it expects, so one more proves that its ranks differ. The error then
//! waits for the next call on the communicator to end. That call still runs, so peers feel nothing.

use rondel_transport::Transport;

use super::history::{History, kind_of};
use crate::error::{CallError, Cause, Disagreement, ErrorKind, What};
use crate::fingerprint::Fingerprint;
use crate::run::{CallKey, Calls, Failing, Frame, Role};

/// By communicator, the errors of calls that had succeeded, which no call has reported yet.
#[derive(Default)]
pub struct Unheard(Vec<(u64, Box<CallError>)>);

impl Unheard {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, communicator: u64, stream: u64, mut error: Box<CallError>) {
        if self.0.iter().all(|it| it.0 != communicator) {
            error.finished_on = Some(stream);
            self.0.push((communicator, error));
        }
    }

    pub fn take(&mut self, communicator: u64) -> Option<Box<CallError>> {
        let position = self.0.iter().position(|it| it.0 == communicator)?;
        Some(self.0.remove(position).1)
    }

    /// Takes the first, and forgets the others.
    pub fn take_any(&mut self) -> Option<Box<CallError>> {
        std::mem::take(&mut self.0).into_iter().next().map(|it| it.1)
    }

    /// Fails a call that had succeeded, and tells its other ranks. Gives the error if it has gone to
    /// the call itself, which has yet to be collected.
    pub fn fail<T: Transport>(
        &mut self,
        calls: &mut Calls<T>,
        history: &History,
        (key, theirs): (CallKey, Fingerprint),
        cause: Cause,
    ) -> Option<Box<CallError>> {
        let (streams, entry) = (calls.matcher().streams(), history.find(key));
        let (communicator, group) =
            streams.find(key.stream).map(|it| (it.communicator(), it.group().clone()))?;
        let (kind, ticket) =
            (kind_of(key, entry.map_or(theirs, |it| it.print), streams), entry.map(|it| it.ticket));
        let call = Failing { key, ticket, kind, group: &group };
        let (error, is_kept) = calls.fail_finished(call, cause);
        if is_kept {
            return Some(error);
        }
        // The receiver of a point-to-point call has the error, and no other call is affected.
        if key.role() == Role::Collective {
            self.add(communicator, key.stream, error);
        }
        None
    }
}

/// The disagreement, if any, that a piece, a request, a reference or an abort shows, whose call has
/// ended here.
pub fn judge_stale<T: Transport>(
    calls: &mut Calls<T>,
    history: &History,
    frame: &Frame<'_>,
) -> Option<Cause> {
    let (key, theirs) = (frame.key(), frame.header.fingerprint());
    let (record, entry) = (calls.matcher().streams().find(key.stream)?, history.find(key));
    let may_have_failed = match key.role() {
        Role::Collective => record.may_have_failed(key.number),
        role => role != Role::Send,
    };
    if entry.map_or(may_have_failed, |it| it.has_failed) {
        return None;
    }
    let ranks = [record.group().rank(), frame.header.source() as usize];
    let cause = frame.cause().unwrap_or_else(|| {
        let difference = entry.and_then(|it| Disagreement::of_call(ranks, [it.print, theirs]));
        let surplus = || Disagreement::new(ranks, What::Surplus(frame.header.ordinal(), theirs));
        Cause::Disagreement(difference.unwrap_or_else(surplus))
    });
    if key.role() == Role::Collective {
        calls.streams_mut().note_failure(key, &cause, false);
    }
    (cause.kind() == ErrorKind::Disagreement).then_some(cause)
}
