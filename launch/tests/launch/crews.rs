//! How the ranks of a node share the requests to a PMI-1 server.

use std::io::{BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::{Command, Stdio};
use std::sync::mpsc::channel;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::stand_in::{self, Client};
use crate::{LONG, Rank, SHORT, connect, exchange_all_sizes, take_part};

/// Serves a job whose rank R is on node `nodes[R]`, and calls `on_barrier` with each one's number.
/// Gives its ranks, and for each node the requests of those.
fn job(
    nodes: &[usize],
    most_value: usize,
    on_barrier: impl Fn(usize) + Clone + Send + 'static,
) -> (Vec<Client>, Vec<JoinHandle<Vec<usize>>>) {
    let count = nodes.iter().max().unwrap() + 1;
    // One channel from each node to each.
    let mut to = vec![Vec::new(); count];
    let mut inlet = |from: usize| {
        let (sender, receiver) = channel::<String>();
        to[from].push(sender);
        receiver
    };
    let from = Vec::from_iter((0..count).map(|_| Vec::from_iter((0..count).map(&mut inlet))));
    let (mut clients, mut servers) = (Vec::new(), Vec::new());
    for (node, (to, from)) in to.into_iter().zip(from).enumerate() {
        let own = Vec::from_iter((0..nodes.len()).filter(|&rank| nodes[rank] == node));
        let (server, its_clients) = stand_in::node(node, &own, nodes.len(), most_value);
        clients.extend(own.into_iter().zip(its_clients));
        let (on_barrier, mut barriers) = (on_barrier.clone(), 0);
        let fence = move |news: String| {
            barriers += 1;
            on_barrier(barriers);
            to.iter().for_each(|to| _ = to.send(news.clone()));
            from.iter().map(|from| from.recv_timeout(LONG).expect("a node is missing")).collect()
        };
        servers.push(thread::spawn(move || server.serve(LONG, fence)));
    }
    clients.sort_by_key(|it| it.0);
    (clients.into_iter().map(|it| it.1).collect(), servers)
}

fn assert_all_take_part(clients: Vec<Client>) {
    let ranks = Vec::from_iter(clients.iter().map(|it| Rank::start(&it.variables, LONG)));
    ranks.into_iter().enumerate().for_each(|(number, it)| it.assert_was(number, clients.len()));
}

#[test]
fn entries_of_any_size_arrive_however_the_ranks_lie() {
    let mut random = fastrand::Rng::with_seed(1);
    let scattered = Vec::from_iter((0..3).chain((0..40).map(|_| random.usize(..3))));
    for nodes in [&[0, 0, 0][..], &[0, 0, 1, 1, 2], &[0, 1, 2, 0, 1], &[2, 1, 0], &scattered] {
        for most_value in [23, 1024] {
            let (clients, servers) = job(nodes, most_value, |_| ());
            assert_all_take_part(clients);
            servers.into_iter().for_each(|it| _ = it.join().unwrap());
        }
    }
}

#[test]
#[ignore = "needs root, for network namespaces and other users"]
fn ranks_of_a_node_may_differ_in_network_namespace_and_user() {
    let (clients, _servers) = job(&[0; 6], 1024, |_| ());
    thread::scope(|threads| {
        for (rank, client) in clients.iter().enumerate() {
            threads.spawn(move || {
                // SAFETY: neither takes a pointer, and both change only this thread.
                unsafe {
                    assert!(rank % 3 != 0 || libc::unshare(libc::CLONE_NEWNET) == 0);
                    assert!(rank % 2 != 0 || libc::syscall(libc::SYS_setuid, 60000 + rank) == 0);
                }
                assert_eq!(take_part(&client.variables, LONG).unwrap(), (rank, 6));
            });
        }
    });
}

#[test]
#[ignore = "needs root, for a network namespace in which all sockets are this test's"]
fn strangers_at_a_crews_socket_are_told_nothing_and_disturb_nobody() {
    // SAFETY: it takes no pointer, and moves only this thread and those that it starts.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
    let (keep, strangers) = channel();
    let (clients, _servers) = job(&[0; 3], 1024, move |barrier| {
        let sockets = std::fs::read_to_string("/proc/thread-self/net/unix").unwrap();
        let name = sockets.lines().find_map(|it| Some(it.split_once(" @")?.1));
        for words in [&[][..], &[0; 24], &[1; 500]].into_iter().filter(|_| barrier == 2) {
            let address = SocketAddr::from_abstract_name(name.unwrap()).unwrap();
            let mut stranger = UnixStream::connect_addr(&address).unwrap();
            stranger.write_all(words).unwrap();
            keep.send(stranger).unwrap();
        }
    });
    assert_all_take_part(clients);
    let is_told = |it: UnixStream| BufReader::new(it).fill_buf().is_ok_and(|it| !it.is_empty());
    assert_eq!(Vec::from_iter(strangers.try_iter().map(is_told)), [false; 3]);
}

#[test]
fn a_rank_that_stalls_or_leaves_between_exchanges_fails_its_node() {
    // Any of them may lead.
    for odd in 0..3 {
        for stays in [true, false] {
            let (clients, _servers) = job(&[0; 3], 1024, |_| ());
            let others = (0..3).filter(|&rank| rank != odd);
            let others =
                Vec::from_iter(others.map(|it| Rank::start(&clients[it].variables, SHORT)));
            let mut launcher = connect(&clients[odd].variables, LONG).unwrap().unwrap();
            launcher.exchange(&crate::entry(0, odd)).unwrap();
            let _idle = stays.then_some(launcher);
            let text = match stays {
                true => "no answer within 700ms; every rank must join",
                false => &format!("rank {odd} gave up or died"),
            };
            others.into_iter().for_each(|it| it.assert_failed(&["PMI_FD=", text]));
        }
    }
}

/// Runs itself as the ranks.
#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn each_mpi_launcher_carries_the_entries_of_several_nodes() {
    let variable = |name: &str| std::env::var(name).ok();
    if let Some(rank) = variable("PMI_RANK").or(variable("PMIX_RANK")) {
        let rank: usize = rank.parse().unwrap();
        let look_up = |name: &str| match name {
            "RONDEL_NODE" => Some(["a", "b", "a", "c", "b"][rank].to_owned()),
            name => variable(name),
        };
        let launcher = rondel_launch::from_variables(&look_up, LONG).unwrap().unwrap();
        return assert_eq!(exchange_all_sizes(launcher).unwrap(), (rank, 5));
    }
    let mpis = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.ci/mpis")).output().unwrap();
    assert!(mpis.status.success() && !mpis.stdout.is_empty(), "{mpis:?}");
    for line in String::from_utf8(mpis.stdout).unwrap().lines() {
        let mut command = Command::new("timeout");
        command.args(["-k", "2s", "40s"]).args(line.split('\t').nth(2).unwrap().split(' '));
        command.args(["-n", "5"]).arg(std::env::current_exe().unwrap());
        let job =
            command.args(["--ignored", "--exact", thread::current().name().unwrap()]).output();
        let job = job.unwrap();
        let passes = String::from_utf8_lossy(&job.stdout).matches("1 passed").count();
        assert!(job.status.success() && passes == 5, "{line}: {job:?}");
    }
}

/// The exchanges of a job with shared memory and TCP: cards, addresses, and three times "all is well".
/// Of a card, 26 bytes are drawn at random, and the rest is much the same throughout a node.
fn start_up_entry(exchange: usize, rank: usize, node: usize) -> Vec<u8> {
    let (of_node, of_rank) = [(30, 26), (7, 3), (0, 0), (0, 0), (0, 0)][exchange];
    let drawn = |seed: usize, len| {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        (0..len).map(move |_| random.u8(..))
    };
    [b'+'].into_iter().chain(drawn(!node, of_node)).chain(drawn(rank, of_rank)).collect()
}

const NODE: &str = "STAND_IN_NODE";
/// For a whole job of many ranks, on few cores.
const VERY_LONG: Duration = Duration::from_secs(240);

/// Runs a node's server and ranks. Each line to the parent is answered with those of all nodes.
fn be_node(node: usize, nodes: usize, per_node: usize) {
    let (own, ranks) = (Vec::from_iter(node * per_node..(node + 1) * per_node), nodes * per_node);
    // A rank that is not interrupted gives its copy of all entries back sooner.
    // SAFETY: the parameters are all integers, and valid for the call.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
    let (server, clients) = stand_in::node(node, &own, ranks, 1024);
    let start_up = move |client: Client| {
        let mut launcher = connect(&client.variables, VERY_LONG).unwrap().unwrap();
        let rank = launcher.rank();
        for exchange in 0..5 {
            let all = launcher.exchange(&start_up_entry(exchange, rank, node)).unwrap();
            assert_eq!(all.entries().len(), ranks);
            // Between them, a node's ranks check every entry.
            for peer in (rank % per_node..ranks).step_by(per_node) {
                assert_eq!(all.entry(peer), start_up_entry(exchange, peer, peer / per_node));
            }
        }
    };
    let threads = Vec::from_iter(clients.into_iter().map(|it| thread::spawn(move || start_up(it))));
    let requests = server.serve(VERY_LONG, |news| {
        println!("\nfence {news}");
        std::io::stdin().lines().next().unwrap().unwrap()
    });
    threads.into_iter().for_each(|it| it.join().unwrap());
    println!("\nrequests {}", String::from_iter(requests.iter().map(|it| format!("{it} "))));
}

/// The requests of each rank of each node. A node is a process, since one has too few descriptors.
fn count_requests(nodes: usize, per_node: usize) -> Vec<Vec<usize>> {
    let start = |node| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
        command.env(NODE, format!("{node} {nodes} {per_node}"));
        // The ranks then use each other's memory again, which saves most of the time.
        let reuse = ["arena_max=1", "mmap_threshold=33554432", "trim_threshold=1073741824"];
        command.env("GLIBC_TUNABLES", reuse.map(|it| format!("glibc.malloc.{it}")).join(":"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let is_report = |line: &String| line.starts_with("fence ") || line.starts_with("requests ");
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        (child, lines.map(Result::unwrap).filter(is_report))
    };
    let mut children = Vec::from_iter((0..nodes).map(start));
    loop {
        let lines =
            Vec::from_iter(children.iter_mut().map(|it| it.1.next().expect("it has failed")));
        let news = lines.iter().map(|line| line.strip_prefix("fence ")).collect::<Option<String>>();
        let Some(news) = news else {
            children.iter_mut().for_each(|it| assert!(it.0.wait().unwrap().success()));
            return lines.iter().map(|line| numbers(&line["requests ".len()..])).collect();
        };
        children.iter().for_each(|it| writeln!(it.0.stdin.as_ref().unwrap(), "{news}").unwrap());
    }
}

fn numbers(text: &str) -> Vec<usize> {
    text.split_whitespace().map(|it| it.parse().unwrap()).collect()
}

#[test]
fn the_requests_of_each_of_10_000_ranks_grow_with_the_nodes_and_not_with_the_ranks() {
    if let Ok(node) = std::env::var(NODE) {
        let [node, nodes, per_node] = numbers(&node).try_into().unwrap();
        return be_node(node, nodes, per_node);
    }
    let [few, many] = [(100, 10), (100, 100)].map(|(nodes, per_node)| {
        let requests = count_requests(nodes, per_node);
        let of_server = requests.iter().map(|it| it.iter().sum::<usize>()).max().unwrap();
        let mut of_ranks = requests.concat();
        of_ranks.sort();
        let (median, most) = (of_ranks[of_ranks.len() / 2], of_ranks[of_ranks.len() - 1]);
        println!("{nodes} nodes of {per_node}: median {median}, most {most}, server {of_server}");
        assert_eq!(of_ranks.len(), nodes * per_node);
        assert!(most <= 20 + nodes + 10 * nodes.div_ceil(per_node));
        assert!(of_server <= 13 * per_node + 11 * nodes);
        most
    });
    assert!(many <= few, "ten times the ranks on the same nodes ask no more often");
}
