//! Where the library cannot serve, it does no harm.

use std::process::Command;

use crate::harness::{Run, compile, library, mpis, shell, succeed};

#[test]
fn it_exports_only_mpi_names_and_links_no_mpi() {
    let symbols = |which| {
        succeed(Command::new("nm").args(["-D", "--format=just-symbols", which]).arg(library())).0
    };
    let exported = symbols("--defined-only");
    assert!(exported.lines().any(|name| name == "MPI_Iallreduce"));
    assert!(exported.lines().all(|name| name.trim_start_matches('P').starts_with("MPI_")));
    let shifted = exported.lines().filter_map(|name| name.strip_prefix('P'));
    assert!(shifted.eq(exported.lines().filter(|name| name.starts_with("MPI_"))), "{exported}");
    assert!(!symbols("--undefined-only").contains("MPI_"));
    let (dynamic, _) = succeed(Command::new("readelf").arg("-d").arg(library()));
    assert!(!dynamic.lines().any(|line| line.contains("NEEDED") && line.contains("mpi")));
}

#[test]
fn a_shell_does_not_notice_it() {
    let mut shell = shell("sh -c 'echo one | cat; ls /proc/$$/task | wc -l'");
    shell.env("LD_PRELOAD", library()).env("RONDEL_MPI_REPORT", "1").env("RONDEL_PROGRESS", "bad");
    assert_eq!(succeed(&mut shell), ("one\n1\n".to_owned(), String::new()));
}

#[test]
fn an_unknown_abi_gets_one_warning_and_every_call() {
    let host = compile("cc", "unknown", "c/unknown_mpi.c", &["-shared", "-fPIC"]);
    let program = compile("cc", "unknown", "c/unknown_user.c", &[host.to_str().unwrap()]);
    let mut command = shell("RONDEL_MPI_REPORT=1");
    let run = Run::of(command.arg(program).env("LD_PRELOAD", library()));
    run.assert_stood_aside("Unheard-of MPI");
    assert_eq!(run.counts(), Some((0, 1)));
}

#[test]
fn a_program_with_a_stand_in_for_mpi_does_not_notice_it() {
    let stand_in = compile("cc", "library", "c/serial.c", &["-DSTAND_IN", "-shared", "-fPIC"]);
    let program = compile("cc", "program", "c/serial.c", &[stand_in.to_str().unwrap()]);
    let printed = succeed(shell("").arg(program).env("LD_PRELOAD", library()));
    assert_eq!(printed, ("42\n".to_owned(), String::new()));
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_relative_of_mpich_is_judged_by_its_abi_and_not_by_its_name() {
    let mpi = mpis().iter().find(|it| it.name == "mpich4").expect("this test needs MPICH");
    let program = mpi.build_c_with_the_host("relative");
    mpi.run(2, &[], &program, &[]).assert_served_all_but(0);
    mpi.run(2, &[], &program, &["differs"]).assert_stood_aside("its operators differ");
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn all_ranks_stand_aside_if_one_cannot_be_served() {
    for mpi in mpis() {
        let program = mpi.build_c("settings");
        for (on_all, on_one, reason) in [
            (&["RONDEL_PROGRESS=poll"][..], &[][..], "RONDEL_PROGRESS=poll"),
            (&[], &["RONDEL_TIMEOUT=soon"], "rank 1: RONDEL_TIMEOUT"),
            (&["RONDEL_TRANSPORT=shm"], &["RONDEL_NODE=there"], "cannot share memory"),
            (&[], &["RONDEL_ALGORITHM=scan=chain"], "RONDEL_ALGORITHM differs"),
        ] {
            let run = mpi.run(2, on_all, &program, on_one);
            run.assert_stood_aside(reason);
            assert_eq!(run.counts(), Some((0, 2)));
        }
    }
}
