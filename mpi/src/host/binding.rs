//! Mending what the loader has bound, so that this library lies between the tools and the host.
//!
//! The loader gives this library every call of a name that it exports. That is wrong for the host's own
//! calls and for a function that the host lacks. It misses the calls of a tool that comes later in the
//! search order and finds the host with `dlsym`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_void};
use std::ptr::NonNull;
use std::sync::Once;

use super::loaded::{Object, with_objects};
use super::symbols::{find, keep_for_this_library};
use crate::warning::warn;

/// The `PMPI_` functions of this library, by their names without the `P`.
type Exports<'a> = BTreeMap<&'a [u8], usize>;

/// The objects after this library run their constructors first, so a tool has found the host by now. A
/// Fortran program's first call may be that tool's, and never come here.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        // SAFETY: the name is a C string.
        if !unsafe { libc::dlsym(libc::RTLD_NEXT, c"PMPI_Init".as_ptr()) }.is_null() {
            arrange();
        }
        // SAFETY: it only clears the error, which the program might take for its own.
        unsafe { libc::dlerror() };
    }
    on_load
};

/// Puts this library in its place, once the host is loaded.
pub fn arrange() {
    static ARRANGED: Once = Once::new();
    // Some tools define `PMPI_Init` too, but none has a reason to define this.
    let Some(landmark) = find(c"PMPI_Get_library_version") else { return };
    ARRANGED.call_once(|| {
        // A program may look for `MPI_Session_init` before it calls anything.
        hide_what_the_host_lacks();
        let outcome = with_objects(|objects| {
            let (Some(this), Some(host)) = (
                objects.iter().position(|it| it.is_this_library()),
                objects.iter().position(|it| it.holds(landmark.addr().get())),
            ) else {
                return Ok(());
            };
            let exports = objects[this].symbols().filter(|it| it.is_shifted());
            let mut exports: Exports =
                exports.filter_map(|it| Some((it.function(), it.address?))).collect();
            keep_calls_within(objects[host], &exports)?;
            let between = objects.get(this + 1..host).unwrap_or_default().iter().copied();
            // This library calls such a definition, so what that calls must not lead back here.
            let defined =
                between.clone().flat_map(Object::symbols).filter(|it| it.address.is_some());
            defined.filter(|it| it.is_shifted()).for_each(|it| _ = exports.remove(it.function()));
            let tools: Vec<_> = between.filter(|&it| skips_shifted_names(it, &exports)).collect();
            if tools.is_empty() { Ok(()) } else { lead_here(&tools, objects[host], &exports) }
        });
        if let Err(cause) = outcome {
            warn(format_args!("it cannot change how the host's names are bound: {cause}"));
        }
    });
}

/// The next definition of the `MPI_` form of `shifted`, unless that is the host's: a profiling tool's, or a
/// stand-in for an MPI. `shifted` begins with `PMPI_`, and ends in a NUL.
#[cold]
pub fn tool_for(shifted: &str) -> Option<NonNull<c_void>> {
    arrange();
    let [shifted, plain] = [shifted, &shifted[1..]]
        .map(|it| CStr::from_bytes_with_nul(it.as_bytes()).expect("the macro adds the NUL"));
    let next = find(plain)?;
    // Whatever defines both forms is beneath this library. Another may redefine one of the host's.
    let is_beneath = with_objects(|objects| {
        let holder = objects.iter().find(|it| it.holds(next.addr().get()));
        holder.is_some_and(|it| it.symbols().any(|it| it.name == shifted && it.address.is_some()))
    });
    (!is_beneath).then_some(next)
}

/// The host's I/O calls collectives and waits by name. Those are no calls of the program, and may come
/// from any thread or under the host's locks.
fn keep_calls_within(host: Object, exports: &Exports) -> rustix::io::Result<()> {
    let mut references = host.references().filter(|it| exports.contains_key(it.1.function()));
    references.try_for_each(|(place, symbol)| {
        // SAFETY: it is the function that the host would call without this library.
        symbol.address.map_or(Ok(()), |own| unsafe { host.write(place, own) })
    })
}

/// Whether it wraps a function of this library without naming its `PMPI_` form.
fn skips_shifted_names(tool: Object, exports: &Exports) -> bool {
    let (shifted, plain): (Vec<_>, Vec<_>) = tool.symbols().partition(|it| it.is_shifted());
    let shifted: BTreeSet<_> = shifted.iter().map(|it| it.function()).collect();
    let mut wrapped = plain.iter().filter(|it| it.address.is_some()).map(|it| it.function());
    wrapped.any(|it| exports.contains_key(it) && !shifted.contains(it))
}

/// Gives `tools` this library's functions in place of the host's: both those that they will look up, and
/// those that they have.
fn lead_here(tools: &[Object], host: Object, exports: &Exports) -> rustix::io::Result<()> {
    let mut replaced = BTreeMap::new();
    for symbol in host.symbols() {
        if let (Some(hosts), Some(&own)) = (symbol.address, exports.get(symbol.function())) {
            keep_for_this_library(symbol.name, hosts);
            replaced.insert(hosts, own);
            // SAFETY: this library's function takes the place of the host's.
            unsafe { host.redefine(&symbol, own)? };
        }
    }
    for (tool, place) in tools.iter().flat_map(|tool| tool.variables().map(move |it| (tool, it))) {
        // SAFETY: the word is mapped, and as above.
        unsafe {
            replaced.get(&place.read_volatile()).map_or(Ok(()), |&it| tool.write(place, it))?
        };
    }
    Ok(())
}

/// Makes null the weak references to functions that this library exports but the host lacks, in the
/// objects that are loaded now.
///
/// A program built for several versions of MPI, as mpi4py is, refers to newer functions weakly and falls
/// back on older ones where they are null. A call that has to be passed on would have nowhere to go.
pub fn hide_what_the_host_lacks() {
    let for_each_weak = |visit: &mut dyn FnMut(Object, *mut usize, &[u8])| {
        with_objects(|objects| {
            let Some(this) = objects.iter().find(|it| it.is_this_library()) else { return };
            for &object in objects {
                let weak = object.references().filter(|it| it.1.is_weak && it.1.address.is_none());
                // SAFETY: the place of a relocation is mapped.
                let bound_here = weak.filter(|it| this.holds(unsafe { it.0.read_unaligned() }));
                bound_here.for_each(|(place, symbol)| visit(object, place, symbol.function()));
            }
        })
    };
    let mut lacking = BTreeSet::new();
    for_each_weak(&mut |_, _, function| _ = lacking.insert(function.to_vec()));
    lacking
        .retain(|it| find(&CString::new([b"P", &**it].concat()).expect("it has no NUL")).is_none());
    if !lacking.is_empty() {
        for_each_weak(&mut |object, place, function| {
            // SAFETY: a weak reference may be null.
            let outcome = lacking.get(function).map(|_| unsafe { object.write(place, 0) });
            if let Some(Err(cause)) = outcome {
                warn(format_args!("it cannot hide {}: {cause}", function.escape_ascii()));
            }
        });
    }
}
