//! Ranks that come late, or die while the job starts.

use std::time::{Duration, Instant};

use crate::harness::{Launcher, eventually, is_gone};
use crate::ports::Ports;
use crate::ranks::ThisTest;
use crate::{assert_error, rondel, seccomp, start_rank};

#[test]
fn the_wait_for_late_ranks_has_a_limit_of_its_own() {
    let mut command = rondel("info");
    let shown = crate::harness::stdout_of(command.env("RONDEL_JOIN_TIMEOUT", "10m"));
    assert!(shown.contains("RONDEL_JOIN_TIMEOUT=10m\n"), "{shown}");

    let mut command = rondel("bench barrier blocking 0");
    command.env("RONDEL_TIMEOUT", "2s").env("RONDEL_JOIN_TIMEOUT", "25s");
    let early = [("late-1", 0), ("late-0", 1)].map(|it| start_rank(&mut command, it.0, it.1, 2));
    std::thread::sleep(Duration::from_millis(3500));
    let late = [("late-1", 1), ("late-0", 0)].map(|it| start_rank(&mut command, it.0, it.1, 2));
    for finished in early.into_iter().chain(late).map(Launcher::finish) {
        assert_eq!(finished.status, Some(0), "{finished:?}");
    }

    command.env("RONDEL_TIMEOUT", "1h").env("RONDEL_JOIN_TIMEOUT", "200ms");
    let lonely = start_rank(&mut command, "never", 0, 2).finish();
    assert!(lonely.stderr.contains("RONDEL_JOIN_TIMEOUT"), "{lonely:?}");
    assert_error(lonely, "ranks [1] did not join the job within 200ms");
}

/// Starts four ranks that meet at `MASTER_ADDR`, or as under `rondel run`, on `nodes` nodes.
fn start_job(ports: &Ports, over_tcp: bool, nodes: usize, death: &str) -> Vec<Launcher> {
    let start = |rank: usize| {
        let mut command = ThisTest::new().command();
        command.env("DEATH", format!("{rank} {death}"));
        command.env("RONDEL_NODE", (rank * nodes / 4).to_string());
        if !over_tcp {
            return start_rank(&mut command, &format!("death-{}", ports.first), rank, 4);
        }
        command.env("MASTER_ADDR", "127.0.0.1").env("MASTER_PORT", ports.first.to_string());
        Launcher::start(command.env("RANK", rank.to_string()).env("WORLD_SIZE", "4"))
    };
    (0..4).map(start).collect()
}

#[test]
fn a_rank_that_dies_before_shared_memory_is_up_is_named_by_all_within_a_second() {
    if let Ok(death) = std::env::var("DEATH") {
        let numbers = Vec::from_iter(death.split(' ').map(|it| it.parse().unwrap()));
        let [rank, victim, call] = numbers.try_into().unwrap();
        if rank == victim {
            seccomp::die_at(call);
        }
        return println!("said: {}", rondel::init().map(drop).unwrap_err());
    }
    // From a rank's first step towards shared memory to its last.
    let calls = [libc::SYS_pidfd_open, libc::SYS_sendmsg, libc::SYS_recvmsg, libc::SYS_fallocate];
    for (over_tcp, nodes, victim) in [(false, 1, 0), (false, 1, 2), (true, 2, 2), (true, 2, 1)] {
        for call in calls {
            let ports = Ports::reserve();
            let mut ranks = start_job(&ports, over_tcp, nodes, &format!("{victim} {call}"));
            let dying = ranks.remove(victim);
            eventually("the victim dies", || is_gone(&dying.child.id().to_string()));
            let died = Instant::now();
            for mut survivor in ranks {
                let said = survivor.stdout.expect("passed", 1);
                let is_named = said.contains(&format!(": rank {victim} gave up or died"));
                let is_alone = said.matches("gave up or died").count() == 1;
                assert!(is_named && is_alone, "rank {victim} died in call {call}: {said}");
            }
            assert!(died.elapsed() < Duration::from_secs(1), "{:?}", died.elapsed());
        }
    }
}
