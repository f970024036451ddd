//! The host's communicators that rondel serves: those whose making it saw, within the world.

mod constructors;
mod topology;

use std::borrow::Cow;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use rondel::{Comm, raw};
use rondel_progress::Group;
use rustc_hash::FxHashMap;

use crate::calls::forget_recent_calls;
use crate::host::{Handle, Host, SUCCESS, do_not_copy, pmpi};
use crate::job::{Job, job, serving_job};

/// A communicator of the host, and rondel's twin of it. Pending calls keep it past its freeing.
pub struct Communicator {
    pub comm: Comm,
    handle: usize,
    is_freed: AtomicBool,
    /// A reference to the error handler that it had when it was freed with calls pending.
    last_handler: OnceLock<usize>,
}

impl Communicator {
    pub fn new(comm: Comm, handle: usize) -> Self {
        Self { comm, handle, is_freed: AtomicBool::new(false), last_handler: OnceLock::new() }
    }

    pub fn handle(&self) -> Option<usize> {
        (!self.is_freed.load(Relaxed)).then_some(self.handle)
    }

    pub fn last_handler(&self) -> Option<usize> {
        self.last_handler.get().copied()
    }

    /// Keeps the error handler of the host's communicator, which is about to be freed.
    fn keep_handler(&self) {
        self.last_handler.get_or_init(|| {
            let mut handler = 0usize;
            // SAFETY: the communicator is still alive.
            unsafe { pmpi!(Comm_get_errhandler(self.handle, &raw mut handler)) };
            handler
        });
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if let Some(mut handler) = self.last_handler().filter(|_| serving_job().is_some()) {
            // SAFETY: the reference is this library's, and only the program's threads hold twins.
            unsafe { pmpi!(Errhandler_free(&raw mut handler)) };
        }
    }
}

/// Keeps a twin alive. The world's lasts for good, so holding it takes no atomic operation.
pub type Twin = Cow<'static, Arc<Communicator>>;

/// A communicator that is served, or why it is not.
type Entry = Result<Arc<Communicator>, &'static str>;

pub struct Communicators {
    /// All but the world.
    known: RwLock<FxHashMap<usize, Entry>>,
    /// The attribute through which the host says that one is freed, even from Fortran.
    keyval: c_int,
    /// How many new communicators this rank has named, as their first rank.
    named: AtomicU64,
}

/// The identity of the `number`th communicator that `world_rank` has named.
fn identity(world_rank: usize, number: u64) -> u64 {
    [world_rank as u64, number].into_iter().fold(u64::MAX / 3, raw::derived_id)
}

extern "C" fn on_free(_: Handle, _: c_int, id: usize, _: usize) -> c_int {
    if let Some(job) = job() {
        job.communicators.forget(id, None);
    }
    SUCCESS
}

impl Communicators {
    pub fn new(host: &Host, world: &Communicator) -> Self {
        let (mut keyval, rank) = (0, world.comm.rank());
        // SAFETY: the callbacks have MPI's signatures.
        unsafe {
            pmpi!(Comm_create_keyval(
                do_not_copy as *const (),
                on_free as *const (),
                &raw mut keyval,
                0usize
            ))
        };
        // SAFETY: this rank is in the job.
        let alone =
            unsafe { raw::child(&world.comm, identity(rank, 0), Group::new(0, [rank]), None) };
        let known = [(host.comm_self, Ok(Arc::new(Communicator::new(alone, host.comm_self))))];
        Self { known: RwLock::new(known.into_iter().collect()), keyval, named: AtomicU64::new(1) }
    }

    fn insert(&self, id: usize, entry: Entry) {
        forget_recent_calls();
        let stale = self.known.write().unwrap_or_else(PoisonError::into_inner).insert(id, entry);
        // Outside the lock, since dropping a twin takes the engine's.
        drop(stale);
    }

    /// Forgets `id` if it is still `expected`, or whatever it is if that is `None`.
    fn forget(&self, id: usize, expected: Option<&Arc<Communicator>>) {
        forget_recent_calls();
        let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
        let now = known.get(&id).and_then(|entry| entry.as_ref().ok());
        if expected.is_none_or(|expected| now.is_some_and(|now| Arc::ptr_eq(now, expected)))
            && let Some(Ok(freed)) = known.remove(&id)
        {
            drop(known);
            freed.is_freed.store(true, Relaxed);
        }
    }
}

impl Job {
    /// The twin of `handle`, or why it has none.
    #[inline(always)]
    pub fn communicator(&self, handle: Handle) -> Result<Cow<'_, Arc<Communicator>>, &'static str> {
        match self.host.id(handle) {
            id if id == self.host.comm_world => Ok(Cow::Borrowed(&self.world)),
            id => self.other_communicator(id).map(Cow::Owned),
        }
    }

    fn other_communicator(&self, id: usize) -> Entry {
        let known = self.communicators.known.read().unwrap_or_else(PoisonError::into_inner);
        known
            .get(&id)
            .cloned()
            .unwrap_or(Err("an inter-communicator, or one whose making was not seen"))
    }

    /// Gives a twin to a communicator that all of its ranks have just made.
    fn adopt(&self, id: usize) {
        let entry = self.members_of(id).map(|(rank, members)| {
            let number = if rank == 0 { self.communicators.named.fetch_add(1, Relaxed) } else { 0 };
            let mut stream = identity(members[0], number);
            // SAFETY: all of its ranks are here, since all find that they are within the world.
            unsafe {
                pmpi!(Bcast(
                    &raw mut stream,
                    size_of::<u64>() as c_int,
                    self.host.byte,
                    0 as c_int,
                    id
                ))
            };
            let neighbors = topology::neighbors_in(&self.host, id, rank);
            let group = Group::new(rank, members);
            // SAFETY: the host has given the members as ranks of the world, and their neighbours.
            let comm = unsafe { raw::child(&self.world.comm, stream, group, neighbors) };
            Arc::new(Communicator::new(comm, id))
        });
        // SAFETY: the communicator is alive, and the attribute is this library's.
        unsafe { pmpi!(Comm_set_attr(id, self.communicators.keyval, id)) };
        self.communicators.insert(id, entry);
    }

    /// This rank's number in an intra-communicator, and the world ranks of all.
    fn members_of(&self, id: usize) -> Result<(usize, Vec<usize>), &'static str> {
        let (mut is_inter, mut rank, mut ranks, mut groups) = (0, 0, 0, [0usize; 2]);
        // SAFETY: the communicator is alive, and each answer has its place.
        let members = unsafe {
            pmpi!(Comm_test_inter(id, &raw mut is_inter));
            if is_inter != 0 {
                return Err("an inter-communicator");
            }
            pmpi!(Comm_rank(id, &raw mut rank));
            pmpi!(Comm_size(id, &raw mut ranks));
            pmpi!(Comm_group(id, &raw mut groups[0]));
            pmpi!(Comm_group(self.host.comm_world, &raw mut groups[1]));
            let (own, mut members): (Vec<c_int>, Vec<c_int>) =
                ((0..ranks).collect(), vec![-1; ranks as usize]);
            pmpi!(Group_translate_ranks(
                groups[0],
                ranks,
                own.as_ptr(),
                groups[1],
                members.as_mut_ptr()
            ));
            for group in &mut groups {
                pmpi!(Group_free(std::ptr::from_mut(group)));
            }
            members
        };
        let members =
            members.into_iter().map(|member| usize::try_from(member).ok()).collect::<Option<_>>();
        Ok((rank as usize, members.ok_or("a communicator that reaches outside the world")?))
    }

    /// Gives a twin to the duplicate of `parent` that is still being made, with no exchange.
    fn adopt_duplicate(&self, parent: Handle, id: usize) {
        let entry = self.communicator(parent).and_then(|parent| {
            let twin = parent.comm.dup().map_err(|_| "a communicator of a forked child")?;
            Ok(Arc::new(Communicator::new(twin, id)))
        });
        self.communicators.insert(id, entry);
    }
}
