//! `MASTER_ADDR` jobs that have `RONDEL_SECRET`.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

use crate::hub::{OWN_ORDER, dial, greeted, hello, master};
use crate::ports::Ports;
use crate::{LONG, Rank, SHORT, connect, entry};

const SECRET: &str = "RONDEL_SECRET=0f1e2d3c4b5a69788796a5b4c3d2e1f0";
const OTHER_SECRET: &str = "RONDEL_SECRET=0f1e2d3c4b5a69788796a5b4c3d2e1f1";
const CHALLENGE_BYTES: usize = 40;
const KNOCK_BYTES: usize = 54;
const REFUSAL: [u8; 20] = [0; 20];

fn start(ports: &Ports, rank: usize, more: &str) -> Rank {
    Rank::start(format!("{} {SECRET} {more}", master(ports, rank, 2)), LONG)
}

fn listen(host: &str, port: u16) -> TcpListener {
    let listener = TcpListener::bind((host, port)).unwrap();
    // Its connections inherit that.
    socket2::SockRef::from(&listener).set_read_timeout(Some(LONG)).unwrap();
    listener
}

fn read(mut stream: &TcpStream, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    stream.read_exact(&mut bytes).unwrap();
    bytes
}

/// All that comes until the other end hangs up.
fn rest_of(mut stream: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Err(cause) = stream.read_to_end(&mut bytes) {
        assert_eq!(cause.kind(), std::io::ErrorKind::ConnectionReset);
    }
    bytes
}

/// Passes one connection on to the hub, with a bit of the visitor's byte number `flipped` changed.
/// Gives what the hub and the visitor said.
fn relay(listener: TcpListener, hub: u16, flipped: Option<usize>) -> JoinHandle<[Vec<u8>; 2]> {
    let pass = |mut from: &TcpStream, mut to: &TcpStream, flipped: Option<usize>| {
        let (mut said, mut piece) = (Vec::new(), [0; 4096]);
        while let Ok(len @ 1..) = from.read(&mut piece) {
            let at = flipped.and_then(|at| at.checked_sub(said.len())).filter(|&at| at < len);
            at.into_iter().for_each(|at| piece[at] ^= 1);
            said.extend(&piece[..len]);
            _ = to.write_all(&piece[..len]);
        }
        _ = to.shutdown(Shutdown::Write);
        said
    };
    thread::spawn(move || {
        let (visitor, hub) = (listener.accept().unwrap().0, dial(hub));
        drop(listener);
        thread::scope(|threads| {
            let of_hub = threads.spawn(|| pass(&hub, &visitor, None));
            let of_visitor = pass(&visitor, &hub, flipped);
            [of_hub.join().unwrap(), of_visitor]
        })
    })
}

#[test]
fn ranks_with_one_secret_meet_by_any_kind_of_address() {
    let ports = Ports::reserve();
    for more in ["", "MASTER_ADDR=::1", "MASTER_ADDR=localhost"] {
        let [visitor, hub] = [1, 0].map(|rank| start(&ports, rank, more));
        visitor.assert_was(1, 2);
        hub.assert_was(0, 2);
    }
}

#[test]
fn ranks_that_differ_in_the_secret_are_told_so_and_never_shown_it() {
    let cases = [
        (
            SECRET,
            OTHER_SECRET,
            "refused a caller with another RONDEL_SECRET",
            "has another RONDEL_",
        ),
        (SECRET, "", "ranks [1] did not join", "has RONDEL_SECRET, but this rank has none"),
        ("", SECRET, "ranks [1] did not join", "the rank 0 that answered has none"),
        ("RONDEL_SECRET=0f1e2d3c4b5a697", "RONDEL_SECRET=0f1e2d", "16 characters", "16 characters"),
    ];
    for (of_hub, of_visitor, hub_hears, visitor_hears) in cases {
        let ports = Ports::reserve();
        let ranks = [(0, of_hub), (1, of_visitor)].map(|(rank, secret)| {
            let variables = format!("{} {secret}", master(&ports, rank, 2));
            thread::spawn(move || connect(&variables, SHORT).err().expect("it fails"))
        });
        for (rank, text) in ranks.into_iter().zip([hub_hears, visitor_hears]) {
            let error = rank.join().unwrap();
            assert!(error.to_string().contains(text), "{error}");
            assert!(!format!("{error} {error:?}").contains("0f1e2d"), "{error}");
        }
    }
}

#[test]
fn a_caller_without_the_secret_learns_nothing_that_comes_of_it_and_disturbs_nobody() {
    let ports = Ports::reserve();
    let open_hub = Rank::start(master(&ports, 0, 2), LONG);
    let public_token = greeted(ports.first).1;
    Rank::start(master(&ports, 1, 2), LONG).assert_was(1, 2);
    open_hub.assert_was(0, 2);

    let hub = start(&ports, 0, "");
    // With no secret, the first would join, and the others would fail the job.
    for words in [[1, OWN_ORDER, 1, 2], [1, OWN_ORDER, 0, 2], [2, OWN_ORDER, 1, 2]] {
        let (mut stranger, token) = greeted(ports.first);
        assert_eq!(token, public_token);
        read(&stranger, 16);
        stranger.write_all(&[hello(&token, words), vec![0; 14]].concat()).unwrap();
        assert_eq!(rest_of(stranger), REFUSAL);
    }
    let _silent = Vec::from_iter((0..200).map(|_| greeted(ports.first)));
    start(&ports, 1, "").assert_was(1, 2);
    hub.assert_was(0, 2);
}

#[test]
fn a_squatter_that_greets_as_the_hub_does_is_passed_over() {
    let gave_up = [&[0][..], &11u64.to_le_bytes(), b"go away now"].concat();
    for (mark, answer) in [(b's', &[][..]), (b's', &REFUSAL), (b's', &gave_up), (b'h', &gave_up)] {
        let ports = Ports::reserve();
        let squatter = listen("127.0.0.1", ports.first);
        let visitor = start(&ports, 1, "");
        let mut victim = squatter.accept().unwrap().0;
        // It has the greeting from an earlier hub, which it has kept from the first port.
        let earlier = Rank::start(format!("{} {OTHER_SECRET}", master(&ports, 0, 2)), SHORT);
        let mut greeting = read(&dial(ports.first + 1), CHALLENGE_BYTES);
        greeting[7] = mark;
        victim.write_all(&greeting).unwrap();
        if mark == b's' {
            read(&victim, KNOCK_BYTES);
        }
        _ = victim.write_all(answer);
        earlier.assert_failed(&["ranks [1] did not join"]);
        start(&ports, 0, "").assert_was(0, 2);
        visitor.assert_was(1, 2);
        assert_eq!(rest_of(victim), []);
    }
}

#[test]
fn a_squatter_that_leaves_its_port_but_keeps_a_connection_silent_is_passed_over() {
    let ports = Ports::reserve();
    let squatter = listen("127.0.0.1", ports.first);
    let visitor = start(&ports, 1, "");
    let _victim = squatter.accept().unwrap();
    drop(squatter);
    start(&ports, 0, "").assert_was(0, 2);
    visitor.assert_was(1, 2);
}

#[test]
fn a_process_with_the_same_rank_and_another_secret_disturbs_nobody() {
    let ports = Ports::reserve();
    let hub = start(&ports, 0, "");
    drop(dial(ports.first));
    let leftover = Rank::start(format!("{} {OTHER_SECRET}", master(&ports, 0, 2)), SHORT);
    leftover.assert_failed(&["ranks [1] did not join"]);
    start(&ports, 1, "").assert_was(1, 2);
    hub.assert_was(0, 2);
}

#[test]
fn a_squatter_that_passes_all_on_to_the_hub_is_refused() {
    // A host's other address, and in the second case another port as well.
    for hub_port in [0, 1] {
        let ports = Ports::reserve();
        let _store = (hub_port == 1).then(|| listen("127.0.0.1", ports.first));
        let squatter = relay(listen("127.0.0.2", ports.first), ports.first + hub_port, None);
        let hub = start(&ports, 0, "");
        let misled = format!("{} {SECRET} MASTER_ADDR=127.0.0.2", master(&ports, 1, 2));
        Rank::start(misled, 2 * SHORT).assert_failed(&["another RONDEL_SECRET"]);
        assert_eq!(squatter.join().unwrap()[0][CHALLENGE_BYTES..], REFUSAL);
        start(&ports, 1, "").assert_was(1, 2);
        hub.assert_was(0, 2);
    }
}

/// Runs a job whose visitor is in another network namespace, where it finds only a relay at the hub's
/// address. That is all that someone on the path between two hosts is.
fn overhear(ports: &Ports, flipped: Option<usize>) -> ([Rank; 2], [Vec<u8>; 2]) {
    let elsewhere = || {
        // SAFETY: it takes no pointer, and moves only this thread and those that it starts.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
        let up = std::process::Command::new("ip").args(["link", "set", "lo", "up"]).status();
        assert!(up.unwrap().success());
        (listen("127.0.0.1", ports.first), start(ports, 1, ""))
    };
    let (listener, visitor) = thread::scope(|threads| threads.spawn(elsewhere).join().unwrap());
    let ranks = [start(ports, 0, ""), visitor];
    (ranks, relay(listener, ports.first, flipped).join().unwrap())
}

#[test]
#[ignore = "needs root and iproute2, for a network namespace"]
fn a_recorded_meeting_shows_no_entry_and_cannot_be_replayed() {
    let ports = Ports::reserve();
    let (ranks, [of_hub, of_visitor]) = overhear(&ports, None);
    ranks.into_iter().enumerate().for_each(|(number, rank)| rank.assert_was(number, 2));
    for (said, entry) in [(&of_hub, entry(1, 0)), (&of_visitor, entry(0, 1))] {
        assert!(said.len() > entry.len() && !said.windows(16).any(|it| it == &entry[..16]));
    }

    let squatter = listen("127.0.0.1", ports.first);
    let visitor = Rank::start(format!("{} {SECRET}", master(&ports, 1, 2)), SHORT);
    let mut victim = squatter.accept().unwrap().0;
    drop(squatter);
    victim.write_all(&of_hub[..CHALLENGE_BYTES]).unwrap();
    read(&victim, KNOCK_BYTES);
    victim.write_all(&of_hub[CHALLENGE_BYTES..][..REFUSAL.len()]).unwrap();
    assert_eq!(rest_of(victim), []);
    visitor.assert_failed(&["another RONDEL_SECRET"]);

    let hub = start(&ports, 0, "");
    let mut stranger = dial(ports.first);
    read(&stranger, CHALLENGE_BYTES);
    stranger.write_all(&of_visitor[..KNOCK_BYTES]).unwrap();
    assert_eq!(rest_of(stranger), REFUSAL);
    start(&ports, 1, "").assert_was(1, 2);
    hub.assert_was(0, 2);
}

#[test]
#[ignore = "needs root and iproute2, for a network namespace"]
fn an_entry_that_is_altered_on_the_way_is_an_error() {
    let ports = Ports::reserve();
    overhear(&ports, Some(1000)).0.into_iter().for_each(|it| it.assert_failed(&["was altered"]));
}
