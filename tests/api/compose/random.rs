//! Seeded compositions of every kind of part give what the same calls give, one after the other.

use std::ops::Range;

use fastrand::Rng;
use rondel::{
    Collective, Comm, Composition, Datatype, Layout, Progress, Result, Settings, Span, Sum, raw,
};
use rondel_algorithms::Choice;

use crate::harness::*;

const BUFFERS: usize = 3;

/// Associative, but it does not commute: the halves of a word are a map `x ↦ ax + b`.
fn chain(left: u64, right: u64) -> u64 {
    let [a, b] = compose([left >> 32, left], [right >> 32, right]);
    a << 32 | b & 0xffff_ffff
}

/// Writes each part into a composition, and does it at once on copies of its buffers.
struct Twins<'a> {
    comm: &'a Comm,
    c: Composition,
    /// The same on all ranks, and different on each.
    shared: Rng,
    own: Rng,
    wide: [(Span<u64>, Vec<u64>); BUFFERS],
    narrow: (Span<[u8; 3]>, Vec<[u8; 3]>),
}

/// A buffer, and some of its elements.
type Place = (usize, Range<usize>);

impl Twins<'_> {
    fn capacity(&self) -> usize {
        self.narrow.1.len()
    }

    /// Each in a buffer of its own, and somewhere else on each rank.
    fn places<const N: usize>(&mut self, lens: [usize; N]) -> [Place; N] {
        let (mut buffer, capacity) = (self.own.usize(..BUFFERS), self.capacity());
        lens.map(|len| {
            let start = if self.own.bool() { 0 } else { self.own.usize(..=capacity - len) };
            buffer = (buffer + 1) % BUFFERS;
            (buffer, start..start + len)
        })
    }

    fn span(&self, (buffer, elements): &Place) -> Span<u64> {
        self.wide[*buffer].0.slice(elements.clone())
    }

    fn copy(&mut self, (buffer, elements): &Place) -> &mut [u64] {
        &mut self.wide[*buffer].1[elements.clone()]
    }

    fn add_part(&mut self) -> Result<()> {
        let (comm, rank, ranks) = (self.comm, self.comm.rank(), self.comm.ranks());
        let most = self.capacity() / ranks;
        let block =
            [most, self.shared.usize(..=most), self.shared.usize(..3)][self.shared.usize(..3)];
        let (all, root, is_in_place) = (block * ranks, self.shared.usize(..ranks), self.own.bool());
        macro_rules! both {
            ($lens:expr, $call:ident($($argument:expr),*)) => {{
                let [from, to] = self.places($lens);
                self.c.$call((self.span(&from), self.span(&to)) $(, $argument)*);
                let input = self.copy(&from).to_vec();
                comm.$call((&input, self.copy(&to)) $(, $argument)*)?
            }};
            (in_place $len:expr, $call:ident($($argument:expr),*)) => {{
                let [place] = self.places([$len]);
                self.c.$call(self.span(&place) $(, $argument)*);
                comm.$call(self.copy(&place) $(, $argument)*)?
            }};
        }
        match self.shared.usize(..17) {
            0 if is_in_place => both!(in_place all, allreduce(Sum)),
            0 => both!([all, all], allreduce(Sum)),
            1 if is_in_place => both!(in_place all, scan(chain)),
            1 => both!([all, all], scan(chain)),
            2 => both!([all, all], reduce(chain, root)),
            3 => both!([all, block], reduce_scatter_block(Sum)),
            4 if is_in_place => both!(in_place all, allgather()),
            4 => both!([block, all], allgather()),
            5 if is_in_place => both!(in_place all, alltoall()),
            5 => both!([all, all], alltoall()),
            6 => both!(in_place all, bcast(root)),
            7 => both!([block, all], gatherv(root)),
            8 => both!([all, block], scatterv(root)),
            9 => both!([all, all], exscan(Sum)),
            10 => {
                // Round a ring, from every other element.
                let ([from, to], distance) =
                    (self.places([all, all / 2]), self.shared.usize(..ranks));
                let (ahead, behind) =
                    ((rank + distance) % ranks, (rank + ranks - distance) % ranks);
                let strided = Layout::repeated(&Datatype::of::<u64>().vector(all / 2, 1, 2)?, 1);
                let tag = self.shared.u32(..2);
                self.c.recv(self.span(&to), behind, tag);
                self.c.send(self.span(&from).laid(&strided), ahead, tag);
                let sent = comm.isend(strided.over(self.copy(&from).to_vec()), ahead, tag)?;
                comm.recv(self.copy(&to), behind, tag)?;
                sent.wait()?;
            }
            11 => self.c.barrier(),
            12 => {
                let work = |(from, to): (&[u64], &mut [u64])| {
                    to.iter_mut().zip(from.iter().rev()).for_each(|(to, from)| *to ^= from)
                };
                let [from, to] = self.places([all, block]);
                self.c.compute("mirror", (self.span(&from).read(), self.span(&to).write()), work);
                let input = self.copy(&from).to_vec();
                work((&input, self.copy(&to)));
            }
            _ => self.add_map(),
        }
        Ok(())
    }

    /// Only some ranks have it.
    fn add_map(&mut self) {
        let len = self.own.usize(self.capacity() / 2..=self.capacity());
        let ([place, table], start) =
            (self.places([len, 5]), self.own.usize(..=self.capacity() - len));
        let (wide, narrow) = (self.span(&place), self.narrow.0.slice(start..start + len));
        let (copy, narrow_copy) = (place.1, start..start + len);
        match self.own.usize(..4) {
            0 => {
                let work = |(from, to): (&[u64], &mut [[u8; 3]])| {
                    let bytes = |it: u64| [it as u8, (it >> 8) as u8, (it >> 40) as u8];
                    to.iter_mut().zip(from).for_each(|(to, &from)| *to = bytes(from))
                };
                self.c.map("narrow", (wide.read(), narrow.write()), work);
                work((&self.wide[place.0].1[copy], &mut self.narrow.1[narrow_copy]));
            }
            1 => {
                let work = |(from, to): (&[[u8; 3]], &mut [u64])| {
                    let word =
                        |it: [u8; 3]| u64::from(u32::from_le_bytes([it[0], it[1], it[2], 1]));
                    to.iter_mut()
                        .zip(from)
                        .for_each(|(to, &from)| *to = to.wrapping_add(word(from)))
                };
                self.c.map("widen", (narrow.read(), wide.write()), work);
                work((&self.narrow.1[narrow_copy], &mut self.wide[place.0].1[copy]));
            }
            2 => {
                let work = |(table, values): (&[u64], &mut [u64])| {
                    values
                        .iter_mut()
                        .for_each(|it| *it = it.wrapping_mul(3) ^ table[*it as usize % 5])
                };
                self.c.map("look up", (self.span(&table).read_whole(), wide.write()), work);
                let input = self.copy(&table).to_vec();
                work((&input, &mut self.wide[place.0].1[copy]));
            }
            _ => {}
        }
    }
}

/// Forces an algorithm for each collective, of those that take any operator and any ranks.
fn any_algorithms(random: &mut Rng) -> String {
    let forced = Collective::ALL.iter().filter_map(|&collective| {
        let serves = |it: &Choice| {
            let needs = it.algorithm().requirements;
            let is_summed =
                matches!(collective, Collective::Allreduce | Collective::ReduceScatterBlock);
            it.collective() == collective && !needs.even_ranks && (is_summed || !needs.commutative)
        };
        let choices =
            Vec::from_iter(Choice::all().filter(serves).filter(|it| it.digest().is_none()));
        Some(format!("{collective}={}", random.choice(choices)?))
    });
    Vec::from_iter(forced).join(",")
}

fn check(comm: &Comm, seed: u64, capacity: usize) -> Result<()> {
    let (mut shared, mut own) =
        (Rng::with_seed(seed), Rng::with_seed(seed << 8 | comm.rank() as u64));
    let forced = if shared.bool() { any_algorithms(&mut shared) } else { String::new() };
    let comm = &comm.dup_with_algorithms(&forced)?;
    let mut c = comm.compose("random");
    let inputs: [Vec<u64>; BUFFERS] =
        [(); _].map(|()| (0..capacity).map(|_| own.u64(..)).collect());
    let kept = inputs.clone().map(|input| {
        let mut lent = comm.alloc(capacity).unwrap();
        lent.copy_from_slice(&input);
        if own.bool() { c.buffer(lent) } else { c.buffer(input) }
    });
    // Some parts work on temporaries, which are filled first and emptied last.
    let copy = |(from, to): (&[u64], &mut [u64])| to.copy_from_slice(from);
    let wide = std::array::from_fn(|index| {
        let span = if own.bool() { kept[index] } else { c.temporary(capacity) };
        (span, inputs[index].clone())
    });
    let is_temporary =
        |(kept, span): &(Span<u64>, Span<u64>)| format!("{kept:?}") != format!("{span:?}");
    let pairs =
        Vec::from_iter(kept.into_iter().zip(wide.iter().map(|it| it.0)).filter(is_temporary));
    pairs.iter().for_each(|(kept, span)| c.map("fill", (kept.read(), span.write()), copy));
    let narrow = (c.buffer(vec![[0; 3]; capacity]), vec![[0; 3]; capacity]);
    let mut twins = Twins { comm, c, shared, own, wide, narrow };
    (0..twins.shared.usize(1..10)).try_for_each(|_| twins.add_part())?;
    pairs.iter().for_each(|(kept, span)| twins.c.map("empty", (span.read(), kept.write()), copy));

    let mut request = twins.c.finish()?;
    for run in 0..2 {
        request.start()?;
        if twins.own.bool() {
            std::thread::sleep(std::time::Duration::from_micros(twins.own.u64(..2000)));
        }
        let buffers = request.wait()?;
        let is_right = twins.wide.iter().zip(kept).all(|((_, copy), span)| buffers[span] == **copy);
        assert!(is_right && buffers[twins.narrow.0] == *twins.narrow.1, "seed {seed}, run {run}");
        kept.iter().zip(&inputs).for_each(|(span, input)| buffers[*span].copy_from_slice(input));
        buffers[twins.narrow.0].fill([0; 3]);
    }
    Ok(())
}

/// `RONDEL_TEST_SEEDS` multiplies their number.
fn seeds(first: u64, count: u64) -> Range<u64> {
    let times = std::env::var("RONDEL_TEST_SEEDS").map_or(1, |it| it.parse().unwrap());
    first << 20..(first << 20) + count * times
}

#[test]
fn short_ones_are_right_on_any_number_of_ranks() {
    for ranks in [1, 2, 3, 4, 5, 8] {
        job(ranks, move |comm| seeds(ranks as u64, 25).try_for_each(|seed| check(&comm, seed, 67)));
    }
}

#[test]
fn long_ones_are_right_as_they_stream_in_each_mode() {
    for (ranks, progress) in [2, 3, 4].into_iter().zip(MODES) {
        job_with(mode(progress), ranks, move |comm| {
            seeds(10 + ranks as u64, 8).try_for_each(|seed| check(&comm, seed, LARGE))
        });
    }
}

#[test]
fn they_are_right_across_nodes() {
    let settings = |rank: usize| {
        let progress = [Progress::Auto, Progress::Poll][rank % 2];
        Settings::default().progress(progress).node(format!("node {}", rank / 2))
    };
    let rank = |comm: Comm| {
        seeds(20, 12)
            .try_for_each(|seed| check(&comm, seed, if seed % 3 == 0 { LARGE } else { 67 }))
    };
    in_time(move || raw::spawn_each(5, settings, rank))
        .unwrap()
        .into_iter()
        .for_each(Result::unwrap);
}
