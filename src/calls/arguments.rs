//! What a call takes beside its buffers, and what the engine owns while it runs.

use std::sync::Arc;

use rondel_progress::{CallKind, Cause, Context, Description, Invalid, Operands};

use crate::{Channel, Error};

/// What a call takes beside its buffers `B`.
///
/// # Safety
/// If `describe` has just accepted some buffers, what `locate` gives for them keeps the promise on
/// [`Operands`] for that description, while they and `self` stay where they are.
pub(crate) unsafe trait Arguments<B>: Send + Sync {
    fn kind(&self) -> CallKind;
    /// Or says what is wrong.
    fn describe(&self, buffers: &mut B, context: &Arc<Context>) -> Result<Description, Invalid>;
    fn locate(&self, buffers: &mut B) -> Operands;
}

/// The buffers come first, so that they can be taken out alone.
#[repr(C)]
pub(crate) struct Cargo<B, A>(pub B, pub A);

impl<B, A: Arguments<B>> Cargo<B, A> {
    #[inline(always)]
    pub fn locate(&mut self) -> Operands {
        self.1.locate(&mut self.0)
    }
}

/// Fails a call for what `describe` has said, here and on its other ranks.
#[cold]
pub(crate) fn refuse(channel: &Channel, kind: CallKind, cause: Invalid) -> Error {
    Error::of_call(channel.refuse(kind, Cause::Invalid(cause.to_owned())))
}
