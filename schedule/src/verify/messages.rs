//! Pairs each send with its recv as the engine does: by the peer and the ordinal, which is checked
//! first.

use rustc_hash::FxHashMap;

use super::part::Part;
use super::spec::Spec;
use super::{Defect, StepId, VerifyError};
use crate::Step;
use crate::words::counted;

const PAIRING: &str = "each send needs one recv that names its sender; a send to `rank_ahead(d)` \
    meets a recv from `rank_behind(d)`";

const SAME_SIZES: &str = "the kth send to a peer meets its kth recv from this rank, and both must \
    name parts of the same sizes for every count; take scratch like the very part that it receives";

const WHOLE_VECTORS: &str = "the two groups cut the vector differently, so a message between them \
    has all blocks of the input at both ends";

/// For each step of each rank, the step at the other end of its message.
pub(super) struct Messages(Vec<Vec<Option<StepId>>>);

impl Messages {
    pub(super) fn pair(parts: &[Part], spec: &Spec) -> Result<Self, VerifyError> {
        let mut recvs = FxHashMap::default();
        for part in parts {
            number_recvs(part, &mut recvs)?;
        }

        let mut partners: Vec<_> =
            parts.iter().map(|part| vec![None; part.plan.steps.len()]).collect();
        for part in parts {
            for (send, step) in part.plan.steps.iter().enumerate() {
                let Step::Send { peer, .. } = step.step else { continue };
                let receiver = &parts[peer];
                let Some(&recv) = recvs.get(&[part.rank as u32, peer as u32, step.ordinal]) else {
                    let reason = format!(
                        "no recv meets it: rank {peer} has {} from rank {}",
                        only(step.ordinal, "recv"),
                        part.rank
                    );
                    return Err(part.blame(Defect::Unmatched, send, reason).advising(PAIRING));
                };
                let recv = recv as usize;
                let (sent, room) = (part.footprint(send).from, receiver.footprint(recv).to);
                let (difference, advice) = if spec.recuts(part.rank, peer) {
                    let own = part.difference_from_input(sent);
                    (own.or_else(|| receiver.difference_from_input(room)), WHOLE_VECTORS)
                } else {
                    (part.size_difference(sent, receiver, room), SAME_SIZES)
                };
                if let Some(difference) = difference {
                    let recv = receiver.locate(recv);
                    let reason = format!("it meets {recv}, of another size: {difference}");
                    return Err(part.blame(Defect::SizeMismatch, send, reason).advising(advice));
                }
                partners[part.rank][send] = Some(StepId::new(peer, recv));
                partners[peer][recv] = Some(StepId::new(part.rank, send));
            }
        }

        for (part, partners) in parts.iter().zip(&partners) {
            for (recv, step) in part.plan.steps.iter().enumerate() {
                if let (Step::Recv { peer, .. }, None) = (&step.step, partners[recv]) {
                    let reason = format!(
                        "no send meets it: rank {peer} has {} to rank {}",
                        only(step.ordinal, "send"),
                        part.rank
                    );
                    return Err(part.blame(Defect::Unmatched, recv, reason).advising(PAIRING));
                }
            }
        }
        Ok(Self(partners))
    }

    /// The recv of a send, or the send of a recv.
    #[inline]
    pub(super) fn partner(&self, step: StepId) -> Option<StepId> {
        self.0[step.rank as usize][step.index as usize]
    }
}

fn only(count: u32, noun: &str) -> String {
    if count == 0 {
        format!("no {noun}")
    } else {
        format!("only {}", counted(count as usize, noun))
    }
}

/// Checks the ordinals of `part`, and enters its recvs by sender, receiver and ordinal.
fn number_recvs(part: &Part, recvs: &mut FxHashMap<[u32; 3], u32>) -> Result<(), VerifyError> {
    let mut counts = FxHashMap::default();
    for (index, step) in part.plan.steps.iter().enumerate() {
        let Some(peer) = step.step.peer() else { continue };
        let is_recv = matches!(step.step, Step::Recv { .. });
        let earlier = counts.entry((peer, is_recv)).or_insert(0);
        if step.ordinal != *earlier {
            let reason = format!("its ordinal is {}, and should be {earlier}", step.ordinal);
            return Err(part.blame(Defect::Malformed, index, reason));
        }
        *earlier += 1;
        if is_recv {
            recvs.insert([peer as u32, part.rank as u32, step.ordinal], index as u32);
        }
    }
    Ok(())
}
