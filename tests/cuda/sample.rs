//! The sample of `docs/cuda.md`, which is compiled here and never run.
#![expect(dead_code)]

use std::{error::Error, sync::Arc};

use rondel::cuda::{Gpu, cust, cust::prelude::*};
use rondel::{Datatype, Layout, Sum};

fn main() -> Result<(), Box<dyn Error>> {
    let comm = rondel::init()?;
    let _context = cust::quick_init()?;
    let gpu = Gpu::new(0)?; // one for each rank
    let stream = Arc::new(Stream::new(StreamFlags::DEFAULT, None)?);

    let gradient = gpu.buffer(DeviceBuffer::from_slice(&[1.0_f32; 1024])?).after(stream.clone());
    // … kernels on `stream` fill it …
    let request = comm.iallreduce(gradient, Sum)?; // returns at once, and runs after them
    let _gradient = request.wait()?; // the result is visible to any stream

    let mut matrix = DeviceBuffer::from_slice(&[1.0_f32; 32 * 32])?;
    let column = Layout::repeated(&Datatype::of::<f32>().vector(32, 1, 32)?, 1);
    comm.bcast(column.over(gpu.buffer(&mut matrix)), 0)?; // borrowed, and with a layout
    Ok(())
}
