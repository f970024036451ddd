//! What an outbox promises beyond any transport: one write for many readers, and room despite slow ones.
#![cfg(not(loom))]

use std::collections::{BTreeSet, VecDeque};

use rondel_transport::shm::{self, SharedMemory};
use rondel_transport::{Arrival, Frame, Frames, Hold, Liveness, Name, RemoteMemory, SMALL_PAYLOAD};

fn ends(ranks: usize) -> Vec<SharedMemory> {
    // Two for each rank, of all the tests that may run at once.
    rondel_transport::process::make_room_for_descriptors(2048);
    shm::threads(ranks).unwrap().into_iter().map(|it| it.0).collect()
}

/// Sends `len` bytes that are all `fill`, under a name if there is one. Says whether it had to write them.
fn send(
    end: &mut SharedMemory,
    peer: usize,
    len: usize,
    fill: u8,
    name: Option<u64>,
) -> Option<bool> {
    let (start, is_filled) = match name.map(|it| Name { message: [it, 0], bytes: [0, len] }) {
        Some(name) => end.reserve_named(peer, name).map(|it| (it.start, it.is_filled)),
        None => end.reserve(peer, len).map(|it| (it, false)),
    }
    .or_else(|| (end.flush(), None).1)?;
    // SAFETY: the room was just reserved for this length.
    unsafe {
        start.write_bytes(fill, if is_filled { 0 } else { len });
        end.post(peer, &[fill.into(); 5], len);
    }
    end.flush();
    Some(!is_filled)
}

#[track_caller]
fn assert_whole(frame: &Frame) {
    // SAFETY: it is not released yet, or is held.
    let payload = unsafe { std::slice::from_raw_parts(frame.payload, frame.len) };
    assert!(payload.iter().fold(true, |all, &byte| all & (u64::from(byte) == frame.header[0])));
}

fn take(end: &mut SharedMemory, holds: bool) -> Option<(Frame, Option<Hold>)> {
    let Arrival::Frame(frame) = end.receive()? else { return take(end, holds) };
    assert_whole(&frame);
    let hold = holds.then(|| end.hold(frame.peer).unwrap());
    // SAFETY: it has just come.
    unsafe { end.release(frame.peer) };
    end.flush();
    Some((frame, hold))
}

/// Sends `peer` ever shorter frames, until it has no room for any.
fn jam(end: &mut SharedMemory, peer: usize) {
    for len in [64 << 10, 5000, SMALL_PAYLOAD, 0] {
        while send(end, peer, len, 1, None).is_some() {}
    }
}

#[test]
fn a_named_payload_is_written_once_and_read_by_all_in_one_place() {
    let mut ends = ends(32);
    let writes =
        (1..32).filter(|&peer| send(&mut ends[0], peer, 9000, 7, Some(1)).unwrap()).count();
    let places =
        BTreeSet::from_iter(ends[1..].iter_mut().map(|it| take(it, false).unwrap().0.payload));
    assert_eq!((writes, places.len()), (1, 1));
}

#[test]
fn a_reader_that_keeps_up_gets_room_however_many_others_never_read() {
    for ranks in [3, 12, 40, 200] {
        let mut ends = ends(ranks);
        (2..ranks).for_each(|peer| jam(&mut ends[0], peer));
        let (mut received, mut turns) = (0, 0);
        while received < 1 << 20 {
            let len = ends[0].long_piece_bytes(1, usize::MAX);
            if send(&mut ends[0], 1, len, 2, None).is_none() {
                assert!(matches!(ends[0].receive(), Some(Arrival::Movement)), "{ranks} ranks");
            }
            received += take(&mut ends[1], false).map_or(0, |it| it.0.len);
            turns += 1;
            assert!(turns < 4000, "{ranks} ranks");
        }
    }
}

#[test]
fn readers_that_are_gone_give_all_their_room_back() {
    let mut ends = ends(200);
    (2..200).for_each(|peer| jam(&mut ends[0], peer));
    assert_eq!(send(&mut ends[0], 1, 64 << 10, 2, None), None);
    ends[2..].iter_mut().for_each(Liveness::leave);
    while ends[0].receive().is_some() {}
    assert!((0..4).all(|_| send(&mut ends[0], 1, 64 << 10, 2, None).is_some()));
}

#[test]
fn a_busy_pair_borrows_cells_and_gives_them_up_for_another() {
    let mut ends = ends(200);
    for peer in 1..10 {
        // A refusal asks one more reader for its cells.
        let sent = (0..1000).filter(|_| send(&mut ends[0], peer, 0, 0, None).is_some()).count();
        assert_eq!(sent, 127, "rank {peer}");
        while take(&mut ends[peer], false).is_some() {}
    }
}

#[test]
fn frames_stay_whole_and_in_order_whatever_is_named_held_or_left_unread() {
    for (seed, ranks) in [(1, 2), (2, 5), (3, 20), (4, 140)] {
        let (mut ends, mut random) = (ends(ranks), fastrand::Rng::with_seed(seed));
        let mut unread = vec![VecDeque::new(); ranks];
        let mut held = Vec::from_iter((0..ranks).map(|_| Vec::<(Frame, Hold)>::new()));
        for step in 0..60_000_u64 {
            // Now one reader is busy, and now all are.
            let peer = if step / 3000 % 2 == 0 {
                random.usize(..ranks)
            } else {
                step as usize / 3000 % ranks
            };
            let name = Some(step / 16).filter(|_| random.bool());
            let mut draw = fastrand::Rng::with_seed(name.unwrap_or(step));
            let (len, fill) = (draw.usize(..64 << 10) >> draw.u32(..14), draw.u8(..));
            if send(&mut ends[0], peer, len, fill, name).is_some() {
                unread[peer].push_back((len, u64::from(fill)));
            }
            for _ in 0..random.usize(..8).saturating_sub(4) * usize::from(step % 500 > 200) * 3 {
                let Some((frame, hold)) = take(&mut ends[peer], random.u8(..8) == 0) else { break };
                assert_eq!(Some((frame.len, frame.header[0])), unread[peer].pop_front());
                held[peer].extend(hold.map(|it| (frame, it)));
            }
            if !held[peer].is_empty() && random.u8(..4) == 0 {
                let index = random.usize(..held[peer].len());
                let (frame, hold) = held[peer].swap_remove(index);
                assert_whole(&frame);
                ends[peer].unhold(0, hold);
            }
        }
        for (peer, unread) in unread.into_iter().enumerate() {
            held[peer].drain(..).for_each(|it| ends[peer].unhold(0, it.1));
            assert_eq!(std::iter::from_fn(|| take(&mut ends[peer], false)).count(), unread.len());
        }
        assert!((0..ranks).all(|peer| send(&mut ends[0], peer, SMALL_PAYLOAD, 0, None).is_some()));
    }
}

#[test]
fn a_peer_that_was_dropped_for_its_silence_is_heard_again() {
    let mut ends = ends(30);
    for _ in 0..3 {
        (1..30).for_each(|peer| _ = send(&mut ends[peer], 0, 8, 0, None).unwrap());
        assert_eq!(std::iter::from_fn(|| take(&mut ends[0], false)).count(), 29);
        assert!((0..5000).all(|_| ends[0].receive().is_none()));
    }
}

#[test]
fn private_memory_is_fetched_but_never_viewed_and_only_if_that_saves_a_copy() {
    let (mut ends, bytes) = (ends(2), Vec::from_iter((0..100_000).map(|it| it as u8)));
    assert_eq!(ends[0].refer(1, &bytes[..], 0), None);
    let (loan, mut fetched) = (ends[0].refer(1, &bytes[..], 2).unwrap(), vec![0; 70_000]);
    // SAFETY: the vector can be written.
    let mut fetch = |at| unsafe { ends[1].fetch(0, loan, at, &raw mut fetched[..]) };
    assert_eq!([fetch(30_001), fetch(30_000)], [false, true]);
    assert!(fetched == bytes[30_000..] && ends[1].view(0, loan, 1).is_none());
}
