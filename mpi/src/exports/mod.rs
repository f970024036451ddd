//! The exported functions that are not collectives, and the callbacks that the host makes.

/// Exports a function. `$pass_on` is a closure that calls the host's with the same arguments; it is
/// called at once unless rondel serves this job, which the body sees as `$job`.
macro_rules! intercept {
    ($(fn $name:ident($($argument:ident: $type:ty),*) |$job:ident, $pass_on:ident| $body:expr;)*) => {$(
        export!(stringify!($name), ($($argument: $type),*) -> std::ffi::c_int {
            // SAFETY: the arguments are the program's own.
            let $pass_on = || unsafe { $crate::host::pmpi!($name($($argument),*)) };
            let Some($job) = $crate::job::job() else { return $pass_on() };
            $body
        });
    )*};
}

mod communicators;
mod init;
mod memory;
mod requests;
mod several;
mod types;
