//! A fuzz target for each parser of bytes. `tests/tests/fuzz.rs` runs them on seeded mutations, and `make fuzz`
//! under libFuzzer. A target fails by panicking, and repairs checksums so that mutations get behind them.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod disk;
mod kafka;
mod meter;
mod rows;
mod stored;
mod wire;

pub use meter::Meter;

/// The longest input. Allowances are set for it.
pub const INPUT_BYTES: usize = 8 << 10;

/// One parser, and what must hold whatever it is given.
pub struct Target {
    /// As `make fuzz` takes it.
    pub name: &'static str,
    /// Inputs that the parser accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Returns whether the parser accepted the input.
    run: fn(&[u8]) -> bool,
    /// The most memory that one run may hold.
    allowance_mib: usize,
}

/// Every target. Serde reserves up to 1 MiB for each nested list, and Arrow up to 64 MiB for a body. A Kafka
/// client may make 50,000 partitions, or a batch of 32 MiB, of which the disk model holds copies.
pub const TARGETS: [Target; 13] = [
    Target { name: "frames", seeds: wire::frame_seeds, run: wire::frames, allowance_mib: 128 },
    Target { name: "batch", seeds: wire::batch_seeds, run: wire::batch, allowance_mib: 1 },
    Target { name: "kafka-requests", seeds: kafka::request_seeds, run: kafka::requests, allowance_mib: 128 },
    Target { name: "kafka-records", seeds: kafka::record_seeds, run: kafka::records, allowance_mib: 256 },
    Target { name: "segment", seeds: disk::segment_seeds, run: disk::segment, allowance_mib: 1 },
    Target { name: "wal", seeds: disk::wal_seeds, run: disk::wal, allowance_mib: 128 },
    Target { name: "manifest", seeds: stored::manifest_seeds, run: stored::manifest, allowance_mib: 4 },
    Target { name: "journal", seeds: stored::journal_seeds, run: stored::journal, allowance_mib: 4 },
    Target { name: "drain", seeds: stored::drain_seeds, run: stored::drain, allowance_mib: 4 },
    Target { name: "columnar", seeds: rows::columnar_seeds, run: rows::columnar, allowance_mib: 68 },
    Target { name: "packed", seeds: rows::packed_seeds, run: rows::packed, allowance_mib: 4 },
    Target { name: "json", seeds: rows::json_seeds, run: rows::json, allowance_mib: 4 },
    Target { name: "timestamp", seeds: rows::timestamp_seeds, run: rows::timestamp, allowance_mib: 1 },
];

impl Target {
    /// The target of this name.
    pub fn named(name: &str) -> &'static Self {
        TARGETS.iter().find(|target| target.name == name).expect("no such target")
    }

    /// Runs one input, and returns whether it was accepted. [`Meter`] must be the global allocator.
    pub fn check(&self, input: &[u8]) -> bool {
        let (is_accepted, peak_bytes) = meter::peak_during(|| (self.run)(input));
        assert!(peak_bytes <= self.allowance_mib << 20, "{} bytes of input took {peak_bytes} of memory", input.len());
        is_accepted
    }
}
