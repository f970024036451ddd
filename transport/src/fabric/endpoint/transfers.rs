//! An endpoint's sends, receives and reads, from their posting to their completion.

use std::ffi::{c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::time::{Duration, Instant};

use super::Endpoint;
use super::buffers::BufferId;
use super::regions::Region;
use crate::fabric::abi::*;

const QUIET: Duration = Duration::from_millis(5);
const LONGEST_DRAIN: Duration = Duration::from_secs(2);

/// What the provider has finished with.
pub enum Completion {
    /// The buffer holds a message, if any came, until it is [given back](Endpoint::receive_into).
    Received { buffer: BufferId, len: Result<usize, String> },
    /// A send or a read is over.
    Finished { buffer: BufferId, peer: usize, result: Result<(), String> },
}

impl Endpoint {
    /// Whether the provider took an operation, as opposed to asking for it again later.
    fn was_taken(&self, call: &str, code: isize) -> Result<bool, String> {
        match -code as c_int {
            FI_EAGAIN | FI_EINTR => Ok(false),
            _ => self.check(call, code as c_int).map(|()| true),
        }
    }

    /// Starts a send, unless the provider has no room now. It always ends in a [`Completion`].
    ///
    /// # Safety
    /// The buffer holds `len` bytes and is left alone until then. `handle` was [inserted](Self::insert).
    pub unsafe fn send(
        &mut self,
        buffer: BufferId,
        len: usize,
        peer: usize,
        handle: u64,
    ) -> Result<bool, String> {
        if self.sends_left == 0 {
            return Ok(false);
        }
        let mut descriptor = self.buffers.descriptor(buffer);
        let (start, context) = (self.buffers.message(buffer).cast(), self.buffers.context(buffer));
        // SAFETY: the caller's promise. Without `FI_ASYNC_IOV`, the vector is not kept.
        let code = unsafe {
            let ops = &*(*self.endpoint).msg;
            // Not `fi_inject`: with no completion, nothing would show that the provider still holds
            // the message and must be driven.
            if len <= self.inject_bytes {
                let msg_iov = &libc::iovec { iov_base: start, iov_len: len };
                let desc = &raw mut descriptor;
                let message =
                    fi_msg { msg_iov, desc, iov_count: 1, addr: handle, context, data: 0 };
                (ops.sendmsg)(self.endpoint, &message, FI_INJECT | FI_COMPLETION)
            } else {
                (ops.send)(self.endpoint, start, len, descriptor, handle, context)
            }
        };
        self.note_start("fi_send", code, buffer, peer)
    }

    /// The same for a read of what a peer has under `key`, from the address `from` on.
    ///
    /// # Safety
    /// `to` lies in the buffer, or is registered as `region` if it must be. It can be written until the
    /// read ends or this closes, and the buffer is left alone as long. `handle` was [inserted](Self::insert).
    pub unsafe fn read(
        &mut self,
        buffer: BufferId,
        (to, region): (*mut [u8], Option<&Region>),
        (peer, handle): (usize, u64),
        [key, from]: [u64; 2],
    ) -> Result<bool, String> {
        if self.sends_left == 0 {
            return Ok(false);
        }
        let descriptor = region.map_or(self.buffers.descriptor(buffer), |it| it.descriptor);
        // SAFETY: the caller's promise.
        let code = unsafe {
            let (read, context) = ((*(*self.endpoint).rma).read, self.buffers.context(buffer));
            read(self.endpoint, to.cast(), to.len(), descriptor, handle, from, key, context)
        };
        self.note_start("fi_read", code, buffer, peer)
    }

    fn note_start(
        &mut self,
        call: &str,
        code: isize,
        buffer: BufferId,
        peer: usize,
    ) -> Result<bool, String> {
        let was_taken = self.was_taken(call, code)?;
        if was_taken {
            self.sends_left -= 1;
            self.buffers.lend(buffer, peer);
        }
        Ok(was_taken)
    }

    /// Gives back a buffer in which a message was received.
    pub fn receive_into(&mut self, buffer: BufferId) {
        self.unposted.push(buffer);
    }

    pub(super) fn post_receives(&mut self) -> Result<(), String> {
        while let Some(&buffer) = self.unposted.last() {
            let descriptor = self.buffers.descriptor(buffer);
            let (start, context) =
                (self.buffers.message(buffer).cast(), self.buffers.context(buffer));
            // SAFETY: the buffer is this long, and nobody else has it until it completes.
            let code = unsafe {
                let receive = (*(*self.endpoint).msg).recv;
                receive(
                    self.endpoint,
                    start,
                    self.message_bytes,
                    descriptor,
                    FI_ADDR_UNSPEC,
                    context,
                )
            };
            if !self.was_taken("fi_recv", code)? {
                break;
            }
            self.unposted.pop();
        }
        Ok(())
    }

    /// Drives the provider, and adds some of what has completed. An error is the whole endpoint's.
    pub fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<(), String> {
        self.post_receives()?;
        let mut entries = [const { MaybeUninit::<fi_cq_msg_entry>::uninit() }; 16];
        // SAFETY: there is room for so many entries of the queue's format.
        let count = unsafe {
            ((*(*self.queue).ops).read)(self.queue, entries.as_mut_ptr().cast(), entries.len())
        };
        if count == -FI_EAVAIL as isize {
            // SAFETY: zeroes leave the provider's own data with the provider.
            let (code, entry) = unsafe {
                let mut entry: fi_cq_err_entry = mem::zeroed();
                (((*(*self.queue).ops).readerr)(self.queue, &mut entry, 0), entry)
            };
            if self.was_taken("fi_cq_readerr", code)? {
                let cause = self.info.library.explain(entry.err);
                let cause = format!("{cause} (provider's code {})", entry.prov_errno);
                completions.extend(self.complete(entry.op_context, Err(cause)));
            }
        } else if self.was_taken("fi_cq_read", count)? {
            for entry in &entries[..count as usize] {
                // SAFETY: so many were written.
                let entry = unsafe { entry.assume_init_ref() };
                // Some buffer will never come back, and to go on would end in a silent hang.
                let completion = self.complete(entry.op_context, Ok(entry.len));
                completions
                    .push(completion.ok_or("it finished an operation without saying which")?);
            }
        }
        Ok(())
    }

    /// Drops messages until none has come for a while. Peers stop sending once they hear that this rank has left.
    pub(super) fn drain(&mut self) {
        let (began, mut completions) = (Instant::now(), Vec::new());
        let mut last = began;
        while self.poll(&mut completions).is_ok() && began.elapsed() < LONGEST_DRAIN {
            if completions.is_empty() && last.elapsed() >= QUIET {
                break;
            }
            for completion in completions.drain(..) {
                if let Completion::Received { buffer, .. } = completion {
                    self.receive_into(buffer);
                }
                last = Instant::now();
            }
        }
    }

    fn complete(
        &mut self,
        context: *mut c_void,
        result: Result<usize, String>,
    ) -> Option<Completion> {
        let (buffer, peer) = self.buffers.take_back(context)?;
        match (peer, result) {
            (Some(peer), result) => {
                self.sends_left += 1;
                Some(Completion::Finished { buffer, peer, result: result.map(drop) })
            }
            (None, len) => {
                Some(Completion::Received { buffer, len: len.map(|it| it.min(self.message_bytes)) })
            }
        }
    }

    /// Arms the descriptor. `None` if there is none to rely on, else whether it is safe to sleep.
    pub fn try_wait(&mut self) -> Option<bool> {
        self.descriptor?;
        (self.post_receives().is_ok() && self.unposted.is_empty()).then_some(())?;
        // SAFETY: the queue belongs to the fabric.
        let code =
            unsafe { (*(*self.fabric).ops).trywait?(self.fabric, &mut self.queue.cast(), 1) };
        self.was_taken("fi_trywait", code as isize).ok()
    }
}
