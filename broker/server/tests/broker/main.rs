//! The broker's tests, in one binary so that they link once.
#![allow(clippy::unwrap_used)]

mod access;
mod commits;
mod damage;
mod frames;
mod full_disk;
mod model;
mod outsiders;
mod power_cuts;
mod reads;
mod retention;
mod rig;
mod salvage;
mod serving;
