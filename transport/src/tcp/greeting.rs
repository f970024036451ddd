//! What the ends of a new connection say, and what a postcard says. It proves the job's secret
//! without showing it, and holds only for the connection whose nonces it has.

use std::io;

use bytemuck::{Pod, Zeroable};
use rustix::rand::{GetRandomFlags, getrandom};
use siphasher::sip128::SipHasher24;

use crate::WIRE_VERSION;
use crate::network::Site;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// From the end that dialled.
    Ask,
    /// The answer: the dialler may take this connection.
    Offer,
    /// From a dialler that has offered another connection: the peer is to choose.
    Defer,
    /// The sender has made this the connection of the two ranks. Frames follow.
    Take,
    /// On a postcard: the sender has left in good order.
    Leave,
    /// On a postcard: the sender counts this rank as unreachable.
    GiveUp,
}

pub type Nonce = [u8; 16];

pub fn draw_nonce() -> io::Result<Nonce> {
    let mut nonce = Nonce::default();
    getrandom(&mut nonce, GetRandomFlags::empty())?;
    Ok(nonce)
}

/// What tells a connection from all others.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Nonces {
    pub dialler: Nonce,
    /// Zeros in an `Ask`.
    pub listener: Nonce,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Greeting {
    magic: [u8; 6],
    byte_order: u16,
    version: u32,
    word: u32,
    from: u32,
    to: u32,
    nonces: Nonces,
    proof: [u8; 16],
}

const MAGIC: [u8; 6] = *b"rondel";
const BYTE_ORDER: u16 = 0x0102;

impl Greeting {
    pub fn new(site: &Site, to: usize, word: Word, nonces: Nonces) -> Self {
        let (word, from, to) = (word as u32, site.rank as u32, to as u32);
        let (magic, byte_order, version) = (MAGIC, BYTE_ORDER, WIRE_VERSION);
        let unproved = Self { magic, byte_order, version, word, from, to, nonces, proof: [0; 16] };
        Self { proof: unproved.proof(site), ..unproved }
    }

    fn proof(self, site: &Site) -> [u8; 16] {
        let text = Self { proof: [0; 16], ..self };
        SipHasher24::new_with_key(&site.secret).hash(bytemuck::bytes_of(&text)).as_bytes()
    }

    /// Who says what of which connection, or why it is no rank of this job.
    pub fn check(&self, site: &Site) -> Result<(usize, Word, Nonces), &'static str> {
        let words = [Word::Ask, Word::Offer, Word::Defer, Word::Take, Word::Leave, Word::GiveUp];
        let word = words.get(self.word as usize).copied();
        let from = self.from as usize;
        match word {
            _ if self.magic != MAGIC => Err("it is not rondel"),
            _ if self.byte_order != BYTE_ORDER => Err("it has another byte order"),
            _ if self.version != WIRE_VERSION => Err("it has another wire version"),
            _ if u128::from_ne_bytes(self.proof) != u128::from_ne_bytes(self.proof(site)) => {
                Err("it belongs to another job")
            }
            Some(word) if self.to as usize == site.rank && from < site.ranks => {
                Ok((from, word, self.nonces))
            }
            _ => Err("it is meant for another rank"),
        }
    }
}
