//! Which recv each send meets: the oldest on its communicator with the same peer and tag.
//!
//! A sender numbers all its sends to one peer, and the first frame of each leaves in that order. A recv
//! takes on the number of the send that it meets, and from then on is matched as a collective is. Nothing
//! is kept of a tag whose sends and recvs have all met.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use crate::error::Cause;
use crate::header::{CallKey, Role};

/// A recv that fails tells its sender which send is in vain, unless so many recvs come before it.
const MOST_AHEAD: usize = 64;

/// The stream, the job rank at the other end, and the tag.
type Lane = (u64, usize, u32);

fn lane_of(key: CallKey) -> Lane {
    (key.stream, key.peer().unwrap_or(0), key.tag())
}

fn take_oldest<V>(queues: &mut BTreeMap<(Lane, u64), V>, lane: Lane) -> Option<(u64, V)> {
    let (&key, _) = queues.range((lane, 0)..=(lane, u64::MAX)).next()?;
    Some((key.1, queues.remove(&key)?))
}

/// What a new send finds at its receiver.
pub enum Meeting {
    /// No recv yet.
    Nothing,
    /// The recv that has had this key.
    Recv(CallKey),
    /// One that has failed, and why.
    Failed(Box<Cause>),
}

#[derive(Default)]
pub struct Pairs {
    /// By job rank, how many sends this rank has made to it, and how many of its sends have come.
    sent: FxHashMap<usize, u64>,
    heard: FxHashMap<usize, u64>,
    /// The recvs that wait for a send, by their runs' serial numbers, and why if they have failed.
    posted: BTreeMap<(Lane, u64), Option<Box<Cause>>>,
    /// The sends that wait for a recv, by their numbers.
    arrived: BTreeMap<(Lane, u64), ()>,
    /// For each of the next sends, why its recv has failed, if that is known.
    doomed: BTreeMap<Lane, VecDeque<Option<Cause>>>,
}

impl Pairs {
    /// The key of a new send.
    pub fn send(&mut self, (stream, peer, tag): Lane) -> CallKey {
        let sent = self.sent.entry(peer).or_default();
        *sent += 1;
        CallKey::pair(stream, Role::Send, peer, tag, (*sent - 1) as u32)
    }

    /// Why the new call with this key is in vain, if it is a send whose recv is known to have failed.
    pub fn take_doom(&mut self, key: CallKey) -> Option<Cause> {
        let lane = lane_of(key);
        let doomed = self.doomed.get_mut(&lane).filter(|_| key.role() == Role::Send)?;
        let cause = doomed.pop_front().flatten();
        if doomed.is_empty() {
            self.doomed.remove(&lane);
        }
        cause
    }

    /// The key of a new recv, whose run has the number `serial`.
    pub fn recv(&mut self, lane @ (stream, peer, tag): Lane, serial: u64) -> CallKey {
        let (role, place) = match take_oldest(&mut self.arrived, lane) {
            Some((number, ())) => (Role::Recv, number),
            None => {
                self.posted.insert((lane, serial), None);
                (Role::Posted, serial)
            }
        };
        CallKey::pair(stream, role, peer, tag, place as u32)
    }

    /// Takes in the key of a frame for a recv, and says what it meets if it is a send's first.
    pub fn hear(&mut self, key: CallKey) -> Option<Meeting> {
        let lane @ (stream, peer, tag) = lane_of(key);
        let heard = Some(self.heard.entry(peer).or_default());
        let heard = heard.filter(|it| **it as u32 == key.number as u32)?;
        *heard += 1;
        Some(match take_oldest(&mut self.posted, lane) {
            Some((_, Some(cause))) => Meeting::Failed(cause),
            Some((serial, None)) => {
                Meeting::Recv(CallKey::pair(stream, Role::Posted, peer, tag, serial as u32))
            }
            None => {
                self.arrived.insert((lane, *heard - 1), ());
                Meeting::Nothing
            }
        })
    }

    /// Leaves `cause` in the place of a posted recv. Gives the key under which to tell the sender, and
    /// how many recvs come before it.
    pub fn fail(&mut self, key: CallKey, serial: u64, cause: &Cause) -> Option<(CallKey, usize)> {
        let lane @ (stream, peer, tag) = lane_of(key);
        self.posted.insert((lane, serial), Some(Box::new(cause.clone())));
        let ahead = self.posted.range((lane, 0)..(lane, serial)).take(MOST_AHEAD).count();
        let heard = self.heard.get(&peer).map_or(0, |&it| it as u32);
        (ahead < MOST_AHEAD).then(|| (CallKey::pair(stream, Role::Posted, peer, tag, heard), ahead))
    }

    /// Takes in what [`fail`](Self::fail) gave on a peer. If sends have crossed it, they find out there.
    pub fn doom(&mut self, key: CallKey, ahead: usize, cause: Cause) {
        let lane @ (_, peer, _) = lane_of(key);
        if self.sent.get(&peer).map_or(0, |&it| it as u32) == key.number as u32
            && ahead < MOST_AHEAD
        {
            let doomed = self.doomed.entry(lane).or_default();
            doomed.resize(doomed.len().max(ahead + 1), None);
            doomed[ahead] = Some(cause);
        }
    }

    /// Forgets the sends with the stream, peer and tag of `key` that wait for a recv.
    pub fn forget_arrivals(&mut self, key: CallKey) {
        while take_oldest(&mut self.arrived, lane_of(key)).is_some() {}
    }

    /// Forgets which sends on `stream`, which has long closed, would have been in vain.
    pub fn forget_failures(&mut self, stream: u64) {
        let lanes = (stream, 0, 0)..=(stream, usize::MAX, u32::MAX);
        let doomed: Vec<_> = self.doomed.range(lanes.clone()).map(|it| *it.0).collect();
        doomed.iter().for_each(|lane| _ = self.doomed.remove(lane));
        // A recv that is still pending must find those before it.
        let posted = self.posted.range((*lanes.start(), 0)..=(*lanes.end(), u64::MAX));
        let failed: Option<Vec<_>> = posted.map(|it| it.1.is_some().then_some(*it.0)).collect();
        failed.iter().flatten().for_each(|key| _ = self.posted.remove(key));
    }

    /// Forgets the sends that have met no recv, and gives the failed recvs that have met no send.
    pub fn take_leftovers(&mut self) -> impl Iterator<Item = (CallKey, Cause)> + use<> {
        self.arrived.clear();
        std::mem::take(&mut self.doomed).into_iter().filter_map(|((stream, peer, tag), causes)| {
            let key = CallKey::pair(stream, Role::Send, peer, tag, 0);
            Some((key, causes.into_iter().flatten().next()?))
        })
    }
}
