//! What a caller says about a call: its description, where its operands lie, and its operator.

use std::ptr::NonNull;
use std::sync::Arc;

use rondel_schedule::{Collective, Layout, Placement, Plan, Staged};

use crate::Fault;
use crate::device::Site;
use crate::kernels::{Basic, Builtin, Kernel};

/// Everything about a call but its addresses. On one stream, equal descriptions get equal plans.
#[derive(Clone, Debug)]
pub struct Description {
    /// What is computed.
    pub collective: Collective,
    /// Whether input and output share memory.
    pub placement: Placement,
    /// Which of them are on a device. In place, both or neither is.
    pub staged: Staged,
    /// The root; 0 where the collective has none.
    pub root: u32,
    /// The operator, as far as ranks can compare it.
    pub operator: OperatorKind,
    /// The type of all elements, if they have a single basic one.
    pub basic: Option<Basic>,
    /// The bytes that no block boundary and no reduction may split. At least 1.
    pub element_bytes: usize,
    /// The packed size of the input. Of a buffer that the rank lacks, the size that it would have.
    pub input_bytes: usize,
    /// The packed size of the output.
    pub output_bytes: usize,
    /// The size that all ranks must agree on.
    pub shared_bytes: usize,
    /// How the packed bytes of the input and the output lie, unless together from the base on.
    ///
    /// A buffer is cut evenly into the plan's blocks, unless it [varies](Collective::varying_buffers)
    /// and its layout is cut.
    pub layouts: [Option<Layout>; 2],
    /// 0 for a call of one plan. The plans of a [chain](Sequel) count from 1, up to 3.
    pub stage: u8,
    /// What the caller asks of this call alone.
    pub handling: Handling,
}

/// What may differ between calls of one stream that are otherwise alike. It is one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, align(8))]
pub struct Handling {
    /// Differs between calls whose plans are chosen by different settings.
    pub variant: u32,
    /// The call fails once it has been pending for this long. 0 leaves that to the job.
    pub timeout_ms: u32,
}

/// The small fields, which compare faster as bytes than as enums.
type Kinds = (Collective, Placement, Staged, OperatorKind, Option<Basic>, u8);

/// Written out, since every warm start compares two.
impl PartialEq for Description {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        let sizes =
            |it: &Self| [it.element_bytes, it.input_bytes, it.output_bytes, it.shared_bytes];
        let is_plain = |it: &Self| matches!(it.layouts, [None, None]);
        // SAFETY: each is one byte, which alone tells its values apart.
        let kinds = |it: &Self| unsafe {
            let fields = (it.collective, it.placement, it.staged, it.operator, it.basic, it.stage);
            std::mem::transmute::<Kinds, [u8; 6]>(fields)
        };
        kinds(self) == kinds(other)
            && self.root == other.root
            && self.handling == other.handling
            && sizes(self) == sizes(other)
            && ((is_plain(self) && is_plain(other)) || self.layouts == other.layouts)
    }
}

impl Description {
    /// A call of `collective` that moves no bytes.
    #[inline(always)]
    pub const fn empty(collective: Collective) -> Self {
        Self {
            collective,
            placement: Placement::Apart,
            staged: Staged::NONE,
            root: 0,
            operator: OperatorKind::None,
            basic: None,
            element_bytes: 1,
            input_bytes: 0,
            output_bytes: 0,
            shared_bytes: 0,
            layouts: [None, None],
            stage: 0,
            handling: Handling { variant: 0, timeout_ms: 0 },
        }
    }
}

/// What ranks can tell each other of an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperatorKind {
    /// The call reduces nothing.
    None,
    /// A user's operator, whose operands must stay in rank order.
    Ordered,
    /// A user's operator that commutes.
    Commutative,
    /// One of ours. They all commute.
    Builtin(Builtin),
}

impl OperatorKind {
    /// Whether operands may be taken in any order.
    pub fn commutes(self) -> bool {
        self != Self::Ordered
    }
}

/// A [`Kernel`] with state. It may panic.
pub type Closure =
    unsafe fn(state: *const (), to: *mut u8, left: *const u8, right: *const u8, bytes: usize);

/// The code that a reduce step runs, on whole packed elements that may be misaligned.
#[derive(Clone, Copy, Debug, Default)]
pub enum Operator {
    /// The call reduces nothing.
    #[default]
    None,
    /// A built-in operator.
    Kernel(Kernel),
    /// A user's operator, and the state to call it with.
    Closure(Closure, *const ()),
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
/// at the root of a broadcast; both hold as many packed bytes as described, where
/// their layouts say; and the operator and the sequel can be called. In place, a buffer that lies
/// [inside the other](rondel_schedule::Aliasing) is never used, and needs no such promise. A staged
/// buffer keeps it on the device of its site, which stays too.
#[derive(Clone, Copy, Debug, Default)]
pub struct Operands {
    /// The input.
    pub input: Memory,
    /// The output.
    pub output: Memory,
    /// The operator.
    pub operator: Operator,
    /// What follows when this plan has finished.
    pub sequel: Option<Sequel>,
}

/// Makes a call a chain of plans, each bound with what the last one received.
#[derive(Clone, Copy, Debug)]
pub struct Sequel {
    /// Gives the next plan, or `None` if the call is over. It runs as an operator does, and may panic.
    pub next: unsafe fn(state: *mut ()) -> Result<Option<Stage>, Fault>,
    /// What it is called with.
    pub state: *mut (),
}

/// A later plan of a chain. Its operands keep the same promise as the first one's.
pub type Stage = (Description, Chosen, Operands);

/// The plan that was chosen for a description.
#[derive(Clone, Debug)]
pub struct Chosen {
    /// This rank's plan.
    pub plan: Arc<Plan>,
    /// Identifies the algorithm among those of the collective. Below 2^17.
    pub algorithm: u32,
}
