//! Builds programs with each installed MPI, and runs them with the library preloaded.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

const CRATE: &str = env!("CARGO_MANIFEST_DIR");
const DEADLINE: &str = "40s";

/// A line of `.ci/mpis`. Its commands are prefixes for a shell.
#[derive(Clone)]
pub struct Mpi {
    pub name: String,
    pub c: String,
    launch: String,
    pub fortran: Option<String>,
    most_ranks: usize,
}

/// Runs a command that has to succeed, and gives its standard output and error.
pub fn succeed(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into());
    assert!(output.status.success(), "{command:?}: {}\n{out}{err}", output.status);
    (out, err)
}

/// `prefix`, ready for more arguments, with none of the user's settings for rondel.
pub fn shell(prefix: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args(["-k", "5s", DEADLINE, "sh", "-c", &format!("exec env {prefix} \"$@\""), "sh"]);
    for (name, _) in std::env::vars().filter(|it| it.0.starts_with("RONDEL_")) {
        command.env_remove(name);
    }
    command
}

/// The library, which Cargo puts in its place only when asked to build it.
pub fn library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let test = std::env::current_exe().unwrap();
        let folder = test.ancestors().nth(2).unwrap();
        let profile = folder.file_name().unwrap().to_str().unwrap();
        let mut cargo = Command::new(env!("CARGO"));
        // With this test, so that the features are those that have been built already.
        cargo.current_dir(CRATE).args(["build", "--quiet", "--workspace", "--lib"]);
        cargo.args(["--bin", "rondel", "--test", "programs", "--profile"]);
        cargo.arg(if profile == "debug" { "dev" } else { profile });
        succeed(cargo.arg("--target-dir").arg(folder.parent().unwrap()));
        folder.join("librondel_mpi.so")
    });
    &LIBRARY
}

/// All installed MPIs, or those whose names contain `$ONLY_MPI`.
pub fn mpis() -> &'static [Mpi] {
    static MPIS: LazyLock<Vec<Mpi>> = LazyLock::new(|| {
        let (lines, _) = succeed(&mut Command::new(Path::new(CRATE).join("../.ci/mpis")));
        let parse = |line: &str| {
            let fields: Vec<_> = line.split('\t').map(str::to_owned).collect();
            let [name, c, launch, fortran] = fields.try_into().expect("a line has four fields");
            // MPICH spins while it waits, so it gets no more ranks than a small machine has cores.
            let most_ranks = if name.starts_with("openmpi") { usize::MAX } else { 2 };
            Mpi { name, c, launch, fortran: Some(fortran).filter(|it| it != "-"), most_ranks }
        };
        let only = std::env::var("ONLY_MPI").unwrap_or_default();
        let mpis: Vec<_> = lines.lines().map(parse).filter(|it| it.name.contains(&only)).collect();
        assert!(!mpis.is_empty(), "there is no such MPI among:\n{lines}");
        mpis
    });
    &MPIS
}

/// Compiles `source`, a path from this folder, and gives the path of the result. Tests run side by
/// side, so each builds in a folder of its own, which also takes Fortran's module files.
pub fn compile(compiler: &str, label: &str, source: &str, flags: &[&str]) -> PathBuf {
    let test = std::thread::current().name().unwrap_or("main").replace("::", "-");
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("programs").join(test).join(label);
    std::fs::create_dir_all(&folder).unwrap();
    let source = Path::new(CRATE).join("tests/programs").join(source);
    let built = folder.join(source.file_stem().unwrap());
    succeed(shell(compiler).current_dir(folder).arg(source).args(flags).arg("-o").arg(&built));
    built
}

/// Jobs run one at a time, since their ranks spin and some tests set time limits.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Mpi {
    /// Compiles `c/NAME.c`.
    pub fn build_c(&self, name: &str) -> PathBuf {
        compile(&self.c, &self.name, &format!("c/{name}.c"), &["-pthread"])
    }

    /// Compiles `c/NAME.c` into a library, where a `PMPI_` function takes the place of the host's, and
    /// gives a program that is only that.
    pub fn build_c_with_the_host(&self, name: &str) -> PathBuf {
        let library = compile(&self.c, &self.name, &format!("c/{name}.c"), &["-shared", "-fPIC"]);
        let program = library.with_extension("program");
        succeed(shell("cc -o").arg(&program).arg(library));
        program
    }

    pub fn launched_with(&self, flags: &str) -> Self {
        Self { launch: format!("{} {flags}", self.launch), ..self.clone() }
    }

    /// Open MPI with TCP on loopback too, by which alone it reaches the ranks that a job spawns.
    pub fn with_tcp(&self) -> Self {
        let launch = self.launch.replace("btl self,", "btl_tcp_if_include lo --mca btl self,tcp,");
        Self { launch, ..self.clone() }
    }

    /// The same with as many ranks as are wanted, for a program that makes few calls.
    pub fn crowded(&self) -> Self {
        Self { most_ranks: usize::MAX, ..self.clone() }
    }

    pub fn ranks(&self, wanted: usize) -> usize {
        wanted.min(self.most_ranks)
    }

    /// What runs a program on up to `ranks` ranks. `settings` are `NAME=VALUE`.
    pub fn command(
        &self,
        ranks: usize,
        settings: &[&str],
        program: &Path,
        arguments: &[&str],
    ) -> Command {
        let mut command = shell(&self.launch);
        command.args(["-n", &self.ranks(ranks).to_string(), "env", "RONDEL_MPI_REPORT=1"]);
        command.arg(format!("LD_PRELOAD={}", library().display()));
        command.args(settings).arg(program).args(arguments);
        command
    }

    /// Runs that command, which has to succeed.
    pub fn run(&self, ranks: usize, settings: &[&str], program: &Path, arguments: &[&str]) -> Run {
        let mut command = self.command(ranks, settings, program, arguments);
        let _turn = take_turn();
        Run::of(&mut command)
    }
}

/// What a job printed.
#[derive(Debug)]
pub struct Run {
    pub command: String,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let (stdout, stderr) = succeed(command);
        Self { command: format!("{command:?}"), stdout, stderr }
    }

    pub fn library_lines(&self) -> impl Iterator<Item = &str> {
        self.stderr.lines().filter_map(|line| line.strip_prefix("rondel-mpi: "))
    }

    /// How many collectives rank 0 served and passed on, if it reported.
    pub fn counts(&self) -> Option<(u64, u64)> {
        let line = self.library_lines().find_map(|line| line.strip_prefix("served "))?;
        let (served, passed_on) = line.split_once(", passed on ")?;
        Some((served.parse().ok()?, passed_on.parse().ok()?))
    }

    /// What the library said, apart from its report.
    pub fn warnings(&self) -> Vec<&str> {
        let is_report = |line: &str| line.starts_with("served ") || line.starts_with(' ');
        self.library_lines().filter(|line| !is_report(line)).collect()
    }

    /// Checks that, with no warning, it served all collectives but `passed_on`, and at least one.
    #[track_caller]
    pub fn assert_served_all_but(&self, passed_on: u64) {
        let is_right = self.counts().is_some_and(|it| it.0 > 0 && it.1 == passed_on);
        assert!(is_right && self.warnings().is_empty(), "{}\n{}", self.command, self.stderr);
    }

    /// Checks that it served nothing, and gave one warning, which contains `reason`.
    #[track_caller]
    pub fn assert_stood_aside(&self, reason: &str) {
        let has_warned = matches!(self.warnings()[..], [warning] if warning.contains(reason));
        let has_served = self.counts().is_some_and(|it| it.0 > 0);
        assert!(has_warned && !has_served, "{}\n{}", self.command, self.stderr);
    }
}
