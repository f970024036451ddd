//! Shares the launcher's CPUs out among the ranks.
//!
//! No CPU goes to two ranks, and a physical core is split only if there are more ranks than cores.
//! Ranks get cores in the topology's order, so that consecutive ranks share a cache.

use rondel_transport::topology::{Core, Topology};
use rustix::thread::CpuSet;

/// Each rank's own CPUs, or `None` if there are too few to go round.
pub fn cpus_by_rank(ranks: usize) -> Option<Vec<CpuSet>> {
    let to_set = |cpus: Vec<usize>| {
        let mut set = CpuSet::new();
        cpus.into_iter().for_each(|cpu| set.set(cpu));
        set
    };
    Some(share(Topology::allowed().cores(), ranks)?.into_iter().map(to_set).collect())
}

fn share(cores: &[Core], ranks: usize) -> Option<Vec<Vec<usize>>> {
    if ranks <= cores.len() {
        let cpus_of = |run: &[Core]| run.iter().flat_map(|core| &core.cpus).copied().collect();
        return Some(runs_of_cores(cores, ranks).into_iter().map(cpus_of).collect());
    }
    // Each further rank joins the least crowded core that still has a thread to spare.
    let mut ranks_on = vec![1; cores.len()];
    for _ in cores.len()..ranks {
        let spare = (0..cores.len()).filter(|&core| ranks_on[core] < cores[core].cpus.len());
        let core = spare.min_by_key(|&core| ranks_on[core])?;
        ranks_on[core] += 1;
    }
    let shares =
        cores.iter().zip(ranks_on).flat_map(|(core, ranks)| split_evenly(&core.cpus, ranks));
    Some(shares.map(<[usize]>::to_vec).collect())
}

/// A rank whose cores span two groups lies in neither, so each group is split on its own.
/// That would starve the rank on a group that is smaller than an even share.
fn runs_of_cores(cores: &[Core], ranks: usize) -> Vec<&[Core]> {
    let groups = cores.chunk_by(|core, next| core.locality == next.locality);
    if groups.clone().any(|group| group.len() * ranks < cores.len()) {
        return split_evenly(cores, ranks).collect();
    }
    // Rounding the running total spreads the odd ranks over the sockets.
    let (mut runs, mut cores_given) = (Vec::new(), 0);
    for group in groups {
        cores_given += group.len();
        runs.extend(split_evenly(group, cores_given * ranks / cores.len() - runs.len()));
    }
    runs
}

fn split_evenly<T>(items: &[T], parts: usize) -> impl Iterator<Item = &[T]> {
    let start = move |part| part * items.len() / parts;
    (0..parts).map(move |part| &items[start(part)..start(part + 1)])
}

#[cfg(test)]
mod tests {
    use rondel_transport::topology::Locality;

    use super::*;

    fn core(cpus: Vec<usize>) -> Core {
        Core { locality: Locality::default(), cpus }
    }

    /// Cores of one thread, numbered in order.
    fn cache_groups(sizes: &[usize]) -> Vec<Core> {
        let caches = (0..).zip(sizes).flat_map(|(id, &size)| vec![Some(id); size]);
        let localities = caches.map(|cache| Locality { cache, ..Locality::default() });
        localities.zip(0..).map(|(locality, cpu)| Core { locality, cpus: vec![cpu] }).collect()
    }

    fn four_cores_of_two_threads() -> Vec<Core> {
        (0..4).map(|cpu| core(vec![cpu, cpu + 4])).collect()
    }

    #[test]
    fn ranks_get_whole_cores_while_there_are_enough() {
        let cores = four_cores_of_two_threads();
        assert_eq!(share(&cores, 2).unwrap(), [[0, 4, 1, 5], [2, 6, 3, 7]]);
        assert_eq!(share(&cores, 3).unwrap(), [&[0, 4][..], &[1, 5], &[2, 6, 3, 7]]);
        assert_eq!(share(&cores, 4).unwrap(), [[0, 4], [1, 5], [2, 6], [3, 7]]);
    }

    #[test]
    fn no_rank_spans_cache_groups_once_each_group_has_a_rank() {
        let cores = cache_groups(&[8; 24]);
        for ranks in 24..=192 {
            let shares = share(&cores, ranks).unwrap();
            assert_eq!(shares.len(), ranks);
            assert_eq!(shares.concat(), Vec::from_iter(0..192));
            assert!(shares.iter().all(|cpus| cpus[0] / 8 == cpus[cpus.len() - 1] / 8));
            assert_eq!(shares.iter().filter(|cpus| cpus[0] < 96).count(), ranks / 2);
        }
    }

    #[test]
    fn groups_of_unequal_size_get_ranks_in_proportion() {
        let shares = share(&cache_groups(&[3, 5]), 3).unwrap();
        assert_eq!(shares, [&[0, 1, 2][..], &[3, 4], &[5, 6, 7]]);
    }

    #[test]
    fn ranks_span_groups_that_are_smaller_than_an_even_share() {
        for sizes in [&[2, 2, 2][..], &[5, 1]] {
            assert_eq!(share(&cache_groups(sizes), 2).unwrap(), [[0, 1, 2], [3, 4, 5]]);
        }
    }

    #[test]
    fn no_more_cores_are_split_than_must_be() {
        let shares = share(&four_cores_of_two_threads(), 5).unwrap();
        assert_eq!(shares, [&[0][..], &[4], &[1, 5], &[2, 6], &[3, 7]]);
    }

    #[test]
    fn each_cpu_goes_to_one_rank_until_there_are_too_few() {
        let uneven = [vec![0], vec![1, 2, 3, 4], vec![5, 6]].map(core);
        for ranks in 1..=7 {
            let shares = share(&uneven, ranks).unwrap();
            assert_eq!(shares.iter().filter(|cpus| !cpus.is_empty()).count(), ranks);
            assert_eq!(shares.concat(), [0, 1, 2, 3, 4, 5, 6]);
        }
        assert_eq!(share(&uneven, 8), None);
    }
}
