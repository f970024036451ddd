//! An error gives the ranks that it is about as data.

use std::sync::Barrier;
use std::time::Duration;

use rondel::{ErrorKind, Settings, Sum};

use crate::harness::*;

#[test]
fn a_wrong_argument_names_its_rank_on_every_rank() {
    job(3, |comm| {
        let mut output = vec![0; if comm.rank() == 2 { 3 } else { 2 }];
        let error = comm.allreduce((&[1, 2], &mut output), Sum).unwrap_err();
        assert_eq!(error.ranks(), [2], "{error}");
        Ok(())
    });
}

#[test]
fn a_disagreement_names_two_ranks_that_differ_in_the_numbers_of_its_communicator() {
    job(4, |world| {
        let comm = world.split(0, 3 - world.rank())?;
        let error =
            comm.allreduce(&mut vec![0; 1 + usize::from(comm.rank() == 0)], Sum).unwrap_err();
        assert!(matches!(error.ranks(), [0, 1..=3]), "{:?}: {error}", error.ranks());
        world.barrier()
    });
}

#[test]
fn a_timeout_names_the_ranks_that_held_the_call_up() {
    let has_failed = Barrier::new(4);
    job(4, move |comm| {
        if comm.rank() % 2 == 0 {
            let error = comm.with_timeout(Duration::from_millis(400)).barrier().unwrap_err();
            assert_eq!(
                (error.kind(), error.ranks()),
                (ErrorKind::TimedOut, &[1, 3][..]),
                "{error}"
            );
        }
        has_failed.wait();
        Ok(())
    });
}

#[test]
fn a_rank_that_has_left_is_named() {
    let errors = in_time(|| {
        Settings::default().spawn(3, |comm| (comm.rank() != 1).then(|| comm.barrier().unwrap_err()))
    });
    for error in errors.unwrap().into_iter().flatten() {
        assert_eq!((error.kind(), error.ranks()), (ErrorKind::PeerLeft, &[1][..]), "{error}");
    }
}

#[test]
fn an_error_about_no_call_names_no_rank() {
    let error = Settings::default().algorithms("allreduce=nothing").unwrap_err();
    assert!(error.ranks().is_empty());
}
