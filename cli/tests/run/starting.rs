//! What a rank is given, and the jobs that cannot start.

use std::collections::HashSet;
use std::io::Write;
use std::process::Stdio;

use rustix::thread::sched_getaffinity;

use super::harness::{Launcher, RONDEL, finish, job, piped, sorted_lines, stdout_of};

#[test]
fn each_rank_learns_its_number_and_the_size_of_the_job() {
    let stdout = stdout_of(&mut job(256, "echo $RONDEL_RANK/$RONDEL_RANKS"));
    let expected: String = (0..256).map(|rank| format!("{rank}/256\n")).collect();
    assert_eq!(sorted_lines(&stdout), sorted_lines(&expected));
}

#[test]
fn the_ranks_of_a_job_share_a_name_that_no_other_job_has() {
    let [first, second] = [(); 2].map(|()| stdout_of(&mut job(2, "echo $RONDEL_JOB")));
    let names = sorted_lines(&first);
    assert_eq!(names, [names[0]; 2]);
    assert!(names[0].len() == 32 && names[0].bytes().all(|digit| digit.is_ascii_hexdigit()));
    assert_ne!(first, second);
}

#[test]
fn options_after_the_program_belong_to_the_program() {
    let args = ["run", "-n", "1", "echo", "--no-bind", "-n", "3", "--help", "--", "a  b"];
    assert_eq!(stdout_of(&mut piped(RONDEL, &args)), "--no-bind -n 3 --help -- a  b\n");
}

#[test]
fn only_rank_0_gets_the_input() {
    let script = "[ $RONDEL_RANK = 0 ] && sleep 0.2; echo $RONDEL_RANK:$(cat)";
    let mut launcher = Launcher::start(job(3, script).stdin(Stdio::piped()));
    launcher.child.stdin.take().unwrap().write_all(b"input").unwrap();
    assert_eq!(sorted_lines(&launcher.finish().stdout), ["0:input", "1:", "2:"]);
}

#[test]
fn a_job_that_cannot_start_says_why() {
    for (ranks, program, reason) in [
        ("2", "./no-such-program", "cannot start `./no-such-program`: No such file"),
        ("2", "/dev/null", "cannot start `/dev/null`: Permission denied"),
        ("0", "echo", "from 1 to 1024"),
        ("1025", "echo", "from 1 to 1024"),
        ("p", "echo", "mpirun takes -np"),
        ("2", "--", "<PROGRAM>"),
    ] {
        let job = finish(&mut piped(RONDEL, &["run", "-n", ranks, program]));
        assert_eq!((job.status, &*job.stdout), (Some(2), ""));
        assert!(job.stderr.contains(reason), "{job:?}");
    }
}

/// How many CPUs each rank may use, and how many different sets there are.
fn cpus_of_ranks(ranks: usize, options: &[&str]) -> (Vec<usize>, usize) {
    let mut command = piped(RONDEL, &["run", "-n", &ranks.to_string()]);
    let stdout =
        stdout_of(command.args(options).args(["grep", "Cpus_allowed:", "/proc/self/status"]));
    let count = |line: &str| -> usize {
        let digits = line.split_once(':').unwrap().1.chars().filter_map(|digit| digit.to_digit(16));
        digits.map(|digit| digit.count_ones() as usize).sum()
    };
    (stdout.lines().map(count).collect(), stdout.lines().collect::<HashSet<_>>().len())
}

#[test]
fn ranks_get_cpus_of_their_own_if_there_are_enough_and_binding_is_on() {
    let cpus = sched_getaffinity(None).unwrap().count() as usize;
    assert_eq!(cpus_of_ranks(1, &[]), (vec![cpus], 1));
    assert_eq!(cpus_of_ranks(2, &["--no-bind"]), (vec![cpus; 2], 1));
    if cpus < 256 {
        assert_eq!(cpus_of_ranks(cpus, &[]), (vec![1; cpus], cpus));
        assert_eq!(cpus_of_ranks(cpus + 1, &[]), (vec![cpus; cpus + 1], 1));
    }
}
