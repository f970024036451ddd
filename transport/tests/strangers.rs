//! What TCP does with connections that are not its job's.
#![cfg(not(loom))]

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use rondel_transport::network::{Directory, Site};
use rondel_transport::tcp::{Inbox, Listening, Tcp};
use rondel_transport::{Arrival, Frames, Liveness};
use socket2::SockRef;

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

type Greeting = [u8; 72];

/// A listener and a mailbox that a rank takes for its peer's, and that record what it says.
struct Tap {
    listener: TcpListener,
    postcards: UdpSocket,
}

impl Tap {
    fn open() -> Self {
        loop {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            if let Ok(postcards) = UdpSocket::bind(listener.local_addr().unwrap()) {
                listener.set_nonblocking(true).unwrap();
                postcards.set_read_timeout(Some(DEADLINE)).unwrap();
                return Self { listener, postcards };
            }
        }
    }

    fn accept(&self, dialler: &mut Tcp) -> TcpStream {
        let mut accepted = None;
        until(|| {
            assert!(is_quiet(dialler));
            accepted = self.listener.accept().ok();
            accepted.is_some()
        });
        accepted.unwrap().0
    }

    fn postcard(&self) -> Greeting {
        let mut postcard = [0; _];
        assert_eq!(self.postcards.recv(&mut postcard).unwrap(), postcard.len());
        postcard
    }
}

/// Two ranks, where each listens, and the tap that rank `misled` has for its peer's address.
fn tapped_pair(misled: usize, link_timeout: Duration) -> ([Tcp; 2], [SocketAddr; 2], Tap) {
    let (both, tap) = ([0, 1].map(|rank| listening(rank, 1, link_timeout)), Tap::open());
    let addresses = both.each_ref().map(|it| it.addresses()[0]);
    let mut directories = [0, 1].map(|_| addresses.map(|it| vec![it])).into_iter().enumerate();
    let ends = both.map(|listening| {
        let (rank, mut directory) = directories.next().unwrap();
        if rank == misled {
            directory[1 - rank] = vec![tap.listener.local_addr().unwrap()];
        }
        let entries = directory.iter().map(|it| postcard::to_stdvec(it).unwrap());
        listening.into_network(entries.collect()).unwrap()
    });
    (ends, addresses, tap)
}

/// The next greeting that `end` sends on `stream`, or nothing if it hangs up.
fn hear(end: &mut Tcp, mut stream: &TcpStream) -> Option<Greeting> {
    stream.set_nonblocking(true).unwrap();
    let mut greeting = [0; _];
    until(|| {
        assert!(is_quiet(end));
        !stream.peek(&mut [0]).is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
    });
    stream.read_exact(&mut greeting).ok().map(|()| greeting)
}

fn say(mut stream: &TcpStream, greeting: &Greeting) {
    stream.write_all(greeting).unwrap();
}

fn call(address: SocketAddr, greeting: &Greeting) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    say(&stream, greeting);
    stream
}

fn connect(ends: &mut [Tcp; 2], dialler: usize) {
    ends[dialler].expect(1 - dialler);
    until(|| {
        assert!(ends.iter_mut().all(is_quiet));
        ends[0].is_open(1) && ends[1].is_open(0)
    });
}

/// All that is said as rank 1 connects to rank 0, in another job with the same secret.
fn record_handshake() -> [Greeting; 3] {
    let ([mut listener, mut dialler], addresses, tap) = tapped_pair(1, DEADLINE);
    dialler.expect(0);
    let near = tap.accept(&mut dialler);
    let ask = hear(&mut dialler, &near).unwrap();
    let far = call(addresses[0], &ask);
    let offer = hear(&mut listener, &far).unwrap();
    say(&near, &offer);
    let take = hear(&mut dialler, &near).unwrap();
    assert!(dialler.is_open(0), "the dialler can send after one round trip");
    say(&far, &take);
    until(|| is_quiet(&mut listener) && listener.is_open(1));
    [ask, offer, take]
}

#[test]
fn a_recorded_dialler_gets_no_connection_and_is_answered_only_once() {
    let [ask, _, take] = record_handshake();
    let (mut ends, address) = pair([1, 1], DEADLINE);
    let stranger = call(address, &ask);
    hear(&mut ends[0], &stranger).unwrap();
    say(&stranger, &take);
    assert_eq!(hear(&mut ends[0], &stranger), None);
    for greeting in [ask, take] {
        assert_eq!(hear(&mut ends[0], &call(address, &greeting)), None);
    }
    assert!(!ends[0].is_open(1));
    connect(&mut ends, 1);
}

#[test]
fn a_recorded_answer_is_not_taken_for_the_peers() {
    let [_, offer, _] = record_handshake();
    let ([_listener, mut dialler], _, tap) = tapped_pair(1, DEADLINE);
    dialler.expect(0);
    let stream = tap.accept(&mut dialler);
    hear(&mut dialler, &stream).unwrap();
    say(&stream, &offer);
    until(|| {
        assert!(!dialler.is_open(0));
        matches!(dialler.receive(), Some(Arrival::Departure(0)))
    });
    assert!(dialler.why_unreachable(0).unwrap().contains("said on another connection"));
}

#[test]
fn a_replayed_greeting_that_is_left_standing_holds_up_no_connection() {
    for (asker, dialler) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let (mut earlier, _, tap) = tapped_pair(asker, DEADLINE);
        earlier[asker].expect(1 - asker);
        let stream = tap.accept(&mut earlier[asker]);
        let ask = hear(&mut earlier[asker], &stream).unwrap();

        let both = [0, 1].map(|rank| listening(rank, 1, 2 * DEADLINE));
        let (entries, address) =
            (both.each_ref().map(Listening::entry), both[1 - asker].addresses());
        let mut ends = both.map(|it| it.into_network(Directory::from_iter(&entries)).unwrap());
        let stranger = call(address[0], &ask);
        hear(&mut ends[1 - asker], &stranger).unwrap();
        connect(&mut ends, dialler);
        assert_eq!(hear(&mut ends[1 - asker], &stranger), None);
    }
}

/// The postcard by which rank 0 gives up on a connection to rank 1.
fn record_giving_up() -> Greeting {
    let ([mut sender, mut other], addresses, tap) = tapped_pair(0, DEADLINE);
    sender.expect(1);
    let near = tap.accept(&mut sender);
    let far = call(addresses[1], &hear(&mut sender, &near).unwrap());
    say(&near, &hear(&mut other, &far).unwrap());
    hear(&mut sender, &near).unwrap();
    // An oversized frame makes its sender unreachable.
    say(&near, &[0xff; _]);
    until(|| matches!(sender.receive(), Some(Arrival::Departure(1))));
    tap.postcard()
}

#[test]
fn a_recorded_postcard_does_not_hide_a_death() {
    let (postcard, stranger) = (record_giving_up(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (mut ends, addresses, _tap) = tapped_pair(1, DEADLINE);
    connect(&mut ends, 0);
    let [mut dying, mut survivor] = ends;
    stranger.send_to(&postcard, addresses[1]).unwrap();
    dying.announce_death();
    drop(dying);
    until(|| matches!(survivor.receive(), Some(Arrival::Departure(0))));
    assert!(survivor.has_died(0));
}

#[test]
fn a_postcard_about_the_connection_itself_explains_its_reset() {
    let ([mut sender, mut other], addresses, tap) = tapped_pair(0, DEADLINE);
    sender.expect(1);
    let near = tap.accept(&mut sender);
    let far = call(addresses[1], &hear(&mut sender, &near).unwrap());
    say(&near, &hear(&mut other, &far).unwrap());
    say(&far, &hear(&mut sender, &near).unwrap());
    until(|| is_quiet(&mut other) && other.is_open(0));
    say(&near, &[0xff; _]);
    until(|| matches!(sender.receive(), Some(Arrival::Departure(1))));
    tap.postcards.send_to(&tap.postcard(), addresses[1]).unwrap();
    SockRef::from(&far).set_linger(Some(Duration::ZERO)).unwrap();
    drop(far);
    until(|| matches!(other.receive(), Some(Arrival::Departure(0))));
    assert!(other.why_unreachable(0).unwrap().contains("given up on this rank"));
}

#[test]
fn what_a_dialler_sent_before_it_left_arrives_although_it_is_dialled_meanwhile() {
    for dialler in [0, 1] {
        let (mut ends, _) = pair([1, 1], DEADLINE);
        ends[dialler].expect(1 - dialler);
        // The listener does not look again once the dialler has its offer.
        until(|| {
            assert!(is_quiet(&mut ends[1 - dialler]) && is_quiet(&mut ends[dialler]));
            ends[dialler].is_open(1 - dialler)
        });
        ends.swap(0, dialler);
        let [mut leaver, mut stayer] = ends;
        leaver.reserve(1 - dialler, 0).unwrap();
        // SAFETY: the room was just reserved.
        unsafe { leaver.post(1 - dialler, &[7; 5], 0) };
        drop(leaver);
        stayer.expect(dialler);
        until(|| match stayer.receive() {
            Some(Arrival::Departure(_)) => panic!("the frame is lost"),
            arrival => matches!(arrival, Some(Arrival::Frame(it)) if it.header == [7; 5]),
        });
    }
}
