//! A single number as a buffer.

use rondel::{Complex, Indexed, Max, MaxLoc, Sum};

use crate::harness::*;

#[test]
fn a_number_is_a_buffer_in_each_form() {
    job(3, |comm| {
        let (mut blocking, mut scoped) = (1, 0.5);
        comm.allreduce(&mut blocking, Sum)?;
        comm.scope(|s| s.iallreduce(&mut scoped, Sum).map(drop))?;
        assert_eq!((blocking, scoped, comm.iallreduce(1.0, Sum)?.wait()?), (3, 1.5, 3.0));

        let mut largest = comm.allreduce_init(0, Max)?;
        *largest.buffers_mut()? = comm.rank();
        largest.start()?;
        assert_eq!(*largest.wait()?, 2);
        Ok(())
    });
}

#[test]
fn a_number_is_an_input_an_output_or_a_message() {
    job(3, |comm| {
        let (rank, mut all, mut own) = (comm.rank(), [0; 3], 0);
        comm.allgather((&rank, &mut all))?;
        comm.scatter((&[5, 6, 7], &mut own), 0)?;
        assert_eq!((all, own), ([0, 1, 2], 5 + rank));

        let mut count = 10 + rank;
        comm.bcast(&mut count, 1)?;
        let incoming = comm.irecv(Complex::new(0.0, 0.0), (rank + 2) % 3, 0)?;
        comm.send(Complex::new(rank as f64, 1.0), (rank + 1) % 3, 0)?;
        assert_eq!((count, incoming.wait()?), (11, Complex::new(((rank + 2) % 3) as f64, 1.0)));

        let mut worst = Indexed { value: [1.0, 3.0, 2.0][rank], index: rank as i32 };
        comm.allreduce(&mut worst, MaxLoc)?;
        assert_eq!(worst, Indexed { value: 3.0, index: 1 });
        Ok(())
    });
}
