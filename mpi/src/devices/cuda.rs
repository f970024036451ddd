//! Finds which of a call's buffers are on a CUDA device, and ties those to their context.
//!
//! The driver is asked anew in each call, since an address may change hands. This library never
//! initialises it: a program that has not done so has no device pointers.
//!
//! A program may destroy a context between calls, so nothing that was made in one is ever freed.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use rondel_progress::Description;
use rondel_progress::device::cuda::{self, Cuda, Owner};
use rondel_progress::device::{CallersStream, DeviceError, Site, Staging};
use rondel_schedule::{Placement, Staged};

use crate::host::find_anywhere;

pub const SERVES_CUDA: bool = true;

static IGNORES_STREAMS: AtomicBool = AtomicBool::new(false);

/// From now on no call waits for a stream, since the program synchronises its own.
pub fn ignore_streams() {
    IGNORES_STREAMS.store(true, Relaxed);
}

/// Whether any pointer may be a device's by now.
#[inline]
pub fn are_in_use() -> bool {
    static ARE_IN_USE: AtomicBool = AtomicBool::new(false);
    if !ARE_IN_USE.load(Relaxed) && cuda::is_initialized() {
        ARE_IN_USE.store(true, Relaxed);
    }
    ARE_IN_USE.load(Relaxed)
}

/// A number that no other context will have, as its handle may. Drivers before CUDA 12 give none.
fn id_of(context: NonNull<c_void>) -> Option<u64> {
    type GetId = unsafe extern "C" fn(NonNull<c_void>, &mut u64) -> u32;
    // SAFETY: `cuda.h` declares it so.
    static GET_ID: LazyLock<Option<GetId>> = LazyLock::new(|| unsafe {
        find_anywhere(c"cuCtxGetId").map(|it| std::mem::transmute::<_, GetId>(it))
    });
    let mut id = 0;
    // SAFETY: the context holds a buffer of the call, so it exists.
    (unsafe { (*GET_ID)?(context, &mut id) } == 0).then_some(id)
}

/// What is kept for each context.
struct Context {
    cuda: Arc<Cuda>,
    staging: Arc<Staging>,
    #[expect(clippy::vec_box, reason = "operands point to their sites")]
    idle: Mutex<Vec<Box<Tie>>>,
}

impl Context {
    /// That of the memory at `address`, or the primary one if it has none that can be told apart.
    fn of(address: usize, owner: Owner) -> Result<&'static Self, DeviceError> {
        static ALL: Mutex<BTreeMap<(u32, Option<u64>), &Context>> = Mutex::new(BTreeMap::new());
        let (ordinal, id) = (owner.ordinal(), owner.context().and_then(id_of));
        let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(context) = all.get(&(ordinal, id)) {
            return Ok(context);
        }
        let cuda = Arc::new(match id {
            // SAFETY: it is used only for calls on the context's memory, and is never dropped.
            Some(_) => unsafe { Cuda::of_memory(address) }?,
            None => Cuda::new(ordinal)?,
        });
        let context = Self { staging: Staging::new(cuda.clone())?, cuda, idle: Mutex::default() };
        Ok(all.entry((ordinal, id)).or_insert(Box::leak(Box::new(context))))
    }

    fn tie(&'static self, ends: [usize; 2]) -> Result<Box<Tie>, DeviceError> {
        let is_shared = self.cuda.shares(ends)?;
        let Some(mut tie) = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop() else {
            let site = Site::new(self.staging.clone())?;
            return Ok(Box::new(Tie { context: self, site, is_shared }));
        };
        tie.is_shared = is_shared;
        Ok(tie)
    }
}

/// A buffer's tie to its context.
struct Tie {
    context: &'static Context,
    site: Site,
    /// Whether the host can touch the buffer too.
    is_shared: bool,
}

impl Tie {
    /// Says whether the buffer must be staged, since only a copy can wait for a stream.
    fn order_after_caller(&self) -> Result<bool, DeviceError> {
        if IGNORES_STREAMS.load(Relaxed) {
            return Ok(!self.is_shared);
        }
        if self.is_shared && self.context.cuda.is_idle()? {
            return Ok(false);
        }
        // SAFETY: the default stream always exists.
        unsafe { self.site.order_after(CallersStream::default()) }.map(|()| true)
    }
}

/// Those of the input and the output. They must outlive their call.
#[derive(Default)]
pub struct Sites([Option<Box<Tie>>; 2]);

impl Sites {
    /// Gives the buffer `side` a site if its lowest and highest bytes are a device's.
    pub fn add(
        &mut self,
        side: usize,
        ends @ [first, last]: [usize; 2],
    ) -> Result<Option<NonNull<Site>>, DeviceError> {
        let context = match (Owner::of(first)?, Owner::of(last)?) {
            (None, None) => return Ok(None),
            (Some(low), Some(high)) if low.ordinal() == high.ordinal() => match low.context() {
                Some(_) => Context::of(first, low)?,
                None => Context::of(last, high)?,
            },
            _ => return Err(DeviceError("only part of it is in one device's memory".to_owned())),
        };
        let site = &self.0[side].insert(context.tie(ends)?).site;
        Ok((site.holds(first)? && site.holds(last)?).then(|| NonNull::from(site)))
    }

    /// MPI knows of no stream, so a call comes after the default one. It notes which buffers this
    /// start stages, and says whether those may differ from one start to the next.
    #[inline]
    pub fn order_after_caller(&self, description: &mut Description) -> Result<bool, DeviceError> {
        if let [None, None] = self.0 {
            return Ok(false);
        }
        let order =
            |side: usize| self.0[side].as_deref().map_or(Ok(false), Tie::order_after_caller);
        let (input, output) = (order(0)?, order(1)?);
        let may_differ = self.0.iter().flatten().any(|it| it.is_shared);
        if may_differ {
            description.staged = match description.placement {
                Placement::Apart => Staged::new(input, output),
                _ => Staged::new(input || output, input || output),
            };
        }
        Ok(may_differ)
    }

    /// Has every start stage the buffers, even those that the host can touch.
    pub fn always_stage(&mut self) {
        self.0.iter_mut().flatten().for_each(|it| it.is_shared = false);
    }
}

impl Drop for Sites {
    #[inline]
    fn drop(&mut self) {
        for tie in self.0.iter_mut().filter_map(Option::take) {
            let context = tie.context;
            context.idle.lock().unwrap_or_else(PoisonError::into_inner).push(tie);
        }
    }
}
