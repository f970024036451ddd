//! What calls read and write: elements, the containers that hold them, and how they are laid out.

#[cfg(feature = "ndarray")]
mod arrays;
pub(crate) mod datatype;
pub(crate) mod device;
pub(crate) mod disjoint;
pub(crate) mod element;
pub(crate) mod kinds;
pub(crate) mod layout;
pub(crate) mod several;
pub(crate) mod shared;
