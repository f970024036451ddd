//! Running plans. Internal to `rondel`: no item here is stable.
//!
//! The [`Executor`] is a state machine that moves the steps of calls over a transport. The
//! [`Engine`] shares one between a rank's threads, and decides who drives it and who sleeps.

mod binding;
mod cargo;
mod description;
pub mod device;
mod engine;
mod executor;
mod failure;
mod fingerprint;
mod float_mode;
mod group;
pub mod kernels;
mod mistake;
pub mod pack;
mod pool;
mod timeline;

pub use binding::shortened;
pub use description::{
    Chosen, Closure, Description, Handling, Memory, Operands, Operator, OperatorKind, Sequel, Stage,
};
pub use engine::{Engine, Linger, Progress};
pub use executor::{Complaint, Executor, Farewell, StallLimits, Stream, Ticket, contain};
pub use failure::{Blame, Failure, Fault, Outcome};
pub use fingerprint::AlgorithmNamer;
pub use float_mode::FloatMode;
pub use group::{Group, Pair};
pub use mistake::{Difference, Mistake, Warn, are_interchangeable};
pub use rondel_schedule::words::panic_message;
pub use timeline::{CallFacts, Recorder, StepFacts, TimedCall, TimedStep, Timeline};
