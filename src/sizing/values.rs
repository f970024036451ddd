//! Self-sizing calls on any values that serde can encode.
//!
//! A value is encoded as its call starts, and decoded in the background. One that a rank has for itself is
//! only moved.

use rondel_progress::sizing::{Dense, Route, Span, Sparse, Stages, Step};
use rondel_progress::{Cause, Compound, Context};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::call::{Call, End, forms};
use super::encoding::{ENCODED, decode, encode};
use super::reduction::reduction;
use super::vectors::with_own;
use crate::Comm;

/// Stages that move encoded values, and then decode them.
struct Decoding<S, V> {
    stages: S,
    /// What the stages send.
    encoded: Vec<Vec<u8>>,
    /// With their senders.
    decoded: Vec<(usize, V)>,
}

/// Stages that bring encoded values.
trait Source: Stages {
    /// Those of the other ranks, with their senders.
    fn take(&mut self, rank: usize) -> impl Iterator<Item = (usize, Vec<u8>)>;
}

impl Source for Dense<u8> {
    fn take(&mut self, rank: usize) -> impl Iterator<Item = (usize, Vec<u8>)> {
        self.take_from_others(rank)
    }
}

impl Source for Sparse<u8> {
    fn take(&mut self, _: usize) -> impl Iterator<Item = (usize, Vec<u8>)> {
        self.take_received()
    }
}

// SAFETY: it passes on the steps of its stages, and keeps what those send until they are over.
unsafe impl<S: Source, V: DeserializeOwned + Send> Stages for Decoding<S, V> {
    unsafe fn next(&mut self, context: &Context) -> Result<Option<Step>, Cause> {
        // SAFETY: the caller's promise.
        let step = unsafe { self.stages.next(context) }?;
        if step.is_none() {
            self.encoded.clear();
            for (source, bytes) in self.stages.take(context.group().rank()) {
                self.decoded.push((source, decode(&bytes, source)?));
            }
        }
        Ok(step)
    }
}

impl<S, V: Serialize> Decoding<S, V> {
    /// Encodes the values that are sent, and has `stages` made for them. `None` is an empty vector.
    fn new<'a>(
        values: impl Iterator<Item = Option<&'a V>>,
        stages: impl FnOnce(&mut dyn Iterator<Item = Span<u8>>) -> S,
    ) -> Result<Self, Cause>
    where
        V: 'a,
    {
        let encoded = values.map(|value| value.map_or(Ok(Vec::new()), encode));
        let mut encoded = encoded.collect::<Result<Vec<_>, _>>()?;
        Ok(Self { stages: stages(&mut encoded.iter_mut().map(Span::of)), encoded, decoded: vec![] })
    }
}

type Densely<V> = Decoding<Dense<u8>, V>;
type Sparsely<V> = Decoding<Sparse<u8>, V>;

/// A call that takes this rank's `values` along `route`. If it sends none, it only keeps them.
fn dense<V: Serialize + DeserializeOwned + Send>(
    comm: &Comm,
    route: Route,
    mut values: Vec<V>,
) -> Call<Densely<V>, impl End<Densely<V>, Vec<V>> + use<V>> {
    let (own, sends) = (route.own(comm.rank()), route.counts(comm.context())[0] > 0);
    let kept = route.kept(comm.rank());
    let sent = values.iter().enumerate().filter(|_| sends);
    let sent = sent.map(|(place, value)| (Some(place) != kept).then_some(value));
    // SAFETY: they are bytes, which the stages keep.
    let stages = Decoding::new(sent, |sent| unsafe { Dense::new(route, ENCODED, sent.collect()) });
    let end = move |stages: Option<&mut Densely<V>>| {
        let Some(stages) = stages else { return values };
        let mut received: Vec<_> = stages.decoded.drain(..).map(|it| it.1).collect();
        own.into_iter().for_each(|[from, to]| received.insert(to, values.swap_remove(from)));
        received
    };
    Call { compound: route.compound(), stages, end }
}

fn sparse<V: Serialize + DeserializeOwned + Send>(
    comm: &Comm,
    values: Vec<(usize, V)>,
) -> Call<Sparsely<V>, impl End<Sparsely<V>, Vec<(usize, V)>> + use<V>> {
    let rank = comm.rank();
    let sent = values.iter().map(|(to, value)| (*to != rank).then_some(value));
    let stages = Decoding::new(sent, |sent| {
        // SAFETY: as above.
        unsafe { Sparse::new(ENCODED, values.iter().map(|it| it.0).zip(sent).collect()) }
    });
    let end = move |stages: Option<&mut Sparsely<V>>| match stages {
        Some(stages) => with_own(std::mem::take(&mut stages.decoded), values, rank),
        None => values,
    };
    Call { compound: Compound::SparseExchange, stages, end }
}

fn only<V>(mut values: Vec<V>) -> V {
    values.pop().expect("a broadcast takes one value and gives one")
}

forms! {
    /// Sends `values[r]` to rank `r`, and returns what each rank has sent here. An error has the values as
    /// they were.
    exchange_values, iexchange_values <V: [Serialize + DeserializeOwned + Send]>
    (comm, values: Vec<V>) -> Vec<V> => dense(comm, Route::Exchange, values);

    /// Like [`sparse_exchange`](Self::sparse_exchange), with a value for each part.
    sparse_exchange_values, isparse_exchange_values <V: [Serialize + DeserializeOwned + Send]>
    (comm, values: Vec<(usize, V)>) -> Vec<(usize, V)> => sparse(comm, values);

    /// Gives every rank the values of all ranks. An error has only this rank's.
    allgather_values, iallgather_values <V: [Serialize + DeserializeOwned + Send]>
    (comm, value: V) -> Vec<V> => dense(comm, Route::Allgather, vec![value]);

    /// Gives `root` the values of all ranks. The other ranks get none. An error has only this rank's.
    gather_values, igather_values <V: [Serialize + DeserializeOwned + Send]>
    (comm, value: V, root: usize) -> Vec<V> => dense(comm, Route::Gather(root), vec![value]);

    /// Gives every rank the value of `root`. Those of the others are ignored. An error has this rank's.
    bcast_value, ibcast_value <V: [Serialize + DeserializeOwned + Send]>
    (comm, value: V, root: usize) -> V => dense(comm, Route::Bcast(root), vec![value]).map(only);

    /// Gives every rank the values of all ranks, combined. All get the same result.
    ///
    /// The first argument of `combine` stands for lower ranks than the second. It must be associative, and
    /// need not commute. It may run on any thread of its rank, and must not call rondel. An error has this
    /// rank's value as it was.
    ///
    /// ```
    /// # rondel::spawn(3, |comm| {
    /// let all = comm.allreduce_value(comm.rank().to_string(), |left, right| left + &right);
    /// assert_eq!(all.unwrap(), "012");
    /// # })?;
    /// # Ok::<_, rondel::Error>(())
    /// ```
    allreduce_value, iallreduce_value <V: [Serialize + DeserializeOwned + Send], F: [Send + FnMut(V, V) -> V]>
    (comm, value: V, combine: F) -> V
    => reduction(comm, value, combine, None).map(|it: Option<V>| it.expect("every rank gets one"));

    /// Like [`allreduce_value`](Self::allreduce_value), but only `root` gets the result.
    reduce_value, ireduce_value <V: [Serialize + DeserializeOwned + Send], F: [Send + FnMut(V, V) -> V]>
    (comm, value: V, combine: F, root: usize) -> Option<V> => reduction(comm, value, combine, Some(root));
}
