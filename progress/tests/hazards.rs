//! What must neither unwind a waiter nor hang a rank. These need real locks, clocks or processes.
#![cfg(not(loom))]

#[path = "../../tests/common/deadline.rs"]
mod deadline;
mod rank;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::panic::panic_any;
use std::process::{self, Command};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, mpsc};
use std::task::Wake;
use std::time::{Duration, Instant};
use std::{env, io, thread};

use rondel_progress::{Cause, Operator, Progress, Ticket};
use rondel_transport::connect::{Options, connect};
use rondel_transport::launch::{Launcher, MOST_ENTRY_BYTES};
use rondel_transport::{Liveness, Router, shm};

use deadline::{DEADLINE, in_time};
use rank::{FOR_EVER, OnDrop, Rank};

fn job() -> [Rank; 2] {
    let mut ends = shm::threads(2).unwrap().into_iter();
    [(); 2].map(|()| Rank::new(ends.next().unwrap(), Progress::Poll))
}

#[test]
fn a_panic_whose_payload_panics_does_not_unwind_the_waiter_of_another_call() {
    in_time(|| {
        let [sender, receiver] = job();
        let passenger = OnDrop(|| panic_any(OnDrop(|| panic!("the payload is dropped"))));
        receiver.engine.detach(receiver.start_with(8, passenger));
        let ticket = receiver.start(8);
        (0..2).for_each(|_| sender.wait(sender.start(8)).unwrap());
        assert_eq!(receiver.wait(ticket), Ok(()));
    });
}

#[test]
fn an_operator_that_waits_on_a_contended_engine_is_not_unwound() {
    static AWAITED: OnceLock<(Rank, Ticket)> = OnceLock::new();
    fn wait_then_sum(_: *const (), to: *mut u8, _: *const u8, _: *const u8, bytes: usize) {
        let (rank, ticket) = AWAITED.get().unwrap();
        rank.engine.discard(*ticket).unwrap();
        // SAFETY: an operator may write its result.
        unsafe { to.write_bytes(2, bytes) };
    }

    in_time(|| {
        let ([sender, mut receiver], [other, _]) = (job(), job());
        let other = other.alone();
        let ticket = other.start(8);
        AWAITED.get_or_init(|| (other.clone(), ticket));
        receiver.operator = || Operator::Closure(wait_then_sum, std::ptr::null());
        sender.wait(sender.start(8)).unwrap();

        // The iterator of `wait_any` runs under the lock.
        let (is_locked, locked) = mpsc::channel();
        let hold_lock = move |_: &Ticket| {
            is_locked.send(()).unwrap();
            thread::sleep(Duration::from_millis(100));
        };
        let holder =
            thread::spawn(move || other.engine.wait_any([ticket].into_iter().inspect(hold_lock)));
        locked.recv().unwrap();
        assert_eq!(receiver.wait(receiver.start(8)), Ok(()));
        holder.join().unwrap();
    });
}

#[test]
fn an_engine_that_has_panicked_never_drops_cargo_that_may_borrow() {
    in_time(|| {
        let [_sender, receiver] = job();
        let (has_dropped, dropped) = mpsc::channel();
        let ticket = receiver.start_with(8, OnDrop(move || has_dropped.send(()).unwrap()));
        let waiter = thread::spawn(move || {
            let tickets = [ticket].into_iter().inspect(|_| panic!("under the lock"));
            receiver.engine.wait_any(tickets)
        });
        waiter.join().unwrap_err();
        assert_eq!(dropped.try_recv(), Err(mpsc::TryRecvError::Empty));
    });
}

#[test]
fn a_panic_in_the_engine_fails_the_calls_that_other_threads_and_tasks_wait_for() {
    struct Bell(mpsc::Sender<()>);

    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }

    in_time(|| {
        let mut ends = shm::threads(2).unwrap();
        let rank = Rank::new(ends.remove(1), Progress::Auto);
        let [doomed, followed, polled] = [(); 3].map(|()| rank.start(8));
        let (bell, rung) = mpsc::channel();
        assert!(!rank.engine.test_or_wake(polled, &Arc::new(Bell(bell)).into()));
        let (engine, looks) = (rank.engine.clone(), Arc::new(AtomicUsize::new(0)));
        // It sleeps on the transport, and looks at its tickets again when any call has ended.
        let panicking = thread::spawn(move || {
            let look = |_: &Ticket| assert_eq!(looks.fetch_add(1, Relaxed), 0, "under the lock");
            engine.wait_any([doomed].into_iter().inspect(look))
        });
        thread::sleep(Duration::from_millis(100));
        let same = rank.clone();
        let following = thread::spawn(move || same.wait(followed));
        thread::sleep(Duration::from_millis(100));
        let alone = rank.alone();
        alone.engine.detach(alone.start(1 << 20));

        panicking.join().unwrap_err();
        assert_eq!(following.join().unwrap(), Err(Cause::EnginePanicked));
        rung.recv().unwrap();
        assert_eq!(rank.wait(polled), Err(Cause::EnginePanicked));
        rank.close(FOR_EVER);
    });
}

/// That voids its loans, whose memory the waiter takes back as it unwinds.
#[test]
fn peers_take_an_engine_that_has_panicked_for_dead_while_it_is_kept() {
    in_time(|| {
        let mut ends = shm::threads(2).unwrap();
        let kept = Rank::new(ends.remove(1), Progress::Poll);
        let (engine, ticket) = (kept.engine.clone(), kept.start(8));
        assert!(!ends[0].0.has_died(1));
        let tickets = [ticket].into_iter().inspect(|_| panic!("under the lock"));
        thread::spawn(move || engine.wait_any(tickets)).join().unwrap_err();
        assert!(ends[0].0.has_died(1));
    });
}

#[test]
fn closing_again_does_not_wait_for_a_full_ring() {
    let [sender, _receiver] = job();
    (0..1000).for_each(|_| sender.engine.detach(sender.start(8)));
    sender.close(Duration::ZERO);
    in_time(move || sender.close(FOR_EVER));
}

/// Makes a job of two with the process at the other end of `line`.
fn join(rank: usize, line: UnixDatagram) -> (Router, shm::NodeSleeper) {
    line.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut launcher = Launcher::new(rank, 2, |own| {
        let mut theirs = [0; MOST_ENTRY_BYTES];
        let len = line.send(own).and_then(|_| line.recv(&mut theirs)).unwrap();
        Ok((0..2).map(|it| if it == rank { own } else { &theirs[..len] }).collect())
    });
    connect(&mut launcher, &Options::default()).unwrap().end
}

#[test]
fn a_rank_that_only_tests_notices_that_a_peer_has_died() {
    const IS_PEER: &str = "RONDEL_TEST_PEER";
    if env::var_os(IS_PEER).is_some() {
        let _never_dropped = join(0, io::stdin().as_fd().try_clone_to_owned().unwrap().into());
        process::exit(0);
    }
    let (own, theirs) = UnixDatagram::pair().unwrap();
    let mut peer = Command::new(env::current_exe().unwrap());
    let peer = peer.arg("a_rank_that_only_tests").env(IS_PEER, "1").stdout(process::Stdio::null());
    let mut peer = peer.stdin(OwnedFd::from(theirs)).spawn().unwrap();
    let receiver = Rank::new(join(1, own), Progress::Poll);
    assert!(peer.wait().unwrap().success());

    let (ticket, began) = (receiver.start(8), Instant::now());
    while !receiver.engine.test(ticket) {
        assert!(began.elapsed() < DEADLINE, "the call is still pending");
        thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(receiver.wait(ticket), Err(Cause::PeerLeft(0)));
}

#[test]
fn a_sequel_holds_up_no_other_thread_and_its_panic_fails_only_its_call() {
    in_time(|| {
        let [rank, _] = job();
        let (rank, (has_begun, begun), (may_end, ends)) =
            (rank.alone(), mpsc::channel(), mpsc::channel());
        let same = rank.clone();
        let sequel = move || {
            has_begun.send(()).unwrap();
            ends.recv().unwrap_or_else(|_| panic!("boom"))
        };
        let calling = thread::spawn(move || same.wait(same.start_with_sequel(8, sequel)));
        begun.recv().unwrap();
        assert_eq!(rank.wait(rank.start(8)), Ok(()));
        drop(may_end);
        assert_eq!(calling.join().unwrap(), Err(Cause::OperatorPanicked("boom".to_owned())));
        assert_eq!(rank.wait(rank.start(8)), Ok(()));
    });
}
