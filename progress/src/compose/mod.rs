//! Compositions: the programs of several calls, and users' steps, linked into one.
