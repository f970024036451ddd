//! Users' own types, which describe each value or pack it themselves.
//!
//! Sending one takes two stages: a header that says which of the two the sender did, and how
//! many bytes it packed, and then the data.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use rondel_progress::{
    Cause, Context, Description, Disagreement, Invalid, Memory, Operands, Sequel, Stage, View,
    catching,
};

use super::payload::{Transfer, sealed};
use crate::buffers::kinds::sealed::{Buffer as _, BufferMut as _};
use crate::{Borrowed, Element, Laid, Payload, PayloadMut};

/// Why a [`Value`] could not be packed or unpacked. Its text becomes the call's error.
pub type ValueError = Box<dyn std::error::Error + Send + Sync>;

/// A type whose values each say how they lie in memory, such as matrix tiles of different shapes.
///
/// A value may decline, and pack itself instead into a size that only its sender knows. Wrap one in
/// [`Described`] to broadcast, send or receive it. What `describe` returns is a buffer for any call.
/// If one of these methods panics, its call fails.
pub trait Value: Send {
    /// What its memory holds.
    type Element: Element;

    /// The data to send, or `None` to have [`pack`](Self::pack) called.
    fn describe(&self) -> Option<Laid<&[Self::Element]>>;

    /// Where the data of a sender that described its value goes; the packed sizes must be equal.
    /// It is called when a receiver starts, before it knows what the sender does.
    fn describe_mut(&mut self) -> Option<Laid<&mut [Self::Element]>>;

    /// Appends the bytes of a value that does not describe itself.
    fn pack(&self, _bytes: &mut Vec<u8>) -> Result<(), ValueError> {
        Err("it neither describes nor packs itself".into())
    }

    /// Becomes the value that the sender packed. Like an operator, it may run on any thread of its
    /// rank, and must not call rondel.
    fn unpack(&mut self, _bytes: &[u8]) -> Result<(), ValueError> {
        Err("it cannot unpack itself".into())
    }
}

impl<V: Value + ?Sized> Value for &mut V {
    type Element = V::Element;

    fn describe(&self) -> Option<Laid<&[V::Element]>> {
        V::describe(self)
    }

    fn describe_mut(&mut self) -> Option<Laid<&mut [V::Element]>> {
        V::describe_mut(self)
    }

    fn pack(&self, bytes: &mut Vec<u8>) -> Result<(), ValueError> {
        V::pack(self, bytes)
    }

    fn unpack(&mut self, bytes: &[u8]) -> Result<(), ValueError> {
        V::unpack(self, bytes)
    }
}

/// A [`Value`] as the argument of `bcast`, `send` or `recv`, on all ranks of the call. It
/// dereferences to the value.
pub struct Described<V> {
    /// Owned like a box, but moving a box would invalidate the addresses that the value has given.
    chain: NonNull<Chain<V>>,
}

// SAFETY: it owns its chain, whose addresses point into that chain or into its value.
unsafe impl<V: Send> Send for Described<V> {}
// SAFETY: a shared reference reaches only the value.
unsafe impl<V: Sync> Sync for Described<V> {}

/// The header of a described value; any other is the length of a packed one.
const IS_DESCRIBED: u64 = u64::MAX;

struct Chain<V> {
    value: V,
    header: u64,
    packed: Vec<u8>,
    /// What the value said when the call started.
    described: Option<(View, Memory)>,
    route: Option<(Arc<Context>, Transfer)>,
    has_data: bool,
}

impl<V: Value> Chain<V> {
    /// Has the value describe itself or, failing that at a sender, pack itself.
    fn prepare(&mut self, is_sender: bool) -> Result<(), String> {
        let Self { value, header, packed, described, .. } = self;
        packed.clear();
        (*header, *described) = (IS_DESCRIBED, None);
        let laid = if is_sender {
            value.describe().map(|laid| (laid.view(), laid.readable()))
        } else {
            value.describe_mut().map(|mut laid| (laid.view_to_write(), laid.writable()))
        };
        if let Some((view, memory)) = laid {
            *described = Some((view.map_err(|cause| format!("the value {cause}"))?, memory));
        } else if is_sender {
            value.pack(packed).map_err(|cause| format!("cannot pack the value: {cause}"))?;
            *header = packed.len() as u64;
        }
        Ok(())
    }
}

impl<V: Value> Described<V> {
    /// Wraps `value`, or a `&mut` to it.
    pub fn new(value: V) -> Self {
        let (header, packed, described, route, has_data) = Default::default();
        let chain = Chain { value, header, packed, described, route, has_data };
        Self { chain: Box::leak(Box::new(chain)).into() }
    }

    /// The value.
    pub fn into_inner(self) -> V {
        let chain = std::mem::ManuallyDrop::new(self).chain;
        // SAFETY: `new` leaked this box, and the destructor will not run.
        unsafe { Box::from_raw(chain.as_ptr()) }.value
    }
}

impl<V> Drop for Described<V> {
    fn drop(&mut self) {
        // SAFETY: `new` leaked this box.
        drop(unsafe { Box::from_raw(self.chain.as_ptr()) });
    }
}

impl<V> Deref for Described<V> {
    type Target = V;

    fn deref(&self) -> &V {
        // SAFETY: a call in flight has the wrapper itself, so none is using the chain.
        unsafe { &self.chain.as_ref().value }
    }
}

impl<V> DerefMut for Described<V> {
    fn deref_mut(&mut self) -> &mut V {
        // SAFETY: as for `deref`.
        unsafe { &mut self.chain.as_mut().value }
    }
}

impl<V: fmt::Debug> fmt::Debug for Described<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Described").field(&**self).finish()
    }
}

impl<V: Value> Payload for Described<V> {}
impl<V: Value> PayloadMut for Described<V> {}
impl<V: Borrowed> Borrowed for Described<V> {}
impl<V: Borrowed> crate::buffers::kinds::sealed::Borrowed for Described<V> {}

fn memory_at<T>(start: *mut T) -> Memory {
    Memory { base: start.cast(), ..Memory::default() }
}

impl<V: Value, const MAY_RECEIVE: bool> sealed::Payload<MAY_RECEIVE> for Described<V> {
    fn describe(
        &mut self,
        context: &Arc<Context>,
        transfer: Transfer,
    ) -> Result<Description, Invalid> {
        // SAFETY: as for `deref`.
        let chain = unsafe { self.chain.as_mut() };
        (chain.route, chain.has_data) = (Some((context.clone(), transfer)), false);
        // Unwinding would skip the call on this rank alone, and its next would meet the peers' last.
        catching(|| chain.prepare(transfer.is_sender))
            .map_err(|it| format!("the value panicked: {it}"))??;
        Ok(Description { stage: 1, ..transfer.description(View::of_bytes(size_of::<u64>())) })
    }

    fn locate(&mut self) -> Operands {
        // SAFETY: the projection stays within the chain.
        let header = memory_at(unsafe { &raw mut (*self.chain.as_ptr()).header });
        operands(self.chain, header)
    }
}

fn operands<V: Value>(chain: NonNull<Chain<V>>, memory: Memory) -> Operands {
    let sequel = Some(Sequel { next: next::<V>, state: chain.as_ptr().cast() });
    Operands { output: memory, sequel, ..Operands::default() }
}

/// After the header, the stage for the data. After that, unpacks.
///
/// # Safety
/// `state` is the chain of a call in flight, whose last stage has finished.
unsafe fn next<V: Value>(state: *mut ()) -> Result<Option<Stage>, Cause> {
    let chain = state.cast::<Chain<V>>();
    // SAFETY: the caller's promise. The value is left out, since addresses point into it.
    let (header, packed, described, route, has_data) = unsafe {
        let c = chain;
        ((*c).header, &mut (*c).packed, &mut (*c).described, &(*c).route, &mut (*c).has_data)
    };
    let (context, transfer) = route.as_ref().expect("the call was described");
    if std::mem::replace(has_data, true) {
        if !transfer.is_sender && header != IS_DESCRIBED {
            // SAFETY: those addresses are used no more.
            let unpacked = unsafe { &mut (*chain).value }.unpack(packed);
            unpacked.map_err(|cause| Cause::Unpack(cause.to_string()))?;
        }
        return Ok(None);
    }
    let (view, memory) = if header == IS_DESCRIBED {
        let undescribed =
            || Cause::Disagreement(Disagreement::undescribed(transfer.ranks(context)));
        described.take().ok_or_else(undescribed)?
    } else {
        let bytes = header as usize;
        packed.try_reserve_exact(bytes - packed.len()).map_err(|_| Cause::OutOfMemory(bytes))?;
        packed.resize(bytes, 0);
        (View::of_bytes(bytes), memory_at(packed.as_mut_ptr()))
    };
    let description = Description { stage: 2, ..transfer.description(view) };
    let program = context.program(&description)?.clone();
    Ok(Some((description, program, operands(NonNull::new(chain).expect("it is a box"), memory))))
}
