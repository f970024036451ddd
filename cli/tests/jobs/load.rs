//! What processes take under load. With `--nocapture` each test prints its figure.

use std::time::Duration;

use rondel::Progress;

use crate::ranks::{ThisTest, is_rank, own_bytes, pass};

fn most_said(ranks: Vec<crate::Launcher>) -> u64 {
    pass(ranks).iter().map(|bytes| bytes.parse().unwrap()).max().unwrap()
}

/// ompi#3255
#[test]
fn a_million_broadcasts_past_a_sleeping_rank_grow_no_process_by_32_mib() {
    if is_rank() {
        let comm = rondel::init().unwrap();
        let before = own_bytes("VmRSS");
        if comm.rank() == 1 {
            std::thread::sleep(Duration::from_secs(1));
        }
        for number in 0..1_000_000 {
            let mut value = [if comm.rank() == 0 { number } else { -1 }];
            comm.bcast(&mut value, 0).unwrap();
            assert_eq!(value, [number]);
        }
        return println!("said: {}", own_bytes("VmHWM").saturating_sub(before));
    }
    for progress in [Progress::Auto, Progress::Poll] {
        let mode = format!("{progress:?}");
        let growth = most_said(ThisTest::new().start(3, &[("RONDEL_PROGRESS", &mode)]));
        println!("{mode}: a rank grew by at most {} KiB", growth >> 10);
        assert!(growth <= 32 << 20);
    }
}

/// The size of all that this process has mapped to share with others.
fn shared_bytes() -> u64 {
    let size = |line: &str| {
        let (range, rest) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).unwrap());
        (&rest[3..4] == "s").then_some(end - start)
    };
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().filter_map(size).sum()
}

#[test]
fn sixty_four_ranks_complete_an_alltoall_with_8_mib_of_shared_memory_each() {
    const RANKS: usize = 64;
    if is_rank() {
        let comm = rondel::init().unwrap();
        // The larger blocks are more than an outbox holds.
        for block in [1, 5_000] {
            let blocks = |value: &dyn Fn(usize) -> usize| {
                Vec::from_iter((0..RANKS * block).map(|index| value(index / block)))
            };
            let mut values = blocks(&|peer| comm.rank() * RANKS + peer);
            comm.alltoall(&mut values).unwrap();
            assert!(values == blocks(&|peer| peer * RANKS + comm.rank()));
        }
        println!("said: {}", shared_bytes());
        return comm.finalize().unwrap();
    }
    // Every rank maps the node's one segment.
    let share = most_said(ThisTest::new().start(RANKS, &[])) / RANKS as u64;
    println!("{} KiB of shared memory per rank", share >> 10);
    assert!((1..=8 << 20).contains(&share));
}
