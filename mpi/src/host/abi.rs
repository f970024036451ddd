//! Which ABI the host has, by what it does and not by its name.
//!
//! A handle of the wrong ABI would crash the host. So it first shows its own null handles, and is given
//! one of this library's only once those are right.

use std::ffi::{CString, c_int};

use super::constants::{Abi, Constants, Spelling};
use super::{SUCCESS, find, find_anywhere, pmpi, text_of};

/// Several times the size of any status.
pub const STATUS_ROOM: usize = 128;

/// What no host writes, and so shows where it has written nothing.
const UNTOUCHED: u8 = 0xa5;

/// What the checks call, and the newest that serving needs.
const NEEDED: [&str; 10] = [
    "Info_create",
    "Info_free",
    "Op_create",
    "Op_free",
    "Wait",
    "Type_get_name",
    "Type_get_envelope",
    "Reduce_local",
    "Type_size_x",
    "Ineighbor_alltoallw",
];

fn has(function: &str) -> bool {
    find(&CString::new(format!("PMPI_{function}")).expect("it has no NUL")).is_some()
}

/// The first line of what the host calls itself.
fn name() -> String {
    let (mut len, mut version) = (0, vec![0u8; 16 << 10]);
    if has("Get_library_version") {
        // SAFETY: it takes only places for its answers, and no ABI has a longer version string.
        unsafe { pmpi!(Get_library_version(version.as_mut_ptr(), &raw mut len)) };
    }
    text_of(&version).lines().next().unwrap_or("the host").to_owned()
}

fn constants_of(abi: Abi) -> Option<Constants> {
    Constants::resolve(abi, |_, spelling| match spelling {
        Spelling::Number(number) => Some(number),
        Spelling::Global(name) => {
            Some(find_anywhere(&CString::new(name).ok()?)?.addr().get() as isize)
        }
    })
}

/// The words in which the host has left `MPI_INFO_NULL` and `MPI_OP_NULL`.
fn null_handles() -> [[u8; 8]; 2] {
    extern "C" fn unused() {}
    let mut handles = [u64::from_ne_bytes([UNTOUCHED; 8]); 2];
    let [info, operator] = handles.each_mut().map(std::ptr::from_mut);
    // SAFETY: each call takes a place for a handle, which is wide enough in any ABI.
    unsafe {
        pmpi!(Info_create(info));
        pmpi!(Info_free(info));
        pmpi!(Op_create(unused as *const (), 1 as c_int, operator));
        pmpi!(Op_free(operator));
    }
    handles.map(u64::to_ne_bytes)
}

fn has_null_handles(constants: &Constants, written: [[u8; 8]; 2]) -> bool {
    let word = |id: usize| match (constants.handle_bytes, (id as u32).to_ne_bytes()) {
        (4, [a, b, c, d]) => [a, b, c, d, UNTOUCHED, UNTOUCHED, UNTOUCHED, UNTOUCHED],
        _ => id.to_ne_bytes(),
    };
    written == [constants.info_null, constants.op_null].map(word)
}

/// What the host, which has these constants, makes of a status that was all `filler` when it waits for the
/// null request.
fn status_after_waiting(constants: &Constants, filler: u8) -> [u8; STATUS_ROOM] {
    let mut status = [u64::from_ne_bytes([filler; 8]); STATUS_ROOM / 8];
    let (mut wide, mut narrow) = (constants.request_null, constants.request_null as u32);
    let null = if constants.handle_bytes == 4 { (&raw mut narrow).cast() } else { &raw mut wide };
    // SAFETY: that only fills in the status.
    unsafe { pmpi!(Wait(null, &raw mut status)) };
    bytemuck::cast(status)
}

/// The status of a request that moved no message.
pub fn empty_status(constants: &Constants) -> [u8; STATUS_ROOM] {
    status_after_waiting(constants, 0)
}

/// Says what the host, whose null handles are right, has otherwise than `constants`.
fn check(constants: &Constants) -> Result<(), &'static str> {
    let Constants { double, sum, min, max, .. } = *constants;
    let status = status_after_waiting(constants, UNTOUCHED);
    let field = |at: usize| bytemuck::pod_read_unaligned::<c_int>(&status[at..at + 4]);
    let fields = [constants.status_source_offset, constants.status_tag_offset].map(field);
    let is_longer = status[constants.status_bytes..].iter().any(|&it| it != UNTOUCHED);
    if is_longer || fields != [constants.any_source, constants.any_tag] {
        return Err("statuses");
    }
    let (mut name, mut numbers) = ([0u8; 256], [0 as c_int; 4]);
    let [a, b, c, combiner] = numbers.each_mut().map(std::ptr::from_mut);
    // SAFETY: each answer has its place.
    unsafe {
        pmpi!(Type_get_name(double, name.as_mut_ptr(), a));
        pmpi!(Type_get_envelope(double, a, b, c, combiner));
    }
    if (&*text_of(&name), numbers[3]) != ("MPI_DOUBLE", constants.named) {
        return Err("datatypes");
    }
    let reduced = |operator: usize| {
        let (left, mut right) = (2f64, 3f64);
        // SAFETY: it reduces one number.
        let code =
            unsafe { pmpi!(Reduce_local(&raw const left, &raw mut right, 1, double, operator)) };
        (code == SUCCESS).then_some(right)
    };
    if [sum, min, max].map(reduced) != [5.0, 2.0, 3.0].map(Some) {
        return Err("operators");
    }
    Ok(())
}

/// The ABI of the host, which has been initialised.
pub fn recognise() -> Result<(Abi, Constants), String> {
    let name = name();
    let unknown = |why: &str| format!("it does not know the ABI of {name:?}: {why}");
    if let Some(function) = NEEDED.iter().find(|it| !has(it)) {
        return Err(unknown(&format!("that has no MPI_{function}")));
    }
    let written = null_handles();
    let known = [Abi::Mpich, Abi::OpenMpi, Abi::Standard]
        .into_iter()
        .find_map(|abi| Some((abi, constants_of(abi).filter(|it| has_null_handles(it, written))?)));
    let (abi, constants) = known.ok_or_else(|| unknown("its handles are of no known form"))?;
    // Open MPI keeps its ABI only within a series, and its Fortran bindings look inside requests.
    if abi == Abi::OpenMpi
        && !["Open MPI v4.", "Open MPI v5."].iter().any(|it| name.starts_with(it))
    {
        return Err(unknown("of that family it knows Open MPI 4 and 5"));
    }
    check(&constants).map_err(|what| unknown(&format!("its {what} differ from its family's")))?;
    Ok((abi, constants))
}
