//! Calls that find their own sizes. The core runs their stages, and this gives them types.

mod call;
#[cfg(feature = "serde")]
mod encoding;
#[cfg(feature = "serde")]
mod reduction;
#[cfg(feature = "serde")]
mod values;
mod vectors;
