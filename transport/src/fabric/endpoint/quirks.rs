//! What certain providers need that libfabric's attributes do not say.

use crate::fabric::wire::MOST_MESSAGE_BYTES;

/// `rxm` moves a longer message by RMA. Over the `tcp` of 1.x, it crashes if the connection ends or
/// the endpoint closes in the middle of that.
const RXM_EAGER_BYTES: usize = 16 << 10;

/// `rxd` sends more datagrams at once than a socket holds, and then resends all after the first that
/// was dropped. A peer's share of messages of this size fits in the socket.
const UDP_BYTES: usize = 16 << 10;

/// libfabric's `OFI_MR_NOCACHE`, one of the flags that it leaves to providers.
const UNCACHED: u64 = 1 << 60;

/// How a provider is told which job an endpoint belongs to.
pub enum UuidIn {
    Nothing,
    /// The endpoint's `auth_key`.
    Key,
    Variable(&'static str),
}

#[derive(Clone, Copy)]
pub struct Quirks<'a> {
    provider: &'a str,
    major_version: u32,
}

impl<'a> Quirks<'a> {
    pub fn of(provider: &'a str, major_version: u32) -> Self {
        Self { provider, major_version }
    }

    fn is_rxd(self) -> bool {
        self.provider.ends_with(";ofi_rxd")
    }

    fn is_psm(self) -> bool {
        matches!(self.provider, "psm2" | "psm3")
    }

    /// Whether it may lend. Its registrations must not come from a cache, and closing an endpoint must
    /// end all reads at once. EFA's waits for its sends, and `shm` lets a reader go on by process id.
    pub fn can_lend(self) -> bool {
        matches!(self.provider, "tcp" | "net" | "verbs;ofi_rxm")
    }

    /// These keep registrations in a cache, whose watch misses memory that is unmapped by a plain
    /// system call. The next memory at that address would be read from the old pages.
    pub fn registration_flags(self) -> u64 {
        if matches!(self.provider, "verbs;ofi_rxm" | "efa") { UNCACHED } else { 0 }
    }

    /// As it closes a connection, `rxm` takes the messages that are left, and posts their buffers to the queue
    /// pair that it has just freed. Some NICs' drivers drop those messages first, and Soft-RoCE's does not.
    pub fn must_be_drained(self) -> bool {
        self.provider == "verbs;ofi_rxm"
    }

    /// PSM gives a descriptor, but signals it only from within a call that reads the queue.
    pub fn signals_arrivals(self) -> bool {
        !self.is_psm()
    }

    /// Whether the first send to a peer blocks until that is driven, and aborts the process if it is not.
    pub fn connects_by_blocking(self) -> bool {
        self.is_psm()
    }

    /// Jobs that share a UUID, such as the default one, can disturb each other.
    pub fn uuid_in(self) -> UuidIn {
        match self.provider {
            "opx" => UuidIn::Variable("FI_OPX_UUID"),
            _ if self.is_psm() => UuidIn::Key,
            _ => UuidIn::Nothing,
        }
    }

    pub fn most_message_bytes(self) -> usize {
        match self.provider {
            "tcp;ofi_rxm" if self.major_version < 2 => RXM_EAGER_BYTES,
            "udp;ofi_rxd" => UDP_BYTES,
            _ => MOST_MESSAGE_BYTES,
        }
    }

    /// `rxd` completes a send that has `FI_INJECT` without its context, which alone tells whose
    /// buffer is free.
    pub fn can_inject(self) -> bool {
        !self.is_rxd()
    }

    /// Whether an endpoint is a file in `/dev/shm` that is named after its process id.
    pub fn is_named_by_process_id(self) -> bool {
        self.provider == "shm"
    }

    /// Whether it reads and writes a peer's memory by that peer's process id.
    pub fn trusts_process_ids(self) -> bool {
        matches!(self.provider, "shm" | "sm2")
    }

    /// Whether it resends lost packets only as it is driven, with no descriptor to say when.
    pub fn resends_on_a_timer(self) -> bool {
        self.is_rxd()
    }
}
