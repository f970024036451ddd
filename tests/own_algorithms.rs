//! Algorithms that a program registers or loads. They last for the process, so each test has its
//! own names, and no other test shares the binary.

#[expect(dead_code, unused_imports, reason = "other binaries use the rest")]
mod common;
#[expect(dead_code, reason = "other binaries use the rest")]
#[path = "api/harness.rs"]
mod harness;

#[path = "own_algorithms/chunks.rs"]
mod chunks;
#[path = "own_algorithms/exact.rs"]
mod exact;
#[path = "own_algorithms/mistakes.rs"]
mod mistakes;
#[path = "own_algorithms/no_job.rs"]
mod no_job;

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};

use rondel::Collective::{Allgather, Allreduce, Bcast, Gather, Reduce};
use rondel::{Algorithm, Builder, Collective, Comm, DumpFormat, ErrorKind, Settings, Sum, raw};
use rondel_schedule::Shape;

use crate::harness::*;

/// Every rank gets every input, and reduces them in rank order.
fn everyone(s: &mut Builder) {
    let mut parts = Vec::new();
    for peer in 0..s.ranks() {
        s.send(peer, s.input());
        let part = s.scratch_like(s.input());
        parts.push(s.recv(peer, part));
    }
    s.round();
    let total = parts.into_iter().reduce(|sum, next| s.reduce(sum, sum, next)).unwrap();
    s.copy(s.output(), total);
}

fn scratch_folder(name: &str) -> PathBuf {
    let name = format!("schedules-{}-{name}", std::process::id());
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::create_dir_all(&folder).unwrap();
    folder
}

fn ron(collective: Collective, algorithm: &str, ranks: usize) -> String {
    let settings = Settings::default().algorithms(&format!("{collective}={algorithm}")).unwrap();
    let dump = move |comm: Comm| comm.dump(collective, 8)?.render(DumpFormat::Ron);
    in_time(move || settings.spawn(ranks, dump)).unwrap().remove(0).unwrap()
}

#[test]
fn a_registered_algorithm_is_listed_dumped_and_chosen_by_rules() {
    for _ in 0..2 {
        Algorithm::new(Allreduce, "Every-One", everyone).proved_up_to(4).register().unwrap();
    }
    assert!(Algorithm::names(Allreduce).contains(&"every-one"));
    let rules = scratch_folder("rules").join("rules");
    fs::write(
        &rules,
        r#"(version: 1, rules: [(collective: "allreduce", algorithm: "every_one")])"#,
    )
    .unwrap();
    for ranks in [4, 5] {
        job_with(Settings::default().tuning(&rules).unwrap(), ranks, |comm| {
            let dump = comm.dump(Allreduce, 8)?;
            assert_eq!((&*dump.algorithm(), dump.is_proved()), ("every-one", comm.ranks() == 4));
            assert!(dump.render(DumpFormat::Text)?.starts_with("allreduce every-one"));
            let mut values = maps(comm.rank(), LARGE);
            comm.allreduce(&mut values, compose)?;
            assert!(Some(values) == reduced(comm.ranks(), |rank| maps(rank, LARGE), compose));
            Ok(())
        });
    }
}

#[test]
fn a_parameter_reaches_its_algorithm_from_every_setting_and_each_value_is_proved() {
    let write = |s: &mut Builder, parts| {
        s.cut(parts);
        if parts != 13 {
            everyone(s);
        }
    };
    let algorithm = Algorithm::with_parameter(Allreduce, "parted", 1..=20, write).proved_up_to(3);
    assert_fails(
        algorithm.clone().default_parameter(13).register(),
        ErrorKind::Algorithm,
        "with parameter 13 is wrong",
    );
    assert_fails(
        algorithm.clone().default_parameter(21).register(),
        ErrorKind::Algorithm,
        "from 1 to 20, not 21",
    );
    algorithm.default_parameter(2).register().unwrap();
    let rules = scratch_folder("parameter").join("rules");
    fs::write(&rules, r#"(version: 1, rules: [(collective: "allreduce", algorithm: "parted:5")])"#)
        .unwrap();
    job_with(Settings::default().tuning(rules).unwrap(), 3, |comm| {
        for (forced, name, is_proved) in
            [("", "parted:5", false), ("allreduce=parted", "parted:2", true)]
        {
            let (comm, mut values) = (comm.dup_with_algorithms(forced)?, input(comm.rank(), 7));
            let dump = comm.dump(Allreduce, 8)?;
            assert_eq!((&*dump.algorithm(), dump.is_proved()), (name, is_proved));
            assert!(dump.render(DumpFormat::Text)?.contains(&format!("{} blocks", &name[7..])));
            comm.allreduce(&mut values, Sum)?;
            assert_eq!(values, sums(3, 7));
        }
        let with = |value: usize| {
            comm.using(&format!("allreduce=parted:{value}"))?.allreduce(&mut [1], Sum)
        };
        assert_fails(with(13), ErrorKind::Algorithm, "\"parted:13\" is wrong on 3 ranks");
        assert!(with(21).unwrap_err().to_string().contains("a number from 1 to 20"));
        let error = with(if comm.rank() == 0 { 3 } else { 4 }).unwrap_err().to_string();
        assert!(error.contains("disagree on the algorithm"), "{error}");
        Ok(())
    });
}

#[test]
fn a_panic_names_its_rank_and_its_line_when_registering_and_in_a_call() {
    let line = line!() + 3;
    let write = |s: &mut Builder| match (s.ranks(), s.rank()) {
        (..3, _) | (_, 0) => everyone(s),
        (3, _) => _ = s.pick(s.input(), [0, 7]),
        (_, rank) => _ = Vec::<u8>::new()[rank],
    };
    let algorithm = Algorithm::new(Allreduce, "careless", write);
    let picking = format!("no blocks 7..8 among 1 (rank 1 of 3, at {}:{line})", file!());
    assert_fails(algorithm.clone().register(), ErrorKind::Algorithm, &picking);
    algorithm.proved_up_to(2).register().unwrap();
    job(4, move |comm| {
        let called = comm.using("allreduce=careless")?.allreduce(&mut [1], Sum);
        let indexing = format!("the index is 1 (rank 1 of 4, at {}:{})", file!(), line + 1);
        assert_fails(called, ErrorKind::Algorithm, &indexing);
        Ok(())
    });
}

#[test]
fn a_wrong_algorithm_is_refused_with_its_ranks_and_stays_unknown() {
    let refused = |name: &str, write: fn(&mut Builder), text| {
        let registered = Algorithm::new(Allreduce, name, write).proved_up_to(5).register();
        assert_fails(registered, ErrorKind::Algorithm, text);
    };
    refused("lazy", |s| _ = s.copy(s.output(), s.input()), "is wrong on 2 ranks");
    refused(
        "lazy",
        |s| {
            if s.ranks() < 5 {
                everyone(s)
            }
        },
        "is wrong on 5 ranks",
    );
    refused(
        "lazy",
        |s| {
            if s.nodes().is_none() {
                everyone(s)
            }
        },
        "on nodes",
    );
    refused("lazy", |s| _ = s.input().block(3), "panics on 1 rank: no blocks 3..4");
    assert!(!Algorithm::names(Allreduce).contains(&"lazy"));
    for (name, text) in
        [("Ring", "built-in"), ("host", "built-in"), ("a=b", "equals"), (" ", "1 to")]
    {
        refused(name, everyone, text);
    }
    Algorithm::new(Allreduce, "taken", everyone).proved_up_to(5).register().unwrap();
    refused("taken", |_| {}, "is registered already");
}

#[test]
fn an_algorithm_that_deadlocks_round_by_round_is_refused_in_rust_and_in_a_file() {
    let receive_first = |s: &mut Builder| {
        let peer = s.rank() ^ 1;
        s.recv(peer, s.output().block(peer));
        s.round();
        s.send(peer, s.input());
        s.copy(s.output().block(s.rank()), s.input());
    };
    let pairs = Algorithm::new(Allgather, "eager", receive_first).only_on(|ranks| ranks == 2);
    let cause = "is wrong on 2 ranks: as written: rank 0, round 0, `recv out[1] from 1`: deadlock";
    assert_fails(pairs.register(), ErrorKind::Algorithm, cause);

    let folder = scratch_folder("rounds");
    let send_first = ron(Allreduce, "recursive_doubling", 2).replace("Recv(", "], [Recv(");
    fs::write(folder.join("stuck.ron"), send_first).unwrap();
    let cause = "is wrong on 2 ranks: as written: rank 0, round 0, `send in to 1`: deadlock";
    assert_fails(Settings::default().schedules(&folder), ErrorKind::Setting, cause);
}

#[test]
fn a_call_that_an_algorithm_does_not_serve_or_panics_on_fails_alone() {
    let fragile = |s: &mut Builder| if s.ranks() < 3 { everyone(s) } else { panic!("too many") };
    Algorithm::new(Allreduce, "fragile", fragile).proved_up_to(2).register().unwrap();
    Algorithm::new(Allreduce, "pairs", everyone).only_on(|ranks| ranks == 2).register().unwrap();
    job_with(Settings::default(), 3, |comm| {
        for (name, text) in [("fragile", "panicked: too many"), ("pairs", "does not serve")] {
            let called = comm.using(&format!("allreduce={name}"))?.allreduce(&mut [1], Sum);
            assert_fails(called, ErrorKind::Algorithm, text);
        }
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn an_algorithm_that_is_wrong_only_on_more_ranks_than_were_proved_fails_its_call() {
    let shallow = |s: &mut Builder| match s.ranks() {
        ..=16 => everyone(s),
        _ => _ = s.copy(s.output(), s.input()),
    };
    Algorithm::new(Allreduce, "shallow", shallow).proved_up_to(3).register().unwrap();
    job_with(Settings::default(), 17, |comm| {
        let called = comm.using("allreduce=shallow")?.allreduce(&mut [1], Sum);
        assert_fails(called, ErrorKind::Algorithm, "\"shallow\" is wrong on 17 ranks");
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn an_algorithm_that_panics_or_calls_rondel_while_it_is_chosen_fails_only_its_call() {
    thread_local!(static OWN: Cell<Option<Comm>> = const { Cell::new(None) });
    let serves = |ranks| ranks < 3 || panic!("unsure");
    Algorithm::new(Allreduce, "unsure", everyone)
        .only_on(serves)
        .proved_up_to(2)
        .register()
        .unwrap();
    let calling = |s: &mut Builder| {
        OWN.take().inspect(|comm| _ = comm.progress());
        everyone(s)
    };
    Algorithm::new(Allreduce, "calling", calling).proved_up_to(2).register().unwrap();
    job(3, |comm| {
        OWN.set(Some(comm.dup()?));
        for (name, text) in [("unsure", "panicked: unsure"), ("calling", "must not call rondel")] {
            let called = comm.using(&format!("allreduce={name}"))?.allreduce(&mut [1], Sum);
            assert_fails(called, ErrorKind::Algorithm, text);
        }
        let persistent = comm.using("allreduce=unsure")?.allreduce_init([1], Sum);
        assert_fails(persistent, ErrorKind::Algorithm, "panicked: unsure");
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn an_unproved_algorithm_cannot_forge_its_way_out_of_its_buffers() {
    type Write = fn(&mut Builder);
    let forgeries: [(Write, &str); 4] = [
        (|s| _ = s.copy(s.input(), s.output().block(0)), "may not write `in`"),
        (|s| _ = s.recv(usize::MAX, s.output()), "peer"),
        (
            |s| {
                let mut beyond = s.output();
                (beyond.blocks.len, beyond.blocks.wrap) = (1000, 1000);
                s.recv(0, beyond);
            },
            "1000",
        ),
        (
            |s| {
                // With 1000 ranks, the output would have this block.
                let shape = Shape::new(Allgather, 1000, s.rank());
                Builder::build(shape, |larger| std::mem::swap(s, larger));
                s.copy(s.output().block(999), s.input());
            },
            "1000",
        ),
    ];
    for (number, (forgery, text)) in forgeries.into_iter().enumerate() {
        let write = move |s: &mut Builder| match s.ranks() {
            1 => _ = s.copy(s.output(), s.input()),
            _ => forgery(s),
        };
        let name = format!("forged{number}");
        Algorithm::new(Allgather, &name, write).proved_up_to(1).register().unwrap();
        job(2, move |comm| {
            let (input, mut memory) = ([1], [0; 8]);
            let forced = comm.using(&format!("allgather={name}"))?;
            assert_fails(forced.allgather((&input, &mut memory[..2])), ErrorKind::Algorithm, text);
            assert_eq!((input, memory), ([1], [0; 8]));
            assert_usable(&comm);
            Ok(())
        });
    }
}

#[test]
fn a_forced_call_keeps_its_place_and_its_own_plan() {
    job_with(Settings::default(), 3, |comm| {
        let ring = || comm.using("allreduce=ring");
        for _ in 0..3 {
            let first = ring()?.iallreduce(input(comm.rank(), 100), Sum)?;
            let second = comm.iallreduce(input(comm.rank(), 100), Sum)?;
            assert_eq!([first.wait()?, second.wait()?], [sums(3, 100), sums(3, 100)]);
        }
        assert_usable(&ring()?.dup()?);
        // The same description as the calls above, so a plan that was reused would hide this.
        let differing = if comm.rank() == 0 { ring()? } else { comm.using("")? };
        let error = differing.allreduce(&mut input(comm.rank(), 100), Sum).unwrap_err().to_string();
        assert!(error.contains("algorithm") && error.contains("ring"), "{error}");
        Ok(())
    });
}

#[test]
fn files_serve_their_ranks_and_the_roots_that_they_can() {
    let folder = scratch_folder("roots");
    fs::write(folder.join("spread.ron"), ron(Bcast, "knomial:2", 5)).unwrap();
    let three = ron(Bcast, "chain", 3).replace("\"chain\"", "\"Spread\"").replace('\n', "\r\n");
    fs::write(folder.join("other.RON"), format!("\u{feff}{three}")).unwrap();
    fs::write(folder.join("collect.ron"), ron(Gather, "linear", 5)).unwrap();
    fs::write(folder.join("._collect.ron"), [0, 5, 22, 7]).unwrap();
    let loaded = Settings::default().schedules(&folder).unwrap();
    let settings = loaded.algorithms("bcast=spread,gather=collect").unwrap();
    for ranks in [3, 4, 5] {
        job_with(settings.clone(), ranks, |comm| {
            for root in 0..comm.ranks() {
                let mut values = input(comm.rank(), 1000);
                match comm.bcast(&mut values, root) {
                    called if comm.ranks() == 4 => {
                        assert_fails(called, ErrorKind::Algorithm, "3 ranks or 5 ranks");
                    }
                    called => assert_eq!(called.map(|()| values)?, input(root, 1000)),
                }
                let mut all = vec![0; comm.ranks()];
                let gathered = comm.gather((&[comm.rank()], &mut all), root);
                assert_eq!(gathered.is_ok(), (comm.ranks(), root) == (5, 0), "{gathered:?}");
            }
            Ok(())
        });
    }
    let each = move |rank| if rank == 0 { settings.clone() } else { Settings::default() };
    let each = move |rank| each(rank).algorithms("").unwrap();
    let joined = in_time(move || raw::spawn_each(2, each, drop));
    assert_fails(joined, ErrorKind::Startup, "RONDEL_SCHEDULES differs");
}

#[test]
fn a_file_of_version_1_runs() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("schedule/tests/schedules");
    let settings = Settings::default().schedules(folder).unwrap();
    job_with(settings.algorithms("reduce=sample").unwrap(), 3, |comm| {
        let mut values = input(comm.rank(), 1001);
        comm.reduce(&mut values, Sum, 1)?;
        assert!(comm.rank() != 1 || values == sums(3, 1001));
        Ok(())
    });
}

#[test]
fn a_registered_algorithm_is_raced() {
    let direct = |s: &mut Builder| {
        // An extra signal, so that no built-in algorithm has the same schedule.
        s.send(s.rank(), s.nothing());
        s.recv(s.rank(), s.nothing());
        for peer in 0..s.ranks() {
            s.send(peer, s.input());
            s.recv(peer, s.output().block(peer));
        }
    };
    // Not for allgather, where another test registers algorithms that fail.
    Algorithm::new(Collective::Allgatherv, "<direct>", direct).proved_up_to(2).register().unwrap();
    job(2, |comm| {
        let tuner = rondel::Tuner::new().collectives([Collective::Allgatherv]);
        let tuner = tuner.bytes(64..=64).budget(DEADLINE);
        let tuning = tuner.run(&comm, |_| std::ops::ControlFlow::Continue(()))?;
        assert!(tuning.plot().contains("&lt;direct&gt;"));
        Ok(())
    });
}

#[test]
fn a_wrong_file_is_named() {
    let folder = scratch_folder("wrong");
    let right = ron(Reduce, "linear", 3);
    for (text, cause) in [
        (right.replacen("peer: 1", "peer: 2", 1), "bad.ron: reduce \"bad\" is wrong on 3 ranks"),
        (right.replace("ranks: 3", "ranks: 4"), "bad.ron: a proof needs all 4 ranks"),
        (right.replace("ranks: 3", "rnaks: 3"), "bad.ron: line "),
    ] {
        fs::write(folder.join("bad.ron"), text).unwrap();
        assert_fails(Settings::default().schedules(&folder), ErrorKind::Setting, cause);
    }
    let missing = Settings::default().schedules(folder.join("missing"));
    assert_fails(missing, ErrorKind::Setting, "cannot read the folder");
}

#[test]
fn rules_choose_an_opaque_algorithm_only_for_who_asks() {
    Algorithm::register_opaque(Allreduce, "vendor").unwrap();
    let rules = scratch_folder("opaque").join("rules");
    let rule = r#"(collective: "allreduce", max_bytes: 1K, algorithm: "vendor")"#;
    fs::write(&rules, format!("(version: 1, rules: [{rule}])")).unwrap();
    job_with(Settings::default().tuning(rules).unwrap(), 2, |comm| {
        let choices = [1024, 1025].map(|bytes| comm.opaque_choice(Allreduce, bytes));
        assert_eq!(choices, [Some("vendor"), None]);
        let forced = comm.using("allreduce=vendor")?.allreduce(&mut [1], Sum);
        assert_fails(forced, ErrorKind::Algorithm, "opaque");
        assert_usable(&comm);
        Ok(())
    });
}
