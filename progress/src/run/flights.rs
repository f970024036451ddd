//! The copies to and from devices that are in flight, and the ops that wait to start one.

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::cursors::OpRef;
use crate::device::{PINNED_PIECES, Piece, Rows, Staging};
use crate::error::Fallible;

/// The ops with no copy in flight take turns, since there may be thousands.
const MOST_POLLED: usize = 16;

/// A copy that has been started. One that is dropped keeps its pinned memory for ever.
pub struct Flight {
    of: OpRef,
    bytes: Range<usize>,
    piece: Piece,
    staging: ManuallyDrop<Arc<Staging>>,
}

// SAFETY: pinned memory belongs to no thread.
unsafe impl Send for Flight {}

impl Flight {
    /// One for `bytes` of an op, if `staging` has a piece to spare.
    pub fn new(of: OpRef, bytes: Range<usize>, staging: &Arc<Staging>) -> Option<Self> {
        let piece = staging.take()?;
        Some(Self { of, bytes, piece, staging: ManuallyDrop::new(staging.clone()) })
    }

    pub fn bytes(&self) -> Range<usize> {
        self.bytes.clone()
    }

    pub fn piece(&self) -> &Piece {
        &self.piece
    }

    fn has_landed(&self) -> Fallible<bool> {
        // SAFETY: the event is that of the staging's own piece.
        Ok(unsafe { self.staging.device.has_passed(self.piece.event) }?)
    }

    pub fn retire(self) {
        ManuallyDrop::into_inner(self.staging).give_back(self.piece);
    }
}

#[derive(Default)]
pub struct Flights {
    /// In the order in which they started.
    flights: Vec<Flight>,
    /// The ops that wait for their caller's stream, or for a piece.
    awaiting: VecDeque<OpRef>,
    /// Whether there may be any of either, which every turn asks.
    is_active: bool,
    /// Counts the copies that have started or landed.
    moves: u64,
    rows: Vec<Rows>,
}

impl Flights {
    /// Whether something moves on only if it is polled.
    pub fn is_active(&self) -> bool {
        self.is_active
    }

    /// Changes whenever a copy starts or lands.
    pub fn moves(&mut self) -> u64 {
        self.is_active = !self.flights.is_empty() || !self.awaiting.is_empty();
        self.moves
    }

    /// Room to say where a copy's bytes lie.
    pub fn rows(&mut self) -> &mut Vec<Rows> {
        &mut self.rows
    }

    pub fn add(&mut self, flight: Flight) {
        self.flights.push(flight);
        (self.moves, self.is_active) = (self.moves + 1, true);
    }

    pub fn poll_later(&mut self, op: OpRef) {
        self.awaiting.push_back(op);
        self.is_active = true;
    }

    /// The ops to look at now, each with whether it had asked to be polled.
    pub fn take_due(&mut self) -> SmallVec<[(OpRef, bool); PINNED_PIECES + MOST_POLLED]> {
        let polled = self.awaiting.drain(..self.awaiting.len().min(MOST_POLLED));
        let mut due: SmallVec<_> = polled.map(|it| (it, true)).collect();
        for flight in &self.flights {
            if due.iter().all(|it: &(OpRef, bool)| it.0 != flight.of) {
                due.push((flight.of, false));
            }
        }
        due
    }

    pub fn of(&self, op: OpRef) -> impl Iterator<Item = &Flight> {
        self.flights.iter().filter(move |it| it.of == op)
    }

    pub fn has_any_of(&self, slot: u32) -> bool {
        self.flights.iter().any(|it| it.of.slot == slot)
    }

    /// Takes the oldest copy of `op`, if that has landed. Copies count as done only in their order.
    pub fn take_landed(&mut self, op: OpRef) -> Fallible<Option<Flight>> {
        let Some(oldest) = self.flights.iter().position(|it| it.of == op) else { return Ok(None) };
        let has_landed = self.flights[oldest].has_landed()?;
        self.moves += u64::from(has_landed);
        Ok(has_landed.then(|| self.flights.remove(oldest)))
    }

    /// Retires the finished copies of an op whose call has failed.
    pub fn drain(&mut self, op: OpRef) {
        let is_over = |it: &mut Flight| it.of == op && it.has_landed().unwrap_or(true);
        self.moves += self.flights.extract_if(.., is_over).map(Flight::retire).count() as u64;
    }

    /// Blocks until no device uses any call's memory, and starts nothing more.
    pub fn wait_for_all(&mut self) {
        while !self.flights.iter().all(|it| it.has_landed().unwrap_or(true)) {
            std::thread::yield_now();
        }
        self.is_active = false;
    }
}
