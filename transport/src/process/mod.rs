//! Sharing a process with a program that forks, handles signals and recurses as it likes.

mod descriptors;
mod exit;
mod fork;
#[cfg(not(loom))]
mod life;
#[cfg(not(loom))]
pub(crate) mod sockets;
mod threads;
#[cfg(not(loom))]
mod user;

pub use descriptors::{is_out_of_descriptors, make_room_for_descriptors, naming_descriptor_limit};
pub use exit::on_successful_exit;
pub use fork::{Inheritable, Origin, Resource, Uninherited, between_forks};
#[cfg(not(loom))]
pub(crate) use life::sign_of_life;
pub use threads::{program_stack_bytes, without_signals};
#[cfg(not(loom))]
pub(crate) use user::{is_same_user, outer_user};
