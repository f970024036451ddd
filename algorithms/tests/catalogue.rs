//! `docs/algorithms.md` is generated from the registry.

use std::{env, fs};

use rondel_algorithms::{Algorithm, Choice, Parameter, Rule, Rules};
use rondel_schedule::Collective;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/algorithms.md");
const REGENERATE: &str = "UPDATE_DOCS=1 cargo test -p rondel-algorithms --test catalogue";

const INTRODUCTION: &str = "\
Every algorithm runs with any root, and on any number of ranks unless it requires an even one.
It keeps rank order unless it requires a commutative operator.
`RONDEL_ALGORITHM=bcast=knomial:4,scan=chain` forces algorithms, and
[`rondel dump`](command.md#rondel-dump) shows their schedules. Each one's source file, under
`algorithms/src/`, opens with a worked trace.

- **Cost** is rounds, and the bytes that the busiest rank sends, for p ranks and a size of n bytes.
  Where there is a block per rank, n is all p blocks together.
  Logarithms are to base 2. Pipelined hops overlap, since messages stream through them in pieces.
- **Two-level** algorithms follow the m nodes of a call, and only one rank of each node sends to
  others. A call has **two levels** if it spans nodes and some node has several ranks. Nodes are
  **consecutive** if each holds an unbroken run of ranks.
- A **level** is a cache group, a NUMA node, a socket or a node, or a further step where one of those has
  more parts than the radix.
- **Parameter** is the number after the colon, with its range and its default.
- **O(log p) plan** marks algorithms for which building and compiling a rank's part takes that time.
- **Defaults** are tried from the top, and the first that fits a call wins. Their sizes are the packed
  bytes that all ranks share: the vector, or one block, or for allgatherv and reduce_scatter the sum
  of the counts. They are a [rules file](tuning.md#rules-files), and your own rules go before them.
- **Source** is where a rule comes from: `measured`, `counted` in bytes and cache lines, `simulated`, or
  reasoned from the cost `formula`.
";

const INTER_INTRODUCTION: &str = "
## Inter-communicators

Here a group of p ranks sends n bytes to one of q. No rule or setting names these algorithms:
[Inter-communicators](inter-communicators.md#algorithms) says which call gets which.

| Collective | Algorithm | Cost | Requires |
| --- | --- | --- | --- |
";

fn row(algorithm: &Algorithm) -> String {
    let Algorithm { name, requirements, cost, parameter, logarithmic, .. } = algorithm;
    assert!(!cost.is_empty(), "{name} states no cost");
    let parameter = match parameter {
        Some(Parameter { name, default, range, .. }) => {
            format!("{name}, {} to {} ({default})", range.start(), range.end())
        }
        None => "none".to_owned(),
    };
    let logarithmic = if *logarithmic { "yes" } else { "no" };
    format!("| `{name}` | {cost} | {parameter} | {requirements} | {logarithmic} |\n")
}

fn rule_row(rule: &Rule) -> String {
    format!("| {rule} | `{}` | {} |\n", rule.choice, rule.source)
}

fn tables(collective: Collective) -> String {
    let rows: String = Choice::listed(collective).map(|it| row(it.algorithm())).collect();
    let rules = Rules::defaults().of(collective).iter().map(rule_row);
    format!(
        "| Algorithm | Cost | Parameter | Requires | O(log p) plan |\n\
         | --- | --- | --- | --- | --- |\n{rows}\n\
         | Call | Default | Source |\n| --- | --- | --- |\n{}",
        rules.collect::<String>()
    )
}

fn catalogue() -> String {
    let mut text = format!(
        "# Algorithms\n\n<!-- Generated from the registry by: {REGENERATE} -->\n\n{INTRODUCTION}"
    );
    for alike in Collective::ALL.chunk_by(|&a, &b| tables(a) == tables(b)) {
        let names: Vec<_> = alike.iter().map(|collective| collective.name()).collect();
        text += &format!("\n## {}\n\n{}", names.join(", "), tables(alike[0]));
    }
    text += INTER_INTRODUCTION;
    for choice in Choice::all_inter() {
        let Algorithm { name, cost, requirements, .. } = choice.algorithm();
        text += &format!("| {} | `{name}` | {cost} | {requirements} |\n", choice.collective());
    }
    text
}

#[test]
fn the_catalogue_in_the_docs_is_up_to_date() {
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PATH, catalogue()).unwrap();
    }
    let is_current = fs::read_to_string(PATH).is_ok_and(|text| text == catalogue());
    assert!(is_current, "docs/algorithms.md is out of date; regenerate it with\n  {REGENERATE}");
}
