//! The ops of all parts of a composition, and the edges between them.
//!
//! An edge between two parts runs from the earlier to the later. So if no parts wait for each other in a
//! circle, and no call deadlocks by itself, then no ops do.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::ptr::null_mut;

use rondel_schedule::Wait;
use rondel_schedule::outline::{self, Does, Meets, Outline};
use rustc_hash::FxHashMap;

use super::buffers::{Buffers, Temporary, Touch};
use super::history::History;
use super::linked::Linked;
use super::part::{Body, Call, Operand, Part, Step};
use super::slices::slices;
use super::temporaries::Paging;
use crate::error::Cause;
use crate::group::Group;
use crate::program::{Action, Linker, Op, Program, Window};
use crate::run::{CallPart, Operator, Parts, Places, Slice, SliceOperand};

/// An op that would follow another through more windows than this waits for all of it.
const MOST_WINDOWS: usize = 8;

/// The ports that every program has: all of the input, all of the output, and nothing.
const NOTHING: u32 = 2;

/// What the graph knows of an op beside what the linker does.
struct Node {
    part: usize,
    touches: Vec<Touch>,
    has_successor: bool,
}

/// A composition whose ranks have yet to agree on it.
#[derive(Default)]
pub struct Graph {
    linker: Linker,
    nodes: Vec<Node>,
    places: Places,
    parts: Parts,
    outlined: Vec<outline::Part>,
    history: History,
    temporaries: BTreeMap<usize, Temporary>,
    paging: Paging,
    /// How many messages there are so far, by peer and by whether they are sent.
    messages: FxHashMap<(u32, bool), u32>,
    /// The op that follows the last barrier.
    fence: Option<u32>,
    /// A barrier, until it is added.
    closing: Option<Box<Call>>,
    /// The size of its buffers.
    bytes: usize,
}

impl Graph {
    pub(super) fn new(
        parts: &[Part],
        buffers: &Buffers,
        closing: Box<Call>,
    ) -> Result<Self, Cause> {
        let (temporaries, bytes) = (buffers.temporaries().clone(), buffers.bytes());
        let mut graph = Self { temporaries, closing: Some(closing), bytes, ..Self::default() };
        (0..=NOTHING).for_each(|_| _ = graph.places.add(null_mut(), 0));
        graph.paging = Paging::new(&graph.temporaries, parts, &mut graph.places);
        let of_joins = CallPart { operator: Operator::Builtin, element_bytes: 1, basic: None };
        graph.parts.calls.push(of_joins);
        graph.parts.texts.push(String::new());
        let ordinals = graph.number_pairs(parts);
        for ((index, Part { text, body }), slices) in parts.iter().enumerate().zip(slices(parts)) {
            match body {
                Body::Call(call) if call.is_barrier => {
                    graph.begin_part(text, Some(call));
                    graph.join_loose_ends();
                    graph.add_call(call, None)?;
                    graph.join_loose_ends();
                }
                Body::Call(call) => {
                    graph.begin_part(text, Some(call));
                    graph.add_call(call, ordinals.get(&index).copied())?;
                }
                Body::Step(step) => {
                    graph.begin_part(text, None);
                    slices.into_iter().try_for_each(|elements| graph.add_slice(step, elements))?;
                }
            }
        }
        Ok(graph)
    }

    /// The ordinal of each part that is a send or a recv. Both ends count those between them by tag first, so
    /// they may write them in any order. The collectives' messages come after.
    fn number_pairs(&mut self, parts: &[Part]) -> FxHashMap<usize, u32> {
        let pairs = parts.iter().enumerate().filter_map(|(index, part)| match &part.body {
            Body::Call(call) => match call.meets {
                Meets::Receiver { peer, tag } => Some((tag, index, (peer as u32, true))),
                Meets::Sender { peer, tag } => Some((tag, index, (peer as u32, false))),
                Meets::All | Meets::Nobody => None,
            },
            Body::Step(_) => None,
        });
        let number = |(_, index, lane)| (index, next_ordinal(&mut self.messages, lane));
        BTreeSet::from_iter(pairs).into_iter().map(number).collect()
    }

    fn begin_part(&mut self, text: &str, call: Option<&Call>) {
        let (meets, terms) =
            call.map_or((Meets::Nobody, Vec::new()), |it| (it.meets, it.terms.clone()));
        self.outlined.push(outline::Part {
            text: text.to_owned(),
            meets,
            terms,
            after: Vec::new(),
        });
    }

    fn add_call(&mut self, call: &Call, ordinal: Option<u32>) -> Result<(), Cause> {
        let (first_port, part) = (self.places.append(&call.places), self.parts.calls.len() as u32);
        self.parts.calls.push(call.part);
        self.parts.texts.extend(self.outlined.last().map(|it| it.text.clone()));
        for (touches, port) in call.touches.iter().zip(first_port..) {
            touches.iter().for_each(|touch| self.paging.place(&mut self.places, port, touch));
        }
        let messages = &mut self.messages;
        let number = |op: &Op| {
            let lane = (op.peer_in_group, op.action == Action::Send);
            ordinal.unwrap_or_else(|| next_ordinal(messages, lane))
        };
        let program = &call.program;
        for op in self.linker.add_call((program.ops(), program.folds()), part, first_port, number) {
            let ports = [false, true].into_iter().zip(program.ports_of(op));
            let touches = ports.flat_map(|(is_write, ports)| {
                let touches = ports.into_iter().flat_map(|port| &call.touches[port as usize]);
                touches.map(move |touch| Touch { is_write, ..touch.clone() })
            });
            let size = call.places.bytes(op.size_port);
            self.connect(touches.collect(), size.saturating_sub(call.part.element_bytes))?;
        }
        Ok(())
    }

    fn add_slice(&mut self, step: &Step, elements: Range<usize>) -> Result<(), Cause> {
        let (touches, stride) = (step.touches(elements.clone()), step.stride());
        let size = match step.is_elementwise {
            true => elements.len() * stride,
            false => touches.iter().map(|it| it.bytes.len()).sum(),
        };
        let place = |operand: &Operand| {
            let (share, element_bytes) = (step.share(operand, &elements), operand.element_bytes);
            let used = share.clone().unwrap_or(0..operand.elements.len());
            let start = operand.start.as_ptr().wrapping_add(used.start * element_bytes);
            let port = self.places.add(start, used.len() * element_bytes);
            let touch = step.touch(operand, &elements);
            touch.iter().for_each(|it| self.paging.place(&mut self.places, port, it));
            let touch = touch.filter(|it| self.temporaries.contains_key(&it.buffer));
            let blanks = touch.map_or(Vec::new(), |it| self.history.unwritten(&it));
            let whole = share.is_none().then_some(used.len());
            SliceOperand { port, element_bytes, whole, blanks }
        };
        let (name, work, operands) =
            (step.name, step.work.clone(), step.operands.iter().map(place).collect());
        let port = self.places.add(null_mut(), size);
        self.linker.add_local(Action::Compute, self.parts.slices.len() as u32, port);
        self.parts.slices.push(Slice {
            name,
            work,
            operands,
            stride: step.is_elementwise.then_some(stride),
        });
        self.connect(touches, size.saturating_sub(stride))
    }

    /// Adds an op that waits for all others, and that all later ones wait for.
    fn join_loose_ends(&mut self) {
        let since = self.fence.unwrap_or(0)..self.nodes.len() as u32;
        self.join(since.filter(|&op| !self.nodes[op as usize].has_successor).collect());
    }

    /// Adds an op that waits for `ops`, and that all later ones wait for.
    fn join(&mut self, ops: Vec<u32>) {
        let join = self.linker.add_local(Action::Copy, 0, NOTHING);
        self.add_node(Vec::new());
        ops.into_iter().for_each(|op| self.add_edge(op, join, None));
        self.fence = Some(join);
    }

    fn add_node(&mut self, touches: Vec<Touch>) {
        self.nodes.push(Node { part: self.outlined.len() - 1, touches, has_successor: false });
    }

    /// Gives the next op of the linker its node, and its edges from other parts.
    fn connect(&mut self, touches: Vec<Touch>, last_element: usize) -> Result<(), Cause> {
        let (op, part) = (self.nodes.len() as u32, self.outlined.len() - 1);
        // For each earlier op, the windows onto it, unless it is awaited whole.
        let mut edges = BTreeMap::<u32, Option<Vec<Window>>>::new();
        // An op reads a byte before it writes it.
        let mut numbered = Vec::from_iter(touches.iter().enumerate());
        numbered.sort_by_key(|(_, touch)| touch.is_write);
        for (number, touch) in numbered {
            let mut conflicts = Vec::new();
            let is_temporary = self.temporaries.contains_key(&touch.buffer);
            if is_temporary && !touch.is_write && !self.history.unwritten(touch).is_empty() {
                let (text, buffer) = (&self.outlined[part].text, touch.buffer);
                let why = format!(
                    "{text}: it reads elements of the temporary b{buffer} that no earlier part writes"
                );
                return Err(Cause::Invalid(why));
            }
            self.history.record((op, number), touch, &mut conflicts);
            self.paging.note(op, touch);
            for (earlier, number) in conflicts.into_iter().filter(|it| it.0 != op) {
                let node = &self.nodes[earlier as usize];
                if node.part != part {
                    let window = window_onto(&node.touches[number], touch, last_element);
                    let edge = edges.entry(earlier).or_insert(Some(Vec::new()));
                    *edge = edge.take().zip(window).and_then(|(mut windows, window)| {
                        windows.extend((!windows.contains(&window)).then_some(window));
                        (windows.len() <= MOST_WINDOWS).then_some(windows)
                    });
                }
            }
        }
        self.add_node(touches);
        let own = self.linker.predecessors(op);
        own.iter().for_each(|edge| self.nodes[edge.op as usize].has_successor = true);
        edges.extend(self.fence.filter(|_| own.is_empty()).map(|fence| (fence, None)));
        for (earlier, windows) in edges {
            match windows {
                None => self.add_edge(earlier, op, None),
                Some(all) => all.into_iter().for_each(|it| self.add_edge(earlier, op, Some(it))),
            }
        }
        Ok(())
    }

    fn add_edge(&mut self, earlier: u32, later: u32, window: Option<Window>) {
        self.linker.add_edge(earlier, later, window);
        self.nodes[earlier as usize].has_successor = true;
        let [from, to] = [earlier, later].map(|op| self.nodes[op as usize].part);
        let after = &mut self.outlined[to].after;
        if let (true, Err(place)) = (from != to, after.binary_search(&from)) {
            after.insert(place, from);
        }
    }

    /// Has no rank finish before the steps of all ranks have, so that each hears of a panic in any. It comes
    /// last, and all ranks do it or none.
    pub fn close(&mut self) {
        let Some(barrier) = self.closing.take() else { return };
        self.begin_part("the end of all ranks' steps", Some(&barrier));
        let steps = self.linker.ops().iter().filter(|op| op.action == Action::Compute);
        self.join(steps.map(|op| op.index).collect());
        self.add_call(&barrier, None).expect("it reads nothing");
    }

    /// Its parts, as this rank tells the others of them.
    pub fn parts(&self) -> &[outline::Part] {
        &self.outlined
    }

    /// All of it as data, as that of `rank`.
    pub fn outline(&self, rank: usize) -> Outline {
        let outlined = |(op, Node { part, touches, .. }): (&Op, &Node)| {
            let (peer, number) = (op.peer_in_group as usize, op.ordinal);
            let does = match op.action {
                Action::Send => Does::Send { peer, number },
                Action::Recv => Does::Recv { peer, number },
                Action::Reduce | Action::Fold => Does::Reduce,
                Action::Compute => Does::Step(self.parts.slices[op.part as usize].name.to_owned()),
                _ if op.size_port == NOTHING => Does::Join,
                _ => Does::Copy,
            };
            let [reads, writes] = [false, true].map(|is_write| {
                touches.iter().filter(|it| it.is_write == is_write).map(Touch::outlined).collect()
            });
            let [after, follows] = [Wait::Whole, Wait::Stream].map(|wait| {
                let edges = self.linker.predecessors(op.index).iter().filter(|it| it.wait == wait);
                Vec::from_iter(BTreeSet::from_iter(edges.map(|it| it.op as usize)))
            });
            outline::Op { part: *part, does, reads, writes, after, follows }
        };
        let ops = self.linker.ops().iter().zip(&self.nodes).map(outlined).collect();
        Outline { rank, parts: self.outlined.clone(), ops }
    }

    /// What the ranks of `group` start, under `name`.
    pub fn finish(self, name: &'static str, group: &Group) -> Linked {
        let parts = Parts { page_users: self.paging.into_users(), ..self.parts };
        Linked::new(Program::link(self.linker, name, group), self.places, parts, self.bytes)
    }
}

fn next_ordinal(messages: &mut FxHashMap<(u32, bool), u32>, lane: (u32, bool)) -> u32 {
    let count = messages.entry(lane).or_default();
    *count += 1;
    *count - 1
}

fn window_onto(earlier: &Touch, later: &Touch, last_element: usize) -> Option<Window> {
    let shared = earlier.bytes.start.max(later.bytes.start)..earlier.bytes.end.min(later.bytes.end);
    Some(Window { earlier: earlier.track?, later: later.track?, shared, last_element })
}
