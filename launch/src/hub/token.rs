//! What tells the ranks of one job from those of another. It is no secret.

use bytemuck::{Pod, Zeroable};
use siphasher::sip128::SipHasher;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Token {
    job: [u8; 14],
    restarts: [u8; 2],
}

/// The same on every machine.
pub fn digest(text: &str) -> u128 {
    SipHasher::new().hash(text.as_bytes()).into()
}

impl Token {
    /// `job` is what all ranks share. They need not share `restarts`, which each of torchrun's agents
    /// counts for itself, so that only settles a choice between two who would have one place.
    pub fn new(job: &str, restarts: u32) -> Self {
        Self {
            job: bytemuck::pod_read_unaligned(&digest(job).to_le_bytes()[..14]),
            restarts: u16::try_from(restarts).unwrap_or(u16::MAX).to_le_bytes(),
        }
    }

    pub fn is_of_same_job(self, other: Self) -> bool {
        self.job == other.job
    }

    pub fn restarts(self) -> u16 {
        u16::from_le_bytes(self.restarts)
    }
}
