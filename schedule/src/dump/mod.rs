//! Schedule files: schedules as [`ron()`] to edit and [read back](read_ron). `docs/command.md`
//! describes them.

mod format;
mod parse;
mod read;
mod schedule_file;
mod write;

pub use read::read_ron;
pub use schedule_file::ScheduleFile;
pub use write::{NotOneCall, ron, ron_for};
