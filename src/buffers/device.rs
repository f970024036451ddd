//! Buffers in a device's memory, whatever the device.

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use derive_more::{Deref, DerefMut};
use rondel_progress::Memory;
use rondel_progress::device::{
    CallersStream, DeviceError, EnterOnDrop, LeaveOnDrop, Site, Staging,
};

use crate::buffers::element::is_bool;
use crate::buffers::kinds::sealed::{self, View};
use crate::buffers::kinds::view_of_slice;
use crate::{Borrowed, Buffer, BufferMut, Element, Slice};

/// Elements that lie side by side in a device's memory.
///
/// # Safety
/// They stay allocated, and these two give the same, for as long as the value lives and is not
/// changed through `&mut`.
pub unsafe trait DeviceMemory: Send + Sync {
    /// What it holds.
    type Element: Element;

    /// Whether it may also be the host's memory, which is then used directly. Only tests need that.
    #[doc(hidden)]
    const MAY_BE_HOST: bool = false;

    /// The address of the first element.
    fn address(&self) -> usize;

    /// The number of elements.
    fn count(&self) -> usize;
}

/// [`DeviceMemory`] that a call may write.
///
/// # Safety
/// No other value gives access to its elements while this one is borrowed mutably.
pub unsafe trait DeviceMemoryMut: DeviceMemory {}

macro_rules! references {
    ($($reference:ty),*) => {$(
        // SAFETY: it only forwards.
        unsafe impl<B: DeviceMemory> DeviceMemory for $reference {
            type Element = B::Element;
            const MAY_BE_HOST: bool = B::MAY_BE_HOST;

            fn address(&self) -> usize {
                B::address(self)
            }

            fn count(&self) -> usize {
                B::count(self)
            }
        }
    )*};
}

references!(&B, &mut B);

// SAFETY: the borrow is exclusive.
unsafe impl<B: DeviceMemoryMut> DeviceMemoryMut for &mut B {}

/// A [`Buffer`] on a device. It dereferences to the memory that it wraps.
///
/// Each call first lets the buffer's stream finish the work that it has by then. When the call has
/// ended, its result is visible to any stream.
#[derive(Deref, DerefMut)]
pub struct OnDevice<B> {
    /// The helper thread, which has no context, drops the buffers of a dropped request.
    _enter: EnterOnDrop,
    #[deref]
    #[deref_mut]
    memory: B,
    /// If there is none, the call that is given the buffer says why, so that the other ranks hear.
    site: Result<Site, DeviceError>,
    stream: CallersStream,
    /// Keeps the stream in being.
    stream_owner: Option<Arc<dyn Send + Sync>>,
    _leave: LeaveOnDrop,
}

/// `memory`, which is on the device of `staging`, with the default stream.
pub fn on_device<B: DeviceMemory>(staging: &Arc<Staging>, memory: B) -> OnDevice<B> {
    let site = Site::new(staging.clone());
    let (stream, (_enter, _leave)) = (CallersStream::default(), staging.context_for_drop());
    OnDevice { _enter, memory, site, stream, stream_owner: None, _leave }
}

impl<B> OnDevice<B> {
    /// The memory.
    pub fn into_inner(self) -> B {
        self.memory
    }

    /// Orders its calls after the stream with this `CUstream` handle.
    ///
    /// # Safety
    /// The stream exists whenever a call on this buffer is made or started.
    pub unsafe fn after_raw(self, stream: *mut std::ffi::c_void) -> Self {
        Self { stream: CallersStream(stream.expose_provenance()), stream_owner: None, ..self }
    }

    /// Orders its calls after `stream`, and not after the default stream.
    #[cfg(feature = "cuda")]
    pub fn after(self, stream: Arc<cust::stream::Stream>) -> Self {
        let handle = CallersStream(stream.as_inner().expose_provenance());
        Self { stream: handle, stream_owner: Some(stream), ..self }
    }
}

impl<B: DeviceMemory> fmt::Debug for OnDevice<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("OnDevice");
        fields.field("address", &format_args!("{:#x}", self.memory.address()));
        fields.field("count", &self.memory.count());
        fields.field("has_own_stream", &self.stream_owner.is_some()).finish_non_exhaustive()
    }
}

impl<B: DeviceMemory> Buffer for OnDevice<B> {
    type Element = B::Element;
}
impl<B: DeviceMemoryMut> BufferMut for OnDevice<B> {}
impl<B: DeviceMemory> Slice for OnDevice<B> {}
impl<B: Borrowed> Borrowed for OnDevice<B> {}
impl<B: Borrowed> sealed::Borrowed for OnDevice<B> {}

impl<B: DeviceMemory> sealed::Slice for OnDevice<B> {
    fn count(&self) -> usize {
        self.memory.count()
    }

    fn is_staged(&self) -> Result<bool, String> {
        if self.memory.count() * size_of::<B::Element>() == 0 {
            return Ok(false);
        }
        // A copy to the device checks no bytes.
        if is_bool::<B::Element>() {
            return Err("holds bool, which works only in the host's memory; use u8".to_owned());
        }
        let unusable = |cause: &DeviceError| format!("cannot be used: {cause}");
        let (site, address) = (self.site.as_ref().map_err(unusable)?, self.memory.address());
        let is_on_device = site.holds(address).map_err(|it| unusable(&it))?;
        if is_on_device {
            // SAFETY: the stream is the default one, is owned, or was promised to exist.
            unsafe { site.order_after(self.stream) }.map_err(|it| unusable(&it))?;
        } else if !B::MAY_BE_HOST {
            return Err(format!("is at {address:#x}, which is not in the device's memory"));
        }
        Ok(is_on_device)
    }
}

impl<B: DeviceMemory> sealed::Buffer for OnDevice<B> {
    fn view(&self) -> Result<View, String> {
        let is_staged = sealed::Slice::is_staged(self)?;
        Ok(View { is_staged, ..view_of_slice::<B::Element>(self.memory.count()) })
    }

    fn readable(&self) -> Memory {
        let base = std::ptr::with_exposed_provenance_mut(self.memory.address());
        Memory { base, site: self.site.as_ref().ok().map(NonNull::from) }
    }
}

impl<B: DeviceMemoryMut> sealed::BufferMut for OnDevice<B> {
    fn view_to_write(&self) -> Result<View, String> {
        sealed::Buffer::view(self)
    }

    fn writable(&mut self) -> Memory {
        sealed::Buffer::readable(self)
    }
}
