//! Bad arguments, ranks that differ, and users' code that fails. None hangs, and none loses an input.

use std::panic::resume_unwind;
use std::time::Duration;

use rondel::ErrorKind::{self, *};
use rondel::{Described, Failed, Laid, Value};
use serde::de::Error as _;
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::*;
use crate::harness::*;

/// Checks that a call has failed for a reason of the `culprit`, and gives back its input.
#[track_caller]
fn blamed<B>(
    comm: &Comm,
    result: Result<B, Failed<B>>,
    (culprit, kind, text): (usize, ErrorKind, &str),
) -> B {
    let Err(Failed { error, buffers, .. }) = result else { panic!("it has succeeded") };
    assert_eq!(error.ranks(), [culprit], "{error}");
    assert_fails(Err::<(), _>(error), if comm.rank() == culprit { kind } else { PeerFailed }, text);
    assert_usable(comm);
    buffers
}

#[test]
fn a_bad_argument_on_one_rank_fails_the_call_on_all() {
    job_in_each_mode(3, |comm| {
        let extra = usize::from(comm.rank() == 1);
        let parts = vec![input(comm.rank(), 100); 3 + extra];
        let result = comm.iexchange(parts.clone()).and_then(|it| it.wait());
        assert_eq!(blamed(&comm, result, (1, Argument, "it needs 3 parts, but has 4")), parts);

        let result = comm.scatter_vec(parts.clone(), 1);
        assert_eq!(blamed(&comm, result, (1, Argument, "self-sizing scatter")), parts.concat());

        let parts = vec![(0, input(0, 100)), (2 + extra, vec![1])];
        let result = comm.sparse_exchange(parts.clone());
        assert_eq!(blamed(&comm, result, (1, Argument, "there is no rank 3 among 3")), parts);

        let no_root = "there is no root 3 among 3";
        assert_fails(comm.gather_vec(vec![1], 3), Argument, no_root);
        assert_fails(comm.bcast_vec(vec![1], 3), Argument, no_root);
        assert_fails(comm.reduce_value(1, |a, _| a, 3), Argument, no_root);
        assert_usable(&comm);
        Ok(())
    });
}

type Call = fn(&Comm) -> Result<()>;

/// The last of 3 ranks makes the `odd` call. Some rank must hear that they differ, in these words.
#[track_caller]
fn assert_differ(usual: Call, odd: Call, words: &[&str]) {
    let errors = job(3, move |comm| {
        Ok(errors_from_here_on(if comm.rank() == 2 { odd(&comm) } else { usual(&comm) }, comm))
    });
    let says_so = |it: &rondel::Error| {
        it.kind() == Disagreement && words.iter().all(|word| it.to_string().contains(word))
    };
    assert!(errors.iter().flatten().any(says_so), "{words:?}: {errors:?}");
}

macro_rules! call {
    ($($call:tt)*) => { |comm| comm.$($call)*.map(drop).map_err(rondel::Error::from) };
}

#[test]
fn element_types_that_differ_are_an_error_even_in_empty_vectors() {
    let types = ["element type", "u32", "f32"];
    let exchange: Call = call!(exchange(vec![vec![1u32]; 3]));
    assert_differ(exchange, call!(exchange(vec![vec![1f32]; 3])), &types);
    assert_differ(exchange, call!(exchange(vec![vec![1u8; 4]; 3])), &["u32", "u8"]);
    assert_differ(exchange, call!(exchange_values(vec![1u32; 3])), &["u32", "encoded values"]);
    assert_differ(call!(gather_vec::<u32>(vec![], 0)), call!(gather_vec::<f32>(vec![], 0)), &types);
    assert_differ(call!(bcast_vec(vec![1u32; 99], 0)), call!(bcast_vec::<f32>(vec![], 0)), &types);
    assert_differ(
        call!(sparse_exchange::<u32>(vec![])),
        call!(sparse_exchange::<f32>(vec![])),
        &types,
    );
    let pairs: Call = call!(allgather_vec(vec![[1u32; 2]]));
    assert_differ(pairs, call!(allgather_vec(vec![[1f32; 2]])), &["another of that size"]);
    assert_differ(pairs, call!(allgather_vec(vec![[1u32; 3]])), &["8 bytes", "12 bytes"]);
}

#[test]
fn calls_or_roots_that_differ_are_an_error() {
    struct Empty;
    impl Value for Empty {
        type Element = u8;
        fn describe(&self) -> Option<Laid<&[u8]>> {
            None
        }
        fn describe_mut(&mut self) -> Option<Laid<&mut [u8]>> {
            None
        }
    }
    let exchange: Call = call!(exchange(vec![vec![1u8]; 3]));
    assert_differ(exchange, call!(alltoall(&mut [0u8; 240])), &["has exchange", "has alltoall"]);
    assert_differ(exchange, call!(sparse_exchange::<u8>(vec![])), &["has sparse exchange"]);
    let bcast: Call = call!(bcast_vec(vec![1u8; 999], 0));
    assert_differ(bcast, call!(bcast(Described::new(&mut Empty), 0)), &["has self-sizing bcast"]);
    assert_differ(bcast, call!(bcast_vec(vec![1u8], 1)), &["root"]);
    let reduce: Call = call!(reduce_value(1, |a, b| a + b, 0));
    assert_differ(reduce, call!(reduce_value(1, |a, b| a + b, 1)), &["root"]);
    assert_differ(reduce, call!(allreduce_value(1, |a, b| a + b)), &["has self-sizing allreduce"]);
}

#[test]
fn a_rank_that_is_late_or_gone_is_named() {
    job(3, |comm| {
        let (limited, parts) = (comm.with_timeout(Duration::from_millis(1)), vec![(0, vec![1])]);
        if comm.rank() < 2 {
            let failed = limited.sparse_exchange(parts.clone()).unwrap_err();
            assert!(
                failed.error.kind() == TimedOut && failed.error.ranks().contains(&2),
                "{failed}"
            );
            assert_eq!(failed.buffers, parts);
            comm.send([1], 2, 0)?;
            assert_fails(comm.allgather_vec(vec![1]), PeerLeft, "rank 2");
        } else {
            (0..2).try_for_each(|from| comm.recv(&mut [0], from, 0))?;
            rondel::raw::abandon(&comm);
        }
        Ok(())
    });
}

/// A value that goes wrong in the way that it names.
#[derive(Clone, Debug, PartialEq)]
struct Faulty(String);

impl Faulty {
    fn go(&self, stage: &str) -> Result<(), &'static str> {
        match self.0.strip_prefix(stage) {
            Some(" panics") => resume_unwind(Box::new("boom")),
            Some(" fails") => Err("no way"),
            _ => Ok(()),
        }
    }
}

impl Serialize for Faulty {
    fn serialize<S: Serializer>(&self, encoder: S) -> Result<S::Ok, S::Error> {
        self.go("encode").map_err(S::Error::custom)?;
        self.0.serialize(encoder)
    }
}

impl<'de> Deserialize<'de> for Faulty {
    fn deserialize<D: Deserializer<'de>>(decoder: D) -> Result<Self, D::Error> {
        let value = Self(String::deserialize(decoder)?);
        value.go("decode").map_err(D::Error::custom).map(|()| value)
    }
}

#[test]
fn a_reduction_whose_code_fails_or_panics_fails_on_every_rank() {
    job_in_each_mode(5, |comm| {
        // Rank 2 combines the value of rank 3 with its own.
        for (fault, blame) in [
            ("encode fails", (3, Argument, "cannot encode the value: no way")),
            ("encode panics", (3, Panicked, "\"encode\" panicked: boom")),
            ("decode fails", (2, Unpack, "no way (it is from rank 3)")),
            ("decode panics", (2, Panicked, "\"decode\" panicked: boom")),
            ("combine panics", (2, Panicked, "\"combine\" panicked: boom")),
            ("combine returns encode fails", (2, Argument, "cannot encode")),
        ] {
            let own = Faulty(if comm.rank() == 3 { fault } else { "" }.to_owned());
            let combine = |_, right: Faulty| {
                right.go("combine").unwrap();
                Faulty(right.0.replace("combine returns ", ""))
            };
            let result = comm.iallreduce_value(own.clone(), combine).and_then(|it| it.wait());
            assert_eq!(blamed(&comm, result, blame), own);
        }
        Ok(())
    });
}

#[test]
fn a_closure_that_calls_rondel_fails_and_does_not_hang() {
    job(2, |comm| {
        let result = comm.allreduce_value(true, |_, _| comm.progress());
        assert!(blamed(&comm, result, (0, Panicked, "must not call rondel")));
        Ok(())
    });
}

#[test]
fn a_value_of_another_type_is_an_error_where_it_is_decoded() {
    job(2, |comm| {
        match comm.rank() {
            0 => drop(comm.bcast_value("text".to_owned(), 0)),
            _ => assert_fails(comm.bcast_value(0u32, 0), Unpack, "from rank 0"),
        }
        assert_usable(&comm);
        Ok(())
    });
}
