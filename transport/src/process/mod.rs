//! Sharing a process with a program that forks, handles signals and recurses as it likes.

mod deadline;
mod descriptors;
mod exit;
mod fork;
mod life;
mod memory;
pub mod sockets;
mod threads;
mod user;

pub use deadline::Deadline;
pub use descriptors::{is_out_of_descriptors, make_room_for_descriptors, naming_descriptor_limit};
pub use exit::on_successful_exit;
pub use fork::{Inheritable, Origin, Resource, Uninherited, between_forks};
pub use life::sign_of_life;
pub use memory::{base_of, return_free_pages};
pub use threads::{program_stack_bytes, start_thread, without_signals};
pub use user::{is_same_user, outer_user};
