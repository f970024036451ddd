//! Describing the collectives of an inter-communicator.

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rondel_progress::{CallKind, Context, Description, Invalid, Operands};
use rondel_schedule::{Collective, Shape};

use crate::calls::arguments::Arguments;
use crate::calls::describe::{describe, describe_reduction};
use crate::calls::payload::Transfer;
use crate::operators::sealed::State;
use crate::{Buffers, Operator, PayloadMut};

/// The root of a call on an [`InterComm`](crate::InterComm), by its group and its number there.
///
/// The root exchanges data with the other group only. The other ranks of its own group make the call too,
/// but their buffers are ignored. They need not know the root, and may name any rank but themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// A rank of this rank's group. In MPI, that rank passes `MPI_ROOT`, and the others `MPI_PROC_NULL`.
    Local(usize),
    /// A rank of the other group.
    Remote(usize),
}

/// A collective, and its root if it has one.
#[derive(Clone, Copy)]
pub(super) struct Moving(pub Collective, pub Option<Root>);

impl Moving {
    /// Describes the call by its shape, unless this rank only stands by.
    fn describe_by(
        self,
        context: &Context,
        describe: impl FnOnce(&Shape) -> Result<Description, Invalid>,
    ) -> Result<Description, Invalid> {
        match self.shape(context)? {
            Some(shape) => describe(&shape),
            None => Ok(Description::standing_by(self.0)),
        }
    }

    fn shape(self, context: &Context) -> Result<Option<Shape>, Invalid> {
        let groups = context.inter().expect("its context has two groups");
        let (name, group, number) = match self.1 {
            None => return Ok(Some(context.full_shape(self.0, 0))),
            Some(Root::Local(number)) => ("local", groups.local(), number),
            Some(Root::Remote(number)) => ("remote", groups.remote(), number),
        };
        let root = group.clone().nth(number).ok_or_else(|| {
            format!("there is no root {number} among the {} ranks of the {name} group", group.len())
        })?;
        Ok((!groups.stands_by(root)).then(|| context.full_shape(self.0, root)))
    }
}

// SAFETY: `describe` has viewed each buffer that the rank uses, as it is used.
unsafe impl<B: Buffers> Arguments<B> for Moving {
    fn kind(&self) -> CallKind {
        CallKind::Collective(self.0)
    }

    fn describe(&self, buffers: &mut B, context: &Arc<Context>) -> Result<Description, Invalid> {
        self.describe_by(context, |shape| describe(shape, buffers, None))
    }

    fn locate(&self, buffers: &mut B) -> Operands {
        let [input, output] = buffers.memory();
        Operands { input, output, ..Operands::default() }
    }
}

/// A collective that reduces, its operator, and what that keeps for the call.
pub(super) struct Reducing<O, S>(Moving, O, UnsafeCell<S>);

impl<O, S: Default> Reducing<O, S> {
    pub fn new(collective: Collective, root: Option<Root>, operator: O) -> Self {
        Self(Moving(collective, root), operator, UnsafeCell::default())
    }
}

// SAFETY: arguments go with one set of buffers, which `describe` and `locate` borrow mutably. So those
// two never run at once, nor while the call is in flight.
unsafe impl<O: Sync, S: Send> Sync for Reducing<O, S> {}

// SAFETY: as for `Moving`, and the operator is on elements of the size that is described. Its state
// changes the description and the operands alike, and on a rank that stands by, neither.
unsafe impl<B: Buffers, O: Operator<B::Element>> Arguments<B> for Reducing<O, O::State> {
    fn kind(&self) -> CallKind {
        CallKind::Collective(self.0.0)
    }

    fn describe(&self, buffers: &mut B, context: &Arc<Context>) -> Result<Description, Invalid> {
        self.0.describe_by(context, |shape| {
            let description = describe_reduction(shape, buffers, &self.1);
            // SAFETY: see `Sync`, and these are the buffers that it describes.
            unsafe { (*self.2.get()).begin(shape, description, || buffers.memory()) }
        })
    }

    fn locate(&self, buffers: &mut B) -> Operands {
        let operands = Operands { operator: self.1.code(), ..self.0.locate(buffers) };
        // SAFETY: see `Sync`.
        unsafe { (*self.2.get()).locate(operands) }
    }
}

/// A broadcast, and whether this rank has described its payload for it.
pub(super) struct Broadcasting(Moving, AtomicBool);

impl Broadcasting {
    pub fn new(root: Root) -> Self {
        Self(Moving(Collective::Bcast, Some(root)), AtomicBool::new(false))
    }
}

// SAFETY: the promise of a payload, which is located just where it is described.
unsafe impl<B: PayloadMut> Arguments<B> for Broadcasting {
    fn kind(&self) -> CallKind {
        CallKind::Collective(Collective::Bcast)
    }

    fn describe(&self, buffer: &mut B, context: &Arc<Context>) -> Result<Description, Invalid> {
        self.0.describe_by(context, |shape| {
            self.1.store(true, Relaxed);
            buffer.describe(context, Transfer::of_bcast(shape))
        })
    }

    fn locate(&self, buffer: &mut B) -> Operands {
        if self.1.load(Relaxed) { buffer.locate() } else { Operands::default() }
    }
}
