//! What about a job's machines and their network makes the library stand aside.

pub mod gpus;
pub mod routes;
