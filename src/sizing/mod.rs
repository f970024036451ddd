//! Calls that find their own sizes.
