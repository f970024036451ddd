//! A timeline as Chrome's trace events, which Perfetto reads.
//!
//! The file is a JSON array with an event on each line. Each event brings the comma before it, so
//! the texts of ranks can be appended in any order.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use json_writer::{JSONObjectWriter as Object, JSONWriterValue};
use rondel_progress::{
    CallFacts, CallKind, Pair, TimedCall, TimedStep, Timeline, algorithm_name, communicator_name,
};

use super::clock::Alignment;
use super::lanes::Lanes;

/// About how much text is passed on at a time.
const TEXT_BYTES: usize = 256 << 10;

/// Viewers take process 0 for the kernel's.
fn pid(rank: usize) -> u64 {
    rank as u64 + 1
}

fn micros(nanos: u64) -> f64 {
    nanos as f64 / 1000.0
}

/// Begins an event of `rank`, which ends when it is dropped.
fn event<'a>(text: &'a mut String, phase: &str, name: &str, rank: usize) -> Object<'a> {
    if !text.ends_with('[') {
        text.push_str(",\n");
    }
    let mut event = Object::new(text);
    event.value("ph", phase);
    event.value("name", name);
    event.value("pid", pid(rank));
    event
}

fn optional(object: &mut Object<'_>, key: &str, value: Option<impl JSONWriterValue>) {
    if let Some(value) = value {
        object.value(key, value);
    }
}

fn name_process(text: &mut String, rank: usize) {
    event(text, "M", "process_name", rank).object("args").value("name", &format!("rank {rank}"));
}

/// An instant that concerns a whole rank.
fn notice<'a>(text: &'a mut String, name: &str, rank: usize, time: u64) -> Object<'a> {
    let mut notice = event(text, "i", name, rank);
    notice.value("s", "p");
    notice.value("tid", pid(rank));
    notice.value("ts", micros(time));
    notice
}

/// Makes the file and opens its array.
pub fn create(path: &Path) -> io::Result<File> {
    let (mut file, mut text) = (File::create(path)?, "[".to_owned());
    event(&mut text, "M", "rondel", 0).object("args").value("version", env!("CARGO_PKG_VERSION"));
    file.write_all(text.as_bytes())?;
    Ok(file)
}

/// Names the ranks that are missing, with the reason, and closes the array.
pub fn close(file: &mut File, missing: &[(usize, &str)]) -> io::Result<()> {
    let mut text = String::new();
    for &(rank, why) in missing {
        name_process(&mut text, rank);
        notice(&mut text, "missing", rank, 0).object("args").value("cause", why);
    }
    text.push_str("\n]\n");
    file.write_all(text.as_bytes())
}

/// What tells a call from the others.
fn identify(args: &mut Object<'_>, facts: &CallFacts) {
    let CallFacts { communicator, stream, number, kind, .. } = *facts;
    let pair = kind.pair();
    args.value("communicator", &communicator_name(communicator));
    // A persistent collective numbers its calls by itself.
    if pair.is_none() && stream != communicator {
        args.value("persistent", &format!("{stream:016x}"));
    }
    optional(args, "tag", pair.map(|pair| pair.tag));
    optional(args, "number", pair.is_none().then_some(number));
}

fn call_name(facts: &CallFacts) -> String {
    match facts.kind.pair() {
        None => facts.kind.to_string(),
        Some(Pair { peer, is_sender: true, .. }) => format!("send to {peer}"),
        Some(Pair { peer, .. }) => format!("recv from {peer}"),
    }
}

/// One rank of the trace.
pub struct Process<'a> {
    /// Its number in the job.
    pub rank: usize,
    /// The size of the job.
    pub ranks: usize,
    /// What it recorded.
    pub timeline: &'a Timeline,
    /// From its clock to the trace's.
    pub alignment: Alignment,
}

impl Process<'_> {
    /// Gives all events to `take`, some whole ones at a time.
    pub fn write<E>(&self, mut take: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let Timeline { calls, steps, threads, dropped } = self.timeline;
        let call_times = calls.iter().map(|call| call.end.unwrap_or(call.start).0);
        let last = call_times.chain(steps.iter().map(|step| step.end)).max().unwrap_or(0);
        let end_of = |call: &TimedCall| call.end.map_or(last, |end| end.0);

        // The lanes of the calls come first, then those of each thread.
        let mut groups: Vec<_> = (0..=threads.len()).map(|_| Lanes::default()).collect();
        let call_lanes: Vec<_> =
            calls.iter().map(|call| groups[0].place(call.start.0, end_of(call))).collect();
        let place = |step: &TimedStep| groups[1 + step.thread as usize].place(step.start, step.end);
        let step_lanes: Vec<_> = steps.iter().map(place).collect();

        let mut text = String::new();
        let mut pass_on_if_long = |text: &mut String| match text.len() {
            TEXT_BYTES.. => take(text.as_bytes()).map(|()| text.clear()),
            _ => Ok(()),
        };
        name_process(&mut text, self.rank);
        let (mut first_tracks, mut tracks) = (Vec::new(), 0);
        let names = ["calls"].into_iter().chain(threads.iter().map(String::as_str));
        for (name, lanes) in names.zip(&groups) {
            first_tracks.push(tracks);
            for _ in 0..lanes.count() {
                self.name_track(&mut text, tracks, name);
                pass_on_if_long(&mut text)?;
                tracks += 1;
            }
        }
        for (call, lane) in calls.iter().zip(call_lanes) {
            self.call(&mut text, call, end_of(call), lane);
            pass_on_if_long(&mut text)?;
        }
        for (step, lane) in steps.iter().zip(step_lanes) {
            self.step(&mut text, step, first_tracks[1 + step.thread as usize] + lane);
            pass_on_if_long(&mut text)?;
        }
        if *dropped > 0 {
            let name = format!("{dropped} later events dropped");
            let mut notice = notice(&mut text, &name, self.rank, self.alignment.apply(last));
            let mut args = notice.object("args");
            args.value("dropped", *dropped);
            args.value("kept", (calls.len() + steps.len()) as u64);
        }
        take(text.as_bytes())
    }

    /// Unique in the job, and no rank's `pid`.
    fn tid(&self, track: usize) -> u64 {
        ((track + 1) * self.ranks) as u64 + pid(self.rank)
    }

    fn name_track(&self, text: &mut String, track: usize, name: &str) {
        let mut event = event(text, "M", "thread_name", self.rank);
        event.value("tid", self.tid(track));
        event.object("args").value("name", name);
    }

    fn thread(&self, number: u32) -> &str {
        &self.timeline.threads[number as usize]
    }

    fn slice<'a>(
        &self,
        text: &'a mut String,
        category: &str,
        name: &str,
        track: usize,
        times: [u64; 2],
    ) -> Object<'a> {
        let [start, end] = times.map(|time| self.alignment.apply(time));
        let mut slice = event(text, "X", name, self.rank);
        slice.value("cat", category);
        slice.value("tid", self.tid(track));
        slice.value("ts", micros(start));
        slice.value("dur", micros(end - start));
        slice
    }

    fn call(&self, text: &mut String, call: &TimedCall, end: u64, track: usize) {
        let TimedCall { facts, start, error, .. } = call;
        let chosen = facts.plan.filter(|_| matches!(facts.kind, CallKind::Collective(_)));
        let algorithm = chosen.map(|(id, _)| algorithm_name(facts.kind.collective(), id));
        let mut name = call_name(facts);
        name.extend(algorithm.iter().map(|algorithm| format!(" ({algorithm})")));
        name.extend(error.as_ref().map(|_| " FAILED"));
        let mut slice = self.slice(text, "call", &name, track, [start.0, end]);
        let args = &mut slice.object("args");
        identify(args, facts);
        optional(args, "algorithm", algorithm.as_deref());
        optional(args, "bytes", facts.plan.map(|(_, bytes)| bytes as u64));
        args.value("started_by", self.thread(start.1));
        optional(args, "ended_by", call.end.map(|end| self.thread(end.1)));
        optional(args, "error", error.as_deref());
    }

    fn step(&self, text: &mut String, step: &TimedStep, track: usize) {
        let call = &self.timeline.calls[step.call as usize].facts;
        let mut slice = self.slice(text, "step", step.facts.action, track, [step.start, step.end]);
        let args = &mut slice.object("args");
        args.value("call", &call_name(call));
        identify(args, call);
        args.value("step", step.facts.index);
        args.value("round", step.facts.round);
        optional(args, "peer", step.facts.peer);
        args.value("bytes", step.bytes as u64);
        args.value("busy_us", micros(step.busy));
        args.value("thread", self.thread(step.thread));
    }
}
