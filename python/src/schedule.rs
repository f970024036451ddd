//! Schedules to look at.

use pyo3::prelude::*;
use rondel::{Collective, Dump, DumpFormat, ErrorKind, Settings, raw};

use crate::error::{error, of_rondel};

/// Writing out more ranks' steps takes seconds.
const MOST_RANKS: usize = 256;

/// A notebook shows the algorithm's name for more.
const MOST_RANKS_DRAWN: usize = 64;

fn bad_argument(why: impl std::fmt::Display) -> PyErr {
    error(ErrorKind::Argument, &[], why)
}

/// The algorithm that a call uses, and the steps of all its ranks. A notebook shows it as a picture.
#[pyclass(module = "rondel", frozen)]
pub struct Schedule {
    dump: Dump,
    collective: Collective,
    ranks: usize,
}

impl Schedule {
    pub fn new(
        collective: &str,
        ranks: usize,
        dump: impl FnOnce(Collective) -> rondel::Result<Dump>,
    ) -> PyResult<Self> {
        let collective = collective.parse().map_err(bad_argument)?;
        Ok(Self { dump: dump(collective).map_err(of_rondel)?, collective, ranks })
    }
}

#[pymethods]
impl Schedule {
    /// The algorithm, as `RONDEL_ALGORITHM` names it.
    #[getter]
    fn algorithm(&self) -> String {
        self.dump.algorithm()
    }

    /// The steps as "text", as a "ron" file, as a graph for "dot", or as an "svg" picture.
    fn render(&self, py: Python<'_>, format: &str) -> PyResult<String> {
        let format = match format {
            "text" => DumpFormat::Text,
            "ron" => DumpFormat::Ron,
            "dot" => DumpFormat::Dot,
            "svg" => DumpFormat::Svg,
            other => {
                let why =
                    format!("no format is called {other:?}; there are text, ron, dot and svg");
                return Err(bad_argument(why));
            }
        };
        check_ranks(self.ranks)?;
        py.detach(|| self.dump.render(format)).map_err(of_rondel)
    }

    fn _repr_svg_(&self, py: Python<'_>) -> PyResult<Option<String>> {
        (self.ranks <= MOST_RANKS_DRAWN).then(|| self.render(py, "svg")).transpose()
    }

    fn __str__(&self, py: Python<'_>) -> PyResult<String> {
        self.render(py, "text")
    }

    fn __repr__(&self) -> String {
        format!("<{} by {} on {} ranks>", self.collective, self.algorithm(), self.ranks)
    }
}

fn check_ranks(ranks: usize) -> PyResult<()> {
    match ranks {
        1..=MOST_RANKS => Ok(()),
        _ => {
            Err(bad_argument(format_args!("a schedule shows 1 to {MOST_RANKS} ranks, not {ranks}")))
        }
    }
}

/// What `ranks` ranks of one node would run for `collective` on `nbytes`. It needs no job.
#[pyfunction]
#[pyo3(signature = (collective, ranks, nbytes = 8, algorithm = None))]
pub fn schedule(
    collective: &str,
    ranks: usize,
    nbytes: usize,
    algorithm: Option<&str>,
) -> PyResult<Schedule> {
    check_ranks(ranks)?;
    Schedule::new(collective, ranks, |collective| {
        let settings = match algorithm {
            Some(name) => Settings::from_env()?.algorithms(&format!("{collective}={name}"))?,
            None => Settings::from_env()?,
        };
        raw::dump(&settings, collective, ranks, nbytes)
    })
}
