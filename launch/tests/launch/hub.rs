//! Meetings at rank 0, on a Unix socket and over TCP.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use crate::ports::{self, Ports};
use crate::{LONG, Rank, SHORT, connect};

pub fn master(ports: &Ports, rank: usize, ranks: usize) -> String {
    format!("MASTER_ADDR=127.0.0.1 MASTER_PORT={} RANK={rank} WORLD_SIZE={ranks}", ports.first)
}

fn run(ports: &Ports, rank: usize, ranks: usize) -> String {
    let job = format!("test-{}-{}", std::process::id(), ports.first);
    format!("RONDEL_JOB={job} RONDEL_RANK={rank} RONDEL_RANKS={ranks}")
}

/// A connection to `port`, as soon as something listens there.
pub fn dial(port: u16) -> TcpStream {
    let began = Instant::now();
    let stream = loop {
        match TcpStream::connect(("127.0.0.1", port)) {
            Ok(stream) => break stream,
            Err(cause) => assert!(began.elapsed() < LONG, "{cause}"),
        }
        std::thread::sleep(Duration::from_millis(2));
    };
    stream.set_read_timeout(Some(LONG)).unwrap();
    stream
}

/// A connection to the hub at `port`, and the token in its greeting.
pub fn greeted(port: u16) -> (TcpStream, Vec<u8>) {
    let (mut stream, mut greeting) = (dial(port), [0; 24]);
    stream.read_exact(&mut greeting).unwrap();
    (stream, greeting[8..].to_vec())
}

/// The words of a hello are the version, the byte order, the rank and the size.
pub fn hello(token: &[u8], words: [u32; 4]) -> Vec<u8> {
    [b"rondel:v", token, words.map(u32::to_le_bytes).as_flattened()].concat()
}

pub const OWN_ORDER: u32 = u32::from_le_bytes(0x0102_0304_u32.to_ne_bytes());

/// Joins as `rank`, and returns once the hub has admitted it.
fn admitted(port: u16, rank: u32, ranks: u32) -> TcpStream {
    let (mut stream, token) = greeted(port);
    stream.write_all(&hello(&token, [1, OWN_ORDER, rank, ranks])).unwrap();
    stream.read_exact(&mut [0; 9]).unwrap();
    stream
}

#[test]
fn ranks_meet_in_any_order_by_any_kind_of_address() {
    let ports = Ports::reserve();
    for (variables, more) in [
        (run as fn(&Ports, usize, usize) -> String, ""),
        (master, ""),
        (master, "MASTER_ADDR=::1"),
        (master, "MASTER_ADDR=[::1]"),
        (master, "MASTER_ADDR=localhost"),
    ] {
        for order in [[0, 1, 2, 3], [3, 1, 0, 2], [2, 3, 1, 0]] {
            let ranks = order.map(|rank| {
                std::thread::sleep(Duration::from_millis(5));
                (rank, Rank::start(format!("{} {more}", variables(&ports, rank, 4)), LONG))
            });
            ranks.into_iter().for_each(|(number, rank)| rank.assert_was(number, 4));
        }
    }
}

#[test]
fn more_ranks_than_may_wait_at_the_door_all_get_in() {
    let ports = Ports::reserve();
    let start = |rank| (rank, Rank::start(master(&ports, rank, 160), LONG));
    Vec::from_iter((0..160).map(start)).into_iter().for_each(|(n, rank)| rank.assert_was(n, 160));
}

#[test]
fn every_rank_that_came_is_told_which_did_not() {
    let ports = Ports::reserve();
    let ranks = [run, master].map(|it| [2, 0, 4].map(|n| Rank::start(it(&ports, n, 5), SHORT)));
    for (ranks, variable) in ranks.into_iter().zip(["RONDEL_JOB=", "MASTER_ADDR=127.0.0.1"]) {
        for rank in ranks {
            rank.assert_failed(&["ranks [1, 3] did not join the job within 700ms", variable]);
        }
    }
}

#[test]
fn a_rank_that_stalls_or_leaves_between_exchanges_is_named_to_all() {
    for (stays, text) in [(true, "ranks [1] did not join"), (false, "rank 1 gave up or died")] {
        let ports = Ports::reserve();
        let others = [0, 2].map(|rank| Rank::start(run(&ports, rank, 3), SHORT));
        let _idle = connect(&run(&ports, 1, 3), LONG).unwrap().filter(|_| stays);
        others.into_iter().for_each(|rank| rank.assert_failed(&[text]));
    }
}

#[test]
fn those_who_hold_the_first_ports_are_passed_over_and_never_written_to() {
    let ports = Ports::reserve();
    let [silent, talkative] =
        [0, 1].map(|n| TcpListener::bind(("127.0.0.1", ports.first + n)).unwrap());
    let visitor = Rank::start(master(&ports, 1, 2), LONG);
    let mut heard = [&silent, &talkative].map(|holder| {
        socket2::SockRef::from(holder).set_read_timeout(Some(LONG)).unwrap();
        holder.accept().unwrap().0
    });
    heard[1].write_all(b"220 a server of another kind is ready\r\n").unwrap();
    Rank::start(master(&ports, 0, 2), LONG).assert_was(0, 2);
    visitor.assert_was(1, 2);
    for mut stream in heard {
        let got = stream.read(&mut [0]).map_err(|cause| cause.kind());
        assert!(matches!(got, Ok(0) | Err(ErrorKind::ConnectionReset)), "{got:?}");
    }
}

#[test]
fn a_hub_with_no_free_port_says_so() {
    let ports = Ports::reserve();
    let hold = |n| TcpListener::bind(("127.0.0.1", ports.first + n)).unwrap();
    let _held = Vec::from_iter((0..ports::COUNT).map(hold));
    Rank::start(master(&ports, 0, 2), LONG).assert_failed(&["choose another MASTER_PORT"]);
}

#[test]
fn jobs_that_share_a_port_keep_apart() {
    let ports = Ports::reserve();
    let jobs = ["", "TORCHELASTIC_RUN_ID=b", "TORCHELASTIC_RESTART_COUNT=1"];
    let start = |job, rank| Rank::start(format!("{} {job}", master(&ports, rank, 2)), LONG);
    let hubs = [0, 1, 2].map(|n| (start(jobs[n], 0), greeted(ports.first + n as u16)).0);
    // A visitor that joined an earlier hub would leave its own waiting.
    for (job, hub) in jobs.into_iter().zip(hubs).rev() {
        start(job, 1).assert_was(1, 2);
        hub.assert_was(0, 2);
    }
}

#[test]
fn a_rank_of_an_earlier_attempt_gives_way_whichever_comes_first() {
    for is_stale_first in [true, false] {
        let ports = Ports::reserve();
        let variables = |rank, restarts| {
            format!("{} TORCHELASTIC_RESTART_COUNT={restarts}", master(&ports, rank, 3))
        };
        let hub = Rank::start(variables(0, 1), LONG);
        let stale = Rank::start(variables(1, 0), LONG);
        if is_stale_first {
            // It hesitates for a second, and is then admitted.
            std::thread::sleep(2 * SHORT);
        }
        let fresh = Rank::start(variables(1, 1), LONG);
        stale.assert_failed(&["a later restart has taken the place of rank 1"]);
        Rank::start(variables(2, 1), LONG).assert_was(2, 3);
        fresh.assert_was(1, 3);
        hub.assert_was(0, 3);
    }
}

#[test]
fn a_rank_that_leaves_is_named_at_once_although_a_lower_one_is_late() {
    let ports = Ports::reserve();
    let hub = Rank::start(master(&ports, 0, 3), LONG);
    let (_late, leaving) = (admitted(ports.first, 1, 3), admitted(ports.first, 2, 3));
    let began = Instant::now();
    drop(leaving);
    hub.assert_failed(&["rank 2 gave up or died"]);
    assert!(began.elapsed() < LONG / 2);
}

#[test]
fn a_rank_with_another_world_size_hears_that_it_met_another_job() {
    let ports = Ports::reserve();
    let [hub, visitor] = [(0, 2), (1, 3)].map(|(r, n)| Rank::start(master(&ports, r, n), SHORT));
    visitor.assert_failed(&["ranks [0] did not join", "another job", "WORLD_SIZE"]);
    hub.assert_failed(&["ranks [1] did not join"]);
}

#[test]
fn strangers_garbage_and_silence_do_not_disturb_the_hub() {
    let ports = Ports::reserve();
    let hub = Rank::start(master(&ports, 0, 2), LONG);
    let mut random = fastrand::Rng::with_seed(1);
    let mut strangers = Vec::from_iter((0..200).map(|_| greeted(ports.first).0));
    let garbage = [1, 39, 40, 5000].map(|len| Vec::from_iter((0..len).map(|_| random.u8(..))));
    for words in garbage.into_iter().chain([hello(&[7; 16], [1, OWN_ORDER, 1, 2])]) {
        let mut stranger = greeted(ports.first).0;
        stranger.write_all(&words).unwrap();
        strangers.push(stranger);
    }
    assert_eq!(strangers[0].read(&mut [0]).unwrap(), 0, "the oldest has been dropped");
    Rank::start(master(&ports, 1, 2), LONG).assert_was(1, 2);
    hub.assert_was(0, 2);
}

#[test]
fn a_rank_that_does_not_fit_is_refused_and_both_sides_hear_why() {
    for (words, text) in [
        ([2, OWN_ORDER, 2, 3], "rank 2 has wire version 2, but rank 0 has 1"),
        ([1, OWN_ORDER.swap_bytes(), 2, 3], "rank 2 and rank 0 differ in byte order"),
        ([1, OWN_ORDER, 2, 4], "rank 2 counts 4 ranks, but rank 0 counts 3"),
        ([1, OWN_ORDER, 3, 3], "a job of 3 has no rank 3"),
        ([1, OWN_ORDER, 1, 3], "two processes claim to be rank 1"),
        ([1, OWN_ORDER, 0, 3], "two processes claim to be rank 0"),
    ] {
        let ports = Ports::reserve();
        let hub = Rank::start(master(&ports, 0, 3), LONG);
        let (first, (mut misfit, token)) = (admitted(ports.first, 1, 3), greeted(ports.first));
        misfit.write_all(&hello(&token, words)).unwrap();
        hub.assert_failed(&[text]);
        for mut stream in [first, misfit] {
            let mut told = Vec::new();
            stream.read_to_end(&mut told).unwrap();
            assert!(String::from_utf8_lossy(&told).contains(text), "{told:?}");
        }
    }
}

#[test]
fn an_entry_over_the_limit_is_refused_before_it_is_read() {
    let ports = Ports::reserve();
    let hub = Rank::start(master(&ports, 0, 2), LONG);
    let mut visitor = admitted(ports.first, 1, 2);
    visitor.write_all(&[1; 9]).unwrap();
    hub.assert_failed(&["rank 1", "4096 is the limit"]);
}

#[test]
fn a_rank_that_died_before_all_had_come_may_come_again() {
    let ports = Ports::reserve();
    let hub = Rank::start(master(&ports, 0, 3), LONG);
    admitted(ports.first, 1, 3).shutdown(std::net::Shutdown::Both).unwrap();
    let again = Rank::start(master(&ports, 1, 3), LONG);
    std::thread::sleep(SHORT);
    Rank::start(master(&ports, 2, 3), LONG).assert_was(2, 3);
    again.assert_was(1, 3);
    hub.assert_was(0, 3);
}

#[test]
fn a_job_on_one_host_listens_on_loopback_only() {
    for more in ["", "MASTER_ADDR=localhost", "MASTER_ADDR=127.0.0.1.invalid LOCAL_WORLD_SIZE=2"] {
        let ports = Ports::reserve();
        let start = |rank| Rank::start(format!("{} {more}", master(&ports, rank, 2)), LONG);
        let hub = start(0);
        greeted(ports.first);
        // This would clash with a listener on every address.
        TcpListener::bind(("127.0.0.2", ports.first)).expect(more);
        start(1).assert_was(1, 2);
        hub.assert_was(0, 2);
    }
}
