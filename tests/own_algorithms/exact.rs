//! Algorithms that are for exact operators only.

use std::fs;

use rondel::Collective::Allreduce;
use rondel::{Algorithm, Builder, DumpFormat, ErrorKind, Max, Settings, Sum};

use crate::harness::*;
use crate::scratch_folder;

/// Each rank adds the others' inputs to its own, the nearest first.
fn own_first(s: &mut Builder) {
    let mut sum = s.input();
    for distance in 1..s.ranks() {
        let theirs = s.scratch_like(sum);
        s.round();
        s.send(s.rank_ahead(distance), s.input());
        s.recv(s.rank_behind(distance), theirs);
        sum = s.reduce(s.output(), sum, theirs);
    }
    s.copy(s.output(), sum);
}

/// Registers it as `name`, loads its dump as `name_file`, and has a rule choose `name`.
fn settings(name: &str) -> Settings {
    let algorithm = Algorithm::new(Allreduce, name, own_first).proved_up_to(3);
    assert_fails(
        algorithm.clone().needs_commutative().register(),
        ErrorKind::Algorithm,
        "declare `exact_only`",
    );
    algorithm.exact_only().register().unwrap();
    let dump = Algorithm::dump_named(Allreduce, name, 3).unwrap().render(DumpFormat::Ron).unwrap();
    let folder = scratch_folder(name);
    fs::write(folder.join("file.ron"), dump.replace(name, &format!("{name}_file"))).unwrap();
    let rule = format!(r#"(version: 1, rules: [(collective: "allreduce", algorithm: "{name}")])"#);
    fs::write(folder.join("rules"), rule).unwrap();
    Settings::default().schedules(&folder).unwrap().tuning(folder.join("rules")).unwrap()
}

#[test]
fn a_call_that_may_round_never_gets_an_algorithm_for_exact_operators() {
    job_with(settings("rounded"), 3, |comm| {
        // Its rank 1 would get 1, and the others 0.
        let mut sum = [[1e30, -1e30, 1.0][comm.rank()]];
        comm.allreduce(&mut sum, Sum)?;
        let mut all = [0.0_f64; 3];
        comm.allgather((&sum, &mut all))?;
        assert_eq!(all, [sum[0]; 3]);
        for name in ["rounded", "rounded_file"] {
            let forced = comm.using(&format!("allreduce={name}"))?;
            let cause = "is forced, but it is for exact operators only";
            assert_fails(forced.allreduce(&mut [1.0], Sum), ErrorKind::Algorithm, cause);
            assert_fails(forced.allreduce(&mut [[1, 1]], compose), ErrorKind::Algorithm, cause);
            assert_eq!(forced.dump(Allreduce, 8)?.algorithm(), name);
        }
        Ok(())
    });
}

#[test]
fn an_algorithm_for_exact_operators_runs_with_those() {
    job_with(settings("whole"), 3, |comm| {
        for name in ["whole", "whole_file"] {
            let forced = comm.using(&format!("allreduce={name}"))?;
            let (mut values, mut most) = (input(comm.rank(), 1000), [comm.rank() as f64]);
            forced.allreduce(&mut values, Sum)?;
            forced.allreduce(&mut most, Max)?;
            assert_eq!((values, most), (sums(3, 1000), [2.0]));
        }
        Ok(())
    });
}
