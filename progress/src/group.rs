//! Who takes part in the calls of a stream.

use std::sync::Arc;

/// An ordered set of the job's ranks that includes this one.
#[derive(Clone, Debug)]
pub struct Group(Arc<Members>);

#[derive(Clone, Debug)]
struct Members {
    rank: usize,
    ranks: Arc<[u32]>,
    pair: Option<Pair>,
    communicator: u64,
}

/// This rank's end of a point-to-point stream.
///
/// The two ends are two streams, whose identities differ in the lowest bit, so that one rank can be
/// at both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pair {
    /// The rank at the other end.
    pub peer: usize,
    /// Tells streams between the same two ranks apart.
    pub tag: u32,
    /// Whether this end sends.
    pub is_sender: bool,
}

impl Group {
    /// The group in which number `i` is job rank `members[i]`, and this rank is number `rank`.
    pub fn new(rank: usize, members: impl IntoIterator<Item = usize>) -> Self {
        let ranks: Arc<[u32]> = members.into_iter().map(|member| member as u32).collect();
        assert!(rank < ranks.len(), "a rank belongs to its own group");
        Self(Arc::new(Members { rank, ranks, pair: None, communicator: 0 }))
    }

    /// The same ranks, of which only this one and `pair.peer` make calls.
    pub fn with_pair(&self, pair: Pair) -> Self {
        assert!(pair.peer < self.ranks(), "the peer belongs to the group");
        Self(Arc::new(Members { pair: Some(pair), ..Members::clone(&self.0) }))
    }

    /// The same ranks, as those of the communicator with this identity.
    pub fn with_communicator(&self, communicator: u64) -> Self {
        Self(Arc::new(Members { communicator, ..Members::clone(&self.0) }))
    }

    /// The identity of the communicator whose ranks these are.
    pub fn communicator(&self) -> u64 {
        self.0.communicator
    }

    /// This rank's number.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.0.ranks.len()
    }

    /// Which two of them make calls, unless all do.
    #[inline]
    pub fn pair(&self) -> Option<Pair> {
        self.0.pair
    }

    /// The job rank of number `rank`.
    #[inline]
    pub fn member(&self, rank: usize) -> Option<usize> {
        self.0.ranks.get(rank).map(|&member| member as usize)
    }

    /// The number of the job rank `member`.
    pub(crate) fn rank_of(&self, member: usize) -> Option<usize> {
        self.0.ranks.iter().position(|&it| it as usize == member)
    }

    /// The job ranks of the others that make calls.
    pub(crate) fn others(&self) -> impl Iterator<Item = usize> {
        let (below, above) = match self.pair() {
            Some(Pair { peer, .. }) => (peer..peer + 1, 0..0),
            None => (0..self.rank(), self.rank() + 1..self.ranks()),
        };
        below.chain(above).filter_map(|rank| self.member(rank))
    }

    /// What turns the identity of this rank's stream into that of the others'.
    pub(crate) fn stream_flip(&self) -> u8 {
        self.pair().is_some().into()
    }
}

/// As in `send to rank 1 with tag 0`.
impl std::fmt::Display for Pair {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let call = if self.is_sender { "send to" } else { "recv from" };
        write!(f, "{call} rank {} with tag {}", self.peer, self.tag)
    }
}
