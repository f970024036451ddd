//! Random datatypes, each beside its type map written out byte by byte, as MPI defines it.

use fastrand::Rng;
use rondel_schedule::{Basic, Datatype, Order};

#[derive(Clone, Debug, Default)]
pub struct TypeMap {
    /// Each byte's offset and basic type, in packed order.
    pub bytes: Vec<(isize, Option<Basic>)>,
    /// The bounds of each value, with its padding.
    values: Vec<(isize, isize)>,
    /// Each pair of lower and upper markers.
    markers: Vec<(isize, isize)>,
}

impl TypeMap {
    fn leaf(basic: Option<Basic>, fields: &[(usize, usize)], extent: usize) -> Self {
        let offsets = fields.iter().flat_map(|&(offset, len)| offset..offset + len);
        let bytes = offsets.map(|offset| (offset as isize, basic)).collect();
        Self {
            bytes,
            values: Vec::from_iter((extent > 0).then_some((0, extent as isize))),
            markers: vec![],
        }
    }

    /// Blocks, each a length, a displacement in bytes and a map.
    pub fn of_blocks<'a>(blocks: impl IntoIterator<Item = (usize, isize, &'a Self)>) -> Self {
        let mut whole = Self::default();
        for (length, displacement, map) in blocks {
            let extent = map.extent();
            for at in (0..length as isize).map(|index| displacement + index * extent) {
                whole.bytes.extend(map.bytes.iter().map(|&(offset, basic)| (offset + at, basic)));
                whole.values.extend(map.values.iter().map(|(low, high)| (low + at, high + at)));
                whole.markers.extend(map.markers.iter().map(|(low, high)| (low + at, high + at)));
            }
        }
        whole
    }

    fn resized(self, lower_bound: isize, extent: isize) -> Self {
        Self { markers: vec![(lower_bound, lower_bound + extent)], ..self }
    }

    fn bounding(&self) -> impl Iterator<Item = &(isize, isize)> {
        if self.markers.is_empty() { self.values.iter() } else { self.markers.iter() }
    }

    pub fn lower_bound(&self) -> isize {
        self.bounding().map(|pair| pair.0).min().unwrap_or(0)
    }

    pub fn extent(&self) -> isize {
        self.bounding().map(|pair| pair.1).max().unwrap_or(0) - self.lower_bound()
    }

    pub fn offsets(&self) -> Vec<isize> {
        self.bytes.iter().map(|byte| byte.0).collect()
    }

    pub fn true_bounds(&self) -> std::ops::Range<isize> {
        let offsets = self.bytes.iter().map(|byte| byte.0);
        offsets.clone().min().unwrap_or(0)..offsets.max().map_or(0, |last| last + 1)
    }

    pub fn overlaps(&self) -> bool {
        let mut offsets = self.offsets();
        offsets.sort_unstable();
        offsets.windows(2).any(|pair| pair[0] == pair[1])
    }
}

/// A type of up to `depth` constructors, and a few hundred bytes at most.
pub fn random(rng: &mut Rng, depth: usize) -> (Datatype, TypeMap) {
    loop {
        let (datatype, map) = if depth == 0 { leaf(rng) } else { derived(rng, depth) };
        if map.bytes.len() <= 300 && map.extent().abs() <= 4000 {
            return (datatype, map);
        }
    }
}

/// A count that is small, and seldom zero.
pub fn count(rng: &mut Rng) -> usize {
    if rng.u8(..24) == 0 { 0 } else { rng.usize(1..=4) }
}

fn leaf(rng: &mut Rng) -> (Datatype, TypeMap) {
    if rng.bool() {
        let len = count(rng);
        return (Datatype::opaque(len), TypeMap::leaf(None, &[(0, len)], len));
    }
    let basic = Basic::ALL[rng.usize(..Basic::ALL.len())];
    // Unpacking changes the bytes of a `bool`, which the model does not know of.
    let basic = if basic == Basic::Bool { Basic::U8 } else { basic };
    let (fields, extent) = basic.fields();
    (Datatype::basic(basic), TypeMap::leaf(Some(basic), fields, extent))
}

fn derived(rng: &mut Rng, depth: usize) -> (Datatype, TypeMap) {
    let (element, map) = random(rng, depth - 1);
    let (blocks, length, extent) = (count(rng), count(rng), map.extent());
    let reach = 8 + 4 * extent.abs();
    let strided =
        |stride| TypeMap::of_blocks((0..blocks).map(|i| (length, i as isize * stride, &map)));
    let listed = |list: &[(usize, isize)], unit| {
        TypeMap::of_blocks(list.iter().map(|&(length, at)| (length, at * unit, &map)))
    };
    let (datatype, map) = match rng.u8(..9) {
        0 => (Datatype::contiguous(length, &element), listed(&[(length, 0)], 1)),
        1 => {
            let stride = rng.isize(-6..=6);
            (Datatype::vector(blocks, length, stride, &element), strided(stride * extent))
        }
        2 => {
            let stride = rng.isize(-reach..=reach);
            (Datatype::hvector(blocks, length, stride, &element), strided(stride))
        }
        3 => {
            let list: Vec<_> = (0..blocks).map(|_| (count(rng), rng.isize(-8..=8))).collect();
            (Datatype::indexed(list.clone(), &element), listed(&list, extent))
        }
        4 => {
            let list: Vec<_> = (0..blocks).map(|_| (length, rng.isize(-reach..=reach))).collect();
            (Datatype::hindexed(list.clone(), &element), listed(&list, 1))
        }
        5 => {
            let mut members = vec![(length, rng.isize(-reach..=reach), (element, map))];
            for _ in 0..blocks {
                let depth = rng.usize(..depth);
                members.push((count(rng), rng.isize(-reach..=reach), random(rng, depth)));
            }
            (
                Datatype::structure(members.iter().map(|(length, at, of)| (*length, *at, &of.0))),
                TypeMap::of_blocks(members.iter().map(|(length, at, of)| (*length, *at, &of.1))),
            )
        }
        6 => return subarray(rng, &element, &map),
        _ => {
            let reach = if rng.bool() { 8 } else { reach };
            let (lower_bound, extent) = (rng.isize(-8..=8), rng.isize(-reach..=reach));
            (Datatype::resized(lower_bound, extent, &element), map.resized(lower_bound, extent))
        }
    };
    (datatype.unwrap(), map)
}

fn subarray(rng: &mut Rng, element: &Datatype, map: &TypeMap) -> (Datatype, TypeMap) {
    let subsizes: Vec<_> = (0..rng.usize(1..=3)).map(|_| count(rng)).collect();
    let starts: Vec<_> = subsizes.iter().map(|_| rng.usize(..2)).collect();
    let sizes: Vec<_> =
        subsizes.iter().zip(&starts).map(|(n, at)| n + at + rng.usize(..2)).collect();
    let order = if rng.bool() { Order::C } else { Order::Fortran };

    let total: usize = sizes.iter().product();
    let is_inside = |&index: &usize| {
        (0..sizes.len()).all(|d| {
            let faster = if order == Order::C { &sizes[d + 1..] } else { &sizes[..d] };
            let coordinate = index / faster.iter().product::<usize>() % sizes[d];
            (starts[d]..starts[d] + subsizes[d]).contains(&coordinate)
        })
    };
    let extent = map.extent();
    let blocks = (0..total).filter(is_inside).map(|index| (1, index as isize * extent, map));
    let datatype = Datatype::subarray(&sizes, &subsizes, &starts, order, element).unwrap();
    (datatype, TypeMap::of_blocks(blocks).resized(0, total as isize * extent))
}
