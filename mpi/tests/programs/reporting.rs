//! `RONDEL_MPI_REPORT`.

use crate::harness::mpis;

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn the_report_says_what_was_passed_on_and_why() {
    for mpi in mpis() {
        let run = mpi.run(3, &[], &mpi.build_c("passing_on"), &[]);
        run.assert_served_all_but(3);
        assert_eq!(run.stdout, "", "standard output is the program's");
        assert_eq!(run.counts(), Some((5, 3)), "{run:?}");
        for reason in [
            "1: a nonblocking or persistent call with a user's operator, below MPI_THREAD_MULTIPLE\n",
            "2: a communicator that was spawned, or whose making was not seen\n",
        ] {
            assert!(run.stderr.contains(reason), "{run:?}");
        }
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn the_report_has_calls_sizes_and_the_wait_for_a_late_rank() {
    for mpi in mpis() {
        let run = mpi.run(2, &[], &mpi.build_c("uneven"), &[]);
        let row = |name| -> [f64; 6] {
            let line = run.library_lines().find_map(|it| it.trim().strip_prefix(name));
            let numbers = line.expect(&run.stderr).split_whitespace().map(|it| it.parse().unwrap());
            Vec::from_iter(numbers).try_into().unwrap()
        };
        assert_eq!(row("allreduce")[..3], [5.0, 8000.0, 24000.0], "{run:?}");
        let [calls, _, _, seconds, waiting, most_waiting] = row("barrier");
        // A busy machine may hold rank 0 up too, so only part of the 0.3 s is certain.
        assert!(calls == 1.0 && most_waiting > 0.1, "{run:?}");
        assert!(waiting < most_waiting && waiting <= seconds, "{run:?}");
        assert!(run.stderr.contains("rank 1 waited least"), "{run:?}");
    }
}
