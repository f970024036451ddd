//! Sharing a process with a program that forks, handles signals and recurses as it likes.

mod fork;
mod threads;

pub use fork::{Inheritable, Origin, Resource, Uninherited};
pub use threads::{program_stack_bytes, without_signals};
