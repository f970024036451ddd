//! The host's communicators that rondel serves: those whose making it saw, within the world.

mod groups;
mod members;
mod reader;
mod revoking;
mod roll_call;
mod stand_ins;
mod topology;
mod twin;

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rondel::{Comm, raw};
use rondel_progress::Group;
use rondel_schedule::Inter;
use rustc_hash::FxHashMap;

use crate::host::{Copying, Handle, Host, OnDelete, new_key, pmpi};
use crate::threads::{Counted, Guarded};
use members::Members;
use revoking::Revoking;
pub use stand_ins::{StandIn, StandIns};
pub use twin::{Communicator, Handler, Twin};

/// A communicator that is served, or why it is not.
type Entry = Result<Twin, &'static str>;

pub struct Communicators {
    world: Twin,
    /// All but the world.
    known: Guarded<FxHashMap<usize, Entry>>,
    /// Every known one has this attribute, since nothing else tells of a free within the host.
    keyval: c_int,
    /// How many new communicators this rank has named, as their first rank.
    named: AtomicU64,
    revoking: Option<Revoking>,
}

/// The identity of the `number`th communicator that `world_rank` has named.
fn identity(world_rank: usize, number: u64) -> u64 {
    [world_rank as u64, number].into_iter().fold(u64::MAX / 3, raw::derived_id)
}

impl Communicators {
    /// `on_free` calls [`forget`](Self::forget).
    pub fn new(host: &Host, world: Comm, on_free: OnDelete) -> Self {
        // SAFETY: the callbacks have MPI's signatures.
        let keyval =
            new_key(|copy, key| unsafe { pmpi!(Comm_create_keyval(copy, on_free, key, 0usize)) });
        let (id, group) = (identity(world.rank(), 0), Group::new(0, [world.rank()]));
        // SAFETY: this rank is in the job.
        let alone = unsafe { raw::child(&world, id, group, None) };
        let (revoking, known, named) = (Revoking::of_host(), Guarded::default(), AtomicU64::new(1));
        let may_be_revoked = revoking.is_some_and(Revoking::is_expected);
        let world = Counted::lasting(Communicator::new(world, host.comm_world, may_be_revoked));
        let this = Self { world, known, keyval, named, revoking };
        [host.comm_world, host.comm_self].into_iter().for_each(|id| this.watch(id));
        this.insert(host.comm_self, Ok(alone));
        this
    }

    #[inline(always)]
    fn with<R>(&self, visit: impl FnOnce(&mut FxHashMap<usize, Entry>) -> R) -> R {
        // SAFETY: no visitor drops a twin, or calls what might call back.
        unsafe { self.known.with(visit) }
    }

    pub fn world(&self) -> &Twin {
        &self.world
    }

    /// The twin that serves a call on `handle`, if that is an intra-communicator and one does.
    #[inline(always)]
    pub fn find_intra(&self, host: &Host, handle: Handle) -> Option<Twin> {
        let twin = self.twin_of(host, handle).ok()?;
        (!twin.is_unusual() || self.is_live_intra(host.id(handle), &twin)).then_some(twin)
    }

    #[inline(never)]
    fn is_live_intra(&self, id: usize, twin: &Twin) -> bool {
        twin.inter().is_none() && !self.follow_revoking(id, twin)
    }

    /// For a call that [`find_intra`](Self::find_intra) has no twin for: that of an inter-communicator
    /// with its groups, or why the call is not served.
    pub fn find_inter(&self, host: &Host, handle: Handle) -> Result<(Twin, Inter), &'static str> {
        let twin = self.twin_of(host, handle)?;
        let groups = twin.inter().filter(|_| !self.follow_revoking(host.id(handle), &twin));
        Ok((twin, groups.ok_or("a revoked communicator")?))
    }

    /// The twin of `handle`, or why it has none.
    #[inline(always)]
    pub fn twin_of(&self, host: &Host, handle: Handle) -> Entry {
        match host.id(handle) {
            id if id == host.comm_world => Ok(self.world.clone()),
            id => self.find_other(id),
        }
    }

    #[inline(never)]
    fn find_other(&self, id: usize) -> Entry {
        let unknown = Err("a communicator that was spawned, or whose making was not seen");
        self.with(|known| known.get(&id).cloned()).unwrap_or(unknown)
    }

    /// The twin whose ordinary calls have the stream with this identity.
    pub fn with_stream(&self, stream: u64) -> Option<Twin> {
        let has_it = |twin: &&Twin| twin.channel().id() == stream;
        self.with(|known| known.values().flatten().chain([&self.world]).find(has_it).cloned())
    }

    /// Revokes the twin of the live communicator `id` if the host has revoked that, and says so.
    #[inline(never)]
    fn follow_revoking(&self, id: usize, twin: &Twin) -> bool {
        // SAFETY: the communicator is alive.
        let is_revoked = self.revoking.is_some_and(|it| unsafe { it.has_hit(id) });
        is_revoked.then(|| twin.revoke()).is_some()
    }

    /// Whether the host can revoke a communicator.
    pub fn can_be_revoked(&self) -> bool {
        self.revoking.is_some()
    }

    /// Revokes the twins of all that the host has revoked, or only of those with calls pending.
    pub fn follow_all_revoking(&self, only_busy: bool) {
        let Some(revoking) = self.revoking else { return };
        let revoked: Vec<Twin> = self.with(|known| {
            let twins = known.values().flatten().filter(|it| !only_busy || it.holders() > 1);
            // SAFETY: another thread cannot free it meanwhile, since it leaves the table first.
            let is_hit =
                |twin: &&Twin| twin.handle().is_some_and(|id| unsafe { revoking.has_hit(id) });
            twins.chain([&self.world]).filter(is_hit).cloned().collect()
        });
        revoked.iter().for_each(|twin| twin.revoke());
    }

    fn watch(&self, id: usize) {
        // SAFETY: the communicator is alive, and the attribute is this library's.
        unsafe { pmpi!(Comm_set_attr(id, self.keyval, 0usize)) };
    }

    fn insert(&self, id: usize, comm: Result<Comm, &'static str>) {
        let may_be_revoked = self.revoking.is_some_and(Revoking::is_expected);
        let entry = comm.map(|comm| Counted::new(Communicator::new(comm, id, may_be_revoked)));
        self.with(|known| known.insert(id, entry));
    }

    /// Follows the host's freeing of a communicator, which has yet to give up its handle.
    pub fn forget(&self, id: usize) {
        if let Some(Ok(freed)) = self.with(|known| known.remove(&id)) {
            freed.note_freed();
        }
    }

    /// Comes before a free. The result is held until that is over, so that the engine's lock is not
    /// taken within the host's.
    pub fn prepare_to_free(&self, id: usize) -> Option<Twin> {
        let twin = self.find_other(id).ok()?;
        // The table is one holder, so any third is a call, which will need the error handler.
        if twin.holders() > 2 {
            twin.keep_last_handler();
        }
        self.follow_revoking(id, &twin);
        Some(twin)
    }

    /// Gives a twin to a communicator that all of its ranks have just made.
    pub fn adopt(&self, host: &Host, id: usize) {
        // SAFETY: every constructor that leads here does so on all ranks of the world.
        let comm = unsafe { Members::of(host, id, self.world.comm.rank()) }.map(|members| {
            let (group, world) = (members.group(), &self.world.comm);
            let name = || identity(world.rank(), self.named.fetch_add(1, Relaxed));
            // SAFETY: all of its ranks are here, since all find that they are within the world. The host
            // has given them as ranks of that, and their neighbours. `find_intra` leaves out the twin of
            // an inter-communicator.
            unsafe {
                let stream = members.hear_from_first(host, id, name);
                match members.boundary() {
                    Some(boundary) => raw::inter_child(world, stream, group, boundary),
                    None => {
                        let neighbors = topology::neighbors_in(host, id, group.rank());
                        raw::child(world, stream, group, neighbors)
                    }
                }
            }
        });
        self.watch(id);
        self.insert(id, comm);
    }

    /// Has the host `make` a duplicate of `parent`, and gives that a twin with no exchange.
    pub fn duplicate(
        &self,
        host: &Host,
        parent: Handle,
        is_blocking: bool,
        make: impl FnOnce() -> Option<usize>,
    ) {
        // First, so that a rank on which the host fails still counts its streams as the others do.
        let comm = self.twin_of(host, parent).ok().and_then(|parent| parent.comm.dup().ok());
        // One that is still being made can get the attribute only as a copy of its parent's.
        let copying = Copying::only((!is_blocking).then_some(self.keyval));
        let made = make();
        drop(copying);
        match (made, comm) {
            (Some(id), Some(comm)) => {
                if is_blocking {
                    self.watch(id);
                }
                self.insert(id, Ok(comm));
            }
            (Some(id), None) if is_blocking => self.adopt(host, id),
            _ => {}
        }
    }
}
