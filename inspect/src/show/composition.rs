//! The compiled ops of a composition: as [`text`], as a [`dot`] graph or as an [`svg`] picture.

use std::fmt::Write;

use rondel_schedule::outline::{Does, Outline, OutlineFile, messages};
use rondel_schedule::words::counted;

use super::dot::{escape, graph};
use super::render;

/// A name, or the name of a file, may hold anything.
fn one_line(text: impl ToString) -> String {
    text.to_string().replace(char::is_control, " ")
}

fn heading(file: &OutlineFile) -> String {
    format!("composition {}: {}", one_line(&file.name), counted(file.ranks, "rank"))
}

/// Each rank's parts, and below each its ops with what they wait for.
pub fn text(file: &OutlineFile) -> String {
    render(|out| {
        writeln!(out, "{}", heading(file))?;
        for Outline { rank, parts, ops } in &file.outlines {
            writeln!(out, "\nrank {rank}")?;
            let mut ops = ops.iter().enumerate().peekable();
            for (number, part) in parts.iter().enumerate() {
                let algorithm = part.terms.iter().find(|it| it.0 == "algorithm");
                let by = algorithm.map_or(String::new(), |it| format!(" by {}", it.1));
                writeln!(out, "  {}", one_line(format_args!("{}{by}", part.text)))?;
                while let Some((index, op)) = ops.next_if(|it| it.1.part == number) {
                    write!(out, "    {index}: {}", one_line(op))?;
                    for (verb, earlier) in [("after", &op.after), ("streams from", &op.follows)] {
                        if !earlier.is_empty() {
                            write!(out, "; {verb} {earlier:?}")?;
                        }
                    }
                    writeln!(out)?;
                }
            }
        }
        Ok(())
    })
}

/// A cluster for each rank, with the messages between them.
pub fn dot(file: &OutlineFile) -> String {
    graph(&heading(file), |out| {
        for (lane, Outline { rank, ops, .. }) in file.outlines.iter().enumerate() {
            writeln!(out, "  subgraph cluster_{lane} {{\n    label=\"rank {rank}\";")?;
            for (index, op) in ops.iter().enumerate() {
                let color = match op.does {
                    Does::Send { .. } => "lightblue",
                    Does::Recv { .. } => "palegreen",
                    Does::Reduce => "moccasin",
                    Does::Copy | Does::Join => "gray90",
                    Does::Step(_) => "plum",
                };
                let (node, label) = (format!("r{lane}s{index}"), escape(&one_line(op)));
                writeln!(out, "    {node} [label=\"{label}\", fillcolor={color}];")?;
                for (style, earlier) in [("", &op.after), (" [style=dashed]", &op.follows)] {
                    earlier
                        .iter()
                        .try_for_each(|it| writeln!(out, "    r{lane}s{it} -> {node}{style};"))?;
                }
            }
            writeln!(out, "  }}")?;
        }
        messages(&file.outlines).into_iter().try_for_each(|[send, recv]| {
            writeln!(out, "  r{}s{} -> r{}s{} [color=blue];", send.0, send.1, recv.0, recv.1)
        })
    })
}

/// A lane for each rank, with time from left to right.
pub fn svg(file: &OutlineFile) -> String {
    super::svg::composition(heading(file), &file.outlines)
}
