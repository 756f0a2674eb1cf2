//! Drives the `stylus` command as a user would: real processes, in a folder of their own.
//! The end-to-end tests and the benchmark share it.

pub mod examples;
pub mod fuzz;
pub mod http;
pub mod process;
pub mod redis;
pub mod sandbox;
pub mod traffic;
pub mod wait;

pub use process::{Finished, Process, installed};
pub use rustix::process::Signal;
pub use sandbox::Sandbox;
pub use stylus_ops::demo::pid::Pid;
