//! Built-in operators on each type, and closures.

use std::fmt::Debug;

use rondel::{
    BitAnd, BitOr, BitXor, Comm, Commutative, Element, LogicalAnd, LogicalOr, LogicalXor, Max, Min,
    Operator, Product, Sum,
};

use crate::harness::*;

/// Has zeros, both signs, and for 67 elements a vector's body and tail.
fn small(rank: usize) -> impl Iterator<Item = i8> {
    (0..67).map(move |i| ((i * (2 * rank + 3) + rank * i / 5) % 7) as i8 - 3)
}

/// Inlined 120 times, it makes a function that takes minutes to optimise.
#[inline(never)]
#[track_caller]
fn check<T: Element + PartialEq + Debug>(
    comm: &Comm,
    convert: fn(i8) -> T,
    operator: impl Operator<T>,
    combine: fn(T, T) -> T,
) {
    let input = |rank| small(rank).map(convert).collect::<Vec<_>>();
    let mut values = input(comm.rank());
    comm.allreduce(&mut values, operator).unwrap();
    assert_eq!(
        Some(values),
        reduced(comm.ranks(), input, combine),
        "{}",
        std::any::type_name::<T>()
    );
}

#[test]
fn every_built_in_operator_is_right_on_every_integer() {
    job(3, |comm| {
        macro_rules! integers {
            ($($T:ty),*) => {$(
                let convert = |it| it as $T;
                check(&comm, convert, Sum, <$T>::wrapping_add);
                check(&comm, convert, Product, <$T>::wrapping_mul);
                check(&comm, convert, Min, Ord::min);
                check(&comm, convert, Max, Ord::max);
                check(&comm, convert, BitAnd, |a, b| a & b);
                check(&comm, convert, BitOr, |a, b| a | b);
                check(&comm, convert, BitXor, |a, b| a ^ b);
                check(&comm, convert, LogicalAnd, |a, b| (a != 0 && b != 0).into());
                check(&comm, convert, LogicalOr, |a, b| (a != 0 || b != 0).into());
                check(&comm, convert, LogicalXor, |a, b| ((a != 0) != (b != 0)).into());
            )*};
        }
        integers!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);
        Ok(())
    });
}

#[test]
fn every_arithmetic_operator_is_right_on_both_floats() {
    job(3, |comm| {
        macro_rules! floats {
            ($($T:ty),*) => {$(
                let convert = |it| <$T>::from(it) / 4.0;
                check(&comm, convert, Sum, |a, b| a + b);
                check(&comm, convert, Product, |a, b| a * b);
                check(&comm, convert, Min, <$T>::min);
                check(&comm, convert, Max, <$T>::max);
            )*};
        }
        floats!(f32, f64);
        Ok(())
    });
}

#[test]
fn built_in_operators_work_on_each_element_of_an_array() {
    job(3, |comm| {
        let rank = comm.rank() as f32;
        let mut forces = vec![[rank, 1.0, -rank]; 5000];
        comm.allreduce(&mut forces, Sum)?;
        assert_eq!(forces, [[3.0, 3.0, -3.0]; 5000]);
        comm.allreduce(&mut [[1.0; 3]; 2], Product)?;

        let nested = comm.iallreduce([[[comm.rank(), 7]; 3]], Max)?.wait()?;
        assert_eq!(nested, [[[2, 7]; 3]]);
        let mut bits = comm.allreduce_init(vec![[1_u8 << comm.rank(); 5]], BitOr)?;
        bits.start()?;
        assert_eq!(*bits.wait()?, [[7; 5]]);

        let (all, mut own) = ([[rank; 3]; 6], vec![[0.0; 3]; comm.rank() + 1]);
        let blocks = rondel::Layout::counts(&[1, 2, 3]).over(&all);
        comm.scope(|s| s.ireduce_scatter((blocks, &mut own), rondel::Mean).map(drop))?;
        assert_eq!(own, vec![[1.0; 3]; comm.rank() + 1]);

        let split = comm.reduce_scatter_block(&mut [[0; 3]; 2], Min);
        assert_fails(split, rondel::ErrorKind::Argument, "has 2 elements");
        Ok(())
    });
}

#[test]
fn arrays_meet_the_same_numbers_in_a_flat_buffer() {
    for (settings, _) in each_algorithm(rondel::Collective::Allreduce) {
        job_with(settings, 3, |comm| {
            let mut flat = input(comm.rank(), 3 * 1001);
            match comm.rank() {
                1 => comm.allreduce(flat.as_chunks_mut::<3>().0, Sum)?,
                _ => comm.allreduce(&mut flat, Sum)?,
            }
            assert!(flat == sums(3, 3 * 1001));
            Ok(())
        });
    }
}

#[test]
fn a_closure_that_commutes_may_borrow_in_a_scope_and_runs_on_any_algorithm() {
    for (settings, _) in each_algorithm(rondel::Collective::Allreduce) {
        job_with(settings, 3, |comm| {
            let modulus = Box::new(1009);
            let add = |a: u64, b: u64| (a + b) % *modulus;
            let mut values = input(comm.rank(), 5000);
            comm.scope(|s| s.iallreduce(&mut values, Commutative(add)).map(drop))?;
            assert!(Some(values) == reduced(3, |rank| input(rank, 5000), add));
            Ok(())
        });
    }
}

#[test]
fn a_closures_first_operand_comes_from_the_lower_ranks() {
    job(5, |comm| {
        let [mut first, mut last] = [[comm.rank()]; 2];
        comm.allreduce(&mut first, |lower: usize, _: usize| lower)?;
        comm.allreduce(&mut last, |_: usize, higher: usize| higher)?;
        assert_eq!((first, last), ([0], [4]));
        Ok(())
    });
}

#[test]
fn what_a_closure_captured_is_dropped_with_its_call() {
    job(2, |comm| {
        let offset = std::sync::Arc::new(10);
        let captured = offset.clone();
        let request = comm.iallreduce([1], move |a: i32, b: i32| a + b + *captured)?;
        assert_eq!((request.wait()?, std::sync::Arc::strong_count(&offset)), ([12], 1));
        Ok(())
    });
}
