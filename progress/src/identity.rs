//! The identities of streams. All ranks compute them alike, with no exchange.

/// Numbers that no count of derived communicators comes to.
const AGREEMENTS: u64 = 1 << 63;
const SUBSETS: u64 = AGREEMENTS + 1;
const PERSISTENT_CALLS: u64 = AGREEMENTS + 2;

/// The identity of a stream derived from `parent`.
pub fn derived_id(parent: u64, number: u64) -> u64 {
    // SplitMix64: distinct for one parent, and as good as random between parents.
    let mut id = parent.wrapping_add(number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    id = (id ^ (id >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    id = (id ^ (id >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    id ^ (id >> 31)
}

/// That of the agrees and shrinks of a communicator.
pub fn of_agreements(communicator: u64) -> u64 {
    derived_id(communicator, AGREEMENTS)
}

/// That of a communicator which is made for this `number` of times from a list of ranks with `digest`.
pub fn of_subset(parent: u64, digest: u64, number: u64) -> u64 {
    [SUBSETS, digest, number].into_iter().fold(parent, derived_id)
}

/// That of a persistent call. Those of a communicator are consecutive.
pub fn of_persistent(communicator: u64, number: u64) -> u64 {
    derived_id(communicator, PERSISTENT_CALLS).wrapping_add(number)
}

/// Whether `id` is that of the communicator or of a persistent call on it, even one that this rank lacks.
pub fn belongs_to(id: u64, communicator: u64) -> bool {
    id == communicator || id.wrapping_sub(of_persistent(communicator, 0)) <= u32::MAX.into()
}
