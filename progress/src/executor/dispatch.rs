//! Taking a frame from the transport to the call that it is for, whatever state that is in.

use rondel_transport::{Arrival, Frame, Transport};

use super::Executor;
use super::call::Phase;
use super::parting::PARTING_STREAM;
use super::shelf::Held;
use super::wire::{Envelope, Kind, Message, Payload};

impl<T: Transport> Executor<T> {
    #[inline(always)]
    pub(super) fn receive(&mut self) -> bool {
        match self.workshop.links.transport.receive() {
            None => return false,
            Some(Arrival::Movement) => {}
            Some(Arrival::Heading(frame)) => self.prepare_landing(&frame),
            Some(Arrival::Departure(peer)) => self.note_departure(peer),
            // SAFETY: the payload can be read until the frame is released, which is done last.
            Some(Arrival::Frame(frame)) => unsafe {
                let payload = Payload::new(frame.payload, frame.len);
                self.dispatch(&Message {
                    peer: frame.peer,
                    envelope: Envelope(frame.header),
                    payload,
                });
                self.workshop.links.transport.release(frame.peer);
            },
        }
        true
    }

    #[inline(never)]
    fn prepare_landing(&mut self, frame: &Frame) {
        let message =
            Message { peer: frame.peer, envelope: Envelope(frame.header), payload: Payload::EMPTY };
        if let Some(slot) = self.calls.find(message.envelope.key()) {
            self.workshop.land(&mut self.calls[slot], &message, frame.len);
        }
    }

    #[inline(always)]
    pub(super) fn dispatch(&mut self, message: &Message<'_>) {
        let Some(slot) = self.calls.find(message.envelope.key()) else {
            return self.dispatch_other(*message, None);
        };
        let call = &mut self.calls[slot];
        let phase = call.phase;
        if phase != Phase::Running || self.workshop.deliver_briefly_timed(call, message).is_none() {
            self.dispatch_other(*message, Some((slot, phase)));
        } else if call.unfinished == 0 {
            self.complete(slot);
        }
    }

    #[inline(never)]
    fn dispatch_other(&mut self, message: Message<'_>, call: Option<(u32, Phase)>) {
        let (Message { peer, envelope, .. }, message) = (message, &message);
        self.news += 1;
        match (envelope.kind(), call) {
            (Kind::Piece | Kind::Offer | Kind::Reference, Some((slot, Phase::Running))) => {
                let call = &mut self.calls[slot];
                if call.sequel.is_some()
                    && envelope.fingerprint().stage() > call.head.fingerprint().stage()
                {
                    return self.shelve_early(message);
                }
                let result = self.workshop.timed(
                    call,
                    |call| call.recv_of(message),
                    |workshop, call| workshop.deliver(call, message, &mut self.notices),
                );
                self.settle(slot, result);
            }
            (Kind::Credit, _) => {
                self.workshop.links.peers[peer].credit += envelope.ordinal() as usize
            }
            (Kind::Grant | Kind::Taken, Some((slot, Phase::Running))) => {
                self.workshop.timed(
                    &mut self.calls[slot],
                    |_| Some(envelope.ordinal() as usize),
                    |workshop, call| workshop.take_answer(call, message),
                );
                self.settle(slot, Ok(()));
            }
            (Kind::Abort, Some((slot, Phase::Running))) => self.settle(slot, Err(message.fault())),
            (Kind::Inquiry, _) if envelope.key().stream == PARTING_STREAM => {
                self.parting.hear(message)
            }
            (Kind::Inquiry, call) => self.take_inquiry(message, call),
            (Kind::Grant | Kind::Taken, _) => {}
            (_, Some(_)) => self.workshop.links.let_go(message),
            (_, None) if self.streams.has_made(envelope.key()) => self.take_stale(message),
            (_, None) => self.shelve_early(message),
        }
    }

    fn shelve_early(&mut self, message: &Message<'_>) {
        let held = Held::copy_of(message, &mut self.workshop.pool).unwrap_or_else(|_| {
            self.workshop.links.let_go(message);
            Held::lost(message)
        });
        self.workshop.shelf.push_back(self.early.entry(message.envelope.key()).or_default(), held);
    }
}
