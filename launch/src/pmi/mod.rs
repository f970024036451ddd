//! PMI-1, the text protocol of MPICH's `mpiexec` and of Slurm's `pmi2` plugin.
//!
//! Values are short and must be text, so they are put as Base64. Slurm takes whatever one read gives
//! for one command, so each waits for its reply.

mod reply;

use std::io;
use std::net::TcpStream;
use std::os::fd::{FromRawFd, RawFd};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
pub use reply::Reply;
use rondel_transport::process::{Deadline, Uninherited, is_out_of_descriptors};
use rondel_transport::{ConnectError, failed_to};
use socket2::Socket;

use super::crew::{self, Key, LEAST_VALUE_BYTES, Store};
use super::line::{Line, resolve};
use super::variables::{Place, Variables};
use super::{Launcher, server_failure};

/// Servers read a command into a buffer of this size, whatever they allow of a value.
const COMMAND_BYTES: usize = 1024;
const MOST_REPLY_BYTES: usize = 4 * COMMAND_BYTES;

/// How a rank reaches the server.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// Through `PMI_FD`.
    Descriptor,
    /// At `PMI_PORT`.
    Port,
}

struct Server {
    line: Line,
    /// The last line that it sent.
    reply: Vec<u8>,
    deadline: Deadline,
}

impl Server {
    fn hear(&mut self, command: &str) -> io::Result<Reply<'_>> {
        let end = loop {
            match self.line.inbox.iter().position(|&byte| byte == b'\n') {
                Some(end) => break end,
                None if self.line.inbox.len() > MOST_REPLY_BYTES => {
                    return Err(io::Error::other("its reply does not end"));
                }
                None => self.line.await_bytes(self.line.inbox.len() + 1, self.deadline)?,
            }
        };
        self.reply = self.line.take(end + 1, self.deadline)?;
        Reply::parse(&self.reply, command).map_err(io::Error::other)
    }

    fn ask(&mut self, request: &str, answer: &str) -> io::Result<Reply<'_>> {
        self.line.send(format!("cmd={request}\n").as_bytes(), self.deadline)?;
        self.hear(answer)
    }

    /// Learns this rank's place from a server that was reached through `PMI_PORT`.
    fn introduce(&mut self, id: u32) -> io::Result<Place> {
        self.ask(&format!("initack pmiid={id}"), "initack")?;
        let (mut rank, mut ranks) = (None, None);
        // The third setting is for debugging.
        for _ in 0..3 {
            let setting = self.hear("set")?;
            rank = rank.or(setting.number("rank").ok());
            ranks = ranks.or(setting.number("size").ok());
        }
        let place = rank.zip(ranks).ok_or_else(|| io::Error::other("it gave no rank or size"))?;
        Place::new(place.0, place.1)
    }
}

struct Pmi {
    server: Server,
    /// The name of the job's keys and values.
    space: String,
    most_key_bytes: usize,
    most_value_bytes: usize,
}

/// A copy of the descriptor that `PMI_FD` names. The original is not this library's to close.
pub(super) fn inherited_socket(variables: Variables<'_>) -> Result<Socket, ConnectError> {
    let number = variables.number("PMI_FD")?;
    let unusable = |cause| {
        if is_out_of_descriptors(&cause) {
            return failed_to("copy PMI_FD")(cause);
        }
        ConnectError::Launcher(format!(
            "PMI_FD is {number}, which is not a connection to the launcher: {cause}; whatever runs \
             between mpiexec or srun and this program must leave that descriptor open"
        ))
    };
    // SAFETY: this call reads no memory, and refuses a number that is not open.
    let copy = unsafe { libc::fcntl(number as RawFd, libc::F_DUPFD_CLOEXEC, 0) };
    if copy < 0 {
        return Err(unusable(io::Error::last_os_error()));
    }
    // SAFETY: the copy is open, and nothing else owns it.
    let socket = unsafe { Socket::from_raw_fd(copy) };
    socket.peer_addr().map_err(unusable)?;
    Ok(socket)
}

fn dial(address: &str, deadline: Deadline) -> io::Result<Socket> {
    let parts = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = parts.ok_or_else(|| io::Error::other("that is not HOST:PORT"))?;
    let mut refusal = deadline.timed_out();
    for address in resolve(host, port, deadline)?.iter().take_while(|_| !deadline.has_passed()) {
        match TcpStream::connect_timeout(address, deadline.left()) {
            Ok(stream) => return Ok(stream.into()),
            Err(cause) => refusal = cause,
        }
    }
    Err(refusal)
}

pub(super) fn connect(
    variables: Variables<'_>,
    access: Access,
    patience: Duration,
) -> Result<Launcher<'static>, ConnectError> {
    let deadline = Deadline::after(patience);
    let server =
        |socket| Server { line: Line::new(Uninherited::new(socket)), reply: Vec::new(), deadline };
    let is_inherited = access == Access::Descriptor;
    let name = if is_inherited { "PMI_FD" } else { "PMI_PORT" };
    let address = variables.text(name)?;
    let origin = format!("PMI-1 of mpiexec or srun, at {name}={address}");
    let failed = |cause| server_failure(&origin, cause);
    let (server, place) = if is_inherited {
        (server(inherited_socket(variables)?), variables.place("PMI_RANK", "PMI_SIZE")?)
    } else {
        let id = variables.number("PMI_ID")?;
        let socket = dial(&address, deadline).map_err(failed)?;
        // It stays open, as an inherited one does. mpiexec kills a rank that closes it after a
        // failure, before that can say why.
        std::mem::forget(Uninherited::open(|| socket.try_clone()).map_err(failed)?);
        let mut server = server(socket);
        let place = server.introduce(id).map_err(failed)?;
        (server, place)
    };
    let pmi = Pmi::new(server).map_err(failed)?;
    Ok(crew::launcher(pmi, origin, place, variables, patience))
}

impl Pmi {
    fn new(mut server: Server) -> io::Result<Self> {
        server.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let maxes = server.ask("get_maxes", "maxes")?;
        // Each limit counts a closing zero.
        let most = |key| maxes.number(key).map(|most| (most as usize).saturating_sub(1));
        let most_key_bytes = most("keylen_max").map_err(io::Error::other)?.min(64);
        let most_value_bytes = most("vallen_max").map_err(io::Error::other)?;
        let space = server.ask("get_my_kvsname", "my_kvsname")?.text("kvsname");
        let space = space.map_err(io::Error::other)?.to_owned();
        let rest_of_put = "cmd=put kvsname= key= value=\n\0".len() + space.len() + most_key_bytes;
        let room = most_value_bytes.min(COMMAND_BYTES.saturating_sub(rest_of_put));
        let most_value_bytes = room * 3 / 4;
        if most_value_bytes < LEAST_VALUE_BYTES {
            return Err(io::Error::other(format!("it takes values of only {room} bytes")));
        }
        Ok(Self { server, space, most_key_bytes, most_value_bytes })
    }

    /// The words that name `key`.
    fn address(&self, key: Key) -> io::Result<String> {
        let key = key.to_string();
        if key.len() > self.most_key_bytes {
            return Err(io::Error::other(format!("it takes no key as long as {key}")));
        }
        Ok(format!("kvsname={} key={key}", self.space))
    }
}

impl Store for Pmi {
    fn most_value_bytes(&self) -> usize {
        self.most_value_bytes
    }

    fn publish(&mut self, values: Vec<(Key, Vec<u8>)>, deadline: Deadline) -> io::Result<()> {
        self.server.deadline = deadline;
        for (key, value) in values {
            let request = format!("put {} value={}", self.address(key)?, BASE64.encode(value));
            self.server.ask(&request, "put_result")?;
        }
        self.server.ask("barrier_in", "barrier_out").map(drop)
    }

    fn fetch(&mut self, keys: Vec<Key>, deadline: Deadline) -> io::Result<Vec<Vec<u8>>> {
        self.server.deadline = deadline;
        let get = |key| {
            let request = format!("get {}", self.address(key)?);
            let value = self.server.ask(&request, "get_result")?.text("value");
            BASE64.decode(value.map_err(io::Error::other)?).map_err(|_| key.garbled())
        };
        keys.into_iter().map(get).collect()
    }

    fn finalize(&mut self, deadline: Deadline) {
        self.server.deadline = deadline;
        _ = self.server.ask("finalize", "finalize_ack");
    }
}
