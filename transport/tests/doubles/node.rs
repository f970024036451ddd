//! What the kernel gives a node, made of loom's types: memory, and a doorbell for each rank.
//!
//! With `--cfg loom`, this file is the module `shm::node`. Rings have two cells, so that a model fills and
//! reuses them within a few steps.

use std::mem::MaybeUninit;
use std::os::fd::{OwnedFd, RawFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};

use super::Presence;
use super::ring::{Cell, Freed, Geometry, Ring};
use crate::process::Uninherited;
use crate::sync::atomic::{AtomicU32, AtomicU64};
use crate::sync::{Condvar, Mutex, UnsafeCell};
use crate::{ConnectError, SMALL_PAYLOAD, Sleeper};

const GEOMETRY: Geometry = Geometry { cells: 2, data_bytes: 4 * SMALL_PAYLOAD as u32 };

thread_local! {
    /// A real one, for the heaps alone. A model's runs share it, which spares each two system calls.
    static SEGMENT: Arc<Uninherited<OwnedFd>> =
        Arc::new(Uninherited::new(memfd_create("rondel", MemfdFlags::CLOEXEC).unwrap()));
}

/// In this order, the data starts on a cache line as it does in a segment.
#[repr(C)]
struct RingMemory {
    freed: Freed,
    cells: [Cell; GEOMETRY.cells as usize],
    data: std::cell::UnsafeCell<[u8; GEOMETRY.data_bytes as usize]>,
}

#[derive(Default)]
struct Doorbell {
    rung: Mutex<bool>,
    changed: Condvar,
}

pub struct Node {
    presences: Vec<Presence>,
    rings: Vec<RingMemory>,
    doorbells: Vec<Doorbell>,
    pub(super) segment: Arc<Uninherited<OwnedFd>>,
}

// SAFETY: a shared node hands out only atomics, and rings that are unsafe to use.
unsafe impl Sync for Node {}

impl Node {
    pub fn for_threads(ranks: usize) -> Result<Self, ConnectError> {
        let cell =
            |_| Cell { turn: AtomicU32::new(0), body: UnsafeCell::new(MaybeUninit::uninit()) };
        let ring = |_| RingMemory {
            freed: Freed(AtomicU64::new(0)),
            cells: std::array::from_fn(cell),
            data: [0; GEOMETRY.data_bytes as usize].into(),
        };
        Ok(Self {
            presences: (0..ranks).map(|_| Presence::default()).collect(),
            rings: (0..ranks * ranks).map(ring).collect(),
            doorbells: (0..ranks).map(|_| Doorbell::default()).collect(),
            segment: SEGMENT.with(Arc::clone),
        })
    }

    pub fn ranks(&self) -> usize {
        self.presences.len()
    }

    pub fn is_crowded(&self) -> bool {
        false
    }

    pub(super) fn presence(&self, rank: usize) -> &Presence {
        &self.presences[rank]
    }

    pub fn ring(&self, from: usize, to: usize) -> Ring {
        let RingMemory { freed, cells, data } = &self.rings[to * self.ranks() + from];
        let (cells, data) = (NonNull::from(cells).cast(), NonNull::from(data).cast());
        Ring { geometry: GEOMETRY, freed: freed.into(), cells, data }
    }

    pub fn ring_doorbell(&self, rank: usize) {
        *self.doorbells[rank].rung.lock().unwrap() = true;
        self.doorbells[rank].changed.notify_one();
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
        let doorbell = &self.node.doorbells[self.rank];
        let mut rung = doorbell.rung.lock().unwrap();
        while !std::mem::take(&mut *rung) {
            rung = doorbell.changed.wait(rung).unwrap();
        }
    }
}
