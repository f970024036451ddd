//! The part of a start that depends on counts: finding each port's place, and checking its size.

use super::resources::Notices;
use super::state::Run;
use crate::description::Description;
use crate::error::{Cause, Disagreement, Fallible, What};
use crate::mistake::{Difference, Mistake};
use crate::program::Reason;

/// Puts every op of `run` at its start, in a call with the sizes and layouts of `description`.
#[inline(always)]
pub fn measure(run: &mut Run, description: &Description, notices: &mut Notices) -> Fallible {
    run.begin(description)?;
    for check in run.program().ports().checks() {
        let sizes = [run.places().bytes(check.ports[0]), run.places().bytes(check.ports[1])];
        if sizes[0] != sizes[1] {
            judge(run, check.reason, sizes, notices)?;
        }
    }
    Ok(())
}

#[cold]
fn judge(run: &Run, reason: Reason, sizes: [usize; 2], notices: &mut Notices) -> Fallible {
    let (collective, ranks) = (run.fingerprint().collective(), [run.rank(); 2]);
    match reason {
        Reason::Room if sizes[0] < sizes[1] => {
            Err(Disagreement::new(ranks, What::Room(sizes)).into())
        }
        Reason::Room if notices.are_mistakes_tolerated() => {
            notices.report(Mistake { collective, ranks, difference: Difference::Sizes(sizes) });
            Ok(())
        }
        Reason::OffLimits => {
            Err(Cause::misfit("a step uses a buffer in a way that this rank may not"))
        }
        _ => Err(Cause::misfit("the regions of a step differ in size")),
    }
}
