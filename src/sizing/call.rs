//! The two forms of a self-sizing call: blocking and nonblocking.

use rondel_progress::sizing::{Chain, Stages};
use rondel_progress::{CallError, Cause, Compound, Outcome, Ticket};

use crate::{Channel, Engine, Error, Failed, Request};

/// A call that has yet to be made.
pub(super) struct Call<S, E> {
    pub compound: Compound,
    /// Or why the call is refused.
    pub stages: Result<S, Cause>,
    /// Owns the input, which the stages may borrow. It makes the result of them, and if the call has
    /// failed and it gets none, gives the input back.
    pub end: E,
}

/// What a call's `end` is.
pub(super) trait End<S, R>: FnOnce(Option<&mut S>) -> R + Send {}

impl<S, R, E: FnOnce(Option<&mut S>) -> R + Send> End<S, R> for E {}

fn failed<S, R>(error: Box<CallError>, end: impl End<S, R>) -> Failed<R> {
    Failed { error: Error::of_call(error), buffers: end(None) }
}

impl<S: Stages, E> Call<S, E> {
    /// The same with its result, or what it gives back, changed.
    pub fn map<R, M>(self, change: impl FnOnce(R) -> M + Send) -> Call<S, impl End<S, M>>
    where
        E: End<S, R>,
    {
        let Self { compound, stages, end } = self;
        Call { compound, stages, end: |stages: Option<&mut S>| change(end(stages)) }
    }

    pub fn run<R>(self, channel: &Channel) -> Result<R, Failed<R>>
    where
        E: End<S, R>,
    {
        let Self { compound, stages, end } = self;
        let ran = Chain::new(channel, (compound, None), stages).and_then(|(mut chain, first)| {
            // SAFETY: the chain and its input stay in this frame until the call has ended.
            unsafe { channel.engine().run(&channel.prepare(&first)?, chain.locate()) }?;
            Ok(chain)
        });
        match ran {
            Ok(mut chain) => Ok(end(Some(chain.stages()))),
            Err(error) => Err(failed(error, end)),
        }
    }

    pub fn start<R>(self, channel: &Channel) -> Result<Request<R>, Failed<R>>
    where
        S: 'static,
        E: End<S, R> + 'static,
    {
        let Self { compound, stages, end } = self;
        let (chain, first) = match Chain::new(channel, (compound, None), stages) {
            Ok(made) => made,
            Err(error) => return Err(failed(error, end)),
        };
        let (engine, start) = match channel.prepare(&first) {
            Ok(start) => (channel.engine().clone(), start),
            Err(error) => return Err(failed(error, end)),
        };
        // SAFETY: the engine owns the chain and its input, and they borrow nothing.
        match unsafe { engine.start(&start, (chain, end), |cargo| cargo.0.locate()) } {
            Ok(ticket) => {
                // SAFETY: `finish` names that cargo.
                Ok(unsafe { Request::new(engine, ticket, Some(finish::<S, E, R>), false) })
            }
            Err((error, (_, end))) => Err(failed(error, end)),
        }
    }
}

/// # Safety
/// The call was started on `engine` with a `(Chain<S>, E)`.
unsafe fn finish<S: Stages, E: End<S, R>, R>(engine: &Engine, ticket: Ticket) -> (R, Outcome) {
    // SAFETY: the caller's promise.
    let ((mut chain, end), outcome) = unsafe { engine.wait::<(Chain<S>, E)>(ticket) };
    let result = end(outcome.is_ok().then(|| chain.stages()));
    if engine.is_inherited() {
        // A thread of the parent may have been changing it when this process was forked.
        std::mem::forget(chain);
    }
    (result, outcome)
}

/// Defines both forms of each call. `$call` makes its [`Call`], and `$owned` are the generic parameters
/// that a request must own.
macro_rules! forms {
    ($(
        $(#[$doc:meta])*
        $blocking:ident, $nonblocking:ident <$($owned:ident: [$($bound:tt)*]),*>
        ($comm:ident, $($parameter:ident: $type:ty),*) -> $result:ty => $call:expr;
    )*) => {
        impl crate::Comm {$(
            $(#[$doc])*
            pub fn $blocking<$($owned: $($bound)*),*>(
                &self, $($parameter: $type),*
            ) -> Result<$result, crate::Failed<$result>> {
                let $comm = self;
                $call.run(&self.channel)
            }

            #[doc = concat!("Starts [`", stringify!($blocking), "`](Self::", stringify!($blocking), ").")]
            pub fn $nonblocking<$($owned: 'static + $($bound)*),*>(
                &self, $($parameter: $type),*
            ) -> Result<crate::Request<$result>, crate::Failed<$result>> {
                let $comm = self;
                $call.start(&self.channel)
            }
        )*}
    };
}

pub(super) use forms;
