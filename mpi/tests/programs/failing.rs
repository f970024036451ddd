//! Programs whose ranks disagree, stall, or use up communicators.

use crate::harness::{mpis, take_turn};

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn every_rank_hears_of_every_mismatch_and_nothing_is_written_out_of_bounds() {
    for mpi in mpis() {
        mpi.run(4, &[], &mpi.build_c("mismatches"), &[]).assert_served_all_but(0);
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_rank_that_makes_no_further_call_hears_in_finalize() {
    let mut heard = 0;
    for mpi in mpis() {
        let run = mpi.run(4, &[], &mpi.build_c("mismatches"), &["last"]);
        let warnings = run.stderr.matches("ranks disagree on the root").count();
        assert_eq!(run.stdout.matches("heard in MPI_Finalize").count(), warnings, "{run:?}");
        heard += warnings;
    }
    assert!(heard > 0, "every rank heard in its call, so MPI_Finalize was not tested");
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn an_error_that_is_heard_late_has_its_class_and_goes_to_the_handler_of_its_call() {
    for mpi in mpis() {
        let program = mpi.build_c("late_errors");
        for next in ["finalize", "call", "leave"] {
            let run = mpi.run(2, &[], &program, &[next]);
            assert!(matches!(run.warnings()[..], [it] if it.contains("the size")), "{run:?}");
        }
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn the_default_handler_ends_the_job_with_the_message() {
    for mpi in mpis() {
        let mut command = mpi.command(4, &[], &mpi.build_c("mismatches"), &["fatal"]);
        let _turn = take_turn();
        let output = command.output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        let has_hung = matches!(output.status.code(), None | Some(124 | 137));
        let says_why = stderr.contains("ranks disagree on the operator: rank ");
        assert!(!output.status.success() && !has_hung && says_why, "{}: {output:?}", mpi.name);
    }
}

/// The host has no part in these, so one will do.
#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_stall_warns_once_and_a_timeout_makes_it_an_error() {
    let (mpi, report) = (&mpis()[0], "rank 1 has not entered it");
    let program = mpi.build_c("stalling");
    let warned = mpi.run(2, &["RONDEL_STALL_WARNING=500ms"], &program, &[]);
    let warnings = warned.stderr.matches(report).count();
    assert_eq!((&*warned.stdout, warnings), ("succeeded\n", 1), "{warned:?}");
    let failed = mpi.run(2, &["RONDEL_TIMEOUT=1s"], &program, &[]);
    assert!(failed.stdout.contains(&format!("timed out after 1s: {report}")), "{failed:?}");
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_hundred_thousand_communicators_leave_nothing_behind() {
    let mpi = &mpis()[0];
    let run = mpi.run(2, &[], &mpi.build_c("churning"), &[]);
    print!("{}", run.stdout);
    run.assert_served_all_but(0);
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_collective_in_a_forked_child_fails_and_the_parent_goes_on() {
    for mpi in mpis() {
        let run = mpi.run(2, &[], &mpi.build_c("forking"), &[]);
        let has_said_why =
            matches!(run.warnings()[..], [it] if it.contains("ending a forked child"));
        assert!(has_said_why && run.counts() == Some((3, 0)), "{run:?}");
    }
}
