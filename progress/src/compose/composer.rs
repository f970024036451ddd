//! Collects the parts of a composition, and binds each call.

use std::alloc::Layout;
use std::sync::Arc;

use rondel_schedule::outline::Meets;
use rondel_schedule::{Basic, Collective, Placement, SharedSize};

use super::buffers::{Buffers, Temporary, Touch};
use super::graph::Graph;
use super::part::{Body, Call, Part, Step};
use crate::context::Context;
use crate::description::{Description, Pair};
use crate::error::Cause;
use crate::fingerprint::{Fingerprint, Subject};
use crate::program::Port;
use crate::run::{CallPart, Operands, Places, Pool};

/// Keeps a gatherv or scatterv to one program. Through the nodes' leaders it would be two.
const UNRELAYED: &str = "gatherv=linear,scatterv=linear";

/// A composition that is being written.
pub struct Composer {
    context: Arc<Context>,
    buffers: Buffers,
    parts: Vec<Part>,
}

// SAFETY: it only keeps addresses, and whoever starts a composition lets any thread use them.
unsafe impl Send for Composer {}

impl Composer {
    /// One with no buffers and no parts.
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, buffers: Buffers::default(), parts: Vec::new() }
    }

    /// Adds a buffer that overlaps no other, and the type of its elements if that is basic.
    pub fn add_buffer(&mut self, start: *const u8, bytes: usize, basic: Option<Basic>) {
        self.buffers.add(start, bytes, basic);
    }

    /// The same for a temporary, whose elements accept any bytes. A run may use other memory in its place.
    pub fn add_temporary(&mut self, start: *const u8, bytes: usize, element: Layout) {
        self.buffers.add_temporary(start, Temporary { bytes, element });
    }

    /// Adds a call on elements of the type `element`, which lie in its buffers and on no device.
    pub fn add_call(
        &mut self,
        text: String,
        element: String,
        description: &Description,
        operands: Operands,
    ) -> Result<(), Cause> {
        let call = self.bind(element, description, operands)?;
        self.parts.push(Part { text, body: Body::Call(call) });
        Ok(())
    }

    /// Adds a step, unless its operands cannot be slices that exist at once.
    pub fn add_step(&mut self, text: String, step: Step) -> Result<(), Cause> {
        step.flaw().map_or(Ok(()), |why| Err(Cause::Invalid(why)))?;
        self.parts.push(Part { text, body: Body::Step(step) });
        Ok(())
    }

    /// Links the parts so far.
    pub fn link(&self) -> Result<Graph, Cause> {
        let barrier = Description::empty(Collective::Barrier);
        let closing = self.bind(String::new(), &barrier, Operands::default())?;
        Graph::new(&self.parts, &self.buffers, closing)
    }

    fn bind(
        &self,
        element: String,
        description: &Description,
        operands: Operands,
    ) -> Result<Box<Call>, Cause> {
        let may_relay =
            matches!(description.collective, Collective::Gatherv | Collective::Scatterv);
        let program = match may_relay && self.context.relays(description) {
            true => {
                self.context.forcing(UNRELAYED).expect("they exist").program(description)?.clone()
            }
            false => self.context.program(description)?.clone(),
        };
        let (ports, mut places) = (program.ports(), Places::default());
        places.adopt(ports);
        places.set_memory([operands.input, operands.output]);
        places.resolve(ports, description).map_err(|cause| *cause)?;
        if ports.checks().iter().any(|it| places.bytes(it.ports[0]) != places.bytes(it.ports[1])) {
            return Err(*Cause::misfit("the regions of a step differ in size"));
        }

        let mut touches = vec![Vec::new(); ports.all().len()];
        let (mut rows, mut no_scratch) = (Vec::new(), Pool::default());
        let mut used =
            Vec::from_iter(program.ops().iter().flat_map(|op| program.ports_of(op).concat()));
        used.sort_unstable();
        used.dedup();
        for port in used {
            if !matches!(
                ports.all()[port as usize],
                Port::Scratch { .. } | Port::ScratchBlocks { .. }
            ) {
                let all = 0..places.bytes(port);
                places.rows(port, all, &mut rows, &mut no_scratch).map_err(|cause| *cause)?;
                touches[port as usize] = self.buffers.touches(&rows, false)?;
            }
        }

        let sides = touches.iter().zip(ports.all().iter().map(Port::side));
        if description.placement == Placement::Apart && sides_overlap(sides) {
            let why = "its input and its output overlap; to work in place, pass one span";
            return Err(Cause::Invalid(why.to_owned()));
        }

        let terms = terms(program.fingerprint(description), element, description);
        let meets = match description.pair {
            None => Meets::All,
            Some(Pair { peer, tag, is_sender: true }) => Meets::Receiver { peer, tag },
            Some(Pair { peer, tag, is_sender: false }) => Meets::Sender { peer, tag },
        };
        let Description { collective, element_bytes, basic, .. } = *description;
        Ok(Box::new(Call {
            terms,
            part: CallPart { operator: operands.operator, element_bytes, basic },
            is_barrier: collective == Collective::Barrier,
            program,
            places,
            touches,
            meets,
        }))
    }
}

/// Whether a byte is used through both the input (0) and the output (1).
fn sides_overlap<'a>(ports: impl Iterator<Item = (&'a Vec<Touch>, usize)>) -> bool {
    let sided = ports.flat_map(|(touches, side)| touches.iter().map(move |touch| (touch, side)));
    let (mut all, mut ends) = (Vec::from_iter(sided), [(0, 0); 2]);
    all.sort_unstable_by_key(|(touch, _)| (touch.buffer, touch.bytes.start));
    all.into_iter().any(|(Touch { buffer, bytes, .. }, side)| {
        ends[side] = ends[side].max((*buffer, bytes.end));
        ends[1 - side] > (*buffer, bytes.start)
    })
}

/// What the ranks of a call must agree on.
fn terms(print: Fingerprint, element: String, description: &Description) -> Vec<(String, String)> {
    let (collective, is_collective) = (description.collective, description.pair.is_none());
    let (has_data, shared) = (collective != Collective::Barrier, collective.shared_size());
    let terms = [
        (is_collective, print.show(Subject::Collective)),
        (has_data, ("element type", element)),
        (is_collective && collective.has_root(), print.show(Subject::Root)),
        (collective.reduces(), print.show(Subject::Operator)),
        (has_data && shared != SharedSize::Nothing, print.show(Subject::Size)),
        (shared == SharedSize::Counts, print.show(Subject::Counts)),
        (is_collective, print.show(Subject::Algorithm)),
    ];
    terms.into_iter().filter(|it| it.0).map(|(_, (name, value))| (name.to_owned(), value)).collect()
}
