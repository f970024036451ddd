//! The file of `RONDEL_TRACE`: all ranks' timelines on one clock.

pub mod clock;
pub mod events;
mod lanes;
