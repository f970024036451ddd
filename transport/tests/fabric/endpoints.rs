//! Endpoints of real providers and of `strict.c`, all driven by one thread.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rondel_transport::fabric::{Allowed, Fabric, Library, Listening, Survey};
use rondel_transport::network::Site;
use rondel_transport::{Arrival, Frames, Liveness, RemoteMemory, tcp};

const DEADLINE: Duration = Duration::from_secs(30);
const LINK_TIMEOUT: Duration = Duration::from_millis(400);

static STRICT: LazyLock<Library> = LazyLock::new(|| mock("strict"));

/// Builds and loads a C file of this folder.
pub fn mock(name: &str) -> Library {
    let source = format!("{}/tests/fabric/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("lib{name}.so"));
    let mut cc = crate::headers::compiler();
    cc.args(["-shared", "-fPIC", &source, "-lm", "-o"]).arg(&built);
    assert!(cc.status().unwrap().success());
    Library::at(built.as_os_str()).unwrap()
}

/// Those that need no hardware, and that this version has.
pub fn software_providers(library: Library) -> Vec<String> {
    let survey = survey(library, site(0, 1), "");
    let choice = survey.choose(&[survey.entry()].iter().collect()).unwrap();
    let others = choice.passed_over.into_iter().map(|(provider, _)| provider);
    let mut all: Vec<_> = others.chain([choice.offer.provider]).collect();
    let software = ["tcp", "net", "udp", "sockets", "shm", "sm2"];
    all.retain(|provider| software.contains(&provider.split(';').next().unwrap()));
    for known in ["tcp;ofi_rxm", "udp;ofi_rxd", "sockets", "shm"] {
        assert!(all.iter().any(|provider| provider == known), "{known} is not among {all:?}");
    }
    all
}

fn site(rank: usize, ranks: usize) -> Site {
    Site {
        rank,
        ranks,
        local_rank: rank,
        spans_hosts: false,
        has_local_peers: false,
        secret: [7; 16],
        link_timeout: LINK_TIMEOUT,
    }
}

fn survey(library: Library, site: Site, providers: &str) -> Survey {
    let allowed = Allowed { providers: providers.parse().unwrap(), ..Allowed::default() };
    Survey::take(library, site, allowed, vec![Ipv4Addr::LOCALHOST.into()]).unwrap()
}

/// A rank for each list of providers.
fn listen<const RANKS: usize>(library: Library, providers: [&str; RANKS]) -> [Listening; RANKS] {
    let open = |rank| (rank, tcp::Listening::open(site(rank, RANKS), &Default::default()).unwrap());
    let lifelines: [_; RANKS] = std::array::from_fn(open);
    let entries = lifelines.each_ref().map(|(_, lifeline)| lifeline.entry());
    lifelines.map(|(rank, lifeline)| {
        let lifeline = lifeline.into_network(entries.iter().collect()).unwrap();
        let survey = survey(library, site(rank, RANKS), providers[rank]);
        let networks = [survey.entry()].iter().collect();
        survey.open(&networks, lifeline).unwrap()
    })
}

/// An endpoint, and what it has received.
pub struct End {
    fabric: Fabric,
    frames: Vec<(usize, Vec<u8>)>,
    departed: Vec<usize>,
}

pub fn job<const RANKS: usize>(library: Library, providers: &str) -> [End; RANKS] {
    let all = listen(library, [providers; RANKS]);
    let entries = all.each_ref().map(Listening::entry);
    all.map(|one| one.into_network(entries.iter().collect()).unwrap()).map(|fabric| End {
        fabric,
        frames: Vec::new(),
        departed: Vec::new(),
    })
}

fn real<const RANKS: usize>() -> [End; RANKS] {
    job(Library::system().unwrap(), "tcp")
}

impl End {
    fn drive(&mut self) {
        while let Some(arrival) = self.fabric.receive() {
            match arrival {
                // SAFETY: the payload is copied before the frame is released.
                Arrival::Frame(frame) => unsafe {
                    assert!(!self.departed.contains(&frame.peer));
                    let payload = std::slice::from_raw_parts(frame.payload, frame.len);
                    self.frames.push((frame.peer, payload.to_vec()));
                    self.fabric.release(frame.peer);
                },
                Arrival::Departure(peer) => self.departed.push(peer),
                Arrival::Heading(_) | Arrival::Movement => {}
            }
        }
    }

    fn try_send(&mut self, peer: usize, payload: &[u8]) -> bool {
        let Some(room) = self.fabric.reserve(peer, payload.len()) else { return false };
        // SAFETY: the room was just reserved for this length.
        unsafe {
            room.copy_from(payload.as_ptr(), payload.len());
            self.fabric.post(peer, &[0; 5], payload.len());
        }
        true
    }
}

fn drive_until(ends: &mut [End], mut is_done: impl FnMut(&mut [End]) -> bool) {
    let began = Instant::now();
    while !is_done(ends) {
        assert!(began.elapsed() < DEADLINE, "nothing happened");
        ends.iter_mut().for_each(End::drive);
        std::thread::yield_now();
    }
}

fn send(ends: &mut [End], from: usize, to: usize, payload: &[u8]) {
    drive_until(ends, |ends| ends[from].try_send(to, payload));
}

/// Sends so many short frames each way, in turn.
pub fn exchange(ends: &mut [End; 2], frames: usize) {
    for number in 0..frames {
        for (from, to) in [(0, 1), (1, 0)] {
            send(ends, from, to, &number.to_le_bytes());
            drive_until(ends, |ends| ends[to].frames.len() > number);
            assert_eq!(ends[to].frames[number], (from, number.to_le_bytes().into()));
        }
    }
}

#[test]
fn a_missing_library_says_what_to_install_or_set() {
    let error = Library::at("libfabric-missing.so".as_ref()).err().unwrap().to_string();
    for part in ["libfabric-missing.so", "libfabric1", "LD_LIBRARY_PATH", "RONDEL_TRANSPORT"] {
        assert!(error.contains(part), "{error}");
    }
}

#[test]
#[ignore = "needs libfabric's headers: run .ci/libfabric"]
fn a_demanding_provider_that_reorders_delivers_every_frame_in_order() {
    two_send_to_a_third_and_leave(job(*STRICT, ""));
}

#[test]
#[ignore = "needs libfabric's headers: run .ci/libfabric"]
fn a_demanding_provider_that_reorders_reads_a_loan_in_order_and_then_holds_none_of_it() {
    let mut ends = job::<2>(mock("lending"), "");
    exchange(&mut ends, 1);
    let lent = Vec::from_iter((0..1 << 20).map(|it| (it % 251) as u8));
    let mut place = vec![0u8; lent.len()];
    let reference = ends[0].fabric.refer(1, &lent[..], 0).unwrap();
    send(&mut ends, 0, 1, b"it is lent");
    drive_until(&mut ends, |ends| ends[1].frames.len() == 2);
    for part in 0..32 {
        let to = std::ptr::NonNull::new(place.as_mut_ptr().wrapping_add(part << 15));
        let (bytes, to) = (part << 15..(part + 1) << 15, to.filter(|_| part % 3 > 0));
        // SAFETY: the place outlives the reads.
        assert!(unsafe { ends[1].fabric.read(0, reference, bytes, to, [0; 5]) });
    }
    drive_until(&mut ends, |ends| ends[1].frames.len() == 34);
    assert!(ends[1].frames[2..].iter().flat_map(|it| &it.1).eq(&lent));
    ends[0].fabric.take_back(1, reference);
    // SAFETY: it has no place.
    assert!(unsafe { ends[1].fabric.read(0, reference, 0..8, None, [0; 5]) });
    drive_until(&mut ends, |ends| ends[1].frames.len() == 35);
    assert_eq!(ends[1].frames[34].1, [0u8; 0]);
}

#[test]
#[ignore = "needs libfabric: run .ci/libfabric"]
fn every_provider_gives_back_the_buffers_of_short_frames() {
    let library = Library::system().unwrap();
    for provider in software_providers(library) {
        println!("{provider}");
        let mut ends = job(library, &provider);
        exchange(&mut ends, 100);
        drive_until(&mut ends, |ends| ends.iter().all(|end| !end.fabric.has_backlog()));
    }
}

#[test]
#[ignore = "needs libfabric's headers: run .ci/libfabric"]
fn a_provider_that_loses_track_of_a_send_is_an_error_and_not_a_hang() {
    let mut ends = job::<2>(*STRICT, "");
    send(&mut ends, 0, 1, b"forget this");
    drive_until(&mut ends, |ends| ends[0].departed == [1] && !ends[0].fabric.has_backlog());
    let why = ends[0].fabric.why_unreachable(1).unwrap();
    assert!(why.contains("efa") && why.contains("without saying which"), "{why}");
}

#[test]
#[ignore = "needs libfabric: run .ci/libfabric"]
fn ranks_that_leave_depart_after_their_last_frames() {
    let library = Library::system().unwrap();
    for provider in software_providers(library) {
        println!("{provider}");
        two_send_to_a_third_and_leave(job(library, &provider));
    }
}

fn two_send_to_a_third_and_leave(mut ends: [End; 3]) {
    let mut random = fastrand::Rng::with_seed(1);
    let most = ends[0].fabric.piece_bytes(2);
    let mut sent = [Vec::new(), Vec::new()];
    for number in 0..600 {
        let (from, len) = (random.usize(..2), [0, 44, 45, 4096, 4097, most][random.usize(..6)]);
        sent[from].push(vec![number as u8; len]);
        send(&mut ends, from, 2, sent[from].last().unwrap());
    }
    ends[..2].iter_mut().for_each(|end| end.fabric.leave());
    drive_until(&mut ends, |ends| {
        ends[2].departed.len() == 2 && ends.iter().all(|end| !end.fabric.has_backlog())
    });
    for (from, sent) in sent.iter().enumerate() {
        let heard = ends[2].frames.iter().filter(|frame| frame.0 == from).map(|frame| &frame.1);
        assert!(heard.eq(sent));
        assert_eq!(ends[2].fabric.why_unreachable(from), None);
    }
}

#[test]
#[ignore = "needs libfabric's headers: run .ci/libfabric"]
fn strangers_messages_are_dropped_and_use_up_no_buffers() {
    let mut ends = job::<2>(*STRICT, "");
    (0..30).for_each(|pad| send(&mut ends, 0, 1, format!("{:pad$}precede this", "").as_bytes()));
    drive_until(&mut ends, |ends| ends[1].frames.len() == 30);
    assert!(ends[1].frames.iter().all(|frame| frame.1.ends_with(b"precede THIS")));
}

#[test]
#[ignore = "needs libfabric's headers: run .ci/libfabric"]
fn a_failed_or_vanished_message_makes_both_ends_unreachable_and_spares_others() {
    for (payload, cause) in [("refuse this", "No route to host"), ("swallow this", "for 400ms")] {
        let mut ends = job::<3>(*STRICT, "");
        send(&mut ends, 0, 1, payload.as_bytes());
        drive_until(&mut ends, |ends| ends[0].departed == [1] && ends[1].departed == [0]);
        let why = ends[0].fabric.why_unreachable(1).unwrap();
        for part in ["efa", cause, "RONDEL_FABRIC_PROVIDERS"] {
            assert!(why.contains(part), "{why}");
        }
        assert!(ends[1].fabric.why_unreachable(0).is_some());
        send(&mut ends, 0, 2, b"still here");
        drive_until(&mut ends, |ends| ends[2].frames.len() == 1 && !ends[0].fabric.has_backlog());
    }
}

#[test]
#[ignore = "needs libfabric's headers: run .ci/libfabric"]
fn a_sender_that_can_register_no_more_memory_waits_for_its_buffers_and_leaks_none() {
    let mut ends = job::<2>(*STRICT, "");
    send(&mut ends, 0, 1, b"exhaust this");
    let before = crate::heap::held_by_this_thread();
    assert!((0..100).all(|_| !ends[0].try_send(1, b"next")));
    assert_eq!(crate::heap::held_by_this_thread(), before);
    send(&mut ends, 0, 1, b"next");
    drive_until(&mut ends, |ends| ends[1].frames.len() == 2);
    assert_eq!(ends[0].fabric.why_unreachable(1), None);
}

#[test]
#[ignore = "needs libfabric: run .ci/libfabric"]
fn a_first_send_to_a_peer_that_sleeps_past_the_link_timeout_neither_blocks_nor_fails() {
    let mut ends = real::<2>();
    // The lifeline is open by then, and the provider has yet to connect.
    drive_until(&mut ends, |ends| ends[0].fabric.reserve(1, 0).is_some());
    let began = Instant::now();
    assert!(ends[0].try_send(1, b"wake up"));
    assert!(began.elapsed() < Duration::from_secs(1));
    while began.elapsed() < 3 * LINK_TIMEOUT {
        ends[0].drive();
        sleep(Duration::from_millis(2));
    }
    assert!(ends[0].fabric.has_backlog());
    drive_until(&mut ends, |ends| ends[1].frames.len() == 1);
    assert_eq!(ends[0].departed, [0usize; 0]);
}

#[test]
#[ignore = "needs libfabric: run .ci/libfabric"]
fn a_peer_that_does_not_receive_holds_up_no_other() {
    let mut ends = real::<3>();
    send(&mut ends, 0, 2, b"hello");
    drive_until(&mut ends, |ends| ends[2].frames.len() == 1);
    let piece = vec![1; ends[0].fabric.piece_bytes(2)];
    let fitted = (0..10_000)
        .take_while(|_| {
            ends[0].drive();
            ends[0].try_send(2, &piece)
        })
        .count();
    assert!(fitted < 10_000);
    (0..40).for_each(|_| send(&mut ends[..2], 0, 1, &piece));
    drive_until(&mut ends[..2], |ends| ends[1].frames.len() == 40);
    drive_until(&mut ends, |ends| ends[2].frames.len() == 1 + fitted);
}

#[test]
#[ignore = "needs libfabric: run .ci/libfabric"]
fn a_peer_that_dies_with_sends_under_way_departs_and_leaves_no_backlog() {
    let library = Library::system().unwrap();
    for provider in software_providers(library) {
        println!("{provider}");
        let mut ends = Vec::from(job::<2>(library, &provider));
        send(&mut ends, 0, 1, b"hello");
        drive_until(&mut ends, |ends| ends[1].frames.len() == 1);
        let piece = vec![1; ends[0].fabric.piece_bytes(1)];
        assert!((0..10_000).any(|_| !ends[0].try_send(1, &piece)), "the way never fills");
        ends.pop();
        drive_until(&mut ends, |ends| ends[0].departed == [1] && !ends[0].fabric.has_backlog());
        assert_eq!(ends[0].fabric.why_unreachable(1), None);
    }
}

#[test]
#[ignore = "needs libfabric: run .ci/libfabric"]
fn a_rank_of_the_same_process_can_reply_on_the_shm_provider() {
    let mut ends = job::<2>(Library::system().unwrap(), "shm");
    let piece = vec![1; ends[0].fabric.piece_bytes(1)];
    for (from, to) in [(0, 1), (1, 0)] {
        send(&mut ends, from, to, &piece);
        drive_until(&mut ends, |ends| !ends[to].frames.is_empty());
        assert!(ends[to].frames[0].1 == piece);
    }
}

#[test]
#[ignore = "needs libfabric: run .ci/libfabric"]
fn ranks_on_different_providers_are_refused() {
    let library = Library::system().unwrap();
    let [first, second] = listen(library, ["tcp", "shm"]);
    let directory = [first.entry(), second.entry()].iter().collect();
    let error = first.into_network(directory).err().unwrap().to_string();
    assert!(error.contains("rank 1 uses shm"), "{error}");
}

#[test]
#[ignore = "needs libfabric: run .ci/libfabric"]
fn the_library_is_of_the_version_that_is_being_tested() {
    let expected = std::env::var("FABRIC_VERSION").unwrap_or_else(|_| "1.".into());
    assert!(Library::system().unwrap().version().starts_with(&expected));
}
