//! What can go wrong.

macro_rules! faults {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Each is counted when it takes effect, not when it is planned.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Fault {
            $($(#[$doc])* $name,)*
        }

        impl Fault {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

faults! {
    PowerCut,
    /// A power cut dropped or tore a write.
    LostWrite,
    /// A power cut undid the making, renaming or deleting of a file.
    LostName,
    /// The broker's process dies, and the page cache lives on.
    BrokerKill,
    FailedWrite,
    FailedSync,
    /// One of the above struck while the broker was recovering.
    BrokenRecovery,
    /// Retention deleted a segment.
    Trim,
    /// The connection is cut in the middle of a request.
    LostRequest,
    LostAnswer,
    DelayedRequest,
    DelayedAnswer,
    RepeatedRequest,
    RepeatedAnswer,
    /// The connection is cut, and the request arrives long after the client has sent it again.
    StrayRequest,
    /// The connection stays open and carries nothing more.
    Silence,
    StoreError,
    StoreStall,
    StoreOutage,
    /// A write reports an error, and is made then or later.
    StoreUnknown,
    ShardCrash,
    /// As with SIGTERM.
    ShardStop,
    LostFolder,
    /// A shard with no folder recovered from an upload.
    Download,
    /// A shard starts on its other machine, whose folder may be stale.
    Move,
    /// A shard is paused, and a successor starts.
    Zombie,
    /// A zombie woke and was refused by the broker.
    FencedZombie,
}

/// A defect planted at a seam, which the checker must notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "each names what is taken away")]
pub enum Sabotage {
    /// A write-ahead log is synced when it is made, and never again.
    NoWalSync,
    NoSegmentSync,
    NoFolderSync,
    /// Every commit reaches the broker under the newest epoch.
    NoEpochCheck,
}
