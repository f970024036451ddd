//! Going on after a harmless [`Mistake`]. Nothing here runs until ranks have been found to differ.

use std::mem::{Discriminant, discriminant};

use rondel_schedule::{Buffer, Plan, SharedSize, Step};
use rondel_transport::Transport;
use smallvec::SmallVec;

use super::call::{Call, Flow};
use super::wire::Message;
use super::{Executor, Notice, Workshop};
use crate::fingerprint::Fingerprint;
use crate::{Difference, Fault, Mistake, Warn};

pub type Notices = SmallVec<[Notice; 2]>;

/// Whether mistakes are tolerated. By default they are not.
#[derive(Default)]
pub struct Leniency {
    warn: Option<Warn>,
    reported: Vec<Discriminant<Difference>>,
}

impl Leniency {
    pub fn is_on(&self) -> bool {
        self.warn.is_some()
    }

    /// Has the first mistake of each kind reported.
    pub fn tolerate(&mut self, mistake: Mistake, notices: &mut Notices) {
        let kind = discriminant(&mistake.difference);
        if let Some(warn) = self.warn.filter(|_| !self.reported.contains(&kind)) {
            self.reported.push(kind);
            notices.push(Notice::Mistake(warn, Box::new(mistake)));
        }
    }
}

/// Whether `step` may get fewer bytes than it has room for. It must fill one block of the output,
/// so that none lands in the wrong block, and no step may follow it and read the rest.
pub fn may_fall_short(plan: &Plan, step: usize) -> bool {
    let (Step::Recv { to, .. } | Step::Copy { to, .. }) = &plan.steps[step].step else {
        return false;
    };
    plan.shape.collective.shared_size() == SharedSize::Nothing
        && (to.buffer, to.len()) == (Buffer::Output, 1)
        && plan.successors(step).is_empty()
}

impl<T: Transport> Executor<T> {
    /// From now on a harmless [`Mistake`] does not fail its call, and `warn` gets the first of each
    /// kind. Where a block has room for more than is sent, the rest of it is left as it was.
    pub fn tolerate_mistakes(&mut self, warn: Warn) {
        self.workshop.leniency.warn = Some(warn);
    }
}

impl<T: Transport> Workshop<T> {
    /// Judges a frame for the recv `step` whose fingerprint is not `ours`.
    #[cold]
    pub fn reconcile(
        &mut self,
        call: &mut Call,
        step: Option<usize>,
        mut ours: Fingerprint,
        message: &Message<'_>,
        notices: &mut Notices,
    ) -> Result<(), Fault> {
        let (rank, peer) = (call.head.source() as usize, message.envelope.source());
        let (mut theirs, collective) = (message.envelope.fingerprint(), ours.collective());
        let (mut sizes, mut types) = (None, None);
        if self.leniency.is_on() {
            let sent = theirs.bytes as usize;
            if let Some(step) = step.filter(|&step| has_room_to_spare(call, step, sent)) {
                (sizes, ours.bytes) = (Some([call.tasks[step].size, sent]), theirs.bytes);
            }
            (theirs, types) = theirs.with_harmless_type_of(ours);
        }
        if let Some(fault) = ours.disagreement(theirs, rank, peer, self.namer) {
            return Err(fault);
        }
        if let Some((step, [_, sent])) = step.zip(sizes) {
            call.shorten(step, sent);
        }
        let types = types.filter(|_| ours.bytes > 0).map(Difference::Types);
        for difference in sizes.map(Difference::Sizes).into_iter().chain(types) {
            let ranks = [rank, peer as usize];
            self.leniency.tolerate(Mistake { collective, ranks, difference }, notices);
        }
        Ok(())
    }
}

/// Whether the recv `step` has yet to begin, and can take a message of only `sent` bytes.
fn has_room_to_spare(call: &Call, step: usize, sent: usize) -> bool {
    let task = &call.tasks[step];
    sent < task.size
        && (task.mark.done, task.mark.flow) == (0, Flow::Open)
        && task.mark.early.is_empty()
        && may_fall_short(&call.bound().plan, step)
}
