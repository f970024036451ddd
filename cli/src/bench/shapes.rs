//! Calls that the grid lacks: the counterparts of those in `benches/yardstick/shapes.c`.

use std::ptr::NonNull;

use anyhow::ensure;
use rondel::{Comm, Datatype, Layout, Sum};

use super::Form;
use super::case::{broadcast_first, input_value, touch};
use super::pages::Pages;
use super::timing::Timed;

/// The data in a strided bcast, without its gaps.
const STRIDED_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// A bcast through a vector type. The size is that of a run, and each gap is as long.
    Strided,
    /// An allreduce whose count differs on every call, up to the size.
    Varying,
}

impl Shape {
    pub const ALL: [Self; 2] = [Self::Strided, Self::Varying];

    pub fn name(self) -> &'static str {
        match self {
            Self::Strided => "strided",
            Self::Varying => "varying",
        }
    }
}

/// A random count from the lower half, then its mirror image in the upper half. No count follows
/// itself, and every batch moves the same bytes per call.
struct Counts {
    most: usize,
    last: usize,
    seed: u64,
}

impl Counts {
    fn advance(&mut self) -> usize {
        let half = self.most / 2;
        self.last = if self.last <= half {
            self.most + 1 - self.last
        } else {
            self.seed =
                self.seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            1 + (((self.seed >> 32) * half as u64) >> 32) as usize
        };
        self.last
    }
}

enum Call {
    Strided { layout: Layout<f64>, run: usize },
    Varying(Counts),
}

pub struct ShapedCase<'comm> {
    comm: &'comm Comm,
    form: Form,
    call: Call,
    /// Pointers, since a request that was given part of a slice returns only that part.
    buffers: [NonNull<[f64]>; 2],
    _pages: Pages,
}

impl<'comm> ShapedCase<'comm> {
    pub fn new(
        comm: &'comm Comm,
        shape: Shape,
        form: Form,
        bytes: usize,
        mut pages: Pages,
    ) -> anyhow::Result<Self> {
        ensure!(form != Form::Persistent, "{} has no persistent form", shape.name());
        let size = bytes / size_of::<f64>();
        let (call, length) = match shape {
            Shape::Strided => {
                let divides = size > 0 && STRIDED_BYTES.is_multiple_of(bytes);
                ensure!(divides, "a run of strided is a power of two, from 8 bytes to 4 MiB");
                let runs = STRIDED_BYTES / bytes;
                let vector = Datatype::of::<f64>().vector(runs, size, 2 * size as isize)?;
                (Call::Strided { layout: Layout::repeated(&vector, 1), run: size }, 2 * runs * size)
            }
            Shape::Varying => {
                ensure!(size >= 2, "varying needs at least 16 bytes, to have two counts");
                (Call::Varying(Counts { most: size, last: size, seed: 0 }), size)
            }
        };
        // SAFETY: the slices stay beside their pages.
        let buffers =
            unsafe { [pages.take(comm, length)?.into(), pages.take(comm, length)?.into()] };
        Ok(Self { comm, form, call, buffers, _pages: pages })
    }

    fn buffers(&mut self) -> [&mut [f64]; 2] {
        // SAFETY: no call is in flight between methods.
        self.buffers.map(|mut it| unsafe { it.as_mut() })
    }
}

impl Timed for ShapedCase<'_> {
    fn call(&mut self, calls: usize, mut meanwhile: impl FnMut()) -> rondel::Result<()> {
        let (comm, is_blocking) = (self.comm, self.form == Form::Blocking);
        for _ in 0..calls {
            // SAFETY: the last call has been waited for, and so will this one be.
            let [input, output] = self.buffers.map(|mut it| unsafe { it.as_mut() });
            match &mut self.call {
                Call::Strided { layout, .. } => {
                    let buffer = layout.over(broadcast_first(comm, (input, output)).0);
                    if is_blocking {
                        comm.bcast(buffer, 0)?;
                    } else {
                        let request = comm.ibcast(buffer, 0)?;
                        meanwhile();
                        request.wait()?;
                    }
                }
                Call::Varying(counts) => {
                    let count = counts.advance();
                    let pair = (&input[..count], &mut output[..count]);
                    if is_blocking {
                        comm.allreduce(pair, Sum)?;
                    } else {
                        let request = comm.iallreduce(pair, Sum)?;
                        meanwhile();
                        request.wait()?;
                    }
                }
            }
        }
        Ok(())
    }

    fn use_buffers(&mut self) {
        let [input, output] = self.buffers();
        touch(input, output);
    }

    /// Gaps, and whatever lies past the count, must not change.
    fn check(&mut self) -> anyhow::Result<()> {
        let (rank, ranks) = (self.comm.rank(), self.comm.ranks());
        let [input, output] = self.buffers();
        input.iter_mut().enumerate().for_each(|(i, it)| *it = input_value(rank, i));
        output.fill(-1.0);
        self.call(1, || ())?;
        for i in 0..self.buffers[1].len() {
            let right = match &self.call {
                Call::Strided { run, .. } if rank != 0 && i % (2 * run) < *run => input_value(0, i),
                Call::Varying(counts) if i < counts.last => {
                    (0..ranks).map(|rank| input_value(rank, i)).sum()
                }
                _ => -1.0,
            };
            let got = self.buffers()[1][i];
            ensure!(got == right, "element {i} of rank {rank} is {got}, not {right}");
        }
        Ok(())
    }
}
