//! Cutting a stream of bytes into frames. A large payload can land outside the buffer.

use std::io::{self, IoSliceMut, Read};

use bytemuck::{Pod, Zeroable};

use super::PIECE_BYTES;
use crate::{Arrival, Frame, Header};

/// What comes before each payload.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    pub len: u64,
    pub header: Header,
}

/// The last thing that a rank which leaves writes. No frame has its length.
pub const GOODBYE: Head = Head { len: 1 << 63, header: [0; 5] };

pub const HEAD_BYTES: usize = size_of::<Head>();

/// How much is read before it is known what comes. Longer payloads are announced.
const READ_AHEAD: usize = (32 << 10) + 2 * HEAD_BYTES;

struct Landing {
    head: Head,
    to: *mut u8,
    filled: usize,
}

/// What has been read from one peer.
#[derive(Default)]
pub struct Inbox {
    /// Holds `start..end`. During a landing, that is what follows the payload.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    is_announced: bool,
    landing: Option<Landing>,
}

// SAFETY: whoever names a place to land promises that it can be written, by any thread.
unsafe impl Send for Inbox {}

impl Inbox {
    fn head(&self) -> Option<Head> {
        self.buffer[self.start..self.end].get(..HEAD_BYTES).map(bytemuck::pod_read_unaligned)
    }

    /// The next frame if it is whole, or its heading. A goodbye is a departure.
    pub fn next(&mut self, peer: usize) -> io::Result<Option<Arrival>> {
        let frame =
            |Head { len, header }, payload| Frame { peer, header, payload, len: len as usize };
        if let Some(Landing { head, to, filled }) = self.landing {
            return Ok((filled as u64 == head.len).then(|| Arrival::Frame(frame(head, to))));
        }
        let Some(head) = self.head() else { return Ok(None) };
        if head.len > PIECE_BYTES as u64 {
            return match head.len {
                len if len == GOODBYE.len => Ok(Some(Arrival::Departure(peer))),
                len => Err(io::Error::other(format!("it sent a frame of {len} bytes"))),
            };
        }
        let payload = &self.buffer[self.start + HEAD_BYTES..self.end];
        Ok(if payload.len() as u64 >= head.len {
            Some(Arrival::Frame(frame(head, payload.as_ptr())))
        } else if head.len > READ_AHEAD as u64 && !std::mem::replace(&mut self.is_announced, true) {
            Some(Arrival::Heading(frame(head, std::ptr::null())))
        } else {
            None
        })
    }

    /// Whether [`next`](Self::next) needs no read to give a frame.
    pub fn has_frame(&self) -> bool {
        self.landing.is_none()
            && self.head().is_some_and(|it| it.len <= (self.end - self.start - HEAD_BYTES) as u64)
    }

    /// Forgets the frame that [`next`](Self::next) gave.
    pub fn release(&mut self) {
        self.is_announced = false;
        if self.landing.take().is_none() {
            self.start += HEAD_BYTES + self.head().expect("a frame was given").len as usize;
        }
    }

    /// # Safety
    /// As for [`Frames::land`](crate::Frames::land).
    pub unsafe fn land(&mut self, to: *mut u8) {
        let head = self.head().expect("a heading was given");
        let so_far = &self.buffer[self.start + HEAD_BYTES..self.end];
        // SAFETY: the caller's promise; a heading is given only for less than the whole payload.
        unsafe { to.copy_from_nonoverlapping(so_far.as_ptr(), so_far.len()) };
        self.landing = Some(Landing { head, to, filled: so_far.len() });
        self.start = self.end;
    }

    /// Moves a payload that is landing into the buffer.
    pub fn recall(&mut self) {
        let Some(Landing { head, to, filled }) = self.landing.take() else { return };
        // SAFETY: these bytes have been written, and the landing has not ended until now.
        let landed = unsafe { std::slice::from_raw_parts(to, filled) };
        self.buffer =
            [bytemuck::bytes_of(&head), landed, &self.buffer[self.start..self.end]].concat();
        (self.start, self.end) = (0, self.buffer.len());
    }

    /// Makes the buffer reach `bytes` past its end.
    fn make_room(&mut self, bytes: usize) {
        if self.start == self.end || self.end + bytes > self.buffer.len() {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            self.buffer.resize(self.buffer.len().max(self.end + bytes), 0);
        }
    }

    /// Reads once, after [`next`](Self::next) has found nothing. Says whether more may be waiting.
    pub fn read_from(&mut self, mut stream: impl Read) -> io::Result<bool> {
        // Of what follows a long payload only the head is read, so that its payload can land too.
        let mut wanted = match (&self.landing, self.head()) {
            (Some(_), _) => HEAD_BYTES,
            (None, Some(head)) if self.is_announced => {
                2 * HEAD_BYTES + head.len as usize - (self.end - self.start)
            }
            _ => READ_AHEAD,
        };
        self.make_room(wanted);
        let room = &mut self.buffer[self.end..][..wanted];
        let (read, landed) = match &mut self.landing {
            None => (stream.read(room)?, 0),
            Some(Landing { head, to, filled }) => {
                let left = head.len as usize - *filled;
                // SAFETY: the promise of `land`. The bytes are only handed to the kernel to write.
                let place = unsafe { std::slice::from_raw_parts_mut(to.add(*filled), left) };
                let read = stream.read_vectored(&mut [place, room].map(IoSliceMut::new))?;
                (*filled, wanted) = (*filled + read.min(left), wanted + left);
                (read, read.min(left))
            }
        };
        self.end += read - landed;
        if read == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(read == wanted) }
    }
}
