//! A scope whose body has an error type of its own.

use rondel::{ErrorKind, Sum};

use crate::harness::*;

#[derive(Debug, PartialEq)]
enum Own {
    Call(ErrorKind),
    Diverged,
}

impl From<rondel::Error> for Own {
    fn from(error: rondel::Error) -> Self {
        Self::Call(error.kind())
    }
}

#[test]
fn the_bodys_own_error_is_returned_once_its_calls_have_ended() {
    job(2, |comm| {
        let mut sums = input(comm.rank(), LARGE);
        let outcome = comm.try_scope(|s| -> Result<(), Own> {
            let _request = s.iallreduce(&mut sums, Sum)?;
            Err(Own::Diverged)
        });
        assert!(outcome == Err(Own::Diverged) && sums == crate::harness::sums(2, LARGE));

        let mut count = 1;
        let parsed = comm.try_scope(|s| -> Result<u8, Box<dyn std::error::Error>> {
            let _request = s.iallreduce(&mut count, Sum)?;
            Ok("7".parse()?)
        });
        assert_eq!((parsed.unwrap(), count), (7, 2));
        Ok(())
    });
}

#[test]
fn the_error_of_a_call_that_was_not_waited_for_is_converted() {
    job(2, |comm| {
        let mut values = vec![1; 1 + comm.rank()];
        let outcome = comm.try_scope(|s| Ok(s.iallreduce(&mut values, Sum).map(drop)?));
        assert_eq!(outcome, Err(Own::Call(ErrorKind::Disagreement)));
        Ok(())
    });
}
