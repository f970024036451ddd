//! What a rank knows of a topology.

/// One rank's edges in a topology. `None` is a missing neighbour, whose block is left alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Neighbors {
    /// Who fills each output block.
    pub sources: Vec<Option<usize>>,
    /// Who gets each input block.
    pub destinations: Vec<Option<usize>>,
    /// In a Cartesian grid, block `s` arrives in block `s ^ 1`. In a graph, the `k`th edge from one
    /// rank to another arrives in the `k`th block that names the sender.
    pub cartesian: bool,
}

impl Neighbors {
    /// A rank's edges in a graph.
    #[doc(hidden)]
    pub fn in_graph(sources: Vec<Option<usize>>, destinations: Vec<Option<usize>>) -> Self {
        Self { sources, destinations, cartesian: false }
    }

    /// A rank's edges in a grid, given the rank below and then the one above in each dimension.
    #[doc(hidden)]
    pub fn in_grid(sides: Vec<Option<usize>>) -> Self {
        Self { sources: sides.clone(), destinations: sides, cartesian: true }
    }
}
