//! A turn's work: one piece of each op that is ready, that waits for room, or that a device holds up.

use rondel_transport::Transport;

use super::calls::Calls;
use super::cursors::OpRef;
use super::ops::run_chain;
use super::state::Ticket;

/// Says whether there was any.
#[inline(always)]
pub fn work<T: Transport>(calls: &mut Calls<T>) -> bool {
    retry_congested(calls)
        | (calls.resources().flights.is_active() && poll_devices(calls))
        | run_ready(calls, calls.resources().ready.len())
}

/// Does a piece of each of the first `count` ops that are ready.
pub fn run_ready<T: Transport>(calls: &mut Calls<T>, count: usize) -> bool {
    for _ in 0..count {
        let Some(op) = calls.parts().2.ready.pop_front() else { break };
        run(calls, op, false, true);
    }
    count > 0
}

#[inline]
fn run<T: Transport>(calls: &mut Calls<T>, op: OpRef, is_first: bool, was_queued: bool) {
    let (table, _, with) = calls.parts();
    let (run, index) = (table.get_mut(Ticket::of(op)), op.op as usize);
    // A later stage of the call may have fewer ops.
    let Some(run) = run.filter(|it| it.is_running() && index < it.program().ops().len()) else {
        return;
    };
    if was_queued {
        run.cursor_mut(op.op).is_queued = false;
    }
    let result = run_chain(run, with, op.op, is_first);
    calls.settle(op.slot, result);
}

/// Tries the first thing that waits for each congested peer.
fn retry_congested<T: Transport>(calls: &mut Calls<T>) -> bool {
    let mut has_worked = false;
    for index in (0..calls.links().congested()).rev() {
        let (some_went, send) = calls.links_mut().retry(index);
        send.into_iter().for_each(|send| run(calls, send, true, true));
        // At once, or the next call's send would queue behind nothing.
        let first = calls.links_mut().relieve(index);
        has_worked |= some_went || send.is_some_and(|it| first != Some(it));
    }
    has_worked
}

#[inline(never)]
fn poll_devices<T: Transport>(calls: &mut Calls<T>) -> bool {
    let flights = &mut calls.parts().2.flights;
    let before = flights.moves();
    for (op, had_asked) in flights.take_due() {
        let (table, _, with) = calls.parts();
        match table.get_mut(Ticket::of(op)) {
            Some(it) if it.is_draining() => {
                with.flights.drain(op);
                calls.end_if_drained(op.slot);
            }
            Some(it) if it.is_running() && (op.op as usize) < it.program().ops().len() => {
                if had_asked {
                    it.cursor_mut(op.op).awaits_device = false;
                }
                run(calls, op, false, false);
            }
            _ => {}
        }
    }
    calls.parts().2.flights.moves() != before
}
