//! Who is still there, and how a rank leaves.
//!
//! When an [expected](Liveness::expect) peer leaves, dies or is cut off, its
//! [departure](crate::Arrival::Departure) arrives once, after its frames. From then on, at most one
//! of [`has_died`](Liveness::has_died) and [`why_unreachable`](Liveness::why_unreachable) holds:
//!
//! | The peer | `has_died` | `why_unreachable` |
//! | --- | --- | --- |
//! | left in good order | | |
//! | ended without leaving, or announced its death | yes | |
//! | is beyond a cut link, or gave up on this rank, even if the link has healed since | | yes |
//! | had ended, in either way, before a network first connected the two | | unless on loopback |
//!
//! Ranks that see only deaths go on however few they are, so a peer counts as unreachable wherever
//! a death is in doubt. Not promised: that all ranks see the same departures, or that a stopped
//! peer departs.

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

    /// Why `peer` counts as departed, if it may still be running.
    fn why_unreachable(&self, _peer: usize) -> Option<String> {
        None
    }

    /// Whether `peer`, which has departed, has certainly ended without leaving in good order.
    fn has_died(&self, _peer: usize) -> bool {
        false
    }

    /// Has this rank count as having died once it leaves, unless it has left already. Its loans
    /// stand no more.
    fn announce_death(&mut self) {}

    /// Tells all peers that this rank sends and receives no more. Dropping a transport does too,
    /// but loses its [backlog](crate::Frames::has_backlog).
    fn leave(&mut self);

    /// Drops the backlog of a rank that has left, so that no peer waits for it. That is no death.
    fn abandon(&mut self) {}
}
