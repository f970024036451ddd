//! A rank that hands its entry to its crew's leader, and asks the store for what that tells it to.

use std::io;

use rondel_transport::network::Directory;
use rondel_transport::process::Deadline;

use super::words::{self, ENTRIES, FETCH, Mate, PUBLISH};
use super::{Store, packing};

pub struct Follower {
    leader: Mate,
    ranks: usize,
}

impl Follower {
    pub fn new(leader: Mate, ranks: usize) -> Self {
        Self { leader, ranks }
    }

    pub fn exchange(
        &mut self,
        store: &mut dyn Store,
        own: &[u8],
        deadline: Deadline,
    ) -> io::Result<Directory> {
        self.follow(store, own, deadline).inspect_err(|cause| self.leader.dismiss(cause))
    }

    fn follow(
        &mut self,
        store: &mut dyn Store,
        own: &[u8],
        mut deadline: Deadline,
    ) -> io::Result<Directory> {
        let leader = &mut self.leader;
        leader.tell(ENTRIES, own, deadline)?;
        let values = leader.expect(PUBLISH, deadline)?;
        store.publish(leader.decode(&values)?, deadline)?;
        deadline.restart();
        loop {
            match leader.hear(deadline)? {
                (FETCH, keys) => {
                    let values = store.fetch(leader.decode(&keys)?, deadline)?;
                    leader.tell(FETCH, &words::encode(&values), deadline)?;
                }
                (ENTRIES, all) => {
                    return packing::unpack_entries(&all, self.ranks)
                        .ok_or_else(|| leader.garbled());
                }
                _ => return Err(leader.garbled()),
            }
        }
    }
}
