//! The predictions, laid out for people.

use std::io::{self, Write};

use rondel_algorithms::{Choice, Facts};
use rondel_inspect::simulate::{Counts, Machine, Prediction};
use rondel_schedule::Collective;
use rondel_schedule::words::counted;

use super::trial::{Row, Trial, Verdict};

/// Shows the call, and the parts of the machine that it uses.
pub fn write_heading(out: &mut impl Write, trial: &Trial) -> io::Result<()> {
    let Facts { collective, ranks, bytes, nodes, .. } = trial.facts;
    let Machine { within, between, reduce, copy, piece, .. } = trial.machine;
    let size = match collective {
        Collective::Barrier => String::new(),
        _ => format!(" of {}", counted(bytes, "byte")),
    };
    writeln!(out, "{collective}{size}, {} on {}", counted(ranks, "rank"), counted(nodes, "node"))?;
    if nodes > 1 {
        writeln!(out, "  between nodes: {between}")?;
    }
    if nodes < ranks {
        writeln!(out, "  within a node: {within}")?;
    }
    writeln!(out, "  each rank: reduce {reduce}, copy {copy}, pieces of {piece} bytes\n")
}

/// Shows those of the sorted `verdicts` that have a prediction.
pub fn write_rows(out: &mut impl Write, verdicts: &[Verdict], default: Choice) -> io::Result<()> {
    let rows = || verdicts.iter().filter_map(|(choice, row)| Some((choice, row.as_ref().ok()?)));
    let Some(best) = rows().next().map(|(_, row)| row.prediction.seconds) else { return Ok(()) };
    writeln!(
        out,
        "{:<26}{:>14}{:>10}{:>11}{:>21}",
        "ALGORITHM", "TIME (µs)", "VS BEST", "MESSAGES", "BYTES BETWEEN NODES"
    )?;
    for (&choice, &Row { prediction, messages, bytes_between_nodes, .. }) in rows() {
        let Prediction { seconds, is_extrapolated } = prediction;
        let (micros, ratio) = (seconds * 1e6, if seconds == best { 1.0 } else { seconds / best });
        let notes = [(choice == default, "  default"), (is_extrapolated, "  extrapolated")];
        let notes: String = notes.iter().filter(|note| note.0).map(|note| note.1).collect();
        let name = choice.to_string();
        writeln!(
            out,
            "{name:<26}{micros:>14.3}{ratio:>10.2}{messages:>11}{bytes_between_nodes:>21.0}{notes}"
        )?;
    }
    Ok(())
}

/// Shows what those of the `verdicts` that have counts do within nodes.
pub fn write_counts(out: &mut impl Write, verdicts: &[Verdict]) -> io::Result<()> {
    let rows =
        verdicts.iter().filter_map(|(choice, row)| Some((choice, row.as_ref().ok()?.counts?)));
    for (index, (choice, Counts { bytes_copied, lines, chain, .. })) in rows.enumerate() {
        if index == 0 {
            writeln!(
                out,
                "\n{:<26}{:>14}{:>48}",
                "WITHIN NODES", "", "CACHE LINES THAT MOVE BETWEEN"
            )?;
            let levels = ["CORES", "CACHES", "NUMA NODES", "SOCKETS"].map(|it| format!("{it:>12}"));
            writeln!(
                out,
                "{:<26}{:>14}{}{:>7}",
                "ALGORITHM",
                "BYTES COPIED",
                levels.concat(),
                "CHAIN"
            )?;
        }
        let (name, lines) = (choice.to_string(), lines.map(|it| format!("{it:>12.0}")).concat());
        writeln!(out, "{name:<26}{bytes_copied:>14.0}{lines}{chain:>7}")?;
    }
    Ok(())
}
