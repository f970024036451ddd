//! What ranks tell each other: at start-up, through the fabric, and on the lifeline.

use std::ffi::{CStr, c_int};
use std::net::{IpAddr, SocketAddr};

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher24;

use super::abi::{FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IN6};
use crate::network::{Secret, Site};
use crate::{Header, SMALL_PAYLOAD};

pub(super) const PREFIX_BYTES: usize = size_of::<Prefix>();
/// Every provider must carry this much.
pub(super) const SMALL_MESSAGE_BYTES: usize = PREFIX_BYTES + SMALL_PAYLOAD;
/// Long enough to spread the cost of a message, short enough to be copied within the cache.
pub(super) const MOST_MESSAGE_BYTES: usize = PREFIX_BYTES + (256 << 10);

/// What a rank publishes.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry<'a> {
    pub provider: &'a str,
    /// The protocol, its version and the format of addresses.
    pub dialect: [u32; 3],
    pub address: &'a [u8],
    /// 0 unless the provider needs all ranks in one.
    pub pid_namespace: u64,
    /// The most that it can receive in one message.
    pub message_bytes: usize,
    /// Whether it can lend and read.
    pub has_loans: bool,
}

impl Entry<'_> {
    /// The address, for people to read.
    pub fn readable_address(&self) -> String {
        let is_socket = matches!(self.dialect[2], FI_SOCKADDR | FI_SOCKADDR_IN | FI_SOCKADDR_IN6);
        let text =
            CStr::from_bytes_until_nul(self.address).ok().and_then(|text| text.to_str().ok());
        match (socket_address(self.address), text) {
            (Some(address), _) if is_socket => SocketAddr::from(address).to_string(),
            (_, Some(text)) if text.contains("://") => text.to_owned(),
            _ => hex::encode(self.address),
        }
    }
}

/// The start of every message. The payload follows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Prefix {
    pub token: u64,
    /// The sender's rank, with [`NOTICE`] if the payload is one.
    pub source: u32,
    /// How many frames the source has sent to this rank before, wrapping.
    pub sequence: u32,
    pub header: Header,
}

impl Prefix {
    pub fn rank(&self) -> usize {
        (self.source & !NOTICE) as usize
    }
}

pub(super) const NOTICE: u32 = 1 << 31;

/// What a rank says of its endpoint for loans. It keeps its place among the frames.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Notice {
    /// The loans of this session are read at this address.
    Opened { session: u64, address: Vec<u8> },
    /// Its loans and its reads have ended.
    Closed,
}

/// Marks the messages of a job, without giving its secret away.
pub(super) fn token(secret: &Secret) -> u64 {
    SipHasher24::new_with_key(secret).hash(b"rondel over libfabric")
}

/// The same for providers that tell jobs apart by themselves.
pub(super) fn job_uuid(secret: &Secret) -> [u8; 16] {
    siphasher::sip128::SipHasher24::new_with_key(secret).hash(b"the job's UUID").as_bytes()
}

/// Whoever knows a loan's key can read its memory, so no stranger must be able to guess it.
pub(super) fn loan_key(site: &Site, [session, loan]: [u64; 2]) -> u64 {
    SipHasher24::new_with_key(&site.secret).hash(bytemuck::bytes_of(&[
        site.rank as u64,
        session,
        loan,
    ]))
}

/// A frame on the lifeline.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Note {
    /// The sender has entered this rank's address. It comes again with the first message, for
    /// which the provider may have to connect.
    Hello,
    /// Asks how many frames have arrived.
    Question,
    /// This many have arrived in order.
    Arrived(u64),
    /// The sender leaves, having sent this many.
    Goodbye(u64),
    /// The sender cannot get through the fabric, and has given up.
    Unreachable,
}

impl Note {
    pub fn header(self) -> Header {
        let mut header = Header::default();
        postcard::to_slice(&self, bytemuck::bytes_of_mut(&mut header)).expect("a note is short");
        header
    }

    pub fn read(header: Header) -> Option<Self> {
        postcard::from_bytes(bytemuck::bytes_of(&header)).ok()
    }
}

/// The address and port in a `sockaddr_in` or a `sockaddr_in6`.
pub(super) fn socket_address(bytes: &[u8]) -> Option<(IpAddr, u16)> {
    let ([family @ .., high, low], rest) = bytes.split_first_chunk::<4>()?;
    let address = match c_int::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some((address, u16::from_be_bytes([*high, *low])))
}
