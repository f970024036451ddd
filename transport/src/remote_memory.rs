//! Loans: reading a peer's memory in place.
//!
//! What was viewed or fetched is true if the loan still stands afterwards. A network offers
//! [reads](RemoteMemory::read) instead, which finish late and bring only what is true. Not promised: that
//! anything is lent, that a loan can be viewed, or that its memory holds still once it is withdrawn.
//! Frames must serve in each case. The default methods lend nothing.

use std::ops::Range;
use std::ptr::NonNull;

use crate::Header;

/// Names memory that a rank has lent to a peer. Only the transport that made it reads its words.
pub type Reference = [u64; 4];

/// One rank's way to lend memory to its peers, and to read what they lend.
///
/// # Safety
/// A [view](Self::view) must be readable for as long as that method says. Nothing may touch the place
/// of a [read](Self::read) after that has arrived or was recalled.
pub unsafe trait RemoteMemory {
    /// Lends `bytes` to `peer`, if it is better off reading them in place. The loan lasts until it
    /// is [taken back](Self::take_back) or [withdrawn](Self::withdraw).
    ///
    /// Memory that the peer cannot [view](Self::view) is lent only if one [fetch](Self::fetch) is faster
    /// than `saved_copies` ordinary copies.
    #[inline]
    fn refer(
        &mut self,
        _peer: usize,
        _bytes: *const [u8],
        _saved_copies: u32,
    ) -> Option<Reference> {
        None
    }

    /// Ends a loan that `peer` has said it reads no more.
    fn take_back(&mut self, _peer: usize, _reference: Reference) {}

    /// Ends a loan that `peer` may yet be reading. The memory is free for any use at once.
    fn withdraw(&mut self, _peer: usize, _reference: Reference) {}

    /// Where the first `len` bytes that `peer` has lent can be read until the next `view`, if they
    /// can be mapped. Once the loan is withdrawn they may hold anything, and change, so only
    /// volatile loads may read them, such as those of [`crate::copy_changing`].
    fn view(&mut self, _peer: usize, _reference: Reference, _len: usize) -> Option<*const u8> {
        None
    }

    /// Fills `to` with what `peer` has lent from the byte `at` on, and says whether it could.
    ///
    /// # Safety
    /// `to` can be written, and is no part of what is lent.
    unsafe fn fetch(
        &mut self,
        peer: usize,
        reference: Reference,
        at: usize,
        to: *mut [u8],
    ) -> bool {
        let view = self.view(peer, reference, at + to.len());
        // SAFETY: the caller's promise, and a view has the bytes that were asked for.
        view.map(|it| unsafe { crate::copy_changing(to.cast(), it.add(at), to.len()) }).is_some()
    }

    /// Whether a loan from `peer` still stands, and so all that was read through it is true.
    fn is_lent(&mut self, _peer: usize, _reference: Reference) -> bool {
        false
    }

    /// If loans from `peer` are taken by [reads](Self::read): how many bytes one may have that has no place.
    fn read_bytes(&mut self, _peer: usize) -> Option<usize> {
        None
    }

    /// Starts to read some `bytes`, not none, of what `peer` has lent, and says whether it could.
    ///
    /// The read arrives as a frame with this `header`, after the earlier reads from that peer. Its payload
    /// lies at the `place`, or with none in the transport's memory. It is empty if the read has failed.
    ///
    /// # Safety
    /// The bytes can be written at the place until the read arrives or is [recalled](crate::Frames::recall).
    unsafe fn read(
        &mut self,
        _peer: usize,
        _reference: Reference,
        _bytes: Range<usize>,
        _place: Option<NonNull<u8>>,
        _header: Header,
    ) -> bool {
        false
    }

    /// Whether it wants to know how long the next piece of a long message takes to copy out of its frame.
    fn times_copy(&mut self, _peer: usize) -> bool {
        false
    }

    /// Tells it that, so that it can weigh such copies against fetching.
    fn note_copy(&mut self, _peer: usize, _time: std::time::Duration, _bytes: usize) {}
}
