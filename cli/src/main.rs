//! The `rondel` command.
//!
//! Each subcommand is a module with an `Args`, whose doc comment is its help, and a `main`. An
//! error that it returns is printed here and gives exit status 2, as clap's own errors do.
//! Subcommands write with `writeln!`, not `println!`, so that a closed pipe ends them quietly.

mod bench;
mod dump;
mod exec;
mod explain;
mod info;
mod list;
mod ranks;
mod run;
mod schedule_files;
mod simulate;
mod tune;
mod verify;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Launch ranks, and look into, prove, time and tune their collectives
#[derive(Parser)]
#[command(name = "rondel", version)]
enum Command {
    Run(run::Args),
    Exec(exec::Args),
    List(list::Args),
    Dump(dump::Args),
    Explain(explain::Args),
    Verify(verify::Args),
    Simulate(simulate::Args),
    Bench(bench::Args),
    Tune(tune::Args),
    Info(info::Args),
}

fn main() -> ExitCode {
    let command = Command::parse();
    let result =
        rondel::raw::log_to_stderr().map_err(anyhow::Error::msg).and_then(|()| match command {
            Command::Run(args) => run::main(args),
            Command::Exec(args) => exec::main(args),
            Command::List(args) => list::main(args),
            Command::Dump(args) => dump::main(args),
            Command::Explain(args) => explain::main(args),
            Command::Verify(args) => verify::main(args),
            Command::Simulate(args) => simulate::main(args),
            Command::Bench(args) => bench::main(args),
            Command::Tune(args) => tune::main(args),
            Command::Info(args) => info::main(args),
        });
    result.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        eprintln!("rondel: {error:#}");
        ExitCode::from(2)
    })
}

/// Only a bare error counts: one with context came from something other than standard output.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let outermost = error.chain().next().and_then(|error| error.downcast_ref::<io::Error>());
    outermost.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
