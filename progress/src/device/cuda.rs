//! A CUDA device, through the driver's API and one of its contexts.
//!
//! Calls come from any thread, so each makes the context current for its own length only.

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::Once;

use cust::sys::{self, CUmemorytype_enum as MemoryType, CUpointer_attribute_enum as Attribute};

use super::{CallersStream, Device, DeviceError, Direction, Event, Rows};

const SUCCESS: u32 = sys::cudaError_enum::CUDA_SUCCESS as u32;
const NOT_READY: u32 = sys::cudaError_enum::CUDA_ERROR_NOT_READY as u32;
const DEINITIALIZED: u32 = sys::cudaError_enum::CUDA_ERROR_DEINITIALIZED as u32;
const INVALID_CONTEXT: u32 = sys::cudaError_enum::CUDA_ERROR_INVALID_CONTEXT as u32;
const CAPTURE_IMPLICIT: u32 = sys::cudaError_enum::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT as u32;

/// `CU_STREAM_LEGACY`, the other name of the default stream.
const LEGACY: CallersStream = CallersStream(1);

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

/// Whose a piece of device memory is.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    ordinal: u32,
    context: sys::CUcontext,
}

impl Owner {
    /// That of `address`, unless it is the host's.
    pub fn of(address: usize) -> Result<Option<Self>, DeviceError> {
        let (mut kind, mut ordinal, mut context) = (0u32, 0u32, null_mut::<sys::CUctx_st>());
        let wanted = [
            Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            Attribute::CU_POINTER_ATTRIBUTE_CONTEXT,
        ];
        let places = [(&raw mut kind).cast(), (&raw mut ordinal).cast(), (&raw mut context).cast()];
        // SAFETY: each place has its attribute's type.
        unsafe { ask_about(address, wanted, places) }?;
        Ok((kind == MemoryType::CU_MEMORYTYPE_DEVICE as u32).then_some(Self { ordinal, context }))
    }

    /// The number of its device.
    pub fn ordinal(self) -> u32 {
        self.ordinal
    }

    /// Memory from a pool or from the virtual memory calls has none.
    pub fn context(self) -> Option<NonNull<c_void>> {
        NonNull::new(self.context.cast())
    }
}

/// # Safety
/// Each place has its attribute's type.
unsafe fn ask_about<const N: usize>(
    address: usize,
    mut wanted: [Attribute; N],
    mut places: [*mut c_void; N],
) -> Result<(), DeviceError> {
    let (wanted, places) = (wanted.as_mut_ptr(), places.as_mut_ptr());
    // SAFETY: the caller's promise.
    match unsafe { code!(cuPointerGetAttributes(N as u32, wanted, places, address as u64)) } {
        // For memory that CUDA does not know, the documentation promises both zeros and this error.
        // Once the driver has shut down, no memory is a device's.
        INVALID_CONTEXT | DEINITIALIZED => Ok(()),
        code => checked(code, "cuPointerGetAttributes"),
    }
}

/// The number of the allocation that holds `address`, if that is of managed memory.
fn managed_allocation_of(address: usize) -> Result<Option<u64>, DeviceError> {
    let (mut is_managed, mut id) = (0u32, 0u64);
    let wanted =
        [Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED, Attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID];
    // SAFETY: each place has its attribute's type.
    unsafe { ask_about(address, wanted, [(&raw mut is_managed).cast(), (&raw mut id).cast()]) }?;
    Ok((is_managed != 0).then_some(id))
}

/// How the capture of a graph bears on a stream.
#[derive(PartialEq)]
enum Capture {
    None,
    Own,
    /// It is the default stream, any use of which would now break that capture.
    OfBlockingStream,
}

/// One context of a GPU.
pub struct Cuda {
    ordinal: u32,
    device: sys::CUdevice,
    context: sys::CUcontext,
    /// Whether it holds a reference to the primary context.
    has_retained: bool,
    /// By direction, so that copies down and up overlap. Neither waits for the default stream.
    streams: [sys::CUstream; 2],
    /// A blocking stream with no work, which thus waits for the default stream alone.
    follower: sys::CUstream,
    most_pitch: isize,
    /// Whether the host may touch managed memory while kernels run.
    shares_managed_memory: bool,
}

// SAFETY: the driver's handles can be used on any thread, and on several at once.
unsafe impl Send for Cuda {}
// SAFETY: the same.
unsafe impl Sync for Cuda {}

impl Cuda {
    /// Initialises the driver, and retains the primary context of the device.
    pub fn new(ordinal: u32) -> Result<Self, DeviceError> {
        let (mut devices, mut device, mut context) = (0, 0, null_mut());
        // SAFETY: each takes only places for its answers, and the context is retained.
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
            call!(cuDevicePrimaryCtxRetain(&mut context, device))?;
            Self::open(ordinal, device, context, true)
        }
    }

    /// In the context that owns `address`, or in the primary one if none does.
    ///
    /// # Safety
    /// That context exists whenever the value is used or dropped.
    pub unsafe fn of_memory(address: usize) -> Result<Self, DeviceError> {
        let Owner { ordinal, context } = Owner::of(address)?
            .ok_or_else(|| DeviceError(format!("{address:#x} is in no CUDA device's memory")))?;
        if context.is_null() {
            return Self::new(ordinal);
        }
        let mut device = 0;
        // SAFETY: it takes only a place for its answer, and the caller's promise.
        unsafe {
            call!(cuDeviceGet(&mut device, ordinal as i32))?;
            Self::open(ordinal, device, context, false)
        }
    }

    /// # Safety
    /// The context is the device's, and exists whenever the value is used or dropped.
    unsafe fn open(
        ordinal: u32,
        device: sys::CUdevice,
        context: sys::CUcontext,
        has_retained: bool,
    ) -> Result<Self, DeviceError> {
        use sys::CUdevice_attribute_enum::*;
        use sys::CUstream_flags_enum::{CU_STREAM_DEFAULT, CU_STREAM_NON_BLOCKING};

        let mut cuda = Self {
            ordinal,
            device,
            context,
            has_retained,
            streams: [null_mut(); 2],
            follower: null_mut(),
            most_pitch: 0,
            shares_managed_memory: false,
        };
        let ask = |attribute| {
            let mut value = 0;
            // SAFETY: it takes only a place for its answer.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value)
        };
        cuda.most_pitch = ask(CU_DEVICE_ATTRIBUTE_MAX_PITCH)? as isize;
        cuda.shares_managed_memory = ask(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)? != 0;
        for index in 0..2 {
            cuda.streams[index] = cuda.new_stream(CU_STREAM_NON_BLOCKING)?;
        }
        cuda.follower = cuda.new_stream(CU_STREAM_DEFAULT)?;
        Ok(cuda)
    }

    fn new_stream(&self, flags: sys::CUstream_flags) -> Result<sys::CUstream, DeviceError> {
        let mut stream = null_mut();
        // SAFETY: it takes only a place for its answer.
        self.within(|| unsafe { call!(cuStreamCreate(&mut stream, flags as u32)) })?;
        Ok(stream)
    }

    /// The number of its device.
    pub fn ordinal(&self) -> u32 {
        self.ordinal
    }

    /// Whether the host may use the device's memory from `first` to `last` as its own.
    pub fn shares(&self, [first, last]: [usize; 2]) -> Result<bool, DeviceError> {
        if !self.shares_managed_memory {
            return Ok(false);
        }
        // Between two allocations there may be anything.
        let allocation = managed_allocation_of(first)?;
        Ok(allocation.is_some() && allocation == managed_allocation_of(last)?)
    }

    /// Whether the default stream and all blocking streams are known to have finished their work.
    pub fn is_idle(&self) -> Result<bool, DeviceError> {
        // SAFETY: the default stream always exists.
        self.within(|| unsafe { Ok(capture_of(LEGACY)? == Capture::None && is_done(LEGACY)?) })
    }

    /// Runs `work` with the context current.
    pub fn within<R>(
        &self,
        work: impl FnOnce() -> Result<R, DeviceError>,
    ) -> Result<R, DeviceError> {
        // SAFETY: the context exists, and what is pushed is popped.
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
            for stream in self.streams.into_iter().chain([self.follower]).filter(|it| !it.is_null())
            {
                let _ = self.within(|| call!(cuStreamDestroy_v2(stream)));
            }
            if self.has_retained {
                code!(cuDevicePrimaryCtxRelease_v2(self.device));
            }
        }
    }
}

fn handle<T>(number: usize) -> *mut T {
    std::ptr::with_exposed_provenance_mut(number)
}

/// # Safety
/// The stream exists, and its context is current.
unsafe fn capture_of(stream: CallersStream) -> Result<Capture, DeviceError> {
    let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as u32;
    // SAFETY: the caller's promise. This is the one question that breaks no capture.
    match unsafe { code!(cuStreamIsCapturing(handle(stream.0), (&raw mut status).cast())) } {
        CAPTURE_IMPLICIT => Ok(Capture::OfBlockingStream),
        code => checked(code, "cuStreamIsCapturing")
            .map(|()| if status == 0 { Capture::None } else { Capture::Own }),
    }
}

/// # Safety
/// As for [`capture_of`].
unsafe fn is_done(stream: CallersStream) -> Result<bool, DeviceError> {
    // SAFETY: the caller's promise.
    match unsafe { code!(cuStreamQuery(handle(stream.0))) } {
        NOT_READY => Ok(false),
        code => checked(code, "cuStreamQuery").map(|()| true),
    }
}

fn warn_of_capture() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        tracing::warn!(
            "a blocking CUDA stream is being captured, so calls wait for the default stream alone; \
             synchronise any other stream that uses their buffers"
        )
    });
}

// SAFETY: an event is recorded behind its copies on their stream. Before it reports an error, it waits
// for the copies that have started.
unsafe impl Device for Cuda {
    fn holds(&self, address: usize) -> Result<bool, DeviceError> {
        let own = self.ordinal;
        match Owner::of(address)? {
            None => Ok(false),
            Some(Owner { ordinal, .. }) if ordinal != own => {
                Err(DeviceError(format!("{address:#x} is on CUDA device {ordinal}, not on {own}")))
            }
            Some(Owner { context, .. }) if !context.is_null() && context != self.context => {
                let which = if self.has_retained { "the primary one" } else { "the chosen one" };
                Err(DeviceError(format!(
                    "{address:#x} belongs to another CUDA context than {which} of device {own}"
                )))
            }
            Some(_) => Ok(true),
        }
    }

    fn enter(&self) {
        // SAFETY: the context exists. This fails only if the driver has shut down.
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
        self.within(|| unsafe {
            let is_default = [CallersStream::default(), LEGACY].contains(&stream);
            let stream = match capture_of(stream)? {
                Capture::Own => {
                    return Err(DeviceError("its stream is being captured".to_owned()));
                }
                Capture::OfBlockingStream => {
                    warn_of_capture();
                    self.follower
                }
                // An event there would make each blocking stream wait for all the others.
                Capture::None if is_default && is_done(stream)? => return Ok(()),
                Capture::None => handle(stream.0),
            };
            call!(cuEventRecord(handle(event.0), stream))
        })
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
