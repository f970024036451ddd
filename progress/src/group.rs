//! Who takes part in the calls of a communicator.

use std::sync::Arc;

/// An ordered set of the job's ranks that includes this one.
#[derive(Clone, Debug)]
pub struct Group {
    rank: usize,
    members: Arc<[u32]>,
}

impl Group {
    /// The group in which number `i` is job rank `members[i]`, and this rank is number `rank`.
    pub fn new(rank: usize, members: impl IntoIterator<Item = usize>) -> Self {
        let members: Arc<[u32]> = members.into_iter().map(|member| member as u32).collect();
        assert!(rank < members.len(), "a rank belongs to its own group");
        Self { rank, members }
    }

    /// This rank's number.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.members.len()
    }

    /// The job rank of number `rank`.
    #[inline]
    pub fn member(&self, rank: usize) -> Option<usize> {
        self.members.get(rank).map(|&member| member as usize)
    }

    /// The number of the job rank `member`.
    pub(crate) fn rank_of(&self, member: usize) -> Option<usize> {
        self.members.iter().position(|&it| it as usize == member)
    }

    /// The job ranks of the others.
    pub(crate) fn others(&self) -> impl Iterator<Item = usize> {
        let (below, above) = (&self.members[..self.rank], &self.members[self.rank + 1..]);
        below.iter().chain(above).map(|&member| member as usize)
    }
}
