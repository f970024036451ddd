//! Frames on their way into a socket. Small ones are gathered, and large ones go from where they lie.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;

use super::inbox::{GOODBYE, HEAD_BYTES, Head};
use crate::Header;

/// From the first size on, a payload that comes alone is written from where it lies. Among others it must
/// have the second, since copying a shorter one takes far less time than a system call of its own.
const DIRECT_BYTES: [usize; 2] = [4 << 10, 32 << 10];

/// Gathered frames are written once they have this many bytes, flushed or not.
const GATHERED_BYTES: usize = 60 << 10;

#[derive(Default)]
pub struct Outbox {
    /// What the kernel has yet to take. Payloads may have padding.
    bytes: Vec<MaybeUninit<u8>>,
    /// Where the payload of the frame in the making lies, if not in the reserved room.
    elsewhere: Option<*const u8>,
    /// How many payloads have been posted since the last flush, and whether the flush before had several.
    payloads: usize,
    comes_in_bursts: bool,
    /// Whether to wait for word that the socket has room again.
    pub is_blocked: bool,
}

// SAFETY: the pointer is used only between a `fill` and its `post`.
unsafe impl Send for Outbox {}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn reserve(&mut self, len: usize) -> Option<*mut u8> {
        (!self.is_blocked).then(|| {
            self.bytes.reserve(HEAD_BYTES + len);
            self.bytes.spare_capacity_mut()[HEAD_BYTES..].as_mut_ptr().cast()
        })
    }

    /// # Safety
    /// As for [`Frames::fill`](crate::Frames::fill).
    pub unsafe fn fill(&mut self, room: *mut u8, from: *const u8, len: usize) {
        if len >= DIRECT_BYTES[usize::from(self.comes_in_bursts || self.payloads > 0)] {
            self.elsewhere = Some(from);
        } else {
            // SAFETY: the caller's promise.
            unsafe { crate::copy(room, from, len) }
        }
    }

    /// # Safety
    /// As for [`Frames::post`](crate::Frames::post).
    pub unsafe fn post(&mut self, socket: RawFd, header: &Header, len: usize) -> io::Result<()> {
        let (start, elsewhere) = (self.bytes.len(), self.elsewhere.take());
        // SAFETY: `reserve` reserved room for the head and the payload, and `fill` was promised that
        // the payload can be read until now.
        let payload = unsafe {
            let head = Head { len: len as u64, header: *header };
            self.bytes.as_mut_ptr().add(start).cast::<Head>().write_unaligned(head);
            self.bytes.set_len(start + HEAD_BYTES + if elsewhere.is_some() { 0 } else { len });
            elsewhere.map_or(&[][..], |from| std::slice::from_raw_parts(from.cast(), len))
        };
        self.payloads += usize::from(len > 0);
        if payload.is_empty() && self.bytes.len() < GATHERED_BYTES {
            return Ok(());
        }
        self.write(socket, payload)
    }

    pub fn add_goodbye(&mut self) {
        self.bytes.extend(bytemuck::bytes_of(&GOODBYE).iter().copied().map(MaybeUninit::new));
    }

    pub fn flush(&mut self, socket: RawFd) -> io::Result<()> {
        if self.payloads > 0 {
            self.comes_in_bursts = std::mem::take(&mut self.payloads) > 1;
        }
        if self.is_empty() || self.is_blocked { Ok(()) } else { self.write(socket, &[]) }
    }

    /// Writes what is gathered and then `payload`, and keeps what the kernel does not take.
    fn write(&mut self, socket: RawFd, payload: &[MaybeUninit<u8>]) -> io::Result<()> {
        let mut parts = [&self.bytes[..], payload]
            .map(|it| libc::iovec { iov_base: it.as_ptr().cast_mut().cast(), iov_len: it.len() });
        // SAFETY: the parts are slices, and a message may have nothing but them.
        let written = unsafe {
            let mut message: libc::msghdr = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), 2);
            match payload.is_empty() {
                true => libc::send(socket, parts[0].iov_base, parts[0].iov_len, libc::MSG_NOSIGNAL),
                false => libc::sendmsg(socket, &message, libc::MSG_NOSIGNAL),
            }
        };
        let written = match usize::try_from(written).map_err(|_| io::Error::last_os_error()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            Err(error) => {
                *self = Self { is_blocked: true, ..Self::default() };
                return Err(error);
            }
            Ok(written) => written,
        };
        let gathered = written.min(self.bytes.len());
        self.bytes.drain(..gathered);
        self.bytes.extend_from_slice(&payload[written - gathered..]);
        self.is_blocked = !self.is_empty();
        Ok(())
    }
}
