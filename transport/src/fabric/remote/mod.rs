//! Loans across the fabric: a receiver has its NIC read the sender's memory. See `docs/transports.md`.
//!
//! No provider can take back a read, or promise that a peer's is over. So loans and reads have an
//! endpoint of their own, and anything that goes wrong closes it, which ends them all at once. The rank
//! tells its partners, and their messages go on in frames. After a pause it opens another.

mod reads;
mod session;

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::event::epoll;

use super::endpoint::{BufferId, Recipe};
use super::wire::Notice;
use crate::network::Site;
use crate::{Frame, Header, Reference};
use reads::{Arrived, Read};
use session::Session;

/// A shorter message fits its sender's credit, and so need not wait for its recv.
const LEAST_LOAN_BYTES: usize = 512 << 10;

/// A read with no place has at most so many bytes, which stay in the second-level cache.
pub const READ_BYTES: usize = 256 << 10;

/// The pause after closing, in which partners close too. It doubles while no read or loan succeeds.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(600)];

/// Where a peer lends.
struct Lender {
    session: u64,
    address: Vec<u8>,
}

enum Way<'a> {
    Read,
    Copied(&'a str),
}

/// One rank's loans and reads.
pub struct Remote {
    site: Site,
    recipe: Recipe,
    session: Option<Session>,
    /// The last one, whose buffers may hold the frame that is being delivered.
    closed: Option<Session>,
    sessions: u64,
    pause: Duration,
    opens_after: Instant,
    /// Watches the descriptor of whichever session is open.
    watch: OwnedFd,
    lenders: FxHashMap<usize, Lender>,
    /// What each peer must be told before its next frame.
    notices: FxHashMap<usize, VecDeque<Notice>>,
    arrived: VecDeque<Arrived>,
    delivered: Option<BufferId>,
    log: Vec<String>,
    has_noted: [bool; 2],
}

impl Remote {
    pub fn new(site: Site, recipe: Recipe) -> std::io::Result<Self> {
        Ok(Self {
            site,
            recipe,
            session: None,
            closed: None,
            sessions: 0,
            pause: PAUSES[0],
            opens_after: Instant::now(),
            watch: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            lenders: FxHashMap::default(),
            notices: FxHashMap::default(),
            arrived: VecDeque::new(),
            delivered: None,
            log: Vec::new(),
            has_noted: [false; 2],
        })
    }

    pub fn descriptor(&self) -> RawFd {
        self.watch.as_raw_fd()
    }

    /// Whether a loan or a read is open, and so needs driving.
    pub fn is_busy(&self) -> bool {
        self.session.as_ref().is_some_and(Session::is_busy)
    }

    pub fn has_arrivals(&self) -> bool {
        !self.arrived.is_empty()
    }

    fn open(&mut self) -> Option<&mut Session> {
        if self.session.is_none() && Instant::now() >= self.opens_after {
            self.sessions += 1;
            match Session::open(&self.recipe, &self.site, self.sessions) {
                Ok(session) => {
                    if let Some(descriptor) = session.descriptor() {
                        // SAFETY: it is open until the session closes, which takes it out of the watch.
                        let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
                        let edges = epoll::EventFlags::IN | epoll::EventFlags::ET;
                        // A rank that lends or reads naps anyway.
                        _ = epoll::add(
                            &self.watch,
                            descriptor,
                            epoll::EventData::new_u64(0),
                            edges,
                        );
                    }
                    self.session = Some(session);
                }
                Err(cause) => self.rest(&cause),
            }
        }
        self.session.as_mut()
    }

    /// Logs the first message that goes each way in a session.
    fn note(&mut self, way: Way) {
        if !std::mem::replace(&mut self.has_noted[usize::from(matches!(way, Way::Read))], true) {
            self.log.push(match way {
                Way::Read => "large messages go by remote reads".into(),
                Way::Copied(cause) => format!("some large messages are copied: {cause}"),
            });
        }
    }

    fn rest(&mut self, cause: &str) {
        self.log.push(format!("large messages are copied for the next {:?}: {cause}", self.pause));
        self.has_noted = [false; 2];
        self.opens_after = Instant::now() + self.pause;
        self.pause = PAUSES[1].min(2 * self.pause);
    }

    /// Ends all loans, and fails all reads that have not been delivered.
    pub fn close(&mut self, cause: &str) {
        let Some(mut session) = self.session.take() else { return };
        self.arrived.iter_mut().for_each(Arrived::fail);
        for peer in session.partners() {
            self.notices.entry(peer).or_default().push_back(Notice::Closed);
        }
        self.log.extend(session.close(&mut self.arrived).err());
        if self.delivered.take().is_some() {
            self.closed = Some(session);
        }
        self.rest(cause);
    }

    /// Closes if a read from `peer` is out.
    pub fn recall(&mut self, peer: usize) {
        if self.session.as_ref().is_some_and(|it| it.is_reading_from(peer)) {
            self.close("a call failed while it was reading");
        }
        // Their places are the caller's again.
        self.arrived.iter_mut().filter(|it| it.peer() == peer).for_each(Arrived::empty);
    }

    /// See [`RemoteMemory::refer`](crate::RemoteMemory::refer).
    pub fn lend(&mut self, peer: usize, bytes: *const [u8]) -> Option<Reference> {
        let session = (bytes.len() >= LEAST_LOAN_BYTES).then(|| self.open())??;
        let (reference, introduction) =
            session.lend(peer, bytes).inspect_err(|cause| self.note(Way::Copied(cause))).ok()?;
        if let Some(notice) = introduction {
            self.notices.entry(peer).or_default().push_back(notice);
        }
        Some(reference)
    }

    /// Ends a loan that its reader is done with.
    pub fn take_back(&mut self, reference: Reference) {
        match self.session.as_mut().and_then(|it| it.take_back(reference)) {
            Some(true) => self.pause = PAUSES[0],
            Some(false) => self.close("a loan's registration did not close"),
            None => {}
        }
    }

    /// Ends a loan that may be being read.
    pub fn withdraw(&mut self, reference: Reference) {
        if self.session.as_ref().is_some_and(|it| it.has_lent(reference)) {
            self.close("a call failed while its buffer was lent");
        }
    }

    /// See [`RemoteMemory::read`](crate::RemoteMemory::read).
    ///
    /// # Safety
    /// As there.
    pub unsafe fn read(
        &mut self,
        peer: usize,
        [lent_in, key, base, _]: Reference,
        bytes: Range<usize>,
        place: Option<NonNull<u8>>,
        header: Header,
    ) -> bool {
        if self.lenders.get(&peer).is_none_or(|it| it.session != lent_in) || self.open().is_none() {
            return false;
        }
        let from = base.wrapping_add(bytes.start as u64);
        let read = Read::new(header, [key, from], bytes.len(), place);
        let (session, lender) = (self.session.as_mut().expect("it is open"), &self.lenders[&peer]);
        // SAFETY: the caller's promise; a recall closes the session.
        let queued = unsafe { session.read(peer, lender.session, &lender.address, read) };
        queued.inspect_err(|cause| self.note(Way::Copied(cause))).is_ok()
    }

    /// Takes in what `peer` says of its own endpoint.
    pub fn hear(&mut self, peer: usize, notice: Notice) {
        match notice {
            Notice::Opened { session, address } => {
                self.lenders.insert(peer, Lender { session, address });
            }
            Notice::Closed => {
                self.lenders.remove(&peer);
                if self.session.as_ref().is_some_and(|it| it.is_busy_with(peer)) {
                    self.close("a peer has stopped its remote reads");
                }
            }
        }
    }

    pub fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    pub fn peers_with_notices(&self) -> Vec<usize> {
        self.notices.keys().copied().collect()
    }

    /// What to tell `peer` next, until that [has been told](Self::told).
    pub fn notice_for(&self, peer: usize) -> Option<&Notice> {
        self.notices.get(&peer)?.front()
    }

    pub fn told(&mut self, peer: usize) {
        if self.notices.get_mut(&peer).is_some_and(|it| it.pop_front().is_some() && it.is_empty()) {
            self.notices.remove(&peer);
        }
    }

    /// Drives the provider, if anything is open.
    pub fn progress(&mut self, now: Instant) {
        let Some(session) = self.session.as_mut().filter(|it| it.is_busy()) else { return };
        let before = self.arrived.len();
        match session.progress(now, &mut self.arrived) {
            Ok(()) if self.arrived.len() > before => {
                self.pause = PAUSES[0];
                self.note(Way::Read);
            }
            Ok(()) => {}
            Err(cause) => self.close(&cause),
        }
    }

    /// Arms the descriptor, and says whether it is safe to nap.
    pub fn may_sleep(&mut self) -> bool {
        _ = epoll::wait(
            &self.watch,
            &mut [std::mem::MaybeUninit::uninit()],
            Some(&Default::default()),
        );
        !self.has_arrivals()
            && self.session.as_mut().is_none_or(|it| !it.is_busy() || it.may_sleep())
    }

    /// The next read that is over, until it is [released](Self::release).
    pub fn deliver(&mut self) -> Option<Frame> {
        let (frame, buffer) = self.arrived.pop_front()?.into_parts();
        self.delivered = buffer;
        Some(frame)
    }

    pub fn release(&mut self) {
        self.closed = None;
        if let (Some(buffer), Some(session)) = (self.delivered.take(), &mut self.session) {
            session.recycle(buffer);
        }
    }

    pub fn take_log(&mut self) -> Vec<String> {
        std::mem::take(&mut self.log)
    }
}
