//! The bounds on what clients can ask of the listener. The broker has its own for what it stores.

use std::ops::RangeInclusive;
use std::time::Duration;

/// Fewer than the broker allows in all, so that clients cannot shut out the nodes.
pub const CONNECTIONS: usize = 600;
/// A connection with nothing under way is closed after this long. Clients give theirs up sooner.
pub const IDLE: Duration = Duration::from_secs(600);
/// The longest that a frame may take on its way in or out, and that a new connection may stay silent.
pub const STALL: Duration = Duration::from_secs(30);
/// How long answers are still sent to a client that has stopped writing.
pub const LINGER: Duration = Duration::from_secs(5);
/// The unanswered produce requests on one connection.
pub const PIPELINE: usize = 64;

/// The largest produce request.
pub const PRODUCE_BYTES: usize = 32 << 20;
/// The largest of any other.
pub const REQUEST_BYTES: usize = 8 << 20;
/// The most items in one of a request's outermost lists, such as its topics.
pub const OUTER_ITEMS: usize = 16_384;
/// The most items in all its lists together, tagged fields included.
pub const ITEMS: usize = 65_536;
/// What an item costs once it is decoded and answered.
pub const ITEM_BYTES: usize = 512;
/// The largest batch, once it is decompressed.
pub const BATCH_BYTES: usize = 32 << 20;
/// A request's batches are decompressed until they come to this much, and then written before any more are.
pub const ROUND_BYTES: usize = 8 << 20;
/// The fetches, and apart from them the searches by time, that read the disk at once. Each may meet a batch of any size.
pub const READS: usize = 4;
/// A fetch takes at most this fraction of the memory that is left for fetches, so that clients that stop reading their
/// answers make those of the others shorter, rather than later.
pub const FETCH_SHARES: usize = 16;
/// The longest that a fetch waits.
pub const FETCH_WAIT: Duration = Duration::from_secs(30);

/// Each connection has this much of each budget to itself, so that its small requests wait for no other client.
pub const OWN_BYTES: usize = 64 << 10;
/// Frames above this size have a budget of their own. Clients at their default settings stay below it.
pub const USUAL_FRAME_BYTES: usize = 2 << 20;
/// The shared budget for frames up to that size.
pub const USUAL_FRAMES_BUDGET_BYTES: usize = 96 << 20;
/// For larger ones.
pub const LARGE_FRAMES_BUDGET_BYTES: usize = 2 * PRODUCE_BYTES;
/// For the items of decoded requests.
pub const ITEMS_BUDGET_BYTES: usize = 64 << 20;
/// For decompressed batches on their way to the disk.
pub const INFLATED_BUDGET_BYTES: usize = 96 << 20;
/// For the records of fetches that are being read or sent.
pub const FETCHES_BUDGET_BYTES: usize = 128 << 20;
/// For those whose one batch is above [`USUAL_FRAME_BYTES`]. Waiting for one of these holds up no usual fetch.
pub const LARGE_FETCHES_BUDGET_BYTES: usize = 128 << 20;
/// For all other answers that are being sent.
pub const ANSWERS_BUDGET_BYTES: usize = 64 << 20;

/// The consumer groups in memory: those with members, and those that had some lately.
pub const GROUPS: usize = 10_000;
/// The members of one group, with those that have been given an id and have yet to use it.
pub const MEMBERS: usize = 1000;
/// The memory for all members, with their subscriptions and assignments.
pub const MEMBERS_BYTES: usize = 64 << 20;
/// What a member, or a protocol of one, costs beyond its texts.
pub const MEMBER_OVERHEAD_BYTES: usize = 256;
/// The protocols that a member may offer.
pub const PROTOCOLS: usize = 32;
/// The longest name of a group, of a kind of group, or of a static member.
pub const GROUP_NAME_BYTES: usize = 1024;
/// The longest text that is committed with an offset.
pub const NOTE_BYTES: usize = 4096;
/// The session time-outs that a member may ask for.
pub const SESSION: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(1800);
/// An empty group waits this long after its first member, so that consumers that start together rebalance once.
pub const GATHERING: Duration = Duration::from_millis(500);
/// A group without members or offsets is listed for this long.
pub const EMPTY_GROUP: Duration = Duration::from_secs(600);
