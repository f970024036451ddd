//! A rank that listens, but has yet to learn where its peers do.

use std::io;
use std::net::{IpAddr, SocketAddr};

use mio::net::TcpListener;
use socket2::{Domain, Socket, Type};

use super::interfaces::{self, Interface, MOST_ADDRESSES};
use super::mailbox::Mailbox;
use super::{Listener, Tcp};
use crate::filter::Filter;
use crate::network::{Directory, Site};
use crate::process::is_out_of_descriptors;
use crate::{ConnectError, failed_to};

/// How many ports to try, of which the kernel knows only that TCP does not use them.
const MOST_PORTS: usize = 32;

/// The first half of opening [`Tcp`].
pub struct Listening {
    pub(super) site: Site,
    pub(super) interfaces: Vec<Interface>,
    pub(super) listeners: Vec<Listener>,
    pub(super) mailbox: Mailbox,
}

fn listen(address: IpAddr) -> io::Result<TcpListener> {
    let address = SocketAddr::new(address, 0);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.bind(&address.into())?;
    // As many as the kernel allows: a whole job may call while this rank computes.
    socket.listen(i32::MAX)?;
    Ok(TcpListener::from_std(socket.into()))
}

impl Listening {
    /// Listens on a port of the kernel's choosing, at each address that `filter` admits.
    pub fn open(site: Site, filter: &Filter) -> Result<Self, ConnectError> {
        let mailbox = Mailbox::new(site);
        let mut listening = Self { site, interfaces: Vec::new(), listeners: Vec::new(), mailbox };
        let mut failures = Vec::new();
        for interface in interfaces::usable(filter, site.spans_hosts)? {
            if listening.listeners.len() == MOST_ADDRESSES {
                break;
            }
            match listening.listen_at(interface.address.addr()) {
                Ok(()) => listening.interfaces.push(interface),
                Err(error) if is_out_of_descriptors(&error) => {
                    return Err(failed_to("listen for other ranks")(error));
                }
                Err(error) => failures.push(format!("{}: {error}", interface.address.addr())),
            }
        }
        if listening.listeners.is_empty() {
            let failures = failures.join(", ");
            return Err(ConnectError::Unavailable(format!(
                "cannot listen on {failures}; set RONDEL_IFACE to an interface that is up"
            )));
        }
        Ok(listening)
    }

    /// Opens a listener, and the mailbox at the same port.
    fn listen_at(&mut self, address: IpAddr) -> io::Result<()> {
        for _ in 0..MOST_PORTS {
            let listener = Listener::open(|| listen(address))?;
            match self.mailbox.open_at(listener.local_addr()?) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                opened => return opened.map(|()| self.listeners.push(listener)),
            }
        }
        Err(io::ErrorKind::AddrInUse.into())
    }

    /// Where it listens.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.listeners.iter().filter_map(|listener| listener.local_addr().ok()).collect()
    }

    /// What to publish in the directory.
    pub fn entry(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.addresses()).expect("addresses can be encoded")
    }

    /// The network among the ranks whose entries are in `directory`.
    pub fn into_network(self, directory: Directory) -> Result<Tcp, ConnectError> {
        Tcp::new(self, directory).map_err(failed_to("watch the sockets"))
    }
}

/// The addresses in an [entry](Listening::entry).
pub fn addresses_in(entry: &[u8]) -> Vec<SocketAddr> {
    postcard::from_bytes(entry).unwrap_or_default()
}
