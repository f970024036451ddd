//! What the host offers besides collectives keeps working: files, sessions, exceptions and revoking.

use crate::harness::{compile, mpis};

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_wait_for_a_collective_and_for_a_file_advances_both() {
    for mpi in mpis() {
        let program = mpi.build_c("files");
        let file = program.with_extension("data");
        let run = mpi.run(2, &[], &program, &[file.to_str().unwrap()]);
        run.assert_served_all_but(0);
        assert_eq!(run.counts(), Some((6, 0)), "the host's own collectives stay with it");
    }
}

#[test]
#[ignore = "needs g++, and the MPIs that .ci/mpis installs"]
fn an_error_handler_may_throw() {
    for mpi in mpis() {
        let program = compile(&mpi.c.replacen("cc", "c++", 1), &mpi.name, "c/throwing.cpp", &[]);
        mpi.run(2, &[], &program, &[]).assert_served_all_but(0);
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_session_may_have_more_threads_than_the_world() {
    for mpi in mpis().iter().filter(|it| it.name != "openmpi4") {
        mpi.run(2, &[], &mpi.build_c("sessions"), &[]).assert_served_all_but(0);
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn revoking_ends_a_barrier_with_the_error_of_the_host() {
    let mpi = mpis().iter().find(|it| it.name == "openmpi5").expect("only Open MPI 5 revokes");
    let mpi = mpi.launched_with("--with-ft ulfm");
    mpi.run(3, &[], &mpi.build_c("revoking"), &[]).assert_served_all_but(2);
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_session_of_one_rank_may_outlive_the_world() {
    for mpi in mpis().iter().filter(|it| ["openmpi5", "mpich5"].contains(&&*it.name)) {
        for rank in ["0", "1"] {
            let run = mpi.run(2, &[], &mpi.build_c("open_session"), &[rank]);
            assert!(run.stderr.contains("waited least"), "{run:?}");
        }
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_failed_receive_is_reported_while_a_collective_is_pending() {
    // MPICH's own `MPI_Testall` calls the handler in every test, and returns success.
    for mpi in mpis().iter().filter(|it| it.name.starts_with("openmpi") || it.name == "impi") {
        mpi.run(2, &[], &mpi.build_c("failed_receive"), &[]).assert_served_all_but(0);
    }
}
