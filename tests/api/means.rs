//! The operator `Mean`.

use std::fmt::Debug;

use rondel::{
    Collective, Comm, Complex, Datatype, ErrorKind, Float, Layout, Mean, Result, Sum, bf16, f16,
};

use crate::harness::*;

/// Multiples of 12 with few bits, whose sums and means over up to 4 ranks are exact in every float.
fn terms(rank: usize, count: usize) -> impl Iterator<Item = f32> {
    (0..count).map(move |i| 12.0 * ((i * (rank + 2) + rank) % 5) as f32)
}

fn means(ranks: usize, count: usize) -> Vec<f32> {
    let sums = reduced(ranks, |rank| terms(rank, count).collect(), |a, b| a + b).unwrap();
    sums.into_iter().map(|sum| sum / ranks as f32).collect()
}

fn check_each_collective<T>(comm: &Comm, block: usize, of: fn(f32) -> T) -> Result<()>
where
    T: Float + PartialEq + Debug,
{
    let (rank, ranks) = (comm.rank(), comm.ranks());
    let count = block * ranks;
    let input: Vec<_> = terms(rank, count).map(of).collect();
    let over = |ranks| Vec::from_iter(means(ranks, count).into_iter().map(of));
    let (all, blank) = (over(ranks), vec![of(-1.0); count]);

    for collective in REDUCTIONS {
        let (mut in_place, mut output) = (input.clone(), blank.clone());
        reduce(comm, collective, &mut in_place, Mean)?;
        reduce(comm, collective, (&input, &mut output), Mean)?;
        match contributors(collective, comm) {
            0 => assert!(in_place == input && output == blank),
            ranks => assert!(in_place == over(ranks) && output == in_place, "{collective}"),
        }
    }

    let (mut in_place, mut output) = (input.clone(), blank.clone());
    comm.reduce(&mut in_place, Mean, ranks - 1)?;
    comm.reduce((&input, &mut output), Mean, 0)?;
    assert!(in_place == *if rank == ranks - 1 { &all } else { &input });
    assert!(output == *if rank == 0 { &all } else { &blank });

    let (mut in_place, mut output) = (input.clone(), blank[..block].to_vec());
    comm.reduce_scatter_block(&mut in_place, Mean)?;
    comm.reduce_scatter_block((&input, &mut output), Mean)?;
    assert!(in_place[..block] == output && output == all[rank * block..][..block]);

    // The first rank gets all but one element for each other rank.
    let mut counts = vec![block.min(1); ranks];
    counts[0] = count - counts[1..].iter().sum::<usize>();
    let (cut, start) = (Layout::counts(&counts), counts[..rank].iter().sum::<usize>());
    let (mut in_place, mut output) = (input.clone(), blank[..counts[rank]].to_vec());
    comm.reduce_scatter(cut.over(&mut in_place), Mean)?;
    comm.reduce_scatter((cut.over(&input), &mut output), Mean)?;
    assert!(in_place[..counts[rank]] == output && output == all[start..][..counts[rank]]);
    Ok(())
}

#[test]
fn every_reduction_has_a_mean_of_every_float() {
    for ranks in [1, 3, 4] {
        job(ranks, |comm| {
            for block in [0, 1, 37] {
                check_each_collective(&comm, block, |it| it)?;
                check_each_collective(&comm, block, f64::from)?;
                check_each_collective(&comm, block, f16::from_f32)?;
                check_each_collective(&comm, block, bf16::from_f32)?;
                check_each_collective(&comm, block, |it| Complex::new(it, -it))?;
                check_each_collective(&comm, block, |it| [f16::from_f32(it); 3])?;
            }
            check_each_collective(&comm, 20_001, f16::from_f32)
        });
    }
}

#[test]
fn a_mean_of_f16_neither_overflows_nor_underflows_with_any_algorithm() {
    for (settings, _) in each_algorithm(Collective::Allreduce) {
        job_with(settings, 3, |comm| {
            let extremes = [f16::MAX, f16::MIN, f16::MIN_POSITIVE_SUBNORMAL].repeat(50);
            assert_eq!(comm.iallreduce(extremes.clone(), Mean)?.wait()?, extremes);
            Ok(())
        });
    }
}

#[test]
fn a_mean_is_divided_once_in_each_form_and_mode() {
    job_in_each_mode(3, |comm| {
        let mine = comm.rank() as f32;
        assert_eq!(comm.iallreduce([mine; 40], Mean)?.wait()?, [1.0; 40]);
        assert_eq!(comm.iallreduce(f16::from_f32(mine), Mean)?.wait()?, f16::ONE);

        let mut scoped = mine;
        comm.scope(|s| s.iallreduce(&mut scoped, Mean).map(drop))?;
        assert_eq!(scoped, 1.0);

        let mut single = comm.allreduce_init(0.0, Mean)?;
        let mut halves = comm.allreduce_init(Vec::new(), Mean)?;
        for step in 1..4 {
            *single.buffers_mut()? = mine * step as f32;
            *halves.buffers_mut()? = vec![f16::from_f32(mine); 100 * step];
            single.start()?;
            halves.start()?;
            assert_eq!(*single.wait()?, step as f32);
            assert_eq!(*halves.wait()?, vec![f16::ONE; 100 * step]);
        }
        Ok(())
    });
}

fn check_columns<T>(comm: &Comm, of: fn(f32) -> T) -> Result<()>
where
    T: Float + bytemuck::Pod + PartialEq + Debug,
{
    const ROWS: usize = 3000;
    let rows =
        |column: Vec<f32>| Vec::from_iter(column.into_iter().flat_map(|it| [of(7.0), of(it)]));
    let (input, expected) = (rows(terms(comm.rank(), ROWS).collect()), rows(means(3, ROWS)));

    let column = Datatype::of::<T>().vector(ROWS, 1, 2)?;
    let mut matrix = input.clone();
    comm.allreduce(
        Layout::repeated_at(&column, 1, size_of::<T>() as isize).over(&mut matrix),
        Mean,
    )?;
    assert!(matrix == expected);

    let mut matrix = ndarray::Array::from_shape_vec((ROWS, 2), input).unwrap();
    comm.allreduce(matrix.column_mut(1), Mean)?;
    assert!(matrix.iter().eq(&expected));
    Ok(())
}

#[test]
fn a_mean_leaves_the_gaps_of_a_layout_or_a_view_alone() {
    job(3, |comm| {
        check_columns(&comm, f64::from)?;
        check_columns(&comm, f16::from_f32)
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_mean_and_an_exact_sum_ignore_the_callers_floating_point_mode() {
    job(3, |comm| {
        let set = |mode: u32| {
            // SAFETY: the mode is valid, and the test computes nothing else until it is put back.
            unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &mode) }
        };
        let (tiny, mut third) = (f64::from_bits(1), [1.0_f64, 0.0, 0.0][comm.rank()]);
        let (mut tinies, mut half) = ([tiny; 9], f16::from_bits(1));
        // Flushing subnormals, and rounding up.
        set(0xdfc0);
        comm.allreduce(&mut tinies, Mean)?;
        comm.allreduce(&mut half, Mean)?;
        comm.allreduce(&mut third, Mean)?;
        let sum = rondel::ExactSum::from_iter(std::hint::black_box([tiny; 100]));
        let exact = comm.iallreduce(sum, Sum)?.wait()?.value();
        set(0x1f80);
        assert_eq!((tinies, half.to_bits(), third), ([tiny; 9], 1, 1.0 / 3.0));
        assert_eq!(exact.to_bits(), 300);
        Ok(())
    });
}

#[test]
fn a_mean_disagrees_with_a_sum_and_with_a_mean_of_another_type() {
    job(2, |comm| {
        let mut value = 1.0_f32;
        let (operators, types) = match comm.rank() {
            0 => (comm.allreduce(&mut value, Mean), comm.allreduce(&mut value, Mean)),
            _ => (comm.allreduce(&mut value, Sum), comm.allreduce(&mut [f16::ONE], Mean)),
        };
        assert_fails(operators, ErrorKind::Disagreement, "mean");
        assert_fails(types, ErrorKind::Disagreement, "f16");
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn a_mean_on_a_device_is_refused() {
    use rondel::raw::{DeviceMemory, on_device};

    struct OneDouble(crate::double::Allocation);

    // SAFETY: it owns its allocation.
    unsafe impl DeviceMemory for OneDouble {
        type Element = f64;

        fn address(&self) -> usize {
            self.0.address()
        }

        fn count(&self) -> usize {
            1
        }
    }

    job(1, |comm| {
        let device = crate::double::Double::new(0);
        let staging = rondel_progress::device::Staging::new(device.clone()).unwrap();
        let input = on_device(&staging, OneDouble(device.allocate(&[0; 8])));
        let refused = comm.allreduce((input, &mut 0.0), Mean);
        assert_fails(refused, ErrorKind::Argument, "Mean does not work on a device's memory");
        Ok(())
    });
}

#[test]
fn a_mean_on_blocks_that_cut_through_a_float_is_refused() {
    job(2, |comm| {
        let odd = Datatype::of::<[u8; 3]>();
        let layout = Layout::<[f32; 3]>::blocks((0..4).map(|block| (1, 3 * block, &odd)));
        let refused = comm.allreduce(layout.over(&mut [[2.0_f32; 3]][..]), Mean);
        assert_fails(refused, ErrorKind::Argument, "blocks each hold whole floats");
        Ok(())
    });
}
