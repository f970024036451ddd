//! Buffers on NVIDIA GPUs, with the feature `cuda`. Every call takes them, in every form.
//!
//! ```no_run
//! use rondel::cuda::{Gpu, cust::prelude::*};
//!
//! let comm = rondel::init()?;
//! let _context = cust::quick_init()?;
//! let gpu = Gpu::new(0)?;
//! let gradient = gpu.buffer(DeviceBuffer::from_slice(&[1.0_f32; 1024])?);
//! let request = comm.iallreduce(gradient, rondel::Sum)?;
//! // … launch more kernels …
//! let gradient = request.wait()?.into_inner();
//! # use rondel::cuda::cust;
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```

use std::fmt;
use std::sync::Arc;

pub use cust;
use cust::memory::{DeviceBuffer, DeviceCopy};
use rondel_progress::device::cuda::Cuda;
use rondel_progress::device::{DeviceError, Staging};

pub use crate::buffers::device::{DeviceMemory, DeviceMemoryMut, OnDevice};
use crate::{Element, Error, ErrorKind, Indexable, Indexed, Result};

/// One GPU, with 8 MiB of pinned memory that the calls on its buffers share. Make one for each rank.
///
/// It serves the memory of one context of that GPU.
#[derive(Clone)]
pub struct Gpu {
    ordinal: u32,
    staging: Arc<Staging>,
}

impl Gpu {
    /// The device with this number, in its primary context, which cust and the CUDA runtime use. It
    /// fails if there is no driver or no such device, or if memory cannot be pinned.
    pub fn new(ordinal: u32) -> Result<Self> {
        Self::with(Cuda::new(ordinal))
    }

    /// The device and the context that `memory` belongs to, such as one from `cuCtxCreate`. It fails
    /// if that is no device's memory, or if memory cannot be pinned.
    ///
    /// # Safety
    /// The context outlives the `Gpu`, its clones, its buffers and the calls on them.
    pub unsafe fn of(memory: &impl DeviceMemory) -> Result<Self> {
        // SAFETY: the caller's promise.
        Self::with(unsafe { Cuda::of_memory(memory.address()) })
    }

    fn with(cuda: Result<Cuda, DeviceError>) -> Result<Self> {
        cuda.and_then(|it| Ok(Self { ordinal: it.ordinal(), staging: Staging::new(Arc::new(it))? }))
            .map_err(|it| Error::new(ErrorKind::Device, it))
    }

    /// Makes a buffer of `memory`, such as a [`DeviceBuffer`] or a reference to one. If that is not
    /// this GPU's, the call that is given it says so.
    pub fn buffer<B: DeviceMemory>(&self, memory: B) -> OnDevice<B> {
        crate::buffers::device::on_device(&self.staging, memory)
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gpu").field(&self.ordinal).finish()
    }
}

// SAFETY: it owns its allocation.
unsafe impl<T: Element + DeviceCopy> DeviceMemory for DeviceBuffer<T> {
    type Element = T;

    fn address(&self) -> usize {
        self.as_device_ptr().as_raw() as usize
    }

    fn count(&self) -> usize {
        self.len()
    }
}

// SAFETY: the same.
unsafe impl<T: Element + DeviceCopy> DeviceMemoryMut for DeviceBuffer<T> {}

// SAFETY: it holds only numbers.
unsafe impl<V: Indexable> DeviceCopy for Indexed<V> {}
