//! Reducing encoded values with a user's closure.
//!
//! They are combined up a binomial tree to rank 0, which keeps them in rank order. Rank 0 then sends the
//! result to the root, or broadcasts it. A rank holds one value of its own and one of a peer at a time.
//!
//! ```text
//! 6 ranks    0 ← 1    2 ← 3    4 ← 5
//!            0 ← 2
//!            0 ← 4
//! ```

use rondel_progress::sizing::{Dense, Route, Span, Stages, Step};
use rondel_progress::{Cause, Compound, Context};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::call::{Call, End};
use super::encoding::{ENCODED, decode, encode, step};
use crate::{Comm, doublings};

/// One transfer of a rank's value.
#[derive(Clone, Copy)]
struct Leg {
    route: Route,
    /// The number of its first stage.
    stage: u8,
    /// Whether what it brings is combined with the rank's value. If not, it replaces that.
    combines: bool,
}

/// Those of `rank`, in order.
fn legs(rank: usize, ranks: usize, root: Option<usize>) -> Vec<Leg> {
    let (mut legs, last) = (Vec::new(), 2 * doublings(ranks).count() as u8);
    let to = |peer| Route::Hop { to: Some(peer), from: None };
    let from = |peer| Route::Hop { to: None, from: Some(peer) };
    for (distance, stage) in doublings(ranks).zip((0..last).step_by(2)) {
        if rank & distance != 0 {
            legs.push(Leg { route: to(rank - distance), stage, combines: false });
            break;
        } else if rank + distance < ranks {
            legs.push(Leg { route: from(rank + distance), stage, combines: true });
        }
    }
    let route = match root {
        None => Some(Route::Bcast(0)),
        Some(0) => None,
        Some(root) if rank == 0 => Some(to(root)),
        Some(root) => (rank == root).then(|| from(0)),
    };
    legs.extend(route.map(|route| Leg { route, stage: last, combines: false }));
    legs
}

pub(super) struct Reduction<V, F> {
    compound: Compound,
    root: Option<usize>,
    combine: F,
    legs: std::vec::IntoIter<Leg>,
    current: Option<(Leg, Dense<u8>)>,
    /// The rank's value so far. If there is none, it is `encoded`, with the rank that did so.
    value: Option<V>,
    encoded: (Vec<u8>, usize),
}

impl<V: Serialize + DeserializeOwned, F: FnMut(V, V) -> V> Reduction<V, F> {
    fn take_value(&mut self) -> Result<V, Cause> {
        let (bytes, source) = std::mem::take(&mut self.encoded);
        self.value.take().map_or_else(|| decode(&bytes, source), Ok)
    }

    fn set_off(&mut self, leg: Leg, context: &Context) -> Result<(), Cause> {
        let sends = leg.route.counts(context)[0] > 0;
        if let Some(value) = self.value.take_if(|_| sends) {
            self.encoded = (encode(&value)?, context.group().rank());
        }
        let sent = sends.then(|| Span::of(&mut self.encoded.0)).into_iter().collect();
        // SAFETY: they are bytes, which are left alone until the leg is over.
        let transfer = unsafe { Dense::new(leg.route, ENCODED, sent) };
        self.current =
            Some((leg, transfer.within(self.compound, self.root.unwrap_or(0), leg.stage)));
        Ok(())
    }

    /// Takes in what the leg that is over has brought from another rank.
    fn arrive(&mut self, rank: usize) -> Result<(), Cause> {
        let Some((leg, mut transfer)) = self.current.take() else { return Ok(()) };
        match transfer.take_from_others(rank).next() {
            Some((source, bytes)) if leg.combines => {
                let (left, right) = (self.take_value()?, decode(&bytes, source)?);
                self.value = Some(step("combine", || (self.combine)(left, right))?);
            }
            Some((source, bytes)) => self.encoded = (bytes, source),
            None => {}
        }
        Ok(())
    }
}

// SAFETY: it passes on the steps of its current leg.
unsafe impl<V, F> Stages for Reduction<V, F>
where
    V: Serialize + DeserializeOwned + Send,
    F: FnMut(V, V) -> V + Send,
{
    unsafe fn next(&mut self, context: &Context) -> Result<Option<Step>, Cause> {
        let rank = context.group().rank();
        loop {
            if let Some((_, transfer)) = &mut self.current
                // SAFETY: the caller's promise, or it is new.
                && let Some(step) = unsafe { transfer.next(context) }?
            {
                return Ok(Some(step));
            }
            self.arrive(rank)?;
            let Some(leg) = self.legs.next() else { break };
            self.set_off(leg, context)?;
        }
        // In an allreduce rank 0 has encoded its result, and so gets just what the others do.
        if self.root.is_none_or(|root| root == rank) {
            self.value = Some(self.take_value()?);
        }
        Ok(None)
    }
}

/// The closure gets a decoded copy of `value`, so that a call that fails can give that back.
pub(super) fn reduction<V, F>(
    comm: &Comm,
    value: V,
    combine: F,
    root: Option<usize>,
) -> Call<Reduction<V, F>, impl End<Reduction<V, F>, Option<V>> + use<V, F>>
where
    V: Serialize + DeserializeOwned + Send,
{
    let (rank, ranks) = (comm.rank(), comm.ranks());
    let compound = root.map_or(Compound::Allreduce, |_| Compound::Reduce);
    let encoded = match root.filter(|&root| root >= ranks) {
        Some(root) => Err(Cause::Invalid(format!("there is no root {root} among {ranks} ranks"))),
        None => encode(&value),
    };
    let stages = encoded.map(|bytes| {
        let (legs, encoded) = (legs(rank, ranks, root).into_iter(), (bytes, rank));
        Reduction { compound, root, combine, legs, current: None, value: None, encoded }
    });
    let end =
        |stages: Option<&mut Reduction<V, F>>| stages.map_or(Some(value), |it| it.value.take());
    Call { compound, stages, end }
}
