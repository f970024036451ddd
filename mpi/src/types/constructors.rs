//! What each of MPI's constructors makes of its arguments.

use std::ffi::c_int;
use std::slice::Iter;

use rondel_schedule::{Datatype, DatatypeError, Order};

use super::Type;
use crate::host::Host;
use crate::threads::Counted;

/// The arguments of a constructor, read in the order of its declaration.
pub struct Arguments<'a> {
    pub integers: Iter<'a, c_int>,
    pub addresses: Iter<'a, isize>,
    /// A large-count constructor has its counts and addresses here.
    pub large: Option<Iter<'a, i64>>,
}

impl Arguments<'_> {
    fn integer(&mut self) -> c_int {
        self.integers.next().map_or(0, |it| *it)
    }

    fn offset(&mut self) -> isize {
        match &mut self.large {
            Some(large) => large.next().map_or(0, |it| *it) as isize,
            None => self.integer() as isize,
        }
    }

    fn count(&mut self) -> usize {
        self.offset() as usize
    }

    fn address(&mut self) -> isize {
        if self.large.is_some() { self.offset() } else { *self.addresses.next().unwrap_or(&0) }
    }

    fn list<T>(&mut self, len: usize, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..len).map(|_| read(self)).collect()
    }

    /// The lengths and displacements of an indexed type or a struct.
    fn blocks(&mut self, is_one_length: bool, in_bytes: bool) -> Vec<(usize, isize)> {
        let len = self.count();
        let lengths =
            if is_one_length { vec![self.count(); len] } else { self.list(len, Self::count) };
        let read = if in_bytes { Self::address } else { Self::offset };
        lengths.into_iter().map(|length| (length, read(self))).collect()
    }
}

/// The type that `combiner` makes of `parts`, apart from its bounds, unless it is unknown.
pub fn construct(
    host: &Host,
    combiner: c_int,
    arguments: &mut Arguments,
    parts: &[Counted<Type>],
) -> Result<Option<Datatype>, DatatypeError> {
    let is = |other: c_int| combiner == other;
    if is(host.structure) {
        let blocks = arguments.blocks(false, true).into_iter().zip(parts);
        let blocks = blocks.map(|((length, at), part)| (length, at, &part.datatype));
        return Datatype::structure(blocks).map(Some);
    }
    let [part] = parts else { return Ok(None) };
    let element = &part.datatype;
    let made = if is(host.dup) || is(host.resized) {
        Ok(element.clone())
    } else if is(host.contiguous) {
        Datatype::contiguous(arguments.count(), element)
    } else if is(host.vector) {
        Datatype::vector(arguments.count(), arguments.count(), arguments.offset(), element)
    } else if is(host.hvector) {
        Datatype::hvector(arguments.count(), arguments.count(), arguments.address(), element)
    } else if is(host.indexed) || is(host.indexed_block) {
        Datatype::indexed(arguments.blocks(is(host.indexed_block), false), element)
    } else if is(host.hindexed) || is(host.hindexed_block) {
        Datatype::hindexed(arguments.blocks(is(host.hindexed_block), true), element)
    } else if is(host.subarray) {
        let dimensions = arguments.integer() as usize;
        let [sizes, subsizes, starts] =
            [(); 3].map(|()| arguments.list(dimensions, Arguments::count));
        let order = if arguments.integer() == host.order_c { Order::C } else { Order::Fortran };
        Datatype::subarray(&sizes, &subsizes, &starts, order, element)
    } else if is(host.darray) {
        distributed_array(host, arguments, element)
    } else {
        return Ok(None);
    };
    made.map(Some)
}

/// One process's share of an array that is dealt out over a grid, in cycles of blocks.
fn distributed_array(
    host: &Host,
    arguments: &mut Arguments,
    element: &Datatype,
) -> Result<Datatype, DatatypeError> {
    let [_, rank, dimensions] = [(); 3].map(|()| arguments.integer() as usize);
    let sizes = arguments.list(dimensions, Arguments::count);
    let [distributions, blocks, processes] =
        [(); 3].map(|()| arguments.list(dimensions, Arguments::integer));
    let mut fastest_first: Vec<usize> = (0..dimensions).collect();
    if arguments.integer() == host.order_c {
        fastest_first.reverse();
    }
    fastest_first.into_iter().try_fold(element.clone(), |inner, dimension| {
        let (size, owners, extent) =
            (sizes[dimension], processes[dimension] as usize, inner.extent());
        // The grid of processes is row-major whatever the order of the array.
        let coordinate =
            rank / processes[dimension + 1..].iter().product::<c_int>() as usize % owners;
        let block = match (distributions[dimension], blocks[dimension] == host.default_darg) {
            (kind, true) if kind == host.distribute_cyclic => 1,
            (kind, false) if kind == host.distribute_block || kind == host.distribute_cyclic => {
                blocks[dimension] as usize
            }
            _ => size.div_ceil(owners),
        };
        let (first, cycle) = (coordinate * block, (owners * block).max(1));
        let whole_blocks = (size + cycle).saturating_sub(first + block) / cycle;
        let rest_at = first + whole_blocks * cycle;
        let whole = Datatype::vector(whole_blocks, block, cycle as isize, &inner)?;
        let rest = (size.saturating_sub(rest_at), rest_at as isize * extent, &inner);
        let share = Datatype::structure([(1, first as isize * extent, &whole), rest])?;
        Datatype::resized(0, size as isize * extent, &share)
    })
}
