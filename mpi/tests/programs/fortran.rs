//! Fortran and mixed programs are served, in every binding.

use std::path::PathBuf;

use crate::harness::{Mpi, compile, mpis};

/// The macros that choose `mpif.h`, `use mpi` and `use mpi_f08`.
const BINDINGS: [&str; 3] = ["HEADER", "MODULE", "F08"];

/// One binding of one MPI.
struct Binding {
    mpi: &'static Mpi,
    compiler: &'static str,
    name: &'static str,
}

fn bindings() -> impl Iterator<Item = Binding> {
    let with_fortran = mpis().iter().filter_map(|mpi| Some((mpi, mpi.fortran.as_deref()?)));
    let all = with_fortran
        .flat_map(|(mpi, compiler)| BINDINGS.map(|name| Binding { mpi, compiler, name }));
    // Intel's run-time package has no modules, and MPICH's `mpi_f08` is for MPICH alone.
    all.filter(|it| it.mpi.name != "impi" || it.name != "F08")
}

/// To the linker, and so to the library, `mpif.h` is the same as `use mpi`.
fn modules() -> impl Iterator<Item = Binding> {
    bindings().filter(|it| it.name != "HEADER")
}

impl Binding {
    fn build(&self, program: &str, flags: &[&str]) -> PathBuf {
        let (label, choice) =
            (format!("{}-{}", self.mpi.name, self.name), format!("-D{}", self.name));
        // `mpif.h` declares no interfaces, so buffers of different types look like mistakes.
        let common = [&choice, "-fallow-argument-mismatch", "-ffree-line-length-none"];
        compile(
            self.compiler,
            &label,
            &format!("fortran/{program}.F90"),
            &[&common, flags].concat(),
        )
    }

    fn build_mixed(&self, main: &str) -> PathBuf {
        let c = compile(&self.mpi.c, &self.mpi.name, "fortran/mixed.c", &["-c", main]);
        self.build("mixed", &[main, c.to_str().unwrap()])
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn each_binding_gets_right_results() {
    for it in bindings() {
        let flags: &[&str] = if it.mpi.name == "openmpi4" { &[] } else { &["-DHAS_PERSISTENT"] };
        it.mpi.run(3, &[], &it.build("collectives", flags), &[]).assert_served_all_but(0);
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn handles_cross_under_a_c_main_whichever_language_starts_mpi() {
    for it in modules() {
        let program = it.build_mixed("-DC_MAIN");
        for arguments in [&[][..], &["odd ranks start in Fortran"]] {
            it.mpi.run(2, &[], &program, arguments).assert_served_all_but(0);
        }
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn handles_cross_under_a_fortran_main() {
    for it in modules() {
        it.mpi.run(2, &[], &it.build_mixed("-DFORTRAN_MAIN"), &[]).assert_served_all_but(0);
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn bindings_may_be_loaded_late_with_or_without_the_host() {
    for it in modules() {
        let flags = ["-c", "-fPIC", "-DFORTRAN_MAIN"];
        let c = compile(&it.mpi.c, &it.mpi.name, "fortran/mixed.c", &flags);
        let library = it.build("mixed", &["-shared", "-fPIC", c.to_str().unwrap()]);
        let with_host = compile(&it.mpi.c, &it.mpi.name, "fortran/late.c", &[]);
        for program in [with_host, compile("cc", "bare", "fortran/late.c", &["-DWITHOUT_MPI"])] {
            it.mpi.run(2, &[], &program, &[library.to_str().unwrap()]).assert_served_all_but(0);
        }
    }
}
