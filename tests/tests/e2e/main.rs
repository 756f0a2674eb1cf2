//! End-to-end tests: the real command, in real processes, against a naive model.
//! They are one binary, so that they link once.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod support;

mod archive;
mod backfill;
mod changes;
mod chaos;
mod checkpoints;
mod clients;
mod clouds;
mod conformance;
mod deleted;
mod demo;
mod deploy;
mod disk;
mod drains;
mod examples;
mod expansion;
mod files;
mod follow;
mod formats;
mod http;
mod idle;
mod init;
mod kafka;
mod keys;
mod manual;
mod memory;
mod metrics;
mod mistakes;
mod monitoring;
mod neighbours;
mod processors;
mod queries;
mod recovery;
mod rejects;
mod reload;
mod remote_state;
mod replay;
mod rescale;
mod resets;
mod retention;
mod s3;
mod salvage;
mod security;
mod settings;
mod sinks;
mod sources;
mod state;
mod supervisor;
