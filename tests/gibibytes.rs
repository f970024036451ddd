//! Sizes past 32 bits. They have a binary of their own, which is quick to build in release.

#[path = "common/deadline.rs"]
mod deadline;

use rondel::{Collective, Comm, Result, Settings};
use rondel_algorithms::Choice;

const BLOCK: usize = 1 << 30;

fn gather_blocks(comm: Comm) -> Result<()> {
    let mut bytes = vec![comm.rank() as u8 + 1; if comm.rank() == 0 { 3 * BLOCK } else { BLOCK }];
    comm.gather(&mut bytes, 0)?;
    for (from, block) in bytes.chunks(BLOCK).enumerate() {
        let expected = [(comm.rank() + from + 1) as u8; 4096];
        assert!(block.chunks(expected.len()).all(|page| page == expected), "block {from}");
    }
    Ok(())
}

/// ompi#9616
#[test]
#[ignore = "takes 5 GiB of memory; run it in release"]
fn a_gather_reaches_past_two_gibibytes() -> Result<()> {
    for choice in Choice::all().filter(|it| it.collective() == Collective::Gather) {
        let settings = Settings::default().algorithms(&format!("gather={choice}"))?;
        let results = deadline::in_time(move || settings.spawn(3, gather_blocks))?;
        results.into_iter().collect::<Result<()>>()?;
    }
    Ok(())
}
