//! Differences between ranks that MPI forbids, but that change no result.
//!
//! They are errors unless the engine was told to [tolerate](crate::Engine::tolerate_mistakes) them.

use std::fmt;

use rondel_schedule::{Basic, Builtin, Collective};

/// Tells the user of a mistake that was tolerated. It must not unwind.
pub type Warn = fn(&Mistake);

/// A harmless difference between the two ends of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mistake {
    /// The call that it was made in.
    pub collective: Collective,
    /// The rank that receives, and the one that sends. They may be the same.
    pub ranks: [usize; 2],
    /// What the two have, in the same order.
    pub difference: Difference,
}

/// What a receiver has, and what its sender has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difference {
    /// Element types that are [interchangeable](are_interchangeable).
    Types([Basic; 2]),
    /// The bytes that there is room for, and the fewer that are sent.
    Sizes([usize; 2]),
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { collective, ranks: [receiver, sender], difference } = self;
        write!(f, "in {collective}, rank {receiver} expects ")?;
        match difference {
            Difference::Types([ours, theirs]) => {
                write!(f, "elements of type {ours}, but rank {sender} sends {theirs}")
            }
            Difference::Sizes([room, sent]) => {
                write!(f, "{room} bytes, but rank {sender} sends only {sent}")
            }
        }
    }
}

/// Whether a call gives the same result with either type, if it reduces with `operator` or, with
/// none, only moves data. An integer against a float is not harmless: every value would change.
pub fn are_interchangeable([first, second]: [Basic; 2], operator: Option<Builtin>) -> bool {
    use Basic::*;
    let unsigned = |basic| match basic {
        I8 => U8,
        I16 => U16,
        I32 => U32,
        I64 => U64,
        I128 => U128,
        other => other,
    };
    let part = |basic| match basic {
        ComplexF32 => F32,
        ComplexF64 => F64,
        other => other,
    };
    match operator {
        Some(Builtin::Min | Builtin::Max) => first == second,
        Some(_) => unsigned(first) == unsigned(second),
        None => {
            let [first, second] = [first, second].map(|it| unsigned(part(it)));
            // C programs use `char` for the bytes of anything.
            first == second || first == U8 || second == U8
        }
    }
}
