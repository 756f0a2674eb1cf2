//! Pipelines on real Apache Kafka. These need Java, so `make test-interop` runs them and `make test` does not.

mod archive;
mod chaos;
mod cluster;
mod feeds;
mod log;
mod pipelines;
mod replay;
mod rescale;
mod security;
mod sinks;
