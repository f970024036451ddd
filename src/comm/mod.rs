//! Communicators.

mod derive;
mod recovery;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rondel_progress::{Context, Group, Pair};
use rondel_schedule::Grid;

use crate::job::Job;
use crate::{Channel, Error, ErrorKind, Result};
pub use recovery::Flags;

/// A group of ranks that make collective calls together.
///
/// All of them make the same calls in the same order, so threads that share a `Comm` must order
/// their calls: a start fails while another thread is inside a blocking collective. Calls on
/// different communicators are independent. When a rank's last `Comm` is dropped, it finishes its
/// pending calls and leaves the job.
pub struct Comm {
    pub(crate) channel: Channel,
    pub(crate) grid: Option<Grid>,
    /// Last, so that the rank leaves when all else has gone.
    pub(crate) job: Arc<Job>,
}

impl Comm {
    pub(crate) fn new(job: Arc<Job>, context: Context, id: u64, grid: Option<Grid>) -> Self {
        let context = Arc::new(context.dumping_to(job.dump_folder.as_deref(), id));
        Self { channel: Channel::open(&job.engine, context, id), grid, job }
    }

    /// This same communicator, with algorithms forced for the calls that are made through the result.
    /// They keep their place among its other calls, and their programs are kept for the next time.
    /// Communicators that are made from the result keep the algorithms.
    ///
    /// ```
    /// # let comm = rondel::init()?;
    /// let request = comm.using("allreduce=ring")?.iallreduce(vec![1.0; 1000], rondel::Sum)?;
    /// comm.allreduce(&mut [1], rondel::Max)?; // by the rules again
    /// request.wait()?;
    /// # Ok::<_, rondel::Error>(())
    /// ```
    pub fn using(&self, forced: &str) -> Result<Self> {
        self.job.check_process()?;
        let context = self.context().forcing(forced).map_err(Error::of_algorithm)?;
        Ok(self.with_channel(self.channel.with(context, self.channel.timeout_ms())))
    }

    /// This same communicator, with a time limit for each call that is made through the result. One
    /// that is still pending then fails on each rank that has not finished it, and says who held it up.
    ///
    /// Finding that out may take half a second, so a shorter limit is not kept exactly. The longest
    /// is 49 days. Communicators that are made from the result have no limit.
    ///
    /// ```
    /// # let comm = rondel::init()?;
    /// use std::time::Duration;
    ///
    /// comm.with_timeout(Duration::from_secs(5)).barrier()?;
    /// # Ok::<_, rondel::Error>(())
    /// ```
    #[must_use = "the limit holds only for calls that are made through the result"]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        let timeout_ms = timeout.as_millis().clamp(1, u32::MAX.into()) as u32;
        self.with_channel(self.channel.with(self.context().clone(), timeout_ms))
    }

    pub(crate) fn with_channel(&self, channel: Channel) -> Self {
        Self { channel, grid: self.grid.clone(), job: self.job.clone() }
    }

    /// Finishes this rank's pending calls, waits for all other ranks to leave too, and leaves the job.
    /// Later calls fail, on any communicator.
    ///
    /// `Ok` means that the ranks made the same calls, and that each call delivered its data or
    /// returned an error. It fails if a rank skipped a call or is gone without its data (unless this one
    /// has [gone on without it](Self::shrink)), if a request that nobody waited for has failed, or if the
    /// [time limit](crate::Settings::timeout) passes first. Dropping the last `Comm` leaves too, but waits
    /// only briefly for the others, and can only log.
    pub fn finalize(self) -> Result<()> {
        self.job.finalize()
    }

    #[inline]
    pub(crate) fn context(&self) -> &Arc<Context> {
        self.channel.context()
    }

    pub(crate) fn group(&self) -> &Group {
        self.context().group()
    }

    /// `pair`, if its peer is one of these ranks.
    pub(crate) fn checked(&self, pair: Pair) -> Result<Pair> {
        let (Pair { peer, is_sender, .. }, rank, ranks) = (pair, self.rank(), self.ranks());
        if peer >= ranks {
            let call = if is_sender { "send" } else { "recv" };
            let message =
                format_args!("rank {rank}, {call}: there is no rank {peer} among {ranks}");
            return Err(Error::new(ErrorKind::Argument, message).about([rank]));
        }
        Ok(pair)
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.group().rank()
    }

    /// The number of ranks.
    #[doc(alias = "size")]
    pub fn ranks(&self) -> usize {
        self.group().ranks()
    }

    /// Advances all pending calls of this rank without blocking, and says whether any remains.
    ///
    /// It serves a caller's own idle loop, above all in [`Progress::Poll`](crate::Progress::Poll).
    #[inline]
    pub fn progress(&self) -> bool {
        self.job.engine.progress()
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Comm").field("rank", &self.rank()).field("ranks", &self.ranks()).finish()
    }
}
