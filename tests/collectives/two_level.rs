//! Calls that span nodes, with shared memory within each and loopback TCP between them.

use rondel::Collective::{self, *};
use rondel::{Comm, Datatype, ErrorKind, Layout, Result, Settings, Sum};
use rondel_algorithms::Choice;

use crate::common::*;

const CONSECUTIVE: &[usize] = &[0, 1, 1, 1, 2, 2];
const INTERLEAVED: &[usize] = &[0, 1, 0, 2, 1, 1, 3];
const RELAYED: &str = "gatherv=two_level,scatterv=two_level";

/// Runs a job whose rank `r` is on `nodes[r]`, with `forced` for `RONDEL_ALGORITHM`.
#[track_caller]
fn job_on<R: Send + 'static>(
    nodes: &'static [usize],
    forced: &str,
    rank: impl Fn(Comm) -> Result<R> + Send + Sync + 'static,
) -> Vec<R> {
    let settings = Settings::default().algorithms(forced).unwrap();
    let on_node = move |rank: usize| settings.clone().node(format!("node{}", nodes[rank]));
    let results =
        in_time(move || rondel::raw::spawn_each(nodes.len(), on_node, rank)?.into_iter().collect());
    Result::<Vec<R>>::expect(results, &format!("{forced} on {nodes:?}"))
}

fn two_level(collective: Collective) -> impl Iterator<Item = Choice> {
    Choice::all().filter(move |it| it.collective() == collective && it.algorithm().is_two_level)
}

fn block(rank: usize, count: usize) -> Vec<u64> {
    (0..count).map(|i| (rank << 32 | i) as u64).collect()
}

/// Makes `collective` with two buffers and with one, and checks both.
fn check(comm: &Comm, collective: Collective, root: usize, count: usize) -> Result<()> {
    let (rank, ranks) = (comm.rank(), comm.ranks());
    let varies = matches!(collective, Gatherv | Scatterv | Allgatherv);
    let counts: Vec<_> = (0..ranks).map(|r| if varies { r % 3 * count } else { count }).collect();
    let (cut, mine) = (Layout::counts(&counts), block(rank, counts[rank]));
    let all: Vec<_> = (0..ranks).flat_map(|r| block(r, counts[r])).collect();
    let sums = |ranks| (0..count).map(|i| (0..ranks).map(|r| all[r * count + i]).sum()).collect();
    let only_mine = || all.iter().map(|&x| if x >> 32 == rank as u64 { x } else { 7 }).collect();
    let (expected, mut one): (Vec<u64>, Vec<u64>) = match collective {
        Bcast => (block(root, count), mine.clone()),
        Reduce | Allreduce => (sums(ranks), mine.clone()),
        Scan => (sums(rank + 1), mine.clone()),
        Scatter | Scatterv if rank == root => (mine.clone(), all.clone()),
        Scatter | Scatterv => (mine.clone(), vec![7; mine.len()]),
        Gather | Gatherv if rank != root => (all.clone(), mine.clone()),
        _ => (all.clone(), only_mine()),
    };
    let mut two = vec![7; expected.len()];
    match collective {
        Bcast => comm.bcast(&mut one, root).map(|()| two.clone_from(&one))?,
        Reduce => {
            comm.reduce((&mine, &mut two), Sum, root).and(comm.reduce(&mut one, Sum, root))?
        }
        Allreduce => comm.allreduce((&mine, &mut two), Sum).and(comm.allreduce(&mut one, Sum))?,
        Scan => comm.scan((&mine, &mut two), Sum).and(comm.scan(&mut one, Sum))?,
        Gather => comm.gather((&mine, &mut two), root).and(comm.gather(&mut one, root))?,
        Scatter => comm.scatter((&all, &mut two), root).and(comm.scatter(&mut one, root))?,
        Allgather => comm.allgather((&mine, &mut two)).and(comm.allgather(&mut one))?,
        Allgatherv => {
            comm.allgatherv((&mine, cut.over(&mut two)))?;
            comm.allgatherv(cut.over(&mut one))?;
        }
        Gatherv if rank == root => {
            comm.gatherv((&mine, cut.over(&mut two)), root)?;
            comm.gatherv(cut.over(&mut one), root)?;
        }
        Gatherv => comm.gatherv((&mine, &mut two), root).and(comm.gatherv(&mut one, root))?,
        _ => {
            comm.scatterv((cut.over(&all), &mut two), root)?;
            if rank == root {
                comm.scatterv(cut.over(&mut one), root)?;
            } else {
                comm.scatterv(&mut one, root)?;
            }
        }
    }
    let context = format!("{collective} of {count} on rank {rank}, root {root}");
    if rank == root && matches!(collective, Scatter | Scatterv) {
        assert!(two == expected && one == all, "{context}");
    } else if rank == root || !matches!(collective, Reduce | Gather | Gatherv) {
        assert!(two == expected && one == expected, "{context}");
    }
    Ok(())
}

#[test]
fn every_two_level_algorithm_is_right_on_uneven_nodes_with_every_root() {
    for &collective in Collective::ALL.iter().filter(|&&it| it != Barrier) {
        for choice in two_level(collective) {
            for &nodes in &[CONSECUTIVE, INTERLEAVED][..if collective == Scan { 1 } else { 2 }] {
                job_on(nodes, &format!("{collective}={choice}"), move |comm| {
                    for root in 0..if collective.has_root() { comm.ranks() } else { 1 } {
                        for count in [0, 3, if root % 4 == 0 { 40_001 } else { 100 }] {
                            check(&comm, collective, root, count)?;
                        }
                    }
                    comm.barrier()
                });
            }
        }
    }
}

#[test]
fn each_communicator_chooses_by_its_own_nodes() {
    job_on(INTERLEAVED, "", |comm| {
        let by_node = comm.split(0, INTERLEAVED[comm.rank()])?;
        for (comm, expected) in
            [(&comm, [true, false]), (&by_node, [true; 2]), (&comm.split_by_node()?, [false; 2])]
        {
            for (collective, expected) in [Allreduce, Scan].into_iter().zip(expected) {
                assert_eq!(comm.dump(collective, 8)?.algorithm() == "two_level", expected);
                check(comm, collective, 0, 1)?;
            }
        }
        Ok(())
    });
}

/// Writes the digits of `right` after those of `left`.
fn append(left: u64, right: u64) -> u64 {
    left * 10_u64.pow(right.ilog10() + 1) + right
}

#[test]
fn an_operator_that_does_not_commute_keeps_rank_order_on_any_nodes() {
    let forced = "reduce=two_level,allreduce=two_level,scan=two_level";
    for (nodes, forced) in [(CONSECUTIVE, forced), (INTERLEAVED, "")] {
        job_on(nodes, forced, |comm| {
            let mine = [comm.rank() as u64 + 1];
            let digits = |ranks| [(1..=ranks as u64).reduce(append).unwrap()];
            assert_eq!(comm.iallreduce(mine, append)?.wait()?, digits(comm.ranks()));
            assert_eq!(comm.iscan(mine, append)?.wait()?, digits(comm.rank() + 1));
            let reduced = comm.ireduce(mine, append, 2)?.wait()?;
            assert_eq!(reduced, if comm.rank() == 2 { digits(comm.ranks()) } else { mine });
            Ok(())
        });
    }
    job_on(INTERLEAVED, forced, |comm| {
        assert_fails(comm.allreduce(&mut [1], append), ErrorKind::Algorithm, "does not commute");
        assert_fails(comm.scan(&mut [1], Sum), ErrorKind::Algorithm, "consecutive ranks");
        assert_usable(&comm);
        Ok(())
    });
}

/// `values` with `stride - 1` gaps after each.
fn spaced(values: impl IntoIterator<Item = i32>, stride: usize) -> Vec<i32> {
    let with_gaps = |value| [value].into_iter().chain([-1].repeat(stride - 1));
    values.into_iter().flat_map(with_gaps).collect()
}

/// ompi#12439
#[test]
fn types_with_gaps_may_differ_on_root_leaders_and_followers_in_every_form() {
    job_on(INTERLEAVED, RELAYED, |comm| {
        let (rank, ranks) = (comm.rank(), comm.ranks());
        let every = |stride: usize| Datatype::of::<i32>().resized(0, 4 * stride as isize);
        let count = |rank: usize| [5, 0, 9000, 1][rank % 4];
        let values = |rank: usize| (0..count(rank)).map(move |i| (rank << 20 | i) as i32);
        let (own, stride) = (Layout::repeated(&every(2 + rank)?, count(rank)), 2 + rank);
        let mine = spaced(values(rank), stride);
        let (wide, all) = (every(10)?, spaced((0..ranks).flat_map(values), 10));
        let start = |rank| 40 * (0..rank).map(count).sum::<usize>() as isize;
        let cut = Layout::blocks((0..ranks).map(|rank| (count(rank), start(rank), &wide)));
        let blank = |like: &[i32]| vec![-1; like.len()];
        for root in 0..ranks {
            let gathered = if rank == root { all.clone() } else { blank(&all) };
            let gather = || (own.over(mine.clone()), cut.over(blank(&all)));
            let scatter = || (cut.over(all.clone()), own.over(blank(&mine)));

            let gathering = comm.igatherv(gather(), root)?;
            assert_eq!(comm.iscatterv(scatter(), root)?.wait()?.1.into_inner(), mine);
            assert_eq!(gathering.wait()?.1.into_inner(), gathered);

            for is_scoped in [false, true] {
                let (mut at_root, mut here) = (blank(&all), blank(&mine));
                let gather = (own.over(&mine), cut.over(&mut at_root));
                let scatter = (cut.over(&all), own.over(&mut here));
                if is_scoped {
                    comm.scope(|s| {
                        s.igatherv(gather, root).and(s.iscatterv(scatter, root)).map(drop)
                    })?;
                } else {
                    comm.gatherv(gather, root).and(comm.scatterv(scatter, root))?;
                }
                assert!(at_root == gathered && here == mine);
            }

            let mut gathering = comm.gatherv_init(gather(), root)?;
            let mut scattering = comm.scatterv_init(scatter(), root)?;
            for _ in 0..2 {
                (*gathering.buffers_mut()?, *scattering.buffers_mut()?) = (gather(), scatter());
                gathering.start().and(scattering.start())?;
                assert_eq!(std::mem::replace(scattering.wait()?, scatter()).1.into_inner(), mine);
                assert_eq!(std::mem::replace(gathering.wait()?, gather()).1.into_inner(), gathered);
            }
        }
        Ok(())
    });
}

/// Checks that each rank of a relayed gatherv, and of a scatterv, hears once of what `text` says.
#[track_caller]
fn assert_all_hear(nodes: &'static [usize], text: &str, call: fn(&Comm, bool) -> Result<()>) {
    for gathers in [true, false] {
        let rank = move |comm: Comm| Ok(errors_from_here_on(call(&comm, gathers), comm));
        for errors in job_on(nodes, RELAYED, rank) {
            let [error] = &errors[..] else { panic!("{errors:?}") };
            assert_fails(Err::<(), _>(error.clone()), ErrorKind::Disagreement, text);
        }
    }
}

#[test]
fn wrong_counts_that_add_up_on_a_node_are_still_an_error() {
    assert_all_hear(&[0, 1, 1, 1], "disagree on the size", |comm, gathers| {
        let (mut mine, mut all) = (vec![0_i32; [2, 2, 1, 3][comm.rank()]], vec![0; 8]);
        if gathers {
            comm.gatherv((&mine, &mut all), 0)
        } else {
            comm.scatterv((&all, &mut mine), 0)
        }
    });
}

#[test]
fn a_wrong_element_type_is_not_hidden_by_a_leader() {
    assert_all_hear(&[0, 1, 1], "disagree on the element type", |comm, gathers| {
        let (mut mine, mut all) = ([0_i32], [0; 3]);
        match (comm.rank() == 2, gathers) {
            (true, true) => comm.gatherv(&mut [0_f32], 0),
            (true, false) => comm.scatterv(&mut [0_f32], 0),
            (false, true) => comm.gatherv((&mine, &mut all), 0),
            (false, false) => comm.scatterv((&all, &mut mine), 0),
        }
    });
}

/// mpich#6893
#[test]
fn a_root_alone_on_its_node_reduces_513_values() {
    for forced in two_level(Reduce).map(|choice| format!("reduce={choice}")).chain([String::new()])
    {
        job_on(&[0, 1, 1], &forced, |comm| {
            let mut sums = vec![0; 513];
            comm.reduce((&[12_i32; 513], &mut sums), Sum, 0)?;
            assert_eq!(sums, [if comm.rank() == 0 { 36 } else { 0 }; 513]);
            Ok(())
        });
    }
}
