//! A call as all ranks make it, and the sequential reference for its result.

use std::ops::Range;

use rondel_algorithms::Choice;
use rondel_progress::{Description, OperatorKind};
use rondel_schedule::{Collective, Placement, Shape, SharedSize};

use crate::elements::Element;

/// What is called.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub choice: Choice,
    pub element: Element,
    /// Elements in a vector, or in one rank's block.
    pub count: usize,
    pub root: usize,
}

impl Spec {
    /// `algorithm` of `collective` on `count` words.
    pub fn words(collective: Collective, algorithm: &str, count: usize) -> Self {
        let choice = Choice::parse(collective, algorithm).unwrap();
        Self { choice, element: Element::Word, count, root: 0 }
    }

    /// `choice` on about `bytes` of any element that it allows, with any root.
    pub fn random(choice: Choice, ranks: usize, bytes: usize, random: &mut fastrand::Rng) -> Self {
        let element = random.choice(elements_for(choice)).unwrap();
        let root = if choice.collective().has_root() { random.usize(..ranks) } else { 0 };
        Self { choice, element, count: bytes.div_ceil(element.bytes()), root }
    }

    pub fn collective(&self) -> Collective {
        self.choice.collective()
    }

    pub fn block_bytes(&self) -> usize {
        if self.collective() == Collective::Barrier { 0 } else { self.count * self.element.bytes() }
    }
}

/// Every algorithm of the collectives whose blocks are all equal.
pub fn choices() -> impl Iterator<Item = Choice> {
    Choice::all().filter(|choice| {
        let shared = choice.collective().shared_size();
        matches!(shared, SharedSize::Vector | SharedSize::Block)
    })
}

/// The fewest ranks, from `least` up, that `choice` can run on.
pub fn ranks_for(choice: Choice, least: usize) -> usize {
    least + usize::from(!choice.serves(least))
}

pub fn elements_for(choice: Choice) -> Vec<Element> {
    let must_commute = choice.algorithm().requirements.commutative;
    Element::ALL.into_iter().filter(|it| it.kind().commutes() || !must_commute).collect()
}

/// What a call that succeeds gives one rank.
pub struct Expected {
    /// The ranks that must have started it.
    pub needs: Range<usize>,
    /// `None` if the output is left as it was.
    pub output: Option<Vec<u8>>,
}

/// Ranks are numbered as in the stream's group.
pub struct Call {
    pub spec: Spec,
    pub stream: usize,
    pub inputs: Vec<Vec<u8>>,
}

impl Call {
    pub fn new(spec: Spec, stream: usize, ranks: usize, random: &mut fastrand::Rng) -> Self {
        let blocks = Shape::new(spec.collective(), ranks, 0).input_blocks(1);
        let count = blocks * spec.block_bytes() / spec.element.bytes();
        let inputs = (0..ranks).map(|_| spec.element.random(count, random)).collect();
        Self { spec, stream, inputs }
    }

    /// The reference. A new collective needs an arm here, and its algorithms are then tested.
    pub fn expected(&self, rank: usize) -> Expected {
        let all = 0..self.inputs.len();
        let reduced = |needs: Range<usize>| {
            let inputs = self.inputs[needs.clone()].iter().cloned();
            Expected { needs, output: inputs.reduce(|a, b| self.spec.element.combine(&a, &b)) }
        };
        let (root, block_bytes) = (self.spec.root, self.spec.block_bytes());
        let own_block = |vector: &Vec<u8>| vector[rank * block_bytes..][..block_bytes].to_vec();
        let from_root = |output| Expected { needs: root..root + 1, output };
        let from_all = |output| Expected { needs: all.clone(), output };
        match self.spec.collective() {
            Collective::Barrier => from_all(None),
            Collective::Bcast => from_root((rank != root).then(|| self.inputs[root].clone())),
            Collective::Scatter => from_root(Some(own_block(&self.inputs[root]))),
            Collective::Reduce | Collective::Gather if rank != root => {
                Expected { needs: 0..0, output: None }
            }
            Collective::Gather | Collective::Allgather => from_all(Some(self.inputs.concat())),
            Collective::Alltoall => {
                from_all(Some(self.inputs.iter().flat_map(own_block).collect()))
            }
            Collective::ReduceScatterBlock => {
                let blocks = self.inputs.iter().map(own_block);
                from_all(blocks.reduce(|a, b| self.spec.element.combine(&a, &b)))
            }
            Collective::Reduce | Collective::Allreduce => reduced(all),
            Collective::Scan => reduced(0..rank + 1),
            Collective::Exscan => reduced(0..rank),
            other => panic!("{other} has no reference"),
        }
    }

    pub fn shape(&self, rank: usize) -> Shape {
        let shape = Shape::new(self.spec.collective(), self.inputs.len(), rank);
        Shape { root: self.spec.root, ..shape }
    }

    pub fn description(&self, rank: usize, placement: Placement) -> Description {
        let (Spec { element, root, .. }, collective) = (self.spec, self.spec.collective());
        Description {
            collective,
            placement,
            root: root as u32,
            operator: if collective.reduces() { element.kind() } else { OperatorKind::None },
            basic: element.basic(),
            element_bytes: element.bytes(),
            input_bytes: self.inputs[rank].len(),
            output_bytes: self.shape(rank).output_blocks(1) * self.spec.block_bytes(),
            shared_bytes: self.spec.block_bytes(),
            ..Description::empty(collective)
        }
    }
}
