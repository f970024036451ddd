//! How TCP tells a death from leaving and from a cut link, where the kernel makes them look alike.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::thread::{self, sleep};
use std::time::Duration;

use rondel_transport::network::{Directory, Site};
use rondel_transport::tcp::{Listening, Tcp};
use rondel_transport::{Frames, Liveness};

use crate::{Fate, Heard, eventually, fate_of, tend, try_hear, try_send};

fn listening(rank: usize, spans_hosts: bool) -> Listening {
    let (secret, link_timeout) = ([1; 16], Duration::from_secs(1));
    let site = Site {
        rank,
        ranks: 2,
        local_rank: 0,
        spans_hosts,
        has_local_peers: false,
        secret,
        link_timeout,
    };
    Listening::open(site, &Default::default()).unwrap()
}

fn pair(both: [Listening; 2]) -> [Tcp; 2] {
    let entries = both.each_ref().map(Listening::entry);
    both.map(|it| it.into_network(Directory::from_iter(&entries)).unwrap())
}

#[test]
fn a_rank_that_leaves_at_any_step_of_a_handshake_has_not_died() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..300 {
        let mut ends = pair([0, 1].map(|rank| listening(rank, false)));
        for _ in 0..random.usize(..12) {
            let rank = random.usize(..2);
            match random.usize(..3) {
                0 => ends[rank].expect(1 - rank),
                _ => _ = ends[rank].receive(),
            }
        }
        let [mut stayer, leaver] = ends;
        drop(leaver);
        stayer.expect(1);
        assert_eq!(fate_of(&mut stayer, 1), Fate::Left);
    }
}

/// Two ranks that are connected, each in a network namespace of its own. Rank R has 10.78.0.R+1.
struct Hosts {
    namespaces: [File; 2],
    ends: [Option<Tcp>; 2],
}

fn enter(namespace: &File) {
    // SAFETY: it takes no pointer, and moves only this thread.
    assert_eq!(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
}

fn shell(script: &str) {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

impl Hosts {
    fn new() -> Self {
        let namespaces = [(); 2].map(|()| {
            // SAFETY: it takes no pointer, and moves only this thread.
            assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
            File::open("/proc/thread-self/ns/net").unwrap()
        });
        let first = format!("/proc/{}/fd/{}", std::process::id(), namespaces[0].as_raw_fd());
        shell(&format!("ip link add eth0 type veth peer name eth0 netns {first}"));
        for (rank, namespace) in namespaces.iter().enumerate() {
            enter(namespace);
            let own = rank + 1;
            shell(&format!(
                "ip link set eth0 address 02:00:00:00:00:0{own} addrgenmode none
                 ip link set eth0 up; ip address add 10.78.0.{own}/24 dev eth0"
            ));
        }
        let both = [0, 1].map(|rank| {
            enter(&namespaces[rank]);
            shell("until ip link show eth0 | grep -q 'state UP'; do sleep 0.02; done");
            listening(rank, true)
        });
        let mut hosts = Self { namespaces, ends: pair(both).map(Some) };
        eventually(|| {
            (0..2).for_each(|rank| tend(hosts.end(rank)));
            hosts.end(0).reserve(1, 0).and(hosts.end(1).reserve(0, 0))
        });
        hosts
    }

    fn end(&mut self, rank: usize) -> &mut Tcp {
        enter(&self.namespaces[rank]);
        self.ends[rank].as_mut().unwrap()
    }

    /// Has the packets of `rank` arrive, or vanish with no error.
    fn plug(&self, rank: usize, arrives: bool) {
        enter(&self.namespaces[rank]);
        let (peer, card) = (2 - rank, if arrives { 2 - rank } else { 9 });
        shell(&format!(
            "ip neighbor replace 10.78.0.{peer} lladdr 02:00:00:00:00:0{card} dev eth0"
        ));
    }

    fn send(&mut self, from: usize) {
        try_send(self.end(from), 1 - from, [0; 5], &[]).unwrap();
    }
}

/// Rank 1 is as if stopped, until rank 0 has given up and gone, and the link has healed.
#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn a_rank_that_gave_up_on_a_cut_link_and_ended_has_not_died() {
    let cut = |unplugged: &[usize], is_idle: bool, heals_first: bool| {
        let mut hosts = Hosts::new();
        unplugged.iter().for_each(|&rank| hosts.plug(rank, false));
        (!is_idle).then(|| hosts.send(0));
        if heals_first {
            // Rank 1's probe gets an answer, while rank 0 waits 3.2 s to send once more.
            sleep(Duration::from_millis(3500));
            unplugged.iter().for_each(|&rank| hosts.plug(rank, true));
            sleep(Duration::from_millis(1200));
        }
        assert_eq!(fate_of(hosts.end(0), 1), Fate::Unreachable);
        hosts.ends[0] = None;
        unplugged.iter().for_each(|&rank| hosts.plug(rank, true));
        hosts.send(1);
        assert_eq!(fate_of(hosts.end(1), 0), Fate::Unreachable);
    };
    thread::scope(|threads| {
        let start = |unplugged: &'static [usize], is_idle, heals_first| {
            let name =
                format!("{unplugged:?} unplugged, idle {is_idle}, heals first {heals_first}");
            let case = move || cut(unplugged, is_idle, heals_first);
            thread::Builder::new().name(name).spawn_scoped(threads, case).unwrap();
        };
        for unplugged in [&[0, 1][..], &[0], &[1]] {
            [true, false].into_iter().for_each(|is_idle| start(unplugged, is_idle, false));
        }
        start(&[0, 1], false, true);
    });
}

#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn a_death_on_another_host_is_one_whether_it_resets_or_ends_the_stream_and_however_late() {
    let die = |has_unread_input: bool, delay| {
        let mut hosts = Hosts::new();
        has_unread_input.then(|| hosts.send(1));
        sleep(Duration::from_millis(50));
        hosts.end(0).announce_death();
        hosts.ends[0] = None;
        sleep(Duration::from_millis(delay));
        assert_eq!(fate_of(hosts.end(1), 0), Fate::Died);
    };
    thread::scope(|threads| {
        for (has_unread_input, delay) in [(true, 0), (false, 0), (true, 3500), (false, 3500)] {
            threads.spawn(move || die(has_unread_input, delay));
        }
    });
}

/// Rank 0's kernel forgets the connection, as a firewall between them might.
#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn a_reset_while_the_peer_still_listens_is_no_death() {
    let mut hosts = Hosts::new();
    hosts.end(0);
    shell("ss --kill --tcp state established");
    sleep(Duration::from_millis(50));
    tend(hosts.end(1));
    eventually(|| {
        try_hear(hosts.end(0));
        (try_hear(hosts.end(1)) == Some(Heard::Departure(0))).then_some(())
    });
    assert!(hosts.end(1).why_unreachable(0).is_some_and(|it| it.contains("may still run")));
}
