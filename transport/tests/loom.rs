//! The router over shared memory's outboxes, doorbells and loans, in every order that loom can find.
//!
//! A lost wake-up shows as a deadlock. Threads hand their ends back rather than drop them, since a
//! departure would wake the peer and hide it. `docs/concurrency.md` says how to run this.
#![cfg(loom)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use loom::sync::Mutex;
use loom::sync::atomic::{AtomicU8, Ordering::Relaxed};
use loom::thread;
use rondel_transport::shm::{self, NodeSleeper};
use rondel_transport::{
    Arrival, Frame, Frames, Liveness, Name, Reference, RemoteMemory, Router, SMALL_PAYLOAD, Sleep,
    Sleeper,
};

/// Unless `LOOM_MAX_PREEMPTIONS` is set.
const PREEMPTIONS: usize = 3;

/// The frames that a pair's cells hold under loom.
const CELLS: u8 = 2;

/// Checks `scenario` on a new job each time. loom's own time limit would pass a model unfinished.
fn model<const RANKS: usize>(scenario: fn([End; RANKS])) {
    let deadline = Instant::now() + Duration::from_secs(120);
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(PREEMPTIONS);
    builder.check(move || {
        assert!(Instant::now() < deadline, "the model is past its deadline");
        let mut ends = shm::threads(RANKS).unwrap().into_iter().map(Router::within);
        scenario(std::array::from_fn(|_| {
            ends.next().map(|(end, sleeper)| End(end, sleeper)).unwrap()
        }));
    });
}

#[derive(Debug, PartialEq)]
enum Heard {
    Frame { peer: usize, number: u8 },
    Departure(usize),
}

/// Posts a frame filled with `number`. Even ones fit in their cell, and odd ones do not.
fn try_post(end: &mut Router, peer: usize, number: u8) -> Option<()> {
    let len = [8, SMALL_PAYLOAD][usize::from(number % 2)];
    let room = end.reserve(peer, len)?;
    // SAFETY: the room was just reserved for this length.
    unsafe {
        room.write_bytes(number, len);
        end.post(peer, &[number.into(); 5], len);
    }
    Some(())
}

/// Sends the odd `number` to each of `peers`, and checks that it is written only for the first.
fn post_to_all(end: &mut Router, peers: [usize; 2], number: u8) {
    let name = Name { message: [number.into(), 0], bytes: [0, SMALL_PAYLOAD] };
    for peer in peers {
        let room = end.reserve_named(peer, name).unwrap();
        assert_eq!(room.is_filled, peer != peers[0]);
        // SAFETY: the room was just reserved for this length.
        unsafe {
            room.start.write_bytes(number, if room.is_filled { 0 } else { SMALL_PAYLOAD });
            end.post(peer, &[number.into(); 5], SMALL_PAYLOAD);
        }
    }
    end.flush();
}

fn try_receive(end: &mut Router) -> Option<Result<Frame, Heard>> {
    match end.receive()? {
        Arrival::Heading(_) => unreachable!("outboxes deliver whole frames"),
        Arrival::Movement => try_receive(end),
        Arrival::Departure(peer) => Some(Err(Heard::Departure(peer))),
        Arrival::Frame(frame) => Some(Ok(frame)),
    }
}

/// # Safety
/// The frame has not been released, or is held.
unsafe fn read(frame: Frame) -> Heard {
    let number = frame.header[0] as u8;
    // SAFETY: the caller's promise.
    let payload = unsafe { std::slice::from_raw_parts(frame.payload, frame.len) };
    assert!(payload.iter().all(|&byte| byte == number), "frame {number} is damaged");
    Heard::Frame { peer: frame.peer, number }
}

fn try_hear(end: &mut Router) -> Option<Heard> {
    Some(match try_receive(end)? {
        Err(heard) => heard,
        // SAFETY: the payload is read before the frame is released.
        Ok(frame) => unsafe {
            let heard = read(frame);
            end.release(frame.peer);
            heard
        },
    })
}

struct End(Router, NodeSleeper);

impl End {
    /// Retries without sleeping or flushing, whose fences would hide a weak ordering in a cell.
    fn spin<R>(&mut self, mut attempt: impl FnMut(&mut Router) -> Option<R>) -> R {
        loop {
            match attempt(&mut self.0) {
                Some(result) => return result,
                None => thread::yield_now(),
            }
        }
    }

    /// Retries, sleeping as [`Sleep`] prescribes, and then flushes.
    fn block<R>(&mut self, mut attempt: impl FnMut(&mut Router) -> Option<R>) -> R {
        let mut result = attempt(&mut self.0);
        while result.is_none() {
            self.0.announce_sleep();
            result = attempt(&mut self.0);
            if result.is_none() {
                self.1.sleep(None);
            }
            self.0.announce_awake();
        }
        self.0.flush();
        result.unwrap()
    }

    fn send(&mut self, peer: usize, number: u8) {
        self.block(|end| try_post(end, peer, number));
    }

    fn expect(&mut self, peer: usize, number: u8) {
        assert_eq!(self.block(try_hear), Heard::Frame { peer, number });
    }

    fn spawn(mut self, part: impl FnOnce(&mut Self) + 'static) -> thread::JoinHandle<Self> {
        thread::spawn(move || {
            part(&mut self);
            self
        })
    }
}

/// Has rank 1 watch rank 0, which takes a flush.
fn acquainted([mut writer, mut reader]: [End; 2]) -> [End; 2] {
    writer.send(1, 100);
    reader.expect(0, 100);
    [writer, reader]
}

fn stream(frames: u8, ends: [End; 2]) {
    let [writer, mut reader] = acquainted(ends);
    let writer = writer.spawn(move |writer| {
        (0..frames).for_each(|number| writer.spin(|end| try_post(end, 1, number)));
    });
    for number in 0..frames {
        assert_eq!(reader.spin(try_hear), Heard::Frame { peer: 0, number });
    }
    writer.join().unwrap();
}

#[test]
fn a_frame_is_whole_when_it_is_seen() {
    model(|ends| stream(CELLS, ends));
}

#[test]
fn a_cell_is_reused_only_once_it_is_read() {
    model(|ends| stream(2 * CELLS + 1, ends));
}

#[test]
fn a_full_pair_has_no_room_until_a_frame_is_released() {
    model(|ends| {
        let [mut writer, reader] = acquainted(ends);
        (0..CELLS).for_each(|number| try_post(&mut writer.0, 1, number).unwrap());
        assert_eq!(try_post(&mut writer.0, 1, CELLS), None);
        let reader = reader.spawn(|reader| {
            assert_eq!(reader.spin(try_hear), Heard::Frame { peer: 0, number: 0 });
        });
        writer.spin(|end| try_post(end, 1, CELLS));
        assert_eq!(try_post(&mut writer.0, 1, CELLS + 1), None);
        reader.join().unwrap();
    });
}

#[test]
fn a_frame_wakes_a_sleeper() {
    model(|[writer, mut reader]| {
        let writer = writer.spawn(|writer| (0..2).for_each(|number| writer.send(1, number)));
        (0..2).for_each(|number| reader.expect(0, number));
        writer.join().unwrap();
    });
}

#[test]
fn two_peers_that_race_for_the_doorbell_are_both_heard() {
    model(|[mut reader, first, second]| {
        let writers = [first, second].map(|writer| writer.spawn(|writer| writer.send(0, 0)));
        let heard = [(); 2].map(|()| reader.block(try_hear));
        assert!([1, 2].iter().all(|&peer| heard.contains(&Heard::Frame { peer, number: 0 })));
        drop(writers.map(|writer| writer.join().unwrap()));
    });
}

#[test]
fn room_wakes_a_sleeper() {
    model(|[mut writer, reader]| {
        (0..CELLS).for_each(|number| writer.send(1, number));
        let reader = reader.spawn(|reader| (0..=CELLS).for_each(|number| reader.expect(0, number)));
        writer.send(1, CELLS);
        reader.join().unwrap();
    });
}

#[test]
fn one_write_stays_until_its_last_reader_is_done() {
    model(|[mut writer, mut fast, slow]| {
        post_to_all(&mut writer.0, [1, 2], 1);
        fast.expect(0, 1);
        let slow = slow.spawn(|slow| slow.expect(0, 1));
        // These go round all units.
        for number in [3, 5, 7] {
            writer.send(1, number);
            fast.expect(0, number);
        }
        slow.join().unwrap();
    });
}

#[test]
fn slow_readers_that_have_all_units_and_cells_hold_up_no_other() {
    model(|[mut writer, fast, mut slow, mut slower]| {
        [(2, 1), (2, 2), (3, 3)].into_iter().for_each(|(peer, number)| writer.send(peer, number));
        let fast = fast.spawn(|fast| [5, 7].into_iter().for_each(|number| fast.expect(0, number)));
        [5, 7].into_iter().for_each(|number| writer.send(1, number));
        let _fast = fast.join().unwrap();
        (1..=2).for_each(|number| slow.expect(0, number));
        slower.expect(0, 3);
    });
}

#[test]
fn a_dead_reader_gives_back_what_it_never_read() {
    model(|[mut writer, mut living, dying]| {
        post_to_all(&mut writer.0, [1, 2], 1);
        let dying = dying.spawn(|dying| {
            dying.0.announce_death();
            dying.0.leave();
        });
        living.expect(0, 1);
        assert_eq!(writer.block(try_hear), Heard::Departure(2));
        assert!(writer.0.has_died(2));
        assert!(writer.0.reserve(1, 2 * SMALL_PAYLOAD).is_some(), "a unit is lost");
        dying.join().unwrap();
    });
}

#[test]
fn a_held_payload_stays_and_the_end_of_the_hold_wakes_its_writer() {
    model(|[mut writer, reader]| {
        writer.send(1, 1);
        let reader = reader.spawn(|reader| {
            let frame = reader.block(try_receive).unwrap();
            let hold = reader.0.hold(0).unwrap();
            // SAFETY: the frame has just come, and is held while it is read.
            unsafe {
                reader.0.release(0);
                reader.expect(0, 2);
                assert_eq!(read(frame), Heard::Frame { peer: 0, number: 1 });
            }
            reader.0.unhold(0, hold);
            reader.0.flush();
        });
        writer.send(1, 2);
        let all_units = writer.block(|end| end.reserve(1, 2 * SMALL_PAYLOAD));
        // SAFETY: it was just reserved.
        unsafe { all_units.write_bytes(0, 2 * SMALL_PAYLOAD) };
        reader.join().unwrap();
    });
}

#[test]
fn a_pooled_cell_passes_to_another_pair_only_once_it_is_read() {
    model(|[mut writer, mut second, mut first]| {
        // The cell then has the number of the frame that the second reader will expect in it.
        [8, 10].into_iter().for_each(|number| writer.send(2, number));
        [8, 10].into_iter().for_each(|number| first.expect(0, number));
        [0, 2].into_iter().for_each(|number| writer.send(2, number));
        let first = first.spawn(|first| [0, 2].into_iter().for_each(|it| first.expect(0, it)));
        writer.send(1, 4);
        // Each try asks one more pair for cells.
        let has_cell = (0..3).any(|_| try_post(&mut writer.0, 1, 6).is_some());
        writer.0.flush();
        second.expect(0, 4);
        has_cell.then(|| second.expect(0, 6));
        assert_eq!(try_hear(&mut second.0), None);
        first.join().unwrap();
    });
}

#[test]
fn a_peer_that_is_dropped_as_it_writes_is_heard() {
    model(|[mut writer, mut reader, _other]| {
        writer.send(1, 0);
        reader.expect(0, 0);
        let writer = writer.spawn(|writer| writer.send(1, 2));
        let heard = (0..5).find_map(|_| try_hear(&mut reader.0));
        let _writer = writer.join().unwrap();
        let heard = heard.or_else(|| try_hear(&mut reader.0));
        assert_eq!(heard, Some(Heard::Frame { peer: 0, number: 2 }));
    });
}

#[test]
fn a_departure_wakes_a_sleeper() {
    model(|[leaver, mut stayer]| {
        let leaver = leaver.spawn(|leaver| leaver.0.leave());
        assert_eq!(stayer.block(try_hear), Heard::Departure(0));
        assert_eq!(try_hear(&mut stayer.0), None);
        leaver.join().unwrap();
    });
}

#[test]
fn a_departure_comes_after_the_last_frame() {
    model(|[leaver, mut stayer]| {
        let leaver = leaver.spawn(|leaver| {
            try_post(&mut leaver.0, 1, 0).unwrap();
            leaver.0.leave();
        });
        assert_eq!(stayer.spin(try_hear), Heard::Frame { peer: 0, number: 0 });
        assert_eq!(stayer.spin(try_hear), Heard::Departure(0));
        leaver.join().unwrap();
    });
}

#[test]
fn a_departure_seen_through_another_comes_after_the_last_frame_too() {
    model(|[leaver, mut stayer, mut other]| {
        other.0.leave();
        let leaver = leaver.spawn(|leaver| {
            try_post(&mut leaver.0, 1, 0).unwrap();
            leaver.0.leave();
        });
        let mut heard = Vec::from([(); 3].map(|()| stayer.spin(try_hear)));
        heard.retain(|heard| *heard != Heard::Departure(2));
        assert_eq!(heard, [Heard::Frame { peer: 0, number: 0 }, Heard::Departure(0)]);
        leaver.join().unwrap();
    });
}

#[test]
fn another_thread_of_the_rank_can_interrupt_its_sleep() {
    model(|[End(end, mut sleeper)]| {
        let shared = Arc::new(Mutex::new((end, false)));
        let other = shared.clone();
        let interrupter = thread::spawn(move || {
            let (end, has_work) = &mut *other.lock().unwrap();
            *has_work = true;
            end.interrupt_sleep();
        });
        let mut state = shared.lock().unwrap();
        while !state.1 {
            state.0.announce_sleep();
            drop(state);
            sleeper.sleep(None);
            state = shared.lock().unwrap();
            state.0.announce_awake();
        }
        drop(state);
        interrupter.join().unwrap();
    });
}

#[test]
fn a_reader_that_sees_a_write_after_a_withdrawal_knows_of_the_withdrawal() {
    use shm::ledger::{Ledger, Withdrawals};

    loom::model(|| {
        let shared = Arc::new((Withdrawals::default(), AtomicU8::new(1)));
        let (mut ledger, theirs) = (Ledger::default(), shared.clone());
        let entry = ledger.open(&shared.0).unwrap();
        let reader = thread::spawn(move || (theirs.1.load(Relaxed), theirs.0.spare(entry)));
        ledger.withdraw(&shared.0, entry);
        shared.1.store(2, Relaxed);
        assert_ne!(reader.join().unwrap(), (2, true));
    });
}

/// Rank 0 ends a loan and reuses its memory while rank 1 reads. `byte` stands for that memory, which
/// loom cannot see.
fn read_while_the_loan_ends([mut lender, reader]: [End; 2], end_loan: fn(&mut Router, Reference)) {
    let memory = lender.0.heap().allocate(shm::LEAST_SHARED_BYTES).unwrap();
    let loan = lender.0.refer(1, memory.bytes().as_ptr(), 0).unwrap();
    assert!(lender.0.is_lent(0, loan));
    let byte = Arc::new(AtomicU8::new(1));
    let viewed = byte.clone();
    let reader = reader.spawn(move |reader| {
        reader.0.view(0, loan, 1).unwrap();
        assert_ne!((viewed.load(Relaxed), reader.0.is_lent(0, loan)), (2, true));
    });
    end_loan(&mut lender.0, loan);
    byte.store(2, Relaxed);
    reader.join().unwrap();
}

#[test]
fn a_withdrawn_loan_is_not_trusted() {
    model(|ends| read_while_the_loan_ends(ends, |lender, loan| lender.withdraw(1, loan)));
}

#[test]
fn a_dead_ranks_loan_is_not_trusted() {
    model(|ends| read_while_the_loan_ends(ends, |lender, _| lender.announce_death()));
}
