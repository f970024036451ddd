//! Vectors for a few ranks, which do not know who sends to them.
//!
//! Each vector is announced by a note. In round k a rank passes on the notes whose remaining way has bit k
//! set, to the rank 2^k ahead, as in Bruck's alltoall. A short vector rides in its note. The long ones then
//! go straight to their destinations in one last stage.
//!
//! ```text
//! 8 ranks    the note from rank 1 to rank 6 has 5 = 101b to go
//! round 0    1 → 2
//! round 1    it stays
//! round 2    2 → 6
//! ```
//!
//! Cost: ⌈log p⌉ rounds of one or two messages, and a message for each long vector.

use bytemuck::{Pod, Zeroable};

use super::chain::{Stages, Step, stage_of};
use super::dense::{Dense, Route};
use super::element::Element;
use super::parts::{Arriving, Span, layout, origin, reserve};
use crate::context::Context;
use crate::description::{Compound, Description};
use crate::error::Cause;

/// The most bytes that ride in a note, and so may be copied in every round.
const MOST_INLINE: usize = 128;

/// How a note begins.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    source: u32,
    destination: u32,
    len: u64,
}

struct Note<'a> {
    head: Head,
    len: usize,
    inline: Option<&'a [u8]>,
    whole: &'a [u8],
}

fn notes<'a, T>(element: &Element, mut bytes: &'a [u8]) -> impl Iterator<Item = Note<'a>> {
    std::iter::from_fn(move || {
        let head: Head = bytemuck::pod_read_unaligned(bytes.get(..size_of::<Head>())?);
        let len = usize::try_from(head.len).unwrap_or(usize::MAX);
        let inline = element.bytes_within::<T>(len, MOST_INLINE);
        let whole = bytes.split_off(..size_of::<Head>() + inline.unwrap_or(0))?;
        Some(Note { head, len, inline: inline.map(|_| &whole[size_of::<Head>()..]), whole })
    })
}

fn append(to: &mut Vec<u8>, bytes: &[u8]) -> Result<(), Cause> {
    reserve(to, bytes.len()).map(|()| to.extend_from_slice(bytes))
}

enum Phase {
    New,
    Round(u8, Dense<u8>),
    Data,
}

/// The stages of a sparse exchange of vectors of `T`.
pub struct Sparse<T> {
    element: Element,
    phase: Phase,
    /// With their destinations. Once the notes are written, only the long ones.
    sent: Vec<(usize, Span<T>)>,
    /// The notes that stay here in this round, and those that leave.
    staying: Vec<u8>,
    leaving: Vec<u8>,
    /// With their sources.
    received: Vec<(usize, Arriving<T>)>,
}

impl<T: Copy> Sparse<T> {
    /// The vectors that are `sent` to this rank itself are left to the caller, who can move them.
    ///
    /// # Safety
    /// As for [`Dense::new`].
    pub unsafe fn new(element: Element, sent: Vec<(usize, Span<T>)>) -> Self {
        let (staying, leaving, received) = Default::default();
        Self { element, phase: Phase::New, sent, staying, leaving, received }
    }

    /// What has come, once the call has succeeded: by source, and then in the order that it was given in.
    pub fn take_received(&mut self) -> impl ExactSizeIterator<Item = (usize, Vec<T>)> + use<T> {
        std::mem::take(&mut self.received).into_iter().map(|it| (it.0, it.1.into_vector()))
    }

    fn write_notes(&mut self, rank: usize, ranks: usize) -> Result<(), Cause> {
        let Self { element, sent, staying, .. } = self;
        if let Some((stray, _)) = sent.iter().find(|it| it.0 >= ranks) {
            return Err(Cause::Invalid(format!("there is no rank {stray} among {ranks}")));
        }
        sent.retain(|&(destination, span)| {
            if destination == rank {
                return false;
            }
            let (source, destination, len) = (rank as u32, destination as u32, span.len() as u64);
            staying.extend_from_slice(bytemuck::bytes_of(&Head { source, destination, len }));
            let (at, inline) = (staying.len(), element.bytes_within::<T>(span.len(), MOST_INLINE));
            staying.resize(at + inline.unwrap_or(0), 0);
            // SAFETY: the promise made to `new`.
            unsafe { span.copy_to(&mut staying[at..]) };
            inline.is_none()
        });
        Ok(())
    }

    /// Sorts out the notes that leave in `round`, and gives the hop that takes them.
    fn hop(&mut self, round: u8, rank: usize, ranks: usize) -> Result<Dense<u8>, Cause> {
        let Self { element, staying, leaving, .. } = self;
        let (distance, held) = (1 << round, std::mem::take(staying));
        leaving.clear();
        for note in notes::<T>(element, &held) {
            let way = (note.head.destination as usize + ranks - rank) % ranks;
            append(if way & distance == 0 { staying } else { leaving }, note.whole)?;
        }
        let [to, from] = [distance, ranks - distance].map(|ahead| Some((rank + ahead) % ranks));
        let (route, element) = (Route::Hop { to, from }, Element::plain(element.compared));
        // SAFETY: they are bytes, which are left alone until the hop is over.
        let hop = unsafe { Dense::new(route, element, vec![Span::of(leaving)]) };
        Ok(hop.within(Compound::SparseExchange, 0, 2 * round))
    }

    /// Makes room for what the notes announce, and gives the stage for the long vectors if there are any.
    fn send_data(&mut self, context: &Context, stage: u8) -> Result<Option<Step>, Cause> {
        let Self { element, sent, staying, received, .. } = self;
        for Note { head, len, inline, .. } in notes::<T>(element, staying) {
            reserve(received, 1)?;
            // SAFETY: the promise made to `new`; each hop has compared the element types.
            received.push((head.source as usize, unsafe { Arriving::new(len, inline) }?));
        }
        // Notes from one rank to another have come the same way, and so kept their order.
        received.sort_by_key(|it| it.0);
        let rooms = received.iter_mut().map(|(source, part)| (*source, part.room()));
        let (sources, rooms): (Vec<_>, Vec<_>) = rooms.filter(|it| it.1.len() > 0).unzip();
        if sent.is_empty() && sources.is_empty() {
            return Ok(None);
        }
        let destinations: Vec<_> = sent.iter().map(|it| it.0).collect();
        let input = layout(element, sent.iter().map(|it| it.1))?;
        let output = layout(element, rooms.into_iter())?;
        let description = Description {
            input_bytes: input.bytes(),
            output_bytes: output.bytes(),
            layouts: [Some(input), Some(output)],
            ..stage_of(Compound::SparseExchange, 0, stage)
        };
        Step::direct(context, description, [&destinations, &sources], [origin(); 2]).map(Some)
    }
}

// SAFETY: its steps name only the heap, and what `new` was promised.
unsafe impl<T: Copy + Send + Sync> Stages for Sparse<T> {
    unsafe fn next(&mut self, context: &Context) -> Result<Option<Step>, Cause> {
        let (rank, ranks) = (context.group().rank(), context.group().ranks());
        loop {
            let round = match &mut self.phase {
                Phase::New => self.write_notes(rank, ranks).map(|()| 0)?,
                Phase::Round(round, hop) => {
                    // SAFETY: the caller's promise, or it is new.
                    if let Some(step) = unsafe { hop.next(context) }? {
                        return Ok(Some(step));
                    }
                    hop.take_received().try_for_each(|notes| append(&mut self.staying, &notes))?;
                    *round + 1
                }
                Phase::Data => {
                    // SAFETY: the stage for the data has filled each room.
                    self.received.iter_mut().for_each(|it| unsafe { it.1.arrive() });
                    return Ok(None);
                }
            };
            if 1 << round >= ranks {
                self.phase = Phase::Data;
                return self.send_data(context, 2 * round);
            }
            self.phase = Phase::Round(round, self.hop(round, rank, ranks)?);
        }
    }
}
