//! Algorithms that cut blocks into chunks and have fences, from Rust and from files.

use std::fs;

use rondel::Collective::{self, *};
use rondel::{Algorithm, Builder, Comm, Datatype, DumpFormat, Layout, Result, Settings, Sum};

use crate::harness::*;
use crate::{ron, scratch_folder};

/// Sends each block straight to its place, with two chunks of each under way.
fn by_chunks(s: &mut Builder, collective: Collective, chunks: usize) {
    s.cut(chunks);
    for chunk in 0..chunks {
        s.sliding_fence(2);
        let (input, output) = (s.input().chunk(chunk), s.output().chunk(chunk));
        (0..s.ranks()).for_each(|peer| s.send(peer, input.block(peer % input.len())));
        if !collective.reduces() {
            (0..s.ranks()).for_each(|peer| _ = s.recv(peer, output.block(peer)));
            continue;
        }
        let parts = Vec::from_iter((0..s.ranks()).map(|_| s.scratch_like(output)));
        parts.iter().enumerate().for_each(|(peer, &part)| _ = s.recv(peer, part));
        let total = parts.into_iter().reduce(|sum, next| s.reduce(sum, sum, next)).unwrap();
        s.copy(output, total);
    }
}

fn algorithm(collective: Collective, name: &str) -> Algorithm {
    let write = move |s: &mut Builder, chunks| by_chunks(s, collective, chunks);
    Algorithm::with_parameter(collective, name, 5..=5, write).proved_up_to(3)
}

const CUT: [Collective; 4] = [Allgather, Alltoall, Alltoallv, ReduceScatter];

/// Makes each call of [`CUT`] with counts that five chunks divide, do not divide, and exceed.
fn check(comm: Comm) -> Result<()> {
    let (rank, ranks) = (comm.rank(), comm.ranks());
    for count in [0, 1, 3, 10, 13, LARGE / 5] {
        let block = |from: usize, to: usize, count| input(from * ranks + to, count);
        let each = |block: &dyn Fn(usize) -> Vec<u64>| Vec::from_iter((0..ranks).flat_map(block));

        // In place, and on odd ranks as every second element.
        let (gathered, gap) = (each(&|from| block(from, 0, count)), 1 + rank % 2);
        let is_own = |at: usize| at / count == rank;
        let spread = |at: usize| {
            if at.is_multiple_of(gap) && is_own(at / gap) { gathered[at / gap] } else { 0 }
        };
        let mut all = Vec::from_iter((0..gap * gathered.len()).map(spread));
        let element = Datatype::of::<u64>().resized(0, 8 * gap as isize)?;
        comm.allgather(Layout::repeated(&element, gathered.len()).over(&mut all))?;
        assert!(all.iter().step_by(gap).eq(&gathered), "{count}");

        let mut swapped = each(&|to| block(rank, to, count));
        comm.alltoall(&mut swapped)?;
        assert!(swapped == each(&|from| block(from, rank, count)), "{count}");

        let size = |from: usize, to: usize| count * ((from + 2 * to) % 3);
        let layout =
            |size: &dyn Fn(usize) -> usize| Layout::counts(&Vec::from_iter((0..ranks).map(size)));
        let sent = each(&|to| block(rank, to, size(rank, to)));
        let expected = each(&|from| block(from, rank, size(from, rank)));
        let mut got = vec![0; expected.len()];
        comm.alltoallv((
            layout(&|to| size(rank, to)).over(&sent),
            layout(&|from| size(from, rank)).over(&mut got),
        ))?;
        assert!(got == expected, "{count}");

        let mut parts = each(&|to| block(rank, to, size(1, to)));
        comm.reduce_scatter(layout(&|to| size(1, to)).over(&mut parts), Sum)?;
        let total = reduced(ranks, |from| block(from, rank, size(1, rank)), u64::wrapping_add);
        assert!(parts.starts_with(&total.unwrap()), "{count}");
    }
    Ok(())
}

fn forcing(name: &str) -> String {
    CUT.map(|collective| format!("{collective}={name}")).join(",")
}

#[test]
fn chunks_are_right_for_every_count_and_layout() {
    CUT.iter().for_each(|&collective| algorithm(collective, "chunked").register().unwrap());
    for ranks in [1, 4] {
        job_with(Settings::default().algorithms(&forcing("chunked")).unwrap(), ranks, check);
    }
}

#[test]
fn the_root_of_a_scatter_may_send_to_itself_also_in_place() {
    let write = |s: &mut Builder| {
        s.cut(2);
        for chunk in 0..2 {
            let peers = if s.rank() == s.root() { 0..s.ranks() } else { 0..0 };
            peers.for_each(|peer| s.send(peer, s.input().block(peer).chunk(chunk)));
            s.recv(s.root(), s.output().chunk(chunk));
        }
    };
    Algorithm::new(Scatter, "to_all", write).proved_up_to(3).register().unwrap();
    job(3, |comm| {
        let mut values = if comm.rank() == 0 { vec![0, 1, 2] } else { vec![9] };
        comm.using("scatter=to_all")?.scatter(&mut values, 0)?;
        assert_eq!(values[0], comm.rank());
        Ok(())
    });
}

#[test]
fn a_dump_with_chunks_and_fences_loads_and_runs() {
    let folder = scratch_folder("chunks");
    for collective in CUT {
        let dump = algorithm(collective, "filed").dump(3).unwrap().render(DumpFormat::Ron).unwrap();
        for word in ["version: 2", "cut: 5", "SlidingFence(window: 2)", ".chunk[4]"] {
            assert!(dump.contains(word), "{dump}");
        }
        fs::write(folder.join(format!("{collective}.ron")), dump).unwrap();
    }
    let loaded = Settings::default().schedules(folder).unwrap();
    job_with(loaded.algorithms(&forcing("filed")).unwrap(), 3, check);
}

#[test]
fn fences_that_are_added_to_files_run_beside_fused_recvs_and_folds() {
    let (folder, names) = (scratch_folder("fences"), ["ring", "sliced", "recursive_multiplying:3"]);
    for (number, name) in names.into_iter().enumerate() {
        let plain = ron(Allreduce, name, 5);
        let fenced = plain.replace("\n                [\n", "\n                [fence,\n");
        assert!(plain.contains("version: 1") && fenced != plain);
        fs::write(folder.join(format!("fenced{number}.ron")), fenced).unwrap();
    }
    job_with(Settings::default().schedules(folder).unwrap(), 5, move |comm| {
        for (number, count) in (0..names.len()).flat_map(|it| [(it, 3), (it, LARGE)]) {
            let mut values = input(comm.rank(), count);
            comm.using(&format!("allreduce=fenced{number}"))?.allreduce(&mut values, Sum)?;
            assert!(values == sums(5, count), "{}", names[number]);
        }
        Ok(())
    });
}
