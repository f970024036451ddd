//! The host's operators: rondel's kernels for the predefined ones, and the host itself for the rest.

mod extended;

use rondel_progress::kernels::{Builtin, Kernel, kernel};
use rondel_progress::pack::reduce_laid_out;
use rondel_progress::{Operator, OperatorKind};
use rondel_schedule::Basic;
use rustc_hash::FxHashMap;

use crate::errors::Invalid;
use crate::host::{Handle, Host, SUCCESS, pmpi};
use crate::threads::{Counted, Guarded, are_concurrent};
use crate::types::{Scalar, Type};

/// How a call reduces.
#[derive(Clone, Copy)]
pub struct Reduction {
    pub kind: OperatorKind,
    pub basic: Option<Basic>,
    pub element_bytes: usize,
    /// With none, it takes a [`HostOperator`].
    pub kernel: Option<Kernel>,
}

struct Predefined {
    id: usize,
    builtin: Builtin,
    /// Each with the size of its elements.
    by_basic: [Option<(Kernel, usize)>; Basic::ALL.len()],
}

/// A handle that a pending call will give to the host.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Held {
    Datatype(usize),
    Operator(usize),
}

const PLACES: usize = 32;

pub struct Operators {
    /// Each has a place of its own. The places that are left have the operator of another.
    predefined: [Predefined; PLACES],
    multiplier: usize,
    /// How many calls hold each, and how often the program has freed it meanwhile. The host hears
    /// of that when the last call has ended.
    held: Guarded<FxHashMap<Held, (usize, usize)>>,
}

#[inline(always)]
fn place_of(id: usize, multiplier: usize) -> usize {
    id.wrapping_mul(multiplier) >> (usize::BITS - PLACES.ilog2())
}

impl Operators {
    pub fn new(host: &Host) -> Self {
        use Builtin::*;
        #[rustfmt::skip]
        let all = [
            (host.sum, Sum), (host.prod, Product), (host.min, Min), (host.max, Max),
            (host.land, LogicalAnd), (host.lor, LogicalOr), (host.lxor, LogicalXor),
            (host.band, BitAnd), (host.bor, BitOr), (host.bxor, BitXor),
            (host.minloc, MinLoc), (host.maxloc, MaxLoc),
        ];
        let taken = |by| all.iter().fold(0u32, |taken, it| taken | 1 << place_of(it.0, by));
        let mut multiplier = 1usize;
        while taken(multiplier).count_ones() < all.len() as u32 {
            multiplier = multiplier.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
        let predefined = std::array::from_fn(|place| {
            let (id, builtin) =
                *all.iter().find(|it| place_of(it.0, multiplier) == place).unwrap_or(&all[0]);
            let by_basic = std::array::from_fn(|it| {
                Some((kernel(builtin, Basic::ALL[it])?, Basic::ALL[it].size()))
            });
            Predefined { id, builtin, by_basic }
        });
        Self { predefined, multiplier, held: Guarded::default() }
    }

    /// How to reduce `of` with `op`, or `None` if MPI defines no such thing. The host then
    /// raises the error, or applies an extension of its own.
    #[inline(always)]
    pub fn find(&self, host: &Host, op: Handle, of: &Type) -> Result<Option<Reduction>, Invalid> {
        if let found @ Some(_) = self.usual(host, op, of) {
            return Ok(found);
        }
        let id = host.id(op);
        let known = &self.predefined[place_of(id, self.multiplier)];
        let by_host =
            |kind| Reduction { kind, basic: None, element_bytes: of.size.max(1), kernel: None };
        if known.id != id {
            return users_kind(host, id).map(|kind| Some(by_host(kind)));
        }
        let kind = OperatorKind::Builtin(known.builtin);
        Ok(match of.scalar {
            None | Some(Scalar::Basic(_)) => None,
            Some(scalar) => match extended::kernel(known.builtin, scalar) {
                Some((kernel, element_bytes)) => {
                    Some(Reduction { kind, basic: None, element_bytes, kernel: Some(kernel) })
                }
                None => (of.is_predefined() && extended::is_for_the_host(known.builtin, scalar))
                    .then(|| by_host(kind)),
            },
        })
    }

    /// The same for a predefined operator on a basic type.
    #[inline(always)]
    pub fn usual(&self, host: &Host, op: Handle, of: &Type) -> Option<Reduction> {
        let (id, Some(Scalar::Basic(basic))) = (host.id(op), of.scalar) else { return None };
        let known =
            Some(&self.predefined[place_of(id, self.multiplier)]).filter(|it| it.id == id)?;
        let (kernel, element_bytes) = known.by_basic[basic as usize]?;
        let kind = OperatorKind::Builtin(known.builtin);
        Some(Reduction { kind, basic: Some(basic), element_bytes, kernel: Some(kernel) })
    }

    /// What runs a reduction that has no kernel. It holds both handles if the program could free
    /// them before the call ends.
    #[inline(always)]
    pub fn by_host(
        &'static self,
        host: &Host,
        (operator, datatype): (Handle, Handle),
        of: Counted<Type>,
        is_blocking: bool,
    ) -> HostOperator {
        let holder = (are_concurrent() || !is_blocking).then_some(self);
        let made =
            HostOperator { operator: host.id(operator), datatype: host.id(datatype), of, holder };
        if holder.is_some() {
            self.with(|held| made.handles().map(|it| held.entry(it).or_default().0 += 1));
        }
        made
    }

    #[inline(always)]
    fn with<R>(&self, visit: impl FnOnce(&mut FxHashMap<Held, (usize, usize)>) -> R) -> R {
        // SAFETY: no visitor calls the host.
        unsafe { self.held.with(visit) }
    }

    /// Takes over one of the program's references to `handle`, if a call holds it.
    #[inline(always)]
    pub fn defer_free(&self, handle: Held) -> bool {
        self.with(|held| held.get_mut(&handle).map(|(_, frees)| *frees += 1).is_some())
    }

    fn let_go(&self, handle: Held) {
        let last = self.with(|held| {
            let (calls, _) = held.get_mut(&handle)?;
            *calls -= 1;
            if *calls == 0 { held.remove(&handle) } else { None }
        });
        for _ in 0..last.map_or(0, |(_, frees)| frees) {
            // SAFETY: the program has given up this reference.
            unsafe {
                match handle {
                    Held::Datatype(mut id) => pmpi!(Type_free(&raw mut id)),
                    Held::Operator(mut id) => pmpi!(Op_free(&raw mut id)),
                }
            };
        }
    }
}

#[inline(never)]
fn users_kind(host: &Host, id: usize) -> Result<OperatorKind, Invalid> {
    if [host.op_null, host.replace, host.no_op, 0].contains(&id) {
        return Err(Invalid::new(host.err_op, "the operator is null, or only for one-sided calls"));
    }
    let mut commutes = 0;
    // SAFETY: MPI's rules.
    unsafe { pmpi!(Op_commutative(id, &raw mut commutes)) };
    Ok(if commutes != 0 { OperatorKind::Commutative } else { OperatorKind::Ordered })
}

/// An operator that runs through `MPI_Reduce_local`, which knows how to call it in any language. It
/// is dropped on a thread of the program.
pub struct HostOperator {
    operator: usize,
    datatype: usize,
    of: Counted<Type>,
    holder: Option<&'static Operators>,
}

impl HostOperator {
    /// It points to `self`, which must stay where it is until the call has ended.
    pub fn operator(&self) -> Operator {
        Operator::Closure(Self::apply, std::ptr::from_ref(self).cast())
    }

    fn handles(&self) -> [Held; 2] {
        [Held::Operator(self.operator), Held::Datatype(self.datatype)]
    }

    /// # Safety
    /// `this` is a `HostOperator`, and the rest is as for a kernel on its datatype.
    unsafe fn apply(this: *const (), to: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
        // SAFETY: the caller's promise, and the host is given whole elements in their layout.
        unsafe {
            let Self { operator, datatype, of, .. } = &*this.cast::<Self>();
            let mut reduce = |left, right, elements| {
                let code = pmpi!(Reduce_local(left, right, elements, *datatype, *operator));
                // The engine turns this into the call's error.
                assert!(code == SUCCESS, "MPI_Reduce_local returned {code}");
            };
            let is_aligned = (to.addr() | left.addr()) & (of.datatype.alignment() - 1) == 0;
            if !of.is_plain || !is_aligned || left == to || bytes == 0 {
                return reduce_laid_out(&of.datatype, to, left, right, bytes, &mut reduce);
            } else if right != to {
                to.copy_from_nonoverlapping(right, bytes);
            }
            reduce(left, to, bytes / of.size);
        }
    }
}

impl Drop for HostOperator {
    fn drop(&mut self) {
        self.holder.inspect(|holder| self.handles().into_iter().for_each(|it| holder.let_go(it)));
    }
}
