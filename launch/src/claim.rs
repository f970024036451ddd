//! The launchers that have left their variables in an environment. Each claims this process.

use std::fmt;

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

    pub fn way(&self) -> &Way {
        &self.way
    }

    pub fn marks(&self) -> &[&str] {
        &self.marks
    }

    pub fn is_deliberate(&self) -> bool {
        self.is_deliberate
    }

    pub fn ranks(&self) -> Option<u32> {
        self.size.map(|size| size.1)
    }

    pub fn is_for_one(&self) -> bool {
        self.ranks() == Some(1)
    }

    /// A launcher's server may keep the number of ranks to itself until it is asked.
    pub fn may_be_for_several(&self) -> bool {
        let is_secretive = matches!(self.way, Way::Pmi(pmi::Access::Port) | Way::Pmix);
        self.ranks().map_or(is_secretive, |ranks| ranks > 1)
    }

    /// The variables to unset so that this claim ends.
    pub fn variables(&self) -> String {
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
