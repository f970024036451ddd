//! `RONDEL_DUMP`: the schedules that a run used.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rondel::{ErrorKind, Settings, Sum};
use rondel_algorithms::prove;
use rondel_schedule::Operands;
use rondel_schedule::dump::read_ron;

use crate::harness::*;

fn fresh_path(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder).unwrap();
    folder.join("schedules")
}

#[test]
fn a_run_leaves_provable_schedules_for_each_communicator() {
    let folder = fresh_path("recorded");
    let settings = Settings::default().algorithms("allreduce=ring,bcast=chain").unwrap();
    job_with(settings.dump_to(&folder), 5, |comm| {
        comm.allreduce(&mut [1_u64; 9], Sum)?;
        comm.bcast(&mut [1_u64], 3)?;
        comm.split(comm.rank() % 2, 0)?.allreduce(&mut [1_u64; 9], Sum)
    });
    let mut calls = BTreeMap::<_, Vec<_>>::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let file = read_ron(&fs::read_to_string(entry.path()).unwrap()).unwrap();
        let call = name.split_once(".rank-").unwrap().0.to_owned();
        calls.entry(call).or_default().extend(file.schedules);
    }
    for schedules in calls.values_mut() {
        schedules.sort_by_key(|schedule| schedule.shape.rank);
        prove(schedules, Operands::AnyOrder).unwrap();
    }
    assert_eq!(calls["world.bcast.chain.root-3"].len(), 5);
    calls.retain(|call, _| call.ends_with(".allreduce.ring"));
    let mut sizes: Vec<_> = calls.values().map(Vec::len).collect();
    sizes.sort_unstable();
    assert_eq!(sizes, [2, 3, 5]);
}

#[test]
fn a_folder_that_cannot_be_made_is_an_error_at_start_up() {
    let file = fresh_path("blocked");
    fs::write(&file, "").unwrap();
    let result = in_time(move || Settings::default().dump_to(file).spawn(2, |comm| comm.barrier()));
    assert_fails(result, ErrorKind::Setting, "RONDEL_DUMP=");
}
