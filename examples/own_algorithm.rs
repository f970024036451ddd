//! Writes an allreduce of its own, has it proved, looks at it and runs it.
//!
//! `cargo run --release --example own_algorithm`, or under `rondel run -n N`.

use rondel::{Algorithm, Builder, Collective, DumpFormat, Sum, doublings};

/// Partial sums flow down a binomial tree to rank 0, and the total flows back along the same edges.
fn there_and_back(s: &mut Builder) {
    let rank = s.rank();
    let is_parent = |distance: usize| rank.is_multiple_of(2 * distance);
    let is_child = |distance: usize| rank % (2 * distance) == distance;

    let mut partial = s.input();
    for distance in doublings(s.ranks()) {
        s.round();
        if is_child(distance) {
            s.send(rank - distance, partial);
        } else if let Some(child) = s.rank_above(distance).filter(|_| is_parent(distance)) {
            let later = s.scratch_like(partial);
            s.recv(child, later);
            partial = s.reduce(s.output(), partial, later);
        }
    }
    for distance in doublings(s.ranks()).rev() {
        s.round();
        if is_child(distance) {
            partial = s.recv(rank - distance, s.output());
        } else if let Some(child) = s.rank_above(distance).filter(|_| is_parent(distance)) {
            s.send(child, partial);
        }
    }
    s.copy(s.output(), partial);
}

fn main() -> rondel::Result<()> {
    let algorithm = Algorithm::new(Collective::Allreduce, "there_and_back", there_and_back);
    // These two need no job.
    algorithm.prove(100)?;
    let predicted = algorithm.simulate(100, 8)?;
    algorithm.register()?;

    // A mistake is found before anything runs.
    let forgetful = Algorithm::new(Collective::Allreduce, "forgetful", |s| {
        s.copy(s.output(), s.input());
    });
    let mistake = forgetful.register().expect_err("it leaves out the other ranks");

    rondel::init_or_spawn(4, |comm| {
        let mine = comm.using("allreduce=there_and_back")?;
        let mut total = [comm.rank() + 1];
        mine.allreduce(&mut total, Sum)?;
        assert_eq!(total[0], comm.ranks() * (comm.ranks() + 1) / 2);
        if comm.rank() == 0 {
            println!("{}", mine.dump(Collective::Allreduce, 8)?.render(DumpFormat::Text)?);
            println!("On 100 nodes it would take about {predicted:?}.");
            println!("The sum is {}.\nAnd a refusal: {mistake}", total[0]);
        }
        Ok(())
    })
}
