//! Compositions.

mod mistakes;
mod numbers;
mod random;
mod steps;
