//! How far the recvs of a run have come that read a peer's memory through a NIC.

/// The reads of one recv.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    /// The byte at which the next one starts.
    pub asked: usize,
    /// How many have yet to arrive.
    pub out: u32,
    /// Whether one has failed or was refused. Those after it then count for nothing.
    pub has_failed: bool,
}

/// Those of each recv that has begun to read, and has not ended.
#[derive(Default)]
pub struct Reads(rustc_hash::FxHashMap<u32, Reading>);

impl Reads {
    pub fn of(&mut self, recv: u32) -> &mut Reading {
        self.0.entry(recv).or_default()
    }

    /// Whether `recv` waits for a read.
    pub fn are_out(&self, recv: u32) -> bool {
        self.0.get(&recv).is_some_and(|it| it.out > 0)
    }

    pub fn end(&mut self, recv: u32) {
        self.0.remove(&recv);
    }
}
