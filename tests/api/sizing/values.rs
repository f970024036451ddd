//! The calls on values that serde encodes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::*;
use crate::harness::*;

fn text(from: usize, to: usize, seed: usize) -> String {
    format!("{from} to {to}: {:?};", part(from, to, seed, 500))
}

#[test]
fn values_of_any_sizes_arrive_on_any_number_of_ranks() {
    for (ranks, progress) in [1, 2, 3, 6, 8, 11].into_iter().zip(MODES.into_iter().cycle()) {
        job_with(mode(progress), ranks, |comm| {
            for root in 0..comm.ranks() {
                let (rank, is_root) = (comm.rank(), comm.rank() == root);
                let sent = for_each_rank(&comm, |to| text(rank, to, root));
                let received = for_each_rank(&comm, |from| text(from, rank, root));
                let (own, all) = (|| sent[0].clone(), for_each_rank(&comm, |it| text(it, 0, root)));
                assert_eq!(comm.exchange_values(sent.clone())?, received);
                assert_eq!(comm.allgather_values(own())?, all);
                assert_eq!(comm.gather_values(own(), root)?, if is_root { &all[..] } else { &[] });
                assert_eq!(comm.bcast_value(own(), root)?, all[root]);
                assert_eq!(comm.allreduce_value(own(), |a, b| a + &b)?, all.concat());
                let reduced = comm.ireduce_value(own(), |a, b| a + &b, root)?.wait()?;
                assert_eq!(reduced, is_root.then(|| all.concat()));
                let sparse = comm.sparse_exchange_values(vec![(root, sent[root].clone())])?;
                assert!(
                    sparse.into_iter().eq(received.into_iter().enumerate().filter(|_| is_root))
                );
            }
            comm.finalize()
        });
    }
}

#[test]
fn a_reduction_combines_each_value_once_in_a_tree_of_logarithmic_depth() {
    for (ranks, depth) in [(1, 0), (5, 3), (16, 4), (17, 5)] {
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = calls.clone();
        let depths = job(ranks, move |comm| {
            let deeper = |a: u32, b: u32| (a.max(b) + 1, counted.fetch_add(1, SeqCst)).0;
            Ok(comm.allreduce_value(0, deeper)?)
        });
        assert_eq!((depths, calls.load(SeqCst)), (vec![depth; ranks], ranks - 1));
    }
}

#[test]
fn all_ranks_get_the_same_result_even_where_the_encoding_loses_something() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Lossy(u32, #[serde(skip)] u32);
    let results = job(3, |comm| Ok(comm.allreduce_value(Lossy(1, 1), |a, b| Lossy(a.0 + b.0, 7))?));
    assert!(results.iter().all(|it| *it == Lossy(3, 0)), "{results:?}");
}

#[test]
fn types_that_need_a_format_which_describes_itself_arrive() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Number(i64),
        Address(IpAddr),
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Tagged {
        Point { x: f32 },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Everything {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        absent: Option<u8>,
        untagged: Vec<Untagged>,
        tagged: Tagged,
        json: serde_json::Value,
        by_pair: BTreeMap<(u8, u8), f64>,
        #[serde(flatten)]
        rest: BTreeMap<String, u32>,
    }
    let of = |rank: usize| {
        let everything = Everything {
            absent: None,
            untagged: vec![Untagged::Number(-1), Untagged::Address([10, 0, 0, 1].into())],
            tagged: Tagged::Point { x: 0.1 },
            json: json!({ "rank": rank, "list": [1.5, null, "two"] }),
            by_pair: [((1, 2), f64::INFINITY)].into(),
            rest: [("more".to_owned(), 3)].into(),
        };
        (everything, u128::MAX, ())
    };
    let all = job(2, move |comm| Ok(comm.allgather_values(of(comm.rank()))?));
    assert_eq!(all, [[of(0), of(1)], [of(0), of(1)]]);
}
