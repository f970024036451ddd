//! What stands for `cuda.rs` in a build without that feature, where every buffer is the host's.

use std::ptr::NonNull;

use rondel_progress::Description;
use rondel_progress::device::{DeviceError, Site};

pub const SERVES_CUDA: bool = false;

pub fn ignore_streams() {}

#[inline(always)]
pub fn are_in_use() -> bool {
    false
}

#[derive(Default)]
pub struct Sites(());

impl Sites {
    pub fn add(&mut self, _: usize, _: [usize; 2]) -> Result<Option<NonNull<Site>>, DeviceError> {
        Ok(None)
    }

    #[inline(always)]
    pub fn order_after_caller(&self, _: &mut Description) -> Result<bool, DeviceError> {
        Ok(false)
    }

    pub fn always_stage(&mut self) {}
}
