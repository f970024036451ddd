//! What a thread's recent calls came to, so that one with the same arguments is not checked and
//! described again. Only its addresses may differ.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use rondel_progress::{Description, Memory, Operands};
use rondel_schedule::Collective;

use super::arguments::{Arguments, Blocks};
use super::overlap::{Distance, Suspects};
use crate::communicators::{Communicator, Twin};
use crate::host::{Handle, Host};

/// Counts the times that a handle has changed its meaning.
static EPOCH: AtomicUsize = AtomicUsize::new(0);

/// Called before the handle of a type or a communicator can mean something else.
pub fn forget_recent_calls() {
    EPOCH.fetch_add(1, Relaxed);
}

/// All of a call's arguments that its description depends on.
#[derive(Clone, Copy)]
pub struct Signature([usize; 8]);

impl Signature {
    /// Calls with arrays of counts have none.
    #[inline(always)]
    pub fn of(
        host: &Host,
        collective: Collective,
        comm: Handle,
        arguments: &Arguments,
    ) -> Option<Self> {
        let Arguments { input, output, root, operator: (operator, _) } = *arguments;
        let (Blocks::Equal(sent, sent_type), Blocks::Equal(got, got_type)) =
            (input.blocks, output.blocks)
        else {
            return None;
        };
        let (from, to) = (input.base.addr(), output.base.addr());
        let marks = [from == to, from == 0, to == 0, from == host.in_place, to == host.in_place];
        let marks = marks.into_iter().fold(0, |all, mark| 2 * all + usize::from(mark));
        let kind = collective as usize | marks << 8 | (root as u32 as usize) << 32;
        let [comm, sent_type, got_type, operator] =
            [host.id(comm), host.id(sent_type), host.id(got_type), host.id(operator)];
        let epoch = EPOCH.load(Relaxed);
        Some(Self([kind, comm, got as usize, got_type, sent as usize, sent_type, operator, epoch]))
    }

    #[inline(always)]
    fn is(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).fold(0, |differing, (a, b)| differing | (a ^ b)) == 0
    }

    #[inline(always)]
    fn place(&self) -> usize {
        let [kind, comm, count, ..] = self.0;
        let mixed = (kind ^ comm ^ count << 16).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed >> (usize::BITS - PLACES.ilog2())
    }
}

/// A call that has been checked and described.
pub struct Prepared {
    pub description: Description,
    pub operands: Operands,
    /// Where its buffers may overlap, so that the call must not be repeated unexamined.
    pub suspects: Suspects,
    /// The number of `host` among the algorithms, if the call goes there.
    pub host_algorithm: Option<u32>,
}

pub struct Recent {
    signature: Signature,
    place: usize,
    /// For the input and the output, whether it is the argument that MPI receives into.
    is_received_into: [bool; 2],
    /// `None` for the world.
    pub communicator: Option<Weak<Communicator>>,
    pub prepared: Prepared,
}

const PLACES: usize = 32;

thread_local! {
    /// A call takes its entry out, so an error handler that calls again finds none.
    static RECENT: [Cell<Option<Box<Recent>>>; PLACES] = const { [const { Cell::new(None) }; PLACES] };
}

/// Swaps an entry. A thread that is ending has none.
#[inline(always)]
fn replace(place: usize, recent: Option<Box<Recent>>) -> Option<Box<Recent>> {
    RECENT.try_with(|places| places[place % PLACES].replace(recent)).ok()?
}

impl Recent {
    /// Keeps a call whose operator needs nothing kept alive.
    pub fn remember(
        signature: &Signature,
        arguments: &Arguments,
        communicator: &Twin,
        prepared: Prepared,
    ) {
        let Operands { input, output, .. } = prepared.operands;
        let is_received_into = [input, output].map(|it| it.base == arguments.output.base.cast());
        let place = signature.place();
        let communicator =
            matches!(communicator, Twin::Owned(_)).then(|| Arc::downgrade(communicator));
        let recent =
            Self { signature: *signature, place, is_received_into, communicator, prepared };
        match replace(place, None) {
            Some(mut old) => {
                *old = recent;
                old.keep();
            }
            None => Box::new(recent).keep(),
        }
    }

    /// Takes out the recent call with this signature, if that holds for buffers this far apart.
    #[inline(always)]
    pub fn take(signature: &Signature, distance: Distance) -> Option<Box<Self>> {
        let recent = replace(signature.place(), None)?;
        if !recent.signature.is(signature) || recent.prepared.suspects.include(distance) {
            recent.keep();
            return None;
        }
        Some(recent)
    }

    /// Its operands, moved to these buffers.
    #[inline(always)]
    pub fn operands_on(&self, send: *mut c_void, recv: *mut c_void) -> Operands {
        let [input, output] = self
            .is_received_into
            .map(|it| Memory { base: if it { recv.cast() } else { send.cast() }, site: None });
        Operands { input, output, operator: self.prepared.operands.operator, sequel: None }
    }

    #[inline(always)]
    pub fn keep(self: Box<Self>) {
        replace(self.place, Some(self));
    }
}
