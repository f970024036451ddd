//! The calls that free or rename types and operators.

use std::ffi::{c_char, c_int};

use crate::host::{Handle, Handles, SUCCESS};
use crate::job::{Job, job};
use crate::operators::Held;

pub extern "C-unwind" fn on_free(_: Handle, _: c_int, id: usize, _: usize) -> c_int {
    job().inspect(|job| job.types.forget(id));
    SUCCESS
}

/// Takes over the program's reference in `handle` if a call holds it, and leaves `null` there.
#[inline(always)]
fn defer_free(job: &Job, handle: Handles, kind: impl Fn(usize) -> Held, null: usize) -> bool {
    // SAFETY: MPI's rules.
    unsafe {
        let is_held =
            !handle.0.is_null() && job.operators.defer_free(kind(job.host.read(handle, 0).0));
        is_held.then(|| job.host.write(handle, 0, null)).is_some()
    }
}

intercept! {
    fn Type_free(datatype: Handles) |job, pass_on| {
        let kind = |id| {
            job.types.reset_uses(id);
            Held::Datatype(id)
        };
        if defer_free(job, datatype, kind, job.host.datatype_null) { SUCCESS } else { pass_on() }
    };
    fn Op_free(operator: Handles) |job, pass_on| {
        if defer_free(job, operator, Held::Operator, job.host.op_null) { SUCCESS } else { pass_on() }
    };
    fn Type_set_name(datatype: Handle, name: *const c_char) |job, pass_on| {
        job.types.prepare_to_rename(&job.host, job.host.id(datatype));
        pass_on()
    };
}
