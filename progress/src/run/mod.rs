//! Running programs: a state machine with no clock and no threads, which never blocks.
//!
//! Each turn does one piece of every op that has work and takes one frame, so that pieces move on
//! while they are in cache.
//!
//! Who may touch a call's memory:
//! 1. Ops touch it only while the run is `Running`, and only within their places.
//! 2. A peer may read it while a send is `Lent`, and the transport may write it while a piece lands; a
//!    run that fails withdraws its loans and recalls its landings. A device may use it while a copy
//!    is in flight, and so may the call's sequel and its steps; a failed run is `Draining` until none does.
//! 3. Once the run has `Ended` nothing does, and its cargo can be collected.

mod ballot;
mod calls;
mod cargo;
mod cursors;
mod cut;
mod dispatch;
mod flights;
mod launch;
mod links;
mod matcher;
mod notice;
mod operands;
mod ops;
mod pairs;
mod places;
mod pool;
mod reads;
mod resources;
mod sizes;
mod state;
pub mod steps;
mod streams;
mod table;
mod timeline;
mod unexpected;
mod work;

pub use crate::header::{CallKey, Frame, Header, Kind, Role};
pub use ballot::Ballot;
pub use calls::{Calls, Failing};
pub use cargo::Cargo;
pub use dispatch::{
    discard_early, dispatch, dispatch_expected, prepare_landing, take_early, take_leftovers,
};
pub use launch::{Start, launch, refuse, resume};
pub use links::Links;
pub use notice::{Due, Event, Notice};
pub use operands::{
    CallPart, Closure, Extent, Memory, Operands, Operator, Parts, Sequel, Slice, SliceOperand,
    Stage, Work,
};
pub use ops::STEP_PIECE_BYTES;
pub use places::{Pages, Places};
pub use pool::Pool;
pub use state::{Run, Ticket};
pub use streams::{Stream, Streams};
pub use timeline::{CallFacts, Recorder, StepFacts, TimedCall, TimedStep, Timeline};
pub use work::work;
