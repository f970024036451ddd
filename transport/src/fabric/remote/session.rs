//! One endpoint for loans and reads, from its opening to its closing.

use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::reads::{Arrived, Read, Reads, Spare};
use crate::Reference;
use crate::fabric::endpoint::{BufferId, Completion, Endpoint, Recipe, Region, Use};
use crate::fabric::wire::{Notice, loan_key};
use crate::network::Site;

pub struct Session {
    site: Site,
    /// Counts a rank's sessions, so that no reference serves in a later one.
    number: u64,
    endpoint: Endpoint,
    address: Vec<u8>,
    /// The reader and the registration of each loan, by its number.
    loans: FxHashMap<u64, (usize, Region)>,
    loans_made: u64,
    /// The peers that have been told its address.
    readers: FxHashSet<usize>,
    /// The peers that it has read from, each with its session and its place in the address vector.
    lenders: FxHashMap<usize, (u64, u64)>,
    /// Of those, the ones that it is reading from.
    reads: FxHashMap<usize, Reads>,
    spare: Spare,
    completions: Vec<Completion>,
    /// For how long it has been driven with reads out and none finishing, and when it last was.
    fruitless: (Duration, Instant),
}

impl Session {
    pub fn open(recipe: &Recipe, site: &Site, number: u64) -> Result<Self, String> {
        let endpoint = Endpoint::open(recipe, site, Use::Reads)?;
        Ok(Self {
            site: *site,
            number,
            address: endpoint.address()?,
            endpoint,
            loans: FxHashMap::default(),
            loans_made: 0,
            readers: FxHashSet::default(),
            lenders: FxHashMap::default(),
            reads: FxHashMap::default(),
            spare: Spare::default(),
            completions: Vec::new(),
            fruitless: (Duration::ZERO, Instant::now()),
        })
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        self.endpoint.descriptor
    }

    pub fn is_busy(&self) -> bool {
        !(self.loans.is_empty() && self.reads.is_empty())
    }

    pub fn is_busy_with(&self, peer: usize) -> bool {
        self.reads.contains_key(&peer) || self.loans.values().any(|it| it.0 == peer)
    }

    pub fn is_reading_from(&self, peer: usize) -> bool {
        self.reads.contains_key(&peer)
    }

    /// The peers that it has lent to or read from.
    pub fn partners(&self) -> FxHashSet<usize> {
        self.readers.iter().chain(self.lenders.keys()).copied().collect()
    }

    /// Registers `bytes` anew, since the same address may have other pages by now. Also gives what
    /// `peer` must be told first.
    pub fn lend(
        &mut self,
        peer: usize,
        bytes: *const [u8],
    ) -> Result<(Reference, Option<Notice>), String> {
        self.loans_made += 1;
        let key = loan_key(&self.site, [self.number, self.loans_made]);
        // SAFETY: what is lent stays allocated until the loan ends, which removes the region or closes.
        let region = unsafe { self.endpoint.register_for_peers(bytes, key) }?;
        let reference = [self.number, region.key(), region.base(), self.loans_made];
        self.loans.insert(self.loans_made, (peer, region));
        let introduction =
            || Notice::Opened { session: self.number, address: self.address.clone() };
        Ok((reference, self.readers.insert(peer).then(introduction)))
    }

    pub fn has_lent(&self, [session, .., loan]: Reference) -> bool {
        session == self.number && self.loans.contains_key(&loan)
    }

    /// If the loan is one of its own, says whether the provider has let go of it.
    pub fn take_back(&mut self, [session, .., loan]: Reference) -> Option<bool> {
        let (_, region) = (session == self.number).then(|| self.loans.remove(&loan))??;
        Some(self.endpoint.deregister(region))
    }

    /// Queues a read from the `session` of `peer` that has this `address`.
    ///
    /// # Safety
    /// Its place can be written until it arrives or this closes.
    pub unsafe fn read(
        &mut self,
        peer: usize,
        session: u64,
        address: &[u8],
        read: Read,
    ) -> Result<(), String> {
        if !read.fits(&self.endpoint) {
            return Err("a read is too long for the provider".into());
        }
        if self.lenders.get(&peer).is_none_or(|it| it.0 != session) {
            let handle = self.endpoint.insert(address)?;
            self.lenders.insert(peer, (session, handle));
        }
        if self.reads.is_empty() {
            self.fruitless = (Duration::ZERO, Instant::now());
        }
        let reads =
            self.reads.entry(peer).or_insert_with(|| Reads::new(peer, self.lenders[&peer].1));
        // SAFETY: the caller's promise.
        unsafe { reads.push(read) };
        // The next `progress` meets the same error.
        _ = reads.start(&mut self.endpoint, &mut self.spare);
        Ok(())
    }

    /// Drives the provider. After an error it must be closed.
    pub fn progress(
        &mut self,
        now: Instant,
        arrived: &mut VecDeque<Arrived>,
    ) -> Result<(), String> {
        self.endpoint.poll(&mut self.completions)?;
        let (waited, last) = &mut self.fruitless;
        // A pause of this rank's own counts for little.
        *waited +=
            now.saturating_duration_since(std::mem::replace(last, now)).min(crate::network::TICK);
        for completion in self.completions.drain(..) {
            let Completion::Finished { buffer, peer, result } = completion else { continue };
            result.map_err(|cause| format!("a read from rank {peer} failed: {cause}"))?;
            let reads = self.reads.get_mut(&peer).ok_or("it finished a read that was not out")?;
            reads.finish(buffer, &mut self.endpoint, arrived)?;
            if reads.is_empty() {
                self.reads.remove(&peer);
            }
            *waited = Duration::ZERO;
        }
        if !self.reads.is_empty() && *waited >= self.site.link_timeout {
            return Err(format!("no read has finished in {:?}", self.site.link_timeout));
        }
        self.reads.values_mut().try_for_each(|it| it.start(&mut self.endpoint, &mut self.spare))
    }

    /// Arms the descriptor, and says whether it is safe to nap.
    pub fn may_sleep(&mut self) -> bool {
        self.endpoint.try_wait() != Some(false)
    }

    /// Takes back the buffer of a read that has been delivered.
    pub fn recycle(&mut self, buffer: BufferId) {
        self.spare.give_back(&self.endpoint, buffer);
    }

    /// Has the provider let go of all memory but its own buffers, and fails the reads that are out.
    pub fn close(&mut self, arrived: &mut VecDeque<Arrived>) -> Result<(), String> {
        let closed = self.endpoint.close();
        if self.endpoint.is_stuck() && self.is_busy() {
            eprintln!(
                "rondel: libfabric will not let go of a failed call's buffers, so the process must end"
            );
            std::process::abort();
        }
        arrived.extend(self.reads.drain().flat_map(|(_, reads)| reads.fail()));
        closed
    }
}
