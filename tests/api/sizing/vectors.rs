//! The results of the calls on vectors.

use rondel::{Algorithm, Builder, Collective, Element, Indexed, Settings, raw};

use super::*;
use crate::harness::*;

#[test]
fn vectors_of_any_lengths_arrive_on_any_number_of_ranks() {
    for (ranks, progress) in [1, 2, 3, 4, 5, 8, 13].into_iter().zip(MODES.into_iter().cycle()) {
        job_with(mode(progress), ranks, |comm| {
            [0, 1, 7].into_iter().try_for_each(|most| check_vectors(&comm, most, most))?;
            (0..LENGTHS.len()).try_for_each(|seed| check_vectors(&comm, seed, usize::MAX))
        });
    }
}

#[test]
fn one_vector_beyond_the_credit_arrives_among_empty_ones() {
    job_in_each_mode(3, |comm| {
        let of = |from, to| input(from, if (from, to) == (2, 0) { LARGE } else { 0 });
        let (rank, large) = (comm.rank(), of(2, 0));
        let received = comm.exchange(for_each_rank(&comm, |to| of(rank, to)))?;
        assert!(received == for_each_rank(&comm, |from| of(from, rank)));
        assert!(comm.allgather_vec(of(rank, 0))? == [vec![], vec![], large.clone()]);
        assert!(comm.bcast_vec(of(rank, 0), 2)? == large);
        let received = comm.sparse_exchange(vec![(0, of(rank, 0))])?;
        assert!(received.last() == (rank == 0).then_some(&(2, large)));
        Ok(())
    });
}

#[test]
fn every_algorithm_of_their_stages_serves_them_on_one_node_and_on_several() {
    use Collective::*;
    let collectives =
        [Alltoall, Alltoallv, Allgather, Allgatherv, Gather, Gatherv, Scatter, Scatterv, Bcast];
    let choices = rondel_algorithms::Choice::all_listed();
    let forced = choices.filter(|it| collectives.contains(&it.collective()) && it.serves(6));
    let forced: Vec<_> = forced.map(|it| format!("{}={it}", it.collective())).collect();
    for nodes in [[0; 6], [0, 0, 0, 1, 1, 2]] {
        let forced = forced.clone();
        let on_node = move |rank: usize| Settings::default().node(format!("node{}", nodes[rank]));
        let rank = move |comm: Comm| {
            for (seed, forced) in forced.iter().enumerate() {
                check_vectors(&comm.using(forced)?, seed, 500).expect(forced);
            }
            comm.finalize()
        };
        in_time(move || raw::spawn_each(6, on_node, rank)?.into_iter().collect::<Result<()>>())
            .unwrap();
    }
}

#[test]
fn an_algorithm_of_a_users_serves_them_too() {
    fn from_root(s: &mut Builder) {
        match s.rank() == s.root() {
            true => (1..s.ranks()).for_each(|ahead| s.send(s.rank_ahead(ahead), s.output())),
            false => _ = s.recv(s.root(), s.output()),
        }
    }
    job(3, |comm| {
        static ONCE: std::sync::Once = std::sync::Once::new();
        let algorithm = Algorithm::new(Collective::Bcast, "for_sizing", from_root);
        ONCE.call_once(|| algorithm.register().unwrap());
        let comm = comm.using("bcast=for_sizing")?;
        assert_eq!(comm.bcast_vec(input(comm.rank(), 100), 1)?, input(1, 100));
        Ok(())
    });
}

fn check_type<T: Element + PartialEq>(comm: &Comm, of: fn(usize) -> T) -> Result<()> {
    for count in [0, 2, 300] {
        let part = |from: usize| Vec::from_iter((from..from + from * count).map(of));
        let all = for_each_rank(comm, part);
        assert!(comm.exchange(vec![part(comm.rank()); comm.ranks()])? == all);
        assert!(comm.allgather_vec(part(comm.rank()))? == all);
        assert!(comm.bcast_vec(part(comm.rank()), 2)? == all[2]);
        let sparse = comm.sparse_exchange(for_each_rank(comm, |to| (to, part(comm.rank()))))?;
        assert!(sparse.into_iter().eq(all.into_iter().enumerate()));
    }
    Ok(())
}

#[test]
fn elements_may_be_odd_aligned_padded_or_of_no_size() {
    job(3, |comm| {
        check_type(&comm, |it| [it as u8; 3])?;
        check_type(&comm, |it| it as u128)?;
        check_type(&comm, |it| Indexed { value: it as f64, index: -(it as i32) })?;
        check_type(&comm, |_| ())
    });
}

#[test]
fn the_part_that_a_rank_has_for_itself_is_moved_and_not_copied() {
    job(2, |comm| {
        let (rank, parts) = (comm.rank(), vec![input(0, 100); 2]);
        let address = parts[rank].as_ptr();
        let mut parts = comm.exchange(parts)?;
        assert_eq!(parts[rank].as_ptr(), address);
        assert_eq!(comm.allgather_vec(parts.swap_remove(rank))?[rank].as_ptr(), address);
        Ok(())
    });
}
