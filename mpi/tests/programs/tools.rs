//! Profiling tools work beside the library, and see each of the program's calls once.

use crate::harness::{Run, compile, library, mpis};

const COUNTS: &str =
    "tool: Init_thread=1 Allreduce=3 Iscan=2 Bcast=0 Comm_dup=1 Comm_rank=1 Wait=3 Finalize=1\n";

#[track_caller]
fn assert_both_worked(run: &Run) {
    run.assert_served_all_but(0);
    assert_eq!((run.counts(), &*run.stdout), (Some((6, 0)), &*COUNTS.repeat(2)), "{run:?}");
}

/// `style` is the macro that says how the tool reaches the host.
fn try_in_every_place(style: &str) {
    let rondel = library().display();
    for mpi in mpis() {
        let tool = compile(&mpi.c, &mpi.name, "c/tool.c", &[style, "-shared", "-fPIC"]);
        let (tool, program) = (tool.display(), mpi.build_c("profiled"));
        for order in [format!("{tool}:{rondel}"), format!("{rondel}:{tool}")] {
            assert_both_worked(&mpi.run(2, &[&format!("LD_PRELOAD={order}")], &program, &[]));
        }
        let with_tool = mpi.c.replacen("cc", &format!("cc -Wl,--no-as-needed {tool}"), 1);
        let linked = compile(&with_tool, &mpi.name, "c/profiled.c", &[]);
        assert_both_worked(&mpi.run(2, &[], &linked, &[]));
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_tool_that_calls_pmpi_names_may_come_before_or_after_or_be_linked() {
    try_in_every_place("-DSHIFTED");
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn so_may_a_tool_that_asks_the_loader_for_the_next_function() {
    try_in_every_place("-DNEXT");
    try_in_every_place("-DEARLY");
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_program_may_wrap_functions_itself() {
    for mpi in mpis() {
        let tool = compile(&mpi.c, &mpi.name, "c/tool.c", &["-c"]);
        let program = compile(&mpi.c, &mpi.name, "c/profiled.c", &[tool.to_str().unwrap()]);
        assert_both_worked(&mpi.run(2, &[], &program, &[]));
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_tool_that_takes_both_names_is_not_mistaken_for_the_host() {
    let tool = compile("cc", "any", "c/both_names.c", &["-shared", "-fPIC"]);
    let order = format!("LD_PRELOAD={}:{}", library().display(), tool.display());
    for mpi in mpis() {
        let program = mpi.build_c("files");
        let file = program.with_extension("data");
        let run = mpi.run(2, &[&order], &program, &[file.to_str().unwrap()]);
        assert_eq!(run.counts(), Some((6, 0)), "the host's own collectives stay with it");
    }
}
