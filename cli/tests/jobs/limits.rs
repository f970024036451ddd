//! Ranks that lower their own limits. Running out is an error, never a signal or an abort.

use std::fs::File;

use rondel::ErrorKind::{OutOfMemory, PeerFailed, Startup, Unreachable};
use rondel::Sum;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::ranks::{ThisTest, is_rank, own_bytes, pass};
use crate::seccomp::forbid;

/// Runs `body` with a lower limit, which would otherwise hinder the test's own report.
fn limited<R>(resource: Resource, most: u64, body: impl FnOnce() -> R) -> R {
    let usual = getrlimit(resource);
    setrlimit(resource, Rlimit { current: Some(most), ..usual }).unwrap();
    let result = body();
    setrlimit(resource, usual).unwrap();
    result
}

/// Joins under a limit, and says how that went.
fn say_how_joining_goes(resource: Resource, most: u64) {
    match limited(resource, most, rondel::init) {
        Ok(_) => println!("said: joined"),
        Err(error) if error.kind() == Startup => println!("said: {error}"),
        Err(error) => panic!("{:?}: {error}", error.kind()),
    }
}

/// mpich#4631
#[test]
fn shared_memory_that_cannot_be_sized_is_an_error_at_start_up() {
    if is_rank() {
        return say_how_joining_goes(Resource::Fsize, 64 << 10);
    }
    let said = pass(ThisTest::new().start(2, &[]));
    assert!(said[0].contains("cannot size shared memory") && said[0].contains("ulimit -f"));
    assert!(said[1].contains("rank 0"), "{said:?}");
}

/// mpich#4631
#[test]
fn shared_memory_that_cannot_be_mapped_is_an_error_at_start_up() {
    if is_rank() {
        return say_how_joining_goes(Resource::As, own_bytes("VmSize") + (4 << 20));
    }
    for said in pass(ThisTest::new().start(8, &[])) {
        assert!(said.contains("cannot map shared memory"), "{said}");
    }
}

#[test]
fn each_descriptor_that_is_lacking_at_start_up_is_an_error() {
    const MOST: usize = 24;
    if is_rank() {
        let most = std::env::var("DESCRIPTORS").unwrap().parse().unwrap();
        return say_how_joining_goes(Resource::Nofile, most);
    }
    for transport in ["shm", "tcp"] {
        let start = |most: usize| {
            let most = most.to_string();
            let variables = [
                ("DESCRIPTORS", &*most),
                ("RONDEL_TRANSPORT", transport),
                ("RONDEL_TIMEOUT", "2s"),
            ];
            ThisTest::new().start(2, &variables)
        };
        // Side by side, since a rank may wait for one that has given up.
        let jobs: Vec<_> = (3..MOST).map(start).collect();
        for said in jobs.into_iter().map(pass).filter(|said| said != &["joined"; 2]) {
            assert!(said.iter().any(|it| it.contains("Too many open files")), "{said:?}");
        }
        assert_ne!(pass(start(3)), ["joined"; 2]);
        assert_eq!(pass(start(MOST)), ["joined"; 2]);
    }
}

#[test]
fn a_connection_that_has_no_descriptor_fails_the_call_that_needs_it() {
    if !is_rank() {
        return drop(pass(ThisTest::new().start(2, &[("RONDEL_TRANSPORT", "tcp")])));
    }
    let call = |comm: &rondel::Comm| comm.allreduce(&mut [1], Sum).unwrap_err();
    // With no helper, nothing lets the peer in before the descriptors are gone.
    let comm = rondel::Settings::from_env().unwrap().progress(rondel::Progress::Poll).init();
    let comm = comm.unwrap();
    if comm.rank() == 1 {
        let error = call(&comm);
        return assert!(error.to_string().contains("rank 0"), "{error}");
    }
    let error = limited(Resource::Nofile, 64, || {
        let _hoard = Vec::from_iter(std::iter::from_fn(|| File::open("/dev/null").ok()));
        call(&comm)
    });
    let text = error.to_string();
    let says_why = text.contains("Too many open files") && text.contains("`ulimit -n`");
    assert!(!text.contains("RONDEL_IFACE"), "{text}");
    assert!(error.kind() == Unreachable && says_why, "{error}");
}

#[test]
fn scratch_beyond_the_address_space_fails_the_call_on_every_rank() {
    if !is_rank() {
        return drop(pass(ThisTest::new().start(2, &[])));
    }
    let comm = rondel::init().unwrap();
    // In place, a block must be kept aside. Its pages are never touched.
    let mut values = vec![0_u8; 256 << 20];
    let (most, kind) = match comm.rank() {
        0 => (own_bytes("VmSize") + (16 << 20), OutOfMemory),
        _ => (own_bytes("VmSize") + (4 << 30), PeerFailed),
    };
    let error = limited(Resource::As, most, || comm.alltoall(&mut values)).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains("out of memory"), "{error}");
    assert_eq!(comm.iallreduce([1], Sum).unwrap().wait().unwrap(), [2]);
}

/// ompi#4948
#[test]
fn ranks_that_may_not_read_each_others_memory_still_move_large_vectors() {
    if !is_rank() {
        return drop(pass(ThisTest::new().start(2, &[])));
    }
    [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev].into_iter().for_each(forbid);
    let comm = rondel::init().unwrap();
    let mut values = vec![comm.rank() + 1; 1 << 20];
    comm.allreduce(&mut values, Sum).unwrap();
    assert!(values.iter().all(|&it| it == 3));
}
