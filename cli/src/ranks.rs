//! The flags that name a rank, or put the ranks on nodes.

use std::sync::Arc;

use anyhow::{Context, ensure};
use rondel_schedule::Nodes;
use rondel_schedule::words::counted;

/// A layout of nodes has tables with an entry for each rank.
const MAX_RANKS_ON_NODES: usize = 1 << 22;

/// Checks that `number` is one of the `ranks`, and calls it by its `role` if not.
pub fn check(role: &str, number: usize, ranks: usize) -> anyhow::Result<()> {
    ensure!(number < ranks, "there is no {role} {number}: the ranks are 0 to {}", ranks - 1);
    Ok(())
}

/// Reads `--nodes`. `None` is one node.
pub fn read_nodes(text: Option<&str>, ranks: usize) -> anyhow::Result<Option<Arc<Nodes>>> {
    let Some(text) = text else { return Ok(None) };
    let numbers: Result<Vec<usize>, _> = text.split(',').map(|it| it.trim().parse()).collect();
    let numbers = numbers.ok().with_context(|| {
        format!("--nodes takes a count, or the node of each rank such as 0,0,1,0, not {text:?}")
    })?;
    match numbers[..] {
        [0] if ranks == 1 => Ok(None),
        [1] => Ok(None),
        [count] => {
            ensure!(
                (1..=ranks).contains(&count),
                "{} cannot be on {count} nodes",
                counted(ranks, "rank")
            );
            ensure!(
                ranks <= MAX_RANKS_ON_NODES,
                "--nodes is limited to {MAX_RANKS_ON_NODES} ranks"
            );
            Ok(Nodes::of((0..ranks).map(|rank| rank * count / ranks)))
        }
        _ => {
            let given = numbers.len();
            ensure!(given == ranks, "there are {ranks} ranks, but nodes are given for {given}");
            Ok(Nodes::of(numbers))
        }
    }
}
