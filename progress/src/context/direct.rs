//! The programs of stages that name their own peers or have none, and so need no algorithm.

use std::sync::{Arc, Mutex, PoisonError};

use rondel_schedule::{Builder, Neighbors, Schedule, Shape, compile_staged};
use rustc_hash::FxHashMap;

use crate::description::Description;
use crate::error::Cause;
use crate::fingerprint::NO_ALGORITHM;
use crate::group::Group;
use crate::program::Program;

/// A signature, and whether the stage sends and receives.
type Key = (u64, [bool; 2]);

/// A program with its destinations and its sources.
type Last = ([Vec<usize>; 2], Arc<Program>);

/// It keeps only the last program for each key, so ever new peers take no more memory.
#[derive(Default)]
pub struct Programs(Mutex<FxHashMap<Key, Last>>);

impl Programs {
    /// `edges` are the destinations and the sources.
    pub fn get(
        &self,
        group: &Group,
        description: &Description,
        edges: [&[usize]; 2],
    ) -> Result<Arc<Program>, Cause> {
        let kept = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (description.signature(), edges.map(|it| !it.is_empty()));
        if let Some((_, program)) = kept().get(&key).filter(|it| it.0 == edges) {
            return Ok(program.clone());
        }
        let program = Arc::new(bind(group, description, edges)?);
        kept().insert(key, (edges.map(<[usize]>::to_vec), program.clone()));
        Ok(program)
    }
}

fn bind(
    group: &Group,
    description: &Description,
    [destinations, sources]: [&[usize]; 2],
) -> Result<Program, Cause> {
    let listed = |ranks: &[usize]| ranks.iter().copied().map(Some).collect();
    let neighbors = Some(Arc::new(Neighbors::in_graph(listed(sources), listed(destinations))));
    let shape =
        Shape { neighbors, ..Shape::new(description.collective, group.ranks(), group.rank()) };
    let schedule = Builder::build(shape, |s| {
        for (block, &peer) in destinations.iter().enumerate() {
            s.send(peer, s.input().block(block));
        }
        for (block, &peer) in sources.iter().enumerate() {
            s.recv(peer, s.output().block(block));
        }
    });
    bind_schedule(&schedule, 0, group, description)
}

/// The program of a rank that is [standing by](Description::standing_by).
pub fn idle(group: &Group, description: &Description) -> Result<Program, Cause> {
    let shape = Shape::new(description.collective, group.ranks(), group.rank());
    bind_schedule(&Builder::build(shape, |_| {}), NO_ALGORITHM, group, description)
}

fn bind_schedule(
    schedule: &Schedule,
    algorithm: u32,
    group: &Group,
    description: &Description,
) -> Result<Program, Cause> {
    let mut plan = compile_staged(schedule, description.placement, description.staged)
        .map_err(|cause| Cause::Unplanned(cause.to_string()))?;
    // The root of the whole call means nothing to this stage, but its ranks still compare it.
    plan.shape.root = description.root as usize;
    Program::bind(&plan, algorithm, group, description, 0..=usize::MAX).map_err(|cause| *cause)
}
