//! The collectives as one round, in which each block goes straight to the rank that it is for.

use rondel_schedule::{Builder, Region};

use super::inter_of;

/// Sends `sent(i)` to rank `i` of the other group, and receives `received(i)` from it.
fn exchange(s: &mut Builder, sent: impl Fn(usize) -> Region, received: impl Fn(usize) -> Region) {
    let (remote, own) = (inter_of(s).remote(), inter_of(s).local_rank());
    // Each rank starts with another peer.
    let numbers = (0..remote.len()).map(|it| (own + it) % remote.len());
    numbers.clone().for_each(|it| s.send(remote.start + it, sent(it)));
    numbers.for_each(|it| _ = s.recv(remote.start + it, received(it)));
}

pub(super) fn barrier(s: &mut Builder) {
    let nothing = s.nothing();
    exchange(s, |_| nothing, |_| nothing);
}

pub(super) fn allgather(s: &mut Builder) {
    let (input, output) = (s.input(), s.output());
    exchange(s, |_| input, |peer| output.block(peer));
}

pub(super) fn alltoall(s: &mut Builder) {
    let (input, output) = (s.input(), s.output());
    exchange(s, |peer| input.block(peer), |peer| output.block(peer));
}

pub(super) fn gather(s: &mut Builder) {
    let (remote, root) = (inter_of(s).remote(), s.root());
    if s.rank() == root {
        remote.enumerate().for_each(|(block, peer)| _ = s.recv(peer, s.output().block(block)));
    } else if remote.contains(&root) {
        s.send(root, s.input());
    }
}

pub(super) fn scatter(s: &mut Builder) {
    let (remote, root) = (inter_of(s).remote(), s.root());
    if s.rank() == root {
        remote.enumerate().for_each(|(block, peer)| s.send(peer, s.input().block(block)));
    } else if remote.contains(&root) {
        s.recv(root, s.output());
    }
}
