//! Folds: the reduces of each become one op, in the place of the last.

use rondel_schedule::{Edge, Plan, Region, Step, Wait};

use crate::kernels::FoldKernel;

/// The other end of an edge between ops.
#[derive(Clone, Copy, Debug)]
pub struct Neighbor {
    pub op: u32,
    pub chain: u32,
    pub wait: Wait,
    /// In a join: an op of more bytes than this wakes it on finishing, though it waits for others too.
    pub wakes_above: i32,
    /// The program's window with this number, if the two stream but not byte for byte.
    pub window: u32,
}

/// An input of a fold.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    pub port: u32,
    /// The recv that brings it, if its pieces may be reduced where they arrive.
    pub recv: u32,
    /// Whether it stands to the left of the terms before it.
    pub is_left: bool,
    /// The port that gets the result up to this term, if one does.
    pub result: Option<u32>,
}

#[derive(Debug)]
pub struct Fold {
    pub terms: Box<[Term]>,
    /// The predecessors that are not the recvs of its terms.
    pub others: Box<[Neighbor]>,
    /// That of the call's operator and type, if they have one.
    pub kernel: Option<FoldKernel>,
}

/// The edges of a plan in which each fold is its last step.
pub struct Contracted {
    /// For each step, the one that stands for it.
    pub stand_ins: Vec<usize>,
    pub predecessors: Vec<Vec<Edge>>,
    pub successors: Vec<Vec<Edge>>,
}

impl Contracted {
    pub fn new(plan: &Plan, folds: &[Vec<usize>]) -> Self {
        let steps = plan.steps.len();
        let mut stand_ins = Vec::from_iter(0..steps);
        for fold in folds {
            fold.iter().for_each(|&step| stand_ins[step] = fold[fold.len() - 1]);
        }
        let (mut predecessors, mut successors) = (vec![Vec::new(); steps], vec![Vec::new(); steps]);
        for step in 0..steps {
            let edges = plan.predecessors(step).iter();
            let edges = edges.map(|it| Edge { step: stand_ins[it.step as usize] as u32, ..*it });
            predecessors[stand_ins[step]]
                .extend(edges.filter(|it| it.step as usize != stand_ins[step]));
        }
        for (step, edges) in predecessors.iter_mut().enumerate() {
            // Of two edges from one step, the one that waits longer stays.
            edges.sort_by_key(|it| (it.step, it.wait == Wait::Stream));
            edges.dedup_by_key(|it| it.step);
            edges.iter().for_each(|it| {
                successors[it.step as usize].push(Edge { step: step as u32, ..*it })
            });
        }
        Self { stand_ins, predecessors, successors }
    }
}

/// The inputs of the fold with these `reduces`, in order: each with its reduce, and whether it is the
/// left operand of that. `None` if they are not all reduces.
pub fn inputs(plan: &Plan, reduces: &[usize]) -> Option<Vec<(usize, bool)>> {
    let (mut inputs, mut so_far) = (vec![(reduces[0], true)], None::<Region>);
    for &reduce in reduces {
        let Step::Reduce { to, right, .. } = plan.steps[reduce].step else { return None };
        inputs.push((reduce, so_far.replace(to) == Some(right)));
    }
    Some(inputs)
}
