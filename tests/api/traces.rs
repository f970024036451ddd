//! `RONDEL_TRACE`: the timeline of a job.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, thread};

use rondel::{Comm, Commutative, ErrorKind, Progress, Result, Settings, Sum, raw, wait_all};
use serde_json::Value;

use crate::harness::*;

const HELPER: &str = "rondel-progress";

fn path_of(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.trace.json"))
}

struct Trace(Vec<Value>);

/// In nanoseconds.
fn span(slice: &Value) -> (u64, u64) {
    let [start, length] =
        ["ts", "dur"].map(|it| (slice[it].as_f64().unwrap() * 1e3).round() as u64);
    (start, start + length)
}

impl Trace {
    /// Also checks that every slice is on a named track, which it shares with none at the same time.
    fn read(name: &str) -> Self {
        let trace = Self(serde_json::from_slice(&fs::read(path_of(name)).unwrap()).unwrap());
        let mut tracks = BTreeMap::<_, Vec<_>>::new();
        for slice in trace.0.iter().filter(|it| it["ph"] == "X") {
            let name =
                if slice["cat"] == "call" { &"calls".into() } else { &slice["args"]["thread"] };
            assert_eq!(trace.track_of(slice), name);
            tracks.entry(slice["tid"].as_u64()).or_default().push(span(slice));
        }
        for spans in tracks.values() {
            assert!(spans.windows(2).all(|pair| pair[0].1 <= pair[1].0), "{spans:?}");
        }
        trace
    }

    fn of_job(name: &str, settings: Settings, ranks: usize, rank: fn(Comm) -> Result<()>) -> Self {
        job_with(settings.trace_to(path_of(name)), ranks, rank);
        Self::read(name)
    }

    fn track_of(&self, slice: &Value) -> &Value {
        let names = |it: &&Value| it["name"] == "thread_name" && it["tid"] == slice["tid"];
        &self.0.iter().find(names).unwrap()["args"]["name"]
    }

    fn slices(&self, rank: usize, category: &str) -> Vec<&Value> {
        self.0.iter().filter(|it| it["pid"] == rank + 1 && it["cat"] == category).collect()
    }

    fn call_names(&self, rank: usize) -> Vec<&str> {
        self.slices(rank, "call").iter().map(|it| it["name"].as_str().unwrap()).collect()
    }

    fn bytes(&self, rank: usize, action: &str, number: u64) -> u64 {
        let steps = self.slices(rank, "step").into_iter().filter(|it| it["name"] == action);
        let steps = steps.map(|it| &it["args"]).filter(|it| it["number"] == number);
        steps.map(|it| it["bytes"].as_u64().unwrap()).sum()
    }
}

#[test]
fn a_composition_is_one_call_whose_steps_have_their_names_and_overlap() {
    let trace = Trace::of_job("composed", Settings::default(), 2, |comm| {
        let mut c = comm.compose("a \"step\"");
        let values = c.buffer(input(comm.rank(), 10 * LARGE));
        c.map("halve", values.write(), |it| it.iter_mut().for_each(|it| *it /= 2));
        c.scan(values, Sum);
        c.compute("sort", values.write(), |it| it.sort());
        let mut request = c.finish()?;
        request.start()?;
        request.wait().map(drop)
    });
    let call = trace.slices(0, "call").into_iter().filter(|it| it["name"] == "a \"step\"");
    assert_eq!(call.count(), 1);
    let steps = |name: &'static str| {
        let all = trace.slices(0, "step").into_iter();
        all.filter(move |it| it["name"] == name && it["args"]["call"] == "a \"step\"")
    };
    let bytes = |name| steps(name).map(|it| it["args"]["bytes"].as_u64().unwrap()).sum::<u64>();
    assert_eq!(["halve", "sort"].map(bytes), [80 * LARGE as u64; 2]);
    let first_send = steps("send").map(|it| span(it).0).min();
    assert!(first_send.unwrap() < steps("halve").map(|it| span(it).1).max().unwrap());
}

#[test]
fn small_and_large_calls_show_all_their_bytes_on_one_clock() {
    for transport in ["shm", "tcp"] {
        let settings = Settings::default().algorithms("scan=chain").unwrap();
        let trace = Trace::of_job("bytes", settings.transports(transport).unwrap(), 3, |comm| {
            [1, LARGE].into_iter().try_for_each(|count| comm.scan(&mut input(1, count)[..], Sum))
        });
        for (number, bytes) in [(0, 8), (1, 8 * LARGE as u64)] {
            let moved = |rank| ["send", "recv", "reduce"].map(|it| trace.bytes(rank, it, number));
            assert_eq!([0, 1, 2].map(moved), [[bytes, 0, 0], [bytes; 3], [0, bytes, bytes]]);
            let call = &trace.slices(1, "call")[number as usize]["args"];
            assert!(call["bytes"] == bytes && call["number"] == number, "{call}");
            assert!(call["algorithm"] == "chain" && call["communicator"] == "world", "{call}");
        }
        let (send, recv) = (trace.slices(0, "step")[0], trace.slices(1, "step")[0]);
        assert!(send["args"]["peer"] == 1 && recv["args"]["peer"] == 0);
        assert!(span(send).0 <= span(recv).1);
        for step in trace.slices(1, "step") {
            let call = trace.slices(1, "call")[step["args"]["number"].as_u64().unwrap() as usize];
            assert!(span(call).0 <= span(step).0 && span(step).1 <= span(call).1);
        }
    }
}

#[test]
fn calls_that_overlap_get_tracks_of_their_own() {
    let trace = Trace::of_job("overlap", Settings::default(), 2, |comm| {
        // Rank 1 starts its calls only when all of rank 0's are pending.
        if comm.rank() == 1 {
            comm.recv(&mut [0_u8], 0, 7)?;
        }
        let requests: Vec<_> = (0..3).map(|_| comm.iallreduce([1], Sum).unwrap()).collect();
        if comm.rank() == 0 {
            comm.send([0_u8], 1, 7)?;
        }
        Ok(wait_all(requests).map(drop)?)
    });
    let calls = trace.slices(0, "call");
    assert_eq!(calls.iter().map(|it| it["tid"].as_u64()).collect::<BTreeSet<_>>().len(), 4);
    assert!(calls[3]["name"] == "send to 1" && calls[3]["args"]["tag"] == 7);
}

#[test]
fn a_step_names_the_thread_that_advanced_it() {
    for (progress, advancer) in [(Progress::Poll, "rank 0"), (Progress::Auto, HELPER)] {
        let settings = mode(progress).algorithms("allreduce=ring").unwrap();
        job_with(settings.trace_to(path_of("threads")), 2, move |comm| {
            if comm.rank() == 1 {
                comm.recv(&mut [0_u8], 0, 0)?;
                return comm.allreduce(&mut [1, 1], Commutative(|a: i32, b| a + b));
            }
            let has_reduced = Arc::new(AtomicBool::new(false));
            let flag = has_reduced.clone();
            let request = comm.iallreduce(
                [1, 1],
                Commutative(move |a: i32, b| {
                    flag.store(true, Relaxed);
                    a + b
                }),
            )?;
            // The start of a send takes no frames.
            let go = comm.isend([0_u8], 1, 0)?;
            sleep_until(|| progress == Progress::Poll || has_reduced.load(Relaxed));
            go.wait()?;
            Ok(request.wait().map(drop)?)
        });
        let trace = Trace::read("threads");
        let steps = trace.slices(0, "step");
        let first = |name| trace.track_of(steps.iter().find(|it| it["name"] == name).unwrap());
        assert_eq!([first("send"), first("reduce")], ["rank 0", advancer]);
    }
}

#[test]
fn communicators_and_persistent_calls_are_told_apart() {
    let trace = Trace::of_job("communicators", Settings::default(), 4, |comm| {
        let half = comm.split(comm.rank() % 2, 0)?;
        let mut sum = half.allreduce_init([1], Sum)?;
        (0..2).try_for_each(|_| sum.start().and_then(|()| sum.wait().map(drop)))
    });
    let last = [0, 1, 2].map(|rank| &trace.slices(rank, "call").last().unwrap()["args"]);
    assert!(last.iter().all(|it| it["number"] == 1 && it["persistent"].is_string()), "{last:?}");
    let [even, odd, other_even] = last.map(|it| it["communicator"].as_str().unwrap());
    assert!(even.starts_with("comm-") && even == other_even && even != odd);
}

#[test]
fn a_job_of_one_is_traced_and_names_stay_text() {
    const NAME: &str = "a \"thread\"},\n\\";
    let settings = Settings::default().trace_to(path_of("alone"));
    let comm = settings.init().unwrap();
    let rank = move || {
        comm.allreduce((&[1], &mut [0]), Sum).unwrap();
        comm.bcast(&mut [0], 9).unwrap_err();
    };
    in_time(|| thread::Builder::new().name(NAME.into()).spawn(rank).unwrap().join().unwrap());
    let trace = Trace::read("alone");
    assert_eq!(trace.track_of(trace.slices(0, "step")[0]), NAME);
    assert_eq!(trace.call_names(0)[1], "bcast FAILED");
}

#[test]
fn a_panic_fails_the_calls_of_the_others_and_loses_nothing() {
    for culprit in [0, 2] {
        let settings = Settings::default().trace_to(path_of("panic"));
        let rank = move |comm: Comm| {
            comm.send([0_u8], comm.rank(), 0)?;
            assert_ne!(comm.rank(), culprit);
            comm.recv(&mut [0_u8], culprit, 1)
        };
        assert_fails(in_time(move || settings.spawn(3, rank)), ErrorKind::Panicked, "panicked");
        let trace = Trace::read("panic");
        assert_eq!(trace.call_names(culprit), [format!("send to {culprit}")]);
        assert_eq!(trace.call_names(1), ["send to 1", &format!("recv from {culprit} FAILED")]);
        let error = &trace.slices(1, "call")[1]["args"]["error"];
        assert_eq!(*error, format!("rank {culprit} has left the job"));
    }
}

#[test]
fn events_past_the_limit_are_counted() {
    let calls = |comm: Comm| (0..50).try_for_each(|_| comm.allreduce((&[1], &mut [0]), Sum));
    let count = |trace: &Trace| trace.slices(0, "call").len() + trace.slices(0, "step").len();
    let all = count(&Trace::of_job("limit", Settings::default(), 2, calls));
    let settings = Settings::default().set("RONDEL_TRACE_EVENTS", "21").unwrap();
    let trace = Trace::of_job("limit", settings, 2, calls);
    assert_eq!(count(&trace), 21);
    let mark = trace.0.iter().find(|it| it["ph"] == "i" && it["pid"] == 1).unwrap();
    assert_eq!(mark["name"], format!("{} later events dropped", all - 21));
}

#[test]
fn a_bad_path_or_a_rank_that_differs_is_an_error_at_start_up() {
    let settings = Settings::default().trace_to(path_of("no such/folder"));
    let result = in_time(move || settings.spawn(3, |_| panic!("it ran")));
    assert_fails(result, ErrorKind::Setting, "folder.trace.json: rank 0 cannot write the file");
    let settings = |rank| match rank {
        0 => Settings::default(),
        _ => Settings::default().trace_to(path_of("differs")),
    };
    let result = in_time(move || raw::spawn_each(2, settings, |_| ()));
    assert_fails(result, ErrorKind::Startup, "RONDEL_TRACE differs");
}
