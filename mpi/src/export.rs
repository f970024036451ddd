//! How a function is exported: under both of its names, beneath any profiling tool.
//!
//! `PMPI_X` runs this library's code. `MPI_X` does too, unless a tool that comes later in the search
//! order defines it: the call then goes there, and comes back as `PMPI_X`.

/// Exports `MPI_$name` and `PMPI_$name`. An error handler may throw an exception through them.
macro_rules! export {
    ($name:expr, ($($argument:ident: $type:ty),*) -> $result:ty $body:block) => {
        export!($name, ($($argument: $type),*) -> $result $body, after a tool std::convert::identity);
    };
    ($name:expr, ($($argument:ident: $type:ty),*) -> $result:ty $body:block, after a tool $after:expr) => {
        const _: () = {
            use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

            type Entry = unsafe extern "C-unwind" fn($($type),*) -> $result;

            static NEXT: AtomicPtr<()> = AtomicPtr::new(find_next as Entry as *mut ());

            #[inline(never)]
            unsafe extern "C-unwind" fn beneath($($argument: $type),*) -> $result $body

            #[cold]
            unsafe extern "C-unwind" fn find_next($($argument: $type),*) -> $result {
                let tool = $crate::host::tool_for(concat!("PMPI_", $name, "\0"));
                let next = tool.map_or(beneath as Entry as *mut (), |it| it.as_ptr().cast());
                NEXT.store(next, Relaxed);
                // SAFETY: it has this signature, and gets the program's own arguments.
                unsafe { std::mem::transmute::<*mut (), Entry>(next)($($argument),*) }
            }

            #[unsafe(export_name = concat!("MPI_", $name))]
            unsafe extern "C-unwind" fn plain($($argument: $type),*) -> $result {
                // SAFETY: as above.
                $after(unsafe { std::mem::transmute::<*mut (), Entry>(NEXT.load(Relaxed))($($argument),*) })
            }

            #[unsafe(export_name = concat!("PMPI_", $name))]
            unsafe extern "C-unwind" fn shifted($($argument: $type),*) -> $result {
                // SAFETY: the arguments are the program's own.
                unsafe { beneath($($argument),*) }
            }
        };
    };
}
