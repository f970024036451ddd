//! Devices and networks that make the library stand aside, faked in namespaces of each rank's own.

use crate::harness::{Mpi, Run, mpis};

/// Ranks 0 and 1 share a link.
const LINKED: [&str; 2] = [
    "[ $RANK != 0 ] || ip link add eth0 type veth peer name eth0 netns $NEXT",
    "ip address add 10.77.0.1$RANK/24 dev eth0 && ip link set eth0 up",
];

const RDMA: &str = "mount -t tmpfs none /sys/class && port=/sys/class/infiniband/mlx5_0/ports/1 && \
                    mkdir -p $port && echo 4: ACTIVE >$port/state";

fn run(mpi: &Mpi, ranks: usize, settings: &[&str], commands: &[&str]) -> Run {
    mpi.run(ranks, settings, &mpi.build_c_with_the_host("surroundings"), commands)
}

/// A host whose shared memory works across network namespaces. It has no other part in those tests.
fn open_mpi() -> &'static Mpi {
    mpis().iter().find(|mpi| mpi.name.starts_with("openmpi")).expect("this test needs Open MPI")
}

#[test]
#[ignore = "needs root, and the MPIs that .ci/mpis installs"]
fn it_stands_aside_for_a_gpu_unless_the_host_says_that_it_takes_no_such_pointers() {
    for mpi in mpis() {
        let with = |file: &str, settings: &[&str]| {
            let fake = "mount --rbind /dev /mnt && mount -t tmpfs none /dev && ln -s /mnt/* /dev";
            run(mpi, 1, settings, &[&format!("{fake} && touch /dev/{file}")])
        };
        match &*mpi.name {
            "openmpi4" | "mpich5-abi" | "impi" => {
                with("kfd", &[]).assert_stood_aside("/dev/kfd exists");
                with("kfd", &["RONDEL_MPI_DEVICES=none"]).assert_served_all_but(0);
            }
            _ => with("kfd", &[]).assert_served_all_but(0),
        }
        with("dri", &[]).assert_served_all_but(0);
    }
}

#[test]
#[ignore = "needs root, iproute2, and the MPIs that .ci/mpis installs"]
fn it_stands_aside_at_once_if_two_nodes_have_no_route() {
    let mpi = open_mpi();
    run(mpi, 2, &[], &LINKED).assert_served_all_but(0);

    let apart = "ip link add eth0 up type bridge && ip address add 10.77.$RANK.1/24 dev eth0";
    run(mpi, 2, &[], &[apart]).assert_stood_aside("cannot be reached");

    // Packets leave, and nothing ever comes back.
    let silent = "ip neighbour add 10.77.0.1$((1 - RANK)) lladdr 02:00:00:00:00:01 dev eth0";
    let unanswered = run(mpi, 2, &[], &[LINKED[0], LINKED[1], silent]);
    unanswered.assert_stood_aside("no answer");
    assert!(unanswered.stderr.lines().all(|it| it.starts_with("rondel-mpi: ")), "{unanswered:?}");

    // Rank 1 reaches both of the others, which do not reach each other.
    let line = [
        "[ $RANK = 2 ] || ip link add next type veth peer name last netns $NEXT",
        "[ $RANK = 2 ] || { ip address add 10.77.$RANK.1/24 dev next && ip link set next up; }",
        "[ $RANK = 0 ] || { ip address add 10.77.$((RANK - 1)).2/24 dev last && ip link set last up; }",
    ];
    run(mpi, 3, &[], &line).assert_stood_aside("rank 2 cannot be reached");
}

#[test]
#[ignore = "needs root, iproute2, and the MPIs that .ci/mpis installs"]
fn it_does_not_move_collectives_from_rdma_to_tcp_unless_told_to() {
    let mpi = open_mpi();
    let both = [LINKED[0], LINKED[1], RDMA];
    run(mpi, 2, &[], &both).assert_stood_aside("has RDMA (mlx5_0)");
    run(mpi, 2, &["RONDEL_TRANSPORT=shm,tcp"], &both).assert_served_all_but(0);
    run(mpi, 1, &[], &[RDMA]).assert_served_all_but(0);
    let on_one = format!("[ $RANK = 0 ] || {{ {RDMA}; }}");
    let served = run(mpi, 2, &[], &[LINKED[0], LINKED[1], &on_one]);
    let has_warned = matches!(served.warnings()[..], [it] if it.contains("rank 0 has no RDMA"));
    assert!(has_warned && served.counts() == Some((1, 0)), "{served:?}");
}
