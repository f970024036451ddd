//! What every transport must do. A new one adds a line at the end.
#![cfg(not(loom))]

#[path = "conformance/fates.rs"]
mod fates;
#[path = "conformance/reads.rs"]
mod reads;
#[path = "doubles/simulated.rs"]
mod simulated;

use std::time::{Duration, Instant};

use rondel_transport::connect::{Kind, Options, connect};
use rondel_transport::launch::among_threads;
use rondel_transport::network::TICK;
use rondel_transport::{
    Arrival, Frames, Header, Liveness, Router, SMALL_PAYLOAD, Sleep, Sleeper, Transport, shm,
};

const DEADLINE: Duration = Duration::from_secs(30);

fn eventually<R>(mut attempt: impl FnMut() -> Option<R>) -> R {
    let began = Instant::now();
    loop {
        match attempt() {
            Some(result) => return result,
            None => assert!(began.elapsed() < DEADLINE, "nothing happened"),
        }
        std::thread::yield_now();
    }
}

fn try_send(end: &mut impl Transport, peer: usize, header: Header, payload: &[u8]) -> Option<()> {
    let room = end.reserve(peer, payload.len())?;
    // SAFETY: the room was just reserved for this length.
    unsafe {
        end.fill(peer, room, payload.as_ptr(), payload.len());
        end.post(peer, &header, payload.len());
    }
    end.flush();
    Some(())
}

#[derive(Debug, PartialEq)]
enum Heard {
    Frame(usize, Header, Vec<u8>),
    Departure(usize),
}

fn try_hear(end: &mut impl Transport) -> Option<Heard> {
    let heard = match end.receive()? {
        Arrival::Heading(_) | Arrival::Movement => return try_hear(end),
        Arrival::Departure(peer) => Heard::Departure(peer),
        // SAFETY: the payload is copied before the frame is released.
        Arrival::Frame(frame) => unsafe {
            let payload = std::slice::from_raw_parts(frame.payload, frame.len).to_vec();
            end.release(frame.peer);
            Heard::Frame(frame.peer, frame.header, payload)
        },
    };
    end.flush();
    Some(heard)
}

#[derive(Debug, PartialEq)]
enum Fate {
    Left,
    Died,
    Unreachable,
}

fn known_fate(end: &impl Transport, peer: usize) -> Fate {
    match (end.has_died(peer), end.why_unreachable(peer)) {
        (false, None) => Fate::Left,
        (true, None) => Fate::Died,
        (false, Some(_)) => Fate::Unreachable,
        (true, Some(why)) => panic!("a dead rank is unreachable too: {why}"),
    }
}

/// Waits for the departure of `peer`, past any frames.
fn fate_of(end: &mut impl Transport, peer: usize) -> Fate {
    while eventually(|| try_hear(end).or_else(nap)) != Heard::Departure(peer) {}
    known_fate(end, peer)
}

fn nap<T>() -> Option<T> {
    std::thread::sleep(Duration::from_micros(200));
    None
}

/// Lets a network go on with what it has begun. Nothing may arrive.
fn tend(end: &mut impl Transport) {
    assert_eq!(try_hear(end), None);
}

/// Opens the way between ranks 0 and 1, which takes both ends.
fn introduce<T: Transport>(first: &mut T, second: &mut T) {
    eventually(|| {
        tend(first);
        tend(second);
        first.reserve(1, 0).and(second.reserve(0, 0))
    });
}

fn payload(from: usize, number: u64, len: usize) -> Vec<u8> {
    (0..len).map(|i| (i * 7 + from * 31 + number as usize) as u8).collect()
}

fn all_to_all<T: Transport>(ends: Vec<T>) {
    const FRAMES: u64 = 600;
    let ranks = ends.len();
    let talk = |mut end: T| {
        let rank = end.rank();
        let mut random = fastrand::Rng::with_seed(rank as u64);
        let (mut sent, mut heard) = (vec![0; ranks], vec![0; ranks]);
        eventually(|| {
            for (peer, sent) in sent.iter_mut().enumerate() {
                let most = [0, 100, SMALL_PAYLOAD, end.piece_bytes(peer)][random.usize(..4)];
                let (len, number) = (random.usize(..=most), *sent);
                let header = [number, len as u64, peer as u64, !number, u64::MAX];
                if number < FRAMES {
                    let bytes = payload(rank, number, len);
                    *sent += u64::from(try_send(&mut end, peer, header, &bytes).is_some());
                }
            }
            while let Some(Heard::Frame(peer, header, bytes)) = try_hear(&mut end) {
                let number = heard[peer];
                assert_eq!(header, [number, bytes.len() as u64, rank as u64, !number, u64::MAX]);
                assert_eq!(bytes, payload(peer, number, bytes.len()));
                heard[peer] += 1;
            }
            sent.iter().chain(&heard).all(|&count| count == FRAMES).then_some(())
        });
        end.leave();
        eventually(|| try_hear(&mut end).map_or(!end.has_backlog(), |_| false).then_some(()));
    };
    std::thread::scope(|threads| ends.into_iter().for_each(|end| _ = threads.spawn(|| talk(end))));
}

fn fills_and_drains<T: Transport>(mut ends: Vec<T>) {
    let [sender, receiver] = &mut ends[..] else { unreachable!() };
    introduce(sender, receiver);
    let sent = (0..100_000)
        .take_while(|&number| try_send(sender, 1, [number; 5], &[7; SMALL_PAYLOAD]).is_some())
        .count();
    assert!((1..100_000).contains(&sent), "{sent} frames fitted");
    for number in 0..sent as u64 {
        let expected = Heard::Frame(0, [number; 5], vec![7; SMALL_PAYLOAD]);
        assert_eq!(eventually(|| try_hear(sender).or_else(|| try_hear(receiver))), expected);
    }
    eventually(|| {
        tend(sender);
        try_send(sender, 1, [0; 5], &[7; SMALL_PAYLOAD])
    });
}

fn departs<T: Transport>(mut ends: Vec<T>) {
    let [stayer, leaver] = &mut ends[..] else { unreachable!() };
    introduce(stayer, leaver);
    eventually(|| try_send(leaver, 0, [9; 5], b"farewell"));
    leaver.leave();
    let mut hear = || {
        try_hear(leaver);
        try_hear(stayer)
    };
    assert_eq!(eventually(&mut hear), Heard::Frame(1, [9; 5], b"farewell".into()));
    assert_eq!(eventually(&mut hear), Heard::Departure(1));
    assert!((0..100).all(|_| hear().is_none()));
    assert_eq!(known_fate(stayer, 1), Fate::Left);
}

/// Rank 0 goes at once, with input unread or its output jammed, while rank 1 looks away.
fn goes<T: Transport>(ends: impl Fn() -> Vec<T>, fate: Fate) {
    for (has_unread_input, is_jammed) in
        [(false, false), (true, false), (false, true), (true, true)]
    {
        let [mut goer, mut stayer] = ends().try_into().ok().unwrap();
        introduce(&mut goer, &mut stayer);
        is_jammed.then(|| jam(&mut goer));
        has_unread_input.then(|| eventually(|| try_send(&mut stayer, 0, [0; 5], &[])));
        (fate == Fate::Died).then(|| goer.announce_death());
        goer.leave();
        goer.abandon();
        drop(goer);
        // A kernel answers this with a reset, and drops what it had yet to deliver.
        try_send(&mut stayer, 0, [0; 5], &[]);
        assert_eq!(fate_of(&mut stayer, 0), fate, "unread {has_unread_input}, jammed {is_jammed}");
    }
}

fn departs_unheard<T: Transport>(mut ends: Vec<T>) {
    ends.pop();
    ends[0].expect(1);
    assert_eq!(eventually(|| try_hear(&mut ends[0])), Heard::Departure(1));
    assert_eq!(known_fate(&ends[0], 1), Fate::Left);
}

/// Each large frame lands if it can, and every other one is recalled on its way.
fn lands<T: Transport>(mut ends: Vec<T>) {
    let [sender, receiver] = &mut ends[..] else { unreachable!() };
    introduce(sender, receiver);
    for number in 0..8 {
        let bytes = payload(0, number, sender.piece_bytes(1));
        let mut place = vec![0; bytes.len()];
        eventually(|| try_send(sender, 1, [number; 5], &bytes));
        let frame = eventually(|| {
            tend(sender);
            match receiver.receive()? {
                Arrival::Frame(frame) => return Some(frame),
                // SAFETY: `place` is as long as the payload, and outlives the frame.
                Arrival::Heading(_) => unsafe { receiver.land(0, place.as_mut_ptr()) },
                _ => return None,
            }
            if number % 2 == 1 {
                receiver.recall(0);
                place.fill(0);
            }
            None
        });
        // SAFETY: the frame is released after it is read.
        unsafe {
            assert!(std::slice::from_raw_parts(frame.payload, frame.len) == bytes);
            receiver.release(0);
        }
        receiver.flush();
        assert!(frame.payload == place.as_ptr() || place.iter().all(|&byte| byte == 0));
    }
}

/// Sends until the way stays full.
fn jam(end: &mut impl Transport) {
    let began = Instant::now();
    while try_send(end, 1, [0; 5], &[0; SMALL_PAYLOAD]).is_some() {
        while try_send(end, 1, [0; 5], &[0; SMALL_PAYLOAD]).is_some() {}
        assert!(began.elapsed() < DEADLINE, "the way never stays full");
        std::thread::sleep(Duration::from_millis(60));
        tend(end);
    }
}

/// A transport need not lend, nor manage to read what is lent. What it does read is true.
fn refers<T: Transport>(mut ends: Vec<T>) {
    let bytes = payload(0, 0, 50_000);
    for _ in 0..50 {
        let Some(reference) = ends[0].refer(1, &bytes[..], 0) else { continue };
        if let Some(view) = ends[1].view(0, reference, bytes.len()) {
            // SAFETY: the loan stands.
            assert_eq!(unsafe { std::slice::from_raw_parts(view, bytes.len()) }, bytes);
        }
        assert_eq!(ends[1].view(0, reference, bytes.len() + 1), None);
        assert!(ends[1].is_lent(0, reference));
        ends[0].withdraw(1, reference);
        assert!(!ends[1].is_lent(0, reference));
    }
}

/// Rank 0 does `prepare` and goes to sleep; then `wake` acts on both ends.
fn wakes<T: Sleep>(ends: Vec<(T, T::Sleeper)>, prepare: fn(&mut T), wake: fn(&mut T, &mut T)) {
    let mut ends = ends.into_iter();
    let ((mut own, mut sleeper), (mut peer, _)) = (ends.next().unwrap(), ends.next().unwrap());
    introduce(&mut own, &mut peer);
    prepare(&mut own);
    // A network takes naps for as long as its descriptors may miss something.
    eventually(|| {
        let limit = own.announce_sleep();
        tend(&mut own);
        limit.is_none_or(|limit| limit >= TICK).then_some(()).or_else(|| {
            own.announce_awake();
            sleeper.sleep(limit);
            None
        })
    });
    let began = Instant::now();
    let sleeping = std::thread::spawn(move || sleeper.sleep(Some(DEADLINE)));
    std::thread::sleep(Duration::from_millis(30));
    assert!(!sleeping.is_finished(), "it woke for no reason");
    wake(&mut own, &mut peer);
    sleeping.join().unwrap();
    assert!(began.elapsed() < DEADLINE, "it slept until its timeout");
}

macro_rules! sleep_tests {
    ([$(#[$mark:meta])?]) => {};
    ([$(#[$mark:meta])?] $sleepers:expr) => {
        #[test]
        $(#[$mark])?
        fn a_frame_wakes_a_sleeper() {
            wakes($sleepers(2), |_| (), |_, peer| try_send(peer, 0, [0; 5], &[]).unwrap());
        }

        #[test]
        $(#[$mark])?
        fn room_wakes_a_sleeper() {
            wakes(
                $sleepers(2),
                jam,
                |_, peer| while try_hear(peer).is_some() {},
            );
        }

        #[test]
        $(#[$mark])?
        fn a_departure_wakes_a_sleeper() {
            wakes($sleepers(2), |_| (), |_, peer| peer.leave());
        }

        #[test]
        $(#[$mark])?
        fn another_thread_can_interrupt_a_sleeper() {
            wakes($sleepers(2), |_| (), |own, _| own.interrupt_sleep());
        }
    };
}

macro_rules! conformance {
    ($(#[$mark:meta])? $name:ident, $ends:expr $(, sleeps: $sleepers:expr)?) => {
        mod $name {
            use super::*;

            #[test]
            $(#[$mark])?
            fn frames_of_every_size_arrive_whole_and_in_order() {
                [1, 2, 5].into_iter().for_each(|ranks| all_to_all($ends(ranks)));
            }

            #[test]
            $(#[$mark])?
            fn a_full_way_refuses_frames_until_the_peer_receives() {
                fills_and_drains($ends(2));
            }

            #[test]
            $(#[$mark])?
            fn a_departure_is_reported_once_after_the_last_frame() {
                departs($ends(2));
            }

            #[test]
            $(#[$mark])?
            fn a_rank_that_leaves_has_not_died_whatever_it_abandons() {
                goes(|| $ends(2), Fate::Left);
            }

            #[test]
            $(#[$mark])?
            fn a_rank_that_announces_its_death_has_died() {
                goes(|| $ends(2), Fate::Died);
            }

            #[test]
            $(#[$mark])?
            fn a_peer_that_is_expected_departs_though_it_never_spoke() {
                departs_unheard($ends(2));
            }

            #[test]
            $(#[$mark])?
            fn a_large_frame_arrives_whole_wherever_it_lands() {
                lands($ends(2));
            }

            #[test]
            $(#[$mark])?
            fn a_reference_shows_the_senders_bytes_and_no_more() {
                refers($ends(2));
            }

            sleep_tests!([$(#[$mark])?] $($sleepers)?);
        }
    };
}

fn threads(ranks: usize) -> Vec<(shm::SharedMemory, shm::NodeSleeper)> {
    shm::threads(ranks).unwrap()
}

/// Each end has its own mapping and descriptors, as in a process of its own.
fn joined(ranks: usize) -> Vec<(Router, shm::NodeSleeper)> {
    connected(ranks, 1, Options::default())
}

/// Ranks on `nodes` nodes in turn, which start up as a job's do.
fn connected(ranks: usize, nodes: usize, options: Options) -> Vec<(Router, shm::NodeSleeper)> {
    std::thread::scope(|threads| {
        let joining = among_threads(ranks).into_iter().map(|mut launcher| {
            let options =
                Options { node: (launcher.rank() % nodes).to_string(), ..options.clone() };
            threads.spawn(move || connect(&mut launcher, &options).unwrap().end)
        });
        joining.collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn tcp(ranks: usize) -> Vec<(Router, shm::NodeSleeper)> {
    connected(ranks, 1, Options { transports: vec![Kind::Tcp], ..Options::default() })
}

fn tcp_on_ipv6(ranks: usize) -> Vec<(Router, shm::NodeSleeper)> {
    connected(ranks, 2, Options { interfaces: "::1".parse().unwrap(), ..Options::default() })
}

/// `.ci/libfabric` names each provider in turn.
fn fabric(ranks: usize) -> Vec<(Router, shm::NodeSleeper)> {
    let provider = std::env::var("FABRIC_PROVIDER").unwrap_or_else(|_| "tcp".into());
    let (transports, providers) = (vec![Kind::Libfabric], provider.parse().unwrap());
    connected(ranks, 1, Options { transports, providers, ..Options::default() })
}

/// Two ends whose provider has connected, so that only a frame itself can announce it.
fn acquainted_fabric(ranks: usize) -> Vec<(Router, shm::NodeSleeper)> {
    let mut ends = fabric(ranks);
    let [(first, _), (second, _)] = &mut ends[..] else { unreachable!() };
    introduce(first, second);
    let greet = |from: &mut Router, to: &mut Router| {
        try_send(from, to.rank(), [0; 5], &[]).unwrap();
        eventually(|| try_hear(from).or_else(|| try_hear(to)));
    };
    greet(first, second);
    greet(second, first);
    let began = Instant::now();
    while began.elapsed() < TICK {
        tend(first);
        tend(second);
        std::thread::sleep(Duration::from_millis(1));
    }
    ends
}

fn awake<T, S>(ends: Vec<(T, S)>) -> Vec<T> {
    ends.into_iter().map(|(transport, _)| transport).collect()
}

#[test]
fn a_network_keeps_its_log_until_it_is_taken_even_after_leaving() {
    let [mut first, mut second] = awake(tcp(2)).try_into().ok().unwrap();
    introduce(&mut first, &mut second);
    first.leave();
    let [line] = first.take_log().try_into().unwrap();
    assert!(line.starts_with("connected to rank 1 at "), "{line}");
    assert!(first.take_log().is_empty());
}

conformance!(between_threads, |ranks| awake(threads(ranks)), sleeps: threads);
conformance!(between_processes, |ranks| awake(joined(ranks)), sleeps: joined);
conformance!(simulated_network, |ranks| simulated::network(ranks, ranks as u64));
conformance!(over_tcp, |ranks| awake(tcp(ranks)), sleeps: tcp);
conformance!(over_shared_memory_and_ipv6, |ranks| awake(tcp_on_ipv6(ranks)));
conformance!(
    #[ignore = "needs libfabric: run .ci/libfabric"]
    over_libfabric,
    |ranks| awake(fabric(ranks)),
    sleeps: acquainted_fabric
);
