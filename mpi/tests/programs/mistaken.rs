//! Programs that break MPI's rules in ways that leave no doubt about the result.

use std::path::Path;

use crate::harness::{Mpi, Run, mpis};

/// Checks that all was served, and that each rank warned at most once, and one did, of `mistake`.
#[track_caller]
fn assert_warned(run: &Run, ranks: usize, mistake: &str) {
    let warnings = run.warnings();
    let is_right = (1..=ranks).contains(&warnings.len())
        && warnings.iter().all(|it| it.contains(mistake))
        && run.counts().is_some_and(|it| it.0 > 0 && it.1 == 0);
    assert!(is_right, "{}\n{}", run.command, run.stderr);
}

/// Runs with even and odd ranks on two nodes, which talk over TCP and through their leaders.
fn run_relayed(mpi: &Mpi, program: &Path, argument: &str) -> Run {
    let on_nodes = r#"RONDEL_NODE=$((${PMIX_RANK:-$PMI_RANK} % 2)) exec "$0" "$1""#;
    let relayed =
        ["RONDEL_ALGORITHM=gatherv=two_level,scatterv=two_level", "RONDEL_TRANSPORT=shm,tcp"];
    mpi.run(4, &relayed, "sh".as_ref(), &["-c", on_nodes, program.to_str().unwrap(), argument])
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn overlapping_buffers_give_what_separate_ones_do() {
    for mpi in mpis() {
        let run = mpi.run(3, &[], &mpi.build_c("overlapping"), &[]);
        assert_warned(&run, mpi.ranks(3), "buffers of rank");
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn buffers_that_only_interleave_or_touch_get_no_warning() {
    for mpi in mpis() {
        mpi.run(3, &[], &mpi.build_c("overlapping"), &["lawful"]).assert_served_all_but(0);
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn element_types_that_give_the_same_bits_may_differ() {
    for mpi in mpis() {
        let program = mpi.build_c("lenient");
        for run in [mpi.run(4, &[], &program, &["types"]), run_relayed(mpi, &program, "types")] {
            assert_warned(&run, mpi.ranks(4), "expects elements of type");
        }
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_larger_receive_count_leaves_the_rest_untouched() {
    for mpi in mpis() {
        let program = mpi.build_c("lenient");
        let lent = mpi.run(3, &["RONDEL_MPI_ALLOC_MEM=shared"], &program, &["counts"]);
        assert_warned(&lent, mpi.ranks(3), "sends only");
        assert_warned(&run_relayed(mpi, &program, "counts"), mpi.ranks(4), "sends only");
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_mistake_that_would_give_wrong_data_fails_on_every_rank() {
    for mpi in mpis() {
        let program = mpi.build_c("lenient");
        mpi.run(3, &[], &program, &["harmful"]).assert_served_all_but(0);
        run_relayed(mpi, &program, "harmful").assert_served_all_but(0);
    }
}
