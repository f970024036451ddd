//! A composition that can be started.

use std::ptr::NonNull;
use std::sync::Arc;

use rondel_schedule::Collective;

use crate::description::Description;
use crate::program::Program;
use crate::run::{Operands, Operator, Parts, Places};

/// Unlike a program alone, it has addresses: those of its buffers and its operators.
pub struct Linked {
    program: Arc<Program>,
    description: Description,
    places: Places,
    /// They stay where they are while this moves.
    parts: Arc<Parts>,
}

// SAFETY: it only keeps addresses, and whoever starts it lets any thread use them.
unsafe impl Send for Linked {}

impl Linked {
    /// Its buffers have so many `bytes` in all.
    #[expect(clippy::arc_with_non_send_sync, reason = "it is never cloned")]
    pub(super) fn new(program: Program, places: Places, parts: Parts, bytes: usize) -> Self {
        let description =
            Description { output_bytes: bytes, ..Description::empty(Collective::Barrier) };
        Self { program: Arc::new(program), description, places, parts: Arc::new(parts) }
    }

    pub(crate) fn program(&self) -> &Arc<Program> {
        &self.program
    }

    pub(crate) fn description(&self) -> &Description {
        &self.description
    }

    pub(crate) fn places(&self) -> &Places {
        &self.places
    }

    pub(crate) fn operands(&self) -> Operands {
        Operands { operator: Operator::OfParts(NonNull::from(&*self.parts)), ..Operands::default() }
    }
}
