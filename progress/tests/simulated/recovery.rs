//! Programs that recover, while ranks are killed and links are cut at random steps.
//!
//! In each round a rank makes some calls, agrees on whether they worked, and shrinks if they did not.
//! The world checks every call that succeeds. A failure prints its seed.

use std::collections::HashMap;
use std::sync::Arc;

use rondel_algorithms::Choice;
use rondel_progress::{
    Ballot, Compound, Description, ErrorKind, Group, Program, Start, Ticket, derived_id,
};
use rondel_schedule::{Builder, Collective, Placement, Shape, compile};

use crate::mayhem::random_spec;
use crate::world::{CallId, World, seeds};

const ROUNDS: usize = 2;
const CALLS_IN_ROUND: usize = 2;

/// The flag that says that a rank's calls have worked. Each rank also clears the bit of its own number.
const HAS_WORKED: u64 = 1 << 63;

struct Communicator {
    id: u64,
    members: Vec<usize>,
    /// In the world: that of its calls, and that of its agreements.
    streams: [usize; 2],
    calls: Vec<CallId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Doing {
    /// It is about to make the call with this number in its round.
    Next(usize),
    Call(usize, CallId),
    Vote(Compound, Ticket),
    Leaving,
    /// It has been told that its side is too small.
    Outnumbered,
    Dead,
}

#[derive(Clone, Copy, Debug)]
struct Rank {
    doing: Doing,
    communicator: usize,
    /// The rounds that it has agreed on there, and those that have worked anywhere.
    rounds: usize,
    good_rounds: usize,
}

/// The communicator, the round and the call.
type Question = (usize, usize, u8);

/// The flags, and the ranks that took part. `None` if the call has failed.
type Answer = Option<(u64, Vec<usize>)>;

struct Job {
    world: World,
    ranks: Vec<Rank>,
    communicators: Vec<Communicator>,
    /// By job rank.
    answers: Vec<HashMap<Question, Answer>>,
    /// The job ranks that have said in an agreement that their calls had not worked.
    objections: HashMap<Question, Vec<usize>>,
}

impl Job {
    fn new(ranks: usize, seed: u64) -> Self {
        let mut world = World::new(ranks, seed);
        let is_network = world.random.bool();
        (0..ranks).for_each(|it| world.endpoint(it).transport().is_network = is_network);
        let rank = Rank { doing: Doing::Next(0), communicator: 0, rounds: 0, good_rounds: 0 };
        let (communicators, objections) = Default::default();
        let answers = vec![HashMap::new(); ranks];
        let mut job = Self { world, ranks: vec![rank; ranks], communicators, answers, objections };
        job.communicator(seed, (0..ranks).collect());
        job
    }

    /// Finds it, or opens it on all of its ranks.
    fn communicator(&mut self, id: u64, members: Vec<usize>) -> usize {
        let is_same = |it: &Communicator| (it.id, &it.members) == (id, &members);
        self.communicators.iter().position(is_same).unwrap_or_else(|| {
            let streams = [id, derived_id(id, 0)].map(|id| self.world.open(id, id, &members));
            self.communicators.push(Communicator { id, members, streams, calls: Vec::new() });
            self.communicators.len() - 1
        })
    }

    fn group(&self, member: usize) -> Group {
        let members = &self.communicators[self.ranks[member].communicator].members;
        Group::new(members.iter().position(|&it| it == member).unwrap(), members.clone())
    }

    fn question(&self, member: usize, call: Compound) -> Question {
        (self.ranks[member].communicator, self.ranks[member].rounds, call as u8)
    }

    /// Making a communicator is a barrier that ends in an agreement.
    fn vote(&mut self, member: usize, call: Compound, flags: u64) -> Doing {
        let (group, is_derive) = (self.group(member), call == Compound::Derive);
        let shape = Shape::new(Collective::Barrier, group.ranks(), group.rank());
        let barrier = Choice::all().find(|it| it.collective() == Collective::Barrier).unwrap();
        let schedule =
            if is_derive { barrier.schedule(shape) } else { Builder::build(shape, |_| {}) };
        let description =
            &Description { compound: Some(call), ..Description::empty(Collective::Barrier) };
        let plan = compile(&schedule, Placement::Apart).unwrap();
        let program = &Arc::new(Program::bind(&plan, 0, &group, description, 0..=0).unwrap());
        let streams = self.communicators[self.ranks[member].communicator].streams;
        let stream = self.world.handle(streams[usize::from(!is_derive)], group.rank()).1;
        let (start, endpoint) =
            (Start { stream, timeout_ms: 0, program, description }, self.world.endpoint(member));
        // SAFETY: the call has no buffers, and the endpoint owns the ballot.
        match unsafe { endpoint.start(&start, Ballot::new(flags), Ballot::locate) } {
            Ok(ticket) => Doing::Vote(call, ticket),
            Err((error, _)) => self.after_vote(member, call, Err(error.cause.kind())),
        }
    }

    fn agree(&mut self, member: usize, has_worked: bool) -> Doing {
        if !has_worked {
            let id = self.communicators[self.ranks[member].communicator].id;
            self.world.endpoint(member).revoke(id);
            self.objections.entry(self.question(member, Compound::Agree)).or_default().push(member);
        }
        self.vote(member, Compound::Agree, !((1 << member) | (u64::from(!has_worked) * HAS_WORKED)))
    }

    fn after_vote(
        &mut self,
        member: usize,
        call: Compound,
        ballot: Result<Ballot, ErrorKind>,
    ) -> Doing {
        let (group, question) = (self.group(member), self.question(member, call));
        let present = |it: &Ballot| it.present(group.ranks()).into_iter();
        let answer = ballot.as_ref().ok().map(|it| {
            (it.flags(), Vec::from_iter(present(it).map(|rank| group.member(rank).unwrap())))
        });
        self.answers[member].insert(question, answer.clone());
        let (ballot, (flags, members)) = match (call, ballot) {
            (Compound::Derive, ballot) => return self.agree(member, ballot.is_ok()),
            (_, Ok(ballot)) => (ballot, answer.unwrap()),
            (_, Err(kind)) => {
                assert_eq!(kind, ErrorKind::Unreachable);
                return Doing::Outnumbered;
            }
        };
        let failed = self.world.endpoint(member).failed_in(&group);
        assert!(
            (0..group.ranks()).all(|it| failed.contains(&it) || present(&ballot).any(|p| p == it))
        );
        if call == Compound::Shrink {
            let old = self.communicators[question.0].streams;
            old.into_iter().for_each(|stream| self.world.close_stream(stream, group.rank()));
            let communicator = self.communicator(ballot.id(), members);
            self.ranks[member] = Rank { communicator, rounds: 0, ..self.ranks[member] };
            return Doing::Next(0);
        }
        let objections = self.objections.get(&question).map_or(&[][..], |it| it);
        let objection = members.iter().any(|it| objections.contains(it));
        let own_bits =
            members.iter().fold(u64::from(objection) * HAS_WORKED, |all, it| all | 1 << it);
        assert_eq!(flags, !own_bits);
        if objection {
            return self.vote(member, Compound::Shrink, 0);
        }
        let rank = &mut self.ranks[member];
        (rank.rounds, rank.good_rounds) = (rank.rounds + 1, rank.good_rounds + 1);
        if rank.good_rounds < ROUNDS {
            return Doing::Next(0);
        }
        self.world.begin_parting(member);
        Doing::Leaving
    }

    /// Takes the program of a rank one step further, and says whether it could.
    fn step(&mut self, member: usize) -> bool {
        let Rank { doing, communicator, rounds, .. } = self.ranks[member];
        self.ranks[member].doing = match doing {
            Doing::Next(CALLS_IN_ROUND) => self.vote(member, Compound::Derive, 0),
            Doing::Next(number) => {
                let Communicator { members, streams, calls, .. } =
                    &mut self.communicators[communicator];
                if calls.len() == rounds * CALLS_IN_ROUND + number {
                    let spec = random_spec(&mut self.world, members.len());
                    calls.push(self.world.call(streams[0], spec));
                }
                let call = calls[rounds * CALLS_IN_ROUND + number];
                self.world.start(call, self.group(member).rank());
                Doing::Call(number, call)
            }
            Doing::Call(number, call) => {
                match self.world.outcome(call, self.group(member).rank()) {
                    None => return false,
                    Some(Ok(())) => Doing::Next(number + 1),
                    Some(Err(cause)) => {
                        use ErrorKind::{PeerLeft, Revoked, Unreachable};
                        assert!(
                            matches!(cause.kind(), PeerLeft | Revoked | Unreachable),
                            "{cause}"
                        );
                        self.agree(member, false)
                    }
                }
            }
            Doing::Vote(call, ticket) if self.world.endpoint(member).has_ended(ticket) => {
                // SAFETY: that is its cargo.
                let (ballot, outcome) = unsafe { self.world.endpoint(member).collect(ticket) };
                self.after_vote(
                    member,
                    call,
                    outcome.map(|()| ballot).map_err(|it| it.cause.kind()),
                )
            }
            _ => return false,
        };
        true
    }

    /// Runs it until no rank can go on. `strike` may act after each step of a program, which it gets.
    fn run(&mut self, mut strike: impl FnMut(&mut Self, usize)) {
        let (ranks, mut idle_tenths) = (self.ranks.len(), 0);
        let is_over =
            |it: &Rank| matches!(it.doing, Doing::Leaving | Doing::Outnumbered | Doing::Dead);
        while !self.ranks.iter().all(is_over) {
            let mut has_moved = false;
            for _ in 0..20 * ranks * ranks {
                let member = self.world.random.usize(..ranks);
                if self.world.turn(member) | self.step(member) {
                    has_moved = true;
                    strike(self, member);
                }
            }
            idle_tenths = if has_moved { 0 } else { idle_tenths + 1 };
            self.world.wait(u32::from(!has_moved));
            assert!(idle_tenths < 20, "it hangs: {:?}", self.ranks);
        }
        self.world.settle();
    }

    fn kill(&mut self, member: usize) {
        self.world.kill(member);
        (0..self.ranks.len()).for_each(|it| self.world.endpoint(member).transport().lose_some(it));
        self.ranks[member].doing = Doing::Dead;
    }

    fn doing(&self, doing: Doing) -> Vec<usize> {
        (0..self.ranks.len()).filter(|&it| self.ranks[it].doing == doing).collect()
    }

    /// The ranks that took part in the last agreement of one that got to the end.
    fn last_present(&self, member: usize) -> Vec<usize> {
        let Rank { communicator, rounds, .. } = self.ranks[member];
        self.answers[member][&(communicator, rounds - 1, Compound::Agree as u8)].clone().unwrap().1
    }

    /// Of a call that both have made, the ranks that got to the end have had the same answer.
    #[track_caller]
    fn assert_finishers_agree(&self) {
        let finishers = self.doing(Doing::Leaving);
        for (&one, &other) in finishers.iter().flat_map(|it| finishers.iter().map(move |o| (it, o)))
        {
            assert_eq!(self.ranks[one].communicator, self.ranks[other].communicator);
            for (question, answer) in &self.answers[one] {
                // One that has not tried to make a communicator has none.
                assert_eq!(answer, self.answers[other].get(question).unwrap_or(&None));
            }
        }
    }
}

#[test]
fn survivors_agree_and_finish_whichever_ranks_are_killed_whenever() {
    let (mut killed_in_agreement, mut lone_survivors) = (0, 0);
    for seed in seeds(3000) {
        // Over nine ranks, the tree of an agreement has three levels.
        let ranks = if seed % 50 == 0 { 11 } else { 2 + seed as usize % 5 };
        let mut job = Job::new(ranks, seed);
        let (mut kills, odds) = (job.world.random.usize(1..ranks), job.world.random.usize(4..200));
        job.run(|job, member| {
            let doing = job.ranks[member].doing;
            let is_agreeing = matches!(doing, Doing::Vote(..));
            let odds = if is_agreeing { odds } else { 4 * odds };
            if kills > 0 && doing != Doing::Leaving && job.world.random.usize(..odds) == 0 {
                job.kill(member);
                (kills, killed_in_agreement) =
                    (kills - 1, killed_in_agreement + u32::from(is_agreeing));
            }
        });
        let (survivors, dead) = (job.doing(Doing::Leaving), job.doing(Doing::Dead));
        assert_eq!(survivors.len() + dead.len(), ranks);
        job.assert_finishers_agree();
        for &member in &survivors {
            let present = job.last_present(member);
            assert!(survivors.iter().all(|it| present.contains(it)) && job.world.has_left(member));
            // Nobody has recovered from a death after the last agreement.
            let is_clean = present == survivors;
            let verdict = job.world.verdict(member);
            assert!(
                verdict.is_none() || (!is_clean && verdict == Some(ErrorKind::PeerLeft)),
                "{verdict:?}"
            );
        }
        lone_survivors += u32::from(survivors.len() == 1 && ranks > 2);
    }
    assert!(
        killed_in_agreement > 1000 && lone_survivors > 100,
        "{killed_in_agreement} {lone_survivors}"
    );
}

#[test]
fn of_a_network_that_is_cut_in_two_the_greater_side_goes_on() {
    let mut outnumbered = 0;
    for seed in seeds(1000) {
        let ranks = 2 + seed as usize % 5;
        let mut job = Job::new(ranks, seed);
        let (side, mut steps) =
            (job.world.random.u64(1..(1 << ranks) - 1), job.world.random.usize(..40));
        let is_on_side = |rank: usize| side >> rank & 1 == 1;
        job.run(|job, _| {
            steps = steps.wrapping_sub(1);
            let links = (0..ranks * ranks).map(|it| (it / ranks, it % ranks));
            for (from, to) in links.filter(|it| steps == 0 && is_on_side(it.0) != is_on_side(it.1))
            {
                job.world.endpoint(from).transport().cut(to);
            }
        });
        job.assert_finishers_agree();
        let wins = 2 * side.count_ones() as usize + usize::from(is_on_side(0)) > ranks;
        let losers = job.doing(Doing::Outnumbered);
        assert!(losers.iter().all(|&it| is_on_side(it) != wins), "{side:b}: {losers:?}");
        outnumbered += losers.len();
    }
    assert!(outnumbered > 1000, "{outnumbered}");
}

#[test]
fn whatever_links_are_cut_and_ranks_killed_no_two_sides_go_on() {
    let (mut finished, mut outnumbered) = (0, 0);
    for seed in seeds(1000) {
        let ranks = 3 + seed as usize % 4;
        let mut job = Job::new(ranks, seed);
        let (mut faults, odds) =
            (job.world.random.usize(1..2 * ranks), job.world.random.usize(4..100));
        let mut cuts = Vec::new();
        job.run(|job, member| {
            let peer = (member + job.world.random.usize(1..ranks)) % ranks;
            let is_running =
                |it: usize| !matches!(job.ranks[it].doing, Doing::Leaving | Doing::Dead);
            if faults == 0 || !is_running(member) || job.world.random.usize(..odds) > 0 {
                return;
            }
            faults -= 1;
            cuts.push([member, peer]);
            match job.world.random.usize(..4) {
                0 => job.kill(member),
                _ => [(member, peer), (peer, member)]
                    .into_iter()
                    .for_each(|(from, to)| job.world.endpoint(from).transport().cut(to)),
            }
        });
        job.assert_finishers_agree();
        let finishers = job.doing(Doing::Leaving);
        let are_linked = !cuts.iter().any(|ends| ends.iter().all(|it| finishers.contains(it)));
        for &member in &finishers {
            let is_clean = are_linked && job.last_present(member) == finishers;
            assert_eq!(job.world.verdict(member).filter(|_| is_clean), None);
        }
        finished += usize::from(!finishers.is_empty());
        outnumbered += job.doing(Doing::Outnumbered).len();
    }
    assert!(finished > 300 && outnumbered > 1000, "{finished} {outnumbered}");
}

#[test]
fn a_rank_that_was_left_out_casts_no_blame_through_calls_on_an_older_communicator() {
    for seed in seeds(100) {
        let mut job = Job::new(4, seed);
        let older = job.world.open_stream(&[0, 1, 2, 3]);
        let spec = random_spec(&mut job.world, 4);
        let call = job.world.call(older, spec);
        // Rank 0 alone finds rank 2 unreachable, and fails the call of the others for that.
        job.world.endpoint(2).transport().cut(0);
        job.world.start(call, 0);
        job.world.settle();
        job.kill(0);
        (1..4).for_each(|member| _ = job.vote(member, Compound::Shrink, 0));
        job.world.wait(5);
        for member in 1..4 {
            job.world.start(call, member);
            job.world.close_stream(older, member);
            job.world.begin_parting(member);
        }
        job.world.wait(5);
        assert!((1..4).all(|member| job.world.has_left(member)));
        (1..4).for_each(|member| assert_eq!(job.world.verdict(member), None));
    }
}

#[test]
fn ranks_that_make_a_communicator_after_its_revocation_pass_that_on() {
    for seed in seeds(20) {
        let mut world = World::new(4, seed);
        let open = |world: &mut World, rank| {
            world.endpoint(rank).open_stream(seed, seed, Group::new(rank, 0..4));
        };
        // Rank 0 tells ranks 1 and 2, and dies before it hears that they cannot pass it on.
        [0, 3].into_iter().for_each(|rank| open(&mut world, rank));
        world.endpoint(0).revoke(seed);
        world.kill(0);
        world.settle();
        (1..3).for_each(|rank| open(&mut world, rank));
        world.settle();
        assert!(world.endpoint(3).is_revoked(seed));
    }
}
