//! Cartesian grids of ranks.

use crate::Neighbors;

/// Ranks laid out in a box, each of whose dimensions may wrap round.
///
/// They are numbered as in MPI: row-major, so the last coordinate runs fastest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    /// No length is 0, and their product fits an `isize`.
    dims: Vec<usize>,
    periodic: Vec<bool>,
}

/// Why some dimensions make no grid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct GridError(String);

impl Grid {
    /// A grid with a length and a flag for each dimension. With no dimensions it has one rank.
    #[doc(hidden)]
    pub fn new(dims: &[usize], periodic: &[bool]) -> Result<Self, GridError> {
        if dims.len() != periodic.len() {
            let (dims, flags) = (dims.len(), periodic.len());
            let cause =
                format!("a grid of {dims} dimensions needs as many periodic flags, not {flags}");
            return Err(GridError(cause));
        }
        if let Some(dimension) = dims.iter().position(|&length| length == 0) {
            return Err(GridError(format!("dimension {dimension} of the grid has length 0")));
        }
        let ranks = dims.iter().try_fold(1usize, |ranks, &length| ranks.checked_mul(length));
        if ranks.is_none_or(|ranks| isize::try_from(ranks).is_err()) {
            return Err(GridError(format!("a grid of {dims:?} has too many ranks to count")));
        }
        Ok(Self { dims: dims.to_vec(), periodic: periodic.to_vec() })
    }

    /// Lengths whose product is `ranks`, longest first, as `MPI_Dims_create` gives them: the first
    /// is as short as it can be, then the second, and so on.
    ///
    /// There are always `dimensions` of them, so no dimensions hold one rank whatever `ranks` is.
    pub fn balanced(ranks: usize, dimensions: usize) -> Vec<usize> {
        let small = (1..=ranks.isqrt()).filter(|&divisor| ranks.is_multiple_of(divisor));
        let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, ranks / divisor]).collect();
        divisors.sort_unstable();
        divisors.dedup();
        let mut dims = factors(ranks, dimensions, &divisors).unwrap_or_default();
        dims.reverse();
        dims.resize(dimensions, ranks.min(1));
        dims
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.dims.iter().product()
    }

    /// The length of each dimension.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// Whether each dimension wraps round.
    pub fn periodic(&self) -> &[bool] {
        &self.periodic
    }

    /// Where `rank` lies.
    ///
    /// # Panics
    /// If the grid has no such rank.
    #[track_caller]
    pub fn coordinates(&self, rank: usize) -> Vec<usize> {
        let mut stride = self.ranks();
        assert!(rank < stride, "no rank {rank} in a grid of {stride}");
        let coordinate = |&length: &usize| {
            stride /= length;
            rank / stride % length
        };
        self.dims.iter().map(coordinate).collect()
    }

    /// The rank at `coordinates`, which wrap round in periodic dimensions. `None` beyond the end
    /// of another dimension, or unless there is one coordinate for each.
    pub fn rank_at(&self, coordinates: &[isize]) -> Option<usize> {
        if coordinates.len() != self.dims.len() {
            return None;
        }
        coordinates.iter().enumerate().try_fold(0, |rank, (dimension, &coordinate)| {
            Some(rank * self.dims[dimension] + self.wrapped(dimension, coordinate as i128)?)
        })
    }

    /// The rank `distance` from `rank` along `dimension`. `None` beyond an end that does not wrap,
    /// or if the grid has no such rank or dimension.
    pub fn shifted(&self, rank: usize, dimension: usize, distance: isize) -> Option<usize> {
        let length = *self.dims.get(dimension).filter(|_| rank < self.ranks())?;
        let stride: usize = self.dims[dimension + 1..].iter().product();
        let from = rank / stride % length;
        let to = self.wrapped(dimension, from as i128 + distance as i128)?;
        Some(rank - from * stride + to * stride)
    }

    /// The edges of `rank`: for each dimension, the neighbour below and then the one above.
    pub fn neighbors(&self, rank: usize) -> Neighbors {
        let sides = |dimension| [-1, 1].map(|distance| self.shifted(rank, dimension, distance));
        Neighbors::in_grid((0..self.dims.len()).flat_map(sides).collect())
    }

    fn wrapped(&self, dimension: usize, coordinate: i128) -> Option<usize> {
        let inside = coordinate.rem_euclid(self.dims[dimension] as i128);
        (self.periodic[dimension] || inside == coordinate).then_some(inside as usize)
    }
}

/// At most `count` factors above 1 whose product is `ranks`, in rising order, with the last as
/// small as it can be. They come from `divisors`, which rise too.
fn factors(ranks: usize, count: usize, divisors: &[usize]) -> Option<Vec<usize>> {
    if ranks == 1 {
        return Some(Vec::new());
    }
    let exponent = count.min(usize::BITS as usize) as u32;
    divisors.iter().enumerate().find_map(|(index, &largest)| {
        if !ranks.is_multiple_of(largest) || largest.saturating_pow(exponent) < ranks {
            return None;
        }
        let mut others = factors(ranks / largest, count - 1, &divisors[..=index])?;
        others.push(largest);
        Some(others)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn balanced_lengths_are_as_even_as_the_factors_allow() {
        assert_eq!(Grid::balanced(6, 2), [3, 2]);
        assert_eq!(Grid::balanced(7, 3), [7, 1, 1]);
        // Dealing out prime factors one by one would give 12 × 6 and 10 × 6 × 6.
        assert_eq!(Grid::balanced(72, 2), [9, 8]);
        assert_eq!(Grid::balanced(360, 3), [9, 8, 5]);
        assert_eq!(Grid::balanced(1 << 20, 3), [128, 128, 64]);
        assert_eq!(Grid::balanced(0, 2), [0, 0]);
        assert_eq!(Grid::balanced(5, 0), []);
    }

    #[test]
    fn balanced_lengths_hold_every_rank_and_never_rise() {
        for ranks in 1..=500 {
            for dimensions in [1, 2, 3, 4, 100] {
                let dims = Grid::balanced(ranks, dimensions);
                assert_eq!((dims.len(), dims.iter().product()), (dimensions, ranks));
                assert!(dims.is_sorted_by(|a, b| a >= b), "{dims:?}");
            }
        }
    }

    #[test]
    fn the_last_coordinate_runs_fastest() {
        let grid = Grid::new(&[2, 3, 4], &[false; 3]).unwrap();
        assert_eq!(grid.coordinates(1), [0, 0, 1]);
        assert_eq!(grid.coordinates(18), [1, 1, 2]);
        for rank in 0..grid.ranks() {
            let at: Vec<_> = grid.coordinates(rank).into_iter().map(|c| c as isize).collect();
            assert_eq!(grid.rank_at(&at), Some(rank));
        }
    }

    #[test]
    fn only_periodic_dimensions_wrap() {
        let grid = Grid::new(&[2, 3], &[false, true]).unwrap();
        assert_eq!(grid.rank_at(&[1, -1]), Some(5));
        assert_eq!([[2, 0], [-1, 0]].map(|at| grid.rank_at(&at)), [None; 2]);
        assert_eq!(grid.shifted(5, 1, isize::MAX), Some(3));
        assert_eq!(grid.shifted(5, 0, isize::MIN), None);
        assert_eq!(grid.neighbors(0).sources, [None, Some(3), Some(2), Some(1)]);
    }

    #[test]
    fn nothing_lies_outside_the_grid() {
        let grid = Grid::new(&[2, 3], &[true; 2]).unwrap();
        assert_eq!([grid.rank_at(&[0]), grid.shifted(6, 0, 1), grid.shifted(0, 2, 1)], [None; 3]);
    }

    #[test]
    fn a_grid_of_no_dimensions_is_one_rank_without_neighbours() {
        let grid = Grid::new(&[], &[]).unwrap();
        assert_eq!((grid.ranks(), grid.rank_at(&[])), (1, Some(0)));
        assert_eq!(grid.neighbors(0).sources, []);
    }

    #[test]
    fn impossible_dimensions_are_refused() {
        let refusal = |dims: &[usize], periodic| Grid::new(dims, periodic).unwrap_err().0;
        assert_eq!(
            refusal(&[2], &[]),
            "a grid of 1 dimensions needs as many periodic flags, not 0"
        );
        assert_eq!(refusal(&[2, 0], &[true; 2]), "dimension 1 of the grid has length 0");
        for dims in [[usize::MAX, 1], [usize::MAX / 2, 3]] {
            assert!(refusal(&dims, &[true; 2]).ends_with("has too many ranks to count"));
        }
    }
}
