//! PMI-1, against a server that is stricter and odder than the real ones.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use rondel_launch::pmi::Reply;

use crate::{LONG, Rank, SHORT};

/// Serves a job of one, with `odd` in place of the reply to one command. Also gives its commands.
fn job(
    most_value: usize,
    odd: Option<(&'static str, &'static str)>,
) -> (Rank, UnixStream, Arc<Mutex<Vec<String>>>) {
    let (client, mut server) = UnixStream::pair().unwrap();
    let commands = Arc::new(Mutex::new(Vec::new()));
    let log = commands.clone();
    std::thread::spawn(move || {
        let mut values = HashMap::new();
        for line in BufReader::new(server.try_clone().unwrap()).lines().map_while(Result::ok) {
            let words: HashMap<_, _> =
                line.split(' ').filter_map(|it| it.split_once('=')).collect();
            log.lock().unwrap().push(words["cmd"].to_owned());
            let reply = match words["cmd"] {
                "init" => "rc=0 cmd=response_to_init pmi_version=1\n".to_owned(),
                "get_maxes" => format!("cmd=maxes vallen_max={most_value} rc=0 keylen_max=32\n"),
                "get_my_kvsname" => "cmd=my_kvsname  rc=0 kvsname=space \n".to_owned(),
                "put" => {
                    let fits = words["value"].len() < most_value && line.len() < 1023;
                    let old = values.insert(words["key"].to_owned(), words["value"].to_owned());
                    format!("cmd=put_result rc={}\n", u8::from(!fits || old.is_some()))
                }
                "barrier_in" => "cmd=barrier_out\n".to_owned(),
                "get" => match values.get(words["key"]) {
                    Some(value) => format!("cmd=get_result value={value} msg=success\n"),
                    None => "cmd=get_result rc=-1\n".to_owned(),
                },
                _ => "cmd=finalize_ack\n".to_owned(),
            };
            let reply = odd.filter(|odd| odd.0 == words["cmd"]).map_or(&*reply, |odd| odd.1);
            let (start, end) = reply.split_at(reply.len() / 2);
            [start, end].iter().for_each(|half| _ = server.write_all(half.as_bytes()));
        }
    });
    let variables = format!("PMI_FD={} PMI_RANK=0 PMI_SIZE=1", client.as_raw_fd());
    (Rank::start(variables, if odd.is_some() { SHORT } else { LONG }), client, commands)
}

#[test]
fn entries_are_cut_to_what_the_server_takes_and_the_rank_then_finalizes() {
    for most_value in [33, 126, 1024, 1 << 20] {
        let (rank, _descriptor, commands) = job(most_value, None);
        rank.assert_was(0, 1);
        assert_eq!(commands.lock().unwrap().last().unwrap(), "finalize");
    }
}

#[test]
fn a_server_that_refuses_stalls_or_babbles_is_an_error() {
    let cases = [
        ("init", "cmd=response_to_init rc=-1\n", "it refused"),
        ("init", "hello\n", "expected cmd=response_to_init, but got \"hello\""),
        ("init", "x".repeat(9000).leak(), "its reply does not end"),
        ("get_maxes", "cmd=maxes keylen_max=64\n", "there is no vallen_max"),
        ("get_maxes", "cmd=maxes keylen_max=64 vallen_max=0\n", "values of only 0 bytes"),
        ("get_maxes", "cmd=maxes keylen_max=4 vallen_max=99\n", "no key as long as"),
        ("barrier_in", "", "no answer within 700ms; every rank must join"),
        ("get", "cmd=get_result rc=-1 msg=key_not_found\n", "key_not_found"),
        ("get", "cmd=get_result value=zé\n", "garbled"),
        ("get", "cmd=get_result value=m\n", "garbled"),
    ];
    for (command, reply, text) in cases {
        let (rank, _descriptor, commands) = job(1024, Some((command, reply)));
        rank.assert_failed(&["PMI_FD=", text]);
        assert_ne!(commands.lock().unwrap().last().unwrap(), "finalize");
    }
}

#[test]
fn replies_are_read_by_whole_keys() {
    let reply = Reply::parse(b"xsize=1 word size=2 value=a=b cmd=set rc=0\r\n", "set").unwrap();
    assert_eq!((reply.number("size"), reply.text("value")), (Ok(2), Ok("a=b")));
    assert!(reply.text("word").is_err() && reply.number("value").is_err());
    assert!(Reply::parse(b"cmd=set \xff", "set").unwrap_err().contains("is not text"));
}
