//! A seeded network in memory, for tests.
//!
//! It delays frames, reorders them across peers, cuts messages at odd places, misaligns payloads,
//! runs out of room, and by chance passes messages by reference, holds payloads and writes named ones once.
//! Some networks have loans taken by reads, which finish late or fail.
//! A test may also cut its links, or have it report only the departures that a real network would.

use std::collections::{HashMap, VecDeque};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use rondel_transport::{
    Arrival, Frame, Frames, Header, Hold, Liveness, Name, Reference, RemoteMemory, Room,
};

/// The payload starts at `bytes[padding]`.
struct Parcel {
    header: Header,
    padding: usize,
    bytes: Vec<MaybeUninit<u8>>,
}

struct Read {
    reference: Reference,
    bytes: Range<usize>,
    place: Option<usize>,
    header: Header,
    is_recalled: bool,
}

#[derive(Default)]
struct Link {
    parcels: VecDeque<Parcel>,
    /// Those whose payloads the receiver holds, which still take room.
    holds: HashMap<u8, Parcel>,
    closed: bool,
    has_died: bool,
    is_cut: bool,
    /// Whether its receiver would have a connection to its sender.
    is_watched: bool,
    /// The address and length of each loan that stands, by its number.
    loans: HashMap<u64, (usize, usize)>,
}

/// One rank's end of the network.
pub struct Simulated {
    rank: usize,
    ranks: usize,
    /// The link from `from` to `to` is number `to * ranks + from`.
    links: Arc<Mutex<Vec<Link>>>,
    random: fastrand::Rng,
    most_piece_bytes: usize,
    most_parcels: usize,
    reserved: Option<Parcel>,
    /// The name of what is reserved, and the last few named payloads.
    name: Option<Name>,
    named: VecDeque<(Name, Vec<MaybeUninit<u8>>)>,
    received: Option<Parcel>,
    /// The sender and the number of a hold on that.
    hold: Option<(usize, u8)>,
    departure_reported: Vec<bool>,
    loans_made: u64,
    /// Those from each peer, unless its loans are viewed.
    reads: Option<Vec<VecDeque<Read>>>,
    /// Whether it ever sends by reference.
    pub may_refer: bool,
    /// Whether it hears only of the departures of peers that it has expected, or exchanged frames with.
    pub is_network: bool,
}

/// The ends of a network of `ranks` ranks, whose character and every choice follow from `seed`.
pub fn network(ranks: usize, seed: u64) -> Vec<Simulated> {
    let mut random = fastrand::Rng::with_seed(seed);
    let links = Arc::new(Mutex::new((0..ranks * ranks).map(|_| Link::default()).collect()));
    let most_piece_bytes = [40, 700, 20_000][random.usize(..3)];
    let most_parcels = [1, 4, 1000][random.usize(..3)];
    let has_reads = seed.is_multiple_of(2);
    let end = |rank| Simulated {
        rank,
        ranks,
        links: Arc::clone(&links),
        random: random.fork(),
        most_piece_bytes,
        most_parcels,
        reserved: None,
        name: None,
        named: VecDeque::new(),
        received: None,
        hold: None,
        departure_reported: vec![false; ranks],
        loans_made: 0,
        reads: has_reads.then(|| (0..ranks).map(|_| VecDeque::new()).collect()),
        may_refer: true,
        is_network: false,
    };
    (0..ranks).map(end).collect()
}

impl Simulated {
    fn link<R>(&self, from: usize, to: usize, visit: impl FnOnce(&mut Link) -> R) -> R {
        let mut links = self.links.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        visit(&mut links[to * self.ranks + from])
    }

    /// Loses any number of the last frames on the way to `peer`.
    #[allow(dead_code, reason = "not every test binary uses it")]
    pub fn lose_some(&mut self, peer: usize) {
        let kept = self.random.usize(..4);
        self.link(self.rank, peer, |link| link.parcels.truncate(kept));
    }

    /// Lets nothing more through to `peer`, which then finds this rank unreachable.
    #[allow(dead_code, reason = "not every test binary uses it")]
    pub fn cut(&mut self, peer: usize) {
        self.lose_some(peer);
        self.link(self.rank, peer, |link| (link.is_cut, link.closed) = (true, true));
    }

    /// The start of what `peer` has lent, if the loan stands and has `len` bytes.
    fn loan_from(&self, peer: usize, reference: Reference, len: usize) -> Option<*const u8> {
        let (start, lent) =
            self.link(peer, self.rank, |it| it.loans.get(&reference[0]).copied())?;
        (len <= lent).then(|| std::ptr::with_exposed_provenance(start))
    }

    /// By chance, finishes or fails the oldest read from `peer`.
    fn finish_read(&mut self, peer: usize) -> Option<Frame> {
        let reads = self.reads.as_mut().map(|all| &mut all[peer]);
        let Read { reference, bytes, place, header, is_recalled } =
            reads.filter(|it| !it.is_empty() && self.random.bool())?.pop_front()?;
        let is_cut = self.link(peer, self.rank, |link| link.is_cut);
        let lent = self.loan_from(peer, reference, bytes.end);
        let lent = lent.filter(|_| !is_recalled && !is_cut && self.random.usize(..200) > 0);
        let room = vec![MaybeUninit::uninit(); bytes.len()];
        let own = self.received.insert(Parcel { header, padding: 0, bytes: room });
        let to = place
            .map_or(own.bytes.as_mut_ptr().cast(), std::ptr::with_exposed_provenance_mut::<u8>);
        // SAFETY: the loan stands, and the place has not been recalled.
        lent.inspect(|it| unsafe { to.copy_from(it.add(bytes.start), bytes.len()) });
        Some(Frame { peer, header, payload: to, len: lent.map_or(0, |_| bytes.len()) })
    }
}

// SAFETY: room or a held payload is a heap buffer that stays until it is posted or released.
unsafe impl Frames for Simulated {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.ranks
    }

    fn piece_bytes(&mut self, _peer: usize) -> usize {
        self.random.usize(1..=self.most_piece_bytes)
    }

    fn reserve(&mut self, peer: usize, len: usize) -> Option<*mut u8> {
        self.expect(peer);
        if self.link(self.rank, peer, |link| link.parcels.len() + link.holds.len())
            >= self.most_parcels
        {
            return None;
        }
        self.name = None;
        let padding = self.random.usize(..8);
        let bytes = vec![MaybeUninit::uninit(); padding + len];
        let parcel = self.reserved.insert(Parcel { header: Header::default(), padding, bytes });
        Some(parcel.bytes[padding..].as_mut_ptr().cast())
    }

    fn reserve_named(&mut self, peer: usize, name: Name) -> Option<Room> {
        let start = self.reserve(peer, name.bytes[1] - name.bytes[0])?;
        let known = self.named.iter().find(|it| it.0 == name);
        // SAFETY: equal names have equal lengths.
        known.inspect(|it| unsafe { start.copy_from(it.1.as_ptr().cast(), it.1.len()) });
        self.name = known.is_none().then_some(name);
        Some(Room { start, is_filled: known.is_some() })
    }

    unsafe fn post(&mut self, peer: usize, header: &Header, len: usize) {
        let parcel = Parcel { header: *header, ..self.reserved.take().expect("room was reserved") };
        assert_eq!(parcel.bytes.len(), parcel.padding + len);
        if let Some(name) = self.name.take() {
            self.named.truncate(3);
            self.named.push_front((name, parcel.bytes[parcel.padding..].into()));
        }
        self.link(self.rank, peer, |link| link.parcels.extend((!link.is_cut).then_some(parcel)));
    }

    fn gathers_frames(&mut self, _peer: usize) -> bool {
        self.is_network
    }

    fn flush(&mut self) {}

    fn receive(&mut self) -> Option<Arrival> {
        assert!(self.received.is_none(), "the last frame was not released");
        let peer = self.random.usize(..self.ranks);
        if let Some(read) = self.finish_read(peer) {
            return Some(Arrival::Frame(read));
        }
        let (parcel, closed) = self.link(peer, self.rank, |link| {
            link.is_watched |= !self.is_network || !link.parcels.is_empty();
            (link.parcels.pop_front(), link.closed && link.is_watched)
        });
        if let Some(parcel) = parcel {
            let Parcel { header, padding, bytes } = self.received.insert(parcel);
            let (payload, len) = (bytes[*padding..].as_ptr().cast(), bytes.len() - *padding);
            return Some(Arrival::Frame(Frame { peer, header: *header, payload, len }));
        }
        let is_news = closed && !std::mem::replace(&mut self.departure_reported[peer], true);
        is_news.then_some(Arrival::Departure(peer))
    }

    unsafe fn release(&mut self, peer: usize) {
        let parcel = self.received.take().expect("a frame was received");
        if let Some((_, hold)) = self.hold.take() {
            self.link(peer, self.rank, |link| link.holds.insert(hold, parcel));
        }
    }

    fn hold(&mut self, peer: usize) -> Option<Hold> {
        assert!(self.received.is_some() && self.hold.is_none(), "no frame has just come");
        let free =
            self.link(peer, self.rank, |link| (0..u8::MAX).find(|it| !link.holds.contains_key(it)));
        self.hold = free.filter(|_| self.random.usize(..8) > 0).map(|it| (peer, it));
        self.hold.map(|it| Hold(it.1))
    }

    fn recall(&mut self, peer: usize) {
        let reads = self.reads.iter_mut().flat_map(|all| &mut all[peer]);
        reads.for_each(|it| it.is_recalled = true);
    }

    fn unhold(&mut self, peer: usize, Hold(hold): Hold) {
        if self.hold.take_if(|it| *it == (peer, hold)).is_none() {
            let mut parcel =
                self.link(peer, self.rank, |link| link.holds.remove(&hold)).expect("it is held");
            parcel.bytes.fill(MaybeUninit::new(0xee));
            std::hint::black_box(&parcel.bytes);
        }
    }
}

// SAFETY: a loan is read only while it stands, since the ranks of a test take turns.
unsafe impl RemoteMemory for Simulated {
    fn refer(&mut self, peer: usize, bytes: *const [u8], _saved_copies: u32) -> Option<Reference> {
        if !self.may_refer || self.random.bool() {
            return None;
        }
        self.loans_made += 1;
        let loan = (bytes.expose_provenance(), bytes.len());
        self.link(self.rank, peer, |link| link.loans.insert(self.loans_made, loan));
        Some([self.loans_made, 0, 0, 0])
    }

    fn take_back(&mut self, peer: usize, reference: Reference) {
        self.link(self.rank, peer, |link| link.loans.remove(&reference[0])).expect("it stood");
    }

    fn withdraw(&mut self, peer: usize, reference: Reference) {
        self.take_back(peer, reference);
    }

    fn view(&mut self, peer: usize, reference: Reference, len: usize) -> Option<*const u8> {
        self.loan_from(peer, reference, len).filter(|_| self.random.usize(..8) > 0)
    }

    fn read_bytes(&mut self, peer: usize) -> Option<usize> {
        self.reads.is_some().then(|| self.piece_bytes(peer))
    }

    unsafe fn read(
        &mut self,
        peer: usize,
        reference: Reference,
        bytes: Range<usize>,
        place: Option<NonNull<u8>>,
        header: Header,
    ) -> bool {
        assert!(!bytes.is_empty());
        let place = place.map(|it| it.as_ptr().expose_provenance());
        let read = Read { reference, bytes, place, header, is_recalled: false };
        let reads = self.reads.as_mut().filter(|_| self.random.usize(..200) > 0);
        reads.map(|all| all[peer].push_back(read)).is_some()
    }

    fn is_lent(&mut self, peer: usize, reference: Reference) -> bool {
        self.loan_from(peer, reference, 0).is_some()
    }
}

impl Liveness for Simulated {
    fn has_network(&self) -> bool {
        self.is_network
    }

    fn expect(&mut self, peer: usize) {
        self.link(peer, self.rank, |link| link.is_watched = true);
    }

    fn why_unreachable(&self, peer: usize) -> Option<String> {
        self.link(peer, self.rank, |link| link.is_cut).then(|| "its link is cut".to_owned())
    }

    fn has_died(&self, peer: usize) -> bool {
        self.link(peer, self.rank, |link| link.has_died)
    }

    fn announce_death(&mut self) {
        (0..self.ranks).for_each(|peer| self.link(self.rank, peer, |link| link.has_died = true));
    }

    fn leave(&mut self) {
        for peer in (0..self.ranks).filter(|&peer| peer != self.rank) {
            self.link(self.rank, peer, |link| link.closed = true);
        }
    }
}

impl Drop for Simulated {
    fn drop(&mut self) {
        self.leave();
    }
}
