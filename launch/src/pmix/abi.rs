//! The few declarations of `pmix.h` that start-up needs.

use std::ffi::{CStr, c_char, c_int, c_void};

pub type Status = c_int;
pub const SUCCESS: Status = 0;
/// A nonblocking call has finished at once, and makes no callback.
pub const OPERATION_SUCCEEDED: Status = -157;
pub const RANK_WILDCARD: u32 = u32::MAX - 1;
pub const GLOBAL: u8 = 3;
pub const BOOL: u16 = 1;
pub const UINT32: u16 = 14;
pub const BYTE_OBJECT: u16 = 27;
pub const JOB_SIZE: &CStr = c"pmix.job.size";
pub const COLLECT_DATA: &CStr = c"pmix.collect";

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Proc {
    pub nspace: [u8; 256],
    pub rank: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ByteObject {
    pub bytes: *mut u8,
    pub size: usize,
}

#[repr(C)]
pub union Data {
    pub flag: bool,
    pub uint32: u32,
    pub bo: ByteObject,
    /// The size of the members that are left out.
    pub widest: [usize; 3],
}

#[repr(C)]
pub struct Value {
    pub kind: u16,
    pub data: Data,
}

#[repr(C)]
pub struct Info {
    pub key: [u8; 512],
    pub flags: u32,
    pub value: Value,
}

pub type Callback = unsafe extern "C" fn(Status, *mut c_void);

#[derive(Clone, Copy)]
pub struct Functions {
    pub init: unsafe extern "C" fn(*mut Proc, *mut Info, usize) -> Status,
    pub finalize: unsafe extern "C" fn(*const Info, usize) -> Status,
    pub put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> Status,
    pub commit: unsafe extern "C" fn() -> Status,
    pub fence_nb: unsafe extern "C" fn(
        *const Proc,
        usize,
        *const Info,
        usize,
        Callback,
        *mut c_void,
    ) -> Status,
    pub get: unsafe extern "C" fn(
        *const Proc,
        *const c_char,
        *const Info,
        usize,
        *mut *mut Value,
    ) -> Status,
    pub error_string: unsafe extern "C" fn(Status) -> *const c_char,
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    #[ignore = "needs cc, pkg-config and the headers of PMIx (Debian's libpmix-dev)"]
    fn the_declarations_match_the_headers_of_pmix() {
        let sizes = [
            ("sizeof(pmix_proc_t)", size_of::<Proc>()),
            ("offsetof(pmix_proc_t, rank)", offset_of!(Proc, rank)),
            ("sizeof(pmix_byte_object_t)", size_of::<ByteObject>()),
            ("offsetof(pmix_byte_object_t, size)", offset_of!(ByteObject, size)),
            ("sizeof(pmix_value_t)", size_of::<Value>()),
            ("_Alignof(pmix_value_t)", align_of::<Value>()),
            ("offsetof(pmix_value_t, data)", offset_of!(Value, data)),
            ("sizeof(pmix_info_t)", size_of::<Info>()),
            ("offsetof(pmix_info_t, flags)", offset_of!(Info, flags)),
            ("offsetof(pmix_info_t, value)", offset_of!(Info, value)),
            ("sizeof(pmix_status_t)", size_of::<Status>()),
            ("sizeof(pmix_scope_t)", size_of_val(&GLOBAL)),
            ("sizeof(pmix_data_type_t)", size_of_val(&BOOL)),
        ];
        let constants: [(_, i64); 7] = [
            ("SUCCESS", SUCCESS.into()),
            ("OPERATION_SUCCEEDED", OPERATION_SUCCEEDED.into()),
            ("RANK_WILDCARD", RANK_WILDCARD.into()),
            ("GLOBAL", GLOBAL.into()),
            ("BOOL", BOOL.into()),
            ("UINT32", UINT32.into()),
            ("BYTE_OBJECT", BYTE_OBJECT.into()),
        ];
        let keys = [("JOB_SIZE", JOB_SIZE), ("COLLECT_DATA", COLLECT_DATA)];
        let claims = (sizes.iter().map(|(what, size)| format!("{what} == {size}")))
            .chain(constants.map(|(name, value)| format!("PMIX_{name} == {value}")))
            .chain(keys.map(|(name, key)| format!("!__builtin_strcmp(PMIX_{name}, {key:?})")));
        let checks = String::from_iter(claims.map(|it| format!("_Static_assert({it}, {it:?});\n")));

        let compile = "timeout 60 cc $(pkg-config --cflags pmix) -fsyntax-only -x c -";
        let mut cc =
            Command::new("sh").args(["-c", compile]).stdin(Stdio::piped()).spawn().unwrap();
        let source = format!("#include <stddef.h>\n#include <pmix.h>\n{checks}");
        cc.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(cc.wait().unwrap().success());
    }
}
