//! `agree` and `shrink`, as calls that end in an agreement.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use rondel::raw::Channel;
use rondel_progress::{Ballot, Compound};

use crate::call::{Call, Made};
use crate::error::{self, invalid};
use crate::pending::{Finish, Pending};
use crate::settled::Settled;
use crate::sizing::Prepared;

/// A call, and the channel on which it is started.
pub type Vote = (Channel, Made);

/// A ballot, and what makes the result of it.
struct Decision<F>(Settled<Ballot>, F);

impl<F: Fn(Python<'_>, &Ballot) -> PyResult<Py<PyAny>> + Send + Sync> Finish for Decision<F> {
    unsafe fn finish(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        // SAFETY: the call has ended, so nothing writes to it.
        self.1(py, unsafe { &*self.0.get() })
    }
}

/// What `agree` is given.
pub enum Flags {
    Boolean(bool),
    Integer(i64),
    /// Anything else, as Python shows it. The other ranks must hear of that.
    Invalid(String),
}

impl FromPyObject<'_, '_> for Flags {
    type Error = PyErr;

    fn extract(flags: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let valid =
            flags.extract().map(Self::Boolean).or_else(|_| flags.extract().map(Self::Integer));
        Ok(valid.unwrap_or_else(|_| Self::Invalid(format!("{:?}", *flags))))
    }
}

/// The result has the type of `flags`.
pub fn agree(py: Python<'_>, channel: &Channel, flags: Flags) -> PyResult<Vote> {
    match flags {
        Flags::Boolean(own) => vote(py, channel, (Compound::Agree, own.into()), |py, ballot| {
            (ballot.flags() != 0).into_py_any(py)
        }),
        Flags::Integer(own) => vote(py, channel, (Compound::Agree, own as u64), |py, ballot| {
            (ballot.flags() as i64).into_py_any(py)
        }),
        Flags::Invalid(shown) => {
            let (channel, _) = channel.for_recovery(Compound::Agree).map_err(error::of_call)?;
            let why = format!("flags are a boolean or a signed 64-bit integer, not {shown}");
            Err(error::refuse(py, &channel, Compound::Agree.kind(), invalid(why)))
        }
    }
}

/// A call of this kind with this rank's flags, whose result `decide` makes.
pub fn vote(
    py: Python<'_>,
    channel: &Channel,
    (kind, flags): (Compound, u64),
    decide: impl Fn(Python<'_>, &Ballot) -> PyResult<Py<PyAny>> + Send + Sync + 'static,
) -> PyResult<Vote> {
    let (channel, description) = channel.for_recovery(kind).map_err(error::of_call)?;
    let ballot = Settled::new(Ballot::new(flags));
    // SAFETY: nothing else has the ballot yet.
    let operands = unsafe { (*ballot.get()).locate() };
    let result = Pending::of(py, channel.engine(), Decision(ballot, decide))?;
    let prepared = Prepared { description, operands, parts: Vec::new(), result };
    Ok((channel, Call::compound(py, prepared)))
}
