//! Scopes, in which nonblocking calls may borrow.
//!
//! A scope keeps a ticket for each of its calls and collects those that are left before it ends, by
//! return or by panic. So no call outlives what it borrows, whatever becomes of its request.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, PoisonError};

use rondel_progress::Ticket;
use smallvec::SmallVec;

use super::arguments::Arguments;
use super::launch;
use crate::{Comm, Error, Request, Result};

/// Starts calls that borrow; see [`Comm::scope`].
#[derive(Debug)]
pub struct Scope<'scope, 'env: 'scope> {
    pub(crate) comm: &'env Comm,
    tickets: Mutex<SmallVec<[Ticket; 16]>>,
    /// Invariant in both lifetimes, as `std::thread::Scope` is and for the same reason.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// Marks a [`Request`] that cannot leave its [`Scope`].
#[derive(Debug)]
pub struct Scoped<'scope>(PhantomData<&'scope ()>);

impl Comm {
    /// Runs `body`, in which nonblocking calls may borrow, then waits for those it did not wait for.
    ///
    /// The error is the body's, or else that of the first of those calls to have failed. For an error
    /// type of your own, use [`try_scope`](Self::try_scope).
    ///
    /// ```
    /// # let comm = rondel::init()?;
    /// let mut gradient = vec![1.0_f32; 1000];
    /// let (ready, rest) = gradient.split_at_mut(500);
    /// comm.scope(|s| s.iallreduce(ready, rondel::Sum).map(|_| rest.fill(2.0)))?;
    /// # Ok::<_, rondel::Error>(())
    /// ```
    ///
    /// The buffers stay borrowed until then:
    ///
    /// ```compile_fail,E0499
    /// # let comm = rondel::init()?;
    /// let mut values = vec![1; 8];
    /// comm.scope(|s| {
    ///     std::mem::forget(s.iallreduce(&mut values, rondel::Sum)?);
    ///     values.clear();
    ///     Ok(())
    /// })?;
    /// # Ok::<_, rondel::Error>(())
    /// ```
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        self.try_scope(body)
    }

    /// Like [`scope`](Self::scope), for a body with an error type of its own, which it has to name.
    ///
    /// The error of a `wait` holds the borrowed buffers, so turn it into an [`Error`] before `?` does.
    ///
    /// ```
    /// # let comm = rondel::init()?;
    /// let mut count = 1;
    /// let limit = comm.try_scope(|s| -> Result<usize, Box<dyn std::error::Error>> {
    ///     let request = s.iallreduce(&mut count, rondel::Sum)?;
    ///     let limit = "64".parse()?;
    ///     request.wait().map_err(rondel::Error::from)?;
    ///     Ok(limit)
    /// })?;
    /// assert!(count <= limit);
    /// # Ok::<_, Box<dyn std::error::Error>>(())
    /// ```
    pub fn try_scope<'env, R, E: From<Error>>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R, E>,
    ) -> Result<R, E> {
        let scope = Scope { comm: self, tickets: Mutex::default(), lifetimes: PhantomData };
        let mut result = catch_unwind(AssertUnwindSafe(|| body(&scope)));
        // Dropping an operator or converting an error runs users' code, which may panic or even
        // start another call.
        while let Some(tickets) = scope.take_tickets() {
            for ticket in tickets {
                let discard = || self.channel.engine().discard(ticket).map_err(Error::of_call);
                let outcome = catch_unwind(AssertUnwindSafe(|| discard().map_err(E::from)));
                let mut latest = match outcome {
                    Ok(Ok(())) => continue,
                    Ok(Err(error)) => Ok(Err(error)),
                    Err(panic) => Err(panic),
                };
                // The first panic outranks the first error, which outranks the body's value.
                if let (Ok(Ok(_)), _) | (Ok(_), Err(_)) = (&result, &latest) {
                    std::mem::swap(&mut result, &mut latest);
                }
                std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(latest))));
            }
        }
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl<'scope> Scope<'scope, '_> {
    fn take_tickets(&self) -> Option<SmallVec<[Ticket; 16]>> {
        let mut tickets = self.tickets.lock().unwrap_or_else(PoisonError::into_inner);
        Some(std::mem::take(&mut *tickets)).filter(|tickets| !tickets.is_empty())
    }

    pub(crate) fn start<B: Send + 'scope>(
        &'scope self,
        buffers: B,
        arguments: impl Arguments<B> + 'scope,
    ) -> Result<Request<B, Scoped<'scope>>> {
        // SAFETY: the ticket goes on the list before anything can panic.
        let request = unsafe { launch::start(&self.comm.channel, buffers, arguments, true) }?;
        let mut tickets = self.tickets.lock().unwrap_or_else(PoisonError::into_inner);
        tickets.push(request.ticket());
        if tickets.len() == tickets.capacity() {
            let _ =
                self.comm.channel.engine().with(|it| tickets.retain(|ticket| it.holds(*ticket)));
            let kept = tickets.len();
            tickets.reserve(kept);
        }
        Ok(request)
    }
}
