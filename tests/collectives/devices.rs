//! Puts each buffer of a call on the host or on a device, by chance, once a rank has been given one.

use std::cell::RefCell;
use std::sync::Arc;

use rondel::raw::{DeviceMemory, DeviceMemoryMut, OnDevice, on_device};
use rondel_progress::device::Staging;

use crate::double::{Allocation, Double};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Device {
    None,
    Double,
    #[cfg(feature = "cuda")]
    Cuda,
}

pub enum Memory {
    Host(Vec<std::sync::atomic::AtomicU32>),
    Double(Allocation),
    #[cfg(feature = "cuda")]
    Cuda(cust::memory::DeviceBuffer<u32>),
}

// SAFETY: each owns its memory, which may be written through a shared reference.
unsafe impl DeviceMemory for Memory {
    type Element = u32;
    const MAY_BE_HOST: bool = true;

    fn address(&self) -> usize {
        match self {
            Self::Host(values) => values.as_ptr().expose_provenance(),
            Self::Double(allocation) => allocation.address(),
            #[cfg(feature = "cuda")]
            Self::Cuda(buffer) => buffer.address(),
        }
    }

    fn count(&self) -> usize {
        match self {
            Self::Host(values) => values.len(),
            Self::Double(allocation) => allocation.bytes() / size_of::<u32>(),
            #[cfg(feature = "cuda")]
            Self::Cuda(buffer) => buffer.len(),
        }
    }
}

// SAFETY: the same.
unsafe impl DeviceMemoryMut for Memory {}

impl Memory {
    pub fn values(self) -> Vec<u32> {
        match self {
            Self::Host(values) => values.into_iter().map(|it| it.into_inner()).collect(),
            Self::Double(allocation) => bytemuck::pod_collect_to_vec(&allocation.read()),
            #[cfg(feature = "cuda")]
            Self::Cuda(buffer) => buffer.as_host_vec().unwrap(),
        }
    }
}

struct Rank {
    device: Device,
    random: fastrand::Rng,
    double: Arc<Double>,
    staging: Arc<Staging>,
}

thread_local! {
    static RANK: RefCell<Option<Rank>> = const { RefCell::new(None) };
}

impl Rank {
    fn new(device: Device, seed: u64) -> Self {
        let double = Double::new(seed);
        let staging = match device {
            #[cfg(feature = "cuda")]
            Device::Cuda => {
                std::mem::forget(cust::quick_init().unwrap());
                Staging::new(Arc::new(rondel_progress::device::cuda::Cuda::new(0).unwrap()))
            }
            _ => Staging::new(double.clone()),
        };
        Self { device, random: fastrand::Rng::with_seed(seed), double, staging: staging.unwrap() }
    }
}

/// Gives the rank on this thread a device.
pub fn give(device: Device, seed: u64) {
    RANK.set((device != Device::None).then(|| Rank::new(device, seed)));
}

pub fn is_given() -> bool {
    RANK.with_borrow(|rank| rank.as_ref().is_some_and(|it| it.device != Device::None))
}

/// The bytes that the double of this thread's rank has copied.
pub fn copied_bytes() -> usize {
    RANK.with_borrow(|rank| rank.as_ref().map_or(0, |it| it.double.copied_bytes()))
}

pub fn place(values: Vec<u32>) -> OnDevice<Memory> {
    RANK.with_borrow_mut(|rank| {
        let rank = rank.get_or_insert_with(|| Rank::new(Device::None, 0));
        let memory = match if rank.random.u8(..4) == 0 { Device::None } else { rank.device } {
            Device::None => Memory::Host(values.into_iter().map(Into::into).collect()),
            Device::Double => Memory::Double(rank.double.allocate(bytemuck::cast_slice(&values))),
            #[cfg(feature = "cuda")]
            Device::Cuda => Memory::Cuda(cust::memory::DeviceBuffer::from_slice(&values).unwrap()),
        };
        on_device(&rank.staging, memory)
    })
}
