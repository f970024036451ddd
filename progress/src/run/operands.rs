//! Where a call's buffers lie, and the caller's code that it runs.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use rondel_schedule::Basic;
use rustc_hash::FxHashMap;

use crate::description::Description;
use crate::device::Site;
use crate::error::Cause;
use crate::float_mode::FloatMode;
use crate::kernels::Kernel;
use crate::program::Program;
use crate::user_code;

/// A [`Kernel`] with state. It may panic.
pub type Closure =
    unsafe fn(state: *const (), to: *mut u8, left: *const u8, right: *const u8, bytes: usize);

/// The code that a reduce runs, on whole packed elements that may be misaligned.
#[derive(Clone, Copy, Debug, Default)]
pub enum Operator {
    /// The program's kernel for the operator and the type that were described, if the call reduces.
    #[default]
    Builtin,
    /// A kernel of the caller's.
    Kernel(Kernel),
    /// A user's operator, and the state to call it with.
    Closure(Closure, *const ()),
    /// The call is a composition, whose calls each have their own.
    OfParts(NonNull<Parts>),
}

/// What the ops of a composition look up by their [part](crate::program::Op::part).
#[derive(Default)]
pub struct Parts {
    pub(crate) calls: Vec<CallPart>,
    /// For each call, what it is and where it was written.
    pub(crate) texts: Vec<String>,
    pub(crate) slices: Vec<Slice>,
    /// By the port of each page of its temporaries: the ops that use it, and how far each has come when it
    /// is done with it.
    pub(crate) page_users: FxHashMap<u32, Vec<(u32, usize)>>,
}

/// What a call would have told a run of its own.
#[derive(Clone, Copy)]
pub struct CallPart {
    pub operator: Operator,
    pub element_bytes: usize,
    pub basic: Option<Basic>,
}

/// The first of some elements of a step's operand, and their number.
pub type Extent = (NonNull<u8>, usize);

/// A user's step, on an extent of each operand. It may panic.
pub type Work = Arc<dyn Fn(&[Extent]) + Send + Sync>;

/// The elements of a step that one op computes.
pub struct Slice {
    pub name: &'static str,
    pub work: Work,
    pub operands: Vec<SliceOperand>,
    /// The op's bytes for each element. `None` if the step runs once, on all of its operands.
    pub stride: Option<usize>,
}

pub struct SliceOperand {
    pub port: u32,
    pub element_bytes: usize,
    /// Its number of elements, if each piece gets all of them.
    pub whole: Option<usize>,
    /// The bytes of a temporary that no earlier op writes, in order. The step finds zeros there.
    pub blanks: Vec<Range<usize>>,
}

/// Where one of a call's two buffers lies.
#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    /// Its first byte. Never used if the rank has no such buffer.
    pub base: *mut u8,
    /// The way to its device, if it is [staged](Description::staged).
    pub site: Option<NonNull<Site>>,
}

/// The addresses of a call.
///
/// Whoever starts a call promises that until it ends, on any thread: the input can be read if the
/// rank [has one](rondel_schedule::Shape::has_input), and written too if the call is in place; the
/// output can be written if the rank [writes one](rondel_schedule::Shape::writes_output), and read
/// at the root of a broadcast or by a send; both hold as many packed bytes as described, where
/// their layouts say; and the operator and the sequel can be called. In place, a buffer that lies
/// [inside the other](rondel_schedule::Aliasing) is never used, and needs no such promise. A staged
/// buffer keeps it on the device of its site, which stays too. The sequel of a call that ends in an
/// agreement is a [`Ballot`](crate::Ballot)'s.
#[derive(Clone, Copy, Debug, Default)]
pub struct Operands {
    /// The input.
    pub input: Memory,
    /// The output.
    pub output: Memory,
    /// The operator.
    pub operator: Operator,
    /// What follows when this program has finished.
    pub sequel: Option<Sequel>,
}

/// Makes a call go on with another program, which may depend on what the last one received.
#[derive(Clone, Copy, Debug)]
pub struct Sequel {
    /// Gives the next stage, or `None` if the call is over. It runs outside the engine's lock, on any
    /// thread of the rank, and may panic.
    pub next: unsafe fn(state: *mut ()) -> Result<Option<Stage>, Cause>,
    /// What it is called with.
    pub state: *mut (),
}

impl Sequel {
    /// # Safety
    /// Its call has handed it out, and has yet to be told what it gives.
    pub(crate) unsafe fn call(self, mode: &FloatMode) -> Result<Option<Stage>, Cause> {
        // SAFETY: the promise on `Operands`; the call does not end meanwhile.
        let next = || unsafe { (self.next)(self.state) };
        mode.run(|| user_code::in_call_unlocked(next)).map_err(Cause::OperatorPanicked)?
    }
}

// SAFETY: the promise on `Operands`.
unsafe impl Send for Sequel {}

/// A later stage of a call. The program serves the description, and the operands keep their promise.
pub type Stage = (Description, Arc<Program>, Operands);
