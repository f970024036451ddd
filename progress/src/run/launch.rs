//! Starting a call, and each later stage of one that has a sequel.

use std::sync::Arc;

use rondel_transport::Transport;

use super::calls::{Calls, Failing};
use super::dispatch::catch_up;
use super::matcher::Matcher;
use super::operands::Stage;
use super::ops::run_roots;
use super::resources::Resources;
use super::sizes::measure;
use super::state::{Run, Ticket};
use super::streams::Stream;
use super::timeline::CallFacts;
use super::work::run_ready;
use crate::description::{CallKind, Description};
use crate::error::{CallError, Cause, Fallible};
use crate::header::{CallKey, Header, Kind, Role};
use crate::program::{Action, Program};

const UNORDERED: &str = "another thread is inside a blocking collective on this communicator, so ranks \
    might order the two calls differently; give each thread a dup";

/// A call that is about to start.
#[derive(Clone, Copy)]
pub struct Start<'a> {
    /// Where it gets its number.
    pub stream: Stream,
    /// It fails once it has been pending for this long. 0 leaves that to the job.
    pub timeout_ms: u32,
    /// One that serves the description, and was bound for the stream's group.
    pub program: &'a Arc<Program>,
    /// What is called.
    pub description: &'a Description,
}

/// Starts the run that was just [loaded](Calls::load), and says whether it did. One that is refused has
/// ended, with the error as its outcome. `note` gets its key and fingerprint in either case.
#[inline(always)]
pub fn launch<T: Transport>(
    calls: &mut Calls<T>,
    slot: u32,
    start: &Start<'_>,
    note: impl FnOnce(&Run),
) -> bool {
    let is_shut = calls.refusal().is_some();
    let (table, matcher, with) = calls.parts();
    let (run, record) = (&mut table[slot], matcher.streams_mut().get_mut(start.stream));
    if !Arc::ptr_eq(run.program(), start.program) {
        run.adopt(start.program);
    }
    let is_usual = start.description.pair.is_none() && !is_shut && !record.is_barred();
    let result = match is_usual {
        true => {
            run.name(record.next_call(), record.communicator(), start.timeout_ms);
            measure(run, start.description, &mut with.notices)
        }
        false => name_unusual(run, matcher, with, start, is_shut),
    };
    if let Err(cause) = result {
        run.forget_sizes(start.description.collective);
        note(run);
        refuse_run(calls, start.stream, slot, cause);
        return false;
    }
    let others = with.ready.len();
    let result = set_off(run, with, start.description, true);
    note(run);
    let is_alone =
        !matcher.has_any_early() && !with.links.is_any_gone() && with.ready.len() == others;
    match result {
        Ok(()) if is_usual && is_alone && !run.has_sequel() => match run.cursors().are_finished() {
            true => _ = with.end(run),
            false => matcher.insert(run),
        },
        // One arm for these two would lengthen the one above.
        Ok(()) => go_on(calls, slot, others, Ok(()), true),
        Err(cause) => go_on(calls, slot, others, Err(cause), true),
    }
    calls.links_mut().transport_mut().send_off();
    true
}

/// Names and measures a send or a recv, or a call that is refused.
#[inline(never)]
fn name_unusual<T: Transport>(
    run: &mut Run,
    matcher: &mut Matcher,
    with: &mut Resources<T>,
    start: &Start<'_>,
    is_shut: bool,
) -> Fallible {
    let key = next_key(matcher, start.stream, start.description.kind(), run.ticket());
    let record = matcher.streams_mut().get_mut(start.stream);
    run.name(key, record.communicator(), start.timeout_ms);
    if record.is_revoked() {
        return Err(Box::new(Cause::Revoked));
    }
    if is_shut || start.description.pair.is_none() {
        return Err(Box::new(Cause::Invalid(UNORDERED.to_owned())));
    }
    // Its recv has failed already.
    if let Some(cause) = matcher.pairs().take_doom(key) {
        return Err(Box::new(cause));
    }
    measure(run, start.description, &mut with.notices)
}

fn next_key(matcher: &mut Matcher, stream: Stream, kind: CallKind, ticket: Ticket) -> CallKey {
    let record = matcher.streams_mut().get_mut(stream);
    let CallKind::Pair(pair) = kind else { return record.next_call() };
    let lane =
        (record.id(), record.group().member(pair.peer).expect("it is in the group"), pair.tag);
    let pairs = matcher.pairs();
    if pair.is_sender { pairs.send(lane) } else { pairs.recv(lane, ticket.serial()) }
}

/// Does the first piece of each op that waits for nothing.
#[inline(always)]
fn set_off<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    description: &Description,
    is_new: bool,
) -> Fallible {
    if with.recorder.is_some() || with.links.transport().has_network() {
        make_known(run, with, description, is_new);
    }
    run_roots(run, with)
}

#[inline(never)]
fn make_known<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    description: &Description,
    is_new: bool,
) {
    if let Some(recorder) = &mut with.recorder {
        recorder.start_program(run, description.input_bytes.max(description.output_bytes), is_new);
    }
    let first = run.program().ops().get(run.program().first_root() as usize);
    if let Some(send) = first.filter(|op| op.action == Action::Send) {
        with.links.return_credit_in_passing(send.peer as usize);
    }
    if run.introduce() {
        run.open_messages().for_each(|op| with.links.transport_mut().expect(op.peer as usize));
    }
}

/// Shows a new run what happened before it started, and does a piece of the ops that it has queued
/// behind those of `others`. They stay queued, so a start costs the same however many wait.
#[inline(never)]
fn go_on<T: Transport>(
    calls: &mut Calls<T>,
    slot: u32,
    others: usize,
    result: Fallible,
    is_new: bool,
) {
    let (table, matcher, with) = calls.parts();
    let (ticket, key) = (table[slot].ticket(), table[slot].key());
    if is_new {
        matcher.insert(&table[slot]);
    }
    if is_new && key.role() == Role::Send && !table[slot].has_sent_any() {
        let peer = key.peer().expect("a send has one");
        with.links.tell(peer, Header::control(Kind::Announcement, key, 0), &[]);
    }
    let result = result.and_then(|()| catch_up(calls, slot));
    calls.settle(slot, result);
    let run = calls.get(ticket).filter(|it| it.is_running() && calls.links().is_any_gone());
    if let Some(cause) = run.and_then(|run| calls.loss_of(run)) {
        calls.fail(ticket, cause);
    }
    let ready = &mut calls.parts().2.ready;
    ready.rotate_left(others);
    let own = ready.len() - others;
    run_ready(calls, own);
}

/// Goes on with a call whose sequel has returned `next`.
pub fn resume<T: Transport>(
    calls: &mut Calls<T>,
    ticket: Ticket,
    next: Result<Option<Stage>, Cause>,
) {
    let ((table, _, with), slot) = (calls.parts(), ticket.slot());
    let run = &mut table[slot];
    run.leave_sequel();
    match next {
        _ if run.is_draining() => calls.end_if_drained(slot),
        Ok(None) => calls.end(slot),
        Err(cause) => calls.fail(ticket, cause),
        Ok(Some((description, program, operands))) => {
            run.adopt(&program);
            run.set_operands(operands);
            let others = with.ready.len();
            let result = measure(run, &description, &mut with.notices)
                .and_then(|()| set_off(run, with, &description, false));
            go_on(calls, slot, others, result, false);
            calls.links_mut().transport_mut().send_off();
        }
    }
}

#[cold]
#[expect(clippy::boxed_local, reason = "unboxing it would swell the warm path")]
fn refuse_run<T: Transport>(calls: &mut Calls<T>, stream: Stream, slot: u32, cause: Box<Cause>) {
    let (cause, run) = (calls.refusal().cloned().unwrap_or(*cause), &calls.parts().0[slot]);
    let (key, kind, ticket) = (run.key(), run.kind(), run.ticket());
    let error = announce_refusal(calls, stream, (key, ticket), kind, cause);
    let run = &mut calls.parts().0[slot];
    run.set_error(error);
    run.end();
}

/// Uses up the next number of `stream` on a call that sends no data, and tells its other ranks.
#[cold]
pub fn refuse<T: Transport>(
    calls: &mut Calls<T>,
    stream: Stream,
    ticket: Ticket,
    kind: CallKind,
    cause: Cause,
) -> (CallKey, Box<CallError>) {
    let matcher = calls.parts().1;
    let key = next_key(matcher, stream, kind, ticket);
    matcher.pairs().take_doom(key);
    (key, announce_refusal(calls, stream, (key, ticket), kind, cause))
}

fn announce_refusal<T: Transport>(
    calls: &mut Calls<T>,
    stream: Stream,
    (key, ticket): (CallKey, Ticket),
    kind: CallKind,
    cause: Cause,
) -> Box<CallError> {
    let record = calls.streams_mut().get_mut(stream);
    let (communicator, group) = (record.communicator(), record.group().clone());
    if let Some(recorder) = calls.recorder() {
        let facts =
            CallFacts { communicator, stream: key.stream, number: key.number, kind, plan: None };
        recorder.refuse_call(facts, &cause);
    }
    let call = Failing { key, ticket: Some(ticket), kind, group: &group };
    calls.announce(call, cause, Some(key.peer().into_iter().collect()))
}
