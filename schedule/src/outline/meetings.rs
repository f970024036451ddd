//! Checks that the parts of all ranks go together, and cannot deadlock.
//!
//! Parts that meet count as one event, which happens once all that any of them waits for has happened. So
//! no send is taken to be buffered, and every collective to synchronise. If the events have an order, the
//! ops have one, whatever the sizes and the algorithms.

use std::collections::BTreeMap;

use super::{Meets, Outline, Part};
use crate::words::counted;

/// The most links of a deadlock that its message spells out.
const LINKS_SHOWN: usize = 8;

/// Why the parts of some ranks do not go together.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Mismatch {
    /// Those ranks.
    pub ranks: Vec<usize>,
    text: String,
}

/// A rank, and the number of one of its parts.
type Place = (usize, usize);

/// Names an event: the sender, the receiver and the tag of a message, and how many such come before it.
type Key = (Option<(usize, usize, u32)>, usize);

/// `outlines` has one for each rank, in order.
pub fn check_meetings(outlines: &[Outline]) -> Result<(), Mismatch> {
    let (mut meetings, mut events) = (BTreeMap::<Key, Vec<Place>>::new(), Vec::new());
    for Outline { rank, parts, .. } in outlines {
        let mut counts = BTreeMap::<Meets, usize>::new();
        for (index, part) in parts.iter().enumerate() {
            let route = match part.meets {
                Meets::Nobody => {
                    events.push(vec![(*rank, index)]);
                    continue;
                }
                Meets::All => None,
                Meets::Receiver { peer, tag } => Some((*rank, peer, tag)),
                Meets::Sender { peer, tag } => Some((peer, *rank, tag)),
            };
            let count = counts.entry(part.meets).or_default();
            meetings.entry((route, *count)).or_default().push((*rank, index));
            *count += 1;
        }
    }
    for (key, places) in meetings {
        check_meeting(outlines, key, &places)?;
        events.push(places);
    }
    check_order(outlines, &events)
}

fn part_at(outlines: &[Outline], (rank, index): Place) -> &Part {
    &outlines[rank].parts[index]
}

fn check_meeting(
    outlines: &[Outline],
    (route, before): Key,
    places: &[Place],
) -> Result<(), Mismatch> {
    let ((rank, _), part) = (places[0], part_at(outlines, places[0]));
    let fail = |peer, text| Err(Mismatch { ranks: vec![rank, peer], text });
    let lacks = |peer, what: String| {
        fail(peer, format!("rank {rank} has {}, but rank {peer} has {what}", part.text))
    };
    match (route, part.meets) {
        (None, _) => {
            let is_absent = |&peer: &usize| places.get(peer).is_none_or(|it| it.0 != peer);
            if let Some(peer) = (0..outlines.len()).find(is_absent) {
                return lacks(peer, format!("only {}", counted(before, "collective")));
            }
        }
        (_, Meets::Receiver { peer, tag }) if places.len() == 1 => {
            return lacks(peer, format!("no recv for it, from rank {rank} with tag {tag}"));
        }
        (_, Meets::Sender { peer, tag }) if places.len() == 1 => {
            return lacks(peer, format!("no send for it, to rank {rank} with tag {tag}"));
        }
        _ => {}
    }
    for &(peer, index) in &places[1..] {
        let other = part_at(outlines, (peer, index));
        if let Some(((name, ours), (_, theirs))) =
            part.terms.iter().zip(&other.terms).find(|(ours, theirs)| ours != theirs)
        {
            let values = format!("rank {rank} has {ours}, but rank {peer} has {theirs}");
            let parts = format!("in {} and {}", part.text, other.text);
            return fail(peer, format!("ranks disagree on the {name}: {values}, {parts}"));
        }
    }
    Ok(())
}

fn check_order(outlines: &[Outline], events: &[Vec<Place>]) -> Result<(), Mismatch> {
    let mut event_of = Vec::from_iter(outlines.iter().map(|it| vec![0; it.parts.len()]));
    for (event, places) in events.iter().enumerate() {
        places.iter().for_each(|&(rank, index)| event_of[rank][index] = event);
    }
    // A part of the event, and a part that it waits for.
    let waits = |event: usize| {
        events[event].iter().flat_map(|&place| {
            part_at(outlines, place).after.iter().map(move |&index| [place, (place.0, index)])
        })
    };
    let awaited = |[_, (rank, index)]: [Place; 2]| event_of[rank][index];
    let mut followers = vec![Vec::new(); events.len()];
    let mut lacking = Vec::from_iter(
        (0..events.len())
            .map(|event| waits(event).map(|wait| followers[awaited(wait)].push(event)).count()),
    );
    let mut ready = Vec::from_iter((0..events.len()).filter(|&event| lacking[event] == 0));
    while let Some(event) = ready.pop() {
        for &follower in &followers[event] {
            lacking[follower] -= 1;
            ready.extend((lacking[follower] == 0).then_some(follower));
        }
    }
    // Each event that is left waits for another that is, so a walk among them comes round.
    let Some(mut event) = lacking.iter().position(|&count| count > 0) else { return Ok(()) };
    let (mut walk, mut passed) = (Vec::new(), BTreeMap::new());
    while !passed.contains_key(&event) {
        passed.insert(event, walk.len());
        let wait = waits(event).find(|&wait| lacking[awaited(wait)] > 0).expect("it is stuck");
        walk.push(wait);
        event = awaited(wait);
    }
    Err(deadlock(outlines, &walk[passed[&event]..]))
}

fn deadlock(outlines: &[Outline], circle: &[[Place; 2]]) -> Mismatch {
    let link = |wait: &[Place; 2]| {
        let [later, earlier] = wait.map(|place| &part_at(outlines, place).text);
        format!("\n  on rank {}, {later} waits for {earlier}", wait[0].0)
    };
    let mut text = "it can deadlock, since its parts wait for each other in a circle:".to_owned();
    text.extend(circle.iter().take(LINKS_SHOWN).map(link));
    if circle.len() > LINKS_SHOWN {
        text += &format!("\n  and {} more", circle.len() - LINKS_SHOWN);
    }
    text += "\nA part waits for the earlier ones that use its elements, and a send may wait for its recv. \
        Receive into other elements than those that are sent, or change the order on some rank.";
    Mismatch { ranks: circle.iter().map(|wait| wait[0].0).collect(), text }
}
