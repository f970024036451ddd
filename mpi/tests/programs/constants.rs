//! What the library assumes of each ABI is what the installed `mpi.h` says, and it claims no more.

#[path = "../../src/host/constants.rs"]
#[allow(dead_code, reason = "only the library reads the resolved constants")]
mod assumed;

use std::path::Path;

use assumed::{Abi, Constants, Spelling};

use crate::harness::{Mpi, compile, mpis, shell, succeed};

/// What the library takes for granted in every ABI, as C conditions.
const ASSUMPTIONS: &[&str] = &[
    "MPI_SUCCESS == 0",
    "MPI_BOTTOM == NULL",
    "MPI_PROC_NULL < 0",
    "MPI_UNDEFINED < 0",
    "sizeof(MPI_Aint) == 8",
    "sizeof(MPI_Count) == 8",
    "sizeof(MPI_Comm) == sizeof(MPI_Request)",
    "sizeof(MPI_Datatype) == sizeof(MPI_Request)",
    "sizeof(MPI_Group) == sizeof(MPI_Request)",
    "sizeof(MPI_Op) == sizeof(MPI_Request)",
    "sizeof(MPI_Info) <= sizeof(void *)",
    "sizeof(MPI_Errhandler) <= sizeof(void *)",
    "sizeof(MPI_Status) <= 32",
    "_Alignof(MPI_Status) <= 8",
    "sizeof((MPI_Status){0}.MPI_ERROR) == sizeof(int)",
    "MPI_MAX_OBJECT_NAME <= 256",
    "MPI_MAX_LIBRARY_VERSION_STRING <= 16 << 10",
];

fn abi_of(mpi: &Mpi) -> Abi {
    match &mpi.name {
        name if name.ends_with("-abi") => Abi::Standard,
        name if name.starts_with("openmpi") => Abi::OpenMpi,
        _ => Abi::Mpich,
    }
}

/// Pairs of C expressions that must be equal: what the header says, and what the library assumes.
fn claims(abi: Abi) -> Vec<(&'static str, String)> {
    let mut claims: Vec<_> = ASSUMPTIONS.iter().map(|&it| (it, "1".to_owned())).collect();
    Constants::resolve(abi, |expression, spelling| {
        claims.push(match spelling {
            Spelling::Number(number) => (expression, number.to_string()),
            Spelling::Global(name) => (expression, format!("dlsym(RTLD_DEFAULT, {name:?})")),
        });
        Some(0)
    });
    claims
}

/// Gives a line for each of the `claims` that the header of `mpi` refutes.
fn refuted(mpi: &Mpi, claims: &[(&str, String)]) -> String {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("claims").join(&mpi.name);
    std::fs::create_dir_all(&folder).unwrap();
    let lines = claims.iter().map(|(actual, assumed)| format!("CLAIM({actual}, {assumed});\n"));
    std::fs::write(folder.join("claims.h"), lines.collect::<String>()).unwrap();
    let program = compile(&mpi.c, &mpi.name, "c/constants.c", &["-I", folder.to_str().unwrap()]);
    let (out, _) = succeed(shell("").arg(program));
    let refuted = out.strip_suffix(&format!("checked {}\n", claims.len())).expect(&out);
    refuted.lines().map(|line| format!("{}: {line}\n", mpi.name)).collect()
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn every_constant_and_layout_is_as_the_headers_say() {
    let wrong: String = mpis().iter().map(|mpi| refuted(mpi, &claims(abi_of(mpi)))).collect();
    assert!(wrong.is_empty(), "\n{wrong}");
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_program_that_probes_finds_only_the_functions_that_the_host_has() {
    for mpi in mpis() {
        let flags = ["-fPIE", "-pie", "-Wl,-z,relro,-z,now"];
        let program = compile(&mpi.c, &mpi.name, "c/probing.c", &flags);
        mpi.run(1, &[], &program, &[]).assert_served_all_but(0);
    }
}
