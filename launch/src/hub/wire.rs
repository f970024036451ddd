//! What a hub and its visitors say.
//!
//! The greeting, the hello and [`GAVE_UP`] must never change, since they are how ranks of different
//! versions learn that they differ. Numbers are little-endian.

use std::io;

use bytemuck::{Pod, Zeroable};

use super::{Meeting, Token};

const VERSION: u32 = 1;
const BYTE_ORDER: [u8; 4] = 0x0102_0304_u32.to_ne_bytes();
const HELLO_MARK: [u8; 8] = *b"rondel:v";
const GREETING_MARK: [u8; 8] = *b"rondel:h";
/// In its place, where the job has a secret.
const CHALLENGE_MARK: [u8; 8] = *b"rondel:s";
pub const GREETING_BYTES: usize = GREETING_MARK.len() + size_of::<Token>();

/// The hub's first words.
pub fn greeting(meeting: Meeting) -> Vec<u8> {
    let mark = if meeting.secret.is_some() { CHALLENGE_MARK } else { GREETING_MARK };
    [&mark[..], bytemuck::bytes_of(&meeting.token)].concat()
}

/// The hub's token and whether it has a secret, if `bytes` begin with a greeting.
pub fn greeting_in(bytes: &[u8]) -> Option<(Token, bool)> {
    let (mark, token) = bytes.get(..GREETING_BYTES)?.split_first_chunk()?;
    let is_greeting = [GREETING_MARK, CHALLENGE_MARK].contains(mark);
    is_greeting.then(|| (bytemuck::pod_read_unaligned(token), *mark == CHALLENGE_MARK))
}

/// A visitor's answer to the greeting.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Hello {
    mark: [u8; 8],
    token: Token,
    version: [u8; 4],
    byte_order: [u8; 4],
    rank: [u8; 4],
    ranks: [u8; 4],
}

impl Hello {
    pub fn new(meeting: Meeting) -> Self {
        Self {
            mark: HELLO_MARK,
            token: meeting.token,
            version: VERSION.to_le_bytes(),
            byte_order: BYTE_ORDER,
            rank: (meeting.place.rank as u32).to_le_bytes(),
            ranks: (meeting.place.ranks as u32).to_le_bytes(),
        }
    }

    pub fn belongs_to(&self, meeting: Meeting) -> bool {
        self.mark == HELLO_MARK && self.token.is_of_same_job(meeting.token)
    }

    pub fn restarts(&self) -> u16 {
        self.token.restarts()
    }

    /// The visitor's rank, if it fits the hub's job.
    pub fn rank_in(&self, meeting: Meeting) -> io::Result<usize> {
        let [version, rank, ranks] = [self.version, self.rank, self.ranks].map(u32::from_le_bytes);
        let own_ranks = meeting.place.ranks;
        Err(io::Error::other(if version != VERSION {
            format!(
                "rank {rank} has wire version {version}, but rank 0 has {VERSION}: build all ranks \
                 with one version of rondel"
            )
        } else if self.byte_order != BYTE_ORDER {
            format!("rank {rank} and rank 0 differ in byte order, so they cannot share a job")
        } else if ranks as usize != own_ranks {
            format!("rank {rank} counts {ranks} ranks, but rank 0 counts {own_ranks}")
        } else if rank >= ranks {
            format!("a job of {ranks} has no rank {rank}")
        } else {
            return Ok(rank as usize);
        }))
    }
}

/// The kind of a message whose body is the reason why the hub has ended the meeting.
pub const GAVE_UP: u8 = 0;
/// The kind of every other message. The hub first sends two empty ones: when it has admitted the
/// visitor, and when all have come. Then each visitor's entry is answered with the entries of all.
pub const GO_ON: u8 = 1;
/// Like [`GAVE_UP`], where the reason is that another rank has gone.
pub const LOST: u8 = 2;
