//! Puts `librondel_mpi.so` into the `rondel` command, since Cargo installs only programs.
//!
//! Stable Cargo tells a crate nothing of a dependency's shared library. But it builds that together with
//! the dependency's rlib, under the same name, and gives the compiler the rlib's path.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, absolute};

use proc_macro::TokenStream;

fn library() -> Option<String> {
    let file = std::env::args_os().find_map(|argument| {
        let path = argument.to_str()?.strip_prefix("rondel_mpi=")?.strip_suffix(".rlib")?;
        absolute(Path::new(&format!("{path}.so"))).ok()
    })?;
    let mut hasher = DefaultHasher::new();
    hasher.write(&std::fs::read(&file).ok()?);
    Some(format!("Some(({}u64, include_bytes!({:?})))", hasher.finish(), file.to_str()?))
}

/// The library's hash and bytes, or `None` where none is built: in a check, or for a static target.
#[proc_macro]
pub fn mpi_library(_: TokenStream) -> TokenStream {
    library().as_deref().unwrap_or("None").parse().expect("it is an expression")
}
