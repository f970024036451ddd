//! `rondel run`, driven as a user would, with shell scripts as ranks.

#[path = "run"]
mod run {
    mod ending;
    mod harness;
    mod keep_going;
    mod output;
    mod signals;
    mod starting;
    mod terminal;
}
