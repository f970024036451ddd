//! A PMI-1 server for one node, which counts requests and is as strict as Slurm's and Hydra's together.
//!
//! It serves all of the node's ranks on one thread, and takes what one read of 1 KiB gives for one
//! command. A put shows only after a barrier, which every rank must enter. It has no
//! `PMI_process_mapping`.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rondel_transport::process::Deadline;
use rustix::event::{PollFd, PollFlags};

/// The variables of a rank, and the descriptor that they name.
pub struct Client {
    pub variables: String,
    _socket: UnixStream,
}

pub struct Server {
    sockets: Vec<UnixStream>,
    most_value: usize,
}

/// The server of the node with this name and these ranks.
pub fn node(name: usize, own: &[usize], ranks: usize, most_value: usize) -> (Server, Vec<Client>) {
    let connect = |rank| {
        let (client, server) = UnixStream::pair().unwrap();
        let fd = client.as_raw_fd();
        let variables = format!("PMI_FD={fd} PMI_RANK={rank} PMI_SIZE={ranks} RONDEL_NODE={name}");
        (server, Client { variables, _socket: client })
    };
    let (sockets, clients) = own.iter().map(connect).unzip();
    (Server { sockets, most_value }, clients)
}

impl Server {
    /// Serves until its ranks have gone, and gives the number of requests of each. At a barrier,
    /// `fence` turns the node's new words `KEY=VALUE` into those of all nodes.
    pub fn serve(self, patience: Duration, mut fence: impl FnMut(String) -> String) -> Vec<usize> {
        let (Self { sockets, most_value }, deadline) = (self, Deadline::after(patience));
        let (mut requests, mut serving) =
            (vec![0; sockets.len()], Vec::from_iter(0..sockets.len()));
        let (mut values, mut news, mut in_barrier) = (HashMap::new(), String::new(), 0);
        while !serving.is_empty() {
            assert!(!deadline.has_passed(), "the ranks have not finished");
            let mut polled =
                Vec::from_iter(serving.iter().map(|&at| PollFd::new(&sockets[at], PollFlags::IN)));
            deadline.poll(&mut polled).unwrap();
            let ready = serving.iter().zip(polled).filter(|it| !it.1.revents().is_empty());
            for at in Vec::from_iter(ready.map(|it| *it.0)) {
                let mut bytes = [0; 1024];
                let len = (&sockets[at]).read(&mut bytes).unwrap_or(0);
                if len == 0 {
                    serving.retain(|&it| it != at);
                    continue;
                }
                requests[at] += 1;
                let line = str::from_utf8(&bytes[..len]).unwrap().strip_suffix('\n').unwrap();
                assert!(!line.contains('\n'), "two commands at once: {line}");
                let words = HashMap::<_, _>::from_iter(line.split(' ').map(pair));
                let reply = match words["cmd"] {
                    "init" => "response_to_init rc=0".to_owned(),
                    "get_maxes" => format!("maxes keylen_max=64 vallen_max={most_value}"),
                    "get_my_kvsname" => "my_kvsname kvsname=4711.0".to_owned(),
                    "put" => {
                        assert!(words["value"].len() < most_value && words["key"].len() < 64);
                        news += &format!("{}={} ", words["key"], words["value"]);
                        "put_result rc=0".to_owned()
                    }
                    "get" => format!("get_result rc=0 value={}", values[words["key"]]),
                    "barrier_in" => {
                        in_barrier += 1;
                        continue;
                    }
                    "finalize" => "finalize_ack".to_owned(),
                    other => panic!("no command is called {other}"),
                };
                _ = (&sockets[at]).write_all(format!("cmd={reply}\n").as_bytes());
            }
            if in_barrier == sockets.len() {
                in_barrier = 0;
                for (key, value) in fence(std::mem::take(&mut news)).split_whitespace().map(pair) {
                    assert!(values.insert(key.to_owned(), value.to_owned()).is_none(), "{key}");
                }
                sockets.iter().for_each(|mut it| _ = it.write_all(b"cmd=barrier_out\n"));
            }
        }
        requests
    }
}

fn pair(word: &str) -> (&str, &str) {
    word.split_once('=').unwrap()
}
