//! A gatherv or scatterv that passes through the nodes' leaders, as two stages.
//!
//! The first carries a record of each relayed block's size, and the second the blocks, which a
//! leader holds packed. A node's blocks travel as one message, whose fingerprint has only their sum,
//! so the records are also what shows that two ranks disagree on a block.

use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use rondel_schedule::Collective::{Gatherv, Scatterv};
use rondel_schedule::{Basic, Datatype, DatatypeError, Layout};

use crate::context::{Context, DATA_STAGE, SIZES_STAGE};
use crate::description::Description;
use crate::error::{Cause, Disagreement};
use crate::fingerprint::Fingerprint;
use crate::mistake::{Difference, Mistake, Warn, are_interchangeable};
use crate::run::{Memory, Operands, Sequel, Stage};
use crate::shorten::shortened;

/// What one end says of a block.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Record {
    bytes: u64,
    /// One more than the discriminant of its basic type, or 0.
    basic: u64,
}

impl Record {
    fn new(bytes: usize, basic: Option<Basic>) -> Self {
        Self { bytes: bytes as u64, basic: basic.map_or(0, |basic| basic as u64 + 1) }
    }

    fn basic(self) -> Option<Basic> {
        Basic::ALL.get((self.basic as usize).checked_sub(1)?).copied()
    }
}

struct Stages {
    context: Arc<Context>,
    /// The call as its caller described it, and where its buffers lie.
    description: Description,
    operands: Operands,
    /// The input and the output of the first stage. Empty where this rank needs none.
    told: Vec<Record>,
    learnt: Vec<Record>,
    /// Set if harmless mistakes are tolerated.
    warn: Option<Warn>,
    /// The first in types and the first in sizes. Any thread may find them, so they are reported
    /// when the relay is dropped.
    mistakes: [OnceLock<Mistake>; 2],
}

/// What a rank keeps while it passes sizes. It must outlive its call, which may be started again.
pub struct Relay {
    /// Owned like a box, but moving a box would invalidate the engine's pointer to it.
    stages: NonNull<Stages>,
}

// SAFETY: it owns its `Stages`, and whoever starts a call lets any thread use its operands.
unsafe impl Send for Relay {}

impl Drop for Relay {
    fn drop(&mut self) {
        // SAFETY: `begin` leaked this box.
        let stages = unsafe { Box::from_raw(self.stages.as_ptr()) };
        if let Some(warn) = stages.warn {
            stages.mistakes.iter().filter_map(OnceLock::get).for_each(warn);
        }
    }
}

/// The record of the block of `rank`, as the root has it.
fn at_root(description: &Description, ranks: usize, rank: usize) -> Record {
    let side = usize::from(description.collective == Gatherv);
    let bytes = match description.layouts[side].as_ref().filter(|layout| layout.is_cut()) {
        Some(layout) => layout.blocks()[rank].packed.len(),
        None => [description.input_bytes, description.output_bytes][side] / ranks,
    };
    Record::new(bytes, description.basic)
}

impl Relay {
    /// Turns `description` into that of this rank's first stage, and gives a relay if a second follows.
    /// `warn` is what the engine was given, if it tolerates mistakes.
    #[inline(always)]
    pub fn begin(
        context: &Arc<Context>,
        description: &mut Description,
        warn: Option<Warn>,
    ) -> Option<Self> {
        let may_relay =
            matches!(description.collective, Gatherv | Scatterv) && context.nodes().is_some();
        may_relay.then(|| Self::begin_across_nodes(context, description, warn))?
    }

    #[inline(never)]
    fn begin_across_nodes(
        context: &Arc<Context>,
        description: &mut Description,
        warn: Option<Warn>,
    ) -> Option<Self> {
        context.relays(description).then_some(())?;
        description.stage = DATA_STAGE;
        let (rank, ranks, root) =
            (context.group().rank(), context.group().ranks(), description.root);
        let relay = context.nodes()?.relay_of(rank, root as usize);
        let (is_root, leads) = (rank == root as usize, relay == Some(rank));
        let (told, learns) = match description.collective {
            Gatherv if is_root => (Vec::new(), true),
            Gatherv if relay.is_some() => {
                (vec![Record::new(description.input_bytes, description.basic)], leads)
            }
            Scatterv if is_root => {
                ((0..ranks).map(|rank| at_root(description, ranks, rank)).collect(), false)
            }
            Scatterv if leads => (Vec::new(), true),
            _ => return None,
        };
        let learnt = vec![Record::default(); if learns { ranks } else { 0 }];
        let sizes = Description {
            root,
            input_bytes: size_of_val(&told[..]),
            output_bytes: size_of_val(&learnt[..]),
            stage: SIZES_STAGE,
            compound: description.compound,
            ..Description::empty(description.collective)
        };
        let (context, description) = (context.clone(), std::mem::replace(description, sizes));
        let (operands, mistakes) = Default::default();
        let stages = Stages { context, description, operands, told, learnt, warn, mistakes };
        Some(Self { stages: Box::leak(Box::new(stages)).into() })
    }

    /// Keeps the operands of the call, and gives those of its first stage.
    ///
    /// # Safety
    /// The call is not in flight.
    pub unsafe fn locate(&mut self, operands: Operands) -> Operands {
        // SAFETY: the caller's promise; only a call in flight also uses the stages.
        let stages = unsafe { self.stages.as_mut() };
        stages.operands = operands;
        let [input, output] = [&mut stages.told, &mut stages.learnt]
            .map(|records| Memory { base: records.as_mut_ptr().cast(), ..Memory::default() });
        let sequel = Some(Sequel { next, state: self.stages.as_ptr().cast() });
        Operands { input, output, sequel, ..Operands::default() }
    }
}

/// The stage for the data.
///
/// # Safety
/// `state` is the `Stages` of a call in flight, whose first stage has finished.
unsafe fn next(state: *mut ()) -> Result<Option<Stage>, Cause> {
    // SAFETY: the caller's promise.
    let stages = unsafe { &*state.cast::<Stages>() };
    let description = stages.data()?;
    let program = stages.context.program(&description)?.clone();
    Ok(Some((description, program, stages.operands)))
}

fn cannot_relay(cause: DatatypeError) -> Cause {
    Cause::Invalid(format!("cannot relay a node's blocks: {cause}"))
}

impl Stages {
    /// Holds the record of a receiver to that of its sender, as their fingerprints would be.
    fn check(&self, records @ [own, sent]: [Record; 2], ranks: [usize; 2]) -> Result<(), Cause> {
        let (collective, is_lenient) = (self.description.collective, self.warn.is_some());
        let fail = |prints| {
            Disagreement::of_message(ranks, prints)
                .map_or(Ok(()), |it| Err(Cause::Disagreement(it)))
        };
        let print = |basic| {
            Fingerprint::of_signature(&Description { basic, ..Description::empty(collective) }, 0)
        };
        let tolerate = |kind: usize, difference| {
            self.mistakes[kind].get_or_init(|| Mistake { collective, ranks, difference });
        };
        let types = own.basic().zip(sent.basic()).map(<[Basic; 2]>::from);
        match types.filter(|it| it[0] != it[1] && own.bytes.min(sent.bytes) > 0) {
            Some(types) if is_lenient && are_interchangeable(types, None) => {
                tolerate(0, Difference::Types(types))
            }
            Some(types) => return fail(types.map(|it| print(Some(it)).with_size(1))),
            None => {}
        }
        if is_lenient && own.bytes > sent.bytes {
            tolerate(1, Difference::Sizes(records.map(|it| it.bytes as usize)));
        } else if own.bytes != sent.bytes {
            return fail(records.map(|it| print(None).with_size(it.bytes as usize)));
        }
        Ok(())
    }

    /// Checks what this rank has learnt, and describes the second stage with it.
    fn data(&self) -> Result<Description, Cause> {
        let Self { context, learnt, .. } = self;
        let mut description = self.description.clone();
        let Some(nodes) = context.nodes().filter(|_| !learnt.is_empty()) else {
            return Ok(description);
        };
        let (rank, ranks, root) = (context.group().rank(), learnt.len(), description.root as usize);
        if rank == root {
            let is_relayed = |&peer: &usize| nodes.relay_of(peer, root).is_some();
            let mut has_room_to_spare = false;
            for peer in (0..ranks).filter(is_relayed) {
                let own = at_root(&description, ranks, peer);
                self.check([own, learnt[peer]], [rank, peer])?;
                has_room_to_spare |= own.bytes > learnt[peer].bytes;
            }
            if let Some(layout) = description.layouts[1].as_mut().filter(|_| has_room_to_spare) {
                // A node's blocks come packed as one message, so each must end where its data does.
                let sent = |peer| if is_relayed(&peer) { learnt[peer].bytes } else { u64::MAX };
                *layout = shortened(layout, |peer| sent(peer) as usize).map_err(cannot_relay)?;
                description.output_bytes = layout.bytes();
            }
            return Ok(description);
        }
        // It cuts the buffer that this rank lacks, and so only lends its sizes to scratch.
        let byte = Datatype::basic(Basic::U8);
        let sizes = Layout::cut(learnt.iter().map(|record| (record.bytes as usize, 0, &byte)))
            .map_err(cannot_relay)?;
        if description.collective == Gatherv {
            // The followers' types may differ from this rank's, and the root checks them all.
            (description.basic, description.output_bytes) = (None, sizes.bytes());
            description.layouts[1] = Some(sizes);
        } else {
            let own = Record::new(description.output_bytes, description.basic);
            self.check([own, learnt[rank]], [rank, root])?;
            // Each follower checks its block against the root's size and type.
            (description.basic, description.input_bytes) = (learnt[rank].basic(), sizes.bytes());
            description.layouts[0] = Some(sizes);
        }
        Ok(description)
    }
}
