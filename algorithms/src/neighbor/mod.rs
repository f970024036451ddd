//! The five neighbor collectives: a block goes along each edge of a topology.
//!
//! A rank knows only its own edges, so it can pass nothing on. The calls differ only in whether
//! every destination gets the same block.

mod linear;

use rondel_schedule::Region;

use crate::Algorithm;

const COST: &str = "1 round, a message per edge";

pub(crate) const ALLGATHERS: &[Algorithm] =
    &[Algorithm::new("linear", |s| linear::write(s, |input, _| input)).costing(COST)];

pub(crate) const ALLTOALLS: &[Algorithm] =
    &[Algorithm::new("linear", |s| linear::write(s, Region::block)).costing(COST)];
