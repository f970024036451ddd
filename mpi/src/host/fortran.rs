//! Fortran programs, which are served only if all of their calls come through the `MPI_` names.
//!
//! That holds for MPICH's `mpif.h` and `use mpi`. Its `mpi_f08`, and all of Open MPI's bindings, call
//! some `PMPI_` names. They would hand this library's requests to the host, or wait there for a rank
//! that made the same call from C.

use std::ffi::CString;

use super::Abi;
use super::loaded;

/// The files of the hosts and their bindings, which name every Fortran routine.
const HOST_FILES: [&str; 4] = ["libmpi.", "libmpi_", "libmpifort", "libmpich"];

/// Whether a symbol is spelled as a Fortran routine of MPI is. C's are in mixed case.
fn looks_like_fortran(name: &[u8]) -> bool {
    let starts = |prefixes: [&[u8]; 2]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    starts([b"mpi_", b"pmpi_"])
        || (starts([b"MPI_", b"PMPI_"]) && !name.iter().any(u8::is_ascii_lowercase))
}

/// Whether a call to such a symbol would reach the host behind this library's back.
fn bypasses(abi: Abi, name: &str) -> bool {
    let exists =
        |name: String| CString::new(name).is_ok_and(|it| loaded::find_in_others(&it).is_some());
    if name.contains("_f08") || name.starts_with(['p', 'P']) {
        return exists(name.to_owned());
    }
    // Constants, and other libraries' functions with the same prefix, have no profiling twin.
    abi != Abi::Mpich && (exists(format!("p{name}")) || exists(format!("P{name}")))
}

/// Fails if code that is loaded by now makes Fortran calls that this library would not see.
pub fn check(abi: Abi) -> Result<(), String> {
    let is_the_programs = |file: &str| !HOST_FILES.iter().any(|host| file.starts_with(host));
    let named = loaded::symbols_named(is_the_programs, looks_like_fortran);
    match named.iter().find(|(_, name)| bypasses(abi, name)) {
        Some((file, name)) => Err(format!("{file} calls Fortran's {name}, which bypasses it")),
        None => Ok(()),
    }
}
