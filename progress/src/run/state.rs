//! A run: one call's addresses, counts and cursors, the buffers that it owns, and its outcome.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use rondel_schedule::{Collective, Wait};
use rondel_transport::Reference;

use super::ballot::Ballot;
use super::cargo::Cargo;
use super::cursors::{Cursor, Cursors, Flow, OpRef};
use super::operands::{CallPart, Operands, Operator, Parts, Sequel, Slice};
use super::places::Places;
use super::pool::Pool;
use super::reads::Reads;
use super::unexpected::Queue;
use crate::description::{CallKind, Description};
use crate::error::{Awaited, CallError, Fallible, Outcome};
use crate::fingerprint::Fingerprint;
use crate::float_mode::FloatMode;
use crate::header::{CallKey, Header, Kind};
use crate::program::{Action, Fold, NO_OP, Op, PIECE_BYTES, Program};

/// Marks the serial number of a run that is free, so that no ticket has it.
const FREED: u64 = 1 << 63;

/// Names a started call until it is collected or detached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    slot: u32,
    serial: u64,
}

impl Ticket {
    /// Stands for a call that has had no run.
    pub(crate) fn without_run(serial: u64) -> Self {
        Self { slot: u32::MAX, serial }
    }

    pub(super) fn of(op: OpRef) -> Self {
        Self { slot: op.slot, serial: op.serial }
    }

    pub(crate) fn slot(self) -> u32 {
        self.slot
    }

    /// Counts the rank's calls.
    pub(crate) fn serial(self) -> u64 {
        self.serial
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Free,
    Running,
    /// Failed, but a device, its sequel or a step may still be using its memory.
    Draining,
    /// Nothing touches its memory any more.
    Ended,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum SequelIs {
    #[default]
    Kept,
    /// It has been handed out, and has yet to return.
    Out,
    /// It has returned, and the call waits for its agreement.
    Back,
}

/// A send's memory, while its receiver may read it.
pub struct Loan {
    pub op: u32,
    pub reference: Reference,
    /// How many bytes the receiver knows to be ready.
    pub told: Option<usize>,
}

pub struct Run {
    program: Arc<Program>,
    ticket: Ticket,
    phase: Phase,
    call: Call,
}

/// The part of a run that starts out blank.
#[derive(Default)]
struct Call {
    key: CallKey,
    communicator: u64,
    print: Fingerprint,
    element_bytes: usize,
    /// 0 leaves the limit to the job.
    timeout_ms: u32,
    /// The recv whose message is likely to come next.
    expected: u32,
    /// The term that a fold last found missing, and so looks at first.
    awaited_term: usize,
    cursors: Cursors,
    places: Places,
    loans: Vec<Loan>,
    /// Few calls have any, and a run is kept small.
    reads: Option<Box<Reads>>,
    /// The serial number of the last call here that has replied to a loan after reading it so.
    replied_in: Option<NonZero<u64>>,
    operator: Operator,
    sequel: Option<Sequel>,
    sequel_is: SequelIs,
    /// How many pieces of its steps are being computed.
    pieces_out: u32,
    /// That of the thread which started it, if it runs a user's code.
    float_mode: FloatMode,
    cargo: Cargo,
    waker: Option<Waker>,
    /// Whether the transport has been told of the peers of its program.
    is_introduced: bool,
    /// Whether nobody will collect it.
    is_detached: bool,
    error: Option<Box<CallError>>,
    /// The serial number that the watchdog last found here, and when it first did.
    first_seen: Option<(u64, Instant)>,
}

// SAFETY: whoever starts a call promises that its operands can be used on any thread.
unsafe impl Send for Run {}

/// What anything may ask of a run.
impl Run {
    pub fn program(&self) -> &Arc<Program> {
        &self.program
    }

    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    pub fn key(&self) -> CallKey {
        self.call.key
    }

    pub fn communicator(&self) -> u64 {
        self.call.communicator
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.call.print
    }

    /// This rank's number in the call's group.
    pub fn rank(&self) -> usize {
        self.program.group().rank()
    }

    pub fn kind(&self) -> CallKind {
        self.program.kind(self.call.key.tag())
    }

    /// The job ranks that make the call with this one.
    pub fn others(&self) -> impl Iterator<Item = usize> {
        let all = self.call.key.peer().is_none().then(|| self.program.group().others());
        all.into_iter().flatten().chain(self.call.key.peer())
    }

    pub fn timeout_ms(&self) -> u32 {
        self.call.timeout_ms
    }

    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    pub fn has_ended(&self) -> bool {
        self.phase == Phase::Ended
    }

    /// Whether only an agreement is left of it. All its ranks then get the same outcome, so neither a
    /// death nor a revocation may end it.
    pub fn is_voting(&self) -> bool {
        self.is_running() && self.call.print.ends_in_vote() && self.call.cursors.are_finished()
    }

    pub fn error(&self) -> Option<&CallError> {
        self.call.error.as_deref()
    }

    /// The sends and recvs that have not finished.
    pub fn open_messages(&self) -> impl Iterator<Item = &Op> {
        self.program.ops().iter().filter(|op| op.is_message() && self.lead(op) <= 0)
    }

    /// Whether the recv `op` has frames that it has yet to take, and so is not waiting for its peer.
    pub fn has_backlog(&self, op: &Op) -> bool {
        !self.cursor(op).unexpected.is_empty()
            && !self.call.reads.as_ref().is_some_and(|it| it.are_out(op.index))
    }

    /// Whether all that is left is to take short messages, and nobody is to be woken then.
    pub fn only_listens(&self) -> bool {
        let is_slight = |op: &Op| {
            let is_local =
                matches!(op.action, Action::Recv | Action::Reduce | Action::Copy | Action::Fold);
            self.lead(op) > 0 || (is_local && self.size(op) <= PIECE_BYTES)
        };
        self.call.waker.is_none()
            && self.call.sequel.is_none()
            && self.program.ops().iter().all(is_slight)
    }

    /// Whether the receiver of a lone send has been sent a frame of it.
    pub fn has_sent_any(&self) -> bool {
        let has_begun = |it: &Cursor| it.done > 0 || it.flow == Flow::Requested;
        self.call.cursors.are_finished()
            || self.open_messages().any(|op| has_begun(self.cursor(op)))
            || self.call.loans.iter().any(|it| it.told.is_some())
    }

    /// Whether it has told a sender that the reads of a loan are over.
    pub fn has_replied(&self) -> bool {
        self.call.replied_in.is_some_and(|it| it.get() == self.ticket.serial)
    }

    /// The first open message that waits for nothing but its peer.
    pub fn awaited(&self) -> Option<Awaited> {
        let op = self
            .open_messages()
            .min_by_key(|op| (self.lead(op) < 0, self.has_backlog(op), op.step))?;
        Some(Awaited {
            ranks: [self.rank(), op.peer_in_group as usize],
            round: op.round,
            part: self.parts().map(|parts| parts.texts[op.part as usize].clone()),
            is_recv: op.action == Action::Recv,
            is_lent: self.cursor(op).flow == Flow::Lent,
            bytes: [self.cursor(op).done, self.size(op)],
        })
    }

    /// The name of a step that is due or being computed. The call is in flight.
    pub fn busy_step(&self) -> Option<&'static str> {
        let op = self.program.ops().iter().find(|op| self.cursor(op).flow == Flow::Computing)?;
        Some(self.parts()?.slices[op.part as usize].name)
    }

    /// When the watchdog first saw this call, if it has.
    pub fn first_seen(&self) -> Option<Instant> {
        self.call.first_seen.filter(|it| it.0 == self.ticket.serial).map(|it| it.1)
    }
}

/// Its life, from one call to the next.
impl Run {
    pub(super) fn new(slot: u32, program: Arc<Program>) -> Self {
        let ticket = Ticket { slot, serial: 0 };
        let mut run =
            Self { program: program.clone(), ticket, phase: Phase::Free, call: Call::default() };
        run.adopt(&program);
        run
    }

    pub(super) fn claim(&mut self, serial: u64) {
        (self.ticket.serial, self.phase) = (serial, Phase::Running);
    }

    /// That of its last call, if it is free.
    pub(super) fn last_serial(&self) -> Option<u64> {
        (self.phase == Phase::Free).then_some(self.ticket.serial & !FREED)
    }

    #[inline(never)]
    pub(super) fn adopt(&mut self, program: &Arc<Program>) {
        self.call.cursors.adopt(program);
        self.call.places.adopt(program.ports());
        (self.program, self.call.is_introduced) = (program.clone(), false);
    }

    /// Takes on a composition, whose places never change.
    pub(super) fn link(&mut self, program: &Arc<Program>, places: &Places) {
        if !Arc::ptr_eq(&self.program, program) {
            self.adopt(program);
        }
        self.call.places.replace_with(places);
        self.call.float_mode = FloatMode::current();
    }

    /// Says whether the transport has yet to be told of its peers, as it is about to be.
    pub(super) fn introduce(&mut self) -> bool {
        !std::mem::replace(&mut self.call.is_introduced, true)
    }

    /// Leaves a call that is refused with the fingerprint of any call of `collective`.
    pub(super) fn forget_sizes(&mut self, collective: Collective) {
        (self.call.print, self.call.expected) = (Fingerprint::bare(collective), NO_OP);
    }

    #[inline]
    pub fn cargo(&mut self) -> &mut Cargo {
        &mut self.call.cargo
    }

    pub fn loaded_cargo(&self) -> &Cargo {
        &self.call.cargo
    }

    #[inline]
    pub(super) fn is(&self, ticket: Ticket) -> bool {
        self.ticket.serial == ticket.serial
    }

    #[inline(always)]
    pub(super) fn set_operands(&mut self, Operands { input, output, operator, sequel }: Operands) {
        self.call.places.set_memory([input, output]);
        (self.call.operator, self.call.sequel) = (operator, sequel);
    }

    /// Notes this thread's floating-point mode, if the call runs a user's code.
    #[inline(always)]
    pub(super) fn note_float_mode(&mut self, description: &Description) {
        if matches!(self.call.operator, Operator::Closure(..)) || self.call.sequel.is_some() {
            // An MPI may run a built-in operator for the preloaded library.
            let is_builtin = description.operator.builtin().is_some();
            self.call.float_mode =
                if is_builtin { FloatMode::default() } else { FloatMode::current() };
        }
    }

    pub(super) fn name(&mut self, key: CallKey, communicator: u64, timeout_ms: u32) {
        (self.call.key, self.call.communicator, self.call.timeout_ms) =
            (key, communicator, timeout_ms);
    }

    /// Puts every op at its start, in a call with these sizes and layouts.
    #[inline(always)]
    pub(super) fn begin(&mut self, description: &Description) -> Fallible {
        self.call.print = self.program.fingerprint(description);
        self.call.element_bytes = description.element_bytes;
        self.call.cursors.reset(&self.program);
        self.call.expected = self.program.first_recv();
        self.call.places.resolve(self.program.ports(), description)
    }

    pub(super) fn has_sequel(&self) -> bool {
        self.call.sequel.is_some()
    }

    /// Hands out the sequel, unless it is out already.
    pub(super) fn enter_sequel(&mut self) -> Option<(Sequel, FloatMode)> {
        let sequel = self.call.sequel.filter(|_| self.call.sequel_is == SequelIs::Kept)?;
        self.call.sequel_is = SequelIs::Out;
        Some((sequel, self.call.float_mode))
    }

    pub(super) fn leave_sequel(&mut self) {
        (self.call.sequel_is, self.call.sequel) = (SequelIs::Kept, None);
    }

    /// Notes that the sequel of a call that is voting has returned.
    pub(super) fn enter_vote(&mut self) {
        self.call.sequel_is = SequelIs::Back;
    }

    pub(super) fn has_voted(&self) -> bool {
        self.call.sequel_is == SequelIs::Back
    }

    /// That of a call that is voting.
    pub(super) fn ballot(&mut self) -> &mut Ballot {
        let sequel = self.call.sequel.filter(|_| self.is_voting()).expect("it is voting");
        // SAFETY: the promise on `Operands`; a ballot's sequel does not touch it.
        unsafe { &mut *sequel.state.cast() }
    }

    /// Gives the mode to compute it in.
    pub(super) fn hand_out_piece(&mut self) -> FloatMode {
        self.call.pieces_out += 1;
        self.call.float_mode
    }

    pub(super) fn take_back_piece(&mut self) {
        self.call.pieces_out -= 1;
    }

    /// Whether a thread uses its memory without the lock: for its sequel, or for a step.
    pub(super) fn is_used_unlocked(&self) -> bool {
        self.call.sequel_is == SequelIs::Out || self.call.pieces_out > 0
    }

    /// Stops all ops, and gives the queues of frames that they had.
    pub(super) fn stop(&mut self) -> impl Iterator<Item = Queue> {
        (self.phase, self.call.expected, self.call.reads) = (Phase::Draining, NO_OP, None);
        if self.call.sequel_is == SequelIs::Back {
            self.leave_sequel();
        }
        self.call.cursors.abandon()
    }

    pub(super) fn is_draining(&self) -> bool {
        self.phase == Phase::Draining
    }

    pub(super) fn set_error(&mut self, error: Box<CallError>) {
        self.call.error = Some(error);
    }

    /// Says whether anybody has to be told.
    #[inline]
    pub(super) fn end(&mut self) -> bool {
        self.phase = Phase::Ended;
        self.call.waker.is_some() || self.call.is_detached
    }

    pub(super) fn swap_waker(&mut self, waker: Option<Waker>) -> Option<Waker> {
        std::mem::replace(&mut self.call.waker, waker)
    }

    pub(super) fn swap_detached(&mut self, is_detached: bool) -> bool {
        std::mem::replace(&mut self.call.is_detached, is_detached)
    }

    #[inline]
    pub fn take_outcome(&mut self) -> Outcome {
        self.call.error.take().map_or(Ok(()), Err)
    }

    #[inline]
    pub(super) fn free(&mut self) {
        assert!(self.has_ended());
        (self.ticket.serial, self.phase) = (self.ticket.serial | FREED, Phase::Free);
    }

    pub fn see(&mut self, now: Instant) {
        self.call.first_seen = Some((self.ticket.serial, self.first_seen().unwrap_or(now)));
    }
}

/// What its ops work with.
impl Run {
    /// Those of its program, for use while the run changes.
    ///
    /// # Safety
    /// The run is not dropped, and adopts no other program, while they are in use.
    #[inline(always)]
    pub(super) unsafe fn ops<'a>(&self) -> &'a [Op] {
        // SAFETY: the caller's promise; a program never changes.
        unsafe { &*std::ptr::from_ref(self.program.ops()) }
    }

    /// # Safety
    /// As for [`ops`](Self::ops).
    pub(super) unsafe fn fold<'a>(&self, number: u32) -> &'a Fold {
        // SAFETY: the caller's promise; a program never changes.
        unsafe { &*std::ptr::from_ref(&self.program.folds()[number as usize]) }
    }

    pub(super) fn awaited_term(&self) -> usize {
        self.call.awaited_term
    }

    pub(super) fn await_term(&mut self, term: usize) {
        self.call.awaited_term = term;
    }

    pub(super) fn refer_to(&self, op: &Op) -> OpRef {
        OpRef { slot: self.ticket.slot, op: op.index, serial: self.ticket.serial }
    }

    #[inline(always)]
    pub(super) fn size(&self, op: &Op) -> usize {
        self.call.places.bytes(op.size_port)
    }

    fn parts(&self) -> Option<&Parts> {
        let Operator::OfParts(parts) = self.call.operator else { return None };
        // SAFETY: the promise on `Operands`; only the ops of a call in flight ask.
        Some(unsafe { parts.as_ref() })
    }

    /// That of the call which `op` belongs to: this one, or a part of it.
    pub(super) fn part(&self, op: &Op) -> CallPart {
        let Call { operator, element_bytes, print, .. } = self.call;
        let own = || CallPart { operator, element_bytes, basic: print.basic() };
        self.parts().map_or_else(own, |parts| parts.calls[op.part as usize])
    }

    pub(super) fn element_bytes(&self, op: &Op) -> usize {
        self.parts().map_or(self.call.element_bytes, |it| it.calls[op.part as usize].element_bytes)
    }

    /// What `op`, which computes, does.
    ///
    /// # Safety
    /// The call does not end while the result is in use.
    pub(super) unsafe fn slice<'a>(&self, op: &Op) -> &'a Slice {
        let slices = &self.parts().expect("only a composition has steps").slices;
        // SAFETY: the caller's promise, and that on `Operands`.
        unsafe { &*std::ptr::from_ref(&slices[op.part as usize]) }
    }

    /// Gives back some pages of temporaries that all ops are done with, so that the next reuse their lines.
    pub(super) fn give_back_pages(&mut self, pool: &mut Pool) {
        let Call { operator: Operator::OfParts(parts), cursors, places, .. } = &mut self.call
        else {
            return;
        };
        // SAFETY: as for `parts`.
        let page_users = &unsafe { parts.as_ref() }.page_users;
        let is_done =
            |&(op, end): &(u32, usize)| cursors.lead(op, op) > 0 || cursors.get(op).done >= end;
        places.give_back_some(pool, |port| {
            page_users.get(&port).is_some_and(|it| it.iter().all(is_done))
        });
    }

    pub(super) fn operator(&self) -> (Operator, &FloatMode) {
        (self.call.operator, &self.call.float_mode)
    }

    pub(super) fn places(&self) -> &Places {
        &self.call.places
    }

    pub(super) fn places_mut(&mut self) -> &mut Places {
        &mut self.call.places
    }

    pub(super) fn loans(&mut self) -> &mut Vec<Loan> {
        &mut self.call.loans
    }

    pub(super) fn reads_mut(&mut self) -> &mut Reads {
        self.call.reads.get_or_insert_default()
    }

    pub(super) fn note_reply(&mut self) {
        self.call.replied_in = NonZero::new(self.ticket.serial);
    }

    pub fn cursors(&self) -> &Cursors {
        &self.call.cursors
    }

    #[inline(always)]
    pub(super) fn cursor(&self, op: &Op) -> &Cursor {
        self.call.cursors.get(op.index)
    }

    #[inline(always)]
    pub(super) fn cursor_mut(&mut self, op: u32) -> &mut Cursor {
        self.call.cursors.get_mut(op)
    }

    /// That of the message of `op`, if it has `size` bytes.
    #[inline(always)]
    pub(super) fn fingerprint_for(&self, op: &Op, size: usize) -> Fingerprint {
        if op.sizes_itself { self.call.print.with_size(size) } else { self.call.print }
    }

    /// That of a frame of the send `op` other than a piece.
    pub(super) fn header(&self, kind: Kind, op: &Op) -> Header {
        Header::new(
            kind,
            self.call.key,
            self.fingerprint_for(op, self.size(op)),
            op.source,
            op.ordinal,
        )
    }

    /// The recv whose message is likely to come next, unless the run has stopped. Messages tend to come
    /// in the order in which their recvs are written.
    #[inline(always)]
    pub(super) fn expected<'a>(&self, ops: &'a [Op]) -> Option<&'a Op> {
        ops.get(self.call.expected as usize)
    }

    /// The recv that a frame from `peer` is for.
    pub(super) fn recv_of<'a>(
        &self,
        ops: &'a [Op],
        peer: usize,
        header: &Header,
    ) -> Option<&'a Op> {
        let op = ops.get(self.program.recv(header.source(), header.ordinal())?)?;
        (op.peer as usize == peer).then_some(op)
    }

    /// See [`Cursors::lead`].
    #[inline(always)]
    pub(super) fn lead(&self, op: &Op) -> i32 {
        self.call.cursors.lead(op.index, op.chain)
    }

    /// Records that `op` has come to the byte `end` of `size`, and queues the ops that this lets on.
    /// If it has finished, the caller goes on with its chain.
    #[inline(always)]
    pub(super) fn advance(
        &mut self,
        op: &Op,
        [end, size]: [usize; 2],
        ready: &mut VecDeque<OpRef>,
    ) {
        if end < size {
            return self.stream_on(op, end, ready);
        }
        self.call.cursors.finish(op);
        for join in &op.joins {
            if self.call.cursors.count(join) || size as isize > join.wakes_above as isize {
                self.let_on(join.op, ready);
            }
        }
    }

    /// The same for a recv, and for the `reduce` that has taken its bytes if one has.
    #[inline(always)]
    pub(super) fn advance_recv(
        &mut self,
        op: &Op,
        reduce: Option<&Op>,
        bytes @ [end, size]: [usize; 2],
        ready: &mut VecDeque<OpRef>,
    ) {
        self.call.expected = op.next_recv;
        // The reduce is the recv's only successor, and needs no queueing.
        match reduce {
            None => return self.advance(op, bytes, ready),
            Some(_) if end < size => self.cursor_mut(op.index).done = end,
            Some(_) => self.call.cursors.finish(op),
        }
        self.advance(reduce.unwrap_or(op), bytes, ready);
    }

    /// The same for a recv whose bytes its fold has taken, which goes on by itself.
    pub(super) fn advance_unstored(&mut self, op: &Op, [end, size]: [usize; 2]) {
        if end < size {
            return self.cursor_mut(op.index).done = end;
        }
        self.call.cursors.finish(op);
        op.joins.iter().for_each(|join| _ = self.call.cursors.count(join));
    }

    /// Notes that a piece for `recv` waits for the op `fold`.
    pub(super) fn offer(&mut self, recv: &Op, fold: u32, ready: &mut VecDeque<OpRef>) {
        self.call.expected = recv.next_recv;
        self.let_on(fold, ready);
    }

    #[inline(never)]
    fn stream_on(&mut self, op: &Op, done: usize, ready: &mut VecDeque<OpRef>) {
        self.cursor_mut(op.index).done = done;
        let joins = op.joins.iter().filter(|it| it.wait == Wait::Stream).map(|it| it.op);
        let next = (op.next == Some(Wait::Stream)).then_some(op.index + 1);
        next.into_iter().chain(joins).for_each(|it| self.let_on(it, ready));
    }

    /// Queues `op` if it is free, or long enough to be worth starting early.
    #[inline(never)]
    pub(super) fn let_on(&mut self, op: u32, ready: &mut VecDeque<OpRef>) {
        let (op, cursor) = (&self.program.ops()[op as usize], self.call.cursors.get(op));
        let has_work = op.action != Action::Recv || !cursor.unexpected.is_empty();
        let is_worth_it =
            self.lead(op) == 0 || self.size(op) > PIECE_BYTES || op.action == Action::Fold;
        if has_work && !cursor.is_queued && is_worth_it {
            ready.push_back(self.refer_to(op));
            self.cursor_mut(op.index).is_queued = true;
        }
    }

    /// The longest pieces in which `size` bytes still pipeline through all ranks, in whole pages.
    pub(super) fn affordable_piece(&self, size: usize) -> usize {
        let ranks =
            if self.call.key.peer().is_some() { 2 } else { self.program.group().ranks().max(2) };
        (size / (2 * (ranks - 1))).next_multiple_of(4096)
    }

    /// At most `most` bytes from `done` on, ending with an element if any ends among them, since only
    /// such a piece can be reduced as it arrives.
    pub(super) fn whole_elements(&self, op: &Op, done: usize, most: usize) -> usize {
        let excess = (done + most) % self.element_bytes(op);
        if excess < most { most - excess } else { most }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if self.phase == Phase::Draining {
            // A device may be using it yet.
            std::mem::forget(std::mem::take(&mut self.call.cargo));
        }
    }
}
