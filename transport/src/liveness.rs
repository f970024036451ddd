//! Who is still there, and how a rank leaves.
//!
//! When an [expected](Liveness::expect) peer leaves, dies or is cut off, its
//! [departure](crate::Arrival::Departure) arrives once, after its frames. Not promised: that death
//! can be told from leaving, that all ranks see the same departures, or that a stopped peer departs.

/// What one rank knows of its peers' lives, and tells them of its own.
pub trait Liveness {
    /// Whether some peers must be [expected](Self::expect), and may ask for a connection at any time.
    #[inline]
    fn has_network(&self) -> bool {
        false
    }

    /// Notes that a call is going to need `peer`, so that its departure is reported even if no frame
    /// has ever crossed.
    #[inline]
    fn expect(&mut self, _peer: usize) {}

    /// Why `peer` counts as departed, if it is not known to have left or died.
    fn why_unreachable(&self, _peer: usize) -> Option<String> {
        None
    }

    /// Whether `peer`, which has departed, is known to have ended without leaving in good order.
    fn has_died(&self, _peer: usize) -> bool {
        false
    }

    /// Has this rank count as having died once it leaves, for the peers that can tell. Its loans
    /// stand no more.
    fn announce_death(&mut self) {}

    /// Tells all peers that this rank sends and receives no more. Dropping a transport does too,
    /// but loses its [backlog](crate::Frames::has_backlog).
    fn leave(&mut self);

    /// Drops the backlog of a rank that has left, so that no peer waits for it.
    fn abandon(&mut self) {}
}
