//! Turns schedules, timings and timelines into something to look at. Internal to `rondel`, and not
//! stable.
//!
//! Nothing here communicates, reads a clock or is on the way of a call.

#![forbid(unsafe_code)]

pub mod show;
pub mod simulate;
pub mod trace;
pub mod tuning;
