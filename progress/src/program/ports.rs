//! Ports: the distinct regions of a program, which a run turns into places in memory.
//!
//! Each port lies within its buffer's blocks. Once a run has made the size checks, the ports of an op
//! are equally long, and a port that this rank may not use as its op would is empty.

use rondel_schedule::{Aliasing, Buffer, Buffers, Collective, Placement, Plan, Region, Step};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{Cause, Fallible};

/// A `side` is 0 for the input and 1 for the output. The first two ports are all of each.
#[derive(Clone, Copy, Debug)]
pub enum Port {
    /// No bytes.
    Nothing,
    /// All of a caller's buffer.
    Whole { side: u8 },
    /// Consecutive blocks of one.
    Run { side: u8, first: u32, end: u32 },
    /// Any other blocks of one.
    Blocks { side: u8, region: Region },
    /// All of a scratch buffer, which is as long as the earlier port `like`.
    Scratch { side: u8, like: u32 },
    /// Some blocks of the scratch buffer that is the earlier port `whole`, and is cut as `model` is.
    ScratchBlocks { whole: u32, side: u8, model: Region, region: Region },
}

impl Port {
    /// The caller's buffer that it lies in, or takes its sizes from.
    pub fn side(&self) -> usize {
        match *self {
            Self::Nothing => 0,
            Self::Scratch { side, .. }
            | Self::Whole { side }
            | Self::Run { side, .. }
            | Self::Blocks { side, .. }
            | Self::ScratchBlocks { side, .. } => side.into(),
        }
    }
}

/// Two ports that a run has to find equally long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SizeCheck {
    pub ports: [u32; 2],
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// One op uses both.
    SameOp,
    /// They are the target and the source of a copy that may fall short.
    Room,
    /// The rank may not use the first as an op would, and the second is [`NOTHING`].
    OffLimits,
}

/// The port that is always empty.
const NOTHING: u32 = 2;

impl SizeCheck {
    fn off_limits(port: u32) -> Self {
        Self { ports: [port, NOTHING], reason: Reason::OffLimits }
    }
}

/// A port and, if it is a [`Port::Run`], its blocks.
pub type Part = (u32, Option<[u32; 2]>);

#[derive(Debug)]
pub struct Ports {
    ports: Box<[Port]>,
    /// For each side, the ports that are only some blocks of a buffer.
    parts: [Box<[Part]>; 2],
    has_parts: bool,
    checks: Box<[SizeCheck]>,
    /// How many blocks the caller's input and output have, and how many chunks each block.
    divisions: [[u32; 2]; 2],
    used_whole: [bool; 2],
    buffers: Buffers,
}

impl Ports {
    pub fn all(&self) -> &[Port] {
        &self.ports
    }

    pub fn parts(&self, side: usize) -> &[Part] {
        &self.parts[side]
    }

    pub fn has_parts(&self) -> bool {
        self.has_parts
    }

    pub fn checks(&self) -> &[SizeCheck] {
        &self.checks
    }

    /// How many blocks the regions of a side count, where each chunk is one.
    pub fn blocks(&self, side: usize) -> usize {
        self.divisions[side][0] as usize * self.divisions[side][1] as usize
    }

    /// The blocks of a side, and the chunks of each.
    #[inline(always)]
    pub fn division(&self, side: usize) -> [u32; 2] {
        self.divisions[side]
    }

    /// Whether an op or a scratch buffer names all of the input (`side` 0) or the output (1).
    pub fn is_used_whole(&self, side: usize) -> bool {
        self.used_whole[side]
    }

    /// The blocks of `region`, in order.
    pub fn runs(&self, region: &Region) -> impl Iterator<Item = std::ops::Range<usize>> + use<'_> {
        self.buffers.runs(region)
    }
}

pub struct PortsBuilder<'a> {
    plan: &'a Plan,
    blocks: [usize; 2],
    /// For the input and the output, whether it may be read and whether it may be written.
    rights: [[bool; 2]; 2],
    ports: Vec<Port>,
    known: FxHashMap<Region, u32>,
    /// The port that is all of each scratch buffer.
    scratch: Vec<u32>,
    checks: Vec<SizeCheck>,
}

pub fn out_of_bounds() -> Box<Cause> {
    Cause::misfit("a region leaves its buffer")
}

fn side_of(region: &Region) -> Fallible<u8> {
    match region.buffer {
        Buffer::Input => Ok(0),
        Buffer::Output => Ok(1),
        Buffer::Scratch(_) => Err(out_of_bounds()),
    }
}

/// Those of the promise on [`Operands`](crate::Operands). In place, the inner buffer only lends its
/// sizes: its bytes are the outer one's.
fn rights_of(plan: &Plan) -> [[bool; 2]; 2] {
    let shape = &plan.shape;
    let (reads, writes) = (shape.has_input(), shape.writes_output());
    match shape.aliasing().filter(|_| plan.placement == Placement::InPlace) {
        Some(Aliasing::InputInOutput { .. }) => [[false; 2], [true, writes]],
        Some(Aliasing::OutputInInput { .. }) => [[reads, shape.collective.reduces()], [false; 2]],
        _ => [[reads, false], [writes || shape.collective == Collective::Bcast, writes]],
    }
}

impl<'a> PortsBuilder<'a> {
    pub fn new(plan: &'a Plan) -> Fallible<Self> {
        let (shape, cut) = (&plan.shape, plan.buffers.cut);
        let (blocks, rights) =
            ([shape.input_blocks(cut), shape.output_blocks(cut)], rights_of(plan));
        if cut == 0 || blocks.iter().any(|&it| u32::try_from(it).is_err()) {
            return Err(out_of_bounds());
        }
        let (known, scratch, checks) = Default::default();
        let ports = vec![Port::Whole { side: 0 }, Port::Whole { side: 1 }, Port::Nothing];
        let mut builder = Self { plan, blocks, rights, ports, known, scratch, checks };
        for model in &plan.buffers.scratch {
            let side = side_of(model)?;
            let like = builder.shared(model)?;
            let whole = builder.push(Port::Scratch { side, like });
            builder.scratch.push(whole);
        }
        Ok(builder)
    }

    /// The ports of `step`, with the last one repeated up to three, and the one that has its size. A
    /// recv that `may_fall_short` gets a port of its own, which a run may shorten.
    pub fn of_step(
        &mut self,
        step: &Step,
        may_fall_short: bool,
        must_be_empty: bool,
    ) -> Fallible<([u32; 3], u32)> {
        let ports = match step {
            Step::Send { from, .. } => [self.used(from, false, true)?; 3],
            Step::Recv { to, .. } => [self.used(to, true, !may_fall_short)?; 3],
            Step::Copy { to, from } => {
                let from = self.used(from, false, true)?;
                [self.used(to, true, true)?, from, from]
            }
            Step::Reduce { to, left, right } => [
                self.used(to, true, true)?,
                self.used(left, false, true)?,
                self.used(right, false, true)?,
            ],
        };
        let [to, left, right] = ports.map(|port| match self.ports[port as usize] {
            Port::Scratch { like, .. } => like,
            _ => port,
        });
        for pair in [[to, right], [left, right]].into_iter().filter(|it| it[0] != it[1]) {
            let sorted = [pair[0].min(pair[1]), pair[0].max(pair[1])];
            let (ports, reason) =
                if may_fall_short { (pair, Reason::Room) } else { (sorted, Reason::SameOp) };
            self.checks.push(SizeCheck { ports, reason });
        }
        self.checks.extend(must_be_empty.then_some(SizeCheck::off_limits(right)));
        Ok((ports, right))
    }

    /// Has a run check that two ports that are not whole scratch buffers are equally long.
    pub fn check_alike(&mut self, [one, other]: [u32; 2]) {
        let check = SizeCheck { ports: [one.min(other), one.max(other)], reason: Reason::SameOp };
        self.checks.extend((one != other).then_some(check));
    }

    pub fn finish(mut self) -> Ports {
        let mut seen = FxHashSet::default();
        self.checks.retain(|&check| seen.insert(check));
        let parts = [0, 1].map(|side| {
            let ports = (0..).zip(&self.ports).skip(NOTHING as usize + 1);
            let parts = ports.filter(|it| it.1.side() == side).filter_map(|it| match *it.1 {
                Port::Scratch { .. } => None,
                Port::Run { first, end, .. } => Some((it.0, Some([first, end]))),
                _ => Some((it.0, None)),
            });
            parts.collect::<Box<_>>()
        });
        let has_parts = parts.iter().any(|it| !it.is_empty());
        let used_whole = [0, 1].map(|side| self.known.values().any(|&port| port == side));
        let (ports, checks) = (self.ports.into(), self.checks.into());
        let buffers = self.plan.buffers.clone();
        let chunks = self.plan.shape.chunks(buffers.cut);
        let divisions = self.blocks.map(|blocks| [(blocks / chunks) as u32, chunks as u32]);
        Ports { ports, parts, has_parts, used_whole, checks, divisions, buffers }
    }

    fn used(&mut self, region: &Region, is_written: bool, is_shared: bool) -> Fallible<u32> {
        let port = if is_shared { self.shared(region)? } else { self.add(region, false)? };
        let rights = side_of(region).map_or([true; 2], |side| self.rights[usize::from(side)]);
        self.checks
            .extend((!rights[usize::from(is_written)]).then_some(SizeCheck::off_limits(port)));
        Ok(port)
    }

    fn shared(&mut self, region: &Region) -> Fallible<u32> {
        if let Some(&port) = self.known.get(region) {
            return Ok(port);
        }
        self.add(region, true).inspect(|&port| _ = self.known.insert(*region, port))
    }

    fn add(&mut self, &region: &Region, is_shared: bool) -> Fallible<u32> {
        let buffers = &self.plan.buffers;
        let scratch = match region.buffer {
            Buffer::Scratch(index) => Some(index as usize).filter(|&it| it < self.scratch.len()),
            _ => None,
        };
        let model = scratch.map(|it| buffers.scratch[it]);
        let side = side_of(&model.unwrap_or(region))?;
        let blocks = model.map_or(self.blocks[usize::from(side)], |it| it.len());
        let runs: Vec<_> = buffers.runs(&region).collect();
        if runs.iter().any(|run| run.end > blocks) {
            return Err(out_of_bounds());
        }
        let is_whole = matches!(&runs[..], [only] if *only == (0..blocks));
        Ok(match (scratch.map(|it| self.scratch[it]).zip(model), &runs[..]) {
            (Some((whole, _)), _) if is_whole => whole,
            (Some((whole, model)), _) => {
                self.push(Port::ScratchBlocks { whole, side, model, region })
            }
            (None, _) if is_whole && is_shared => side.into(),
            (None, [run]) => {
                self.push(Port::Run { side, first: run.start as u32, end: run.end as u32 })
            }
            (None, _) => self.push(Port::Blocks { side, region }),
        })
    }

    fn push(&mut self, port: Port) -> u32 {
        self.ports.push(port);
        self.ports.len() as u32 - 1
    }
}
