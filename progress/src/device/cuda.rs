//! A CUDA device, through the driver's API and its primary context.
//!
//! Calls come from any thread, so each makes the context current for its own length only.

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null_mut};

use cust::sys::{self, CUmemorytype_enum as MemoryType, CUpointer_attribute_enum as Attribute};

use super::{CallersStream, Device, DeviceError, Direction, Event, Rows};

const SUCCESS: u32 = sys::cudaError_enum::CUDA_SUCCESS as u32;
const NOT_READY: u32 = sys::cudaError_enum::CUDA_ERROR_NOT_READY as u32;
const DEINITIALIZED: u32 = sys::cudaError_enum::CUDA_ERROR_DEINITIALIZED as u32;
const INVALID_CONTEXT: u32 = sys::cudaError_enum::CUDA_ERROR_INVALID_CONTEXT as u32;

/// Calls the driver, and gives its result as a number. cust's enum of results is closed, and newer
/// drivers return values that it lacks.
macro_rules! code {
    ($function:ident($($argument:expr),*)) => {{
        let function: unsafe extern "C" fn($(code!(@any $argument)),*) -> sys::CUresult = sys::$function;
        with_plain_result(function)($($argument),*)
    }};
    (@any $argument:expr) => { _ };
}

macro_rules! call {
    ($function:ident $arguments:tt) => {
        checked(code!($function $arguments), stringify!($function))
    };
}

trait Returns {
    type Plain;
}

macro_rules! arities {
    ($(($($argument:ident),*))*) => {$(
        impl<$($argument),*> Returns for unsafe extern "C" fn($($argument),*) -> sys::CUresult {
            type Plain = unsafe extern "C" fn($($argument),*) -> u32;
        }
    )*};
}

arities!((A)(A, B)(A, B, C)(A, B, C, D));

fn with_plain_result<F: Returns>(function: F) -> F::Plain {
    // SAFETY: both are function pointers, and the enum is returned as a `u32` is.
    unsafe { std::mem::transmute_copy(&function) }
}

fn checked(code: u32, function: &str) -> Result<(), DeviceError> {
    if code == SUCCESS {
        return Ok(());
    }
    type Describe = unsafe extern "C" fn(u32, *mut *const std::ffi::c_char) -> u32;
    let mut text = std::ptr::null();
    // SAFETY: as for `with_plain_result`. The text is static, or stays null for an unknown code.
    let cause = unsafe {
        std::mem::transmute::<*const (), Describe>(sys::cuGetErrorString as *const ())(
            code, &mut text,
        );
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    let function = function.trim_end_matches("_v2");
    Err(DeviceError(format!("{function}: {} (CUDA error {code})", cause.to_string_lossy())))
}

/// Whether the process has initialised the driver. Until then no pointer is a device's.
pub fn is_initialized() -> bool {
    // SAFETY: it takes only a place for its answer.
    unsafe { code!(cuCtxGetCurrent(&mut null_mut())) == SUCCESS }
}

/// The ordinal of the device that holds `address` and the context that owns it, unless it is the
/// host's. Memory from a pool or from the virtual memory calls has no context.
fn owner_of(address: usize) -> Result<Option<(u32, sys::CUcontext)>, DeviceError> {
    let (mut kind, mut ordinal, mut context) = (0u32, 0u32, null_mut::<sys::CUctx_st>());
    let mut wanted = [
        Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        Attribute::CU_POINTER_ATTRIBUTE_CONTEXT,
    ];
    let mut places: [*mut c_void; 3] =
        [(&raw mut kind).cast(), (&raw mut ordinal).cast(), (&raw mut context).cast()];
    // SAFETY: each place has its attribute's type.
    let code = unsafe {
        code!(cuPointerGetAttributes(3, wanted.as_mut_ptr(), places.as_mut_ptr(), address as u64))
    };
    // For memory that CUDA does not know, the documentation promises both zeros and this error.
    // Once the driver has shut down, no memory is a device's.
    if code != INVALID_CONTEXT && code != DEINITIALIZED {
        checked(code, "cuPointerGetAttributes")?;
    }
    Ok((kind == MemoryType::CU_MEMORYTYPE_DEVICE as u32).then_some((ordinal, context)))
}

/// The ordinal of the device that holds `address`, unless it is the host's.
pub fn ordinal_of(address: usize) -> Result<Option<u32>, DeviceError> {
    Ok(owner_of(address)?.map(|owner| owner.0))
}

/// One GPU.
pub struct Cuda {
    ordinal: u32,
    device: sys::CUdevice,
    context: sys::CUcontext,
    /// By direction, so that copies down and up overlap. Neither waits for the default stream.
    streams: [sys::CUstream; 2],
    most_pitch: isize,
}

// SAFETY: the driver's handles can be used on any thread, and on several at once.
unsafe impl Send for Cuda {}
// SAFETY: the same.
unsafe impl Sync for Cuda {}

impl Cuda {
    /// Initialises the driver, and retains the primary context of the device.
    pub fn new(ordinal: u32) -> Result<Self, DeviceError> {
        let (mut devices, mut device, mut context, mut most_pitch) = (0, 0, null_mut(), 0);
        // SAFETY: each takes only places for its answers.
        unsafe {
            call!(cuInit(0))
                .map_err(|it| DeviceError(format!("no CUDA driver or device can be used: {it}")))?;
            call!(cuDeviceGetCount(&mut devices))?;
            if ordinal >= devices as u32 {
                return Err(DeviceError(format!(
                    "there is no CUDA device {ordinal} among {devices}"
                )));
            }
            call!(cuDeviceGet(&mut device, ordinal as i32))?;
            let attribute = sys::CUdevice_attribute_enum::CU_DEVICE_ATTRIBUTE_MAX_PITCH;
            call!(cuDeviceGetAttribute(&mut most_pitch, attribute, device))?;
            call!(cuDevicePrimaryCtxRetain(&mut context, device))?;
        }
        let most_pitch = most_pitch as isize;
        let mut cuda = Self { ordinal, device, context, streams: [null_mut(); 2], most_pitch };
        for index in 0..2 {
            let (mut stream, flags) =
                (null_mut(), sys::CUstream_flags_enum::CU_STREAM_NON_BLOCKING);
            // SAFETY: it takes only a place for its answer.
            cuda.within(|| unsafe { call!(cuStreamCreate(&mut stream, flags as u32)) })?;
            cuda.streams[index] = stream;
        }
        Ok(cuda)
    }

    /// Runs `work` with the context current.
    pub fn within<R>(
        &self,
        work: impl FnOnce() -> Result<R, DeviceError>,
    ) -> Result<R, DeviceError> {
        // SAFETY: the context is retained, and what is pushed is popped.
        unsafe {
            call!(cuCtxPushCurrent_v2(self.context))?;
            // Otherwise a graph that another thread is capturing would forbid some of these calls.
            let mut mode = sys::CUstreamCaptureMode_enum::CU_STREAM_CAPTURE_MODE_RELAXED;
            code!(cuThreadExchangeStreamCaptureMode(&raw mut mode));
            let result = work();
            code!(cuThreadExchangeStreamCaptureMode(&raw mut mode));
            code!(cuCtxPopCurrent_v2(&mut null_mut()));
            result
        }
    }

    /// # Safety
    /// As for [`Device::copy`], and the context is current.
    unsafe fn start(
        &self,
        direction: Direction,
        pinned: NonNull<u8>,
        rows: Rows,
    ) -> Result<(), DeviceError> {
        let Rows { address, packed, width, count, pitch, packed_pitch } = rows;
        let (host, device) =
            (pinned.as_ptr().wrapping_add(packed).cast::<c_void>(), address as u64);
        let (stream, is_up) = (self.streams[direction as usize], direction == Direction::Up);
        // SAFETY: the caller's promise. Only the fields of each side's memory type are read.
        unsafe {
            if count == 1 {
                return match direction {
                    Direction::Down => call!(cuMemcpyDtoHAsync_v2(host, device, width, stream)),
                    Direction::Up => {
                        call!(cuMemcpyHtoDAsync_v2(device, host.cast_const(), width, stream))
                    }
                };
            }
            if !(width as isize..=self.most_pitch).contains(&pitch) {
                return rows.each().try_for_each(|row| self.start(direction, pinned, row));
            }
            let side = |is_device| match is_device {
                true => (MemoryType::CU_MEMORYTYPE_DEVICE, pitch as usize),
                false => (MemoryType::CU_MEMORYTYPE_HOST, packed_pitch),
            };
            let (from, to) = (side(!is_up), side(is_up));
            let copy = sys::CUDA_MEMCPY2D {
                srcXInBytes: 0,
                srcY: 0,
                srcMemoryType: from.0,
                srcHost: host,
                srcDevice: device,
                srcArray: null_mut(),
                srcPitch: from.1,
                dstXInBytes: 0,
                dstY: 0,
                dstMemoryType: to.0,
                dstHost: host,
                dstDevice: device,
                dstArray: null_mut(),
                dstPitch: to.1,
                WidthInBytes: width,
                Height: count,
            };
            call!(cuMemcpy2DAsync_v2(&raw const copy, stream))
        }
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // SAFETY: these are its own, and are used no more.
        unsafe {
            for stream in self.streams.into_iter().filter(|it| !it.is_null()) {
                let _ = self.within(|| call!(cuStreamDestroy_v2(stream)));
            }
            code!(cuDevicePrimaryCtxRelease_v2(self.device));
        }
    }
}

fn handle<T>(number: usize) -> *mut T {
    std::ptr::with_exposed_provenance_mut(number)
}

// SAFETY: an event is recorded behind its copies on their stream. Before it reports an error, it waits
// for the copies that have started.
unsafe impl Device for Cuda {
    fn holds(&self, address: usize) -> Result<bool, DeviceError> {
        let own = self.ordinal;
        match owner_of(address)? {
            None => Ok(false),
            Some((ordinal, _)) if ordinal != own => {
                Err(DeviceError(format!("{address:#x} is on CUDA device {ordinal}, not on {own}")))
            }
            Some((_, context)) if !context.is_null() && context != self.context => {
                Err(DeviceError(format!(
                    "{address:#x} belongs to another CUDA context than the primary one of device {own}"
                )))
            }
            Some(_) => Ok(true),
        }
    }

    fn enter(&self) {
        // SAFETY: the context is retained. This fails only if the driver has shut down.
        unsafe { code!(cuCtxPushCurrent_v2(self.context)) };
    }

    fn leave(&self) {
        // SAFETY: it takes only a place for its answer.
        unsafe { code!(cuCtxPopCurrent_v2(&mut null_mut())) };
    }

    fn pin(&self, bytes: usize) -> Result<NonNull<u8>, DeviceError> {
        let mut start = null_mut();
        // SAFETY: it takes only a place for its answer.
        self.within(|| unsafe { call!(cuMemHostAlloc(&mut start, bytes, 0)) })
            .map_err(|cause| DeviceError(format!("cannot pin {bytes} bytes: {cause}")))?;
        Ok(NonNull::new(start.cast()).expect("the allocation has succeeded"))
    }

    unsafe fn unpin(&self, start: NonNull<u8>) {
        // SAFETY: the caller's promise.
        let _ = self.within(|| unsafe { call!(cuMemFreeHost(start.as_ptr().cast())) });
    }

    fn new_event(&self) -> Result<Event, DeviceError> {
        let (mut event, flags) = (null_mut(), sys::CUevent_flags_enum::CU_EVENT_DISABLE_TIMING);
        // SAFETY: it takes only a place for its answer.
        self.within(|| unsafe { call!(cuEventCreate(&mut event, flags as u32)) })?;
        Ok(Event(event.expose_provenance()))
    }

    unsafe fn free_event(&self, event: Event) {
        // SAFETY: the caller's promise. An event that has yet to pass may be destroyed.
        let _ = self.within(|| unsafe { call!(cuEventDestroy_v2(handle(event.0))) });
    }

    unsafe fn record(&self, event: Event, stream: CallersStream) -> Result<(), DeviceError> {
        // SAFETY: the caller's promise. A stream of another context is an error.
        self.within(|| unsafe { call!(cuEventRecord(handle(event.0), handle(stream.0))) })
    }

    unsafe fn copy(
        &self,
        direction: Direction,
        pinned: NonNull<u8>,
        rows: &[Rows],
        event: Event,
    ) -> Result<(), DeviceError> {
        let stream = self.streams[direction as usize];
        // SAFETY: the caller's promise.
        self.within(|| unsafe {
            let started = rows.iter().try_for_each(|&rows| self.start(direction, pinned, rows));
            started
                .and_then(|()| call!(cuEventRecord(handle(event.0), stream)))
                .inspect_err(|_| _ = code!(cuStreamSynchronize(stream)))
        })
    }

    unsafe fn has_passed(&self, event: Event) -> Result<bool, DeviceError> {
        // SAFETY: the caller's promise.
        self.within(|| match unsafe { code!(cuEventQuery(handle(event.0))) } {
            NOT_READY => Ok(false),
            SUCCESS => Ok(true),
            code => {
                for stream in self.streams {
                    // SAFETY: the stream is its own.
                    unsafe { code!(cuStreamSynchronize(stream)) };
                }
                checked(code, "cuEventQuery").map(|()| true)
            }
        })
    }
}
