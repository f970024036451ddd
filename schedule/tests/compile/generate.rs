//! Random one-rank schedules of every collective, and a fixed one of two ranks.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::Arc;

use fastrand::Rng;
use rondel_schedule::{
    Blocks, Buffer, Buffers, Builder, Collective, Fences, Neighbors, Region, Schedule, Shape,
    SharedSize, Step,
};

/// A scan whose regions wrap.
pub fn chain() -> [Schedule; 2] {
    [0, 1].map(|rank| {
        Builder::build(Shape::new(Collective::Scan, 2, rank), |s| {
            s.cut(2);
            if rank == 0 {
                s.send(1, s.input().wrapping(1, 2));
                s.copy(s.output(), s.input());
            } else {
                let (input, output) = (s.input().wrapping(1, 2), s.output().wrapping(1, 2));
                let earlier = s.scratch_like(input);
                s.recv(0, earlier);
                s.round();
                s.reduce(output, earlier, input);
            }
        })
    })
}

/// Each block of a region, in order.
pub fn blocks(buffers: &Buffers, region: Region) -> Vec<(Buffer, usize)> {
    buffers.runs(&region).flatten().map(|block| (region.buffer, block)).collect()
}

/// A well-formed schedule that reads nothing before writing it. All blocks have one size.
///
/// Half of them have fences, and half of those that are no vector have chunks.
pub fn valid(seed: u64) -> Schedule {
    let mut rng = Rng::with_seed(seed);
    let shape = shape(&mut rng);
    let is_vector = shape.collective.shared_size() == SharedSize::Vector;
    let cut = if is_vector { rng.usize(1..6) } else { rng.choice([1, 1, 2, 3]).unwrap() };
    let whole = |buffer, blocks| Region::new(buffer, Blocks::all(blocks));
    let input = whole(Buffer::Input, shape.input_blocks(cut));
    let output = whole(Buffer::Output, shape.output_blocks(cut));
    let mut buffers = Buffers { cut, ..Buffers::default() };

    let mut sources = Vec::from_iter(shape.has_input().then_some(input));
    if shape.collective == Collective::Bcast && !shape.writes_output() {
        sources.push(output);
    }
    let filled = sources.iter().flat_map(|&source| blocks(&buffers, source)).collect();
    let mut targets = Vec::from_iter(shape.writes_output().then_some(output));
    let mut writer = Writer { rng, buffers: &mut buffers, filled };
    for _ in 0..writer.rng.usize(1..4) {
        let model = if writer.rng.bool() { input } else { output };
        let len = writer.rng.usize(model.len().min(1)..=model.len());
        let model = if writer.rng.bool() { model } else { writer.region(&[model], len).unwrap() };
        targets.push(writer.buffers.add_scratch(model));
    }
    sources.extend(&targets);

    let mut rounds = vec![Vec::new()];
    for _ in 0..writer.rng.usize(1..60) {
        if let Some(step) = writer.step(&shape, &sources, &targets) {
            if writer.rng.usize(..3) == 0 {
                rounds.push(Vec::new());
            }
            rounds.last_mut().unwrap().push(step);
        }
    }
    let (mut rng, mut fences) = (writer.rng, Fences::new());
    for _ in 0..if rng.bool() { rng.usize(..=rounds.len()) } else { 0 } {
        let window = NonZeroUsize::new(rng.choice([1, 1, 2, 3]).unwrap()).unwrap();
        fences.insert(rng.usize(..rounds.len()), window);
    }
    Schedule { shape, buffers, rounds, fences }
}

fn shape(rng: &mut Rng) -> Shape {
    let collective = match rng.usize(..4) {
        0 => Collective::Allreduce,
        _ => Collective::ALL[rng.usize(..Collective::ALL.len())],
    };
    let ranks = rng.usize(1..6);
    let mut shape = Shape::new(collective, ranks, rng.usize(..ranks));
    if collective.has_root() {
        shape.root = rng.usize(..ranks);
    }
    if collective.has_neighbors() {
        let [sources, destinations] = [(); 2].map(|()| {
            (0..rng.usize(..4)).map(|_| rng.bool().then(|| rng.usize(..ranks))).collect()
        });
        let mut edges = Neighbors::in_graph(sources, destinations);
        edges.cartesian = rng.bool();
        shape.neighbors = Some(Arc::new(edges));
    }
    shape
}

struct Writer<'a> {
    rng: Rng,
    buffers: &'a mut Buffers,
    filled: HashSet<(Buffer, usize)>,
}

impl Writer<'_> {
    fn step(&mut self, shape: &Shape, sources: &[Region], targets: &[Region]) -> Option<Step> {
        let peer = self.rng.usize(..shape.ranks);
        let most = self.rng.choice(targets)?.len();
        let len = if self.rng.bool() { most } else { self.rng.usize(..=most) };
        let step = match self.rng.usize(..4) {
            0 => Step::Send { peer, from: self.region(sources, len)? },
            1 => Step::Recv { peer, to: self.region(targets, len)? },
            2 if shape.collective.reduces() => {
                let (left, right) = (self.region(sources, len)?, self.region(sources, len)?);
                Step::Reduce { to: self.region(targets, len)?, left, right }
            }
            _ => Step::Copy { to: self.region(targets, len)?, from: self.region(sources, len)? },
        };
        let written = step.writes().map_or(Vec::new(), |to| blocks(self.buffers, to));
        for from in step.reads() {
            let read = blocks(self.buffers, from);
            let askew = step.writes() != Some(from) && read.iter().any(|b| written.contains(b));
            if askew || !read.iter().all(|block| self.filled.contains(block)) {
                return None;
            }
        }
        self.filled.extend(written);
        Some(step)
    }

    /// `len` different blocks of one of `buffers`.
    fn region(&mut self, buffers: &[Region], len: usize) -> Option<Region> {
        let whole = *self.rng.choice(buffers).filter(|whole| whole.len() >= len)?;
        let start = self.rng.usize(..=whole.len() - len);
        let (first, run) = (self.rng.usize(..=whole.len()), self.rng.usize(1..3));
        let region = match self.rng.usize(..12) {
            0 => whole.wrapping(first, len),
            1 => whole.strided(first, run, run + 1, start + len).range(start..start + len),
            2 => {
                let mut positions = Vec::from_iter(0..whole.len());
                self.rng.shuffle(&mut positions);
                self.buffers.pick(whole, positions).range(start..start + len)
            }
            _ => whole.range(start..start + len),
        };
        let distinct: HashSet<_> = blocks(self.buffers, region).into_iter().collect();
        Some(if distinct.len() == len { region } else { whole.range(0..len) })
    }
}

/// A valid schedule with a few of its numbers replaced by awkward ones.
pub fn damaged(seed: u64) -> Schedule {
    let mut schedule = valid(seed);
    let rng = &mut Rng::with_seed(!seed);
    let number = |rng: &mut Rng| match rng.usize(..4) {
        0 => rng.choice([1 << 30, (1 << 31) - 1, 1 << 31, u32::MAX]).unwrap(),
        _ => rng.u32(..7),
    };
    for _ in 0..rng.usize(1..4) {
        let Schedule { shape, buffers, rounds, fences } = &mut schedule;
        fences.extend(NonZeroUsize::new(number(rng) as usize).map(|it| (number(rng) as usize, it)));
        let mut counts = vec![&mut shape.ranks, &mut shape.rank, &mut shape.root, &mut buffers.cut];
        let mut regions = Vec::from_iter(&mut buffers.scratch);
        for step in rounds.iter_mut().flatten() {
            match step {
                Step::Send { peer, from: region } | Step::Recv { peer, to: region } => {
                    counts.push(peer);
                    regions.push(region);
                }
                Step::Reduce { to, left, right } => regions.extend([to, left, right]),
                Step::Copy { to, from } => regions.extend([to, from]),
            }
        }
        let (region, value) = (rng.choice(regions).unwrap(), number(rng));
        let Blocks { first, len, run, stride, skip, wrap, list } = &mut region.blocks;
        match rng.usize(..12) {
            0 => *rng.choice(counts).unwrap() = rng.choice([value as usize, usize::MAX]).unwrap(),
            1 => shape.collective = *rng.choice(Collective::ALL).unwrap(),
            2 => region.buffer = rng.choice([Buffer::Input, Buffer::Scratch(value)]).unwrap(),
            3 => *list = Some(value),
            4 => buffers.lists.iter_mut().flatten().take(1).for_each(|block| *block = value),
            5 => (*run, *stride, *skip) = (value, value.wrapping_add(rng.u32(..2)), number(rng)),
            _ => *rng.choice([first, len, run, stride, skip, wrap]).unwrap() = value,
        }
    }
    schedule
}
