//! Copy steps to and from a device, a pinned piece at a time.
//!
//! A step's pieces may finish in any order, but count as done only in theirs. While a step waits for the
//! device it is polled at every turn, which counts as work only if something has moved.

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;

use rondel_transport::Transport;
use smallvec::SmallVec;

use super::call::{Action, Call, Flow, Phase, StepRef};
use super::{Executor, Stepped, Workshop};
use crate::Fault;
use crate::binding::misfit;
use crate::device::{Direction, PINNED_PIECE_BYTES, PINNED_PIECES, Piece, Rows, Site, Staging};

/// So that one step leaves pieces for the others.
const MOST_FLIGHTS_OF_A_STEP: usize = 4;

/// The steps with no copy in flight take turns, since there may be thousands.
const MOST_POLLED: usize = 16;

/// A copy that has been started. One that is dropped keeps its pinned memory for ever.
struct Flight {
    of: StepRef,
    bytes: Range<usize>,
    piece: Piece,
    staging: ManuallyDrop<Arc<Staging>>,
}

// SAFETY: pinned memory belongs to no thread.
unsafe impl Send for Flight {}

impl Flight {
    fn has_landed(&self) -> Result<bool, Fault> {
        // SAFETY: the event is that of the staging's own piece.
        Ok(unsafe { self.staging.device.has_passed(self.piece.event) }?)
    }

    fn retire(self) {
        ManuallyDrop::into_inner(self.staging).give_back(self.piece);
    }
}

#[derive(Default)]
pub struct Transfers {
    /// In the order in which they started.
    flights: Vec<Flight>,
    /// The steps that wait for their caller's stream, or for a piece.
    awaiting: VecDeque<StepRef>,
    /// Whether there is any of either, which every turn asks.
    is_active: bool,
    /// Counts the copies that have started or been retired.
    moves: u64,
    rows: Vec<Rows>,
}

impl Transfers {
    pub fn has_flights_of(&self, slot: u32) -> bool {
        self.flights.iter().any(|it| it.of.slot == slot)
    }

    /// Blocks until no device uses any call's memory, and starts nothing more.
    pub fn wait_for_all(&mut self) {
        while !self.flights.iter().all(|it| it.has_landed().unwrap_or(true)) {
            std::thread::yield_now();
        }
        self.is_active = false;
    }

    fn of_step(&self, step: StepRef) -> impl Iterator<Item = (usize, &Flight)> {
        self.flights.iter().enumerate().filter(move |it| it.1.of == step)
    }
}

impl<T: Transport> Executor<T> {
    /// Whether something moves on only if it is polled.
    #[inline]
    pub(crate) fn awaits_device(&self) -> bool {
        self.workshop.transfers.is_active
    }

    /// Says whether any copy has started or finished.
    #[cold]
    pub(super) fn poll_devices(&mut self) -> bool {
        let Transfers { flights, awaiting, moves, .. } = &mut self.workshop.transfers;
        let (before, mut due) = (*moves, SmallVec::<[StepRef; PINNED_PIECES + MOST_POLLED]>::new());
        for step in awaiting.drain(..awaiting.len().min(MOST_POLLED)) {
            if let Some(task) = self.calls[step.slot].tasks.get_mut(step.step as usize) {
                task.mark.awaits_device = false;
            }
            due.push(step);
        }
        for flight in flights.iter() {
            if !due.contains(&flight.of) {
                due.push(flight.of);
            }
        }
        for step in due {
            let call = &self.calls[step.slot];
            match (call.phase, call.tasks.get(step.step as usize).map(|it| it.action)) {
                (Phase::Running, Some(Action::Download | Action::Upload)) => {
                    _ = self.run(step, false)
                }
                (Phase::Draining, _) => self.drain(step),
                _ => {}
            }
        }
        let transfers = &mut self.workshop.transfers;
        transfers.is_active = !transfers.flights.is_empty() || !transfers.awaiting.is_empty();
        transfers.moves != before
    }

    /// Retires the finished copies of a step whose call has failed.
    fn drain(&mut self, step: StepRef) {
        let Transfers { flights, moves, .. } = &mut self.workshop.transfers;
        let is_over = |it: &mut Flight| it.of == step && it.has_landed().unwrap_or(true);
        for flight in flights.extract_if(.., is_over) {
            flight.retire();
            *moves += 1;
        }
        self.end_if_drained(step.slot);
    }
}

impl<T: Transport> Workshop<T> {
    /// Takes in the next piece of a copy to or from a device if it has finished, and starts more.
    #[inline(never)]
    pub fn transfer(&mut self, call: &mut Call, step: usize) -> Result<Stepped, Fault> {
        let own = StepRef { slot: call.slot, step: step as u32 };
        let awaits = self.take_piece(call, own).and_then(|()| self.start_pieces(call, own));
        if awaits == Ok(true) && !std::mem::replace(&mut call.tasks[step].mark.awaits_device, true)
        {
            self.transfers.awaiting.push_back(own);
        }
        self.transfers.is_active = true;
        awaits.map(|_| Stepped::Rests)
    }

    fn take_piece(&mut self, call: &mut Call, own: StepRef) -> Result<(), Fault> {
        let Some((index, flight)) = self.transfers.of_step(own).next() else { return Ok(()) };
        if !flight.has_landed()? {
            return Ok(());
        }
        let (flight, step) = (self.transfers.flights.remove(index), own.step as usize);
        let (task, bytes) = (call.tasks[step], flight.bytes.clone());
        let taken = match task.action {
            // SAFETY: the piece holds these bytes of the step, whose first operand is scratch.
            Action::Download => unsafe {
                let from = flight.piece.start.as_ptr();
                call.binding.write(task.operands[0], bytes.clone(), from, &mut self.pool)
            },
            _ => Ok(()),
        };
        flight.retire();
        self.transfers.moves += 1;
        taken.map(|()| call.advance(step, bytes.end, None, &mut self.ready))
    }

    /// Says whether the step has more to start, once the caller's stream or the pool lets it.
    fn start_pieces(&mut self, call: &mut Call, own: StepRef) -> Result<bool, Fault> {
        let step = own.step as usize;
        let (task, reach) = (call.tasks[step], call.reach(step, None));
        if task.mark.flow == Flow::Finished {
            return Ok(false);
        }
        let (direction, on_device, on_host) = match task.action {
            Action::Download => (Direction::Down, task.operands[1], task.operands[0]),
            _ => (Direction::Up, task.operands[0], task.operands[1]),
        };
        let site =
            call.binding.site_of(on_device).ok_or_else(|| misfit("a buffer has no device"))?;
        // SAFETY: the promise on `Operands`; the call is running.
        let Site { staging, gate } = unsafe { site.as_ref() };
        loop {
            let (flights, last) =
                self.transfers.of_step(own).fold((0, None), |(n, _), it| (n + 1, Some(it.1)));
            let start = last.map_or(task.mark.done, |it| it.bytes.end);
            let bytes = start..task.size.min(start + PINNED_PIECE_BYTES);
            if bytes.is_empty() || bytes.end > reach || flights >= MOST_FLIGHTS_OF_A_STEP {
                return Ok(false);
            }
            // SAFETY: the gate is the site's own event.
            let is_let_through = || unsafe { staging.device.has_passed(*gate) };
            if call.tasks[step].mark.flow == Flow::Open && !is_let_through()? {
                return Ok(true);
            }
            call.tasks[step].mark.flow = Flow::Granted;
            let Some(piece) = staging.take() else { return Ok(true) };
            let flight = Flight {
                of: own,
                bytes: bytes.clone(),
                piece,
                staging: ManuallyDrop::new(staging.clone()),
            };
            let (rows, pool, Piece { start, event }) =
                (&mut self.transfers.rows, &mut self.pool, &flight.piece);
            // SAFETY: the bytes are within the step and fit a piece, and the call does not end while it has
            // flights.
            let mut start_copy = || unsafe {
                if direction == Direction::Up {
                    call.binding.read(on_host, bytes.clone(), start.as_ptr(), pool)?;
                }
                call.binding.rows(on_device, bytes.clone(), rows, pool)?;
                Ok::<_, Fault>(staging.device.copy(direction, *start, rows, *event)?)
            };
            if let Err(fault) = start_copy() {
                flight.retire();
                return Err(fault);
            }
            self.transfers.flights.push(flight);
            self.transfers.moves += 1;
        }
    }
}
