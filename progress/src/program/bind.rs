//! Bind: cutting a plan into chains, and turning each of its steps into an op.

use rondel_algorithms::Choice;
use rondel_schedule::{Buffer, Collective, Edge, Plan, SharedSize, Staged, Step, Wait};
use rondel_transport::INLINE_PAYLOAD;
use rustc_hash::FxHashMap;

use super::folds::{self, Contracted, Fold, Neighbor, Term};
use super::ports::{Ports, PortsBuilder};
use super::window::NO_WINDOW;
use crate::description::Description;
use crate::error::{Cause, Fallible};
use crate::fingerprint::sizes_itself;
use crate::group::Group;
use crate::header::Header;
use crate::kernels::{Kernel, Level, fold_kernel_at, kernel};

/// Stands for "none" among the indices of ops.
pub const NO_OP: u32 = u32::MAX;

/// An op of up to this many bytes is not worth starting before its predecessors have finished.
pub const PIECE_BYTES: usize = 16 << 10;

const COUNTERS_AT_ONCE: usize = 8;

/// Counters come in groups, so that a start copies those of a short program with no loop.
pub type Counters = [i32; COUNTERS_AT_ONCE];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Send,
    Recv,
    Reduce,
    /// Several reduces in one pass.
    Fold,
    Copy,
    /// A copy from a device to scratch.
    Download,
    /// The reverse.
    Upload,
    /// A user's step in a composition.
    Compute,
}

/// How an op is merged with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    None,
    /// A send that shares its write with those that have the same number here.
    Write(u32),
    /// A recv whose pieces this op, a fold, may take where they arrive.
    Feeds(u32),
    /// The program's fold with this number.
    Fold(u32),
}

/// A step, with all resolved that no count decides.
#[derive(Clone, Debug)]
#[repr(align(128))]
pub struct Op {
    /// Its place in the program, and its chain.
    pub index: u32,
    pub chain: u32,
    pub action: Action,
    /// If the next op is in its chain, how that waits for it.
    pub next: Option<Wait>,
    /// The ops of other chains that wait for it.
    pub joins: Box<[Neighbor]>,
    pub predecessors: Box<[Neighbor]>,
    /// What is written (or sent), then what is read, and the port that has the op's size.
    pub ports: [u32; 3],
    pub size_port: u32,
    /// For a reduce, that of the call's operator and type, if they have one.
    pub kernel: Option<Kernel>,
    /// For a send or a recv: the job rank at the other end, and its number in the group.
    pub peer: u32,
    pub peer_in_group: u32,
    /// For a send or a recv: the sender's number in the group, the message's among those that it sends
    /// to this receiver, and the two as its header has them.
    pub source: u32,
    pub ordinal: u32,
    pub route: u64,
    /// Whether its two ranks share no size, so that the fingerprint of its message has its own.
    pub sizes_itself: bool,
    /// Whether it may get fewer bytes than it has room for, if mistakes are tolerated.
    pub may_fall_short: bool,
    /// For a recv: the reduce that may take its pieces as they arrive, which operand of that it is, and
    /// the recv that is written after it.
    pub fused_with: u32,
    pub is_left_operand: bool,
    pub next_recv: u32,
    pub merge: Merge,
    /// For a send: how many copies, one after the other, a call saves if its receiver fetches it.
    pub saved_copies: u8,
    /// For one that can start with its call, recvs aside, the next such.
    pub next_root: u32,
    /// Its place in the plan, and the round that it was written in.
    pub step: u32,
    pub round: u32,
    /// In a composition, the number of its call or, if it computes, of its slice of a step.
    pub part: u32,
}

impl Op {
    pub fn is_message(&self) -> bool {
        matches!(self.action, Action::Send | Action::Recv)
    }
}

/// The parts of a program that follow from its plan.
#[derive(Debug)]
pub struct Bound {
    pub ops: Box<[Op]>,
    /// Each chain's counter at the start.
    pub counters: Box<[Counters]>,
    pub first_root: u32,
    pub first_recv: u32,
    /// The recv for each source and ordinal.
    pub recvs: FxHashMap<(u32, u32), u32>,
    pub folds: Box<[Fold]>,
    pub ports: Ports,
}

impl Bound {
    /// Lists the recvs and the roots among `ops`, which were `written` in that order.
    pub fn new(
        mut ops: Vec<Op>,
        written: &[u32],
        mut counters: Vec<i32>,
        folds: Box<[Fold]>,
        ports: Ports,
    ) -> Self {
        let are_folds = Vec::from_iter(ops.iter().map(|op| op.action == Action::Fold));
        for join in ops.iter_mut().flat_map(|op| &mut op.joins) {
            // The recvs of a fold finish only through it, unless they are short. So it must hear of any
            // predecessor that is not as short as they are for sure.
            let is_as_long = join.wait == Wait::Stream && join.window == NO_WINDOW;
            join.wakes_above = match (are_folds[join.op as usize], is_as_long) {
                (true, true) => INLINE_PAYLOAD as i32,
                (true, false) => -1,
                (false, _) => PIECE_BYTES as i32,
            };
        }
        let (mut first_recv, mut recvs) = (NO_OP, FxHashMap::default());
        for &index in written.iter().rev() {
            let op = &mut ops[index as usize];
            if op.action == Action::Recv {
                op.next_recv = std::mem::replace(&mut first_recv, index);
                recvs.insert((op.source, op.ordinal), index);
            }
        }
        let is_root = |op: &Op| op.action != Action::Recv && op.predecessors.is_empty();
        let mut roots = Vec::from_iter(written.iter().filter(|&&op| is_root(&ops[op as usize])));
        // Peers wait for the sends, and nobody for the rest.
        roots.sort_by_key(|&&op| ops[op as usize].action != Action::Send);
        roots.windows(2).for_each(|it| ops[*it[0] as usize].next_root = *it[1]);
        let first_root = roots.first().map_or(NO_OP, |&&op| op);
        counters.resize(counters.len().max(1).next_multiple_of(COUNTERS_AT_ONCE), 0);
        let (ops, counters) = (ops.into(), counters.as_chunks().0.into());
        Self { ops, counters, first_root, first_recv, recvs, folds, ports }
    }
}

pub fn bind(
    plan: &Plan,
    algorithm: u32,
    group: &Group,
    description: &Description,
) -> Fallible<Bound> {
    let shape = &plan.shape;
    let rank = description.pair.map_or(group.rank(), |it| usize::from(!it.is_sender));
    if (shape.collective, plan.placement, shape.root, shape.rank)
        != (description.collective, description.placement, description.root as usize, rank)
    {
        return Err(Cause::misfit("it was compiled for another"));
    }
    let folds = plan.folds();
    let graph = Contracted::new(plan, &folds);
    let (chains, mut place_of) = (chains_of(&graph), vec![(NO_OP, 0); plan.steps.len()]);
    let fold_at: FxHashMap<_, _> = folds.iter().map(|it| it[it.len() - 1]).zip(0..).collect();
    let in_order =
        chains.iter().zip(0..).flat_map(|(steps, chain)| steps.iter().map(move |&it| (it, chain)));
    in_order.zip(0..).for_each(|((step, chain), op)| place_of[step] = (op, chain));
    let neighbor = |edge: &Edge| {
        let (op, chain) = place_of[edge.step as usize];
        Neighbor { op, chain, wait: edge.wait, wakes_above: 0, window: NO_WINDOW }
    };
    let kernel =
        description.operator.builtin().zip(description.basic).and_then(|it| kernel(it.0, it.1));
    let (mut ports, mut ops, mut counters) = (PortsBuilder::new(plan)?, Vec::new(), Vec::new());
    // The recv that brings each operand of a fold's reduces.
    let (mut feeders, saved_copies) = (FxHashMap::default(), saved_copies(plan));
    for (chain, steps) in chains.iter().enumerate() {
        counters.push(ops.len() as i32 - graph.predecessors[steps[0]].len() as i32);
        for &index in steps {
            let planned = &plan.steps[index];
            let may_fall_short = may_fall_short(plan, index);
            let (action, is_off_limits) = action_of(&planned.step, description.staged);
            let in_group = planned.step.peer().map(|it| description.pair.map_or(it, |it| it.peer));
            let in_group = in_group.unwrap_or(group.rank());
            let peer = (group.member(in_group))
                .ok_or_else(|| Cause::misfit("a step names a rank outside the communicator"))?;
            let (fusion, successors) =
                (fusion(plan, index), graph.successors[index].iter().map(neighbor));
            let (op, chain) = (ops.len() as u32, chain as u32);
            let fed = fusion
                .map(|it| (it, graph.stand_ins[it.0]))
                .filter(|it| fold_at.contains_key(&it.1));
            let (action, merge) =
                match (action, fed, fold_at.get(&index), planned.shares_write_with) {
                    (Action::Reduce, _, Some(&fold), _) => (Action::Fold, Merge::Fold(fold)),
                    (Action::Send, .., Some(first)) => (action, Merge::Write(first)),
                    (_, Some((operand, fold)), ..) if feeders.insert(operand, op).is_none() => {
                        (action, Merge::Feeds(place_of[fold].0))
                    }
                    _ => (action, Merge::None),
                };
            let fusion = fusion.filter(|_| fed.is_none());
            let has_one_reader = merge == Merge::None && graph.predecessors[index].is_empty();
            let is_next = |it: &Neighbor| (it.op, it.chain) == (op + 1, chain);
            let (ports, size_port) = ports.of_step(&planned.step, may_fall_short, is_off_limits)?;
            let source = if action == Action::Recv { in_group } else { group.rank() } as u32;
            ops.push(Op {
                index: op,
                chain,
                action,
                next: successors.clone().find(is_next).map(|it| it.wait),
                joins: successors.filter(|it| !is_next(it)).collect(),
                predecessors: graph.predecessors[index].iter().map(neighbor).collect(),
                ports,
                size_port,
                kernel,
                peer: peer as u32,
                peer_in_group: in_group as u32,
                source,
                ordinal: planned.ordinal,
                route: Header::route_of_pieces(description.pair.is_some(), source, planned.ordinal),
                sizes_itself: sizes_itself(shape, in_group),
                may_fall_short,
                fused_with: fusion.map_or(NO_OP, |it| place_of[it.0].0),
                is_left_operand: fusion.is_some_and(|it| it.1),
                merge,
                saved_copies: if has_one_reader { saved_copies } else { 0 },
                next_recv: NO_OP,
                next_root: NO_OP,
                step: index as u32,
                round: planned.round,
                part: 0,
            });
        }
    }
    let widens =
        Choice::from_id(shape.collective, algorithm).is_some_and(|it| it.algorithm().widens_halves);
    let kernel = description.operator.builtin().zip(description.basic);
    let kernel = kernel.and_then(|it| fold_kernel_at(Level::best(), it.0, it.1, widens));
    let bind_fold = |reduces: &Vec<usize>| {
        let op = &ops[place_of[reduces[reduces.len() - 1]].0 as usize];
        let terms = terms_of(plan, reduces, op, &feeders, &mut ports, description.staged)?;
        let is_other = |it: &&Neighbor| ops[it.op as usize].merge != Merge::Feeds(op.index);
        Ok(Fold {
            terms,
            others: op.predecessors.iter().filter(is_other).copied().collect(),
            kernel,
        })
    };
    let folds = folds.iter().map(bind_fold).collect::<Fallible<_>>()?;
    place_of.retain(|it| it.0 != NO_OP);
    let written = Vec::from_iter(place_of.iter().map(|it| it.0));
    let mut bound = Bound::new(ops, &written, counters, folds, ports.finish());
    // The first frame of a send has to be matched by its tag, and so is never simply expected.
    if description.pair.is_some() {
        bound.first_recv = NO_OP;
    }
    Ok(bound)
}

/// The terms of the fold `op`, which has these `reduces`.
fn terms_of(
    plan: &Plan,
    reduces: &[usize],
    op: &Op,
    feeders: &FxHashMap<(usize, bool), u32>,
    ports: &mut PortsBuilder<'_>,
    staged: Staged,
) -> Fallible<Box<[Term]>> {
    let inputs =
        folds::inputs(plan, reduces).ok_or_else(|| Cause::misfit("a fold is not all reduces"))?;
    let term = |(place, (reduce, is_left)): (usize, (usize, bool))| {
        let (planned, recv) = (&plan.steps[reduce], feeders.get(&(reduce, is_left)));
        let ([to, left, right], size) =
            ports.of_step(&planned.step, false, action_of(&planned.step, staged).1)?;
        ports.check_alike([size, op.size_port]);
        let is_stored = place > 0 && planned.folded.is_none_or(|it| it.is_stored);
        let (port, recv) = (if is_left { left } else { right }, recv.copied().unwrap_or(NO_OP));
        Ok(Term { port, recv, is_left, result: is_stored.then_some(to) })
    };
    inputs.into_iter().enumerate().map(term).collect()
}

/// A rank that also receives copies each byte into the transport and out of it. One that only sends
/// copies while its receivers do. What is reduced is read straight out of the transport.
fn saved_copies(plan: &Plan) -> u8 {
    let peers = plan.steps.iter().filter(|it| it.step.peer().is_some());
    let (sends, recvs): (Vec<_>, Vec<_>) =
        peers.partition(|it| matches!(it.step, Step::Send { .. }));
    match plan.shape.collective {
        collective if collective.reduces() => 0,
        Collective::Bcast => sends.len().min(1) as u8,
        _ if recvs.is_empty() => sends.len().min(4) as u8,
        _ => 2,
    }
}

/// The steps of each chain. A step that waits for just one other follows it, if none does yet.
fn chains_of(graph: &Contracted) -> Vec<Vec<usize>> {
    let (mut chains, mut chain_of) =
        (Vec::<Vec<usize>>::new(), vec![usize::MAX; graph.stand_ins.len()]);
    for step in (0..chain_of.len()).filter(|&step| graph.stand_ins[step] == step) {
        let ends_its_chain =
            |it: usize| chains.get(chain_of[it]).is_some_and(|chain| chain.last() == Some(&it));
        let chain = match graph.predecessors[step][..] {
            [only] if ends_its_chain(only.step as usize) => chain_of[only.step as usize],
            _ => chains.len(),
        };
        chains.resize(chains.len().max(chain + 1), Vec::new());
        chains[chain].push(step);
        chain_of[step] = chain;
    }
    chains
}

/// What `step` does, and whether it must be empty: only a copy between a device and scratch may name
/// a byte of the device's.
fn action_of(step: &Step, staged: Staged) -> (Action, bool) {
    let is_scratch = |buffer| matches!(buffer, Buffer::Scratch(_));
    let action = match step {
        Step::Copy { to, from } if staged.has(from.buffer) && is_scratch(to.buffer) => {
            return (Action::Download, false);
        }
        Step::Copy { to, from } if staged.has(to.buffer) && is_scratch(from.buffer) => {
            return (Action::Upload, false);
        }
        Step::Copy { .. } => Action::Copy,
        Step::Send { .. } => Action::Send,
        Step::Recv { .. } => Action::Recv,
        Step::Reduce { .. } => Action::Reduce,
    };
    (action, step.reads().chain(step.writes()).any(|it| staged.has(it.buffer)))
}

/// It must fill one block of the output, so that no byte lands in the wrong block, and no step may
/// follow it and read the rest.
fn may_fall_short(plan: &Plan, step: usize) -> bool {
    let (Step::Recv { to, .. } | Step::Copy { to, .. }) = &plan.steps[step].step else {
        return false;
    };
    // A step behind a fence waits for it, but takes nothing from it.
    let only_waits = |edge: &Edge| {
        let mut read = plan.steps[edge.step as usize].step.reads();
        edge.wait == Wait::Whole && read.all(|it| it.buffer != Buffer::Output || it.is_empty())
    };
    plan.shape.collective.shared_size() == SharedSize::Nothing
        && (to.buffer, to.len(), plan.buffers.cut) == (Buffer::Output, 1, 1)
        && plan.successors(step).iter().all(only_waits)
}

/// The reduce that `recv` is fused with and whether it is its left operand, if the pair is as a run
/// relies on: one region, hence one size, and no other successor.
fn fusion(plan: &Plan, recv: usize) -> Option<(usize, bool)> {
    let reduce = plan.steps[recv].fused_with? as usize;
    match (&plan.steps[recv].step, plan.successors(recv), &plan.steps.get(reduce)?.step) {
        (Step::Recv { to, .. }, [edge], Step::Reduce { left, right, .. })
            if edge.step as usize == reduce && (to == left || to == right) =>
        {
            Some((reduce, to == left))
        }
        _ => None,
    }
}
