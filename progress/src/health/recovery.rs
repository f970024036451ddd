//! Going on after a loss: what follows from news of a rank that is gone, from a revocation, and from
//! the verdict of an agreement.

use rondel_transport::Transport;

use super::agreement::Verdict;
use super::gossip::{Gossip, News};
use super::parting::Parting;
use super::roster::{Fate, Roster};
use super::votes::{Letter, Votes};
use crate::error::{CallError, Cause, Disagreement, ErrorKind, Summary};
use crate::group::Group;
use crate::run::{CallKey, Calls, Frame, Kind, Ticket, discard_early};

const EXCLUDED: &str = "another rank has lost its link to it";
const EXCLUDING: &str = "it has gone on without this rank";
const OUTNUMBERED: &str = "the ranks that this one can reach are too few to go on by themselves: \
    that takes more than half of the communicator, or half with rank 0";

#[derive(Default)]
pub struct Recovery {
    roster: Roster,
    gossip: Gossip,
    votes: Votes,
}

/// What recovery acts on.
pub struct Rank<'a, T> {
    pub calls: &'a mut Calls<T>,
    pub parting: &'a mut Parting,
}

impl Recovery {
    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub fn tick(&mut self, now: std::time::Instant) {
        self.roster.tick(now);
    }

    /// Takes the transport's word that `peer` is gone, and fails the calls that still need it.
    pub fn note_departure<T: Transport>(&mut self, rank: &mut Rank<'_, T>, peer: usize) {
        let links = rank.calls.links();
        let (why, has_all_credit) =
            (links.transport().why_unreachable(peer), links.has_all_credit_of(peer));
        let fate = match why {
            Some(_) => Fate::Unreachable,
            None if links.transport().has_died(peer) => Fate::Died,
            None => Fate::Left,
        };
        self.note(rank, peer, fate);
        let links = rank.calls.links_mut();
        links.cut_off(peer, why.filter(|_| self.roster.fate_of(peer) == Some(Fate::Unreachable)));
        if !has_all_credit {
            let (cause, own) = (links.cause_of_losing(peer, peer), links.transport().rank());
            let text =
                format_args!("{cause}, and may not have received all that rank {own} sent it");
            rank.parting.blame(peer, cause.summary(own, text));
        }
        rank.calls.fail_each(Calls::loss_of);
        self.follow_up(rank);
    }

    /// Says whether that is news.
    fn note<T: Transport>(&mut self, rank: &mut Rank<'_, T>, peer: usize, fate: Fate) -> bool {
        let transport = rank.calls.links().transport();
        let is_other = peer < transport.ranks() && peer != transport.rank();
        let is_news = is_other && self.roster.note(peer, fate);
        if is_news && fate == Fate::Died {
            self.gossip.note_death(transport);
            let text = format_args!("rank {peer} has ended without leaving the job");
            rank.parting.blame(peer, Summary::new(ErrorKind::PeerLeft, vec![peer], text));
        }
        is_news
    }

    /// Takes another rank's word that some are gone. The frames of one that has ended may still be on
    /// their way, so its link stays until the transport has said so too.
    fn hear_of<T: Transport>(
        &mut self,
        rank: &mut Rank<'_, T>,
        gone: impl IntoIterator<Item = (usize, Fate)>,
    ) {
        let mut is_any_news = false;
        for (peer, fate) in gone {
            let is_news = self.note(rank, peer, fate);
            if is_news && fate == Fate::Unreachable {
                // The link may still work, so the peer is told, and neither end waits for the other.
                rank.calls.links_mut().exclude(peer, EXCLUDED.into(), News::Exclusion.header(0));
                rank.calls.fail_each(Calls::loss_of);
            }
            is_any_news |= is_news;
        }
        if is_any_news {
            self.follow_up(rank);
        }
    }

    /// Follows a change of the roster.
    fn follow_up<T: Transport>(&mut self, rank: &mut Rank<'_, T>) {
        if !rank.calls.has_left() {
            self.gossip.spread(&self.roster, rank.calls.links_mut());
            self.votes.review(rank.calls, &self.roster);
            self.conclude(rank);
        }
    }

    /// Takes in that a call has failed. If it has lost a rank, gives the job rank to blame.
    pub fn note_failure<T: Transport>(
        &mut self,
        rank: &mut Rank<'_, T>,
        key: CallKey,
        error: &CallError,
    ) -> Option<usize> {
        let was_voting = self.votes.forget(key);
        let group = rank.calls.matcher().streams().find(key.stream)?.group();
        if error.cause == Cause::ShutDown && was_voting && !rank.calls.has_left() {
            for peer in group.clone().others() {
                rank.calls.links_mut().tell(peer, News::Retirement.header(0), &[]);
            }
            return None;
        }
        let peer = group.member(error.cause.lost_rank()?)?;
        // That a rank is unreachable is no longer true of the job once the one that said so is left out.
        if let Cause::PeerFailed { peer: witness, cause } = &error.cause
            && cause.kind == ErrorKind::Unreachable
            && let Some(witness) = group.member(*witness)
            && rank.parting.is_written_off(witness)
        {
            return Some(witness);
        }
        if error.cause.kind() == ErrorKind::PeerLeft {
            self.hear_of(rank, [(peer, Fate::Left)]);
        }
        self.roster.miss(peer);
        Some(peer)
    }

    /// Fails the pending calls of a communicator, refuses its later ones, and tells its other ranks.
    pub fn revoke<T: Transport>(&mut self, calls: &mut Calls<T>, communicator: u64) {
        if calls.streams_mut().revoke(communicator) {
            self.pass_on_revocation(calls, communicator);
            calls.fail_each(|_, run| {
                (run.communicator() == communicator && !run.is_voting()).then_some(Cause::Revoked)
            });
            discard_early(calls);
        }
    }

    /// Tells other ranks of a revoked communicator, if this one has made it.
    pub fn pass_on_revocation<T: Transport>(&mut self, calls: &mut Calls<T>, communicator: u64) {
        let record = calls.matcher().streams().find(communicator);
        if let Some(record) = record.filter(|_| !calls.has_left()) {
            self.gossip.note_revocation(communicator, record.group().clone());
            self.gossip.spread(&self.roster, calls.links_mut());
            calls.links_mut().transport_mut().flush();
        }
    }

    pub fn forget_stream(&mut self, id: u64) {
        self.gossip.forget(id);
    }

    /// Takes a frame of the kind `News` or `Vote`.
    pub fn hear<T: Transport>(&mut self, rank: &mut Rank<'_, T>, frame: &Frame<'_>) {
        if frame.header.kind() == Kind::Vote {
            self.votes.read(frame).into_iter().for_each(|it| self.hear_letter(rank, it));
            return self.retire(rank.calls);
        }
        let communicator = frame.key().stream;
        match News::try_from(frame.header.ordinal()) {
            Ok(News::Revoked) => {
                self.revoke(rank.calls, communicator);
                if rank.calls.matcher().streams().find(communicator).is_none() {
                    rank.calls.links_mut().tell(frame.peer, News::Unmade.header(communicator), &[]);
                }
            }
            Ok(News::Unmade) => {
                self.gossip.pass_over(communicator, frame.peer);
                self.gossip.spread(&self.roster, rank.calls.links_mut());
            }
            Ok(News::Deaths) => {
                self.hear_of(rank, frame.all_words().map(|it| (it as usize, Fate::Died)))
            }
            Ok(News::Exclusion) => {
                self.note(rank, frame.peer, Fate::Unreachable);
                rank.calls.links_mut().cut_off(frame.peer, Some(EXCLUDING.to_owned()));
                rank.calls.fail_each(Calls::loss_of);
                self.follow_up(rank);
            }
            Ok(News::Dismissal) if rank.calls.refusal().is_some() => {
                rank.calls.fail_each(|_, run| run.is_voting().then_some(Cause::ShutDown))
            }
            Ok(News::Retirement) => self.hear_of(rank, [(frame.peer, Fate::Left)]),
            _ => {}
        }
    }

    /// Begins the agreement of a call whose ops have finished.
    pub fn vote<T: Transport>(&mut self, rank: &mut Rank<'_, T>, ticket: Ticket) {
        let flags = rank.calls.hold_for_vote(ticket);
        for letter in self.votes.begin(rank.calls, &self.roster, (ticket, flags)) {
            self.hear_letter(rank, letter);
        }
        self.conclude(rank);
    }

    fn hear_letter<T: Transport>(&mut self, rank: &mut Rank<'_, T>, letter: Letter) {
        if self.roster.fate_of(letter.peer).is_some() {
            return self.dismiss(rank.calls, [letter.peer]);
        }
        let Some(run) = self.votes.run_of(rank.calls, letter.key) else {
            return self.votes.put_aside(rank.calls, letter);
        };
        let (group, ticket) = (run.program().group().clone(), run.ticket());
        let sender = group.rank_of(letter.peer);
        let Some(sender) = sender.filter(|_| letter.note.fits(group.rank(), group.ranks())) else {
            return;
        };
        let prints = [run.fingerprint(), letter.print];
        if let Some(difference) = Disagreement::of_call([group.rank(), sender], prints) {
            return rank.calls.fail(ticket, Cause::Disagreement(difference));
        }
        let gone = letter.note.view.iter().filter_map(|it| Some((group.member(it.0)?, it.1)));
        self.hear_of(rank, gone);
        self.votes.deliver(rank.calls, sender, letter);
        self.conclude(rank);
    }

    /// Ends the calls whose agreements have a verdict.
    fn conclude<T: Transport>(&mut self, rank: &mut Rank<'_, T>) {
        while let Some((ticket, verdict)) = self.votes.take_verdict() {
            let Some(run) = rank.calls.get(ticket).filter(|it| it.is_running()) else { continue };
            let (group, is_recovery) =
                (run.program().group().clone(), run.fingerprint().is_recovery());
            self.dismiss(rank.calls, group.others());
            match verdict {
                Verdict::Outnumbered(peer) => {
                    rank.calls.fail(ticket, Cause::Unreachable { peer, cause: OUTNUMBERED.into() })
                }
                // A new communicator needs all of its ranks.
                Verdict::Decided(it) if !is_recovery && !it.absent.is_empty() => {
                    let (links, first) = (rank.calls.links(), it.absent[0]);
                    let peer = group.member(first).expect("it is in the group");
                    rank.calls.fail(ticket, links.cause_of_losing(peer, first));
                }
                Verdict::Decided(it) => {
                    self.write_off(rank.parting, &group, &it.absent);
                    rank.parting.acquit(|peer| {
                        group.rank_of(peer).is_some() && self.roster.fate_of(peer).is_none()
                    });
                    rank.calls.end_vote(ticket, it.flags, it.absent);
                }
            }
        }
    }

    /// Notes that the program goes on without these ranks of `group`, which are gone.
    pub fn write_off(&mut self, parting: &mut Parting, group: &Group, ranks: &[usize]) {
        for peer in ranks.iter().filter_map(|&it| group.member(it)) {
            self.roster.miss(peer);
            parting.write_off(peer);
        }
    }

    /// Tells those of `peers` that are leaving, and may be in an agreement yet, that they wait in vain.
    fn dismiss<T: Transport>(&self, calls: &mut Calls<T>, peers: impl IntoIterator<Item = usize>) {
        for peer in peers.into_iter().filter(|&it| self.roster.fate_of(it) == Some(Fate::Left)) {
            calls.links_mut().tell(peer, News::Dismissal.header(0), &[]);
        }
    }

    /// If this rank is leaving, tells those that wait for it in an agreement that it will never begin.
    pub fn retire<T: Transport>(&mut self, calls: &mut Calls<T>) {
        if calls.refusal().is_some() && !calls.has_left() {
            for peer in self.votes.take_waiting(calls) {
                calls.links_mut().tell(peer, News::Retirement.header(0), &[]);
            }
        }
    }
}
