//! Outlines: what the ranks of a composition tell each other of its parts.
