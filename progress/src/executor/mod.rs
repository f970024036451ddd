//! The executor: a state machine that runs calls over a transport.
//!
//! It has no clock and no threads, and never blocks. Each [turn](Executor::turn) does one piece of
//! every step that has work and takes one frame, so that pieces move on while they are in cache.
//!
//! Who may touch a call's memory:
//! 1. Steps touch it only while the call is `Running`, and only within their bound operands.
//! 2. A peer may read it while a send is `Lent`, and the transport may write it while a piece lands; a
//!    call that fails withdraws its loans and recalls its landings. A device may use it while a copy
//!    is in flight; a failed call is `Draining` until none is.
//! 3. Once the call has `Ended` nothing does, and its cargo can be collected.

mod bind;
mod brief;
mod call;
mod dispatch;
mod ending;
mod history;
mod late;
mod leaving;
mod leniency;
mod links;
mod loans;
mod local;
mod parting;
mod questions;
mod receive;
mod recording;
mod report;
mod send;
mod shelf;
mod staging;
mod start;
mod streams;
mod table;
mod tickets;
mod watch;
mod wire;

use std::collections::VecDeque;
use std::task::Waker;

use rondel_transport::Transport;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::cargo::Cargo;
use crate::pool::Pool;
use crate::{AlgorithmNamer, Failure, Fault, Group, Recorder};
use call::{Action, Phase, StepRef};
use history::History;
pub use leaving::Farewell;
use links::Links;
pub use local::contain;
pub use parting::Complaint;
use parting::Parting;
use shelf::{Queue, Shelf};
use staging::Transfers;
pub use streams::Stream;
use streams::Streams;
use table::Table;
pub use tickets::Ticket;
pub use watch::StallLimits;
use watch::Watch;
use wire::CallKey;

/// Users' code that is due, and must run outside the engine's lock.
pub(crate) enum Notice {
    Wake(Waker),
    /// A waker that was replaced, to be dropped.
    Stale(#[expect(dead_code, reason = "it is only dropped")] Waker),
    /// What a detached call leaves.
    Orphan(Cargo, Option<Box<Failure>>),
    /// A report of a call that takes long, to be logged.
    Stall(String),
    /// A mistake that was tolerated, and who tells the user.
    Mistake(crate::Warn, Box<crate::Mistake>),
}

/// What a step wants after a piece of work.
enum Stepped {
    /// Nothing, until a predecessor or a peer moves.
    Rests,
    HasMore,
    /// Room on the way to this peer.
    Blocked(usize),
}

/// All that steps work with, apart from their own call.
struct Workshop<T> {
    links: Links<T>,
    ready: VecDeque<StepRef>,
    shelf: Shelf,
    pool: Pool,
    transfers: Transfers,
    namer: AlgorithmNamer,
    leniency: leniency::Leniency,
    recorder: Option<Box<Recorder>>,
}

/// Runs the calls of one rank.
pub struct Executor<T> {
    calls: Table,
    streams: Streams,
    /// Frames of calls that this rank has yet to make.
    early: FxHashMap<CallKey, Queue>,
    workshop: Workshop<T>,
    pub(crate) notices: SmallVec<[Notice; 2]>,
    ended: u64,
    /// Counts the departures, and the frames that were not simply a short message.
    news: u64,
    /// Why it takes no more calls.
    refusal: Option<Fault>,
    parting: Parting,
    /// Counts the failures that [suggest absence](leaving::suggests_absence), but for detached calls'.
    absences: usize,
    has_left: bool,
    /// By communicator, failures of calls that had succeeded, which no call has reported yet.
    unheard: Vec<(u64, Failure)>,
    watch: Watch,
    history: History,
}

impl<T: Transport> Executor<T> {
    /// An executor with no streams.
    pub fn new(transport: T, namer: AlgorithmNamer) -> Self {
        let (links, ready) = (Links::new(transport), VecDeque::with_capacity(64));
        Self {
            calls: Table::default(),
            streams: Streams::default(),
            early: FxHashMap::default(),
            workshop: Workshop {
                links,
                ready,
                shelf: Shelf::default(),
                pool: Pool::default(),
                transfers: Transfers::default(),
                namer,
                leniency: Default::default(),
                recorder: None,
            },
            notices: SmallVec::new(),
            ended: 0,
            news: 0,
            refusal: None,
            parting: Parting::default(),
            absences: 0,
            has_left: false,
            unheard: Vec::new(),
            watch: Watch::default(),
            history: History::default(),
        }
    }

    /// What it runs over.
    #[inline]
    pub fn transport(&mut self) -> &mut T {
        &mut self.workshop.links.transport
    }

    /// Opens a stream. Every rank of `group` gives it the same `id`, which no other stream of theirs
    /// ever has.
    pub fn open_stream(&mut self, id: u64, group: Group) -> Stream {
        self.streams.open(id, group)
    }

    /// Closes a stream. Its pending calls go on.
    pub fn close_stream(&mut self, stream: Stream) {
        self.streams.close(stream);
    }

    /// Does a bounded amount of work, and says whether there was any. Only a turn with none is sure to
    /// [flush](rondel_transport::Frames::flush) what it and earlier turns and starts have posted.
    #[inline(always)]
    pub fn turn(&mut self) -> bool {
        let has_own_work = !self.workshop.links.congested.is_empty()
            || self.has_ready_steps()
            || self.awaits_device();
        let has_worked = if has_own_work { self.work_and_receive() } else { self.receive() };
        let transport = &mut self.workshop.links.transport;
        if has_worked {
            transport.send_off()
        } else {
            transport.flush()
        }
        has_worked
    }

    /// Takes one frame, if one has come.
    #[inline(never)]
    pub(crate) fn glance(&mut self) {
        if self.receive() {
            self.workshop.links.transport.send_off();
        }
    }

    #[inline(never)]
    fn work_and_receive(&mut self) -> bool {
        let ended = self.ended;
        let has_worked = self.retry_congested()
            | (self.awaits_device() && self.poll_devices())
            | self.run_ready(self.workshop.ready.len());
        // After a call has ended, the next frame is likely for one that is about to start.
        has_worked | (ended == self.ended && self.receive())
    }

    fn run_ready(&mut self, ready: usize) -> bool {
        for _ in 0..ready {
            let Some(step) = self.workshop.ready.pop_front() else { break };
            if let Some(peer) = self.run(step, false) {
                self.workshop.links.congest(peer).sends.push_back(step);
            }
        }
        ready > 0
    }

    /// Does a piece of a queued step, or names the peer that has no room for it.
    fn run(&mut self, step: StepRef, may_overtake: bool) -> Option<usize> {
        let (call, index) = (&mut self.calls[step.slot], step.step as usize);
        if call.phase != Phase::Running {
            return None;
        }
        let action = call.tasks.get(index)?.action;
        let stepped = self.workshop.timed(
            call,
            move |_| Some(index),
            #[inline(always)]
            move |workshop, call| match action {
                _ if workshop.run_briefly(call, index).is_some() => Ok(Stepped::Rests),
                Action::Send => workshop.send(call, index, may_overtake),
                Action::Recv => workshop.receive_shelved(call, index),
                Action::Reduce | Action::Copy => workshop.work_locally(call, index),
                Action::Download | Action::Upload => workshop.transfer(call, index),
            },
        );
        match stepped {
            Ok(Stepped::Rests) => call.tasks[index].mark.is_queued = false,
            Ok(Stepped::HasMore) => self.workshop.ready.push_back(step),
            Ok(Stepped::Blocked(peer)) => return Some(peer),
            Err(_) => {}
        }
        self.settle(step.slot, stepped.map(drop));
        None
    }

    /// Tries the first thing that waits for each congested peer.
    fn retry_congested(&mut self) -> bool {
        let mut has_worked = false;
        for index in (0..self.workshop.links.congested.len()).rev() {
            let peer = self.workshop.links.congested[index];
            let (some_went, all_went) = self.workshop.links.retry_control(peer);
            has_worked |= some_went;
            if !all_went {
                continue;
            }
            let step = self.workshop.links.peers[peer].waiting().sends.front().copied();
            if step.is_some_and(|step| self.run(step, true).is_none()) {
                self.workshop.links.peers[peer].waiting().sends.pop_front();
                has_worked = true;
            }
            // At once, or the next call's send would queue behind nothing.
            self.workshop.links.relieve(index);
        }
        has_worked
    }

    /// Changes whenever a call ends or moves a byte.
    pub(crate) fn headway(&self) -> (u64, usize) {
        let tasks = self.calls.listed_slots().into_iter().flat_map(|it| &self.calls[it].tasks);
        let done = tasks.map(|it| it.mark.done + usize::from(it.mark.flow == call::Flow::Finished));
        (self.ended, done.fold(0, usize::wrapping_add))
    }

    /// Changes whenever a rank that is [parting](Self::part) may be able to go on.
    pub(crate) fn news(&self) -> u64 {
        self.news
    }

    pub(crate) fn has_left(&self) -> bool {
        self.has_left
    }

    pub(crate) fn has_failed_calls(&self) -> bool {
        self.history.has_failures()
    }

    pub(crate) fn has_pending_calls(&self) -> bool {
        self.calls.listed() > 0
    }

    /// Whether any call is pending, or any frame waits to be sent.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.calls.listed() > 0 || !self.workshop.links.congested.is_empty() || self.has_backlog()
    }

    /// See [`rondel_transport::Frames::has_backlog`].
    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        self.workshop.links.transport.has_backlog()
    }

    /// Whether there is a backlog toward any peer that the call sends to. That of a call which has
    /// failed or is past its limit does not count, since the peer may never take it.
    #[cold]
    pub(crate) fn has_backlog_of(&self, ticket: Ticket) -> bool {
        let (call, transport) = (&self.calls[ticket.slot], &self.workshop.links.transport);
        let mut sends = call.tasks.iter().filter(|it| it.action == Action::Send);
        !self.is_gone(ticket)
            && call.failure.is_none()
            && sends.any(|it| transport.has_backlog_toward(it.peer as usize))
            && !self.watch.is_overdue(call)
    }

    /// Whether a step can go on without hearing from a peer.
    #[inline]
    pub(crate) fn has_ready_steps(&self) -> bool {
        !self.workshop.ready.is_empty()
    }

    /// How many calls have ended.
    #[inline]
    pub(crate) fn ended(&self) -> u64 {
        self.ended
    }
}
