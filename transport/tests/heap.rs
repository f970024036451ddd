//! Memory that the ranks of a node share, and loans of it.
#![cfg(not(loom))]

use rondel_transport::shm::{self, Allocation, SharedMemory};
use rondel_transport::{Liveness, RemoteMemory};

const LEN: usize = 1 << 20;

fn pair() -> [SharedMemory; 2] {
    let mut ends = shm::threads(2).unwrap().into_iter();
    std::array::from_fn(|_| ends.next().unwrap().0)
}

fn filled(end: &SharedMemory, byte: u8) -> Allocation {
    let allocation = end.heap().allocate(LEN).unwrap();
    // SAFETY: the allocation is this function's alone.
    unsafe {
        assert!(allocation.bytes().as_ref().iter().all(|&it| it == 0));
        allocation.bytes().as_mut().fill(byte);
    }
    allocation
}

fn part(allocation: &Allocation, start: usize, len: usize) -> *const [u8] {
    std::ptr::slice_from_raw_parts(
        allocation.bytes().as_ptr().cast::<u8>().wrapping_add(start),
        len,
    )
}

#[test]
fn a_peer_sees_the_part_that_is_lent_and_never_an_earlier_allocation() {
    let [mut lender, mut reader] = pair();
    for byte in 1..5 {
        let allocation = filled(&lender, byte);
        // SAFETY: the allocation is this test's alone.
        unsafe { allocation.bytes().as_mut()[5000] = 99 };
        let reference = lender.refer(1, part(&allocation, 5000, LEN - 5000), 0).unwrap();
        let view = reader.view(0, reference, LEN - 5000).unwrap();
        // SAFETY: the loan stands.
        let seen = unsafe { std::slice::from_raw_parts(view, LEN - 5000) };
        assert!(seen[0] == 99 && seen[1..].iter().all(|&it| it == byte));
        lender.take_back(1, reference);
    }
}

#[test]
fn what_is_not_wholly_in_an_allocation_of_this_rank_is_not_mapped() {
    let [mut lender, other] = pair();
    let (own, theirs, freed) = (filled(&lender, 1), filled(&other, 2), filled(&lender, 3));
    let gone = part(&freed, 0, LEN);
    drop(freed);
    for bytes in [part(&own, 1, LEN), part(&theirs, 0, LEN), gone] {
        assert_eq!(lender.refer(1, bytes, 0), None);
    }
}

#[test]
fn a_forked_child_that_frees_an_allocation_leaves_it_to_its_parent() {
    let [owner, _] = pair();
    let allocation = filled(&owner, 7);
    let mut status = -1;
    // SAFETY: the child only unmaps and exits, and the allocation is this test's alone.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(30);
            drop(allocation);
            libc::_exit(0);
        }
        assert_eq!((libc::waitpid(child, &raw mut status, 0), status), (child, 0));
        assert!(allocation.bytes().as_ref().iter().all(|&it| it == 7));
    }
}

#[test]
fn a_peer_drops_its_views_of_freed_allocations_and_keeps_the_others() {
    const VAST: usize = 101 << 20;
    let [mut lender, mut reader] = pair();
    let mut read_a_new_one = || {
        let allocation = lender.heap().allocate(VAST).unwrap();
        let reference = lender.refer(1, part(&allocation, 0, LEN), 0).unwrap();
        // SAFETY: the loan stands.
        assert_eq!(unsafe { reader.view(0, reference, LEN).unwrap().read_volatile() }, 0);
        lender.take_back(1, reference);
        allocation
    };
    let _first = read_a_new_one();
    (0..10).for_each(|_| drop(read_a_new_one()));
    let _last = read_a_new_one();
    let is_a_view = |line: &&str| {
        let mut fields = line.split(['-', ' ']).map(|it| usize::from_str_radix(it, 16));
        let [start, end] = [(); 2].map(|()| fields.next().unwrap().unwrap());
        end - start == VAST && line.contains(" r--s ")
    };
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert_eq!(mappings.lines().filter(is_a_view).count(), 2);
}

#[test]
fn loans_are_limited_and_withdrawing_one_leaves_the_others() {
    let [mut lender, mut reader] = pair();
    let allocation = filled(&lender, 1);
    let mut loans: Vec<_> =
        (0..1000).map_while(|_| lender.refer(1, part(&allocation, 0, LEN), 0)).collect();
    assert!((2..1000).contains(&loans.len()));
    let withdrawn = loans.remove(1);
    lender.withdraw(1, withdrawn);
    loans.push(lender.refer(1, part(&allocation, 0, LEN), 0).expect("there is room again"));
    assert!(!reader.is_lent(0, withdrawn));
    assert!(loans.iter().all(|&it| reader.is_lent(0, it)));
    lender.announce_death();
    assert!(!reader.is_lent(0, loans[0]));
}
