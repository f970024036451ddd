//! Wrong compositions are refused on all ranks, and lose nothing.

use rondel::ErrorKind::{self, Argument, Disagreement, PeerFailed};
use rondel::{Comm, Composition, Layout, Max, Mean, Span, Sum};

use crate::harness::*;

type Write = fn(&Comm, &mut Composition, Span<u64>);

/// `kinds` has the error of each rank.
#[track_caller]
fn assert_refused(kinds: &'static [ErrorKind], texts: &'static [&str], write: Write) {
    job(kinds.len(), move |comm| {
        let mut c = comm.compose("wrong");
        let values = c.buffer(input(comm.rank(), 12));
        write(&comm, &mut c, values);
        let mut failed = c.finish().unwrap_err();
        for text in texts {
            assert_fails(Err::<(), _>(failed.error.clone()), kinds[comm.rank()], text);
        }
        assert_eq!(failed.buffers.take(values), Some(input(comm.rank(), 12)));

        let mut c = comm.compose("right");
        let values = c.buffer(input(comm.rank(), 12));
        c.allreduce(values, Sum);
        let mut request = c.finish()?;
        request.start()?;
        assert_eq!(request.wait()?[values], sums(comm.ranks(), 12));
        comm.finalize()
    });
}

#[test]
fn a_wrong_argument_names_its_part_and_its_line() {
    assert_refused(
        &[PeerFailed, Argument],
        &["bcast of b0[0..12] (tests/api/compose/mistakes.rs:", "no root 2"],
        |comm, c, values| {
            c.bcast(values, 2 * comm.rank());
        },
    );
    assert_refused(&[Argument], &["there is no rank 1 among 1"], |_, c, values| {
        c.send(values, 1, 0)
    });
    assert_refused(
        &[Argument],
        &["the input has 2 elements, but the output has 3"],
        |_, c, values| c.allreduce((values.slice(..2), values.slice(9..)), Sum),
    );
    assert_refused(&[Argument], &["its layout names bytes 0..32"], |_, c, values| {
        c.recv(values.slice(..3).laid(&Layout::counts(&[4])), 0, 0)
    });
    assert_refused(&[Argument], &["has no topology"], |_, c, values| {
        c.neighbor_allgather((values.slice(..1), values.slice(1..)))
    });
    assert_refused(&[Argument], &["a span of another composition"], |comm, c, _| {
        c.allreduce(comm.compose("other").buffer(vec![0.0]), Mean)
    });
}

#[test]
fn a_temporary_must_be_written_before_it_is_read_and_must_fit_in_memory() {
    assert_refused(
        &[Argument; 2],
        &["allreduce of b1[0..13]", "that no earlier part writes"],
        |_, c, values| {
            let passing = c.temporary::<u64>(13);
            c.map("most", (values.read(), passing.slice(1..).write()), |(from, to)| {
                to.copy_from_slice(from)
            });
            c.allreduce(passing, Sum);
        },
    );
    assert_refused(&[ErrorKind::OutOfMemory], &["out of memory"], |_, c, _| {
        let passing = c.temporary::<u64>(usize::MAX);
        c.allreduce(passing, Sum);
    });
}

#[test]
fn an_input_that_overlaps_its_output_is_refused() {
    assert_refused(&[Argument; 2], &["its input and its output overlap"], |comm, c, values| {
        c.allgather((values.slice(6 * comm.rank()..).slice(..6), values))
    });
}

#[test]
fn operands_that_could_not_be_slices_at_once_are_refused() {
    assert_refused(
        &[Argument],
        &[r#"the step "shift""#, "operands 1 and 2 overlap"],
        |_, c, values| {
            c.map("shift", (values.slice(1..).read(), values.slice(..11).write()), |_| {})
        },
    );
    assert_refused(&[Argument], &["operands 1 and 3 overlap"], |_, c, values| {
        c.compute(
            "all",
            (values.write(), (values.slice(3..3).write(), values.slice(11..).read())),
            |_| {},
        )
    });
    assert_refused(&[Argument], &["have 2 and 9 elements"], |_, c, values| {
        c.map("uneven", (values.slice(..2).read(), values.slice(3..).write()), |_| {})
    });
    assert_refused(&[Argument], &["no operand to go through"], |_, c, values| {
        c.map("none", values.read_whole(), |_| {})
    });
}

#[test]
fn parts_that_do_not_match_are_refused() {
    assert_refused(
        &[Disagreement; 3],
        &["on the operator: rank 0 has sum, but rank 2 has max"],
        |comm, c, values| {
            if comm.rank() < 2 { c.allreduce(values, Sum) } else { c.allreduce(values, Max) }
        },
    );
    assert_refused(
        &[Disagreement; 2],
        &["on the size: rank 0 has 96 bytes, but rank 1 has 88"],
        |comm, c, values| c.scan(values.slice(comm.rank()..), Sum),
    );
    assert_refused(
        &[Disagreement; 2],
        &["on the element type: rank 0 has u64, but rank 1 has f64"],
        |comm, c, values| {
            let floats = c.buffer(vec![0.0; 12]);
            if comm.rank() == 0 { c.send(values, 1, 0) } else { c.recv(floats, 0, 0) }
        },
    );
    assert_refused(&[Disagreement; 2], &["on the counts"], |comm, c, values| {
        c.allgatherv(values.laid(&Layout::counts(&[5 + 2 * comm.rank(), 7 - 2 * comm.rank()])))
    });
    assert_refused(
        &[Disagreement; 2],
        &["rank 1 has barrier", "rank 0 has only 1 collective"],
        |comm, c, _| (0..=comm.rank()).for_each(|_| c.barrier()),
    );
    assert_refused(
        &[Disagreement; 2],
        &["rank 1 has no recv for it, from rank 0 with tag 5"],
        |comm, c, values| {
            if comm.rank() == 0 { c.send(values, 1, 5) } else { c.recv(values, 0, 6) }
        },
    );
}

#[test]
fn parts_that_wait_for_each_other_are_refused_though_short_messages_would_pass() {
    const TEXTS: &[&str] =
        &["can deadlock", "on rank 1, recv of b0[0..12] from rank 0", "waits for send of"];
    assert_refused(&[Disagreement; 3], TEXTS, |comm, c, values| {
        c.send(values, (comm.rank() + 1) % 3, 0);
        c.recv(values, (comm.rank() + 2) % 3, 0);
    });
    assert_refused(
        &[Disagreement; 2],
        &["can deadlock", r#"the step "pass""#],
        |comm, c, values| {
            if comm.rank() == 0 {
                c.recv(values, 1, 0);
                c.map("pass", values.write(), |_| {});
                c.allreduce(values, Sum);
            } else {
                c.allreduce(values, Sum);
                c.send(values, 0, 0);
            }
        },
    );
}

#[test]
fn a_size_that_only_two_ranks_know_is_checked_as_it_runs() {
    job(2, |comm| {
        let mut c = comm.compose("uneven");
        let (mine, all) = (c.buffer(vec![1_u8; 2 + comm.rank()]), c.buffer(vec![0; 4]));
        c.gatherv((mine, all), 0);
        c.barrier();
        let mut request = c.finish()?;
        let outcome = request.start().and_then(|()| request.wait().map(drop));
        assert_fails(outcome, Disagreement, "rank 0 has 2 bytes, but rank 1 has 3 bytes");
        Ok(())
    });
}

#[test]
fn a_start_on_buffers_that_were_swapped_or_taken_fails() {
    job(1, |comm| {
        let [(mut one, values), (mut two, _)] = [1, 1000].map(|len| {
            let mut c = comm.compose("swapped");
            let values = c.buffer(vec![0_u8; len]);
            c.map("fill", values.write(), |it| it.fill(1));
            (c.finish().unwrap(), values)
        });
        std::mem::swap(one.buffers_mut()?, two.buffers_mut()?);
        assert_fails(two.start(), Argument, "swapped for those of another composition");
        std::mem::swap(one.buffers_mut()?, two.buffers_mut()?);
        two.start()?;
        assert_fails(two.start(), Argument, "wait for it first");
        assert_eq!(one.buffers_mut()?.take(values), Some(vec![0]));
        assert_fails(one.start(), Argument, "have been taken");
        two.wait().map(drop)
    });
}
