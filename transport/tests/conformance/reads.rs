//! Loans over libfabric, on the providers that lend.

use std::ptr::{NonNull, null_mut};

use rondel_transport::{Reference, RemoteMemory};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use super::*;

const BYTES: usize = 1 << 20;

/// Pages that come and go by plain system calls, which no hook in the C library sees.
struct Pages(*mut u8);

impl Pages {
    fn at(address: *mut u8, bytes: &[u8]) -> Self {
        let fixed = if address.is_null() { MapFlags::empty() } else { MapFlags::FIXED };
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a fixed address is that of pages which the caller gives up.
        unsafe {
            let start = mmap_anonymous(address.cast(), BYTES, access, MapFlags::PRIVATE | fixed);
            let start = start.unwrap().cast::<u8>();
            start.copy_from(bytes.as_ptr(), bytes.len());
            Self(start)
        }
    }

    /// Puts other pages in their place.
    fn renew(&mut self, bytes: &[u8]) {
        std::mem::forget(Self::at(self.0, bytes));
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: they are mapped.
        unsafe { std::slice::from_raw_parts(self.0, BYTES) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: nothing uses them any more.
        unsafe { munmap(self.0.cast(), BYTES).unwrap() };
    }
}

/// Lends to rank 1, and tells it so in a frame, as the engine does.
fn lend([lender, reader]: &mut [Router; 2], pages: &Pages) -> Reference {
    let reference = eventually(|| {
        tend(lender);
        tend(reader);
        lender.refer(1, pages.bytes(), 0)
    });
    pass_a_frame(lender, reader);
    reference
}

fn pass_a_frame(from: &mut Router, to: &mut Router) {
    eventually(|| {
        try_send(from, to.rank(), [7; 5], &[]).or_else(|| try_hear(from).map(|it| panic!("{it:?}")))
    });
    let heard = eventually(|| try_hear(from).or_else(|| try_hear(to)));
    assert_eq!(heard, Heard::Frame(from.rank(), [7; 5], Vec::new()));
}

/// Starts to read all of a loan into `place`, or as much as fits the transport's memory.
fn start(reader: &mut Router, reference: Reference, place: Option<&Pages>) -> bool {
    let len = place.map_or(reader.read_bytes(0).unwrap(), |_| BYTES);
    // SAFETY: each test keeps the place until the read has arrived or is recalled.
    unsafe { reader.read(0, reference, 0..len, place.and_then(|it| NonNull::new(it.0)), [1; 5]) }
}

fn arrival([lender, reader]: &mut [Router; 2]) -> Vec<u8> {
    match eventually(|| try_hear(lender).or_else(|| try_hear(reader))) {
        Heard::Frame(0, [1, 1, 1, 1, 1], bytes) => bytes,
        other => panic!("{other:?}"),
    }
}

/// Whether a whole loan can be read again, once the ranks have paused.
fn recovers(ends: &mut [Router; 2]) {
    let (lent, place) = (Pages::at(null_mut(), &payload(0, 9, BYTES)), Pages::at(null_mut(), &[]));
    pass_a_frame_back(ends);
    eventually(|| {
        let reference = lend(ends, &lent);
        let is_read = start(&mut ends[1], reference, Some(&place)) && arrival(ends) == lent.bytes();
        pass_a_frame_back(ends);
        ends[0].take_back(1, reference);
        is_read.then_some(()).or_else(nap)
    });
}

fn pass_a_frame_back([lender, reader]: &mut [Router; 2]) {
    pass_a_frame(reader, lender);
}

fn pair() -> [Router; 2] {
    let mut ends: [Router; 2] = awake(fabric(2)).try_into().ok().unwrap();
    let [first, second] = &mut ends;
    introduce(first, second);
    ends
}

#[test]
#[ignore = "needs libfabric: run .ci/libfabric"]
fn reads_arrive_in_order_at_their_places_or_in_the_transports_memory() {
    let (mut ends, bytes) = (pair(), payload(0, 0, BYTES));
    let (lent, place) = (Pages::at(null_mut(), &bytes), Pages::at(null_mut(), &[]));
    let (reference, mut random) = (lend(&mut ends, &lent), fastrand::Rng::with_seed(1));
    let (mut reads, mut from) = (Vec::new(), 0);
    while from < BYTES {
        let end = BYTES.min(from + random.usize(1..=ends[1].read_bytes(0).unwrap()));
        let to = NonNull::new(place.0.wrapping_add(from)).filter(|_| random.bool());
        // SAFETY: the place outlives the reads.
        assert!(unsafe { ends[1].read(0, reference, from..end, to, [1; 5]) });
        reads.push((std::mem::replace(&mut from, end)..end, to.is_some()));
    }
    for (range, has_place) in reads {
        assert!(arrival(&mut ends) == bytes[range.clone()], "{range:?}");
        assert_eq!(place.bytes()[range.clone()] == bytes[range], has_place);
    }
    ends[0].take_back(1, reference);
}

#[test]
#[ignore = "needs libfabric: run .ci/libfabric"]
fn new_pages_at_an_old_address_are_never_served_from_an_old_registration() {
    let mut ends = pair();
    let [mut lent, mut place] = [(); 2].map(|()| Pages::at(null_mut(), &[]));
    for number in 0..4 {
        let bytes = payload(0, number, BYTES);
        lent.renew(&bytes);
        place.renew(&[]);
        let reference = lend(&mut ends, &lent);
        assert!(start(&mut ends[1], reference, Some(&place)));
        assert!(arrival(&mut ends) == bytes && place.bytes() == bytes, "loan {number}");
        ends[0].take_back(1, reference);
    }
}

#[test]
#[ignore = "needs libfabric: run .ci/libfabric"]
fn a_withdrawn_loan_gives_its_old_bytes_or_none_and_the_ranks_go_on() {
    let (mut ends, bytes) = (pair(), payload(0, 0, BYTES));
    for turns in [0, 1, 20] {
        recovers(&mut ends);
        let (lent, place) = (Pages::at(null_mut(), &bytes), Pages::at(null_mut(), &[]));
        let reference = lend(&mut ends, &lent);
        assert!(start(&mut ends[1], reference, Some(&place)));
        (0..turns).for_each(|_| tend(&mut ends[0]));
        ends[0].withdraw(1, reference);
        // SAFETY: it is the lender's again.
        unsafe { lent.0.write_bytes(0xee, BYTES) };
        let read = arrival(&mut ends);
        assert!(read.is_empty() || read == bytes, "after {turns} turns");
        let [lender, reader] = &mut ends;
        pass_a_frame(lender, reader);
        assert!(!start(reader, reference, None));
    }
    recovers(&mut ends);
}

#[test]
#[ignore = "needs libfabric: run .ci/libfabric"]
fn a_recalled_read_touches_its_place_no_more_and_the_ranks_go_on() {
    let (mut ends, bytes) = (pair(), payload(0, 0, BYTES));
    for turns in [0, 1, 20] {
        recovers(&mut ends);
        let (lent, place) = (Pages::at(null_mut(), &bytes), Pages::at(null_mut(), &[]));
        let reference = lend(&mut ends, &lent);
        assert!(start(&mut ends[1], reference, Some(&place)));
        (0..turns).for_each(|_| tend(&mut ends[0]));
        ends[1].recall(0);
        // SAFETY: it is the reader's again.
        unsafe { place.0.write_bytes(0xee, BYTES) };
        assert_eq!(arrival(&mut ends), [0u8; 0]);
        pass_a_frame_back(&mut ends);
        ends[0].take_back(1, reference);
        drop(lent);
        recovers(&mut ends);
        assert!(place.bytes().iter().all(|&it| it == 0xee), "after {turns} turns");
    }
}

#[test]
#[ignore = "needs libfabric: run .ci/libfabric"]
fn a_read_of_more_than_was_lent_or_by_another_key_fails() {
    let mut ends = pair();
    for is_too_long in [true, false] {
        recovers(&mut ends);
        let lent = Pages::at(null_mut(), &[]);
        let mut reference = lend(&mut ends, &lent);
        reference[1] ^= u64::from(!is_too_long);
        let from = if is_too_long { BYTES - 1 } else { 0 };
        // SAFETY: it has no place.
        assert!(unsafe { ends[1].read(0, reference, from..from + 4096, None, [1; 5]) });
        assert_eq!(arrival(&mut ends), [0u8; 0]);
        pass_a_frame_back(&mut ends);
        ends[0].take_back(1, reference);
    }
}
