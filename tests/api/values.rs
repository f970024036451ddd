//! Values that describe or pack themselves, by bcast and point to point.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use rondel::ErrorKind::{Argument, Disagreement, Panicked, PeerFailed};
use rondel::{
    Collective, Comm, Datatype, Described, Laid, Layout, Progress, Result, Root, Value, ValueError,
    wait_all,
};

use crate::harness::*;

const GAP: u64 = 0xa5a5;

type Hook = fn(&str) -> Result<(), ValueError>;

/// Numbers that lie `stride` apart, or with no stride, that are packed.
#[derive(Debug, Default)]
struct Column {
    cells: Vec<u64>,
    stride: Option<usize>,
    /// Runs at the start of each method of [`Value`], and is given its name.
    hook: Option<Hook>,
    /// Counts its unpackings, and shows by its own count whether the value is alive.
    unpacked: Arc<AtomicUsize>,
}

impl Column {
    fn strided(numbers: &[u64], stride: usize) -> Self {
        let mut cells = vec![GAP; numbers.len() * stride];
        cells.iter_mut().step_by(stride).zip(numbers).for_each(|(cell, number)| *cell = *number);
        Self { cells, stride: Some(stride), ..Self::default() }
    }

    fn packed(numbers: &[u64]) -> Self {
        Self { cells: numbers.to_vec(), ..Self::default() }
    }

    /// What `rank` brings to a transfer of `numbers` from `sender`. Receivers always describe.
    fn on(rank: usize, sender: usize, numbers: &[u64], is_packed: bool) -> Self {
        match (rank == sender, is_packed) {
            (true, true) => Self::packed(numbers),
            (true, false) => Self::strided(numbers, rank + 1),
            (false, true) => Self::strided(&[0], rank + 1),
            (false, false) => Self::strided(&vec![0; numbers.len()], rank + 1),
        }
    }

    #[track_caller]
    fn assert_holds(&self, numbers: &[u64]) {
        assert!(self.cells == Self::strided(numbers, self.stride.unwrap_or(1)).cells);
    }

    fn run_hook(&self, method: &str) -> Result<(), ValueError> {
        self.hook.map_or(Ok(()), |hook| hook(method))
    }

    fn layout(&self) -> Option<Layout<u64>> {
        self.run_hook("describe").unwrap();
        let stride = self.stride?;
        let column = Datatype::of::<u64>().vector(self.cells.len() / stride, 1, stride as isize);
        Some(Layout::repeated(&column.unwrap(), 1))
    }
}

impl Value for Column {
    type Element = u64;

    fn describe(&self) -> Option<Laid<&[u64]>> {
        Some(self.layout()?.over(&self.cells[..]))
    }

    fn describe_mut(&mut self) -> Option<Laid<&mut [u64]>> {
        Some(self.layout()?.over(&mut self.cells[..]))
    }

    fn pack(&self, bytes: &mut Vec<u8>) -> Result<(), ValueError> {
        self.run_hook("pack")?;
        bytes.extend(bytemuck::cast_slice(&self.cells));
        Ok(())
    }

    fn unpack(&mut self, bytes: &[u8]) -> Result<(), ValueError> {
        self.run_hook("unpack")?;
        (self.cells, self.stride) = (bytemuck::pod_collect_to_vec(bytes), None);
        self.unpacked.fetch_add(1, SeqCst);
        Ok(())
    }
}

/// Counts of numbers, and whether they are packed.
const CASES: [(usize, bool); 7] =
    [(5, false), (5, true), (0, true), (0, false), (LARGE, true), (LARGE, false), (1, true)];

/// Unwinds with no message on the test's output.
fn explode_if(is_due: bool) -> Result<(), ValueError> {
    if is_due { resume_unwind(Box::new("boom")) } else { Ok(()) }
}

/// A broadcast that goes right only if all ranks still number their calls alike.
fn assert_values_flow(comm: &Comm) -> Result<()> {
    let mut column = Column::on(comm.rank(), 0, &[8, 9], true);
    comm.bcast(Described::new(&mut column), 0)?;
    column.assert_holds(&[8, 9]);
    Ok(())
}

#[test]
fn every_algorithm_broadcasts_described_and_packed_values_that_are_pending_at_once() {
    for (ranks, (settings, _)) in (1..=4).rev().cycle().zip(each_algorithm(Collective::Bcast)) {
        job_with(settings, ranks, move |comm| {
            let start = |(number, &(count, is_packed))| {
                let column =
                    Column::on(comm.rank(), number % ranks, &input(number, count), is_packed);
                comm.ibcast(Described::new(column), number % ranks).unwrap()
            };
            for (number, column) in
                wait_all(CASES.iter().enumerate().map(start))?.iter().enumerate()
            {
                column.assert_holds(&input(number, CASES[number].0));
            }
            Ok(())
        });
    }
}

#[test]
fn every_form_of_bcast_carries_values() {
    job_in_each_mode(3, |comm| {
        let mut persistent = comm.bcast_init(Described::new(Column::default()), 1)?;
        for (count, is_packed) in CASES {
            let numbers = input(7, count);
            let [mut blocking, mut scoped, kept] =
                [(); 3].map(|()| Column::on(comm.rank(), 1, &numbers, is_packed));
            **persistent.buffers_mut()? = kept;
            persistent.start()?;
            comm.bcast(Described::new(&mut blocking), 1)?;
            comm.scope(|s| s.ibcast(Described::new(&mut scoped), 1).map(drop))?;
            for column in [&blocking, &scoped, &**persistent.wait()?] {
                column.assert_holds(&numbers);
            }
        }
        Ok(())
    });
}

#[test]
fn every_form_of_send_and_recv_carries_values_even_to_oneself() {
    for ranks in [1, 2] {
        job(ranks, move |comm| {
            let (rank, peer) = (comm.rank(), ranks - 1 - comm.rank());
            let mut send = comm.send_init(Described::new(Column::default()), peer, 0)?;
            let mut recv = comm.recv_init(Described::new(Column::default()), peer, 0)?;
            for (count, is_packed) in CASES {
                let (ours, theirs) = (input(rank, count), input(peer, count));
                let full = || Column::on(0, 0, &ours, is_packed);
                let empty = || Column::on(1, 0, &theirs, is_packed);

                (**send.buffers_mut()?, **recv.buffers_mut()?) = (full(), empty());
                send.start()?;
                recv.start()?;
                recv.wait()?.assert_holds(&theirs);
                send.wait()?.assert_holds(&ours);

                let request = comm.irecv(Described::new(empty()), peer, 0)?;
                comm.send(Described::new(&mut full()), peer, 0)?;
                request.wait()?.into_inner().assert_holds(&theirs);

                let (mut blocking, mut scoped, mut lent) = (empty(), empty(), full());
                let request = comm.isend(Described::new(full()), peer, 0)?;
                comm.recv(Described::new(&mut blocking), peer, 0)?;
                request.wait()?;
                comm.scope(|s| {
                    drop(s.isend(Described::new(&mut lent), peer, 0)?);
                    s.irecv(Described::new(&mut scoped), peer, 0).map(drop)
                })?;
                [blocking, scoped].iter().for_each(|column| column.assert_holds(&theirs));
            }
            Ok(())
        });
    }
}

#[test]
fn a_late_receiver_finds_what_came_early() {
    job_in_each_mode(2, |comm| {
        let other = comm.dup()?;
        if comm.rank() == 1 {
            other.barrier()?;
        }
        let requests = CASES.map(|(count, is_packed)| {
            let column = Column::on(comm.rank(), 0, &input(0, count), is_packed);
            comm.ibcast(Described::new(column), 0).unwrap()
        });
        if comm.rank() == 0 {
            other.barrier()?;
        }
        for (request, (count, _)) in requests.into_iter().zip(CASES) {
            request.wait()?.assert_holds(&input(0, count));
        }
        Ok(())
    });
}

#[test]
fn both_plans_of_a_dropped_request_run_in_the_background_and_its_value_is_dropped() {
    for progress in [Progress::Auto, Progress::Thread] {
        job_with(mode(progress), 3, |comm| {
            let column = Column::on(comm.rank(), 0, &input(0, LARGE), true);
            let unpacked = column.unpacked.clone();
            drop(comm.ibcast(Described::new(column), 0)?);
            sleep_until(|| Arc::strong_count(&unpacked) == 1);
            assert_eq!(unpacked.load(SeqCst), usize::from(comm.rank() != 0));
            assert_values_flow(&comm)
        });
    }
}

#[test]
fn a_sender_that_fails_or_panics_is_heard_of_and_keeps_its_calls_in_step() {
    let hooks: [(Hook, &str); 3] = [
        (|it| if it == "pack" { Err("no".into()) } else { Ok(()) }, "cannot pack the value: no"),
        (|it| explode_if(it == "pack"), "the value panicked: boom"),
        (|it| explode_if(it == "describe"), "the value panicked: boom"),
    ];
    job(3, move |comm| {
        for (hook, cause) in hooks {
            let (hook, kind) =
                if comm.rank() == 0 { (Some(hook), Argument) } else { (None, PeerFailed) };
            let column = Column { hook, ..Column::packed(&[1]) };
            let result = comm.ibcast(Described::new(column), 0).and_then(|it| it.wait());
            result.as_ref().unwrap_err().buffers.assert_holds(&[1]);
            assert_fails(result, kind, cause);
            assert_values_flow(&comm)?;
        }
        Ok(())
    });
}

#[test]
fn an_unpack_that_fails_or_panics_fails_its_call_and_no_other() {
    job_in_each_mode(2, |comm| {
        if comm.rank() == 0 {
            (0..2).try_for_each(|_| comm.send(Described::new(Column::packed(&[1])), 1, 0))?;
        } else {
            let recv = |hook| {
                comm.recv(
                    Described::new(&mut Column { hook: Some(hook), ..Column::default() }),
                    0,
                    0,
                )
            };
            let refused = recv(|it| if it == "unpack" { Err("no".into()) } else { Ok(()) });
            assert_fails(refused, rondel::ErrorKind::Unpack, "cannot unpack the value: no");
            assert_fails(recv(|it| explode_if(it == "unpack")), Panicked, "boom");
        }
        assert_values_flow(&comm)
    });
}

#[test]
fn an_unpack_that_calls_rondel_fails_and_does_not_hang() {
    struct Caller<'a>(&'a Comm);
    impl Value for Caller<'_> {
        type Element = u8;

        fn describe(&self) -> Option<Laid<&[u8]>> {
            None
        }

        fn describe_mut(&mut self) -> Option<Laid<&mut [u8]>> {
            None
        }

        fn unpack(&mut self, _: &[u8]) -> Result<(), ValueError> {
            Ok(self.0.send([1], 0, 1)?)
        }
    }
    job_in_each_mode(1, |comm| {
        comm.send(Described::new(Column::packed(&[1])), 0, 0)?;
        let result = comm.recv(Described::new(&mut Caller(&comm)), 0, 0);
        assert_fails(result, Panicked, "must not call rondel");
        assert_fails(comm.send(Described::new(Caller(&comm)), 0, 2), Argument, "neither describes");
        assert_values_flow(&comm)
    });
}

#[test]
fn a_receiver_that_cannot_take_what_was_sent_is_an_error_on_both_ends() {
    job(2, |comm| {
        let numbers = input(0, LARGE);
        let value = |numbers: &[u64]| Column::strided(numbers, 2);
        for (case, cause) in [
            "a buffer, but rank 0 has a described value",
            "a described value, but rank 0 has a buffer",
            "disagree on the size",
            "describes itself, but this rank's does not",
        ]
        .into_iter()
        .enumerate()
        {
            let result = match (comm.rank(), case) {
                (0, 1) | (1, 0) => comm.bcast(&mut numbers.clone(), 0),
                (1, 2) => comm.bcast(Described::new(&mut value(&numbers[1..])), 0),
                (1, 3) => comm.bcast(Described::new(&mut Column::default()), 0),
                _ => comm.bcast(Described::new(&mut value(&numbers)), 0),
            };
            assert_fails(result, Disagreement, cause);
            assert_values_flow(&comm)?;
        }
        Ok(())
    });
}

#[test]
fn a_value_goes_from_one_group_to_the_other_and_leaves_the_rank_beside_the_root_alone() {
    job(4, |comm| {
        let inter = comm.split_in_two(comm.rank() >= 2)?;
        let root = if inter.is_first() { Root::Local(1) } else { Root::Remote(1) };
        let mut value = Column::packed(&[comm.rank() as u64; 3][comm.rank() / 2..]);
        inter.bcast(Described::new(&mut value), root)?;
        assert_eq!(value.cells, [comm.rank().min(1) as u64; 3]);
        comm.finalize()
    });
}
