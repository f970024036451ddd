//! Averages gradients in buckets while the backward pass is still producing them, and measures the
//! time that this saves over one blocking call after the pass.
//!
//! All gradients lie in one flat buffer. The pass goes from the last layer to the first, and once
//! it has filled a bucket, that is averaged in place while the earlier layers are computed.
//!
//! The pass runs on a pretended accelerator: the rank sleeps, and then copies a layer's gradients
//! in. That leaves its core free for the calls. A pass that kept every core busy would gain nothing,
//! unless the ranks were uneven or their link slow.
//!
//! Run it alone, for two ranks as threads, or under `rondel run -n N`.

mod stopwatch;

use std::time::Duration;

use rondel::{Comm, Mean, Result};
use stopwatch::Form;

/// The parameters in each layer.
const LAYERS: [usize; 8] = [200_000, 1024, 1_000_000, 1024, 1_000_000, 512, 500_000, 10];
/// Small layers share a call, until they have this many parameters.
const BUCKET: usize = 100_000;
/// What the accelerator takes for each parameter.
const COMPUTING: Duration = Duration::from_nanos(1);
const STEPS: usize = 5;

fn main() -> Result<()> {
    rondel::init_or_spawn(2, run)
}

fn run(comm: &Comm) -> Result<()> {
    // Small whole numbers, so that sums are exact in any order.
    let gradient = |rank: usize, i: usize| ((rank + 1) * i % 97) as f32;
    let (parameters, ranks) = (LAYERS.iter().sum(), comm.ranks());
    let on_device: Vec<_> = (0..parameters).map(|i| gradient(comm.rank(), i)).collect();
    let mean = |i| (0..ranks).map(|rank| gradient(rank, i)).sum::<f32>() / ranks as f32;
    let means: Vec<_> = (0..parameters).map(mean).collect();

    // Ranks on the same node sum straight out of this buffer, which saves a copy.
    let mut gradients = comm.alloc::<f32>(parameters)?;
    stopwatch::compare(comm, &format!("A step with {parameters} gradients"), |form| {
        let ((), time) = stopwatch::time(comm, || {
            for _ in 0..STEPS {
                match form {
                    Form::Blocking => blocking(comm, &on_device, &mut gradients)?,
                    Form::Overlapped => overlapped(comm, &on_device, &mut gradients)?,
                }
            }
            Ok(())
        })?;
        assert!(gradients[..] == means, "wrong means");
        Ok(time / STEPS as f64)
    })
}

fn blocking(comm: &Comm, on_device: &[f32], gradients: &mut [f32]) -> Result<()> {
    (0..LAYERS.len()).rev().for_each(|layer| backward(layer, on_device, gradients));
    comm.allreduce(gradients, Mean)
}

fn overlapped(comm: &Comm, on_device: &[f32], gradients: &mut [f32]) -> Result<()> {
    // The scope waits for every bucket, and returns the first error.
    comm.scope(|s| {
        let mut unsent = gradients;
        for layer in (0..LAYERS.len()).rev() {
            backward(layer, on_device, unsent);
            if unsent.len() - start_of(layer) >= BUCKET || layer == 0 {
                let (earlier, bucket) = unsent.split_at_mut(start_of(layer));
                let _request = s.iallreduce(bucket, Mean)?;
                unsent = earlier;
            }
        }
        Ok(())
    })
}

/// Waits for the accelerator to compute a layer's gradients, and fetches them.
fn backward(layer: usize, on_device: &[f32], gradients: &mut [f32]) {
    std::thread::sleep(COMPUTING * LAYERS[layer] as u32);
    let range = start_of(layer)..start_of(layer + 1);
    gradients[range.clone()].copy_from_slice(&on_device[range]);
}

fn start_of(layer: usize) -> usize {
    LAYERS[..layer].iter().sum()
}
