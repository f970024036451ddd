//! New communicators from old: copies, parts, grids and graphs.
//!
//! Every rank of the old one makes the call, in the same order as its collectives. Each takes the new
//! identity first, so that a call that fails leaves all ranks counting alike. The last collective of a call
//! ends in an agreement, so it succeeds on all survivors or on none.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use rondel_algorithms::Selector;
use rondel_progress::{
    Ballot, Cause, Channel, Compound, Context, Description, Group, Operands, derived_id,
};
use rondel_schedule::{Grid, Neighbors};

use crate::buffers::kinds::sealed::Buffers as _;
use crate::calls::describe::describe;
use crate::{Collective, Comm, Error, ErrorKind, Result};

impl Comm {
    pub(crate) fn child(
        &self,
        id: u64,
        group: Group,
        neighbors: Option<Arc<Neighbors>>,
        grid: Option<Grid>,
    ) -> Self {
        let (selector, seating) = (self.context().selector().clone(), &self.job.seating);
        Self::new(self.job.clone(), Context::new(group, selector, neighbors, seating), id, grid)
    }

    pub(crate) fn child_on_grid(&self, id: u64, group: Group, grid: Grid) -> Self {
        let neighbors = Arc::new(grid.neighbors(group.rank()));
        self.child(id, group, Some(neighbors), Some(grid))
    }

    /// Refuses the collective that the other ranks are about to make.
    fn refuse(&self, cause: String) -> Error {
        Error::of_call(self.channel.refuse(Compound::Derive.kind(), Cause::Invalid(cause)))
    }

    /// Gives every rank the words of all, or fails on every rank that survives.
    pub(crate) fn confer<const N: usize>(&self, own: [u64; N]) -> Result<Vec<[u64; N]>> {
        let mut all = vec![own; self.ranks()];
        self.move_and_agree(Collective::Allgather, all.as_flattened_mut()).map(|()| all)
    }

    /// Makes a collective in place, which then ends in an agreement.
    fn move_and_agree(&self, collective: Collective, mut words: &mut [u64]) -> Result<()> {
        let moving = describe(&self.context().shape(collective, 0), &words, None);
        let moving = moving.unwrap_or_else(|_| unreachable!("each rank has a block"));
        let (description, mut ballot) =
            (Description { compound: Some(Compound::Derive), ..moving }, Ballot::default());
        let (start, [input, output]) =
            (self.channel.prepare(&description).map_err(Error::of_call)?, words.memory());
        // SAFETY: these are the words that were described. They and the ballot stay until it has ended.
        unsafe { self.job.engine.run(&start, Operands { input, output, ..ballot.locate() }) }
            .map_err(Error::of_call)
    }

    fn disagreement(&self, call: &str, cause: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Disagreement, format_args!("rank {}, {call}: {cause}", self.rank()))
    }

    /// Fails on every rank unless all give the same `what`.
    pub(crate) fn agree_on(
        &self,
        call: &str,
        what: &str,
        value: impl Hash + std::fmt::Debug,
    ) -> Result<()> {
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(&value);
        if self.confer([digest])?.iter().any(|&it| it != [digest]) {
            return Err(self
                .disagreement(call, format_args!("ranks disagree on {what}; here, {value:?}"))
                .about(0..self.ranks()));
        }
        Ok(())
    }

    /// The same ranks and topology, with calls that are independent of this communicator's. It sends
    /// nothing, and does not wait for the other ranks.
    pub fn dup(&self) -> Result<Self> {
        self.job.check_process()?;
        let (id, context) = (self.channel.next_id(), self.context());
        // Dumps are named after their communicator, which has to build its own schedules for that.
        Ok(match self.job.dump_folder {
            Some(_) => self.with_selector(id, context.selector().clone()),
            None => self.with_channel(Channel::open(&self.job.engine, context.clone(), id)),
        })
    }

    /// Like [`dup`](Self::dup), but its calls and those of communicators made from it use these
    /// algorithms, written as in `allreduce=ring,scan=doubling`. Every rank gives the same.
    pub fn dup_with_algorithms(&self, forced: &str) -> Result<Self> {
        self.job.check_process()?;
        let id = self.channel.next_id();
        let selector = self.context().selector().forcing(forced);
        Ok(self.with_selector(id, selector.map_err(Error::of_algorithm)?))
    }

    pub(crate) fn with_selector(&self, id: u64, selector: impl Into<Arc<Selector>>) -> Self {
        Self::new(
            self.job.clone(),
            self.context().with_selector(selector.into()),
            id,
            self.grid.clone(),
        )
    }

    /// The ranks that give the same `color`, ordered by `key` and then by their rank here.
    pub fn split(&self, color: usize, key: usize) -> Result<Self> {
        self.split_by(color as u64, key as u64)
    }

    /// The ranks on this rank's node, in their order here.
    pub fn split_by_node(&self) -> Result<Self> {
        let own = self.group().member(self.rank()).expect("a rank is in its own group");
        self.split_by(self.job.seating.nodes().map_or(0, |nodes| nodes[own].into()), 0)
    }

    fn split_by(&self, color: u64, key: u64) -> Result<Self> {
        let id = derived_id(self.channel.next_id(), color);
        let all = self.confer([color, key])?;
        let mut members: Vec<usize> =
            (0..self.ranks()).filter(|&rank| all[rank][0] == color).collect();
        members.sort_by_key(|&rank| all[rank][1]);
        Ok(self.child(id, self.subgroup(&members), None, None))
    }

    /// A communicator of these `ranks`, in this order. They alone make the call, and all give the same
    /// list. It sends nothing, so it works even if this communicator is revoked or its other ranks have died.
    #[doc(alias = "create_group")]
    pub fn among(&self, ranks: &[usize]) -> Result<Self> {
        let (rank, mut sorted) = (self.rank(), ranks.to_vec());
        sorted.sort_unstable();
        let twice = sorted.windows(2).find(|it| it[0] == it[1]);
        let cause = match (sorted.last(), twice) {
            (Some(&last), _) if last >= self.ranks() => {
                format!("there is no rank {last} among {}", self.ranks())
            }
            (_, Some(twice)) => format!("rank {} is listed twice", twice[0]),
            _ if !ranks.contains(&rank) => {
                "only the ranks in the list may make the call".to_owned()
            }
            _ => {
                let id = self.channel.id_among(ranks).map_err(Error::of_call)?;
                return Ok(self.child(id, self.subgroup(ranks), None, None));
            }
        };
        Err(Error::new(ErrorKind::Argument, format_args!("rank {rank}, among: {cause}"))
            .about([rank]))
    }

    /// The group of `members`, which are ranks of this communicator and include this one.
    pub(crate) fn subgroup(&self, members: &[usize]) -> Group {
        let rank = members.iter().position(|&member| member == self.rank());
        let members = members.iter().filter_map(|&member| self.group().member(member));
        Group::new(rank.expect("a rank is in its own part"), members)
    }

    /// The same ranks on a Cartesian grid, in row-major order. The product of `dims` is the number
    /// of ranks; [`Grid::balanced`] suggests some.
    ///
    /// A rank's neighbours are, for each dimension, the one below and then the one above.
    pub fn cartesian(&self, dims: &[usize], periodic: &[bool]) -> Result<Self> {
        let id = self.channel.next_id();
        let grid = Grid::new(dims, periodic).map_err(|cause| cause.to_string()).and_then(|grid| {
            if grid.ranks() != self.ranks() {
                return Err(format!(
                    "a grid of {dims:?} has {} ranks, not {}",
                    grid.ranks(),
                    self.ranks()
                ));
            }
            Ok(grid)
        });
        let grid = grid.map_err(|cause| self.refuse(format!("cartesian: {cause}")))?;
        self.agree_on("cartesian", "the grid", (dims, periodic))?;
        Ok(self.child_on_grid(id, self.group().clone(), grid))
    }

    /// The slice of this grid through this rank that has the dimensions marked in `keep`, such as
    /// its row or its column.
    pub fn subgrid(&self, keep: &[bool]) -> Result<Self> {
        let id = self.channel.next_id();
        let Some(grid) = self.grid.as_ref().filter(|grid| grid.dims().len() == keep.len()) else {
            let cause = format!("subgrid: this is no grid of {} dimensions", keep.len());
            return Err(self.refuse(cause));
        };
        self.agree_on("subgrid", "the dimensions to keep", keep)?;
        let own = grid.coordinates(self.rank());
        let is_member = |&rank: &usize| {
            grid.coordinates(rank)
                .iter()
                .zip(&own)
                .zip(keep)
                .all(|((its, own), &keep)| keep || its == own)
        };
        let members: Vec<usize> = (0..self.ranks()).filter(is_member).collect();
        let kept = (0..keep.len()).filter(|&dimension| keep[dimension]);
        let (dims, periodic): (Vec<_>, Vec<_>) =
            kept.map(|it| (grid.dims()[it], grid.periodic()[it])).unzip();
        let slice = Grid::new(&dims, &periodic).expect("a slice of a grid is a grid");
        Ok(self.child_on_grid(derived_id(id, members[0] as u64), self.subgroup(&members), slice))
    }

    /// The same ranks on a directed graph, in which each names its own edges: the ranks that it
    /// receives from and sends to, in the order of their blocks. Both ends must name each edge.
    pub fn graph(&self, sources: &[usize], destinations: &[usize]) -> Result<Self> {
        self.graph_as(self.channel.next_id(), sources, destinations)
    }

    fn graph_as(&self, id: u64, sources: &[usize], destinations: &[usize]) -> Result<Self> {
        self.check_ranks(sources.iter().chain(destinations))?;
        let (declared, mut announced) = (self.tally(sources), self.tally(destinations));
        self.move_and_agree(Collective::Alltoall, &mut announced)?;
        let odd = (0..self.ranks()).find(|&from| declared[from] != announced[from]);
        let odd = self.confer([odd.map_or(0, |from| from as u64 + 1)])?;
        let odd = odd.iter().zip(0..).filter_map(|(it, to)| Some((it[0].checked_sub(1)?, to)));
        if let Some((from, to)) = odd.map(|(from, to)| (from as usize, to)).max() {
            let cause = format!("ranks {from} and {to} disagree on the edges from {from} to {to}");
            return Err(self.disagreement("graph", cause).about([from, to]));
        }
        let listed = |ranks: &[usize]| ranks.iter().copied().map(Some).collect();
        let edges = Neighbors::in_graph(listed(sources), listed(destinations));
        Ok(self.child(id, self.group().clone(), Some(Arc::new(edges)), None))
    }

    /// Like [`graph`](Self::graph), but any rank may name any edges `[from, to]`. A rank's neighbours
    /// are in the order of the ranks that named them.
    pub fn graph_of_edges(&self, edges: &[[usize; 2]]) -> Result<Self> {
        let id = self.channel.next_id();
        self.check_ranks(edges.iter().flatten())?;
        // Each edge goes to both of its ends, once for each role.
        let mut notes = vec![Vec::new(); self.ranks()];
        for &[from, to] in edges {
            notes[to].push([0, from]);
            notes[from].push([1, to]);
        }
        let heard = self.exchange(notes)?.concat();
        let in_role = |role| {
            heard.iter().filter(|note| note[0] == role).map(|note| note[1]).collect::<Vec<_>>()
        };
        self.graph_as(id, &in_role(0), &in_role(1))
    }

    fn check_ranks<'a>(&self, mut named: impl Iterator<Item = &'a usize>) -> Result<()> {
        named.find(|&&rank| rank >= self.ranks()).map_or(Ok(()), |rank| {
            let cause = format!("graph: there is no rank {rank} among {}", self.ranks());
            Err(self.refuse(cause))
        })
    }

    /// How often each rank is named.
    fn tally(&self, named: &[usize]) -> Vec<u64> {
        let mut counts = vec![0; self.ranks()];
        named.iter().for_each(|&rank| counts[rank] += 1);
        counts
    }

    /// The geometry of a communicator from [`cartesian`](Self::cartesian) or
    /// [`subgrid`](Self::subgrid).
    pub fn grid(&self) -> Option<&Grid> {
        self.grid.as_ref()
    }

    /// Who fills each output block of a neighbor call. `None` is past the edge of a grid.
    pub fn sources(&self) -> &[Option<usize>] {
        self.context().neighbors().map_or(&[], |edges| &edges.sources)
    }

    /// Who gets each input block of a neighbor call. `None` is past the edge of a grid.
    pub fn destinations(&self) -> &[Option<usize>] {
        self.context().neighbors().map_or(&[], |edges| &edges.destinations)
    }
}
