//! How the processes of a node come to share memory.
//!
//! Each rank has a door: an abstract socket, which has no file and serves only the same user. The
//! node's first rank, its host, calls at the doors of the others, its guests. It then collects their
//! signs of life, and hands each the segment and the signs of the few ranks that it watches.
//!
//! A job puts an exchange before the calls and another after them. So no rank ever waits at a socket
//! that is not yet connected, where it could not tell that the other end has died.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use socket2::{SockAddr, Socket};

use super::lives::watched_by;
use super::node::{Node, new_segment};
use super::{NodeSleeper, SharedMemory, check_size};
use crate::process::{Deadline, Uninherited, is_same_user, sign_of_life, sockets};
use crate::{ConnectError, failed_to};

/// Where a rank is called by its node's host.
pub(crate) struct Door(Uninherited<Socket>);

fn address(name: &str) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0rondel/{name}"))
}

impl Door {
    pub fn open(name: &str) -> Result<Self, ConnectError> {
        let listener = address(name).and_then(|it| sockets::listen_at(&it));
        listener.map(Self).map_err(failed_to("listen for the ranks of this node"))
    }

    fn answer(self, host: usize, deadline: Deadline) -> Result<Link, ConnectError> {
        let accept = || {
            let caller = sockets::accept(&self.0)?;
            is_same_user(&*caller).then_some(caller).ok_or(ErrorKind::WouldBlock.into())
        };
        let socket = deadline.when_ready(&self.0, PollFlags::IN, accept);
        Ok(Link { socket: socket.map_err(blame(host, deadline))?, peer: host })
    }
}

enum Role {
    Host(Vec<Link>),
    Guest { door: Door, host: usize },
}

/// A rank among those of its node, once the host has called its guests.
pub(crate) struct Party {
    role: Role,
    place: usize,
    ranks: usize,
}

impl Party {
    /// `members` are the node's ranks in the job, and this one is at `place` among them. Their
    /// doors, which `name_of` names, are open.
    pub fn gather(
        door: Door,
        members: &[u32],
        place: usize,
        name_of: impl Fn(usize) -> String,
    ) -> Result<Self, ConnectError> {
        check_size(members.len())?;
        let call = |&guest: &u32| Link::call(guest as usize, &name_of(guest as usize));
        let role = match place {
            0 => Role::Host(members[1..].iter().map(call).collect::<Result<_, _>>()?),
            _ => Role::Guest { door, host: members[0] as usize },
        };
        Ok(Self { role, place, ranks: members.len() })
    }

    pub fn share(self, patience: Duration) -> Result<(SharedMemory, NodeSleeper), ConnectError> {
        let own = sign_of_life().map_err(failed_to("open a pidfd or a pipe"))?;
        let watched = Vec::from_iter(watched_by(self.place, self.ranks));
        let (segment, signs) = match self.role {
            Role::Host(guests) => serve(&guests, own, Deadline::after(patience))?,
            Role::Guest { door, host } => {
                let deadline = Deadline::after_host(patience);
                visit(&door.answer(host, deadline)?, own, watched.len(), deadline)?
            }
        };
        let node = Node::open(segment, self.ranks, watched.into_iter().zip(signs).collect())?;
        // SAFETY: only one process can hold a rank's door, and the host calls at each once.
        unsafe { SharedMemory::new(Arc::new(node), self.place) }
    }
}

/// A node's segment, and the signs of life that one of its ranks watches.
type Shared = (OwnedFd, Vec<OwnedFd>);

fn serve(guests: &[Link], own: OwnedFd, deadline: Deadline) -> Result<Shared, ConnectError> {
    let theirs = guests.iter().map(|guest| guest.receive(deadline).map(|[sign]| sign));
    let mut signs = [Ok(own)].into_iter().chain(theirs).collect::<Result<Vec<_>, _>>()?;
    let (segment, ranks) = (new_segment(signs.len())?, signs.len());
    for (place, guest) in (1..).zip(guests) {
        let watched = watched_by(place, ranks).map(|it| &signs[it]);
        [&segment]
            .into_iter()
            .chain(watched)
            .try_for_each(|it| guest.send(&[it.as_fd()], deadline))?;
        // The kernel limits descriptors in flight, so serve one rank at a time.
        let [] = guest.receive(deadline)?;
    }
    Ok((segment, signs.drain(1..=watched_by(0, ranks).count()).collect()))
}

fn visit(
    host: &Link,
    own: OwnedFd,
    watched: usize,
    until: Deadline,
) -> Result<Shared, ConnectError> {
    host.send(&[own.as_fd()], until)?;
    drop(own);
    let receive = |_| host.receive(until).map(|[it]| it);
    let (segment, signs) = (receive(0)?, (0..watched).map(receive).collect::<Result<_, _>>()?);
    host.send(&[], until)?;
    Ok((segment, signs))
}

/// Tells a failure of `peer` from one of this rank.
fn blame(peer: usize, deadline: Deadline) -> impl FnOnce(io::Error) -> ConnectError {
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, TimedOut, UnexpectedEof};
    move |cause| match cause.kind() {
        BrokenPipe | ConnectionRefused | ConnectionReset | UnexpectedEof => {
            ConnectError::Lost(peer)
        }
        TimedOut => ConnectError::Missing { missing: vec![peer], waited: deadline.patience() },
        _ => failed_to("share memory with the ranks of this node")(cause),
    }
}

/// A connection between a host and a guest. A message is one byte, and at most one descriptor.
struct Link {
    socket: Uninherited<Socket>,
    peer: usize,
}

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(1));

impl Link {
    fn call(peer: usize, door: &str) -> Result<Self, ConnectError> {
        let socket = address(door).and_then(|it| sockets::dial(&it));
        let socket = socket.map_err(blame(peer, Deadline::after(Duration::ZERO)))?;
        if !is_same_user(&*socket) {
            return Err(ConnectError::Unavailable(format!(
                "rank {peer} belongs to another user; give it another RONDEL_NODE"
            )));
        }
        Ok(Self { socket, peer })
    }

    fn send(&self, descriptors: &[BorrowedFd<'_>], deadline: Deadline) -> Result<(), ConnectError> {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(descriptors));
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        let send = || Ok(sendmsg(&*self.socket, &[IoSlice::new(&[0])], &mut control, flags)?);
        let sent = deadline.when_ready(&self.socket, PollFlags::OUT, send);
        sent.map(drop).map_err(blame(self.peer, deadline))
    }

    fn receive<const N: usize>(&self, deadline: Deadline) -> Result<[OwnedFd; N], ConnectError> {
        let receive = || {
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
            let got =
                recvmsg(&*self.socket, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
            if got.bytes == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            let descriptors = match control.drain().next() {
                Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
                _ => Vec::new(),
            };
            // The kernel drops the descriptors that it has no room for.
            descriptors.try_into().map_err(|_| rustix::io::Errno::MFILE.into())
        };
        let received = deadline.when_ready(&self.socket, PollFlags::IN, receive);
        received.map_err(blame(self.peer, deadline))
    }
}
