//! The C programs whose collectives the library serves.

use crate::harness::{Run, compile, library, mpis};

/// Runs `c/NAME.c` under each MPI, with each number of ranks that it can have.
fn runs(name: &str, ranks: &[usize], arguments: &[&str]) -> Vec<Run> {
    let mut runs = Vec::new();
    for mpi in mpis() {
        let program = mpi.build_c(name);
        let mut ranks: Vec<_> = ranks.iter().map(|&wanted| mpi.ranks(wanted)).collect();
        ranks.dedup();
        // UCX would open the network for Open MPI's windows.
        runs.extend(
            ranks.iter().map(|&it| mpi.run(it, &["OMPI_MCA_osc=^ucx"], &program, arguments)),
        );
    }
    runs
}

macro_rules! wholly_served {
    ($($claim:ident: $program:literal $($argument:literal)* on $ranks:expr;)*) => {$(
        #[test]
        #[ignore = "needs the MPIs that .ci/mpis installs"]
        fn $claim() {
            runs($program, &$ranks, &[$($argument),*]).iter().for_each(|run| run.assert_served_all_but(0));
        }
    )*};
}

wholly_served! {
    // Also ompi#4135: arguments that MPI ignores are null.
    every_collective_works_in_every_form: "collectives" on [1, 2, 5];
    operators_give_what_c_does_and_keep_rank_order: "operators" on [3];
    derived_types_move_what_the_host_packs: "datatypes" on [2];
    communicators_from_every_constructor_are_served: "communicators" on [1, 4];
    every_collective_works_on_inter_communicators: "inter" on [2, 5];
    a_repeated_call_inherits_nothing_stale: "repeating" on [3];
    calls_whose_arguments_change_allocate_nothing: "warming" on [2];
    allocated_memory_is_private_unless_a_hint_asks_to_share_it: "allocating" on [3];
    requests_mix_with_those_of_the_host: "requests" on [3];
    both_libraries_progress_with_one_thread: "progress" "funneled" on [3];
    both_libraries_progress_with_many_threads: "progress" "multiple" on [2];
    threads_make_calls_at_once: "threads" on [3];
    errors_reach_the_handler_with_their_message: "errors" on [3];
    callbacks_of_finalize_can_still_make_calls: "finalizing" on [3];
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_variable_shares_the_allocated_memory_of_an_unmodified_program() {
    for mpi in mpis() {
        let shared = ["RONDEL_MPI_ALLOC_MEM=shared"];
        mpi.run(2, &shared, &mpi.build_c("allocating"), &[]).assert_served_all_but(0);
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_reused_handle_is_not_taken_for_the_freed_one() {
    for mpi in mpis() {
        let program = mpi.build_c_with_the_host("reusing");
        for level in ["funneled", "multiple"] {
            mpi.run(2, &[], &program, &[level]).assert_served_all_but(10);
        }
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn open_mpi_translates_only_a_few_ranks_of_any_new_communicator() {
    for mpi in mpis().iter().filter(|it| it.name.starts_with("openmpi")) {
        let program = mpi.build_c_with_the_host("translating");
        mpi.run(10, &[], &program, &[]).assert_served_all_but(0);
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_large_communicator_with_one_rank_outside_the_world_is_passed_on() {
    for mpi in mpis().iter().filter(|it| it.name.starts_with("openmpi")) {
        let program = mpi.build_c_with_the_host("translating");
        mpi.with_tcp().run(9, &[], &program, &["spawn"]).assert_served_all_but(20);
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_library_may_start_mpi_as_it_is_loaded() {
    for mpi in mpis() {
        let label = format!("{}-library", mpi.name);
        let loaded = compile(&mpi.c, &label, "c/loading.c", &["-DLIBRARY", "-shared", "-fPIC"]);
        let arguments = [loaded.to_str().unwrap()];
        mpi.run(2, &[], &mpi.build_c("loading"), &arguments).assert_served_all_but(0);
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn the_command_preloads_it() {
    let rondel = library().with_file_name("rondel");
    let cache = concat!("XDG_CACHE_HOME=", env!("CARGO_TARGET_TMPDIR"));
    for mpi in mpis() {
        let program = mpi.build_c("settings");
        let arguments = ["exec", program.to_str().unwrap()];
        mpi.run(2, &["LD_PRELOAD=", cache], &rondel, &arguments).assert_served_all_but(0);
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_job_on_several_nodes_is_served() {
    for mpi in mpis() {
        // Even and odd ranks are on two nodes.
        let on_nodes = r#"RONDEL_NODE=$((${PMIX_RANK:-$PMI_RANK} % 2)) exec "$0""#;
        let relayed =
            ["RONDEL_ALGORITHM=gatherv=two_level,scatterv=two_level", "RONDEL_TRANSPORT=shm,tcp"];
        let program = mpi.build_c("collectives");
        let arguments = ["-c", on_nodes, program.to_str().unwrap()];
        mpi.run(5, &relayed, "sh".as_ref(), &arguments).assert_served_all_but(0);
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn ranks_may_differ_in_how_they_make_progress() {
    for mpi in mpis() {
        let run = mpi.run(2, &[], &mpi.build_c("settings"), &["RONDEL_PROGRESS=thread"]);
        run.assert_served_all_but(0);
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn the_schedules_that_a_program_used_are_dumped() {
    for mpi in mpis() {
        let folder = concat!(env!("CARGO_TARGET_TMPDIR"), "/dumped");
        _ = std::fs::remove_dir_all(folder);
        let dump = format!("RONDEL_DUMP={folder}");
        mpi.run(2, &[&dump, "RONDEL_ALGORITHM=scan=chain"], &mpi.build_c("settings"), &[]);
        let names = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
        let names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
        for rank in 0..2 {
            let scan = format!(".scan.chain.rank-{rank}.ron");
            assert!(names.iter().any(|name| name.ends_with(&scan)), "{names:?}");
            assert!(names.iter().any(|name| name.starts_with("world.allreduce.")), "{names:?}");
        }
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn the_calls_of_all_ranks_are_in_one_trace() {
    for mpi in mpis() {
        let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/preloaded.trace.json");
        _ = std::fs::remove_file(path);
        let settings = [&format!("RONDEL_TRACE={path}"), "RONDEL_ALGORITHM=scan=chain"];
        mpi.run(2, &settings, &mpi.build_c("settings"), &[]).assert_served_all_but(0);
        let events: Vec<serde_json::Value> =
            serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        for (pid, step) in [(1, "send"), (2, "recv")] {
            let named = |name| events.iter().find(|it| it["pid"] == pid && it["name"] == name);
            let scan = &named("scan (chain)").unwrap()["args"];
            assert!(scan["bytes"] == 4 && scan["communicator"] != "world", "{scan}");
            assert_ne!(scan["started_by"], "");
            assert!(named(step).is_some());
        }
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn rules_hand_calls_to_the_host() {
    let rules = concat!(env!("CARGO_TARGET_TMPDIR"), "/host.ron");
    let rule = r#"(collective: "allreduce", max_bytes: 1K, algorithm: "host")"#;
    std::fs::write(rules, format!("(version: 1, rules: [{rule}])")).unwrap();
    let variables = [&*format!("RONDEL_TUNING={rules}"), "RONDEL_ALGORITHM=alltoallv=host"];
    for mpi in mpis() {
        let run = mpi.run(2, &variables, &mpi.build_c("collectives"), &["plain"]);
        let (served, passed_on) = run.counts().expect("it reports");
        assert!(served > passed_on && passed_on > 0, "{run:?}");
        run.assert_served_all_but(passed_on);
        assert!(run.stderr.contains(&format!("{passed_on}: the rules or")), "{run:?}");
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn ranks_beside_the_root_keep_in_step_with_a_reduce_that_is_passed_on() {
    for mpi in mpis() {
        mpi.crowded().run(3, &[], &mpi.build_c("standing_by"), &[]).assert_served_all_but(1);
    }
}
