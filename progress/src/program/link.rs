//! Linking: the ops of several programs, and users' steps, as those of one.
//!
//! Each op is a chain of its own, since edges from other calls may come in anywhere. Ops are numbered in
//! the order in which they were written, so every edge runs to a higher number.

use rondel_schedule::Wait;

use super::bind::{Action, Bound, Merge, NO_OP, Op};
use super::folds::{Fold, Neighbor, Term};
use super::ports::Ports;
use super::window::{NO_WINDOW, Window};
use crate::header::Header;

/// Collects the ops and edges of a composition.
#[derive(Default)]
pub struct Linker {
    ops: Vec<Op>,
    predecessors: Vec<Vec<Neighbor>>,
    folds: Vec<Fold>,
    windows: Vec<Window>,
    /// How many numbers of shared writes are taken.
    writes: u32,
}

fn neighbor(op: u32, wait: Wait, window: u32) -> Neighbor {
    Neighbor { op, chain: op, wait, wakes_above: 0, window }
}

impl Linker {
    pub fn ops(&self) -> &[Op] {
        &self.ops
    }

    pub fn predecessors(&self, op: u32) -> &[Neighbor] {
        &self.predecessors[op as usize]
    }

    /// Adds the `ops` and `folds` of the call with the number `part`, whose ports now count from
    /// `first_port`. `number` gives each message its ordinal in the composition. Gives `ops` in their new order.
    pub fn add_call<'a>(
        &mut self,
        (ops, folds): (&'a [Op], &[Fold]),
        part: u32,
        first_port: u32,
        mut number: impl FnMut(&Op) -> u32,
    ) -> Vec<&'a Op> {
        let (first, first_fold) = (self.ops.len() as u32, self.folds.len() as u32);
        let mut written = Vec::from_iter(ops);
        written.sort_by_key(|op| op.step);
        let mut indices = vec![NO_OP; ops.len()];
        written.iter().zip(first..).for_each(|(op, index)| indices[op.index as usize] = index);
        let moved = |op: u32| indices.get(op as usize).copied().unwrap_or(NO_OP);
        for op in &written {
            let ordinal = if op.is_message() { number(op) } else { 0 };
            let edges = op.predecessors.iter();
            self.predecessors
                .push(edges.map(|it| neighbor(moved(it.op), it.wait, NO_WINDOW)).collect());
            self.ops.push(Op {
                index: moved(op.index),
                ports: op.ports.map(|port| first_port + port),
                size_port: first_port + op.size_port,
                ordinal,
                route: Header::route_of_pieces(false, op.source, ordinal),
                // The fingerprint of a composition has no size of its own.
                sizes_itself: true,
                may_fall_short: false,
                fused_with: moved(op.fused_with),
                merge: match op.merge {
                    Merge::None => Merge::None,
                    Merge::Write(step) => Merge::Write(self.writes + step),
                    Merge::Feeds(fold) => Merge::Feeds(moved(fold)),
                    Merge::Fold(fold) => Merge::Fold(first_fold + fold),
                },
                part,
                ..(*op).clone()
            });
        }
        self.writes += written.last().map_or(0, |op| op.step + 1);
        self.folds.extend(folds.iter().map(|fold| {
            let terms = fold.terms.iter().map(|term| Term {
                port: first_port + term.port,
                recv: moved(term.recv),
                result: term.result.map(|port| first_port + port),
                ..*term
            });
            Fold { terms: terms.collect(), others: Box::default(), kernel: fold.kernel }
        }));
        written
    }

    /// Adds an op that moves no message and is as long as `port`: a slice of a step, or a copy of nothing.
    pub fn add_local(&mut self, action: Action, part: u32, port: u32) -> u32 {
        let index = self.ops.len() as u32;
        self.predecessors.push(Vec::new());
        self.ops.push(Op {
            index,
            chain: index,
            action,
            next: None,
            joins: Box::default(),
            predecessors: Box::default(),
            ports: [port; 3],
            size_port: port,
            kernel: None,
            peer: 0,
            peer_in_group: 0,
            source: 0,
            ordinal: 0,
            route: 0,
            sizes_itself: true,
            may_fall_short: false,
            fused_with: NO_OP,
            is_left_operand: false,
            next_recv: NO_OP,
            merge: Merge::None,
            saved_copies: 0,
            next_root: NO_OP,
            step: index,
            round: 0,
            part,
        });
        index
    }

    /// Has `later` follow `earlier` through `window`, or else wait for all of it.
    pub fn add_edge(&mut self, earlier: u32, later: u32, window: Option<Window>) {
        let source = &self.ops[earlier as usize];
        // Such a recv tells only its reduce that it has finished, and that one writes its bytes last.
        assert!(source.fused_with == NO_OP && !matches!(source.merge, Merge::Feeds(_)));
        let edge = match window {
            None => neighbor(earlier, Wait::Whole, NO_WINDOW),
            Some(_) => neighbor(earlier, Wait::Stream, self.windows.len() as u32),
        };
        self.windows.extend(window);
        self.predecessors[later as usize].push(edge);
        // What is sent as it is made is in this core's cache, where its receiver reads it slowly.
        self.ops[later as usize].saved_copies = 0;
    }

    /// `ports` has only those that every program has.
    pub(super) fn finish(self, ports: Ports) -> (Bound, Vec<Window>) {
        let Self { mut ops, predecessors, mut folds, windows, .. } = self;
        let mut joins = vec![Vec::new(); ops.len()];
        let mut counters = Vec::with_capacity(ops.len());
        for (op, edges) in ops.iter().zip(&predecessors) {
            for edge in edges {
                joins[edge.op as usize].push(neighbor(op.index, edge.wait, edge.window));
            }
            counters.push(op.index as i32 - edges.len() as i32);
            if let Merge::Fold(fold) = op.merge {
                let is_other = |it: &&Neighbor| ops[it.op as usize].merge != Merge::Feeds(op.index);
                folds[fold as usize].others = edges.iter().filter(is_other).copied().collect();
            }
        }
        for ((op, edges), joins) in ops.iter_mut().zip(predecessors).zip(joins) {
            (op.chain, op.step, op.next) = (op.index, op.index, None);
            (op.predecessors, op.joins) = (edges.into(), joins.into());
            (op.next_recv, op.next_root) = (NO_OP, NO_OP);
        }
        let written = Vec::from_iter(0..ops.len() as u32);
        (Bound::new(ops, &written, counters, folds.into(), ports), windows)
    }
}
