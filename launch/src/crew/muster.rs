//! How the ranks of a node find each other.
//!
//! They all try to open one abstract socket, and those who find it taken connect to it. That needs no
//! `PMI_process_mapping`, which may be missing or wrong, and knows nothing of network namespaces. The
//! socket's name comes from a password in the store, so no stranger can take it first. A rank that
//! cannot use such sockets is a crew of its own.

use std::io::{self, ErrorKind};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use rondel_transport::process::{Deadline, Uninherited, is_out_of_descriptors, sockets};
use siphasher::sip128::SipHasher24;
use socket2::{SockAddr, Socket};

use super::follower::Follower;
use super::key::{Key, Topic};
use super::leader::Leader;
use super::words::Mate;
use super::{LEAST_VALUE_BYTES, Store};
use crate::line::Line;
use crate::variables::Place;

/// When as many wait at a socket as the kernel allows, the rest form a crew at the next.
const SOCKETS: usize = 16;
/// A socket refuses for a moment between being bound and listening.
const TRIES: usize = 100;
const PAUSE: Duration = Duration::from_millis(1);
/// More than wait at a socket, so that only a flood is cut short.
const MOST_CALLERS: usize = 1 << 16;

type Password = [u8; LEAST_VALUE_BYTES];

pub enum Role {
    Leader(Leader),
    Follower(Follower),
}

/// What each end says first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Badge {
    password: Password,
    rank: u64,
}

enum Post {
    Listening(Uninherited<Socket>),
    Connected(Line),
    Alone,
}

pub fn muster(
    store: &mut dyn Store,
    place: Place,
    node: &str,
    patience: Duration,
) -> io::Result<Role> {
    let password = share_password(store, place, Deadline::after(patience))?;
    let (badge, deadline) =
        (Badge { password, rank: place.rank as u64 }, Deadline::after(patience));
    let post = find_post(&password, node);
    if let Post::Connected(line) = &post {
        line.send(bytemuck::bytes_of(&badge), deadline)?;
    }
    // After it, all followers wait at their leaders' sockets.
    store.publish(Vec::new(), deadline)?;
    Ok(match post {
        Post::Alone => Role::Leader(Leader::new(place, Vec::new())),
        Post::Listening(socket) => {
            Role::Leader(Leader::new(place, admit(&socket, badge, place, deadline)?))
        }
        Post::Connected(mut line) => {
            let leader = rank_on_badge(&mut line, badge, place, deadline).map_err(|cause| {
                io::Error::new(cause.kind(), format!("waiting for a rank of this node: {cause}"))
            })?;
            Role::Follower(Follower::new(Mate::new(leader, place.ranks, line), place.ranks))
        }
    })
}

fn share_password(
    store: &mut dyn Store,
    place: Place,
    mut deadline: Deadline,
) -> io::Result<Password> {
    let key = Key::new(Topic::Password, 0, 0);
    let drawn: Option<Password> = (place.rank == 0).then(crate::random).transpose()?;
    store.publish(Vec::from_iter(drawn.map(|it| (key, it.to_vec()))), deadline)?;
    deadline.restart();
    let fetched = store.fetch(vec![key], deadline).map_err(|cause| match cause.kind() {
        ErrorKind::Other => {
            io::Error::other(format!("{cause}; all ranks need one version of rondel"))
        }
        _ => cause,
    })?;
    fetched.concat().try_into().map_err(|_| key.garbled())
}

fn find_post(password: &Password, node: &str) -> Post {
    // Anyone can list the names in use, so each host has its own.
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").ok();
    let namespace = std::fs::read_link("/proc/thread-self/ns/net").ok();
    for number in 0..SOCKETS {
        let site = format!("{boot:?} {namespace:?} {node:?} {number}");
        let name = SipHasher24::new_with_key(password).hash(site.as_bytes()).as_u128();
        let address = SockAddr::unix(format!("\0rondel/crew-{name:x}")).expect("the name is short");
        for _ in 0..TRIES {
            match sockets::listen_at(&address) {
                Ok(socket) => return Post::Listening(socket),
                Err(cause) if cause.kind() == ErrorKind::AddrInUse => {}
                Err(_) => return Post::Alone,
            }
            match sockets::dial(&address) {
                Ok(socket) => return Post::Connected(Line::new(socket)),
                Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => {
                    std::thread::sleep(PAUSE)
                }
                Err(_) => break,
            }
        }
    }
    Post::Alone
}

fn admit(socket: &Socket, own: Badge, place: Place, deadline: Deadline) -> io::Result<Vec<Mate>> {
    let mut followers = Vec::new();
    for _ in 0..MOST_CALLERS {
        let mut line = match sockets::accept(socket) {
            Ok(caller) => Line::new(caller),
            Err(cause) if is_out_of_descriptors(&cause) => return Err(cause),
            Err(_) => break,
        };
        // A rank has shown its badge before the barrier, so nobody is waited for.
        if let Ok(rank) = rank_on_badge(&mut line, own, place, Deadline::after(Duration::ZERO)) {
            // If it has died, the exchange names it.
            _ = line.send(bytemuck::bytes_of(&own), deadline);
            followers.push(Mate::new(rank, place.ranks, line));
        }
    }
    Ok(followers)
}

fn rank_on_badge(
    line: &mut Line,
    own: Badge,
    place: Place,
    deadline: Deadline,
) -> io::Result<usize> {
    let badge: Badge = bytemuck::pod_read_unaligned(&line.take(size_of::<Badge>(), deadline)?);
    let knows_password = u128::from_ne_bytes(badge.password) == u128::from_ne_bytes(own.password);
    if !knows_password || badge.rank >= place.ranks as u64 {
        return Err(io::Error::other("it is no rank of this job"));
    }
    Ok(badge.rank as usize)
}
