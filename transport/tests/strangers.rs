//! What TCP does with connections that are not its job's.
#![cfg(not(loom))]

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use rondel_transport::network::{Directory, Site};
use rondel_transport::tcp::{Inbox, Listening, Tcp};
use rondel_transport::{Arrival, Frames, Liveness};

const DEADLINE: Duration = Duration::from_secs(30);
/// For the tests that wait until it has passed.
const SHORT_LINK_TIMEOUT: Duration = Duration::from_millis(500);

fn listening(rank: usize, secret: u8, link_timeout: Duration) -> Listening {
    let site = Site {
        rank,
        ranks: 2,
        local_rank: rank,
        spans_hosts: false,
        has_local_peers: true,
        secret: [secret; 16],
        link_timeout,
    };
    Listening::open(site, &Default::default()).unwrap()
}

/// Two ranks with these secrets, and where rank 0 listens.
fn pair(secrets: [u8; 2], link_timeout: Duration) -> ([Tcp; 2], SocketAddr) {
    let both = [0, 1].map(|rank| listening(rank, secrets[rank], link_timeout));
    let (entries, addresses) = (both.each_ref().map(Listening::entry), both[0].addresses());
    assert!(addresses.iter().all(|address| address.ip().is_loopback()));
    (both.map(|it| it.into_network(Directory::from_iter(&entries)).unwrap()), addresses[0])
}

fn until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < DEADLINE, "it never came true");
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn is_quiet(end: &mut Tcp) -> bool {
    matches!(end.receive(), None | Some(Arrival::Movement))
}

#[test]
fn garbage_and_silence_are_dropped_unanswered_and_disturb_nobody() {
    let (mut ends, address) = pair([1, 1], SHORT_LINK_TIMEOUT);
    let said: [&[u8]; 4] = [b"", b"rondel", b"GET / HTTP/1.1\r\n\r\n", &[0xff; 5000]];
    let mut strangers = Vec::from_iter(said.iter().cycle().take(100).map(|bytes| {
        let mut stranger = TcpStream::connect(address).unwrap();
        stranger.write_all(bytes).unwrap();
        stranger.set_nonblocking(true).unwrap();
        stranger
    }));
    ends[1].expect(0);
    until(|| {
        assert!(ends.iter_mut().all(is_quiet));
        strangers.retain_mut(|it| match it.read(&mut [0]) {
            Ok(bytes) => {
                assert_eq!(bytes, 0, "a stranger was answered");
                false
            }
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        });
        strangers.is_empty() && ends[0].is_open(1) && ends[1].is_open(0)
    });
}

/// ompi#6377
#[test]
fn a_rank_of_another_job_is_turned_away() {
    let ([mut own, mut other], _) = pair([1, 2], SHORT_LINK_TIMEOUT);
    other.expect(0);
    until(|| {
        assert!(is_quiet(&mut own) && !own.is_open(1));
        matches!(other.receive(), Some(Arrival::Departure(0)))
    });
    assert!(other.why_unreachable(0).unwrap().contains("it hung up"));
}

#[test]
fn ranks_that_dial_each_other_at_once_keep_one_connection() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let (mut ends, _) = pair([1, 1], DEADLINE);
        until(|| {
            for _ in 0..20 {
                let rank = random.usize(..2);
                match random.bool() {
                    true => ends[rank].expect(1 - rank),
                    false => assert!(is_quiet(&mut ends[rank])),
                }
            }
            ends[0].is_open(1) && ends[1].is_open(0)
        });
        ends[0].reserve(1, 0).unwrap();
        // SAFETY: the room was just reserved.
        unsafe { ends[0].post(1, &[7; 5], 0) };
        ends[0].flush();
        until(|| matches!(ends[1].receive(), Some(Arrival::Frame(it)) if it.header == [7; 5]));
    }
}

#[test]
fn an_oversized_frame_is_refused_before_memory_is_taken_for_it() {
    let mut inbox = Inbox::default();
    inbox.read_from(bytemuck::bytes_of(&[u64::MAX; 6])).unwrap();
    assert!(
        inbox.next(0).unwrap_err().to_string().contains("a frame of 18446744073709551615 bytes")
    );
}
