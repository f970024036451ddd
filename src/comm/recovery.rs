//! Going on after a rank has died: ULFM's revoke, agree and shrink.

use rondel_progress::{Ballot, Compound, Outcome, Ticket};

use crate::{Comm, Engine, Error, Request, Result};

/// What [`Comm::agree`] takes: a `bool`, or the bits of an integer.
pub trait Flags: Copy + Send + 'static + sealed::Bits {}

mod sealed {
    pub trait Bits {
        fn to_bits(self) -> u64;
        fn from_bits(bits: u64) -> Self;
    }
}

macro_rules! flags {
    ($($type:ty => $from_bits:expr),*) => {$(
        impl Flags for $type {}

        impl sealed::Bits for $type {
            fn to_bits(self) -> u64 {
                self as u64
            }

            fn from_bits(bits: u64) -> Self {
                $from_bits(bits)
            }
        }
    )*};
    ($($integer:ty),*) => { flags!($($integer => |bits| bits as Self),*); };
}

flags!(bool => |bits| bits != 0);
flags!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);

/// What a request gives back, if it has failed. Otherwise the ballot says what to make of that.
trait Given: Send + 'static {
    fn decided(self, ballot: &Ballot) -> Self;
}

impl<F: Flags> Given for F {
    fn decided(self, ballot: &Ballot) -> Self {
        F::from_bits(ballot.flags())
    }
}

impl Given for Comm {
    fn decided(self, ballot: &Ballot) -> Self {
        self.of_survivors(ballot)
    }
}

/// # Safety
/// The call was started on `engine` with a `(Ballot, G)`.
unsafe fn finish<G: Given>(engine: &Engine, ticket: Ticket) -> (G, Outcome) {
    // SAFETY: the caller's promise.
    let ((ballot, given), outcome) = unsafe { engine.wait::<(Ballot, G)>(ticket) };
    (if outcome.is_ok() { given.decided(&ballot) } else { given }, outcome)
}

impl Comm {
    /// Ends this communicator's calls on all of its ranks, so that none goes on waiting for one that has
    /// turned to recovery. Any rank may do so at any time, and it does not wait.
    ///
    /// Pending and later calls fail with [`Revoked`](crate::ErrorKind::Revoked), but for
    /// [`agree`](Self::agree) and [`shrink`](Self::shrink). Communicators that were made from this one are
    /// not revoked.
    pub fn revoke(&self) {
        self.channel.revoke();
    }

    /// Whether this rank has revoked the communicator, or has heard that another has.
    pub fn is_revoked(&self) -> bool {
        self.channel.is_revoked()
    }

    /// The ranks that this one knows to have failed, in ascending order. They have died, or a call has
    /// needed them after they had left or been cut off.
    ///
    /// It does not wait, so ranks may know different ones. After [`agree`](Self::agree) or
    /// [`shrink`](Self::shrink), each knows all that took no part.
    pub fn failed(&self) -> Vec<usize> {
        self.channel.failed()
    }

    /// Gives all surviving ranks the same answer: the bitwise AND of their flags. A rank that dies during
    /// the call may count or not.
    ///
    /// It works on a revoked communicator, and whatever ranks die. Ranks make their agrees and shrinks in
    /// the same order, but need not have made the same calls before them. If some cannot be reached, it
    /// fails with [`Unreachable`](crate::ErrorKind::Unreachable) unless this rank's side has more than
    /// half of the ranks, or half with rank 0.
    ///
    /// ```
    /// # let comm = rondel::init()?;
    /// let has_worked = comm.barrier().is_ok();
    /// if comm.agree(has_worked)? {
    ///     // It has worked on every survivor.
    /// }
    /// # Ok::<_, rondel::Error>(())
    /// ```
    pub fn agree<F: Flags>(&self, flags: F) -> Result<F> {
        Ok(flags.decided(&self.vote(Compound::Agree, flags.to_bits())?))
    }

    /// Starts [`agree`](Self::agree).
    pub fn iagree<F: Flags>(&self, flags: F) -> Result<Request<F>> {
        self.start_vote(Compound::Agree, flags.to_bits(), flags)
    }

    /// A communicator of the surviving ranks, in their order here and with no topology. All of them get the
    /// same one. It may include a rank that died during the call, and then has to be shrunk in turn.
    ///
    /// It works and fails as [`agree`](Self::agree) does.
    pub fn shrink(&self) -> Result<Self> {
        Ok(self.of_survivors(&self.vote(Compound::Shrink, 0)?))
    }

    /// Starts [`shrink`](Self::shrink). A request that fails gives back the old communicator.
    pub fn ishrink(&self) -> Result<Request<Self>> {
        let same = self.channel.with(self.context().clone(), self.channel.timeout_ms());
        self.start_vote(Compound::Shrink, 0, self.with_channel(same))
    }

    pub(crate) fn of_survivors(&self, ballot: &Ballot) -> Self {
        self.child(ballot.id(), self.subgroup(&ballot.present(self.ranks())), None, None)
    }

    fn vote(&self, call: Compound, flags: u64) -> Result<Ballot> {
        let (channel, description) = self.channel.for_recovery(call).map_err(Error::of_call)?;
        let (start, mut ballot) =
            (channel.prepare(&description).map_err(Error::of_call)?, Ballot::new(flags));
        // SAFETY: the call has no buffers, and the ballot stays in this frame until it has ended.
        unsafe { channel.engine().run(&start, ballot.locate()) }.map_err(Error::of_call)?;
        Ok(ballot)
    }

    fn start_vote<G: Given>(&self, call: Compound, flags: u64, given: G) -> Result<Request<G>> {
        let (channel, description) = self.channel.for_recovery(call).map_err(Error::of_call)?;
        let (engine, start) =
            (channel.engine().clone(), channel.prepare(&description).map_err(Error::of_call)?);
        // SAFETY: the call has no buffers, the engine owns the ballot, and `finish` names that cargo.
        unsafe {
            let started = engine.start(&start, (Ballot::new(flags), given), |it| it.0.locate());
            let ticket = started.map_err(|it| Error::of_call(it.0))?;
            Ok(Request::new(engine, ticket, Some(finish::<G>), false))
        }
    }
}
