//! Which launcher started this process.
//!
//! Launchers nest, and each inherits the variables of those around it. The innermost one counts. A
//! wrong guess at a job of several ends in an error, since its ranks do not add up. A wrong guess at
//! a job of one would not, so that is never guessed.

use std::cmp::Ordering;
use std::time::Duration;

use rondel_transport::ConnectError;
use rondel_transport::process::make_room_for_descriptors;

use super::claim::{Claim, Way};
use super::lineage::Lineage;
use super::variables::Variables;
use super::{Launcher, alone, master, pmi, pmix, run};

/// More than it takes to reach any launcher.
const LAUNCHER_DESCRIPTORS: usize = 32;

/// Says which of two claims was made later. `Less` means the first.
type Order<'a> = &'a dyn Fn(&Claim, &Claim) -> Ordering;

/// Whether `rival` counts instead of `favourite`, which is otherwise the likelier.
fn displaces(rival: &Claim, favourite: &Claim, order: Order<'_>) -> bool {
    let can_meet = !matches!(rival.way(), Way::None(_) | Way::Alone);
    let is_news = rival.is_deliberate() || rival.ranks() != favourite.ranks();
    // A script may work out each RANK from an inner launcher's. One rank may then happen to get the
    // value that it inherited, and must still choose as the others do.
    let is_firm = *favourite.way() == Way::Master && !favourite.is_for_one();
    let keeps_peers = rival.may_be_for_several() || favourite.is_for_one();
    can_meet && is_news && !is_firm && keeps_peers && order(rival, favourite).is_lt()
}

/// Whether a launcher has knowingly made a job of `one` within the job of `several`.
fn is_meant_to_be_alone(one: &Claim, several: &Claim, order: Order<'_>) -> bool {
    one.is_deliberate()
        && match order(one, several) {
            // Other launchers start torchrun, and hardly ever the reverse.
            Ordering::Equal => *one.way() == Way::Master,
            order => order.is_lt(),
        }
}

fn detect(variables: Variables<'_>, lineage: &Lineage) -> Option<Way> {
    let age = |claim: &Claim| lineage.generations_with(claim.marks(), variables);
    let order = &|first: &Claim, second: &Claim| age(first).cmp(&age(second));
    let claims = Claim::all(variables);
    let chosen =
        claims.iter().reduce(|it, rival| if displaces(rival, it, order) { rival } else { it })?;
    let contradicts = |other: &&Claim| {
        chosen.is_for_one()
            && other.may_be_for_several()
            && !is_meant_to_be_alone(chosen, other, order)
    };
    Some(match claims.iter().find(contradicts) {
        Some(other) if !matches!(chosen.way(), Way::None(_)) => Way::None(format!(
            "{chosen} makes this process a job of its own, but {other} makes it a rank of another \
             launcher's job: unset either {} or {}",
            chosen.variables(),
            other.variables()
        )),
        _ => chosen.way().clone(),
    })
}

fn environment(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// Whether [`from_env`] gives a launcher or an error, rather than `None`.
pub fn is_launched() -> bool {
    !Claim::all(Variables(&environment)).is_empty()
}

/// Connects to the launcher of this process, if it has one. Each wait ends after `patience`.
pub fn from_env(patience: Duration) -> Result<Option<Box<dyn Launcher>>, ConnectError> {
    connect(Variables(&environment), &Lineage::of_this_process(), patience)
}

/// Like [`from_env`], with variables that `look_up` gives, and no knowledge of who set them.
pub fn from_variables(
    look_up: &dyn Fn(&str) -> Option<String>,
    patience: Duration,
) -> Result<Option<Box<dyn Launcher>>, ConnectError> {
    connect(Variables(look_up), &Lineage::unknown(), patience)
}

fn connect(
    variables: Variables<'_>,
    lineage: &Lineage,
    patience: Duration,
) -> Result<Option<Box<dyn Launcher>>, ConnectError> {
    make_room_for_descriptors(LAUNCHER_DESCRIPTORS);
    let connect = |way| match way {
        Way::Run => run::connect(variables, patience),
        Way::Master => master::connect(variables, patience),
        Way::Pmi(access) => pmi::connect(variables, access, patience),
        Way::Pmix => pmix::connect(variables, patience),
        Way::Alone => Ok(alone()),
        Way::None(advice) => Err(ConnectError::Launcher(advice)),
    };
    detect(variables, lineage).map(connect).transpose()
}
