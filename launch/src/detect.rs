//! Which launcher started this process.
//!
//! Launchers nest, and each inherits the variables of those around it. The innermost one counts. A
//! wrong guess at a job of several ends in an error, since its ranks do not add up. A wrong guess at
//! a job of one would not, so that is never guessed.

use std::cmp::Ordering;
use std::fmt;

use super::lineage::Lineage;
use super::variables::Variables;
use super::{master, pmi};

/// How the ranks of a launcher meet.
#[derive(Clone, PartialEq)]
pub(super) enum Way {
    Run,
    Master,
    Pmi(pmi::Access),
    Pmix,
    /// `RANK=0` and `WORLD_SIZE=1`, which need no address.
    Alone,
    /// The ranks cannot meet. The text says what to set.
    None(String),
}

/// Variables that count a launcher's ranks but give them no way to meet, and what is missing.
const COUNTS: [(&str, &str); 5] = [
    ("SLURM_STEP_NUM_TASKS", "srun's tasks have no way to meet: pass it --mpi=pmi2 or --mpi=pmix"),
    ("PMI_SIZE", "neither PMI_FD nor PMI_PORT is set: have the launcher offer PMI-1 or PMIx"),
    ("OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE or PMIX_RANK is not set: pass on all PMIX_ variables"),
    ("MV2_COMM_WORLD_SIZE", "neither PMI_FD nor PMI_PORT is set: launch with mpiexec"),
    ("RONDEL_RANKS", "RONDEL_JOB is not set: pass on all that `rondel run` sets"),
];

/// A launcher that has left its variables in the environment, and so claims this process.
pub(super) struct Claim {
    way: Way,
    /// The variables whose values tell this launch from an earlier one.
    marks: Vec<&'static str>,
    /// The variable that gives the number of ranks, and that number.
    size: Option<(&'static str, u32)>,
    /// Whether a launcher has set it for these ranks. A pod or an image sets `RANK` for everyone.
    is_deliberate: bool,
}

impl Claim {
    /// All claims on this process, the likeliest to be the innermost first.
    pub fn all(variables: Variables<'_>) -> Vec<Self> {
        let is_torchrun = variables.has(master::RUN_ID);
        let mut claims = Vec::new();
        let mut add = |way: Way, marks: &[&'static str], sizes: &[&'static str]| {
            let size = sizes.iter().find_map(|&name| Some((name, variables.number(name).ok()?)));
            let is_deliberate = is_torchrun || !marks.contains(&"RANK");
            claims.push(Self { way, marks: marks.to_vec(), size, is_deliberate });
        };
        if variables.has("RONDEL_JOB") {
            add(Way::Run, &["RONDEL_JOB"], &["RONDEL_RANKS"]);
        }
        let unset = Vec::from_iter(master::VARIABLES.into_iter().filter(|it| !variables.has(it)));
        let master_marks = [&master::VARIABLES[..], &[master::RUN_ID]].concat();
        if unset.is_empty() {
            add(Way::Master, &master_marks, &["WORLD_SIZE"]);
        }
        let has_pmix = variables.has("PMIX_NAMESPACE") && variables.has("PMIX_RANK");
        // The number of a descriptor can outlive it in the environment of an inner launcher.
        let has_other = has_pmix || variables.has("PMI_PORT");
        if variables.has("PMI_FD") && (!has_other || pmi::inherited_socket(variables).is_ok()) {
            let marks = ["PMI_FD", "PMI_RANK", "PMI_SIZE"];
            add(Way::Pmi(pmi::Access::Descriptor), &marks, &["PMI_SIZE"]);
        }
        if variables.has("PMI_PORT") {
            add(Way::Pmi(pmi::Access::Port), &["PMI_PORT"], &[]);
        }
        if has_pmix {
            let sizes = ["OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMI_SIZE"];
            add(Way::Pmix, &["PMIX_NAMESPACE"], &sizes);
        }
        let all_four = master::VARIABLES.join(", ");
        for (name, lack) in COUNTS {
            if let Some(ranks) = variables.number(name).ok().filter(|&ranks| ranks > 1) {
                let advice = format!("{name} is {ranks}, but {lack}, or set {all_four}");
                add(Way::None(advice), &[name], &[name]);
            }
        }
        if (1..master::VARIABLES.len()).contains(&unset.len()) {
            let way = match variables.place("RANK", "WORLD_SIZE") {
                Ok(place) if place.ranks == 1 => Way::Alone,
                _ => Way::None(format!(
                    "{} must be set too: a job needs all of {all_four}, and a process on its own \
                     none of them",
                    unset.join(" and ")
                )),
            };
            add(way, &master_marks, &["WORLD_SIZE"]);
        }
        claims
    }

    fn ranks(&self) -> Option<u32> {
        self.size.map(|size| size.1)
    }

    fn is_for_one(&self) -> bool {
        self.ranks() == Some(1)
    }

    /// A launcher's server may keep the number of ranks to itself until it is asked.
    fn may_be_for_several(&self) -> bool {
        let is_secretive = matches!(self.way, Way::Pmi(pmi::Access::Port) | Way::Pmix);
        self.ranks().map_or(is_secretive, |ranks| ranks > 1)
    }

    /// The variables to unset so that this claim ends.
    fn variables(&self) -> String {
        let own = self.marks.iter().copied().filter(|&name| name != master::RUN_ID);
        let mut names = Vec::from_iter(own);
        names.extend(self.size.map(|size| size.0).filter(|name| !self.marks.contains(name)));
        names.join(", ")
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.size {
            Some((name, ranks)) => write!(f, "{name}={ranks}"),
            None => f.write_str(self.marks[0]),
        }
    }
}

/// Says which of two claims was made later. `Less` means the first.
type Order<'a> = &'a dyn Fn(&Claim, &Claim) -> Ordering;

/// Whether `rival` counts instead of `favourite`, which is otherwise the likelier.
fn displaces(rival: &Claim, favourite: &Claim, order: Order<'_>) -> bool {
    let can_meet = !matches!(rival.way, Way::None(_) | Way::Alone);
    let is_news = rival.is_deliberate || rival.ranks() != favourite.ranks();
    // A script may work out each RANK from an inner launcher's. One rank may then happen to get the
    // value that it inherited, and must still choose as the others do.
    let is_firm = favourite.way == Way::Master && !favourite.is_for_one();
    let keeps_peers = rival.may_be_for_several() || favourite.is_for_one();
    can_meet && is_news && !is_firm && keeps_peers && order(rival, favourite).is_lt()
}

/// Whether a launcher has knowingly made a job of `one` within the job of `several`.
fn is_meant_to_be_alone(one: &Claim, several: &Claim, order: Order<'_>) -> bool {
    one.is_deliberate
        && match order(one, several) {
            // Other launchers start torchrun, and hardly ever the reverse.
            Ordering::Equal => one.way == Way::Master,
            order => order.is_lt(),
        }
}

pub(super) fn detect(variables: Variables<'_>, lineage: &Lineage) -> Option<Way> {
    let age = |claim: &Claim| lineage.generations_with(&claim.marks, variables);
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
        Some(other) if !matches!(chosen.way, Way::None(_)) => Way::None(format!(
            "{chosen} makes this process a job of its own, but {other} makes it a rank of another \
             launcher's job: unset either {} or {}",
            chosen.variables(),
            other.variables()
        )),
        _ => chosen.way.clone(),
    })
}
