//! The memory of self-sizing calls: what a peer asks for may be refused, and a sparse exchange needs little.
//!
//! The jobs poll, so that all of a rank's work is done on the thread whose allocations are watched.

#[path = "common/deadline.rs"]
mod deadline;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use rondel::ErrorKind::{OutOfMemory, PeerFailed, Unpack};
use rondel::{Comm, Described, Laid, Progress, Result, Settings, Sum, Value, ValueError};
use serde::ser::{SerializeSeq, Serializer};
use serde::{Deserialize, Serialize};

thread_local! {
    /// The bytes that this thread has allocated, and that it has freed.
    static COUNTS: Cell<[usize; 2]> = const { Cell::new([0; 2]) };
    static MOST_GRANTED: Cell<usize> = const { Cell::new(usize::MAX) };
}

struct Watching;

// SAFETY: it only forwards or refuses. The provided methods go through these.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MOST_GRANTED.get() {
            return std::ptr::null_mut();
        }
        COUNTS.set([COUNTS.get()[0] + layout.size(), COUNTS.get()[1]]);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, at: *mut u8, layout: Layout) {
        COUNTS.set([COUNTS.get()[0], COUNTS.get()[1] + layout.size()]);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(at, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watching = Watching;

fn job<R: Send + 'static>(ranks: usize, rank: fn(&Comm) -> Result<R>) -> Vec<R> {
    let settings = Settings::default().progress(Progress::Poll);
    let results = deadline::in_time(move || settings.spawn(ranks, |comm| rank(&comm)));
    results.unwrap().into_iter().map(Result::unwrap).collect()
}

/// More than flow control lets a rank send before its receiver is ready.
const TOO_LONG: usize = 4 << 20;

struct Packed(Vec<u8>);

impl Value for Packed {
    type Element = u8;

    fn describe(&self) -> Option<Laid<&[u8]>> {
        None
    }

    fn describe_mut(&mut self) -> Option<Laid<&mut [u8]>> {
        None
    }

    fn pack(&self, bytes: &mut Vec<u8>) -> Result<(), ValueError> {
        bytes.extend(&self.0);
        Ok(())
    }
}

#[test]
fn a_size_that_cannot_be_allocated_fails_the_call_on_both_ends() {
    job(2, |comm| {
        let bytes = || vec![b'x'; comm.rank() * TOO_LONG];
        let text = || String::from_utf8(bytes()).unwrap();
        if comm.rank() == 0 {
            MOST_GRANTED.set(TOO_LONG / 2);
        }
        let errors = [
            comm.exchange(vec![bytes(), vec![]]).err(),
            comm.sparse_exchange(vec![(0, bytes())]).err().map(Into::into),
            comm.allgather_vec(bytes()).err().map(Into::into),
            comm.gather_vec(bytes(), 0).err().map(Into::into),
            comm.scatter_vec(vec![bytes(), vec![]], 1).err().map(Into::into),
            comm.bcast_vec(bytes(), 1).err().map(Into::into),
            comm.gather_values(text(), 0).err().map(Into::into),
            comm.allreduce_value(text(), |a, _| a).err().map(Into::into),
            comm.bcast(Described::new(&mut Packed(bytes())), 1).err(),
            match comm.rank() {
                0 => comm.recv(Described::new(&mut Packed(bytes())), 1, 0).err(),
                _ => comm.send(Described::new(&mut Packed(bytes())), 0, 0).err(),
            },
        ];
        for (call, error) in errors.into_iter().enumerate() {
            let error = error.unwrap_or_else(|| panic!("call {call} has succeeded"));
            assert_eq!(error.kind(), [OutOfMemory, PeerFailed][comm.rank()], "{error}");
            assert!(error.to_string().contains("out of memory for 41943"), "{error}");
        }
        let mut ranks = [1];
        comm.allreduce(&mut ranks, Sum).map(|()| assert_eq!(ranks, [2]))
    });
}

#[test]
fn a_length_that_an_encoding_only_claims_is_not_allocated() {
    /// A list of four billion items, of which it has none.
    #[derive(Debug, Deserialize)]
    struct Boastful(#[expect(dead_code)] Vec<[u64; 32]>);

    impl Serialize for Boastful {
        fn serialize<S: Serializer>(&self, encoder: S) -> Result<S::Ok, S::Error> {
            encoder.serialize_seq(Some(u32::MAX as usize))?.end()
        }
    }
    let kinds = job(2, |comm| {
        MOST_GRANTED.set(TOO_LONG);
        Ok(comm.bcast_value(Boastful(Vec::new()), 0).err().map(|it| it.error.kind()))
    });
    assert_eq!(kinds[1], Some(Unpack));
}

/// The bytes that a rank allocates in a warm sparse exchange with peers that are new each time, and how
/// many of those it has not freed.
fn sparse_bytes(comm: &Comm) -> Result<[usize; 2]> {
    const CALLS: usize = 24;
    let mut before = [0; 2];
    for call in 0..2 * CALLS {
        if call == CALLS {
            before = COUNTS.get();
        }
        let ahead = [call, call * call + 5].map(|it| 1 + it % (comm.ranks() - 1));
        let parts = ahead.map(|it| ((comm.rank() + it) % comm.ranks(), vec![0u8; 200]));
        assert_eq!(comm.sparse_exchange(parts.into())?.len(), 2);
    }
    let [allocated, freed] = [0, 1].map(|it| COUNTS.get()[it] - before[it]);
    Ok([allocated / CALLS, allocated.saturating_sub(freed) / CALLS])
}

#[test]
fn the_memory_of_a_sparse_exchange_grows_with_the_logarithm_of_the_ranks_and_not_with_its_patterns()
{
    // The median, since a rank that is late keeps more of what comes early.
    let [few, some, many] = [8, 32, 128].map(|ranks| {
        let mut bytes = job(ranks, sparse_bytes);
        [0, 1].map(|it| bytes.select_nth_unstable_by_key(ranks / 2, |bytes| bytes[it]).1[it])
    });
    // With a table of one word for each rank, the second step would be 576 bytes more than the first.
    assert!(many[0] - some[0] < some[0] - few[0] + 300, "{few:?} {some:?} {many:?}");
    assert!(many[1] < 200, "each call keeps {} bytes", many[1]);
}
