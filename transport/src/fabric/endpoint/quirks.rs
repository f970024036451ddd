//! What certain providers need that libfabric's attributes do not say.

use crate::fabric::wire::MOST_MESSAGE_BYTES;

/// `rxm` moves a longer message by RMA. Over the `tcp` of 1.x, it crashes if the connection ends or
/// the endpoint closes in the middle of that.
const RXM_EAGER_BYTES: usize = 16 << 10;

/// `rxd` sends more datagrams at once than a socket holds, and then resends all after the first that
/// was dropped. A peer's share of messages of this size fits in the socket.
const UDP_BYTES: usize = 16 << 10;

#[derive(Clone, Copy)]
pub(super) struct Quirks<'a> {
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
