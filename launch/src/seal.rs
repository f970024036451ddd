//! Encrypting and signing what crosses a line, with ChaCha20-Poly1305.
//!
//! A record is a little-endian length and that many sealed bytes. Each direction has a key of its own,
//! which serves one connection, and a record's number is its nonce.

use std::cell::Cell;
use std::io;

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{ChaCha20Poly1305, KeyInit, Nonce};

pub type Key = [u8; 32];

const LENGTH_BYTES: usize = size_of::<u32>();
const TAG_BYTES: usize = 16;
const MOST_PLAIN_BYTES: usize = 16 << 10;
/// What a record takes that says nothing, but shows that its sender has the key.
pub const PROOF_BYTES: usize = LENGTH_BYTES + TAG_BYTES;

struct Direction {
    cipher: ChaCha20Poly1305,
    records: Cell<u64>,
}

impl Direction {
    fn new(key: Key) -> Self {
        Self { cipher: ChaCha20Poly1305::new(&key.into()), records: Cell::new(0) }
    }

    fn next_nonce(&self) -> Nonce {
        let mut nonce = Nonce::default();
        nonce[..8].copy_from_slice(&self.records.replace(self.records.get() + 1).to_le_bytes());
        nonce
    }
}

pub struct Seal {
    sending: Direction,
    receiving: Direction,
    /// The start of a record.
    unopened: Vec<u8>,
}

impl Seal {
    pub fn new(sending: Key, receiving: Key) -> Self {
        let (sending, receiving) = (Direction::new(sending), Direction::new(receiving));
        Self { sending, receiving, unopened: Vec::new() }
    }

    fn record(&self, plain: &[u8]) -> Vec<u8> {
        let sealed = self.sending.cipher.encrypt(&self.sending.next_nonce(), plain);
        let sealed = sealed.expect("a record is short");
        [&(sealed.len() as u32).to_le_bytes(), &sealed[..]].concat()
    }

    pub fn proof(&self) -> Vec<u8> {
        self.record(&[])
    }

    /// Whether `bytes` are the other end's [proof](Self::proof), and no more.
    pub fn is_proof(&mut self, bytes: &[u8]) -> bool {
        bytes.len() == PROOF_BYTES
            && self.open(bytes, &mut Vec::new()).is_ok()
            && self.unopened.is_empty()
    }

    pub fn close(&self, plain: &[u8]) -> Vec<u8> {
        Vec::from_iter(plain.chunks(MOST_PLAIN_BYTES).map(|it| self.record(it))).concat()
    }

    /// Takes bytes that have arrived, and adds to `plain` what the records that they complete say.
    pub fn open(&mut self, arrived: &[u8], plain: &mut Vec<u8>) -> io::Result<()> {
        let altered = || io::Error::other("what it sent was altered on the way");
        self.unopened.extend(arrived);
        while let Some((len, rest)) = self.unopened.split_first_chunk() {
            let len = u32::from_le_bytes(*len) as usize;
            if len > MOST_PLAIN_BYTES + TAG_BYTES {
                return Err(altered());
            }
            let Some(sealed) = rest.get(..len) else { break };
            let opened = self.receiving.cipher.decrypt(&self.receiving.next_nonce(), sealed);
            plain.extend(opened.map_err(|_| altered())?);
            self.unopened.drain(..LENGTH_BYTES + len);
        }
        Ok(())
    }
}
