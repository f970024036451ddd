//! How the calls of two ranks differ.

use std::fmt;

use crate::fingerprint::{Fingerprint, Subject};

/// A difference between the rank that found it and a peer, which may be the same rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disagreement {
    ranks: [usize; 2],
    what: What,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum What {
    Calls(Subject, [Fingerprint; 2]),
    /// The bytes that the first has room for, and the more that the second sends.
    Room([usize; 2]),
    /// The message with this ordinal fits no recv.
    Unexpected(u32),
    /// The same, after the call has succeeded, with the peer's call.
    Surplus(u32, Fingerprint),
    /// The peer has ended a call in which this rank still has a message with it.
    Forsaken,
    Undescribed,
    /// The names of the element types in a self-sizing call.
    Elements(Box<[String; 2]>),
    Buffers(String),
}

impl Disagreement {
    pub(crate) fn new(ranks: [usize; 2], what: What) -> Self {
        Self { ranks, what }
    }

    /// That of two ranks with these fingerprints for one message, if they cannot meet.
    #[cold]
    pub(crate) fn of_message(ranks: [usize; 2], prints: [Fingerprint; 2]) -> Option<Self> {
        Some(Self { ranks, what: What::Calls(prints[0].difference(prints[1])?, prints) })
    }

    /// The same for fingerprints of any two messages of one call.
    pub(crate) fn of_call(ranks: [usize; 2], [ours, theirs]: [Fingerprint; 2]) -> Option<Self> {
        Self::of_message(ranks, ours.comparable_with(theirs))
    }

    /// The sender, which is the second rank, has described its value, and the receiver has not.
    pub fn undescribed(ranks: [usize; 2]) -> Self {
        Self { ranks, what: What::Undescribed }
    }

    /// The sizes of a rank's own two buffers do not match, for this reason.
    pub fn of_buffers(rank: usize, why: String) -> Self {
        Self { ranks: [rank; 2], what: What::Buffers(why) }
    }

    pub(super) fn ranks(&self) -> [usize; 2] {
        self.ranks
    }

    pub(super) fn is_about_size(&self) -> bool {
        matches!(self.what, What::Calls(Subject::Size, _) | What::Room(_) | What::Buffers(_))
    }
}

impl fmt::Display for Disagreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rank, peer] = self.ranks;
        let mut values = |name: &str, ours: &str, theirs: &str| {
            write!(f, "ranks disagree on the {name}: ")?;
            write!(f, "rank {rank} has {ours}, but rank {peer} has {theirs}")
        };
        match &self.what {
            What::Calls(subject, prints) => {
                let [(name, ours), (_, theirs)] = prints.map(|it| it.show(*subject));
                values(name, &ours, &theirs)
            }
            What::Elements(names) => values("element type", &names[0], &names[1]),
            What::Room([room, sent]) => {
                values("size", &format!("room for {room} bytes"), &format!("{sent} to send"))
            }
            What::Unexpected(ordinal) => write!(
                f,
                "message {ordinal} from rank {peer} is not what the plan of rank {rank} expects"
            ),
            What::Surplus(ordinal, theirs) => write!(
                f,
                "ranks disagree: rank {rank} has finished with no message {ordinal} from rank \
                 {peer}, whose call is {theirs}"
            ),
            What::Forsaken => write!(
                f,
                "ranks disagree: rank {peer} has ended the call, but rank {rank} has a message \
                 with it yet"
            ),
            What::Undescribed => {
                f.write_str("the sender's value describes itself, but this rank's does not")
            }
            What::Buffers(why) => write!(f, "its buffers disagree on the size: {why}"),
        }
    }
}
