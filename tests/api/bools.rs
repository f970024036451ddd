//! `bool` as an element: its operators, and that no call leaves an invalid one.

use rondel::{
    BitAnd, BitOr, BitXor, Collective, Comm, Element, ErrorKind, Layout, LogicalAnd, LogicalOr,
    LogicalXor, Max, Min, Operator, Result, Several,
};

use crate::harness::*;

/// Over three ranks, it has every combination.
fn flags(rank: usize, count: usize) -> Vec<bool> {
    (0..count).map(|i| (i % 11) >> rank & 1 == 1).collect()
}

/// Comparing `bool`s could hide an invalid one.
fn bytes(flags: &[bool]) -> &[u8] {
    bytemuck::cast_slice(flags)
}

fn check(
    comm: &Comm,
    operator: impl Operator<bool>,
    combine: fn(bool, bool) -> bool,
) -> Result<()> {
    let mut values = flags(comm.rank(), 3001);
    comm.allreduce(&mut values, operator)?;
    assert!(Some(values) == reduced(comm.ranks(), |rank| flags(rank, 3001), combine));
    Ok(())
}

#[test]
fn each_operator_on_bools_is_right_with_any_algorithm() {
    for (settings, _) in each_algorithm(Collective::Allreduce) {
        job_with(settings, 3, |comm| {
            check(&comm, LogicalAnd, |a, b| a && b)?;
            check(&comm, LogicalOr, |a, b| a || b)?;
            check(&comm, LogicalXor, |a, b| a != b)?;
            check(&comm, BitAnd, |a, b| a & b)?;
            check(&comm, BitOr, |a, b| a | b)?;
            check(&comm, BitXor, |a, b| a ^ b)?;
            check(&comm, Min, Ord::min)?;
            check(&comm, Max, Ord::max)?;
            check(&comm, rondel::Commutative(|a: bool, b: bool| a == b), |a, b| a == b)
        });
    }
}

#[test]
fn bools_work_in_each_form() {
    job(3, |comm| {
        let is_last = comm.rank() == 2;
        let (mut all, mut each) = (is_last, [false; 3]);
        comm.allreduce(&mut all, LogicalAnd)?;
        comm.scope(|s| s.iallgather((&is_last, &mut each)).map(drop))?;
        assert_eq!((all, each), (false, [false, false, true]));
        assert!(comm.iallreduce(is_last, LogicalOr)?.wait()?);

        let mut last = comm.allreduce_init(vec![is_last; 2], |_: bool, higher: bool| higher)?;
        last.start()?;
        assert_eq!(*last.wait()?, [true; 2]);
        Ok(())
    });
}

#[test]
fn any_byte_from_a_peer_arrives_as_a_valid_bool() {
    for count in [1, 300, 8 * LARGE] {
        job(2, move |comm| {
            let mut sent = comm.alloc::<u8>(count)?;
            sent.iter_mut().enumerate().for_each(|(i, byte)| *byte = (i + 2) as u8);
            if comm.rank() == 0 {
                (0..3).try_for_each(|_| comm.bcast(&mut sent, 0))?;
                return comm.send(&sent, 1, 0);
            }
            let [mut plain, mut cut, mut first] = [(); 3].map(|()| vec![false; count]);
            let (mut strided, rest) = (ndarray::Array::from_elem((count, 2), false), count / 2);
            comm.bcast(&mut plain, 0)?;
            comm.bcast(Layout::counts(&[1, count - 1]).over(&mut cut), 0)?;
            comm.bcast(strided.column_mut(0), 0)?;
            let second = first.split_off(rest);
            let parts = comm.irecv(Several([first, second]), 0, 0)?.wait()?;

            let expected = Vec::from_iter(sent.iter().map(|&byte| byte.min(1)));
            for received in [plain, cut, strided.column(0).to_vec(), parts.concat()] {
                assert!(bytes(&received) == expected);
            }
            Ok(())
        });
    }
}

#[test]
fn a_failed_call_leaves_valid_bools() {
    job(3, |comm| {
        // Rank 1's bytes get through, and then rank 2's are too few.
        let apart = comm.dup()?;
        let gather = |bytes: usize| comm.igatherv(vec![2_u8; bytes], 0).map(|it| drop(it.wait()));
        match comm.rank() {
            0 => {
                let request = comm.igatherv([false; 6], 0)?;
                apart.barrier()?;
                let failed = request.wait().unwrap_err();
                assert_eq!(failed.error.kind(), ErrorKind::Disagreement);
                assert_eq!(bytes(&failed.buffers), [0, 0, 1, 1, 0, 0]);
            }
            1 => {
                gather(2)?;
                let _ = apart.barrier();
            }
            _ => {
                apart.barrier()?;
                gather(1)?;
            }
        }
        // The senders hear of the failure here.
        let _ = comm.finalize();
        Ok(())
    });
}

#[test]
fn code_that_is_generic_over_pod_still_has_elements() {
    fn size_of_element<T: Element>() -> usize {
        rondel::Datatype::of::<T>().size()
    }
    fn size_of_pod<T: bytemuck::Pod + Send + Sync, const N: usize>() -> [usize; 2] {
        [size_of_element::<T>(), size_of_element::<[T; N]>()]
    }
    assert_eq!(size_of_pod::<u16, 3>(), [2, 6]);
}
