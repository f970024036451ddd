//! A run's memory: where the bytes of each port lie, and moving them in and out.
//!
//! Blocks become packed bytes through a buffer's cut, and those become places through its layout. A
//! place lies within its buffer for all of its bytes, whatever the program.

use std::ops::Range;
use std::ptr::NonNull;

use rondel_schedule::{Datatype, LayoutBlock, Region};
use rondel_transport::copy;

use super::cut::Cut;
use super::operands::Memory;
use super::pool::{Chunk, Pool};
use crate::description::Description;
use crate::device::{Rows, Site, rows_of};
use crate::error::Fallible;
use crate::pack::{pack, unpack};
use crate::program::{Port, Ports, out_of_bounds};

#[derive(Clone, Copy)]
enum Base {
    /// The input (0) or the output (1).
    Caller(u8),
    /// The scratch buffer that is this port.
    Scratch(u32),
    /// A buffer of a composition.
    At(*mut u8),
}

/// How the bytes of a place with no start lie.
#[derive(Clone, Copy)]
enum Lies {
    /// In the scratch buffer that is this port, from this offset on.
    InScratch(u32, usize),
    /// In these stretches.
    Scattered(Base, [u32; 2]),
    /// In these pages, from this offset on.
    Paged(Pages, usize),
}

/// Scratch buffers of one size that stand for one long buffer, of which only a part has memory at a time.
#[derive(Clone, Copy)]
pub struct Pages {
    /// The port of the first. The others follow it.
    pub first: u32,
    pub page_bytes: usize,
}

/// A look for pages to give back takes in this many.
const PAGES_PER_LOOK: usize = 8;

#[derive(Clone, Copy)]
struct Place {
    /// Null unless its bytes lie together, and in scratch until they are first used.
    start: *mut u8,
    bytes: usize,
}

impl Place {
    const NOWHERE: Self = Self { start: std::ptr::null_mut(), bytes: 0 };
}

/// Part of a scattered place.
#[derive(Clone)]
struct Stretch {
    /// Where it lies in its buffer or, with a datatype, where that has its origin. It wraps, since a
    /// layout may reach below its base.
    offset: usize,
    /// Where it ends among the place's bytes.
    end: usize,
    /// How its bytes lie, unless together, and the packed byte of that type at which they begin.
    datatype: Option<(Datatype, usize)>,
}

/// Some bytes of a stretch.
enum Span<'a> {
    Together(*mut u8),
    /// These packed bytes of a datatype, with this origin.
    Typed(&'a Datatype, *mut u8, Range<usize>),
}

#[derive(Default)]
pub struct Places {
    memory: [Memory; 2],
    /// These two are by port.
    places: Vec<Place>,
    lies: Vec<Lies>,
    stretches: Vec<Stretch>,
    /// With the port that is all of each. A chunk is taken on first use, which a fused recv never makes.
    scratch: Vec<(u32, Chunk)>,
    /// For each port that is a whole scratch buffer, the one that is as long.
    likes: Vec<u32>,
    /// Where among `scratch` the next look for pages to give back begins.
    next_look: usize,
}

impl Places {
    pub fn set_memory(&mut self, memory: [Memory; 2]) {
        self.memory = memory;
    }

    /// Makes room for the ports of another program.
    pub fn adopt(&mut self, ports: &Ports) {
        self.places.clear();
        self.places.resize(ports.all().len(), Place::NOWHERE);
        self.lies.clear();
        self.lies.extend((0..ports.all().len() as u32).map(|port| Lies::InScratch(port, 0)));
        self.likes.clear();
        let like_of = |port: &Port| if let Port::Scratch { like, .. } = *port { like } else { 0 };
        self.likes.extend(ports.all().iter().map(like_of));
    }

    /// Finds the places of `ports`, which it has adopted, in a call with these sizes and layouts.
    #[inline(always)]
    pub fn resolve(&mut self, ports: &Ports, description: &Description) -> Fallible {
        let [input, output] = self.places.first_chunk_mut().expect("every program has these");
        *input = Place { start: self.memory[0].base, bytes: description.input_bytes };
        *output = Place { start: self.memory[1].base, bytes: description.output_bytes };
        match (&description.layouts, ports.has_parts()) {
            ([None, None], false) => Ok(()),
            _ => self.resolve_parts(ports, description),
        }
    }

    #[inline(never)]
    fn resolve_parts(&mut self, ports: &Ports, description: &Description) -> Fallible {
        if !self.stretches.is_empty() {
            self.stretches.clear();
        }
        self.resolve_side(ports, description, 0)?;
        self.resolve_side(ports, description, 1)
    }

    #[inline(always)]
    fn resolve_side(&mut self, ports: &Ports, description: &Description, side: usize) -> Fallible {
        let is_laid_out = description.layouts[side].is_some();
        if !is_laid_out && ports.parts(side).is_empty() {
            return Ok(());
        }
        let (cut, base) =
            (Cut::new(description, side, ports.division(side))?, self.memory[side].base);
        if is_laid_out && ports.is_used_whole(side) {
            self.places[side] = self.find(ports, side, description, cut)?;
        }
        for &(port, run) in ports.parts(side) {
            let run = run.and_then(|[first, end]| cut.together(first as usize..end as usize));
            self.places[port as usize] = match run {
                Some((offset, bytes)) => Place { start: base.wrapping_add(offset), bytes },
                None => self.find(ports, port as usize, description, cut)?,
            };
        }
        Ok(())
    }

    /// The place of any port but a whole scratch buffer.
    #[inline(never)]
    fn find(
        &mut self,
        ports: &Ports,
        index: usize,
        description: &Description,
        cut: Cut<'_>,
    ) -> Fallible<Place> {
        let (port, side) = (&ports.all()[index], ports.all()[index].side());
        let run = match *port {
            Port::Whole { .. } => Some(0..ports.blocks(side)),
            Port::Run { first, end, .. } => Some(first as usize..end as usize),
            _ => None,
        };
        let (base, layout) = (Base::Caller(side as u8), description.layouts[side].as_ref());
        let mut list = Collector { first: self.stretches.len(), stretches: &mut self.stretches };
        let mut add = |run| match layout {
            None => list.add(0, None, cut.bytes_of(run)),
            Some(layout) => list.add_laid_out(layout.blocks(), cut.bytes_of(run)),
        };
        let base = match *port {
            Port::Blocks { region, .. } => {
                ports.runs(&region).try_for_each(&mut add).map(|()| base)
            }
            Port::ScratchBlocks { whole, model, region, .. } => {
                list.add_scratch(ports, &cut, model, region).map(|()| Base::Scratch(whole))
            }
            _ => run.into_iter().try_for_each(add).map(|()| base),
        };
        let (base, first, bytes) = (base.ok_or_else(out_of_bounds)?, list.first, list.bytes());
        let offset = match &self.stretches[first..] {
            [] => Some(0),
            [Stretch { offset, datatype: None, .. }] => Some(*offset),
            _ => None,
        };
        self.lies[index] = match (offset, base) {
            (None, _) => Lies::Scattered(base, [first, self.stretches.len()].map(|it| it as u32)),
            (Some(offset), Base::Scratch(whole)) => Lies::InScratch(whole, offset),
            (Some(offset), _) => {
                return Ok(Place { start: self.memory[side].base.wrapping_add(offset), bytes });
            }
        };
        Ok(Place { bytes, ..Place::NOWHERE })
    }

    /// Adds a port of `bytes` at `start`, which is null if it only lends its size.
    pub fn add(&mut self, start: *mut u8, bytes: usize) -> u32 {
        let port = self.places.len() as u32;
        self.places.push(Place { start, bytes });
        self.lies.push(Lies::InScratch(port, 0));
        self.likes.push(port);
        port
    }

    /// Adds the pages for a buffer of `bytes`.
    pub fn add_pages(&mut self, bytes: usize, page_bytes: usize) -> Pages {
        let like = self.add(std::ptr::null_mut(), page_bytes);
        for _ in 0..bytes.div_ceil(page_bytes) {
            let page = self.add(std::ptr::null_mut(), 0);
            self.likes[page as usize] = like;
        }
        Pages { first: like + 1, page_bytes }
    }

    /// Moves a port whose bytes lie together into `pages`, which have room for it from `offset` on.
    pub fn move_to(&mut self, port: u32, pages: Pages, offset: usize) {
        self.places[port as usize].start = std::ptr::null_mut();
        self.lies[port as usize] = Lies::Paged(pages, offset);
    }

    /// How many bytes of `port` lie together from the byte `first` on, if it is in pages.
    pub fn rest_of_page(&self, port: u32, first: usize) -> Option<usize> {
        let Lies::Paged(Pages { page_bytes, .. }, offset) = self.lies[port as usize] else {
            return None;
        };
        Some(page_bytes - (offset + first) % page_bytes)
    }

    /// Looks at a few of the scratch buffers that have memory, and gives back those whose port `is_spent`.
    pub fn give_back_some(&mut self, pool: &mut Pool, is_spent: impl Fn(u32) -> bool) {
        for _ in 0..self.scratch.len().min(PAGES_PER_LOOK) {
            self.next_look %= self.scratch.len();
            if is_spent(self.scratch[self.next_look].0) {
                let (port, chunk) = self.scratch.swap_remove(self.next_look);
                self.places[port as usize] = Place::NOWHERE;
                pool.give_back(chunk);
            } else {
                self.next_look += 1;
            }
        }
    }

    /// Adds the ports that `other` has resolved, and gives the number of its first. It has used no scratch.
    pub fn append(&mut self, other: &Self) -> u32 {
        let (first, first_stretch) = (self.places.len() as u32, self.stretches.len() as u32);
        let moved = |base| match base {
            Base::Caller(side) => Base::At(other.memory[usize::from(side)].base),
            Base::Scratch(whole) => Base::Scratch(first + whole),
            Base::At(_) => base,
        };
        self.places.extend(&other.places);
        self.stretches.extend_from_slice(&other.stretches);
        self.likes.extend(other.likes.iter().map(|like| first + like));
        self.lies.extend(other.lies.iter().map(|lies| match *lies {
            Lies::InScratch(whole, at) => Lies::InScratch(first + whole, at),
            Lies::Paged(pages, at) => {
                Lies::Paged(Pages { first: first + pages.first, ..pages }, at)
            }
            Lies::Scattered(base, ends) => {
                Lies::Scattered(moved(base), ends.map(|end| first_stretch + end))
            }
        }));
        first
    }

    /// Has just the ports of `other`, as [`append`](Self::append) gives them.
    pub fn replace_with(&mut self, other: &Self) {
        self.places.clear();
        self.lies.clear();
        self.likes.clear();
        self.stretches.clear();
        self.append(other);
    }

    /// Where the bytes of `port` start, if they are known to lie together.
    #[inline(always)]
    pub fn start(&self, port: u32) -> Option<NonNull<u8>> {
        NonNull::new(self.places[port as usize].start)
    }

    /// The size of any port but a whole scratch buffer.
    pub fn bytes(&self, port: u32) -> usize {
        self.places[port as usize].bytes
    }

    /// Makes a port that one recv has to itself end after `bytes`.
    pub fn shorten(&mut self, port: u32, bytes: usize) {
        let place = &mut self.places[port as usize];
        place.bytes = place.bytes.min(bytes);
    }

    fn base(&mut self, base: Base, pool: &mut Pool) -> Fallible<*mut u8> {
        let whole = match base {
            Base::Caller(side) => return Ok(self.memory[usize::from(side)].base),
            Base::At(base) => return Ok(base),
            Base::Scratch(whole) => whole as usize,
        };
        if self.places[whole].start.is_null() {
            let chunk = pool.take(self.places[self.likes[whole] as usize].bytes)?;
            self.places[whole].start = chunk.start();
            self.scratch.push((whole as u32, chunk));
        }
        Ok(self.places[whole].start)
    }

    /// Where `bytes` of `port` lie, if they lie together.
    #[inline(always)]
    pub fn address(
        &mut self,
        port: u32,
        bytes: Range<usize>,
        pool: &mut Pool,
    ) -> Fallible<Option<NonNull<u8>>> {
        match self.start(port) {
            Some(start) => Ok(NonNull::new(start.as_ptr().wrapping_add(bytes.start))),
            None => self.search(port, bytes, pool),
        }
    }

    #[inline(never)]
    fn search(
        &mut self,
        port: u32,
        bytes: Range<usize>,
        pool: &mut Pool,
    ) -> Fallible<Option<NonNull<u8>>> {
        let (mut address, wanted) = (None, bytes.len());
        self.walk(port, bytes, pool, |span, _, len| {
            if let (Span::Together(at), true) = (span, len == wanted) {
                address = NonNull::new(at);
            }
            false
        })?;
        Ok(address)
    }

    /// Calls `visit` with each span among `bytes` of `port`, how many of `bytes` come before it, and its
    /// length, for as long as it returns true.
    #[inline]
    fn walk(
        &mut self,
        port: u32,
        bytes: Range<usize>,
        pool: &mut Pool,
        mut visit: impl FnMut(Span<'_>, usize, usize) -> bool,
    ) -> Fallible {
        let start = match self.lies[port as usize] {
            _ if bytes.is_empty() => return Ok(()),
            _ if self.start(port).is_some() => self.places[port as usize].start,
            Lies::InScratch(whole, at) => self.base(Base::Scratch(whole), pool)?.wrapping_add(at),
            Lies::Scattered(base, [first, end]) => {
                let base = self.base(base, pool)?;
                walk_stretches(base, &self.stretches[first as usize..end as usize], bytes, visit);
                return Ok(());
            }
            Lies::Paged(Pages { first, page_bytes }, offset) => {
                let mut at = bytes.start;
                while at < bytes.end {
                    let (page, within) = ((offset + at) / page_bytes, (offset + at) % page_bytes);
                    let start = self.base(Base::Scratch(first + page as u32), pool)?;
                    let len = (page_bytes - within).min(bytes.end - at);
                    if !visit(Span::Together(start.wrapping_add(within)), at - bytes.start, len) {
                        break;
                    }
                    at += len;
                }
                return Ok(());
            }
        };
        visit(Span::Together(start.wrapping_add(bytes.start)), 0, bytes.len());
        Ok(())
    }

    /// Packs `bytes` of `port` into `to`.
    ///
    /// # Safety
    /// The bytes are within a port of an op that is running, and `to` has room for them.
    #[inline(never)]
    pub unsafe fn read(
        &mut self,
        port: u32,
        bytes: Range<usize>,
        to: *mut u8,
        pool: &mut Pool,
    ) -> Fallible {
        self.walk(port, bytes, pool, |span, before, len| {
            // SAFETY: the caller's promise, and the checks of the program and of the run.
            unsafe {
                match span {
                    Span::Together(at) => copy(to.add(before), at, len),
                    Span::Typed(of, origin, packed) => pack(of, origin, packed, to.add(before)),
                }
            }
            true
        })
    }

    /// Unpacks `bytes` of `port` from `from`, unless they have landed there.
    ///
    /// # Safety
    /// As for [`read`](Self::read), and the op writes the port.
    #[inline(always)]
    pub unsafe fn write(
        &mut self,
        port: u32,
        bytes: Range<usize>,
        from: *const u8,
        pool: &mut Pool,
    ) -> Fallible {
        // SAFETY: the caller's promise, and the checks of the program and of the run.
        unsafe {
            let Some(start) = self.start(port) else {
                return self.unpack(port, bytes, from, pool);
            };
            let to = start.as_ptr().wrapping_add(bytes.start);
            copy_unless_there(to, from, bytes.end - bytes.start);
        }
        Ok(())
    }

    /// # Safety
    /// As for [`write`](Self::write).
    #[inline(never)]
    unsafe fn unpack(
        &mut self,
        port: u32,
        bytes: Range<usize>,
        from: *const u8,
        pool: &mut Pool,
    ) -> Fallible {
        self.walk(port, bytes, pool, |span, before, len| {
            // SAFETY: the caller's promise.
            unsafe {
                match span {
                    Span::Together(at) => copy_unless_there(at, from.add(before), len),
                    Span::Typed(of, origin, packed) => unpack(of, origin, packed, from.add(before)),
                }
            }
            true
        })
    }

    /// The way to the device of the input (`side` 0) or the output (1).
    pub fn site(&self, side: usize) -> Option<NonNull<Site>> {
        self.memory[side].site
    }

    /// Sets `rows` to where `bytes` of `port` lie. It touches none of them.
    pub fn rows(
        &mut self,
        port: u32,
        bytes: Range<usize>,
        rows: &mut Vec<Rows>,
        pool: &mut Pool,
    ) -> Fallible {
        rows.clear();
        self.walk(port, bytes, pool, |span, before, len| {
            match span {
                Span::Together(at) => rows.push(Rows::one(at.addr(), before, len)),
                Span::Typed(of, origin, packed) => rows_of(of, origin.addr(), packed, before, rows),
            }
            true
        })
    }

    #[inline]
    pub fn give_back_scratch(&mut self, pool: &mut Pool) {
        if !self.scratch.is_empty() {
            self.give_back_chunks(pool);
        }
    }

    #[inline(never)]
    fn give_back_chunks(&mut self, pool: &mut Pool) {
        for (port, chunk) in self.scratch.drain(..) {
            self.places[port as usize] = Place::NOWHERE;
            pool.give_back(chunk);
        }
    }
}

/// # Safety
/// As for a copy.
#[inline(always)]
unsafe fn copy_unless_there(to: *mut u8, from: *const u8, len: usize) {
    if to.cast_const() != from {
        // SAFETY: the caller's promise.
        unsafe { copy(to, from, len) }
    }
}

#[inline]
fn walk_stretches(
    base: *mut u8,
    stretches: &[Stretch],
    bytes: Range<usize>,
    mut visit: impl FnMut(Span<'_>, usize, usize) -> bool,
) {
    let first = stretches.partition_point(|stretch| stretch.end <= bytes.start);
    let mut begin = first.checked_sub(1).map_or(0, |before| stretches[before].end);
    for Stretch { offset, end, datatype } in &stretches[first..] {
        let (from, to) = (begin.max(bytes.start) - begin, bytes.end.min(*end) - begin);
        let start = base.wrapping_add(*offset);
        let span = match datatype {
            None => Span::Together(start.wrapping_add(from)),
            Some((datatype, first)) => Span::Typed(datatype, start, first + from..first + to),
        };
        if !visit(span, begin + from - bytes.start, to - from) || *end >= bytes.end {
            break;
        }
        begin = *end;
    }
}

/// Collects the stretches of one place, joining those that touch. Its methods give `None` if the place
/// would leave its buffer.
struct Collector<'a> {
    stretches: &'a mut Vec<Stretch>,
    first: usize,
}

impl Collector<'_> {
    fn bytes(&self) -> usize {
        self.stretches[self.first..].last().map_or(0, |it| it.end)
    }

    /// Adds `bytes` of what lies at `offset`.
    fn add(
        &mut self,
        offset: usize,
        datatype: Option<&Datatype>,
        bytes: Range<usize>,
    ) -> Option<()> {
        let (start, end) =
            (offset.wrapping_add(bytes.start), self.bytes().checked_add(bytes.len())?);
        let own = &mut self.stretches[self.first..];
        let begin = own.len().checked_sub(2).map_or(0, |before| own[before].end);
        let stretch = match (own.last_mut(), datatype) {
            _ if bytes.is_empty() => return Some(()),
            (Some(last @ Stretch { datatype: None, .. }), None)
                if last.offset.wrapping_add(last.end - begin) == start =>
            {
                last.end = end;
                return Some(());
            }
            (_, None) => Stretch { offset: start, end, datatype: None },
            (_, Some(of)) => Stretch { offset, end, datatype: Some((of.clone(), bytes.start)) },
        };
        self.stretches.push(stretch);
        Some(())
    }

    fn add_laid_out(&mut self, layout: &[LayoutBlock], packed: Range<usize>) -> Option<()> {
        if packed.end > layout.last().map_or(0, |it| it.packed.end) {
            return None;
        }
        let first = layout.partition_point(|block| block.packed.end <= packed.start);
        for block in layout[first..].iter().take_while(|block| block.packed.start < packed.end) {
            let within =
                |at: usize| at.clamp(block.packed.start, block.packed.end) - block.packed.start;
            let bytes = within(packed.start)..within(packed.end);
            self.add(block.displacement as usize, block.datatype.as_ref(), bytes)?;
        }
        Some(())
    }

    /// Adds `region` of a scratch buffer whose blocks are as long as those of `model` in `cut`.
    fn add_scratch(
        &mut self,
        ports: &Ports,
        cut: &Cut<'_>,
        model: Region,
        region: Region,
    ) -> Option<()> {
        let size_of = |blocks| {
            let part = model.range(blocks);
            ports.runs(&part).try_fold(0usize, |sum, run| sum.checked_add(cut.bytes_of(run).len()))
        };
        // A block and its offset, so that all runs are found in one walk over the model.
        let mut passed = (0, 0);
        for run in ports.runs(&region) {
            let (block, offset) = if passed.0 <= run.start { passed } else { (0, 0) };
            let start = offset + size_of(block..run.start)?;
            passed = (run.end, start + size_of(run)?);
            self.add(0, None, start..passed.1)?;
        }
        Some(())
    }
}
