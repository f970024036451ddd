//! A communicator's context: its group, how its algorithms are chosen, and its programs.
//!
//! The first call with a signature chooses, builds, compiles and binds, outside the engine's lock. Every
//! later one whose size has the same algorithm only looks its program up. Copies of a communicator share
//! one context.

mod cache;
mod describe;
mod direct;
mod dumps;

use std::mem::ManuallyDrop;
use std::ops::{Deref, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use rondel_algorithms::{Choice, Cores, Facts, ParseError, Selector};
use rondel_schedule::{
    Basic, Builder, Builtin, Collective, Groups, Inter, Neighbors, Nodes, Placement, Plan, Shape,
    Stage, Staged, compile_staged,
};
use rondel_transport::Seating;
use rustc_hash::FxHashMap;

use crate::description::{Description, UNKNOWN_ROOT};
use crate::error::Cause;
use crate::group::Group;
use crate::program::Program;
use crate::user_code::in_call_unlocked;
use cache::Cache;
pub use describe::{
    Access, Elements, Invalid, View, accesses, check_shape, describe, describe_transfer, moved_type,
};

pub use dumps::communicator_name;

/// [`Description::stage`] for the two programs of a [relayed](crate::Relay) call.
pub const SIZES_STAGE: u8 = 1;
pub const DATA_STAGE: u8 = 2;

/// The algorithm or else whether the rank sends, the stage, the root, the placement, what is on a
/// device, and whether it follows the groups. Calls that differ only in their type or operator mostly
/// share a plan.
type PlanKey = (Result<Choice, bool>, Stage, u32, Placement, Staged, bool);

/// All that the calls of a communicator have in common.
pub struct Context {
    group: Group,
    /// In an inter-communicator, whose `group` has the ranks of both, the first of the second; else 0.
    boundary: usize,
    selector: Arc<Selector>,
    neighbors: Option<Arc<Neighbors>>,
    nodes: Option<Arc<Nodes>>,
    groups: Option<Arc<Groups>>,
    cores: Option<Cores>,
    /// The folder for its schedules, and the identity that they go under.
    dumps: Option<(PathBuf, u64)>,
    /// Whether the selector names an opaque algorithm.
    may_hand_over: bool,
    kept: Kept,
}

/// What a context has worked out so far.
#[derive(Default)]
struct Kept {
    programs: Cache<Arc<Program>>,
    choices: Cache<Option<Choice>>,
    binds: AtomicUsize,
    plans: Mutex<FxHashMap<PlanKey, Arc<Plan>>>,
    direct: direct::Programs,
    /// The same communicator's with algorithms forced, by the text that forces them.
    variants: Mutex<FxHashMap<String, Arc<Context>>>,
}

fn unplanned(cause: impl ToString) -> Cause {
    Cause::Unplanned(cause.to_string())
}

impl Context {
    /// `seating` is that of the job.
    pub fn new(
        group: Group,
        selector: Arc<Selector>,
        neighbors: Option<Arc<Neighbors>>,
        seating: &Seating,
    ) -> Self {
        let members = || (0..group.ranks()).filter_map(|rank| group.member(rank));
        let nodes =
            seating.nodes().and_then(|nodes| Nodes::of(members().map(|member| nodes[member])));
        let groups = seating.localities().and_then(|all| {
            Groups::of(
                nodes.as_deref(),
                members().map(|it| [all[it].socket, all[it].numa, all[it].cache]),
            )
        });
        let cores = if seating.is_crowded() { Cores::Shared } else { Cores::Own };
        let cores = members().all(|member| seating.shares_memory_with(member)).then_some(cores);
        let (may_hand_over, (boundary, dumps, kept)) =
            (selector.names_opaque(), Default::default());
        Self {
            group,
            boundary,
            selector,
            neighbors,
            nodes,
            groups,
            cores,
            dumps,
            may_hand_over,
            kept,
        }
    }

    /// That of an inter-communicator, in which the ranks from `boundary` on are the second group. Its
    /// collectives are described with [`full_shape`](Self::full_shape).
    pub fn divided_at(self, boundary: usize) -> Self {
        assert!((1..self.group.ranks()).contains(&boundary), "each group has a rank");
        Self { boundary, may_hand_over: false, kept: Kept::default(), ..self }
    }

    /// The same, writing the schedules that it builds to `folder` as those of the communicator `id`.
    pub fn dumping_to(self, folder: Option<&Path>, id: u64) -> Self {
        Self { dumps: folder.map(|folder| (folder.to_owned(), id)), ..self }
    }

    /// A new one for the same ranks, under other rules.
    pub fn with_selector(&self, selector: Arc<Selector>) -> Self {
        let new =
            Self::new(self.group.clone(), selector, self.neighbors.clone(), &Seating::default());
        let (nodes, groups, dumps) = (self.nodes.clone(), self.groups.clone(), self.dumps.clone());
        let new = Self { nodes, groups, cores: self.cores, dumps, ..new };
        if self.boundary == 0 { new } else { new.divided_at(self.boundary) }
    }

    /// The one with the algorithms that `text` names forced, which is kept for the next time.
    pub fn forcing(&self, text: &str) -> Result<Arc<Self>, ParseError> {
        let mut variants = self.kept.variants.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(variant) = variants.get(text) {
            return Ok(variant.clone());
        }
        let variant = Arc::new(self.with_selector(Arc::new(self.selector.forcing(text)?)));
        variants.insert(text.to_owned(), variant.clone());
        Ok(variant)
    }

    /// Its ranks.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// Its two groups, if it is an inter-communicator's.
    pub fn inter(&self) -> Option<Inter> {
        Inter::new(self.boundary, self.group.ranks(), self.group.rank())
    }

    /// What chooses its algorithms.
    pub fn selector(&self) -> &Arc<Selector> {
        &self.selector
    }

    /// This rank's, if it has a topology.
    pub fn neighbors(&self) -> Option<&Arc<Neighbors>> {
        self.neighbors.as_ref()
    }

    /// `None` if the group is on one node.
    pub fn nodes(&self) -> Option<&Arc<Nodes>> {
        self.nodes.as_ref()
    }

    /// Which ranks of a node lie close together, if that is known.
    pub fn groups(&self) -> Option<&Arc<Groups>> {
        self.groups.as_ref()
    }

    /// How many programs it has bound.
    pub fn binds(&self) -> usize {
        self.kept.binds.load(Relaxed)
    }

    /// What checking a call needs of its shape, which leaves out the nodes. It is not for an
    /// inter-communicator, so that no other call has to ask whether it is on one.
    #[inline(always)]
    pub fn shape(&self, collective: Collective, root: usize) -> impl Deref<Target = Shape> {
        self.shape_of_kind(false, collective, root)
    }

    /// The same with the boundary, if this is an inter-communicator.
    pub fn full_shape(&self, collective: Collective, root: usize) -> Shape {
        self.shape_of_kind(true, collective, root).clone()
    }

    /// Either of those, for code that is compiled once for each kind of communicator.
    #[inline(always)]
    pub fn shape_of_kind(
        &self,
        is_inter: bool,
        collective: Collective,
        root: usize,
    ) -> impl Deref<Target = Shape> {
        // SAFETY: this copy is never dropped, and cannot outlive the borrow of `self`.
        let copy = || unsafe { std::ptr::read(&self.neighbors) };
        let neighbors = if collective.has_neighbors() { copy() } else { None };
        let (ranks, rank) = (self.group.ranks(), self.group.rank());
        ManuallyDrop::new(Shape {
            collective,
            ranks,
            rank,
            root,
            neighbors,
            nodes: None,
            groups: None,
            stage: Stage::Only,
            boundary: if is_inter { self.boundary } else { 0 },
        })
    }

    /// The opaque algorithm that the rules give a usual call on `bytes` to, if they do.
    pub fn usual_opaque_choice(&self, collective: Collective, bytes: usize) -> Option<Choice> {
        let facts = Facts { may_hand_over: true, ..self.usual_facts(collective, bytes) };
        self.selector.choose(&facts).ok().filter(Choice::is_opaque)
    }

    /// Those of a call on `bytes`, with rank 0 as its root and an operator that commutes.
    pub fn usual_facts(&self, collective: Collective, bytes: usize) -> Facts {
        let bytes = if Facts::has_bytes(collective) { bytes } else { 0 };
        let facts =
            Facts { cores: self.cores, ..Facts::new(collective, self.group.ranks(), bytes) };
        facts.on(self.nodes.as_deref())
    }

    fn facts(&self, description: &Description) -> Facts {
        let Description { collective, shared_bytes, operator, root, .. } = *description;
        Facts {
            bytes: shared_bytes,
            commutes: operator.commutes(),
            is_sum_of_halves: operator.builtin().is_some_and(Builtin::adds)
                && matches!(description.basic, Some(Basic::F16 | Basic::Bf16)),
            is_exact: Facts::is_exact(operator.builtin(), description.basic),
            root: root as usize,
            ..self.usual_facts(collective, 0)
        }
    }

    /// The algorithm for a call, which may be opaque, unless none can run it.
    #[inline]
    fn choice(&self, description: &Description) -> Option<Choice> {
        *self.kept.choices.get(description).unwrap_or_else(|| {
            let facts = Facts { may_hand_over: true, ..self.facts(description) };
            let (sizes, choice) = (self.selector.sizes_like(&facts), self.selector.choose(&facts));
            self.kept.choices.insert(description, sizes, choice.ok())
        })
    }

    /// The number of the opaque algorithm that the rules give a call to, if they do.
    #[inline(always)]
    pub fn opaque_algorithm(&self, description: &Description) -> Option<u32> {
        let choice = self.may_hand_over.then(|| self.choice(description))?;
        choice.filter(Choice::is_opaque).map(|it| it.id())
    }

    /// Whether a gatherv or scatterv that rondel runs has its sizes passed on before its data.
    pub(crate) fn relays(&self, description: &Description) -> bool {
        if self.boundary != 0 {
            return false;
        }
        let runnable = || self.selector.choose(&self.facts(description)).ok();
        let choice = self.choice(description).filter(|it| !it.is_opaque()).or_else(runnable);
        choice.is_some_and(|it| it.algorithm().is_chain)
    }

    /// Whether the algorithm for a call is a user's.
    pub(crate) fn leaves_to_user(&self, description: &Description) -> bool {
        self.choice(description).is_none_or(|it| it.is_opaque() || it.digest().is_some())
    }

    /// The program for a stage that sends input block `i` to the destination `i` of `edges`, and fills
    /// output block `i` from the source `i`.
    pub(crate) fn direct_program(
        &self,
        description: &Description,
        edges: [&[usize]; 2],
    ) -> Result<Arc<Program>, Cause> {
        self.kept.direct.get(&self.group, description, edges)
    }

    /// Makes `program` that of all calls with the signature of `description`, unless they have one.
    pub(crate) fn keep(&self, description: &Description, program: Arc<Program>) {
        if self.known_program(description).is_none() {
            self.kept.programs.insert(description, 0..=usize::MAX, program);
        }
    }

    /// The program for a call, if an earlier one has had it bound.
    #[inline(always)]
    pub fn known_program(&self, description: &Description) -> Option<&Arc<Program>> {
        self.kept.programs.get(description)
    }

    /// The program for a call. It never unwinds: a user's algorithm may panic on more ranks than it was
    /// proved on, and so may a log subscriber.
    #[inline(never)]
    pub fn program(&self, description: &Description) -> Result<&Arc<Program>, Cause> {
        self.known_program(description).map(Ok).unwrap_or_else(|| {
            let bound = in_call_unlocked(|| self.bind(description));
            bound.map_err(|panic| unplanned(format_args!("the algorithm panicked: {panic}")))?
        })
    }

    fn bind(&self, description: &Description) -> Result<&Arc<Program>, Cause> {
        if self.boundary != 0 && description.root == UNKNOWN_ROOT {
            let program = Arc::new(direct::idle(&self.group, description)?);
            return Ok(self.kept.programs.insert(description, 0..=usize::MAX, program));
        }
        let (choice, sizes) = match description.pair {
            Some(pair) => (Err(pair.is_sender), 0..=usize::MAX),
            None => self.choose(&self.facts(description)).map(|it| (Ok(it.0), it.1))?,
        };
        let (plan, algorithm) = (self.plan(choice, description)?, choice.map_or(0, |it| it.id()));
        let program = Program::bind(&plan, algorithm, &self.group, description, sizes.clone());
        self.kept.binds.fetch_add(1, Relaxed);
        Ok(self.kept.programs.insert(description, sizes, Arc::new(program.map_err(|it| *it)?)))
    }

    /// The algorithm for a call, and the sizes that get the same.
    fn choose(&self, facts: &Facts) -> Result<(Choice, RangeInclusive<usize>), Cause> {
        let (selector, boundary) = (&self.selector, self.boundary);
        let chosen = match boundary {
            0 => selector.decide(facts).map(|it| (it.0, selector.sizes_like(facts), Some(it.1))),
            _ => (selector.choose_between_groups(facts, boundary)).map(|it| (it.0, it.1, None)),
        };
        let (choice, sizes, reason) = chosen.map_err(unplanned)?;
        tracing::debug!(
            target: "rondel::planner",
            collective = %facts.collective,
            rank = self.group.rank(),
            ranks = facts.ranks,
            nodes = facts.nodes,
            bytes = facts.bytes,
            algorithm = %choice,
            rule = reason.map(tracing::field::display),
            "chose an algorithm"
        );
        Ok((choice, sizes))
    }

    fn plan(
        &self,
        choice: Result<Choice, bool>,
        description: &Description,
    ) -> Result<Arc<Plan>, Cause> {
        let Description { collective, root, placement, staged, .. } = *description;
        let stage = match (collective, description.stage) {
            (Collective::Gatherv | Collective::Scatterv, SIZES_STAGE) => Stage::Sizes,
            (Collective::Gatherv | Collective::Scatterv, DATA_STAGE) => Stage::Data,
            _ => Stage::Only,
        };
        let plans = || self.kept.plans.lock().unwrap_or_else(PoisonError::into_inner);
        // Following them would put the operands out of order, or round at each level.
        let facts = self.facts(description);
        let groups = self
            .groups
            .clone()
            .filter(|it| (facts.commutes || !it.is_interleaved()) && !facts.wants_one_rounding());
        let groups = groups.filter(|_| choice.is_ok_and(|it| it.algorithm().follows_groups));
        let key = (choice, stage, root, placement, staged, groups.is_some());
        if let Some(plan) = plans().get(&key) {
            return Ok(plan.clone());
        }
        let schedule = match choice {
            Ok(choice) => {
                let shape = Shape {
                    nodes: self.nodes.clone(),
                    groups,
                    stage,
                    ..self.full_shape(collective, root as usize)
                };
                choice.prove_call(&shape).map_err(unplanned)?;
                let schedule = choice.schedule(shape);
                self.dumps.iter().for_each(|(to, id)| dumps::write(to, *id, choice, &schedule));
                schedule
            }
            Err(true) => Builder::build(Shape::new(collective, 2, 0), |s| s.send(1, s.output())),
            Err(false) => {
                Builder::build(Shape::new(collective, 2, 1), |s| _ = s.recv(0, s.output()))
            }
        };
        let plan = Arc::new(compile_staged(&schedule, placement, staged).map_err(unplanned)?);
        plans().insert(key, plan.clone());
        Ok(plan)
    }
}
