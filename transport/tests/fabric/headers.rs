//! The declarations against libfabric's C headers.

use std::fmt::Write;
use std::process::{Command, Stdio};

use abi::{CONSTANTS, STRUCTS};

/// A struct as the library declares it.
struct Layout {
    name: &'static str,
    /// The name, offset and size of each field.
    fields: &'static [(&'static str, usize, usize)],
    /// Its size, if the library allocates it, so that it must hold all of C's.
    size: Option<usize>,
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(const $name: $type = $value;)*
        pub const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),*];
    };
}

macro_rules! structs {
    (@size whole $name:ident) => { Some(size_of::<$name>()) };
    (@size start $name:ident) => { None };
    ($($extent:ident $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(#[repr(C)] struct $name { $($field: $type),* })*
        pub(super) const STRUCTS: &[super::Layout] = &[$(super::Layout {
            name: stringify!($name),
            fields: &[$(
                (stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())
            ),*],
            size: structs!(@size $extent $name),
        }),*];
    };
}

#[path = "../../src/fabric/abi.rs"]
mod abi;

/// The C compiler, which must not load the libraries that lie beside another libfabric.
pub fn compiler() -> Command {
    let mut command = Command::new("cc");
    command.env_remove("LD_LIBRARY_PATH");
    command
}

#[test]
#[ignore = "needs libfabric's headers: run .ci/libfabric"]
fn every_field_and_constant_is_as_the_headers_have_it() {
    let mut claims: Vec<_> =
        CONSTANTS.iter().map(|(name, value)| format!("(uint64_t){name} == {value}ull")).collect();
    for layout in STRUCTS {
        let name = layout.name;
        claims.extend(layout.size.map(|size| format!("sizeof(struct {name}) <= {size}")));
        for (field, offset, size) in layout.fields.iter().filter(|f| !f.0.starts_with('_')) {
            let field = field.trim_start_matches("r#");
            claims.push(format!("offsetof(struct {name}, {field}) == {offset}"));
            claims.push(format!("sizeof(((struct {name} *)0)->{field}) == {size}"));
        }
    }
    let mut source = String::new();
    for header in ["fabric", "fi_cm", "fi_domain", "fi_endpoint", "fi_errno", "fi_rma"] {
        writeln!(source, "#include <rdma/{header}.h>").unwrap();
    }
    for claim in claims {
        writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap();
    }
    let mut cc =
        compiler().args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    std::io::Write::write_all(&mut cc.stdin.take().unwrap(), source.as_bytes()).unwrap();
    assert!(cc.wait().unwrap().success());
}
