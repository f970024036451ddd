//! Wrong arguments and settings are errors that say why, and the caller keeps its buffers.

use rondel::ErrorKind::{Algorithm, Argument, Disagreement, PeerFailed, Setting, Startup};
use rondel::{Collective, Comm, Failed, Max, Progress, Result, Settings, Sum};

use crate::harness::*;

#[test]
fn wrong_lengths_are_refused_in_each_form_and_the_buffers_come_back_untouched() {
    job(2, |comm| {
        let why = "the input has 3 elements, but the output has 2";
        let (input, mut output) = (vec![1, 2, 3], vec![8, 9]);
        let named = format!("rank {}, allreduce (call 0): {why}", comm.rank());
        assert_fails(comm.allreduce((&input, &mut output), Sum), Argument, &named);
        assert_fails(comm.scope(|s| s.iscan((&input, &mut output), Sum).map(drop)), Argument, why);
        let Failed { error, buffers, .. } = comm.iexscan((input, output), Sum).unwrap_err();
        assert_eq!(error.kind(), Argument);
        let Failed { error, buffers, .. } = comm.allreduce_init(buffers, Sum).unwrap_err();
        assert_eq!((error.kind(), buffers), (Argument, (vec![1, 2, 3], vec![8, 9])));
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn wrong_lengths_on_one_rank_fail_the_call_on_all() {
    job_in_each_mode(4, |comm| {
        for (culprit, count) in [(0, 1), (1, LARGE), (3, 2000)] {
            let is_culprit = comm.rank() == culprit;
            let buffers = (input(comm.rank(), count), vec![0; count + usize::from(is_culprit)]);
            let failed = comm.iallreduce(buffers, Sum).and_then(|it| it.wait()).unwrap_err();
            assert!(failed.buffers.0 == input(comm.rank(), count));
            let (kind, text) = match is_culprit {
                true => (Argument, "the input has".to_owned()),
                false => (PeerFailed, format!("it failed on rank {culprit}: the input has")),
            };
            assert_fails(Err::<(), _>(failed), kind, &text);
            assert_usable(&comm);
        }
        Ok(())
    });
}

#[test]
fn a_persistent_call_that_one_rank_refused_fails_when_the_others_start_it() {
    job_in_each_mode(3, |comm| {
        let made = comm.allreduce_init((vec![1; 4], vec![0; 4 + comm.rank() / 2]), Sum);
        if comm.rank() == 2 {
            assert_fails(made, Argument, "the input has 4");
        } else {
            let mut sum = made?;
            sum.start()?;
            assert_fails(sum.wait(), PeerFailed, "rank 2: the input has 4");
            assert_eq!(sum.buffers_mut()?.0, [1; 4]);
        }
        let mut next = comm.allreduce_init([1], Sum)?;
        next.start()?;
        assert_eq!(*next.wait()?, [3]);
        Ok(())
    });
}

#[test]
fn ranks_that_make_different_calls_are_told_what_differs() {
    type Call = fn(&Comm) -> Result<()>;
    let calls: [(&str, Call); 6] = [
        ("size", |comm| comm.allreduce(&mut [0_i32; 5], Sum)),
        ("size", |comm| comm.allreduce(&mut vec![0_i32; LARGE], Sum)),
        ("element type", |comm| comm.allreduce(&mut [0_f32; 4], Sum)),
        ("operator", |comm| comm.allreduce(&mut [0_i32; 4], Max)),
        ("operator", |comm| comm.allreduce(&mut [0_i32; 4], |a: i32, _: i32| a)),
        ("collective", Comm::barrier),
    ];
    for ranks in 2..=5 {
        job(ranks, move |comm| {
            for (culprit, (what, odd)) in (0..ranks).flat_map(|rank| calls.map(|it| (rank, it))) {
                let error = match comm.rank() == culprit {
                    true => odd(&comm).unwrap_err(),
                    false => comm.allreduce(&mut [0_i32; 4], Sum).unwrap_err(),
                };
                assert!(matches!(error.kind(), Disagreement | PeerFailed), "{error}");
                assert!(error.to_string().contains(&format!("disagree on the {what}")), "{error}");
                assert_usable(&comm);
            }
            Ok(())
        });
    }
}

#[test]
fn a_forced_algorithm_that_cannot_apply_is_refused_before_any_data_is_sent() {
    for (settings, _) in each_algorithm(Collective::Allreduce).filter(|it| it.1) {
        job_with(settings, 3, |comm| {
            let mine = maps(comm.rank(), 4);
            let failed = comm.iallreduce(mine.clone(), compose).unwrap_err();
            assert_eq!(failed.buffers, mine);
            assert_fails(Err::<(), _>(failed), Algorithm, "does not commute");
            assert_fails(comm.allreduce_init(mine, compose), Algorithm, "does not commute");
            assert_usable(&comm);
            Ok(())
        });
    }
}

#[test]
fn an_unknown_algorithm_or_setting_is_an_error_that_lists_those_that_exist() {
    let cases = [
        ("RONDEL_ALGORITHM", "allreduce=rign", "recursive_doubling, rabenseifner, ring"),
        ("RONDEL_ALGORITHM", "allredcue=ring", "allreduce, scan"),
        ("RONDEL_ALGORITHM", "ring", "COLLECTIVE=ALGORITHM"),
        ("RONDEL_ALGORITHM", "scan=chain,scan=doubling", "two algorithms"),
        ("RONDEL_PROGRES", "poll", "RONDEL_PROGRESS,"),
        ("RONDEL_PROGRESS", "eager", "auto, poll and thread"),
        ("RONDEL_PROGRESS_CORES", "0,-1", "core numbers"),
        ("RONDEL_TRANSPORT", "shm,pigeon", "\"pigeon\"; there are shm, rdma, tcp and libfabric"),
        ("RONDEL_IFACE", "eth0,^ib0", "one ^ at the start"),
        ("RONDEL_LINK_TIMEOUT", "soon", "such as 30s"),
        ("RONDEL_TIMEOUT", "30", "such as 30s"),
        ("RONDEL_TIMEOUT", "0s", "above zero"),
        ("RONDEL_LOG", "debug", "only the command or the preloaded library reads"),
    ];
    for (name, value, text) in cases {
        assert_fails(Settings::default().set(name, value), Setting, name);
        assert_fails(Settings::default().set(name, value), Setting, text);
    }
}

#[test]
fn settings_read_back_what_they_show() {
    let changed = mode(Progress::Thread).progress_cores([1, 0]).algorithms("scan=chain").unwrap();
    for settings in [Settings::default(), changed.timeout(std::time::Duration::from_millis(1500))] {
        let shown = settings.to_string();
        let mut lines = shown.lines().map(|line| line.split_once('=').unwrap());
        let read = lines.try_fold(mode(Progress::Poll), |it, (name, value)| it.set(name, value));
        assert_eq!(read.unwrap().to_string(), shown);
    }
}

#[test]
fn networks_are_chosen_by_method_as_by_variable() {
    let chosen = Settings::default().interfaces("^eth1").unwrap().fabric_providers("tcp").unwrap();
    let shown = chosen.to_string();
    for line in ["RONDEL_IFACE=^eth1", "RONDEL_FABRIC_PROVIDERS=tcp"] {
        assert!(shown.lines().any(|it| it == line), "{shown}");
    }
    assert_fails(chosen.interfaces("eth0,^ib0"), Setting, "one ^ at the start");
}

#[test]
fn a_job_that_cannot_start_is_an_error_and_runs_no_rank() {
    let attempt = |settings: Settings, ranks| {
        in_time(move || settings.spawn(ranks, |_| panic!("a rank ran")).map(drop::<Vec<()>>))
    };
    for ranks in [0, 1025, usize::MAX] {
        assert_fails(attempt(Settings::default(), ranks), Startup, "1 to 1024 ranks");
    }
    let pinned = mode(Progress::Thread).progress_cores([1 << 20]);
    assert_fails(attempt(pinned, 2), Startup, "there is no core 1048576");
}
