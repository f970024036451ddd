//! Nonblocking collectives that run while you compute.
//!
//! Each call is compiled into a schedule, which a progress engine runs in the background. The names
//! and meanings are MPI's.
//!
//! ```
//! use rondel::{Max, Sum};
//!
//! // Ranks as threads. Under `rondel run`, each process calls `rondel::init()` instead.
//! let results = rondel::spawn(4, |comm| {
//!     let mine = vec![comm.rank() as f64; 1000];
//!     let request = comm.iallreduce(mine, Sum)?; // the buffer moves in …
//!     // … compute here …
//!     let sums = request.wait()?; // … and comes back
//!
//!     let mut largest = [comm.rank()];
//!     comm.allreduce(&mut largest, Max)?; // blocking calls borrow
//!     Ok::<_, rondel::Error>((sums[0], largest[0]))
//! })?;
//! assert!(results.into_iter().all(|result| result.unwrap() == (6.0, 3)));
//! # Ok::<_, rondel::Error>(())
//! ```
//!
//! Every collective comes in four forms:
//!
//! | Form | Example | Buffers |
//! | --- | --- | --- |
//! | blocking | [`Comm::allreduce`] | borrowed |
//! | nonblocking | [`Comm::iallreduce`] | move into the call, and come back from [`Request::wait`] |
//! | scoped | [`Scope::iallreduce`] | borrowed until [`Comm::scope`] returns |
//! | persistent | [`Comm::allreduce_init`] | kept by a [`Persistent`] that starts many times |
//!
//! One buffer means in place, and a pair means `(input, output)`; see [`Buffers`].
//!
//! | For | See |
//! | --- | --- |
//! | starting ranks | [`init`], [`spawn`], [`init_or_spawn`], [`join`], [`Settings`] |
//! | all 22 of MPI's collectives, and [`send`](Comm::send) and [`recv`](Comm::recv) | [`Comm`] |
//! | vectors whose lengths the receivers do not know | [`Comm::exchange`], [`Comm::sparse_exchange`], [`Comm::allgather_vec`] |
//! | calls and steps of your own as one request | [`Comm::compose`] |
//! | groups and topologies | [`Comm::split`], [`Comm::cartesian`], [`Comm::graph`] |
//! | calls between two groups | [`InterComm`] |
//! | going on after a rank dies | [`Comm::revoke`], [`Comm::shrink`], [`Comm::agree`] |
//! | buffers that save a copy within a node | [`Comm::alloc`] |
//! | a list of buffers in one call | [`Several`] |
//! | strided data, and the counts of v-calls | [`Datatype`], [`Layout`] |
//! | types whose values differ in shape or size | [`Value`] |
//! | algorithms of your own | [`Algorithm`], [`Builder`] |
//! | reductions | [`Operator`], [`PerElement`] |
//! | a sum that is the same on any number of ranks | [`ExactSum`] |
//! | measuring which algorithms are fastest | [`Tuner`] |
//!
//! With the feature `ndarray`, that crate's arrays and views are buffers, whatever their strides. With
//! `cuda`, so is memory on a GPU. With `serde`, calls exchange and reduce values of any type.
//!
//! # Stability
//!
//! A program that uses what is documented here keeps working in later releases. Hidden items, the
//! methods of sealed traits and the `rondel-…` crates beneath are internal. The API has types of
//! `bytemuck` 1, `half` 2 and `num-complex` 0.4, and with the features, of `ndarray` 0.17 and `cust` 0.3.

mod algorithms;
mod buffers;
mod calls;
mod comm;
mod compose;
#[cfg(feature = "cuda")]
pub mod cuda;
mod error;
mod inter;
mod job;
#[cfg(doctest)]
mod misuse;
mod operators;
#[doc(hidden)]
pub mod raw;
mod settings;
mod sizing;
mod trace;
mod tune;

pub use algorithms::dump::{Dump, DumpFormat};
pub use algorithms::own::Algorithm;
pub use buffers::datatype::Datatype;
pub use buffers::disjoint::Disjoint;
pub use buffers::element::{Element, Float, Indexable, Indexed, Integer, Number, Real, Summable};
pub use buffers::kinds::{Borrowed, Buffer, BufferMut, Buffers, Slice};
pub use buffers::layout::{Laid, Layout};
pub use buffers::several::Several;
pub use buffers::shared::SharedBuffer;
pub use calls::payload::{Payload, PayloadMut};
pub use calls::persistent::{Persistent, Waiting};
pub use calls::request::{Owned, Request, wait_all, wait_any};
pub use calls::scope::{Scope, Scoped};
pub use calls::value::{Described, Value, ValueError};
pub use comm::{Comm, Flags};
pub use compose::{
    Composed, Composition, LaidSpan, Operands, Reads, ReadsWhole, Span, SpanArgument, Spans, Writes,
};
pub use error::{Error, ErrorKind, Failed, Result};
pub use half::{bf16, f16};
pub use inter::{InterComm, Root};
pub use job::{init, init_or_spawn, join, spawn};
pub use num_complex::Complex;
#[doc(hidden)]
pub use operators::averaging::Averaging;
pub use operators::per_element::PerElement;
pub use operators::{
    BitAnd, BitOr, BitXor, Commutative, LogicalAnd, LogicalOr, LogicalXor, Max, MaxLoc, Mean, Min,
    MinLoc, Operator, Product, Sum,
};
pub use rondel_progress::Progress;
pub use rondel_progress::kernels::ExactSum;
pub use rondel_schedule::{
    Builder, Collective, Grid, Neighbors, Nodes, Order, Region, UnknownCollective, doublings,
};
pub use settings::Settings;
pub use tune::{Rival, RivalError, Trial, Tuner, Tuning};

type Channel = rondel_progress::Channel<rondel_transport::Router>;
type Engine = rondel_progress::Engine<rondel_transport::Router>;

/// No dependency spoils type inference in a user's crate, as `serde_json` would here:
///
/// ```standalone_crate
/// assert_eq!(rondel::spawn(1, |_| Vec::<i32>::new()).unwrap()[0], []);
/// ```
#[cfg(doctest)]
struct Inference;

/// The samples in the manual are tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/compose.md")]
#[doc = include_str!("../docs/exchange.md")]
#[doc = include_str!("../docs/inter-communicators.md")]
#[doc = include_str!("../docs/failures.md")]
#[doc = include_str!("../docs/from-mpi.md")]
#[doc = include_str!("../docs/datatypes.md")]
#[doc = include_str!("../docs/settings.md")]
#[doc = include_str!("../docs/tuning.md")]
#[doc = include_str!("../docs/writing.md")]
struct Manual;
