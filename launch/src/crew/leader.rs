//! The rank that gathers its crew's entries, deals out the requests, and hands round the result.

use std::io;

use rondel_transport::network::Directory;
use rondel_transport::process::Deadline;

use super::key::{Key, Topic};
use super::words::{self, ENTRIES, FETCH, Mate, PUBLISH};
use super::{Store, packing};
use crate::variables::Place;

pub struct Leader {
    place: Place,
    /// By rank.
    followers: Vec<Mate>,
    /// How many of them have a lower rank than the leader.
    own_turn: usize,
    /// The rising ranks of each crew of the job, from the first exchange on.
    crews: Vec<Vec<usize>>,
    exchanges: u32,
}

impl Leader {
    pub fn new(place: Place, mut followers: Vec<Mate>) -> Self {
        followers.sort_by_key(Mate::rank);
        let own_turn = followers.partition_point(|it| it.rank() < place.rank);
        Self { place, followers, own_turn, crews: Vec::new(), exchanges: 0 }
    }

    pub fn exchange(
        &mut self,
        store: &mut dyn Store,
        own: &[u8],
        deadline: Deadline,
    ) -> io::Result<Directory> {
        let all = self.lead(store, own, deadline);
        all.inspect_err(|cause| self.followers.drain(..).for_each(|it| it.dismiss(cause)))
    }

    fn lead(
        &mut self,
        store: &mut dyn Store,
        own: &[u8],
        mut deadline: Deadline,
    ) -> io::Result<Directory> {
        self.exchanges += 1;
        let topic = Topic::Entries(self.exchanges);
        let entries = self.followers.iter_mut().map(|it| it.expect(ENTRIES, deadline));
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        entries.insert(self.own_turn, own.to_vec());
        let mut values = vec![(topic, packing::pack_entries(&entries))];
        if self.crews.is_empty() {
            values.push((Topic::Ranks, packing::pack_ranks(&self.own_crew())));
        }
        self.publish(store, values, deadline)?;

        deadline.restart();
        if self.crews.is_empty() {
            self.crews = self.find_crews(store, deadline)?;
        }
        let all = self.fetch_entries(store, topic, deadline)?;
        let packed = packing::pack_entries(&all);
        self.followers.iter_mut().try_for_each(|it| it.tell(ENTRIES, &packed, deadline))?;
        Ok(all.into_iter().collect())
    }

    fn own_crew(&self) -> Vec<usize> {
        let mut ranks = Vec::from_iter(self.followers.iter().map(Mate::rank));
        ranks.insert(self.own_turn, self.place.rank);
        ranks
    }

    /// Piece `n` of a value is put by the crew's `n`th rank, so the first by the rank in its key.
    fn publish(
        &mut self,
        store: &mut dyn Store,
        values: Vec<(Topic, Vec<u8>)>,
        deadline: Deadline,
    ) -> io::Result<()> {
        let crew = self.own_crew();
        let mut shares = vec![Vec::new(); crew.len()];
        for (topic, value) in values {
            for (n, piece) in packing::cut(&value, store.most_value_bytes()).into_iter().enumerate()
            {
                shares[n % crew.len()].push((Key::new(topic, crew[0], n), piece));
            }
        }
        let own = shares.remove(self.own_turn);
        for (follower, share) in self.followers.iter_mut().zip(shares) {
            follower.tell(PUBLISH, &words::encode(&share), deadline)?;
        }
        store.publish(own, deadline)
    }

    /// The lowest rank that no crew so far has is the lowest of its own, so no key is guessed.
    fn find_crews(
        &mut self,
        store: &mut dyn Store,
        deadline: Deadline,
    ) -> io::Result<Vec<Vec<usize>>> {
        let ranks = self.place.ranks;
        let (mut crews, mut is_found) = (Vec::new(), vec![false; ranks]);
        for first in 0..ranks {
            if !is_found[first] {
                let packed = self.fetch_values(store, Topic::Ranks, &[first], deadline)?.remove(0);
                let is_new = |&rank: &usize| !std::mem::replace(&mut is_found[rank], true);
                let crew = packing::unpack_ranks(&packed, first, ranks);
                let crew = crew.filter(|crew| crew.iter().all(is_new));
                crews.push(crew.ok_or_else(|| Key::new(Topic::Ranks, first, 0).garbled())?);
            }
        }
        Ok(crews)
    }

    fn fetch_entries(
        &mut self,
        store: &mut dyn Store,
        topic: Topic,
        deadline: Deadline,
    ) -> io::Result<Vec<Vec<u8>>> {
        let firsts = Vec::from_iter(self.crews.iter().map(|crew| crew[0]));
        let values = self.fetch_values(store, topic, &firsts, deadline)?;
        let mut all = vec![Vec::new(); self.place.ranks];
        for (crew, packed) in self.crews.iter().zip(values) {
            let entries = packing::unpack_entries(&packed, crew.len());
            let entries = entries.ok_or_else(|| Key::new(topic, crew[0], 0).garbled())?;
            crew.iter()
                .zip(entries.entries())
                .for_each(|(&rank, entry)| all[rank] = entry.to_vec());
        }
        Ok(all)
    }

    /// What the crews with these first ranks say on `topic`.
    fn fetch_values(
        &mut self,
        store: &mut dyn Store,
        topic: Topic,
        firsts: &[usize],
        deadline: Deadline,
    ) -> io::Result<Vec<Vec<u8>>> {
        let keys = Vec::from_iter(firsts.iter().map(|&first| Key::new(topic, first, 0)));
        let (mut values, mut owners, mut rest) = (Vec::new(), Vec::new(), Vec::new());
        for (key, piece) in keys.iter().zip(self.fetch_pieces(store, &keys, deadline)?) {
            let opened = packing::open_first(&piece, self.place.ranks);
            let (pieces, start) = opened.ok_or_else(|| key.garbled())?;
            rest.extend((1..pieces).map(|n| Key::new(topic, key.rank(), n)));
            owners.resize(rest.len(), values.len());
            values.push(start);
        }
        for (owner, piece) in owners.into_iter().zip(self.fetch_pieces(store, &rest, deadline)?) {
            values[owner].extend(piece);
        }
        Ok(values)
    }

    /// Each rank gets an equal run of the keys, the leader the first.
    fn fetch_pieces(
        &mut self,
        store: &mut dyn Store,
        keys: &[Key],
        deadline: Deadline,
    ) -> io::Result<Vec<Vec<u8>>> {
        let mut shares = keys.chunks(keys.len().div_ceil(self.followers.len() + 1).max(1));
        let Some(own) = shares.next() else { return Ok(Vec::new()) };
        for (follower, share) in self.followers.iter_mut().zip(shares.clone()) {
            follower.tell(FETCH, &words::encode(&share), deadline)?;
        }
        let mut pieces = store.fetch(own.to_vec(), deadline)?;
        for (follower, share) in self.followers.iter_mut().zip(shares) {
            let body = follower.expect(FETCH, deadline)?;
            let fetched: Vec<Vec<u8>> = follower.decode(&body)?;
            if fetched.len() != share.len() {
                return Err(follower.garbled());
            }
            pieces.extend(fetched);
        }
        Ok(pieces)
    }
}
