//! Alone in its process, since it takes all of the shared allocations that one may have.
#![cfg(not(loom))]

use rondel_transport::{RemoteMemory, shm};

#[test]
fn many_allocations_do_not_use_up_the_mappings_of_the_process() {
    let mut ends = shm::threads(8).unwrap();
    let heaps: Vec<_> = ends.iter().map(|(end, _)| end.heap()).collect();
    let held: Vec<_> = (0..70_000).map(|i| heaps[i % 8].allocate(1).unwrap()).collect();
    assert!(std::fs::read_to_string("/proc/self/maps").unwrap().lines().count() < 30_000);

    drop(held);
    let shared_again = heaps[0].allocate(1 << 20).unwrap();
    assert!(ends[0].0.refer(1, shared_again.bytes().as_ptr(), 0).is_some());
}
