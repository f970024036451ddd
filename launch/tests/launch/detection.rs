//! Which launcher the variables mean.

use crate::{LONG, Rank, connect};

#[test]
fn a_process_on_its_own_has_no_launcher() {
    for variables in ["", "RANK= RONDEL_JOB=", "SLURM_NTASKS=4", "SLURM_STEP_NUM_TASKS=1"] {
        assert!(connect(variables, LONG).unwrap().is_none(), "{variables}");
    }
}

#[test]
fn a_world_of_one_needs_no_address() {
    for variables in [
        "RANK=0 WORLD_SIZE=1",
        "RANK=0 WORLD_SIZE=1 MASTER_ADDR=localhost MASTER_PORT=0 PMI_FD=x SLURM_STEP_NUM_TASKS=1",
        "RANK=0 WORLD_SIZE=1 MASTER_ADDR=x MASTER_PORT=0 TORCHELASTIC_RUN_ID=a PMI_FD=x PMI_SIZE=4",
        "RONDEL_JOB=one RONDEL_RANK=0 RONDEL_RANKS=1 RANK=x WORLD_SIZE=x MASTER_ADDR=x MASTER_PORT=x",
    ] {
        Rank::start(variables, LONG).assert_was(0, 1);
    }
}

#[test]
fn a_job_of_one_beside_a_larger_one_is_an_error_that_names_both() {
    let master = "RANK=0 MASTER_ADDR=127.0.0.1 MASTER_PORT=0 WORLD_SIZE";
    // In the order in which launchers are preferred, each with the variable that gives its size last.
    let launchers = [
        "RONDEL_JOB=j RONDEL_RANK=0 RONDEL_RANKS",
        master,
        "PMI_FD=999999 PMI_RANK=0 PMI_SIZE",
        "PMIX_NAMESPACE=n PMIX_RANK=0 OMPI_COMM_WORLD_SIZE",
        "SLURM_STEP_NUM_TASKS",
    ];
    let size = |launcher: &'static str| launcher.rsplit(' ').next().unwrap();
    for (at, one) in launchers.into_iter().enumerate() {
        // Beside PMIx, a descriptor that is not open counts as left over.
        let is_rival = |it: &&str| !(one.starts_with("PMI_FD") && it.starts_with("PMIX"));
        for several in launchers.into_iter().skip(at + 1).filter(is_rival) {
            let texts = [&*format!("{}=1", size(one)), &format!("{}=2", size(several))];
            Rank::start(format!("{one}=1 {several}=2"), LONG).assert_failed(&texts);
        }
    }
    Rank::start(format!("{master}=1 PMI_PORT=x"), LONG)
        .assert_failed(&["WORLD_SIZE=1", "PMI_PORT"]);
    let beside_half_of_master = format!("{}=1 RANK=1 WORLD_SIZE=2", launchers[2]);
    Rank::start(beside_half_of_master, LONG).assert_failed(&["PMI_SIZE=1", "WORLD_SIZE=2"]);
}

#[test]
fn variables_that_make_no_job_say_what_to_set() {
    let master = "RANK=0 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1";
    let long_name = "j".repeat(200);
    for (variables, text) in [
        (master, "MASTER_PORT must be set too"),
        ("RANK=1 WORLD_SIZE=2", "MASTER_ADDR and MASTER_PORT must be set too"),
        (&format!("{master} MASTER_PORT=65536"), "MASTER_PORT is 65536, not a port"),
        (&format!("{master} MASTER_PORT=0"), "MASTER_PORT is 0, not a port"),
        (&format!("{master} MASTER_PORT=http"), "MASTER_PORT is \"http\", not a number"),
        (&format!("{master} MASTER_PORT=0 RANK=2"), "has no rank 2: check RANK and WORLD_SIZE"),
        ("SLURM_STEP_NUM_TASKS=2 MASTER_PORT=1", "--mpi=pmi2 or --mpi=pmix"),
        ("PMI_RANK=0 PMI_SIZE=2", "neither PMI_FD nor PMI_PORT"),
        ("OMPI_COMM_WORLD_SIZE=2", "PMIX_NAMESPACE or PMIX_RANK is not set"),
        ("MV2_COMM_WORLD_SIZE=2", "MV2_COMM_WORLD_SIZE is 2"),
        ("RONDEL_RANK=1 RONDEL_RANKS=2", "RONDEL_JOB is not set"),
        ("PMI_FD=999999 PMI_RANK=0 PMI_SIZE=2", "PMI_FD is 999999, which is not a connection"),
        ("PMI_PORT=nowhere PMI_ID=0", "PMI_PORT=nowhere: that is not HOST:PORT"),
        ("RONDEL_JOB=j RONDEL_RANK=0", "RONDEL_RANKS is not set"),
        (&format!("RONDEL_JOB={long_name} RONDEL_RANK=0 RONDEL_RANKS=2"), "RONDEL_JOB is too long"),
    ] {
        Rank::start(variables, LONG).assert_failed(&[text]);
    }
}
