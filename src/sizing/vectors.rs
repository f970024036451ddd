//! Self-sizing calls on vectors of elements.

use std::any::type_name;
use std::hash::{Hash, Hasher};

use rondel_progress::Compound;
use rondel_progress::sizing::{self, Dense, ElementType, Route, Span, Sparse};

use super::call::{Call, End, forms};
use crate::buffers::element::{basic_of, datatype_of, is_padded};
use crate::{Comm, Element, Failed, Request, Result};

/// The name of a type. Its paths are not hashed, since two programs of one job may differ in those.
struct Name(&'static str);

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let words = self.0.split_inclusive(|it: char| !it.is_alphanumeric() && it != '_');
        words.filter(|word| !word.ends_with(':')).for_each(|word| word.hash(state));
    }
}

fn element_of<T: Element>() -> sizing::Element {
    let name = basic_of::<T>().is_none().then(|| Name(type_name::<T>()));
    let compared = ElementType::new(basic_of::<T>(), size_of::<T>(), name);
    sizing::Element { compared, padded: is_padded::<T>().then(datatype_of::<T>) }
}

/// A call that takes this rank's `parts` along `route`. If it sends none, it only keeps them.
fn dense<T: Element>(
    comm: &Comm,
    route: Route,
    mut parts: Vec<Vec<T>>,
) -> Call<Dense<T>, impl End<Dense<T>, Vec<Vec<T>>> + use<T>> {
    let (own, sends) = (route.own(comm.rank()), route.counts(comm.context())[0] > 0);
    let sent = if sends { parts.iter_mut().map(Span::of).collect() } else { Vec::new() };
    // SAFETY: the end owns the parts, and an element accepts any bits.
    let stages = Ok(unsafe { Dense::new(route, element_of::<T>(), sent) });
    let end = move |stages: Option<&mut Dense<T>>| {
        let Some(stages) = stages else { return parts };
        let mut received: Vec<_> = stages.take_received().collect();
        own.into_iter().for_each(|[from, to]| received[to] = parts.swap_remove(from));
        received
    };
    Call { compound: route.compound(), stages, end }
}

/// Parts, each with its destination or its sender.
type Addressed<T> = Vec<(usize, Vec<T>)>;

fn sparse<T: Element>(
    comm: &Comm,
    mut parts: Addressed<T>,
) -> Call<Sparse<T>, impl End<Sparse<T>, Addressed<T>> + use<T>> {
    let (rank, sent) = (comm.rank(), parts.iter_mut().map(|it| (it.0, Span::of(&mut it.1))));
    // SAFETY: as above.
    let stages = Ok(unsafe { Sparse::new(element_of::<T>(), sent.collect()) });
    let end = move |stages: Option<&mut Sparse<T>>| match stages {
        Some(stages) => with_own(stages.take_received().collect(), parts, rank),
        None => parts,
    };
    Call { compound: Compound::SparseExchange, stages, end }
}

/// What a sparse exchange has brought, and in its place what `rank` has `sent` to itself.
pub(super) fn with_own<P>(
    mut received: Vec<(usize, P)>,
    sent: Vec<(usize, P)>,
    rank: usize,
) -> Vec<(usize, P)> {
    let place = received.partition_point(|it| it.0 < rank);
    received.splice(place..place, sent.into_iter().filter(|it| it.0 == rank));
    received
}

/// One vector of all `parts`, with no copy of the first.
fn joined<T>(parts: Vec<Vec<T>>) -> Vec<T> {
    let append = |mut all: Vec<T>, part| {
        all.extend(part);
        all
    };
    parts.into_iter().reduce(append).unwrap_or_default()
}

impl Comm {
    /// Sends `parts[r]` to rank `r`, and returns what each rank has sent here. The parts may have any
    /// lengths, which the receivers need not know.
    ///
    /// ```
    /// # rondel::spawn(3, |comm| {
    /// // Rank r gets r copies of each rank's number.
    /// let parts = (0..comm.ranks()).map(|to| vec![comm.rank(); to]).collect();
    /// let received = comm.exchange(parts).unwrap();
    /// assert_eq!(received[2], vec![2; comm.rank()]);
    /// # })?;
    /// # Ok::<_, rondel::Error>(())
    /// ```
    ///
    /// To get the parts back if the call fails, use [`iexchange`](Self::iexchange).
    pub fn exchange<T: Element>(&self, parts: Vec<Vec<T>>) -> Result<Vec<Vec<T>>> {
        Ok(dense(self, Route::Exchange, parts).run(&self.channel)?)
    }

    /// Starts [`exchange`](Self::exchange). An error has the parts as they were.
    #[expect(clippy::type_complexity, reason = "an alias would hide it from the reader")]
    pub fn iexchange<T: Element>(
        &self,
        parts: Vec<Vec<T>>,
    ) -> Result<Request<Vec<Vec<T>>>, Failed<Vec<Vec<T>>>> {
        dense(self, Route::Exchange, parts).start(&self.channel)
    }
}

forms! {
    /// Sends each part to the rank that it is paired with, and returns the parts that were sent here, each
    /// with its sender. They are ordered by sender, and then as the sender had them.
    ///
    /// All ranks make the call, even those with nothing to send. Its cost grows with the parts, and only
    /// with the logarithm of the number of ranks. An error has the parts as they were.
    sparse_exchange, isparse_exchange <T: [Element]>
    (comm, parts: Vec<(usize, Vec<T>)>) -> Vec<(usize, Vec<T>)> => sparse(comm, parts);

    /// Gives every rank the vectors of all ranks, which may have any lengths. An error has only this
    /// rank's.
    allgather_vec, iallgather_vec <T: [Element]>
    (comm, vector: Vec<T>) -> Vec<Vec<T>> => dense(comm, Route::Allgather, vec![vector]);

    /// Gives `root` the vectors of all ranks, which may have any lengths. The other ranks get none. An
    /// error has only this rank's.
    gather_vec, igather_vec <T: [Element]>
    (comm, vector: Vec<T>, root: usize) -> Vec<Vec<T>> => dense(comm, Route::Gather(root), vec![vector]);

    /// Gives every rank the vector of `root`, whose length the others need not know. Theirs are ignored.
    /// An error has this rank's as it was.
    bcast_vec, ibcast_vec <T: [Element]>
    (comm, vector: Vec<T>, root: usize) -> Vec<T> => dense(comm, Route::Bcast(root), vec![vector]).map(joined);

    /// Gives rank `r` the vector `parts[r]` of `root`, whose length it need not know. The parts of the
    /// other ranks are ignored. An error has this rank's parts, joined.
    scatter_vec, iscatter_vec <T: [Element]>
    (comm, parts: Vec<Vec<T>>, root: usize) -> Vec<T> => dense(comm, Route::Scatter(root), parts).map(joined);
}
