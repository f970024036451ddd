//! What the ranks of a composition tell each other of it, to check it or to show it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use rondel_inspect::show::composition;
use rondel_progress::compose::{Composer, Graph, Linked};
use rondel_progress::{CallKind, Cause};
use rondel_schedule::outline::{Meets, Outline, OutlineFile, check_meetings, check_races};

use crate::{Comm, DumpFormat, Error, ErrorKind, Max, Result};

/// Links this rank's parts, or fails the collective that the other ranks are about to make.
fn graph_of(comm: &Comm, name: &'static str, composer: &Result<Composer, Cause>) -> Result<Graph> {
    let checked = composer.as_ref().map_err(Cause::clone).and_then(|composer| {
        let graph = composer.link()?;
        check_races(&graph.outline(comm.rank())).map_err(Cause::Unplanned)?;
        Ok(graph)
    });
    checked.map_err(|cause| Error::of_call(comm.channel.refuse(CallKind::Composed(name), cause)))
}

fn file_of(comm: &Comm, name: &str, outlines: Vec<Outline>) -> OutlineFile {
    OutlineFile { name: name.to_owned(), ranks: comm.ranks(), outlines }
}

/// Those of all ranks.
fn gather(comm: &Comm, name: &str, own: Outline) -> Result<Vec<Outline>> {
    let text = file_of(comm, name, vec![own]).ron().into_bytes();
    let texts = comm.allgather_vec(text).map_err(|it| while_comparing(name, it.error))?;
    let read = |(rank, text): (usize, Vec<u8>)| {
        let file = OutlineFile::read("its outline", &String::from_utf8_lossy(&text));
        let own = file.map_err(|cause| cause.to_string()).and_then(|mut file| {
            let own =
                file.outlines.pop().filter(|it| (it.rank, file.ranks) == (rank, comm.ranks()));
            own.ok_or_else(|| "its outline is not its own".to_owned())
        });
        own.map_err(|cause| {
            let text = format_args!(
                "rank {}, {name}: rank {rank} has sent no composition: {cause}",
                comm.rank()
            );
            Error::new(ErrorKind::Disagreement, text).about([comm.rank(), rank])
        })
    };
    texts.into_iter().enumerate().map(read).collect()
}

fn while_comparing(name: &str, error: Error) -> Error {
    let text = format_args!("{name}, as its ranks compare their parts: {error}");
    Error::new(error.kind(), text).about(error.ranks().iter().copied())
}

/// Links this rank's parts. Also gives them as the other ranks need them, unless all ranks have the same
/// collectives and no messages. Then they match, and the written order is one in which all can run.
fn meet(
    comm: &Comm,
    name: &'static str,
    composer: &Result<Composer, Cause>,
) -> Result<(Graph, Option<Outline>)> {
    let mut graph = graph_of(comm, name, composer)?;
    let own = Outline { rank: comm.rank(), parts: graph.parts().to_vec(), ops: Vec::new() };
    let has = |wanted: fn(Meets) -> bool| u64::from(own.parts.iter().any(|it| wanted(it.meets)));
    let collectives = own.parts.iter().filter(|it| it.meets == Meets::All).map(|it| &it.terms);
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(Vec::from_iter(collectives));
    let steps = has(|it| it == Meets::Nobody);
    let mut most = [digest, !digest, steps, has(|it| !matches!(it, Meets::All | Meets::Nobody))];
    comm.allreduce(&mut most[..], Max).map_err(|error| while_comparing(name, error))?;
    let [highest, not_lowest, steps, messages] = most;
    if steps > 0 {
        graph.close();
    }
    Ok((graph, (highest != !not_lowest || messages > 0).then_some(own)))
}

/// Links the composition that has the stream `id`, once all ranks have found that their parts go together.
pub fn link(
    comm: &Comm,
    name: &'static str,
    composer: &Result<Composer, Cause>,
    id: u64,
) -> Result<Linked> {
    let (graph, to_compare) = meet(comm, name, composer)?;
    if let Some(folder) = &comm.job.dump_folder {
        let path = folder.join(format!("composition-{id:016x}.rank-{}.ron", comm.rank()));
        let text = file_of(comm, name, vec![graph.outline(comm.rank())]).ron();
        if let Err(cause) = std::fs::write(&path, text) {
            tracing::warn!("RONDEL_DUMP: cannot write {}: {cause}", path.display());
        }
    }
    if let Some(own) = to_compare {
        check_meetings(&gather(comm, name, own)?).map_err(|mismatch| {
            let text = format_args!("rank {}, {name}: {mismatch}", comm.rank());
            Error::new(ErrorKind::Disagreement, text).about(mismatch.ranks.clone())
        })?;
    }
    Ok(graph.finish(name, comm.group()))
}

/// All ranks' ops in `format`.
pub fn dump(
    comm: &Comm,
    name: &'static str,
    composer: &Result<Composer, Cause>,
    format: DumpFormat,
) -> Result<String> {
    let own = meet(comm, name, composer)?.0.outline(comm.rank());
    let file = file_of(comm, name, gather(comm, name, own)?);
    Ok(match format {
        DumpFormat::Text => composition::text(&file),
        DumpFormat::Ron => file.ron(),
        DumpFormat::Dot => composition::dot(&file),
        DumpFormat::Svg => composition::svg(&file),
    })
}
