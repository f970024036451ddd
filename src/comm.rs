//! Communicators, and the streams that their calls are numbered on.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use rondel_progress::{Group, Handling, Pair, Stream};
use rondel_schedule::Grid;

use crate::error::clean_up;
use crate::job::Job;
use crate::planner::Planner;
use crate::recorder::Recorder;
use crate::{Error, ErrorKind, Result};

/// A group of ranks that make collective calls together.
///
/// All of them make the same calls in the same order, so threads that share a `Comm` must order
/// their calls: a start fails while another thread is inside a blocking collective. Calls on
/// different communicators are independent. When a rank's last `Comm` is dropped, it finishes its
/// pending calls and leaves the job.
pub struct Comm {
    pub(crate) channel: Channel,
    pub(crate) grid: Option<Grid>,
    shared: Arc<Shared>,
}

/// What a communicator shares with the handles that [`Comm::using`] and [`Comm::with_timeout`] give.
#[derive(Default)]
struct Shared {
    /// How many streams have been derived from this one.
    derived: AtomicU64,
    /// The point-to-point streams that have been used.
    pairs: Mutex<HashMap<Pair, Arc<Channel>>>,
    /// The planners of variants 1, 2, …, each with the variant that it came from and what it forces.
    variants: Mutex<Vec<(u32, String, Arc<Planner>)>>,
}

/// An open stream, with all that a call on it needs.
#[derive(Clone)]
pub struct Channel {
    pub(crate) stream: Stream,
    pub(crate) handling: Handling,
    id: u64,
    pub(crate) planner: Arc<Planner>,
    pub(crate) job: Arc<Job>,
    _open: Arc<OpenStream>,
}

struct OpenStream(Stream, Arc<Job>);

impl Channel {
    fn open(job: Arc<Job>, planner: Arc<Planner>, id: u64) -> Self {
        let stream = job.engine.open_stream(id, planner.group.clone());
        let (handling, open) = (Handling::default(), Arc::new(OpenStream(stream, job.clone())));
        Self { stream, handling, id, planner, job, _open: open }
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        clean_up(|| self.1.engine.close_stream(self.0));
    }
}

/// The identity of a stream derived from `parent`. All ranks compute it alike, with no exchange.
pub fn derived_id(parent: u64, number: u64) -> u64 {
    // SplitMix64: distinct for one parent, and as good as random between parents.
    let mut id = parent.wrapping_add(number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    id = (id ^ (id >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    id = (id ^ (id >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    id ^ (id >> 31)
}

/// The number, which counting never reaches, that point-to-point streams are derived under.
const PAIRS: u64 = u64::MAX / 2;

impl Comm {
    pub(crate) fn new(job: Arc<Job>, mut planner: Planner, id: u64, grid: Option<Grid>) -> Self {
        planner.group = planner.group.with_communicator(id);
        planner.recorder = job.dump_folder.as_deref().map(|folder| Recorder::new(folder, id));
        let channel = Channel::open(job, Arc::new(planner), id);
        Self { channel, grid, shared: Arc::default() }
    }

    /// This same communicator, with algorithms forced for the calls that are made through the result.
    /// They keep their place among its other calls, and their plans are kept for the next time.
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
        let Channel { planner, handling, job, .. } = &self.channel;
        job.check_process()?;
        let mut variants = self.shared.variants.lock().unwrap_or_else(PoisonError::into_inner);
        let known = variants.iter().position(|it| it.0 == handling.variant && it.1 == forced);
        let index = known.unwrap_or(variants.len());
        if known.is_none() {
            let selector = planner.selector.forcing(forced).map_err(Error::of_algorithm)?;
            let planner = Arc::new(planner.with_selector(selector));
            variants.push((handling.variant, forced.to_owned(), planner));
        }
        let mut handle = self.handle(Handling { variant: index as u32 + 1, ..*handling });
        handle.channel.planner = variants[index].2.clone();
        Ok(handle)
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
        self.handle(Handling { timeout_ms, ..self.channel.handling })
    }

    fn handle(&self, handling: Handling) -> Self {
        let channel = Channel { handling, ..self.channel.clone() };
        Self { channel, grid: self.grid.clone(), shared: self.shared.clone() }
    }

    /// Finishes this rank's pending calls, waits for all other ranks to leave too, and leaves the job.
    /// Later calls fail, on any communicator.
    ///
    /// `Ok` means that the ranks made the same calls, and that each call delivered its data or
    /// returned an error. It fails if a rank skipped a call or is gone without its data, if a request
    /// that nobody waited for has failed, or if the [time limit](crate::Settings::timeout) passes
    /// first. Dropping the last `Comm` leaves too, but waits only briefly for the others, and can
    /// only log.
    pub fn finalize(self) -> Result<()> {
        self.channel.job.finalize()
    }

    pub(crate) fn group(&self) -> &Group {
        &self.channel.planner.group
    }

    /// An identity for a new stream. All ranks take theirs in the same order.
    pub(crate) fn next_derived_id(&self) -> u64 {
        derived_id(self.channel.id, self.shared.derived.fetch_add(1, Relaxed))
    }

    /// A stream of its own among the same ranks.
    pub(crate) fn derive_channel(&self) -> Arc<Channel> {
        let Channel { planner, job, handling, .. } = &self.channel;
        let channel = Channel::open(job.clone(), planner.clone(), self.next_derived_id());
        Arc::new(Channel { handling: *handling, ..channel })
    }

    /// This rank's end of a point-to-point stream.
    pub(crate) fn pair_channel(&self, pair: Pair) -> Result<Arc<Channel>> {
        let (Pair { peer, tag, is_sender }, rank, ranks) = (pair, self.rank(), self.ranks());
        if peer >= ranks {
            let call = if is_sender { "send" } else { "recv" };
            let message = format!("rank {rank}, {call}: there is no rank {peer} among {ranks}");
            return Err(Error::new(ErrorKind::Argument, message));
        }
        self.channel.job.check_process()?;
        let mut pairs = self.lock_pairs();
        let open = || {
            let (sender, receiver) = if is_sender { (rank, peer) } else { (peer, rank) };
            let path = [PAIRS, sender as u64, receiver as u64, tag.into()];
            let id = path.into_iter().fold(self.channel.id, derived_id) ^ u64::from(is_sender);
            Arc::new(Channel::open(
                self.channel.job.clone(),
                Arc::new(self.channel.planner.for_pair(pair)),
                id,
            ))
        };
        let channel = pairs.entry(pair).or_insert_with(open);
        let handling = Handling { variant: 0, ..self.channel.handling };
        Ok(match handling == channel.handling {
            true => channel.clone(),
            false => Arc::new(Channel { handling, ..Channel::clone(channel) }),
        })
    }

    /// Whoever holds them may be waiting for the engine, to open a stream. So a thread that would wait
    /// for them enters the engine first, where an operator panics instead of waiting for ever.
    fn lock_pairs(&self) -> MutexGuard<'_, HashMap<Pair, Arc<Channel>>> {
        self.shared.pairs.try_lock().unwrap_or_else(|unavailable| match unavailable {
            TryLockError::Poisoned(poisoned) => poisoned.into_inner(),
            TryLockError::WouldBlock => {
                self.progress();
                self.shared.pairs.lock().unwrap_or_else(PoisonError::into_inner)
            }
        })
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
    pub fn progress(&self) -> bool {
        self.channel.job.engine.progress()
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Comm").field("rank", &self.rank()).field("ranks", &self.ranks()).finish()
    }
}
