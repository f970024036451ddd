//! The untyped core that runs calls. Internal to `rondel`: no item here is stable.
//!
//! A front end turns its arguments into a [`Description`] and [`Operands`], and hands them to a
//! [`Channel`]. The channel's [`Context`] finds the [`Program`] for the call, and the [`Engine`] runs
//! that on the rank's [`Endpoint`].

mod channel;
pub mod compose;
mod context;
mod description;
pub mod device;
mod endpoint;
mod engine;
mod error;
mod fingerprint;
mod float_mode;
mod group;
mod header;
mod health;
mod identity;
pub mod kernels;
mod mistake;
pub mod pack;
mod program;
mod relay;
mod run;
mod shorten;
pub mod sizing;
mod user_code;

pub use channel::{Channel, Persistent};
pub use context::{
    Access, Context, Elements, Invalid, View, accesses, check_shape, communicator_name, describe,
    describe_transfer, moved_type,
};
pub use description::{CallKind, Compound, Description, OperatorKind, Pair};
pub use endpoint::Endpoint;
pub use engine::{Companion, Engine, IdleTimer, Linger, Progress};
pub use error::{CallError, Cause, Disagreement, ErrorKind, Outcome, Stall, Summary};
pub use fingerprint::algorithm_name;
pub use float_mode::FloatMode;
pub use group::Group;
pub use health::{Farewell, StallLimits};
pub use identity::derived_id;
pub use mistake::{Difference, Mistake, Warn, are_interchangeable};
pub use program::Program;
pub use relay::Relay;
pub use rondel_schedule::words::panic_message;
pub use run::{
    Ballot, CallFacts, Closure, Memory, Operands, Operator, Recorder, Sequel, Stage, Start,
    StepFacts, Stream, Ticket, TimedCall, TimedStep, Timeline,
};
pub use shorten::shortened;
pub use user_code::{catching, clean_up};
