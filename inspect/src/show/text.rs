//! Schedules as rounds that a person can read.

use std::fmt::{self, Write};

use rondel_schedule::{Buffer, Notation, Schedule};

use super::{fence_name, heading, render};

/// Shows some ranks' schedules of one call, under the name of their `algorithm`.
pub fn text(algorithm: &str, schedules: &[Schedule]) -> String {
    render(|out| {
        let call = schedules.first().map(|schedule| (&schedule.shape, &schedule.buffers));
        writeln!(out, "{}", heading(algorithm, call))?;
        schedules.iter().try_for_each(|schedule| write_rank(out, schedule))
    })
}

fn write_rank(
    out: &mut String,
    Schedule { shape, buffers, rounds, fences }: &Schedule,
) -> fmt::Result {
    let notation = Notation::of(shape, buffers);
    writeln!(out, "\nrank {}", shape.rank)?;
    if let Some(edges) = &shape.neighbors {
        for (role, ranks) in [("sources", &edges.sources), ("destinations", &edges.destinations)] {
            let name = |rank: &Option<usize>| rank.map_or("none".into(), |rank| rank.to_string());
            writeln!(out, "  {role} [{}]", ranks.iter().map(name).collect::<Vec<_>>().join(", "))?;
        }
    }
    for (index, list) in buffers.lists.iter().enumerate() {
        writeln!(out, "  list{index} = {list:?}")?;
    }
    for (index, model) in (0..).zip(&buffers.scratch) {
        writeln!(out, "  {} sized like {}", Buffer::Scratch(index), notation.region(*model))?;
    }
    let is_shown =
        |(round, steps): &(usize, &Vec<_>)| !steps.is_empty() || fences.contains_key(round);
    for (round, steps) in rounds.iter().enumerate().filter(is_shown) {
        writeln!(out, "  round {round}")?;
        fences
            .get(&round)
            .into_iter()
            .try_for_each(|&it| writeln!(out, "    {}", fence_name(it)))?;
        steps.iter().try_for_each(|step| writeln!(out, "    {}", notation.step(step)))?;
    }
    if rounds.iter().all(Vec::is_empty) {
        writeln!(out, "  no steps")?;
    }
    Ok(())
}
