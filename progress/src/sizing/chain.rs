//! Running the stages of a self-sizing call in turn, each as the sequel of the one before.

use std::sync::Arc;

use rondel_schedule::Collective;
use rondel_transport::Sleep;

use crate::channel::Channel;
use crate::context::Context;
use crate::description::{CallKind, Compound, Description, Pair};
use crate::error::{CallError, Cause};
use crate::program::Program;
use crate::relay::Relay;
use crate::run::{Memory, Operands, Sequel, Stage};

/// One stage of a self-sizing call.
pub struct Step {
    pub(super) description: Description,
    /// Unless the rules choose an algorithm for it.
    pub(super) program: Option<Arc<Program>>,
    /// The bases of its input and its output.
    pub(super) bases: [*mut u8; 2],
}

impl Step {
    /// One that sends its input blocks to the destinations in `edges`, and fills its output blocks from
    /// the sources.
    pub(super) fn direct(
        context: &Context,
        description: Description,
        edges: [&[usize]; 2],
        bases: [*mut u8; 2],
    ) -> Result<Self, Cause> {
        let description = Description { collective: Collective::NeighborAlltoallv, ..description };
        Ok(Self { program: Some(context.direct_program(&description, edges)?), description, bases })
    }
}

/// The stages of a self-sizing call.
///
/// # Safety
/// Each step comes from a [`Dense`](super::Dense) or a [`Sparse`](super::Sparse) that stays as it is, but
/// for being moved, until `next` is called again.
pub unsafe trait Stages: Send {
    /// Looks at what the last stage has brought, and gives the next unless the call is over. It is then
    /// not called again, nor after an error.
    ///
    /// # Safety
    /// The last step that it gave has been run on `context`, and has succeeded.
    unsafe fn next(&mut self, context: &Context) -> Result<Option<Step>, Cause>;
}

/// A self-sizing call, which can be started once.
pub struct Chain<S> {
    stages: S,
    context: Arc<Context>,
    /// The bases of the first stage, and whether the stages have more to do after it.
    first: ([*mut u8; 2], bool),
    relay: Option<Relay>,
}

// SAFETY: the bases point into memory that the stages may use on any thread.
unsafe impl<S: Send> Send for Chain<S> {}

impl<S: Stages> Chain<S> {
    /// Makes the call of `stages`, and gives the description to start it with. `pair` is that of a send or a
    /// recv. If the stages are an error, the call is refused.
    pub fn new<T: Sleep>(
        channel: &Channel<T>,
        (compound, pair): (Compound, Option<Pair>),
        stages: Result<S, Cause>,
    ) -> Result<(Self, Description), Box<CallError>> {
        // In a forked child, a lock of the context may be held by a thread that is not there.
        channel.engine().check_process()?;
        let context = channel.context();
        let first = |mut stages: S| {
            // SAFETY: it has given no step.
            let step = unsafe { stages.next(context) }?;
            let has_more = step.is_some();
            // A rank that is alone has nothing to send, but its call takes a number all the same.
            let alone =
                || Step::direct(context, stage_of(compound, 0, 0), [&[]; 2], Default::default());
            let Step { description, program, bases } = step.map_or_else(alone, Ok)?;
            // The peers of a first stage follow from its signature.
            program.into_iter().for_each(|program| context.keep(&description, program));
            let (context, first) = (context.clone(), (bases, has_more));
            Ok((Self { stages, context, first, relay: None }, description))
        };
        let kind = pair.map_or(compound.kind(), CallKind::Pair);
        stages.and_then(first).map_err(|cause| channel.refuse(kind, cause))
    }

    /// The operands of the first stage. They keep their promise while this is neither used nor moved.
    pub fn locate(&mut self) -> Operands {
        let (bases, has_more) = self.first;
        let operands = operands(self, bases);
        Operands { sequel: operands.sequel.filter(|_| has_more), ..operands }
    }

    /// Its stages, once the call has ended.
    pub fn stages(&mut self) -> &mut S {
        &mut self.stages
    }
}

/// A stage that moves nothing yet.
pub(super) fn stage_of(compound: Compound, root: usize, stage: u8) -> Description {
    let empty = Description::empty(Collective::Barrier);
    Description { compound: Some(compound), root: root as u32, stage, ..empty }
}

fn operands<S: Stages>(chain: *mut Chain<S>, bases: [*mut u8; 2]) -> Operands {
    let [input, output] = bases.map(|base| Memory { base, ..Memory::default() });
    let sequel = Some(Sequel { next: next::<S>, state: chain.cast() });
    Operands { input, output, sequel, ..Operands::default() }
}

/// # Safety
/// `state` is the chain of a call in flight, whose last stage has finished.
unsafe fn next<S: Stages>(state: *mut ()) -> Result<Option<Stage>, Cause> {
    // SAFETY: the caller's promise.
    let Chain { stages, context, relay, .. } = unsafe { &mut *state.cast::<Chain<S>>() };
    // SAFETY: the same.
    let Some(Step { mut description, program, bases }) = unsafe { stages.next(context) }? else {
        return Ok(None);
    };
    let operands = operands::<S>(state.cast(), bases);
    *relay = Relay::begin(context, &mut description, None);
    // SAFETY: the relay is new.
    let operands = relay.as_mut().map_or(operands, |relay| unsafe { relay.locate(operands) });
    let program = program.map_or_else(|| context.program(&description).cloned(), Ok)?;
    Ok(Some((description, program, operands)))
}
