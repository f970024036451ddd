//! Messages on a line: a kind, a little-endian length, and a body.

use std::io;

use rondel_transport::process::Deadline;

use crate::line::Line;

/// A kind and a length.
const HEAD_BYTES: usize = 9;

pub fn new(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind][..], &(body.len() as u64).to_le_bytes(), body].concat()
}

/// The next message's kind and its body of at most `most` bytes, if all of it has arrived.
pub fn try_receive(line: &mut Line, most: usize) -> io::Result<Option<(u8, Vec<u8>)>> {
    if !line.holds(HEAD_BYTES)? {
        return Ok(None);
    }
    let len = u64::from_le_bytes(bytemuck::pod_read_unaligned(&line.inbox[1..HEAD_BYTES]));
    if len > most as u64 {
        return Err(io::Error::other(format!("it sent {len} bytes, where {most} is the limit")));
    }
    let (kind, end) = (line.inbox[0], HEAD_BYTES + len as usize);
    line.inbox.reserve(end.saturating_sub(line.inbox.len()));
    Ok(line.holds(end)?.then(|| (kind, line.inbox.drain(..end).as_slice()[HEAD_BYTES..].to_vec())))
}

/// Like [`try_receive`], but waits.
pub fn receive(line: &mut Line, most: usize, deadline: Deadline) -> io::Result<(u8, Vec<u8>)> {
    loop {
        match try_receive(line, most)? {
            Some(message) => return Ok(message),
            None => line.await_bytes(line.inbox.len() + 1, deadline)?,
        }
    }
}
