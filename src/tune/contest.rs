//! Setting contests up: which ranks meet, which candidates differ there, and at which sizes.

use std::sync::Arc;

use rondel_algorithms::{Choice, Cores, Facts, Selector};
use rondel_inspect::tuning::{Case, Contest};
use rondel_schedule::{Nodes, Schedule};

use super::Tuner;
use super::trial;
use crate::{Collective, Comm, Grid, Max, Result};

/// Sizes at which a block for every rank would take more than this are left out, unless the user
/// asks for a single block that is as large.
const BUFFER_BYTES: usize = 64 << 20;

/// Some ranks of the communicator that is tuned.
pub(super) struct Part {
    pub members: Vec<usize>,
    nodes: Option<Arc<Nodes>>,
    /// A periodic ring of them, if this rank is one.
    pub comm: Option<Comm>,
}

/// 2, 3, 4, 6, 8, 12, … and all ranks, filling node after node. On several nodes, also the whole
/// first node, and as many ranks with a node each.
fn member_lists(ranks: usize, nodes: Option<&Nodes>) -> Vec<Vec<usize>> {
    let counts = |most: usize| {
        let steps = (0..usize::BITS - 2).flat_map(|bits| [2 << bits, 3 << bits]);
        steps.take_while(move |&count| count < most).chain([most])
    };
    let first = |count| (0..count).map(|at| nodes.map_or(at, |it| it.rank_at(at))).collect();
    let mut lists: Vec<Vec<usize>> = counts(ranks).map(first).collect();
    if let Some(nodes) = nodes {
        let leader = |node| nodes.rank_at(nodes.positions(node..node + 1).start);
        lists.push(nodes.members(0).collect());
        lists.extend(counts(nodes.count()).map(|count| (0..count).map(leader).collect()));
    }
    lists.retain(|members| members.len() > 1);
    lists.iter_mut().for_each(|members| members.sort_unstable());
    // Rules tell communicators apart by these two numbers alone.
    let key = |members: &Vec<usize>| {
        (nodes_of(members, nodes).map_or(1, |nodes| nodes.count()), members.len())
    };
    lists.sort_by_cached_key(key);
    lists.dedup_by_key(|members| key(members));
    lists
}

fn nodes_of(members: &[usize], all: Option<&Nodes>) -> Option<Arc<Nodes>> {
    all.and_then(|all| Nodes::of(members.iter().map(|&rank| all.node_of(rank))))
}

impl Part {
    pub fn all_of(referee: &Comm) -> Vec<Self> {
        let nodes = referee.context().nodes().map(|it| &**it);
        let part = |members: Vec<usize>| {
            let id = referee.channel.next_id();
            let ring = Grid::new(&[members.len()], &[true]).expect("some ranks make a ring");
            let comm = (members.contains(&referee.rank()))
                .then(|| referee.child_on_grid(id, referee.subgroup(&members), ring));
            Self { nodes: nodes_of(&members, nodes), members, comm }
        };
        member_lists(referee.ranks(), nodes).into_iter().map(part).collect()
    }

    /// This rank's schedules under `choice`, with no empty rounds.
    fn schedules(&self, choice: Choice) -> Vec<Schedule> {
        let Some(comm) = self.comm.as_ref().filter(|_| !choice.is_opaque()) else {
            return Vec::new();
        };
        let schedule = |&stage| {
            let it = choice.sample_on(
                (self.nodes.as_ref(), comm.context().groups()),
                stage,
                comm.ranks(),
                comm.rank(),
                0,
            );
            it.compacted()
        };
        choice.stages(self.nodes.as_deref()).iter().map(schedule).collect()
    }
}

/// The text that forces `choice`.
pub(super) fn forcing(choice: Choice) -> String {
    format!("{}={choice}", choice.collective())
}

/// What the contests of a run have in common.
pub(super) struct Organizer<'a> {
    pub tuner: &'a Tuner,
    /// All ranks, under the default rules.
    pub referee: &'a Comm,
    pub in_force: &'a Selector,
    /// Their names.
    pub rivals: &'a [String],
}

impl Organizer<'_> {
    /// `None` if there is nothing to choose between. All ranks call it, and get the same.
    pub fn contest(&self, collective: Collective, part: &Part) -> Result<Option<Contest>> {
        let (defaults, ranks) = (&self.referee.context().selector(), part.members.len());
        let cores = self.cores_of(part)?;
        let facts = |bytes| {
            let bytes = if Facts::has_bytes(collective) { bytes } else { 0 };
            let facts =
                Facts { cores, ..Facts::new(collective, ranks, bytes) }.on(part.nodes.as_deref());
            Facts { may_hand_over: !self.rivals.is_empty(), ..facts }
        };
        let case = |bytes| {
            let default = defaults.choose(&facts(bytes)).ok()?;
            let in_force = self.in_force.choose(&facts(bytes)).ok();
            Some(Case { bytes, default, in_force, rounds: Vec::new() })
        };
        let cases: Vec<_> = self.sizes(collective, ranks).into_iter().filter_map(case).collect();

        // Rules may give a parameter a value that is not among the usual ones.
        let chosen = cases.iter().flat_map(|case| [Some(case.default), case.in_force]).flatten();
        let usual = Choice::all().filter(|choice| choice.collective() == collective);
        let rivals = self.rivals.iter().filter_map(|name| Choice::parse(collective, name).ok());
        let mut choices = Vec::new();
        for choice in usual.chain(rivals.filter(Choice::is_opaque)).chain(chosen) {
            let can_run = !choice.is_opaque()
                || self.rivals.iter().any(|rival| rival == choice.algorithm().name);
            let applies =
                || defaults.forcing(&forcing(choice)).is_ok_and(|it| it.choose(&facts(0)).is_ok());
            if can_run && !choices.contains(&choice) && applies() {
                choices.push(choice);
            }
        }
        // Of those that are alike, a rule should name one that needs little of a call.
        choices.sort_by_key(|choice| {
            let needs = choice.algorithm().requirements;
            (needs.commutative, needs.even_ranks, choice.algorithm().is_two_level)
        });

        let candidates = self.group_alike(&choices, part)?;
        let is_open = candidates.len() > 1 && !cases.is_empty();
        Ok(is_open.then(|| Contest { collective, ranks, nodes: facts(0).nodes, candidates, cases }))
    }

    /// Only its members know, so they tell the others.
    fn cores_of(&self, part: &Part) -> Result<Option<Cores>> {
        let all = [None, Some(Cores::Own), Some(Cores::Shared)];
        let own = part
            .comm
            .as_ref()
            .and_then(|it| it.context().usual_facts(Collective::Barrier, 0).cores);
        let mut place = [all.iter().position(|&it| it == own).unwrap_or(0) as u64];
        self.referee.allreduce(&mut place[..], Max)?;
        Ok(all[place[0] as usize])
    }

    /// The tuner's sizes, rounded down to whole doubles in each block.
    fn sizes(&self, collective: Collective, ranks: usize) -> Vec<usize> {
        if collective == Collective::Barrier {
            return vec![0];
        }
        let unit = size_of::<f64>() * trial::blocks_in_size(collective, ranks);
        let blocks = trial::blocks(collective, ranks).into_iter().fold(0, usize::max);
        let most = BUFFER_BYTES.max(*self.tuner.bytes.end()) / size_of::<f64>() / blocks;
        let counts = self.tuner.sizes().into_iter().map(|bytes| bytes / unit);
        let mut sizes: Vec<_> =
            counts.filter(|count| (1..=most).contains(count)).map(|count| count * unit).collect();
        sizes.dedup();
        sizes
    }

    /// Puts together the choices whose schedules are equal on every member.
    fn group_alike(&self, choices: &[Choice], part: &Part) -> Result<Vec<Vec<Choice>>> {
        let schedules: Vec<_> = choices.iter().map(|&choice| part.schedules(choice)).collect();
        let pairs = schedules.iter().flat_map(|a| schedules.iter().map(move |b| u8::from(a != b)));
        let mut differ: Vec<u8> = pairs.collect();
        self.referee.allreduce(&mut differ, Max)?;
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for it in 0..choices.len() {
            let is_alike = |other: usize| {
                differ[it * choices.len() + other] == 0
                    && !choices[it].is_opaque()
                    && !choices[other].is_opaque()
            };
            match groups.iter_mut().find(|group| is_alike(group[0])) {
                Some(group) => group.push(it),
                None => groups.push(vec![it]),
            }
        }
        Ok(groups.iter().map(|group| group.iter().map(|&it| choices[it]).collect()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_fill_nodes_in_turn_and_also_span_them() {
        let sizes: Vec<_> = member_lists(13, None).iter().map(Vec::len).collect();
        assert_eq!(sizes, [2, 3, 4, 6, 8, 12, 13]);
        let nodes = Nodes::of([0, 1, 0, 1]);
        let expected = [&[0, 2][..], &[0, 1], &[0, 1, 2], &[0, 1, 2, 3]];
        assert_eq!(member_lists(4, nodes.as_deref()), expected);
        assert!(member_lists(1, None).is_empty());
    }
}
