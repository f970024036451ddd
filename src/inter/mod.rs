//! Inter-communicators.

mod arguments;
mod calls;
mod making;
mod recovery;

use std::fmt;
use std::time::Duration;

use rondel_progress::Pair;
use rondel_schedule::Inter;

use crate::{Comm, Error, ErrorKind, Result};
pub use arguments::Root;

/// Two groups of ranks, in whose calls each gets its result from the other.
///
/// It comes from [`Comm::split_in_two`] or [`Comm::between`]. A rank's own group is the *local* one, and
/// the other is the *remote* one. All ranks of both make the same calls in the same order.
///
/// ```
/// rondel::spawn(5, |comm| {
///     let inter = comm.split_in_two(comm.rank() >= 2)?;
///     let mut others = [0];
///     inter.allreduce((&[1], &mut others), rondel::Sum)?;
///     assert_eq!(others, [inter.remote_ranks()]);
///     Ok::<_, rondel::Error>(())
/// })?
/// .into_iter()
/// .collect::<rondel::Result<()>>()?;
/// # Ok::<_, rondel::Error>(())
/// ```
///
/// No call works in place. [Errors](Error::ranks) number the ranks as [`merge`](Self::merge) does.
pub struct InterComm {
    /// It has the ranks of both groups. The collectives of `Comm` must never be called on it, since they
    /// would describe other buffers than its programs use.
    carrier: Comm,
}

impl InterComm {
    /// This rank's number in its own group, from 0.
    pub fn rank(&self) -> usize {
        self.groups().local_rank()
    }

    /// The number of ranks in this rank's group.
    #[doc(alias = "size")]
    pub fn ranks(&self) -> usize {
        self.groups().local().len()
    }

    /// The number of ranks in the other group.
    #[doc(alias = "remote_size")]
    pub fn remote_ranks(&self) -> usize {
        self.groups().remote().len()
    }

    /// Whether this rank is in the first group.
    pub fn is_first(&self) -> bool {
        self.groups().local().start == 0
    }

    /// The same groups, with calls that are independent of this communicator's. All ranks of both make
    /// the call, which sends nothing.
    pub fn dup(&self) -> Result<Self> {
        Ok(Self { carrier: self.carrier.dup()? })
    }

    /// A communicator of the ranks of the first group, and then those of the second. All ranks of both
    /// make the call, which sends nothing.
    pub fn merge(&self) -> Result<Comm> {
        self.carrier.among(&Vec::from_iter(0..self.carrier.ranks()))
    }

    /// A communicator of this rank's group. Only the ranks of that make the call, which sends nothing.
    pub fn local(&self) -> Result<Comm> {
        self.carrier.among(&Vec::from_iter(self.groups().local()))
    }

    /// This same communicator, with a time limit for each call; see [`Comm::with_timeout`].
    #[must_use = "the limit holds only for calls that are made through the result"]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { carrier: self.carrier.with_timeout(timeout) }
    }

    fn groups(&self) -> Inter {
        self.carrier.context().inter().expect("its context has two groups")
    }

    fn carrier(&self) -> &Comm {
        &self.carrier
    }

    /// `pair` with its peer numbered among both groups, if the other group has that peer.
    fn checked(&self, pair: Pair) -> Result<Pair> {
        let (rank, ranks) = (self.carrier.rank(), self.remote_ranks());
        let peer = self.groups().remote().nth(pair.peer).ok_or_else(|| {
            let call = if pair.is_sender { "send" } else { "recv" };
            let cause =
                format!("there is no rank {} among the {ranks} of the remote group", pair.peer);
            Error::new(ErrorKind::Argument, format_args!("rank {rank}, {call}: {cause}"))
                .about([rank])
        })?;
        Ok(Pair { peer, ..pair })
    }
}

impl fmt::Debug for InterComm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("InterComm").field("rank", &self.rank()).field("ranks", &self.ranks()))
            .field("remote_ranks", &self.remote_ranks())
            .finish()
    }
}
