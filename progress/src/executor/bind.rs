//! Binding a call: what follows from its plan, and what follows from its sizes.
//!
//! A finished call stays bound. The next one in its slot binds nothing if it has the same
//! description, and only the sizes if it has the same plan.

use std::sync::Arc;

use rondel_schedule::{Buffer, Plan, Region, SharedSize, Staged, Step, Wait};

use super::call::{Action, Call, Mark, NO_STEP, Task};
use super::leniency::{Leniency, Notices, may_fall_short};
use super::wire::{CallKey, Envelope, Kind};
use crate::binding::{Binder, misfit};
use crate::fingerprint::Fingerprint;
use crate::{Chosen, Description, Difference, Fault, Group, Mistake};

/// What a call is bound to.
pub struct Bound {
    /// The stream's [opening](super::Stream::opening).
    pub stream: u64,
    pub description: Description,
    pub plan: Arc<Plan>,
    pub group: Group,
}

impl Call {
    #[inline]
    pub fn bound(&self) -> &Bound {
        self.bound.as_ref().expect("a call that has started is bound")
    }

    #[inline(always)]
    pub fn is_bound_to(&self, stream: u64, description: &Description) -> bool {
        self.bound.as_ref().is_some_and(|b| b.stream == stream && b.description == *description)
    }

    /// Checks every step against the buffers, and works out its size and operands. If that fails,
    /// the call is left with no steps, and bound to nothing.
    pub fn bind(
        &mut self,
        stream: u64,
        group: &Group,
        description: &Description,
        Chosen { plan, algorithm }: Chosen,
        leniency: (&mut Leniency, &mut Notices),
    ) -> Result<(), Fault> {
        let shape = &plan.shape;
        let is_its_plan = (shape.collective, plan.placement)
            == (description.collective, description.placement)
            && (shape.root, shape.rank) == (description.root as usize, group.rank());
        let same_steps = self.bound.as_ref().is_some_and(|it| {
            it.stream == stream
                && Arc::ptr_eq(&it.plan, &plan)
                && it.description.staged == description.staged
        });
        let adopted = match (is_its_plan, same_steps) {
            (false, _) => Err(misfit("it was compiled for another")),
            (true, false) => self.adopt(&plan, group),
            (true, true) => Ok(()),
        };
        if let Err(fault) = adopted.and_then(|()| self.measure(&plan, description, leniency)) {
            self.bound = None;
            self.tasks.clear();
            return Err(fault);
        }
        let (key, print) = (CallKey::default(), Fingerprint::new(description, algorithm));
        self.head = Envelope::new(Kind::Piece, key, print, group.rank() as u32, 0);
        match &mut self.bound {
            Some(bound) if same_steps => bound.description.clone_from(description),
            bound => {
                *bound = Some(Bound {
                    stream,
                    description: description.clone(),
                    plan,
                    group: group.clone(),
                })
            }
        }
        Ok(())
    }

    /// Makes a task of each step, but for its size and operands.
    fn adopt(&mut self, plan: &Plan, group: &Group) -> Result<(), Fault> {
        self.tasks.clear();
        self.tasks.reserve_exact(plan.steps.len());
        for step in 0..plan.steps.len() {
            self.tasks.push(task_of(plan, step, group)?);
        }
        (self.first_root, self.first_recv) = (NO_STEP, NO_STEP);
        for (step, task) in self.tasks.iter_mut().enumerate().rev() {
            if task.action == Action::Recv {
                task.next = std::mem::replace(&mut self.first_recv, step as u32);
            } else if task.predecessors == 0 {
                task.next = std::mem::replace(&mut self.first_root, step as u32);
            }
        }
        self.sizes_each_message = plan.shape.collective.shared_size() == SharedSize::Nothing;
        self.stream_flip = group.stream_flip();
        Ok(())
    }

    /// Makes the recv `step` end after `bytes`, in this call only.
    pub fn shorten(&mut self, step: usize, bytes: usize) {
        self.tasks[step].size = bytes;
        // No description has this size, so the next call in the slot measures its steps again.
        self.bound.as_mut().expect("it is running").description.shared_bytes = usize::MAX;
    }

    fn measure(
        &mut self,
        plan: &Plan,
        description: &Description,
        (leniency, notices): (&mut Leniency, &mut Notices),
    ) -> Result<(), Fault> {
        let mut binder = Binder::new(&mut self.binding, plan, description)?;
        for (index, (task, step)) in self.tasks.iter_mut().zip(&plan.steps).enumerate() {
            let (first, others) = match &step.step {
                Step::Send { from, .. } => (from, [None, None]),
                Step::Recv { to, .. } => (to, [None, None]),
                Step::Copy { to, from } => (to, [Some(from), None]),
                Step::Reduce { to, left, right } => (to, [Some(left), Some(right)]),
            };
            (task.operands[0], task.size) = binder.bind(first, task.action != Action::Send)?;
            for (operand, region) in task.operands[1..].iter_mut().zip(others) {
                let Some(region) = region else { break };
                let size;
                (*operand, size) = binder.bind(region, false)?;
                if size != task.size {
                    task.size = shorten_copy(plan, index, [task.size, size], leniency, notices)?;
                }
            }
            if task.action == Action::Reduce && !task.size.is_multiple_of(description.element_bytes)
            {
                return Err(misfit("a reduce splits an element"));
            }
            if description.staged != Staged::NONE {
                task.action = staged_action(task, &step.step, description.staged)?;
            }
        }
        Ok(())
    }
}

/// The size of a step whose regions have unequal `sizes`, if that can be tolerated.
#[cold]
fn shorten_copy(
    plan: &Plan,
    step: usize,
    sizes @ [room, sent]: [usize; 2],
    leniency: &mut Leniency,
    notices: &mut Notices,
) -> Result<usize, Fault> {
    if !leniency.is_on() || !may_fall_short(plan, step) {
        return Err(misfit("the regions of a step differ in size"));
    }
    let (collective, rank) = (plan.shape.collective, plan.shape.rank);
    let sender = if collective.has_root() { plan.shape.root } else { rank };
    if sent > room {
        let ends = [(rank, format!("room for {room} bytes")), (sender, format!("{sent} to send"))];
        return Err(Fault::disagreement("size", ends));
    }
    let (ranks, difference) = ([rank, sender], Difference::Sizes(sizes));
    leniency.tolerate(Mistake { collective, ranks, difference }, notices);
    Ok(sent)
}

/// Only a copy between a device and scratch may name a byte of the device's.
#[cold]
fn staged_action(task: &Task, step: &Step, staged: Staged) -> Result<Action, Fault> {
    let is_on_device = |region: Region| task.size > 0 && staged.has(region.buffer);
    let is_scratch = |region: Region| matches!(region.buffer, Buffer::Scratch(_));
    match *step {
        Step::Copy { to, from } if is_on_device(from) && is_scratch(to) => Ok(Action::Download),
        Step::Copy { to, from } if is_on_device(to) && is_scratch(from) => Ok(Action::Upload),
        _ if step.reads().chain(step.writes()).any(is_on_device) => {
            Err(misfit("a step would touch a device's memory"))
        }
        Step::Copy { .. } => Ok(Action::Copy),
        _ => Ok(task.action),
    }
}

fn task_of(plan: &Plan, index: usize, group: &Group) -> Result<Task, Fault> {
    let (step, ordinal) = (&plan.steps[index].step, plan.steps[index].ordinal);
    let (action, source) = match *step {
        Step::Send { .. } => (Action::Send, group.rank()),
        Step::Recv { peer, .. } => (Action::Recv, peer),
        Step::Copy { .. } => (Action::Copy, 0),
        Step::Reduce { .. } => (Action::Reduce, 0),
    };
    let peer = step.peer().map_or(Some(0), |peer| group.member(peer));
    let peer = peer.ok_or_else(|| misfit("a step names a rank outside the communicator"))?;
    let whole = Envelope::new(
        Kind::Piece,
        CallKey::default(),
        Fingerprint::default(),
        source as u32,
        ordinal,
    );
    let (fused_with, is_left_operand) = fusion(plan, index).unwrap_or((NO_STEP, false));
    let predecessors = plan.predecessors(index);
    Ok(Task {
        mark: Mark::default(),
        size: 0,
        route: whole.with_flags(true, false).route(),
        operands: Default::default(),
        peer: peer as u32,
        fused_with,
        next: NO_STEP,
        predecessors: predecessors.len() as u32,
        whole_predecessors: predecessors.iter().filter(|edge| edge.wait == Wait::Whole).count()
            as u32,
        action,
        is_left_operand,
        has_successors: !plan.successors(index).is_empty(),
    })
}

/// The reduce that `recv` is fused with and whether it is its left operand, if the pair is as the
/// executor relies on: one region, hence one size, and no other successor.
fn fusion(plan: &Plan, recv: usize) -> Option<(u32, bool)> {
    let reduce = plan.steps[recv].fused_with?;
    match (&plan.steps[recv].step, plan.successors(recv), &plan.steps.get(reduce as usize)?.step) {
        (Step::Recv { to, .. }, [edge], Step::Reduce { left, right, .. })
            if edge.step == reduce && (to == left || to == right) =>
        {
            Some((reduce, to == left))
        }
        _ => None,
    }
}
