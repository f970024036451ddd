//! A device for tests. Its memory faults if the host touches it, and its copies finish late and out of
//! order, as a seed decides.
//!
//! Work happens only while events are asked about, and a copy's bytes move at the last moment. So
//! whoever uses a buffer too early, or reuses one, gets wrong data.

use std::collections::{BTreeMap, HashMap};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rondel_progress::device::{
    CallersStream, Device, DeviceError, Direction, Event, PINNED_PIECE_BYTES, Rows,
};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// The double.
pub struct Double(Mutex<State>);

struct State {
    random: fastrand::Rng,
    /// The contents of each allocation, by its address.
    allocations: BTreeMap<usize, Vec<u8>>,
    pinned: HashMap<usize, Vec<u8>>,
    /// For each event, what it waits for.
    events: slab::Slab<Awaited>,
    /// Writes that the caller's stream has been given, and whether it is being held up.
    stream: Vec<(usize, Vec<u8>)>,
    is_stream_held: bool,
    copies_until_failure: Option<usize>,
    copied_bytes: usize,
}

enum Awaited {
    Nothing,
    Stream,
    Copy { direction: Direction, pinned: usize, rows: Vec<Rows> },
}

/// Memory of a [`Double`].
pub struct Allocation {
    device: Arc<Double>,
    address: usize,
    bytes: usize,
}

impl Double {
    /// One whose timing follows from `seed`.
    pub fn new(seed: u64) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed),
            allocations: BTreeMap::new(),
            pinned: HashMap::new(),
            events: slab::Slab::new(),
            stream: Vec::new(),
            is_stream_held: false,
            copies_until_failure: None,
            copied_bytes: 0,
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Memory that holds nonsense, until the caller's stream has come to writing `contents`.
    pub fn allocate(self: &Arc<Self>, contents: &[u8]) -> Allocation {
        let (bytes, flags) = (contents.len(), MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: a new mapping at an address of the kernel's choosing disturbs nothing.
        let start =
            unsafe { mmap_anonymous(std::ptr::null_mut(), bytes + 1, ProtFlags::empty(), flags) };
        let address = start.expect("there are addresses").expose_provenance();
        self.state().allocations.insert(address, vec![0xdb; bytes]);
        let allocation = Allocation { device: self.clone(), address, bytes };
        allocation.write_later(contents);
        allocation
    }

    /// Keeps the caller's stream from doing its work, as a long kernel would, or lets it.
    pub fn hold_stream(&self, is_held: bool) {
        self.state().is_stream_held = is_held;
    }

    /// Fails the copy that follows the next `copies`.
    pub fn fail_after(&self, copies: usize) {
        self.state().copies_until_failure = Some(copies);
    }

    /// The bytes that copies have moved.
    pub fn copied_bytes(&self) -> usize {
        self.state().copied_bytes
    }
}

impl Allocation {
    /// Where it starts.
    pub fn address(&self) -> usize {
        self.address
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Gives the caller's stream the work of writing `contents`.
    pub fn write_later(&self, contents: &[u8]) {
        self.device.state().stream.push((self.address, contents.to_vec()));
    }

    /// What it holds once the caller's stream is done. Copies in flight are not waited for.
    pub fn read(&self) -> Vec<u8> {
        let mut state = self.device.state();
        state.run_stream();
        state.allocations[&self.address].clone()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let mut state = self.device.state();
        let own = self.address..self.address + self.bytes;
        let is_in_use = state.events.iter().any(|(_, awaited)| {
            matches!(awaited, Awaited::Copy { rows, .. } if rows.iter().any(|it| own.contains(&it.address)))
        });
        state.stream.retain(|write| write.0 != self.address);
        state.allocations.remove(&self.address);
        // SAFETY: `allocate` mapped this, and nothing can refer to memory that faults.
        let _ =
            unsafe { munmap(std::ptr::with_exposed_provenance_mut(self.address), self.bytes + 1) };
        assert!(!is_in_use || std::thread::panicking(), "memory was freed under a copy");
    }
}

impl State {
    fn run_stream(&mut self) {
        for (address, contents) in std::mem::take(&mut self.stream) {
            self.memory(address, contents.len()).copy_from_slice(&contents);
        }
    }

    fn memory(&mut self, address: usize, bytes: usize) -> &mut [u8] {
        let (start, contents) =
            self.allocations.range_mut(..=address).next_back().expect("it is allocated");
        &mut contents[address - start..][..bytes]
    }

    fn finish(&mut self, event: usize) {
        match std::mem::replace(&mut self.events[event], Awaited::Nothing) {
            Awaited::Nothing => {}
            Awaited::Stream if self.is_stream_held => self.events[event] = Awaited::Stream,
            Awaited::Stream => self.run_stream(),
            Awaited::Copy { direction, pinned, rows } => {
                for Rows { address, packed, width, .. } in rows.into_iter().flat_map(Rows::each) {
                    assert!(packed + width <= PINNED_PIECE_BYTES, "a copy leaves its piece");
                    let host = std::ptr::with_exposed_provenance_mut::<u8>(pinned + packed);
                    let device = self.memory(address, width).as_mut_ptr();
                    // SAFETY: the promise made to `copy`, and the two lie in different allocations.
                    unsafe {
                        match direction {
                            Direction::Down => host.copy_from_nonoverlapping(device, width),
                            Direction::Up => device.copy_from_nonoverlapping(host, width),
                        }
                    }
                    self.copied_bytes += width;
                }
            }
        }
    }
}

// SAFETY: pinned memory is a vector that stays until it is unpinned, and a copy is done before its
// event passes.
unsafe impl Device for Double {
    fn holds(&self, address: usize) -> Result<bool, DeviceError> {
        let state = self.state();
        let below = state.allocations.range(..=address).next_back();
        Ok(below.is_some_and(|(start, contents)| address - start < contents.len()))
    }

    fn pin(&self, bytes: usize) -> Result<NonNull<u8>, DeviceError> {
        let mut memory = vec![0; bytes];
        let start = NonNull::new(memory.as_mut_ptr()).expect("a vector is never null");
        self.state().pinned.insert(start.addr().get(), memory);
        Ok(start)
    }

    unsafe fn unpin(&self, start: NonNull<u8>) {
        self.state().pinned.remove(&start.addr().get()).expect("it is pinned");
    }

    fn new_event(&self) -> Result<Event, DeviceError> {
        Ok(Event(self.state().events.insert(Awaited::Nothing)))
    }

    unsafe fn free_event(&self, event: Event) {
        self.state().events.remove(event.0);
    }

    unsafe fn record(&self, event: Event, _: CallersStream) -> Result<(), DeviceError> {
        self.state().events[event.0] = Awaited::Stream;
        Ok(())
    }

    unsafe fn copy(
        &self,
        direction: Direction,
        pinned: NonNull<u8>,
        rows: &[Rows],
        event: Event,
    ) -> Result<(), DeviceError> {
        let mut state = self.state();
        let left = state.copies_until_failure.take();
        state.copies_until_failure = left.and_then(|left| left.checked_sub(1));
        if left == Some(0) {
            return Err(DeviceError("the double was told to fail".to_owned()));
        }
        assert!(matches!(state.events[event.0], Awaited::Nothing), "a piece is in two copies");
        let pinned = pinned.as_ptr().expose_provenance();
        state.events[event.0] = Awaited::Copy { direction, pinned, rows: rows.to_vec() };
        Ok(())
    }

    unsafe fn has_passed(&self, event: Event) -> Result<bool, DeviceError> {
        let mut state = self.state();
        let events = state.events.capacity();
        // Another's turn may come first, however late that one started.
        let other = state.random.usize(..events);
        if state.events.contains(other) {
            state.finish(other);
        }
        if state.random.u8(..4) == 0 {
            state.finish(event.0);
        }
        Ok(matches!(state.events[event.0], Awaited::Nothing))
    }
}
