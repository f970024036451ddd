//! What an exact sum costs beside a plain one.

fn main() {}
