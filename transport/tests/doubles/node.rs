//! What the kernel gives a node, made of loom's types: memory, and a doorbell for each rank.
//!
//! With `--cfg loom`, this file is the module `shm::node`. An outbox has few cells and units, so that a
//! model fills and reuses them within a few steps.

use std::mem::MaybeUninit;
use std::os::fd::{OwnedFd, RawFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};

use super::cells::{Area, Cell, Mark};
use super::geometry::{Geometry, UNIT_BYTES};
use super::presence::{Presence, RankSet};
use super::private::Process;
use crate::process::Uninherited;
use crate::sync::atomic::AtomicU32;
use crate::sync::{Condvar, Mutex, UnsafeCell};
use crate::{ConnectError, Sleeper};

/// Two ranks watch each other for good. More also borrow cells, and drop a silent peer at once.
fn geometry(ranks: usize) -> Geometry {
    let is_large = ranks > 2;
    Geometry {
        ranks,
        own_cells: if is_large { 2 } else { 3 },
        pooled_cells: is_large.into(),
        units: 2,
        window_units: 2,
        units_per_mark: 1,
        watched_peers: if is_large { 0 } else { 2 },
        looks_in_vain: if is_large { 1 } else { 1 << 20 },
    }
}

thread_local! {
    /// A real one, for the heaps alone. A model's runs share it, which spares each two system calls.
    static SEGMENT: Arc<Uninherited<OwnedFd>> =
        Arc::new(Uninherited::new(memfd_create("rondel", MemfdFlags::CLOEXEC).unwrap()));
}

/// It starts on a cache line, as it does in a segment.
#[repr(align(64))]
struct Unit(
    #[expect(dead_code, reason = "it is used through pointers")]
    std::cell::UnsafeCell<[u8; UNIT_BYTES]>,
);

struct Rank {
    presence: Presence,
    process: Process,
    marks: Vec<AtomicU32>,
    cells: Vec<Cell>,
    units: Vec<Unit>,
    doorbell: Doorbell,
}

#[derive(Default)]
struct Doorbell {
    rung: Mutex<bool>,
    changed: Condvar,
}

pub struct Node {
    ranks: Vec<Rank>,
    gone: RankSet,
    pub(super) segment: Arc<Uninherited<OwnedFd>>,
}

// SAFETY: a shared node hands out only atomics, and outboxes that are unsafe to use.
unsafe impl Sync for Node {}

impl Node {
    pub fn for_threads(ranks: usize) -> Result<Self, ConnectError> {
        let cell =
            |_| Cell { stamp: AtomicU32::new(0), body: UnsafeCell::new(MaybeUninit::uninit()) };
        let rank = |_| Rank {
            presence: Presence::default(),
            process: Process::default(),
            marks: (0..ranks).map(|_| AtomicU32::new(0)).collect(),
            cells: (0..geometry(ranks).cells()).map(cell).collect(),
            units: (0..geometry(ranks).units + ranks)
                .map(|_| Unit([0; UNIT_BYTES].into()))
                .collect(),
            doorbell: Doorbell::default(),
        };
        let (ranks, segment) = ((0..ranks).map(rank).collect(), SEGMENT.with(Arc::clone));
        Ok(Self { ranks, gone: RankSet::default(), segment })
    }

    pub fn geometry(&self) -> Geometry {
        geometry(self.ranks.len())
    }

    pub fn ranks_per_core(&self) -> u32 {
        1
    }

    pub fn claim_unit(&self, _rank: usize, _offset: usize) -> bool {
        true
    }

    pub fn gone(&self) -> &RankSet {
        &self.gone
    }

    pub fn presence(&self, rank: usize) -> &Presence {
        &self.ranks[rank].presence
    }

    pub fn process(&self, rank: usize) -> &Process {
        &self.ranks[rank].process
    }

    pub fn mark(&self, writer: usize, reader: usize) -> Mark {
        Mark((&self.ranks[reader].marks[writer]).into())
    }

    pub fn outbox(&self, rank: usize) -> Area {
        let Rank { cells, units, .. } = &self.ranks[rank];
        let start = NonNull::from(&units[..]).cast();
        Area {
            cells: cells[..].into(),
            payloads: NonNull::slice_from_raw_parts(start, size_of_val(&units[..])),
        }
    }

    pub fn ring_doorbell(&self, rank: usize) {
        let doorbell = &self.ranks[rank].doorbell;
        *doorbell.rung.lock().unwrap() = true;
        doorbell.changed.notify_one();
    }
}

/// Sleeps until the rank's doorbell rings. It has no timeout to hide a lost wake-up behind.
pub struct NodeSleeper {
    node: Arc<Node>,
    rank: usize,
}

impl NodeSleeper {
    pub(super) fn new(node: Arc<Node>, rank: usize) -> Result<Self, ConnectError> {
        Ok(Self { node, rank })
    }

    pub(crate) fn watch(&self, _descriptor: RawFd) -> Result<(), ConnectError> {
        panic!("loom has no networks")
    }
}

impl Sleeper for NodeSleeper {
    fn sleep(&mut self, _timeout: Option<Duration>) {
        let doorbell = &self.node.ranks[self.rank].doorbell;
        let mut rung = doorbell.rung.lock().unwrap();
        while !std::mem::take(&mut *rung) {
            rung = doorbell.changed.wait(rung).unwrap();
        }
    }
}
