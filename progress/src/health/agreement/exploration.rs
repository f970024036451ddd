//! Every interleaving of an agreement among a few ranks.
//!
//! At any step a rank may begin, take the next note from any peer, die, or notice that another is gone,
//! which also loses that one's notes. Where links may be cut, it may give up on any rank, alive or not.
//! Once nothing more is bound to happen, every survivor must have a verdict.

use std::collections::VecDeque;
use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Agreement, Decision, Fate, Note, Outbox, Verdict};

const MOST: usize = 4;

/// Numbers values, so that a state of the whole job is small.
struct Numbered<T>(Vec<T>, FxHashMap<T, u32>);

impl<T: Clone + Eq + Hash> Numbered<T> {
    /// `first` gets the number 0.
    fn new(first: T) -> Self {
        Self(vec![first.clone()], FxHashMap::from_iter([(first, 0)]))
    }

    fn number(&mut self, value: T) -> u32 {
        *self.1.entry(value).or_insert_with_key(|value| {
            self.0.push(value.clone());
            self.0.len() as u32 - 1
        })
    }
}

/// A note, or `None` for the abort of a call that has failed.
type Message = Option<Note>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Stage {
    Before,
    Open(Agreement),
    Decided(Decision),
    Failed,
}

/// A rank that is alive.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Rank {
    roster: [Option<Fate>; MOST],
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Input {
    Begin,
    Gone(usize, Fate),
    /// The sender, and the number of its message.
    Message(usize, u32),
}

impl Rank {
    /// What the rank's health does around the agreement.
    fn take(&mut self, place: [usize; 3], input: Input, message: Message) -> Vec<(usize, Message)> {
        let (rank, mut outbox) = (place[0], Outbox::new());
        let gone = match (input, &message, &self.stage) {
            (Input::Gone(peer, fate), ..) => vec![(peer, fate)],
            (_, Some(note), Stage::Open(_)) => note.view.clone(),
            _ => Vec::new(),
        };
        for &(peer, fate) in &gone {
            self.roster[peer] = Some(self.roster[peer].map_or(fate, |it| it.updated_by(fate)));
        }
        let mut has_failed = false;
        match (input, message, &mut self.stage) {
            (Input::Begin, ..) => {
                let view = Vec::from_iter((0..MOST).filter_map(|it| Some((it, self.roster[it]?))));
                self.stage = Stage::Open(Agreement::begin(place, !(1 << rank), &view, &mut outbox));
            }
            (Input::Gone(..), _, Stage::Open(it)) => it.see(&gone, &mut outbox),
            (Input::Message(sender, _), Some(note), Stage::Open(it)) => {
                assert!(note.fits(rank, place[1]));
                assert_eq!(Note::decode(&note.encode()).as_ref(), Some(&note));
                it.hear(sender, note, &mut outbox);
            }
            (Input::Message(..), None, Stage::Open(_)) => has_failed = true,
            (Input::Message(sender, _), Some(note), _) => {
                outbox.extend(note.late_answer().map(|answer| (sender, answer)));
            }
            _ => {}
        }
        let mut sent = Vec::from_iter(outbox.into_iter().map(|(to, note)| (to, Some(note))));
        match if let Stage::Open(it) = &self.stage { it.verdict() } else { None } {
            Some(Verdict::Decided(decision)) => self.stage = Stage::Decided(decision.clone()),
            Some(Verdict::Outnumbered(_)) => has_failed = true,
            None => {}
        }
        if has_failed {
            self.stage = Stage::Failed;
            let others = (0..place[1]).filter(|&it| it != rank && self.roster[it].is_none());
            sent.extend(others.map(|it| (it, None)));
        }
        sent
    }

    /// Whether it is bound to notice that `peer` is gone.
    fn watches(&self, peer: usize) -> bool {
        matches!(&self.stage, Stage::Open(it) if it.neighbors().any(|it| it == peer))
    }
}

/// The whole job. The number 0 is a rank that is dead, or an empty queue.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct State {
    ranks: [u32; MOST],
    /// By receiver and sender.
    queues: [[u16; MOST]; MOST],
    cuts: u8,
    /// The flags that were first decided with no link cut, by a rank that may have left or died since.
    first_decided: Option<u8>,
}

#[derive(Clone, Copy, Debug)]
struct Limits {
    ranks: usize,
    fan_out: usize,
    deaths: usize,
    /// How often a rank may give up on another of its own accord.
    cuts: u8,
}

/// The rank's next number, and the numbers of what it sends to whom.
type Effect = (u32, Vec<(usize, u32)>);

struct Explorer {
    limits: Limits,
    ranks: Numbered<Option<Rank>>,
    messages: Numbered<Message>,
    queues: Numbered<VecDeque<u32>>,
    effects: FxHashMap<(usize, u32, Input), Effect>,
    /// The outcomes that survivors have had in the end, with `None` for a failure.
    outcomes: FxHashSet<Option<Decision>>,
}

impl Explorer {
    fn rank(&self, state: &State, rank: usize) -> Option<&Rank> {
        self.ranks.0[state.ranks[rank] as usize].as_ref()
    }

    fn change(&mut self, queue: &mut u16, change: impl FnOnce(&mut VecDeque<u32>)) {
        let mut messages = self.queues.0[usize::from(*queue)].clone();
        change(&mut messages);
        *queue = self.queues.number(messages).try_into().unwrap();
    }

    fn step(&mut self, mut state: State, rank: usize, input: Input) -> State {
        let key = (rank, state.ranks[rank], input);
        if !self.effects.contains_key(&key) {
            let mut own = self.rank(&state, rank).unwrap().clone();
            let message = if let Input::Message(_, it) = input { it as usize } else { 0 };
            let place = [rank, self.limits.ranks, self.limits.fan_out];
            let sent = own.take(place, input, self.messages.0[message].clone());
            let sent = sent.into_iter().map(|(to, it)| (to, self.messages.number(it))).collect();
            self.effects.insert(key, (self.ranks.number(Some(own)), sent));
        }
        let (next, sent) = self.effects[&key].clone();
        state.ranks[rank] = next;
        if let (0, Stage::Decided(it)) = (state.cuts, &self.rank(&state, rank).unwrap().stage) {
            assert_eq!(*state.first_decided.get_or_insert(it.flags as u8), it.flags as u8);
        }
        for (to, message) in sent {
            if self.rank(&state, to).is_some_and(|it| it.roster[rank].is_none()) {
                self.change(&mut state.queues[to][rank], |it| it.push_back(message));
            }
        }
        for (peer, fate) in self.rank(&state, rank).unwrap().roster.into_iter().enumerate() {
            state.queues[rank][peer] *= u16::from(fate.is_none());
        }
        state
    }

    /// Adds the states that may follow, and says whether any step is bound to happen.
    fn follow(&mut self, state: State, next: &mut Vec<State>) -> bool {
        let (Limits { ranks, deaths, cuts, .. }, mut is_busy) = (self.limits, false);
        let dead = state.ranks[..ranks].iter().filter(|&&it| it == 0).count();
        for rank in (0..ranks).filter(|&it| state.ranks[it] != 0) {
            let own = self.rank(&state, rank).unwrap();
            let (has_begun, roster) = (own.stage != Stage::Before, own.roster);
            let is_over = matches!(own.stage, Stage::Decided(_) | Stage::Failed);
            let watched: [_; MOST] = std::array::from_fn(|it| own.watches(it));
            if !has_begun {
                is_busy = true;
                next.push(self.step(state, rank, Input::Begin));
            }
            if dead < deaths {
                let mut after = state;
                (after.ranks[rank], after.queues[rank]) = Default::default();
                next.push(after);
            }
            for peer in (0..ranks).filter(|&it| it != rank) {
                let first = self.queues.0[usize::from(state.queues[rank][peer])].front().copied();
                if let Some(message) = first.filter(|_| has_begun) {
                    let mut after = state;
                    self.change(&mut after.queues[rank][peer], |it| _ = it.pop_front());
                    is_busy = true;
                    next.push(self.step(after, rank, Input::Message(peer, message)));
                }
                let fate = match self.rank(&state, peer) {
                    None => Some(Fate::Died),
                    Some(theirs) => theirs.roster[rank].map(|_| Fate::Unreachable),
                };
                // One that has finished would only stop answering a rank that is about to know.
                let is_news = |&it: &Fate| roster[peer].is_none_or(|old| old.updated_by(it) != old);
                if let Some(fate) = fate.filter(|it| is_news(it) && !is_over) {
                    is_busy |= watched[peer];
                    next.push(self.step(state, rank, Input::Gone(peer, fate)));
                }
                if state.cuts < cuts && roster[peer].is_none() {
                    let after = State { cuts: state.cuts + 1, first_decided: None, ..state };
                    next.push(self.step(after, rank, Input::Gone(peer, Fate::Unreachable)));
                }
            }
        }
        is_busy
    }

    fn check(&mut self, state: &State, is_at_rest: bool) {
        let alive = (0..self.limits.ranks).filter_map(|it| Some((it, self.rank(state, it)?)));
        let (alive, mut common) = (Vec::from_iter(alive), None);
        let mut outcomes = Vec::new();
        for &(rank, own) in &alive {
            match &own.stage {
                Stage::Decided(decision) => {
                    assert_eq!(*common.get_or_insert(decision), decision, "{alive:#?}");
                    let present = (0..self.limits.ranks).filter(|it| !decision.absent.contains(it));
                    assert_eq!(decision.flags, present.fold(!0, |all, it| all & !(1 << it)));
                    let is_known = decision.absent.iter().all(|&it| own.roster[it].is_some());
                    assert!(is_known && !decision.absent.contains(&rank), "{alive:#?}");
                    outcomes.extend(is_at_rest.then(|| Some(decision.clone())));
                }
                Stage::Failed => {
                    assert!(state.cuts > 0, "it has failed with no cut: {alive:#?}");
                    outcomes.push(None);
                }
                _ => assert!(!is_at_rest, "rank {rank} waits for ever: {alive:#?}"),
            }
        }
        self.outcomes.extend(outcomes);
    }
}

/// Gives the number of different outcomes.
fn explore(limits: Limits) -> usize {
    let mut explorer = Explorer {
        limits,
        ranks: Numbered::new(None),
        messages: Numbered::new(None),
        queues: Numbered::new(VecDeque::new()),
        effects: FxHashMap::default(),
        outcomes: FxHashSet::default(),
    };
    let mut first = State::default();
    let fresh = explorer.ranks.number(Some(Rank { roster: [None; MOST], stage: Stage::Before }));
    first.ranks[..limits.ranks].fill(fresh);
    let (mut seen, mut due, mut next) = (FxHashSet::from_iter([first]), vec![first], Vec::new());
    while let Some(state) = due.pop() {
        let is_busy = explorer.follow(state, &mut next);
        explorer.check(&state, !is_busy);
        due.extend(next.drain(..).filter(|&it| seen.insert(it)));
    }
    println!("{limits:?}: {} states", seen.len());
    explorer.outcomes.len()
}

/// With 1 the tree is a chain, and with 3 it is flat.
fn trees(ranks: usize) -> impl Iterator<Item = Limits> {
    (1..ranks).map(move |fan_out| Limits { ranks, fan_out, deaths: ranks - 1, cuts: 0 })
}

#[test]
fn survivors_of_any_deaths_among_three_or_four_decide_the_same() {
    for limits in trees(3).chain(trees(4)) {
        // Any ranks but all may be absent.
        assert_eq!(explore(limits), (1 << limits.ranks) - 1);
    }
}

#[test]
fn no_two_survivors_decide_differently_across_cut_links() {
    for limits in trees(3) {
        assert_eq!(explore(Limits { cuts: 6, ..limits }), 8);
    }
    for limits in trees(4) {
        // All, any three, the three halves with rank 0, and a failure.
        assert_eq!(explore(Limits { deaths: 0, cuts: 2, ..limits }), 9);
        assert_eq!(explore(Limits { cuts: 1, ..limits }), 16);
    }
}
