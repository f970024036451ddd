//! Rules files and reproducible reductions, in running jobs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rondel::{Collective, ErrorKind, Result, Settings, Sum, raw};

use crate::harness::*;

/// A file whose second line is a rule for allreduce with these `fields`.
fn rules(name: &str, fields: &str) -> PathBuf {
    let name = format!("tuning-{}-{name}.ron", std::process::id());
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let text = format!("(version: 1, rules: [\n(collective: \"allreduce\", {fields}),\n])");
    std::fs::write(&path, text).unwrap();
    path
}

fn tuned(name: &str, fields: &str) -> Settings {
    Settings::default().tuning(rules(name, fields)).unwrap()
}

fn join(each: [Settings; 2]) -> Result<Vec<()>> {
    in_time(move || raw::spawn_each(2, |rank| each[rank].clone(), |comm| assert_usable(&comm)))
}

#[test]
fn rules_serve_derived_communicators_and_survive_forcing_other_collectives() {
    let settings = tuned("derived", "min_bytes: 8192, algorithm: \"dual_root\"");
    job_with(settings.algorithms("scan=chain").unwrap(), 3, |comm| {
        let comm = comm.split(0, 0)?.dup_with_algorithms("bcast=chain")?;
        for (count, is_covered) in [(1023, false), (1024, true)] {
            let dump = comm.dump(Collective::Allreduce, 8 * count)?;
            assert_eq!(dump.algorithm() == "dual_root", is_covered);
            let mut values = input(comm.rank(), count);
            comm.allreduce(&mut values, Sum)?;
            assert_eq!(values, sums(3, count));
        }
        Ok(())
    });
}

/// ompi#12589, ompi#8186
#[test]
fn ranks_must_agree_on_the_content_of_their_rules_but_not_on_the_path() {
    let ring = tuned("first", "max_bytes: 8K, algorithm: \"ring\"");
    join([ring.clone(), tuned("alike", "algorithm: \"Ring\", max_bytes: 8192")]).unwrap();
    // The same path, as on hosts that each have their own copy.
    for other in [tuned("first", "max_bytes: 8193, algorithm: \"ring\""), Settings::default()] {
        let joined = join([ring.clone(), other]);
        assert_fails(joined, ErrorKind::Startup, "RONDEL_TUNING differs between ranks");
    }
    let joined = join([Settings::default(), Settings::default().reproducible(true)]);
    assert_fails(joined, ErrorKind::Startup, "RONDEL_REPRODUCIBLE differs between ranks");
}

#[test]
fn a_bad_rules_file_is_an_error_that_names_it() {
    let bad = rules("bad", "algorithm: \"rign\"");
    let missing = bad.with_extension("missing");
    for (path, text) in [(bad, "bad.ron: line 2: no allreduce"), (missing, "missing: cannot read")]
    {
        assert_fails(Settings::default().tuning(path), ErrorKind::Setting, text);
    }
    assert_fails(Settings::default().set("RONDEL_REPRODUCIBLE", "2"), ErrorKind::Setting, "0 or 1");
}

/// The bits of all sums of one value from each rank, at several counts and in each of `jobs`.
fn distinct_sums(jobs: [(Settings, usize); 3]) -> usize {
    const VALUES: [f64; 7] = [1e16, 3.0, -1e16, 0.1, 1e8, 0.7, -1e8];
    let mut all = HashSet::new();
    for (settings, nodes) in jobs {
        let on_node = move |rank: usize| settings.clone().node((rank % nodes).to_string());
        let sums = |comm: rondel::Comm| {
            [1, 100, 70_000].map(|count| {
                let (input, mut output) = (vec![VALUES[comm.rank()]; count], vec![0.0; count]);
                comm.allreduce((&input, &mut output), Sum).unwrap();
                let in_place = comm.iallreduce(input, Sum).unwrap().wait().unwrap();
                output.into_iter().chain(in_place).map(f64::to_bits).collect::<HashSet<_>>()
            })
        };
        let ranks = in_time(move || raw::spawn_each(VALUES.len(), on_node, sums)).unwrap();
        all.extend(ranks.into_iter().flatten().flatten());
    }
    all.len()
}

#[test]
fn reproducible_sums_keep_their_bits_whatever_the_count_form_nodes_and_rules() {
    let jobs = |is_reproducible| {
        let plain = Settings::default().reproducible(is_reproducible);
        let ring = tuned("bits", "algorithm: \"ring\"").reproducible(is_reproducible);
        [(plain.clone(), 1), (plain, 3), (ring, 1)]
    };
    assert!(distinct_sums(jobs(false)) > 1, "the values must be sensitive to their order");
    assert_eq!(distinct_sums(jobs(true)), 1);
}
