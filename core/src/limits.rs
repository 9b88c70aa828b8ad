//! The limits and defaults that hold on every transport. A later version may raise them.

use std::time::Duration;

const MIB: usize = 1024 * 1024;

/// The longest topic, pattern, queue name, message id, header name or content type, in bytes.
pub const NAME_BYTES: usize = 255;
/// The largest payload, in bytes.
pub const PAYLOAD_BYTES: usize = 16 * MIB;
/// The most bytes in the names and values of one message's headers.
pub const HEADER_BYTES: usize = 64 * 1024;
/// The deepest nesting of arrays and maps that a subscriber decodes; one less in JSON.
pub const NESTING: usize = 128;
/// The longest reason kept with a dead letter, in bytes.
pub const REASON_BYTES: usize = 16 * 1024;

/// How many messages a queue holds unless told otherwise.
pub const QUEUE_MESSAGES: u64 = 1_000_000;
/// How many bytes a queue holds unless told otherwise.
pub const QUEUE_BYTES: u64 = 256 * MIB as u64;
/// The most dead letters that a private queue keeps.
pub(crate) const PRIVATE_DEAD_LETTERS: u64 = 1_000;

/// The most messages that a consumer prefetches from a backend in its process, unless told otherwise.
pub(crate) const PACED_PREFETCH: usize = 1_024;
/// With partitions it may be more, so that each gets this many, up to eight times that in all.
pub(crate) const PACED_SHARE: usize = 128;
/// The largest prefetch or concurrency that can be asked for.
pub const MAX_PREFETCH: usize = 65_535;
/// Fetching pauses while a consumer holds this many bytes.
pub const PREFETCH_BYTES: u64 = 16 * MIB as u64;
/// From this delivery on, a consumer holds the message with no other beside it.
pub const ALONE_FROM_DELIVERY: u32 = 3;
/// A message that is abandoned on this delivery becomes a dead letter.
pub const MAX_DELIVERIES: u32 = 20;
/// The most suspects that can travel together on their first deliveries as such, to a consumer that
/// [clears](crate::transport::ConsumerSpec::clears_suspects) them. Later ones travel alone.
#[doc(hidden)]
pub const SUSPECTS_TOGETHER: [u64; 2] = [1_024, 32];

/// The most bytes in the names and values of one queue's labels.
pub const LABEL_BYTES: usize = 4 * 1024;
/// The most shared records of an exchange. A key and a value have up to [`NAME_BYTES`] each.
pub const RECORDS: usize = 10_000;

/// The most partitions of a queue.
pub const PARTITIONS: u32 = 1_024;
/// The most priorities of a queue.
pub const PRIORITIES: u32 = 10;
/// A queue with a [`Rate`](crate::Rate) can hand out at once what that allows in this time.
pub const RATE_TOLERANCE: Duration = Duration::from_millis(50);

/// Behind this many unsent bytes, a publish is kept only while its caller waits for it.
pub(crate) const UNSENT_BYTES: u64 = 64 * MIB as u64;
/// The most batches of publishes that one bus has in flight, where the backend allows several.
pub const BATCHES_IN_FLIGHT: usize = 8;
/// A bus ends a batch with the message that reaches this size, or sooner on a slow link.
pub(crate) const SENT_BATCH_BYTES: u64 = MIB as u64 / 2;
/// The most messages in a batch of publishes or a page of answers.
pub const BATCH_MESSAGES: usize = 1_024;
/// A batch of publishes or a page of answers ends with the message that reaches this size.
pub const BATCH_BYTES: u64 = 4 * MIB as u64;

/// The most shards that an exchange has.
pub const SHARDS: usize = 128;

/// How many routed topics, and how many unrouted ones, are counted by name.
pub const COUNTED_TOPICS: usize = 1_024;
/// Of the unrouted topics beyond those, so many of the latest are known by name.
#[doc(hidden)]
pub const LATEST_UNROUTED: usize = 16;
/// The longest pause between two attempts to reconnect.
pub const RECONNECT_PERIOD: Duration = Duration::from_secs(1);
/// After a restart, clients need this long to come back and bind their queues again.
#[doc(hidden)]
pub const TIME_TO_RETURN: Duration = RECONNECT_PERIOD.saturating_mul(2);
/// The longest that one client holds up all publishes while it restores its queues.
pub const RESTORE_HOLD: Duration = Duration::from_secs(10);

/// The longest delay, time to live, window of `once`, or step of a ladder: 3,650 days.
pub const LONGEST_DELAY: Duration = Duration::from_secs(3_650 * 24 * 3_600);
/// The most steps of a [ladder](crate::Retry::ladder).
pub const LADDER_STEPS: usize = 16;
/// The longest error kept with a message that waits in its queue for a retry, in bytes.
pub const RETRY_REASON_BYTES: usize = 1_024;
/// A queue remembers as many ids as its capacity, and at least so many.
#[doc(hidden)]
pub const LEAST_REMEMBERED_IDS: u64 = 100_000;
/// Ids with no more than this left of their window are the last to be forgotten early.
#[doc(hidden)]
pub const SHORT_WINDOW: Duration = Duration::from_secs(3_600);

/// Longer waits are cut to this, so that adding one to a clock cannot overflow.
pub(crate) const LONGEST_WAIT: Duration = LONGEST_DELAY;
/// A message that a consumer reports as expired goes back to its queue if it has longer than this to live.
pub const EXPIRY_TOLERANCE: Duration = Duration::from_secs(1);

/// The most publishes that a loop makes in memory before other tasks run.
pub(crate) const LONG_TURN: u64 = 512;

/// Whether a message is a suspect on the delivery of this number.
pub(crate) fn is_suspect(delivery: u32) -> bool {
    delivery >= ALONE_FROM_DELIVERY
}
