//! Turns a [`Schedule`] into a [`Plan`], in small passes over a list of steps.
//!
//! What must stay true:
//!
//! - No `Schedule` value makes a pass panic, or work past its [`budget`]. Only [`check`] sees
//!   unchecked input.
//! - No pass reorders steps, so rounds never decrease along the list and edges point forward.
//! - Time does not depend on how many blocks a consecutive region holds.

mod alias;
mod block_map;
mod budget;
mod check;
mod copies;
mod dependencies;
mod divert;
mod draft;
mod error;
mod fences;
mod fold;
mod fuse;
mod lower;
mod multicast;
mod reuse;
mod signals;
mod spelling;
mod stage;

pub use error::{CompileError, Flaw, Location};

use crate::{Buffer, Placement, Plan, Schedule, Staged};
use draft::Draft;
use lower::lower;

/// Compiles one rank's schedule.
///
/// Steps wait only for the steps whose blocks they touch, with two exceptions. Messages keep
/// to the [fences](crate::Fences). And a recv of no blocks is a signal, for which every send of a later
/// round waits. In a barrier every recv is a signal.
///
/// # Errors
/// If the schedule is malformed, has no in-place form on this rank, or is
/// [too intricate](Flaw::TooIntricate). Whether it computes the right thing is for the verifier.
pub fn compile(schedule: &Schedule, placement: Placement) -> Result<Plan, CompileError> {
    compile_staged(schedule, placement, Staged::NONE)
}

/// Like [`compile`], for a call whose `staged` buffers only copies to and from scratch may name.
///
/// # Errors
/// As there.
pub fn compile_staged(
    schedule: &Schedule,
    placement: Placement,
    staged: Staged,
) -> Result<Plan, CompileError> {
    let blame = |flaw| CompileError { rank: schedule.shape.rank, at: None, flaw };
    let mut draft = check::check(schedule, placement)?;
    PASSES.iter().try_for_each(|pass| (pass.run)(&mut draft)).map_err(blame)?;
    // Last, or the others would remove its copies.
    for buffer in [Buffer::Input, Buffer::Output].into_iter().filter(|&it| staged.has(it)) {
        stage::through_mirror(&mut draft, buffer).map_err(blame)?;
    }
    lower(draft).map_err(blame)
}

/// The first pass alone.
pub(crate) fn well_formed(schedule: &Schedule) -> Result<(), CompileError> {
    check::check(schedule, Placement::Apart).map(drop)
}

/// A pass that rewrites steps.
pub struct Pass {
    /// What dumps call it.
    pub name: &'static str,
    /// What it does, in a few words.
    pub purpose: &'static str,
    run: fn(&mut Draft) -> Result<(), Flaw>,
}

/// In the order in which they run.
pub const PASSES: [Pass; 7] = [
    Pass {
        name: "idle steps",
        purpose: "drops local steps that do nothing",
        run: |draft| {
            copies::drop_idle_steps(draft);
            Ok(())
        },
    },
    Pass {
        name: "aliasing",
        purpose: "puts an in-place call on one buffer",
        run: |draft| match draft.placement {
            Placement::InPlace => alias::share_one_buffer(draft),
            Placement::Apart => Ok(()),
        },
    },
    Pass {
        name: "copy removal",
        purpose: "builds values where they are needed",
        run: copies::build_at_destination,
    },
    Pass {
        name: "diverting",
        purpose: "keeps recvs from waiting for sends of their round",
        run: divert::free_recvs_from_sends,
    },
    Pass {
        name: "scratch reuse",
        purpose: "lets scratch buffers share memory",
        run: |draft| {
            reuse::reuse_scratch(draft);
            Ok(())
        },
    },
    Pass {
        name: "signals",
        purpose: "joins many empty messages in one step",
        run: |draft| {
            signals::join_signals(draft);
            Ok(())
        },
    },
    Pass {
        name: "fences",
        purpose: "joins the messages before a fence in one step",
        run: |draft| {
            fences::join_messages(draft);
            Ok(())
        },
    },
];

/// The steps as written, and after each of the first `passes` of [`PASSES`]. These plans are for
/// people to look at: only the one after the last pass may run.
pub fn snapshots(
    schedule: &Schedule,
    placement: Placement,
    passes: usize,
) -> Result<Vec<Plan>, CompileError> {
    let blame = |flaw| CompileError { rank: schedule.shape.rank, at: None, flaw };
    let mut draft = check::check(schedule, placement)?;
    let mut plans = vec![lower(draft.clone()).map_err(blame)?];
    for pass in &PASSES[..passes] {
        (pass.run)(&mut draft).map_err(blame)?;
        plans.push(lower(draft.clone()).map_err(blame)?);
    }
    Ok(plans)
}
