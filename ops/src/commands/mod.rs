//! One file for each command but `run`, which has a folder of its own.

pub(crate) mod broker;
pub(crate) mod check;
pub(crate) mod checkpoints;
pub(crate) mod consume;
pub(crate) mod follow;
pub(crate) mod forget;
pub(crate) mod init;
pub(crate) mod manual;
pub(crate) mod monitor;
pub(crate) mod node;
mod past;
pub(crate) mod produce;
pub(crate) mod replay;
pub(crate) mod rescale;
pub(crate) mod reset;
pub(crate) mod retry;
pub(crate) mod rewind;
pub(crate) mod state;
pub(crate) mod status;
pub(crate) mod verify;
