//! What the ranks of an agreement tell each other, and its form on the wire.

use crate::health::roster::Fate;

/// What all survivors get.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decision {
    /// The AND of the flags of all ranks that are not absent.
    pub flags: u64,
    /// In ascending order.
    pub absent: Vec<usize>,
}

/// What the ranks of a subtree have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Report {
    pub flags: u64,
    /// What all of them have accepted, if that is the same.
    pub accepted: Option<Decision>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Word {
    /// Nothing but the view.
    View,
    Report(Report),
    Proposal(Decision),
    /// The sender's whole subtree has accepted the proposal.
    Acceptance,
    /// What the receiver has accepted is decided.
    Decided,
}

/// Its ranks are numbered as in the agreement's group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Note {
    /// The ranks that its sender knows to be gone.
    pub view: Vec<(usize, Fate)>,
    /// Whether its sender has accepted any proposal.
    pub has_accepted: bool,
    pub word: Word,
}

impl Note {
    /// The answer of a rank whose agreement is over. A sender that has accepted a proposal knows that
    /// the receiver has begun, so that needs no memory of the agreement. Other notes need no answer.
    pub fn late_answer(&self) -> Option<Self> {
        let answer = Self { view: Vec::new(), has_accepted: false, word: Word::Decided };
        (self.has_accepted && self.awaits_answer()).then_some(answer)
    }

    /// Whether its sender had yet to decide.
    pub fn awaits_answer(&self) -> bool {
        self.word != Word::Decided
    }

    pub fn encode(&self) -> Vec<u64> {
        let (code, flags, decision) = match &self.word {
            Word::View => (0, 0, None),
            Word::Report(report) => (1, report.flags, report.accepted.as_ref()),
            Word::Proposal(decision) => (2, 0, Some(decision)),
            Word::Acceptance => (3, 0, None),
            Word::Decided => (4, 0, None),
        };
        let mut words = vec![code, self.has_accepted.into(), flags, self.view.len() as u64];
        words.extend(self.view.iter().map(|&(rank, fate)| (rank as u64) << 8 | fate as u64));
        if let Some(Decision { flags, absent }) = decision {
            words.push(*flags);
            words.extend(absent.iter().map(|&rank| rank as u64));
        }
        words
    }

    pub fn decode(words: &[u64]) -> Option<Self> {
        let (&[code, has_accepted, flags, gone], rest) = words.split_first_chunk()?;
        let (view, decision) = rest.split_at_checked(gone as usize)?;
        let view = view.iter().map(|&it| Some(((it >> 8) as usize, (it as u8).try_into().ok()?)));
        let decision = decision.split_first().map(|(&flags, absent)| Decision {
            flags,
            absent: absent.iter().map(|&rank| rank as usize).collect(),
        });
        let word = match code {
            0 => Word::View,
            1 => Word::Report(Report { flags, accepted: decision }),
            2 => Word::Proposal(decision?),
            3 => Word::Acceptance,
            4 => Word::Decided,
            _ => return None,
        };
        Some(Self { view: view.collect::<Option<_>>()?, has_accepted: has_accepted != 0, word })
    }

    /// Whether it names only ranks of a group of `ranks`, and does not take `own` for gone.
    pub fn fits(&self, own: usize, ranks: usize) -> bool {
        let absent = match &self.word {
            Word::Proposal(it) | Word::Report(Report { accepted: Some(it), .. }) => &it.absent[..],
            _ => &[],
        };
        self.view.iter().map(|it| &it.0).chain(absent).all(|&it| it < ranks && it != own)
    }
}
