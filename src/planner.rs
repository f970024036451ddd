//! From a call's description to its plan: choose, build, compile, and keep the result.

use std::sync::{Arc, Mutex, PoisonError};

use rondel_algorithms::{Choice, Facts, SelectError, Selector};
use rondel_progress::{Chosen, Description, Fault, Group, Pair, contain};
use rondel_schedule::{
    Builder, Collective, Neighbors, Nodes, Placement, PlanCache, Schedule, Shape, Stage, Staged,
    compile_staged,
};

use crate::recorder::Recorder;

/// What a point-to-point call is to the engine: an exchange with one neighbour, in one direction.
pub(crate) const POINT_TO_POINT: Collective = Collective::NeighborAlltoall;

/// [`Description::stage`] for the two plans of a [relayed](crate::relay) call.
pub(crate) const SIZES_STAGE: u8 = 1;
pub(crate) const DATA_STAGE: u8 = 2;

/// The algorithm, its stage, the root, the placement, and what is on a device.
type PlanKey = (Option<Choice>, Stage, u32, Placement, Staged);

/// Plans the calls of one communicator, or of one end of a point-to-point stream.
pub struct Planner {
    pub(crate) group: Group,
    pub(crate) selector: Arc<Selector>,
    pub(crate) neighbors: Option<Arc<Neighbors>>,
    /// `None` if the group is on one node.
    pub(crate) nodes: Option<Arc<Nodes>>,
    pub(crate) recorder: Option<Recorder>,
    /// Whether the selector names an opaque algorithm.
    may_hand_over: bool,
    plans: Mutex<PlanCache<PlanKey>>,
}

fn unplanned(cause: impl ToString) -> Fault {
    Fault::Unplanned(cause.to_string())
}

impl Planner {
    /// `job_nodes` is the node of each rank of the job, unless all are on one.
    pub(crate) fn new(
        group: Group,
        selector: Arc<Selector>,
        neighbors: Option<Arc<Neighbors>>,
        job_nodes: Option<&[u32]>,
    ) -> Self {
        let members = (0..group.ranks()).filter_map(|rank| group.member(rank));
        let nodes = job_nodes.and_then(|nodes| Nodes::of(members.map(|member| nodes[member])));
        Self {
            group,
            may_hand_over: selector.names_opaque(),
            selector,
            neighbors,
            nodes,
            recorder: None,
            plans: Mutex::new(PlanCache::new()),
        }
    }

    /// The same communicator's, under other rules.
    pub(crate) fn with_selector(&self, selector: Selector) -> Self {
        let (nodes, recorder) = (self.nodes.clone(), self.recorder.clone());
        let (group, neighbors) = (self.group.clone(), self.neighbors.clone());
        Self { nodes, recorder, ..Self::new(group, Arc::new(selector), neighbors, None) }
    }

    pub(crate) fn for_pair(&self, pair: Pair) -> Self {
        let mut edges = Neighbors::default();
        (if pair.is_sender { &mut edges.destinations } else { &mut edges.sources })
            .push(Some(pair.peer));
        Self::new(self.group.with_pair(pair), self.selector.clone(), Some(Arc::new(edges)), None)
    }

    /// What checking a call needs of its shape, which leaves out the nodes.
    #[inline(always)]
    pub(crate) fn shape(&self, collective: Collective, root: usize) -> Shape {
        let neighbors = if collective.has_neighbors() { self.neighbors.clone() } else { None };
        Shape { root, neighbors, ..Shape::new(collective, self.group.ranks(), self.group.rank()) }
    }

    /// Those of a call on `bytes`, with rank 0 as its root and an operator that commutes.
    pub(crate) fn usual_facts(&self, collective: Collective, bytes: usize) -> Facts {
        let bytes = if Facts::has_bytes(collective) { bytes } else { 0 };
        Facts::new(collective, self.group.ranks(), bytes).on(self.nodes.as_deref())
    }

    #[inline]
    fn facts(&self, description: &Description) -> Facts {
        let Description { collective, shared_bytes, operator, root, .. } = *description;
        let facts = Facts::new(collective, self.group.ranks(), shared_bytes);
        Facts {
            commutes: operator.commutes(),
            root: root as usize,
            ..facts.on(self.nodes.as_deref())
        }
    }

    #[inline]
    pub(crate) fn choose(&self, description: &Description) -> Result<Choice, SelectError> {
        self.selector.choose(&self.facts(description))
    }

    pub(crate) fn opaque_choice(&self, facts: Facts) -> Option<Choice> {
        let facts = Facts { may_hand_over: true, ..facts };
        self.selector.choose(&facts).ok().filter(Choice::is_opaque)
    }

    #[inline]
    pub(crate) fn opaque_algorithm(&self, description: &Description) -> Option<u32> {
        Some(self.may_hand_over.then(|| self.opaque_choice(self.facts(description)))??.id())
    }

    fn choose_and_log(&self, description: &Description) -> Result<Choice, SelectError> {
        let facts = self.facts(description);
        let (choice, reason) = self.selector.decide(&facts)?;
        tracing::debug!(
            collective = %facts.collective,
            rank = self.group.rank(),
            ranks = facts.ranks,
            nodes = facts.nodes,
            bytes = facts.bytes,
            algorithm = %choice,
            rule = %reason,
            "chose an algorithm"
        );
        Ok(choice)
    }

    /// It never unwinds. A user's algorithm may panic on more ranks than it was proved on, and so may
    /// a log subscriber.
    pub(crate) fn plan(&self, description: &Description) -> Result<Chosen, Fault> {
        contain(|| self.choose_and_compile(description)).unwrap_or_else(|fault| match fault {
            Fault::OperatorPanicked(message) => {
                Err(unplanned(format_args!("the algorithm panicked: {message}")))
            }
            other => Err(other),
        })
    }

    fn choose_and_compile(&self, description: &Description) -> Result<Chosen, Fault> {
        let Description { collective, root, placement, staged, .. } = *description;
        let choice = match self.group.pair() {
            None => Some(self.choose_and_log(description).map_err(unplanned)?),
            Some(_) => None,
        };
        let stage = match (collective, description.stage) {
            (Collective::Gatherv | Collective::Scatterv, SIZES_STAGE) => Stage::Sizes,
            (Collective::Gatherv | Collective::Scatterv, DATA_STAGE) => Stage::Data,
            _ => Stage::Only,
        };
        let mut plans = self.plans.lock().unwrap_or_else(PoisonError::into_inner);
        let plan =
            plans.get_or_try_insert_with(&(choice, stage, root, placement, staged), || {
                let shape = Shape {
                    nodes: self.nodes.clone(),
                    stage,
                    ..self.shape(collective, root as usize)
                };
                choice.map_or(Ok(()), |it| it.prove_call(&shape)).map_err(unplanned)?;
                let schedule = self.schedule(choice, shape);
                if let Some((recorder, choice)) = self.recorder.as_ref().zip(choice) {
                    recorder.record(choice, &schedule);
                }
                compile_staged(&schedule, placement, staged).map_err(unplanned)
            })?;
        Ok(Chosen { plan: plan.clone(), algorithm: choice.map_or(0, |choice| choice.id()) })
    }

    fn schedule(&self, choice: Option<Choice>, shape: Shape) -> Schedule {
        match (choice, self.group.pair()) {
            (Some(choice), _) => choice.schedule(shape),
            (None, pair) => Builder::build(shape, |s| match pair {
                Some(Pair { peer, is_sender: true, .. }) => s.send(peer, s.input()),
                Some(Pair { peer, .. }) => _ = s.recv(peer, s.output()),
                None => {}
            }),
        }
    }
}

pub(crate) fn algorithm_name(collective: Collective, id: u32) -> String {
    Choice::from_id(collective, id).map_or_else(|| format!("number {id}"), |it| it.to_string())
}
