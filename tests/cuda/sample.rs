//! The sample of `docs/cuda.md`, which is compiled here and never run.

use std::error::Error;
use std::sync::Arc;

use rondel::cuda::cust::memory::DeviceBuffer;
use rondel::{Comm, Layout, Sum};

#[expect(unused)]
fn sample(
    comm: Comm,
    column: Layout<f32>,
    mut matrix: DeviceBuffer<f32>,
) -> Result<(), Box<dyn Error>> {
    use rondel::cuda::{Gpu, cust, cust::prelude::*};

    let _context = cust::quick_init()?;
    let gpu = Gpu::new(0)?; // one for each rank
    let stream = Arc::new(Stream::new(StreamFlags::DEFAULT, None)?);

    let gradient = gpu.buffer(DeviceBuffer::from_slice(&[1.0_f32; 1024])?).after(stream.clone());
    // … kernels on `stream` fill it …
    let request = comm.iallreduce(gradient, Sum)?; // returns at once, and runs after them
    let gradient = request.wait()?; // the result is visible to any stream

    comm.bcast(column.over(gpu.buffer(&mut matrix)), 0)?; // borrowed, and with a layout
    Ok(())
}
