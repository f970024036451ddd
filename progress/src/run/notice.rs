//! What the runner leaves for others to do.

use std::task::Waker;

use smallvec::SmallVec;

use super::cargo::Cargo;
use super::cursors::OpRef;
use super::operands::Extent;
use crate::error::CallError;
use crate::header::CallKey;
use crate::mistake::{Mistake, Warn};

/// Work that may be slow or run users' code, and so is done outside the engine's lock.
pub enum Notice {
    Wake(Waker),
    /// What a detached call leaves.
    Orphan(Cargo, Option<Box<CallError>>),
    /// A call that takes long, to be logged.
    Stall(Box<CallError>),
    /// A line for the log.
    Warning(String),
    Debug(String),
    /// A mistake that was tolerated, and who tells the user.
    Mistake(Warn, Box<Mistake>),
    /// A waker that was replaced, to be dropped.
    Replaced(#[expect(dead_code, reason = "it is only dropped")] Waker),
    /// Memory that has lain idle, to be given back, and whether it is in very many small parts.
    Spare(Box<dyn Send>, bool),
}

/// The next piece of a user's step, which a thread that drives the engine is to compute.
#[derive(Clone)]
pub struct Due {
    pub op: OpRef,
    /// The number of its first element among those of the op.
    pub first: usize,
    /// Where the op's cursor will be.
    pub end: usize,
    pub extents: SmallVec<[Extent; 8]>,
    /// Whether the step cannot be cut.
    pub is_whole: bool,
}

// SAFETY: the promise on `Operands`.
unsafe impl Send for Due {}

impl Due {
    /// Whether it is all of a step of the call with this serial number.
    pub fn is_whole_step_of(&self, serial: u64) -> bool {
        self.is_whole && self.op.serial == serial
    }
}

/// What the rank's health has to hear of.
pub enum Event {
    /// The call with this key and serial number has failed.
    Failed(CallKey, u64, Box<CallError>),
    /// Nobody will collect this error.
    Orphaned(Box<CallError>),
}
