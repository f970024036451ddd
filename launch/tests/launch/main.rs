//! Launchers, with ranks that are threads and variables that are made up.

mod crews;
mod detection;
mod hub;
mod pmi;
mod ports;
mod secret;
mod stand_in;

use std::collections::HashMap;
use std::thread::JoinHandle;
use std::time::Duration;

use rondel_launch::{Launcher, MOST_ENTRY_BYTES};
use rondel_transport::ConnectError;

/// Every wait of a launcher ends by itself, so these are the tests' deadlines.
const LONG: Duration = Duration::from_secs(20);
const SHORT: Duration = Duration::from_millis(700);

/// Connects with `variables`, which are words such as `RANK=0`. The last value of a name counts.
fn connect(variables: &str, patience: Duration) -> Result<Option<Launcher<'static>>, ConnectError> {
    let pairs = variables.split_whitespace().map(|word| word.split_once('=').unwrap());
    let variables: HashMap<_, _> = pairs.collect();
    rondel_launch::from_variables(&|name| variables.get(name).map(ToString::to_string), patience)
}

fn entry(round: usize, rank: usize) -> Vec<u8> {
    let mut bytes = vec![0; [0, MOST_ENTRY_BYTES, 1, 62, 1000][(round + rank) % 5]];
    fastrand::Rng::with_seed((round * 1000 + rank) as u64).fill(&mut bytes);
    bytes
}

fn take_part(variables: &str, patience: Duration) -> Result<(usize, usize), ConnectError> {
    exchange_all_sizes(connect(variables, patience)?.expect("there is a launcher"))
}

/// Exchanges entries of sizes from none to the most, checks them, and gives the rank and the size.
fn exchange_all_sizes(mut launcher: Launcher) -> Result<(usize, usize), ConnectError> {
    for round in 0..5 {
        let all = launcher.exchange(&entry(round, launcher.rank()))?;
        (0..launcher.ranks()).for_each(|rank| assert_eq!(all.entry(rank), entry(round, rank)));
    }
    Ok((launcher.rank(), launcher.ranks()))
}

struct Rank(JoinHandle<Result<(usize, usize), ConnectError>>);

impl Rank {
    fn start(variables: impl Into<String>, patience: Duration) -> Self {
        let variables = variables.into();
        Self(std::thread::spawn(move || take_part(&variables, patience)))
    }

    #[track_caller]
    fn assert_was(self, rank: usize, ranks: usize) {
        assert_eq!(self.0.join().unwrap().unwrap(), (rank, ranks));
    }

    #[track_caller]
    fn assert_failed(self, texts: &[&str]) {
        let error = self.0.join().unwrap().unwrap_err().to_string();
        assert!(texts.iter().all(|text| error.contains(text)), "not all of {texts:?} in: {error}");
    }
}
