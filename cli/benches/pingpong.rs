//! Times `send` and `recv` over libfabric against `fi_pingpong`, on one provider and on loopback.
//!
//! ```text
//! cargo bench -p rondel-cli --bench pingpong -- --provider tcp 8,65536
//! ```
//!
//! A shared machine drifts, so the two alternate, and a ratio is the median of those within pairs.
//! Both load the `libfabric.so.1` that `LD_LIBRARY_PATH` leads to.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
struct Args {
    /// In bytes
    #[arg(value_delimiter = ',', default_value = "8,1024,16384,65536,262144,1048576,4194304")]
    sizes: Vec<usize>,
    #[arg(long, default_value = "tcp")]
    provider: String,
    /// How many pairs of runs
    #[arg(long, default_value = "5")]
    pairs: std::num::NonZero<usize>,
    /// Be one of rondel's two ranks
    #[arg(long, hide = true)]
    rank: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// Enough that `fi_pingpong`'s first exchange, in which it connects, hardly counts.
fn round_trips(bytes: usize) -> usize {
    (2_000_000_000 / (bytes + 40_000)).max(10)
}

fn be_a_rank(bytes: usize) -> Result<()> {
    let comm = rondel::init()?;
    let (outgoing, mut incoming) = (vec![1u8; bytes], vec![0u8; bytes]);
    comm.barrier()?;
    let began = Instant::now();
    for turn in 0..2 * round_trips(bytes) {
        if turn % 2 == comm.rank() {
            comm.send(&outgoing[..], 1 - comm.rank(), 0)?;
        } else {
            comm.recv(&mut incoming[..], 1 - comm.rank(), 0)?;
        }
    }
    let micros = began.elapsed().as_secs_f64() * 1e6 / (2 * round_trips(bytes)) as f64;
    ensure!(incoming == outgoing, "the bytes did not arrive");
    if comm.rank() == 0 {
        println!("{micros}");
    }
    Ok(())
}

/// Microseconds for one way.
fn time_rondel(provider: &str, bytes: usize) -> Result<f64> {
    let output = Command::new(env!("CARGO_BIN_EXE_rondel"))
        .args(["run", "-n", "2"])
        .arg(std::env::current_exe()?)
        .args(["--rank", &bytes.to_string()])
        .envs([("RONDEL_TRANSPORT", "libfabric"), ("RONDEL_FABRIC_PROVIDERS", provider)])
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "rondel failed");
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}

fn time_rival(provider: &str, bytes: usize) -> Result<f64> {
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let domain = if provider == "shm" { "shm" } else { "lo" };
    let side = |role: String| {
        let common =
            format!("-e rdm -p {provider} -d {domain} -S {bytes} -I {}", round_trips(bytes));
        let mut command = Command::new("timeout");
        command.args(format!("60 fi_pingpong {common} {role}").split(' '));
        command
    };
    let mut server = side(format!("-B {port}")).stdout(Stdio::null()).spawn()?;
    let output = loop {
        // The client gives up at once if the server is not listening yet.
        std::thread::sleep(Duration::from_millis(100));
        let output = side(format!("-P {port} 127.0.0.1")).output()?;
        if output.status.success() || server.try_wait()?.is_some() {
            break output;
        }
    };
    server.wait()?;
    let table = String::from_utf8(output.stdout)?;
    let micros = table.lines().nth(1).and_then(|row| row.split_whitespace().nth_back(1));
    Ok(micros.context("fi_pingpong failed; on Debian it is in libfabric-bin")?.parse()?)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Result<()> {
    let Args { sizes, provider, pairs, rank, bench } = Args::parse();
    if rank {
        return be_a_rank(sizes[0]);
    }
    if !bench {
        // `cargo test --all-targets` runs benchmarks too, and must not need libfabric.
        return Ok(());
    }
    println!("{:>10} {:>15} {:>10} {:>6}", "bytes", "fi_pingpong µs", "rondel µs", "ratio");
    for bytes in sizes {
        let pair = |_| Ok((time_rival(&provider, bytes)?, time_rondel(&provider, bytes)?));
        let times = (0..pairs.get()).map(pair).collect::<Result<Vec<_>>>()?;
        let rival = median(times.iter().map(|pair| pair.0));
        let own = median(times.iter().map(|pair| pair.1));
        let ratio = median(times.iter().map(|pair| pair.1 / pair.0));
        println!("{bytes:>10} {rival:>15.2} {own:>10.2} {ratio:>6.2}");
    }
    Ok(())
}
