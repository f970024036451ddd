//! Fortran's `MPI_Init` and `MPI_Init_thread`, which need not call C's.
//!
//! Every rank must take part in start-up, even just to object: the others may have started from C.

use std::ffi::{CStr, c_int, c_void};

use crate::host::{SUCCESS, find, find_in_others, pmpi};
use crate::report;

fn hosts(name: &str) -> *mut c_void {
    let name = CStr::from_bytes_with_nul(name.as_bytes()).expect("the macro adds the NUL");
    let Some(address) = find_in_others(name) else {
        report::warn(format_args!("the host MPI has no {}", name.to_string_lossy()));
        // As the loader would have, without this library.
        std::process::exit(127);
    };
    address.as_ptr()
}

fn start_if_initialised() {
    let mut is_initialised = 0;
    // Serial builds of some programs have a stand-in for the Fortran routine, and no MPI.
    if find(c"PMPI_Initialized").is_some() {
        // SAFETY: it takes only a place for its answer.
        unsafe { pmpi!(Initialized(&raw mut is_initialised)) };
    }
    if is_initialised != 0 {
        super::init::start(SUCCESS);
    }
}

macro_rules! export {
    ($parameters:tt: $($name:literal)*) => { $(export!($name $parameters);)* };
    ($name:literal ($($argument:ident),*)) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn exported($($argument: *mut c_int),*) {
                type Routine = unsafe extern "C" fn($($argument: *mut c_int),*);
                // SAFETY: the host's routine of the same name gets the program's own arguments.
                unsafe {
                    std::mem::transmute::<*mut c_void, Routine>(hosts(concat!($name, "\0")))($($argument),*);
                }
                start_if_initialised();
            }
        };
    };
}

// Compilers differ in how they spell a routine's symbol.
export!((error): "mpi_init_" "mpi_init__" "mpi_init" "MPI_INIT" "mpi_init_f08_");
export!(
    (required, provided, error):
    "mpi_init_thread_" "mpi_init_thread__" "mpi_init_thread" "MPI_INIT_THREAD" "mpi_init_thread_f08_"
);
