//! Copies to and from a device, a pinned piece at a time.
//!
//! While an op waits for the device it is polled at every turn.

use super::stepped::Stepped;
use crate::device::{Direction, PINNED_PIECE_BYTES, Piece, Site};
use crate::error::{Cause, Fallible};
use crate::program::{Action, Op};
use crate::run::cursors::Flow;
use crate::run::flights::Flight;
use crate::run::resources::Resources;
use crate::run::state::Run;

/// So that one op leaves pieces for the others.
const MOST_FLIGHTS_OF_AN_OP: usize = 4;

/// Takes in the next piece of a copy to or from a device if it has landed, and starts more.
#[inline(never)]
pub fn transfer<T>(run: &mut Run, with: &mut Resources<T>, op: &Op) -> Fallible<Stepped> {
    let (size, is_download) = (run.size(op), op.action == Action::Download);
    let mut end = (size == 0 && run.lead(op) == 0).then_some(0);
    if let Some(flight) = with.flights.take_landed(run.refer_to(op))? {
        let (port, from) = (op.ports[0], flight.piece().start.as_ptr());
        // SAFETY: the piece holds these bytes of the op, which writes scratch.
        let write =
            || unsafe { run.places_mut().write(port, flight.bytes(), from, &mut with.pool) };
        let taken = is_download.then(write);
        end = Some(flight.bytes().end);
        flight.retire();
        taken.transpose()?;
    }
    if let Some(end) = end {
        run.advance(op, [end, size], &mut with.ready);
    }
    if end == Some(size) {
        return Ok(Stepped::Finished(op.index));
    }
    if start_pieces(run, with, op)?
        && !std::mem::replace(&mut run.cursor_mut(op.index).awaits_device, true)
    {
        with.flights.poll_later(run.refer_to(op));
    }
    Ok(Stepped::Rests)
}

/// Says whether the op has more to start, once the caller's stream or the pool lets it.
fn start_pieces<T>(run: &mut Run, with: &mut Resources<T>, op: &Op) -> Fallible<bool> {
    let (own, size, [to, from, _]) = (run.refer_to(op), run.size(op), op.ports);
    let (direction, on_device, on_host) = match op.action {
        Action::Download => (Direction::Down, from, to),
        _ => (Direction::Up, to, from),
    };
    loop {
        let (flights, start) = (with.flights.of(own))
            .fold((0, run.cursor(op).done), |(count, _), it| (count + 1, it.bytes().end));
        let bytes = start..size.min(start + PINNED_PIECE_BYTES);
        if bytes.is_empty()
            || bytes.end > run.cursors().reach(op, size, None)
            || flights >= MOST_FLIGHTS_OF_AN_OP
        {
            return Ok(false);
        }
        let site = run.places().site(run.program().ports().all()[on_device as usize].side());
        // SAFETY: the promise on `Operands`; the call is running.
        let Site { staging, gate } =
            unsafe { site.ok_or_else(|| Cause::misfit("a buffer has no device"))?.as_ref() };
        // SAFETY: the gate is the site's own event.
        if run.cursor(op).flow == Flow::Open && !unsafe { staging.device.has_passed(*gate) }? {
            return Ok(true);
        }
        run.cursor_mut(op.index).flow = Flow::Cleared;
        let Some(flight) = Flight::new(own, bytes.clone(), staging) else { return Ok(true) };
        let (rows, pool, places) = (with.flights.rows(), &mut with.pool, run.places_mut());
        let Piece { start, event } = flight.piece();
        // SAFETY: the bytes are within the op and fit a piece, and the call does not end while it has
        // flights.
        let mut start_copy = || unsafe {
            if direction == Direction::Up {
                places.read(on_host, bytes.clone(), start.as_ptr(), pool)?;
            }
            places.rows(on_device, bytes.clone(), rows, pool)?;
            Ok(staging.device.copy(direction, *start, rows, *event)?)
        };
        if let Err(cause) = start_copy() {
            flight.retire();
            return Err(cause);
        }
        with.flights.add(flight);
    }
}
