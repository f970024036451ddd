//! Times `rondel bench` against a rival, and prints how many times faster rondel is.
//!
//! ```text
//! cargo bench -p rondel-cli --bench compare -- ucc allreduce,scan 8,1024,16384,262144,4194304
//! cargo bench -p rondel-cli --bench compare -- ompi strided 8,64,1024
//! ```
//!
//! A shared machine drifts from one second to the next, so the two programs alternate, one size at a
//! time, and each figure is the median of the ratios within those pairs.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, ValueEnum};

const YARDSTICK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../benches/yardstick");
const FLOOR: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/floor");
const FLAT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/flat");

#[derive(Clone, Copy, ValueEnum)]
enum Rival {
    /// Open MPI with UCX and UCC
    Ucc,
    /// Open MPI
    Ompi,
    Mpich,
    /// floor.c: its `line` where that applies, and otherwise its `ring`
    Floor,
    /// floor.c's `mapped`, against rondel on buffers from `Comm::alloc`
    Mapped,
    /// flat.c: allreduce and allgather on any number of ranks
    Flat,
    /// rondel itself, with RONDEL_PROGRESS=poll
    Poll,
}

#[derive(Parser)]
struct Args {
    #[arg(default_value = "ucc")]
    rival: Rival,
    #[arg(default_value = "all")]
    ops: String,
    #[arg(default_value = "8,1024,16384,262144,4194304")]
    sizes: String,
    #[arg(long, default_value = "nonblocking")]
    form: String,
    #[arg(short = 'n', long, default_value = "2")]
    ranks: String,
    #[arg(long, default_value_t = 7)]
    pairs: usize,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

/// Microseconds, by collective and bytes.
type Times = BTreeMap<(String, usize), f64>;

fn output_of(command: &mut Command) -> Result<String> {
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("{command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Reads the columns op, form, bytes and time. Of several forms, it keeps the fastest.
fn times_of(command: &mut Command) -> Result<Times> {
    let mut times = Times::new();
    for line in output_of(command)?.lines() {
        let columns: Vec<_> = line.split('\t').collect();
        ensure!(columns.len() >= 4, "unexpected output: {line}");
        let fastest = times.entry((columns[0].to_owned(), columns[2].parse()?)).or_insert(f64::MAX);
        *fastest = fastest.min(columns[3].parse()?);
    }
    Ok(times)
}

impl Args {
    fn rondel(&self, size: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rondel"));
        command.args(["bench", "-n", &self.ranks, &self.ops, &self.form, size, "--format", "tsv"]);
        command.args(matches!(self.rival, Rival::Mapped).then_some("--shared"));
        command
    }

    fn time_mpi(&self, peer: &str, size: &str) -> Result<Times> {
        let script = || Command::new(format!("{YARDSTICK}/peer"));
        let (shapes, grid): (Vec<_>, Vec<_>) =
            self.ops.split(',').partition(|op| matches!(*op, "strided" | "varying"));
        let grid = grid.join(",");
        let runs = shapes.into_iter().map(|op| ("shapes.c", op)).chain([("collbench.c", &*grid)]);
        let mut times = Times::new();
        for (source, ops) in runs.filter(|(_, ops)| !ops.is_empty()) {
            // An MPI may pack a datatype in different ways for the two.
            let forms = if ops == "strided" { "blocking,nonblocking" } else { &self.form };
            let program = output_of(script().args(["cc", peer, &format!("{YARDSTICK}/{source}")]))?;
            let words = ["run", peer, &self.ranks, program.trim(), ops, forms, size];
            times.extend(times_of(script().args(words))?);
        }
        Ok(times)
    }

    fn time_rival(&self, size: &str) -> Result<Times> {
        match self.rival {
            Rival::Ucc => self.time_mpi("ucc", size),
            Rival::Ompi => self.time_mpi("ompi", size),
            Rival::Mpich => self.time_mpi("mpich", size),
            Rival::Poll => times_of(self.rondel(size).env("RONDEL_PROGRESS", "poll")),
            Rival::Flat => {
                let output = output_of(Command::new(FLAT).args([&self.ranks, size]))?;
                let time = |line: &str| match Vec::from_iter(line.split('\t'))[..] {
                    [op, bytes, time] => Ok(((op.to_owned(), bytes.parse()?), time.parse()?)),
                    _ => bail!("unexpected output: {line}"),
                };
                output.lines().map(time).collect()
            }
            Rival::Floor | Rival::Mapped => {
                let output = output_of(Command::new(FLOOR).arg(size))?;
                let way = if let Rival::Mapped = self.rival { "mapped" } else { "" };
                let line = output.lines().find(|line| line.starts_with(way));
                let time = line.and_then(|line| line.split('\t').nth(2));
                let time = time.context("floor printed nothing")?.parse()?;
                Ok([(("allreduce".to_owned(), size.parse()?), time)].into())
            }
        }
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn main() -> Result<()> {
    let args = Args::parse();
    if !args.bench {
        // `cargo test --all-targets` runs benchmarks too, and must not install an MPI.
        return Ok(());
    }
    if let Rival::Floor | Rival::Mapped | Rival::Flat = args.rival {
        for (source, program) in [("floor.c", FLOOR), ("flat.c", FLAT)] {
            let source = format!("{YARDSTICK}/{source}");
            output_of(Command::new("cc").args(["-O3", "-march=native", &source, "-o", program]))?;
        }
    }
    let mut pairs = BTreeMap::<_, Vec<(f64, f64)>>::new();
    for _ in 0..args.pairs {
        for size in args.sizes.split(',') {
            let (ours, theirs) = (times_of(&mut args.rondel(size))?, args.time_rival(size)?);
            for (case, ours) in ours {
                if let Some(&theirs) = theirs.get(&case) {
                    pairs.entry(case).or_default().push((ours, theirs));
                }
            }
        }
    }
    ensure!(!pairs.is_empty(), "the rival times none of these cases");
    println!("{:<21}{:>10}{:>12}{:>12}{:>10}", "op", "bytes", "rondel µs", "rival µs", "speed-up");
    let mut log_sum = 0.0;
    for ((op, bytes), pairs) in &pairs {
        let of = |figure: fn(&(f64, f64)) -> f64| median(pairs.iter().map(figure).collect());
        let (ours, theirs, gain) = (of(|it| it.0), of(|it| it.1), of(|it| it.1 / it.0));
        println!("{op:<21}{bytes:>10}{ours:>12.3}{theirs:>12.3}{gain:>10.2}");
        log_sum += gain.ln();
    }
    println!(
        "geometric mean of {} cases: {:.2}",
        pairs.len(),
        (log_sum / pairs.len() as f64).exp()
    );
    Ok(())
}
