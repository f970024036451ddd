//! Plans as a Graphviz graph: a cluster per rank, with the messages between them.

use std::fmt::{self, Write};

use rondel_schedule::{Placement, Plan, PlanStep, Step, Wait};

use super::{heading, recvs, render, spelled};

const LEGEND: &str = "solid: waits for the whole step    dashed: streams    \
    bold: fused with the reduce    orange: one fold    blue: message";

/// Draws some ranks' plans of one call, under the name of their `algorithm`.
///
/// Messages to and from ranks that are not among `plans` have no edge.
pub fn dot(algorithm: &str, plans: &[Plan]) -> String {
    let heading = heading(algorithm, plans.first().map(|plan| (&plan.shape, &plan.buffers)));
    graph(&heading, |out| {
        plans.iter().try_for_each(|plan| write_rank(out, plan))?;
        write_messages(out, plans)
    })
}

/// A graph under `heading`, whose nodes and edges `write` adds.
pub(super) fn graph(heading: &str, write: impl FnOnce(&mut String) -> fmt::Result) -> String {
    render(|out| {
        writeln!(out, "digraph plans {{")?;
        writeln!(out, "  label=\"{}\\n{LEGEND}\";", escape(heading))?;
        // The default ranking lays out each cluster alone, and can fail on edges between them.
        writeln!(out, "  labelloc=t; newrank=true; fontname=Helvetica;")?;
        writeln!(out, "  node [shape=box, style=\"rounded,filled\", fontname=Helvetica];")?;
        write(out)?;
        writeln!(out, "}}")
    })
}

/// Graphviz reads backslash escapes and HTML entities inside quotes.
pub(super) fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

fn write_rank(out: &mut String, plan: &Plan) -> fmt::Result {
    let rank = plan.shape.rank;
    let placement = if plan.placement == Placement::InPlace { ", in place" } else { "" };
    writeln!(out, "  subgraph cluster_{rank} {{")?;
    writeln!(out, "    label=\"rank {rank}{placement}\";")?;
    if plan.steps.is_empty() {
        // A cluster without nodes is not drawn.
        writeln!(out, "    r{rank} [label=\"no steps\", shape=plain, style=solid];")?;
    }
    for (index, PlanStep { step, round, fused_with, shares_write_with, folded, .. }) in
        plan.steps.iter().enumerate()
    {
        let color = match step {
            Step::Send { .. } => "lightblue",
            Step::Recv { .. } => "palegreen",
            Step::Reduce { .. } => "moccasin",
            Step::Copy { .. } => "gray90",
        };
        let (node, step) = (format!("r{rank}s{index}"), spelled(plan, step));
        let merged = if shares_write_with.is_some() { "\\nshares one write" } else { "" };
        writeln!(out, "    {node} [label=\"round {round}\\n{step}{merged}\", fillcolor={color}];")?;
        for edge in plan.successors(index) {
            let style = match edge.wait {
                Wait::Whole => "",
                Wait::Stream if *fused_with == Some(edge.step) => " [style=\"dashed,bold\"]",
                Wait::Stream if folded.is_some_and(|it| it.into == edge.step) => {
                    " [style=\"dashed,bold\", color=darkorange]"
                }
                Wait::Stream => " [style=dashed]",
            };
            writeln!(out, "    {node} -> r{rank}s{}{style};", edge.step)?;
        }
    }
    writeln!(out, "  }}")
}

fn write_messages(out: &mut String, plans: &[Plan]) -> fmt::Result {
    let recvs = recvs(plans);
    for plan in plans {
        let rank = plan.shape.rank;
        for (index, PlanStep { step, ordinal, .. }) in plan.steps.iter().enumerate() {
            if let Step::Send { peer, .. } = step
                && let Some((_, recv)) = recvs.get(&(rank, *peer, *ordinal))
            {
                writeln!(out, "  r{rank}s{index} -> r{peer}s{recv} [color=blue];")?;
            }
        }
    }
    Ok(())
}
