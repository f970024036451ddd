//! The connection that was used last, which is read without waiting for its event.
//!
//! If it has the next frame, that saves a system call. An event also costs whoever delivers the packet a
//! twentieth of a short exchange, so a connection that is used again and again is not even watched.

/// To stop watching and start again costs about as much as this many events.
const USES_BEFORE_UNWATCHING: u32 = 32;

#[derive(Default)]
pub struct Favorite {
    peer: Option<usize>,
    /// How often in a row it has been used, with no sleep between.
    uses: u32,
    is_asleep: bool,
}

/// What must be done to the watch on a peer's socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Unwatch(usize),
    Watch(usize),
}

impl Favorite {
    pub fn peer(&self) -> Option<usize> {
        self.peer
    }

    /// Notes that a frame has gone to `peer`, or come from it.
    #[must_use]
    pub fn note_use(&mut self, peer: usize) -> Option<Change> {
        if self.peer != Some(peer) {
            let change = self.need_events();
            self.peer = Some(peer);
            return change;
        }
        self.uses = self.uses.saturating_add(u32::from(!self.is_asleep));
        (self.uses == USES_BEFORE_UNWATCHING).then_some(Change::Unwatch(peer))
    }

    /// For when only an event will tell that its socket has room.
    #[must_use]
    pub fn need_events(&mut self) -> Option<Change> {
        let is_unwatched = std::mem::take(&mut self.uses) >= USES_BEFORE_UNWATCHING;
        self.peer.filter(|_| is_unwatched).map(Change::Watch)
    }

    /// While a thread sleeps, only events wake it, whatever other threads do.
    #[must_use]
    pub fn sleep(&mut self) -> Option<Change> {
        self.is_asleep = true;
        self.need_events()
    }

    pub fn wake(&mut self) {
        self.is_asleep = false;
    }

    /// Notes that the connection to `peer` has closed.
    pub fn forget(&mut self, peer: usize) {
        if self.peer.take_if(|it| *it == peer).is_some() {
            self.uses = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(favorite: &mut Favorite, peer: usize) -> Vec<Change> {
        (0..100).filter_map(|_| favorite.note_use(peer)).collect()
    }

    #[test]
    fn only_a_peer_that_is_used_again_and_again_while_nobody_sleeps_goes_unwatched() {
        let mut favorite = Favorite::default();
        assert_eq!(changes(&mut favorite, 1), [Change::Unwatch(1)]);
        assert_eq!(changes(&mut favorite, 2), [Change::Watch(1), Change::Unwatch(2)]);
        assert_eq!(favorite.sleep(), Some(Change::Watch(2)));
        assert_eq!(changes(&mut favorite, 2), []);
        favorite.wake();
        assert_eq!(changes(&mut favorite, 2), [Change::Unwatch(2)]);
        favorite.forget(2);
        assert!((0..100).all(|use_| favorite.note_use(use_ % 2).is_none()));
    }
}
