//! The Lua scripts, each put together from the libraries that it needs and core's limits.

use std::sync::LazyLock;

use dotroute_core::{Failure, limits};
use redis::Script;

use crate::format::{FIRST_FORMAT, LATEST_FORMAT, pack};

/// Redis refuses the script as a whole when its memory is full.
const NEEDS_ROOM: &str = "#!lua";
/// It runs even then, so that consumers can start, drain and free the memory.
const ALWAYS: &str = "#!lua flags=allow-oom";
/// It runs even while Redis takes no writes.
const READS: &str = "#!lua flags=no-writes";

/// Work is counted in bytes written. One publishing script does this much: about 20 ms.
pub(crate) const STEP_COST: usize = 16 * 1024 * 1024;
/// What it costs to visit a queue.
pub(crate) const QUEUE_COST: usize = 64 * 1024;

pub(crate) struct Lua {
    pub(crate) source: String,
    pub(crate) hash: String,
}

impl Lua {
    fn new(shebang: &str, code: &str) -> Self {
        let Failure { reason, attempts, .. } = Failure::abandoned();
        let constants = [
            ("FIRST_FORMAT", format!("{FIRST_FORMAT:?}")),
            ("LATEST_FORMAT", format!("{LATEST_FORMAT:?}")),
            ("EXPIRED_REASON", format!("{:?}", Failure::expired(None).reason)),
            (
                "EXPIRED_AFTER_REASON",
                format!("{:?}", Failure::expired(Some(&Failure::new("", 0))).reason),
            ),
            ("LEAST_REMEMBERED_IDS", limits::LEAST_REMEMBERED_IDS.to_string()),
            ("SHORT_WINDOW_MICROS", limits::SHORT_WINDOW.as_micros().to_string()),
            ("EXPIRY_TOLERANCE_MICROS", limits::EXPIRY_TOLERANCE.as_micros().to_string()),
            ("RATE_TOLERANCE_MICROS", limits::RATE_TOLERANCE.as_micros().to_string()),
            ("NAME_BYTES", limits::NAME_BYTES.to_string()),
            (
                "SUSPECTS_TOGETHER",
                format!("{:?}", limits::SUSPECTS_TOGETHER).replace('[', "{").replace(']', "}"),
            ),
            ("PACK_BYTES", pack::BYTES.to_string()),
            ("ABANDONED_REASON", format!("{reason:?}")),
            ("ABANDONED_ATTEMPTS", attempts.to_string()),
            ("EXHAUSTED_REASON", format!("{:?}", Failure::exhausted(0).reason)),
            ("MOST_RECORDS", limits::RECORDS.to_string()),
            ("ALONE_FROM_DELIVERY", limits::ALONE_FROM_DELIVERY.to_string()),
            ("MAX_DELIVERIES", limits::MAX_DELIVERIES.to_string()),
            ("BATCH_MESSAGES", limits::BATCH_MESSAGES.to_string()),
            ("BATCHES_IN_FLIGHT", limits::BATCHES_IN_FLIGHT.to_string()),
            ("RESTORE_HOLD_MILLIS", limits::RESTORE_HOLD.as_millis().to_string()),
            ("BATCH_BYTES", limits::BATCH_BYTES.to_string()),
            ("STEP_COST", STEP_COST.to_string()),
            ("QUEUE_COST", QUEUE_COST.to_string()),
            ("PACK_MESSAGES", pack::MESSAGES.to_string()),
            ("LATEST_UNROUTED", limits::LATEST_UNROUTED.to_string()),
            ("COUNTED_TOPICS", limits::COUNTED_TOPICS.to_string()),
        ];
        let used = constants.iter().filter(|(name, _)| code.contains(name));
        let constants: String =
            used.map(|(name, value)| format!("local {name} = {value}\n")).collect();
        let source = format!("{shebang}\n{constants}{code}");
        Self { hash: Script::new(&source).get_hash().to_owned(), source }
    }
}

/// These files of a folder as the function `with_FOLDER`, which defines their functions when it is first
/// called.
macro_rules! lazily {
    ($folder:literal,) => { "" };
    ($folder:literal, $($file:ident),+) => { concat!(
        "local ", $folder, "\nfunction with_", $folder, "()\nif ", $folder, " then return ", $folder, " end\n",
        $folder, " = {}\n",
        $(include_str!(concat!($folder, "/", stringify!($file), ".lua")),)+
        "return ", $folder, "\nend\n",
    )};
}

macro_rules! scripts {
    ($($name:ident = $file:literal, $shebang:ident, [$($library:ident),*]
        $(, timing[$($timing:ident),*])? $(, lanes[$($lanes:ident),*])?;)*) => {$(
        pub(crate) static $name: LazyLock<Lua> = LazyLock::new(|| {
            let code = concat!(
                include_str!("library/call.lua"),
                $(include_str!(concat!("library/", stringify!($library), ".lua")),)*
                lazily!("timing", $($($timing),*)?),
                lazily!("lanes", $($($lanes),*)?),
                include_str!(concat!("scripts/", $file)),
            );
            Lua::new($shebang, code)
        });
    )*};
}

scripts! {
    BEGIN_SESSION = "begin_session.lua", ALWAYS, [catalog, session];
    RESUME_SESSION = "resume_session.lua", ALWAYS, [session];
    END_SESSION = "end_session.lua", ALWAYS,
        [pack, queue, waking, dead_letters, consumer, settling, catalog, deleting, session],
        timing[timers, schedule, clearing], lanes[ready, serving];
    HEARTBEAT = "heartbeat.lua", ALWAYS,
        [pack, queue, waking, dead_letters, consumer, settling, catalog, deleting, session, repairing, copies],
        timing[timers, schedule, expiry, advancing, clearing], lanes[ready, serving];
    RESTORING = "restoring.lua", ALWAYS, [restoring];
    SPECS = "specs.lua", READS, [catalog];
    SET_SPEC = "set_spec.lua", ALWAYS, [pack, queue, waking, consumer, settling, catalog, deleting, repairing],
        timing[upgrading, timers], lanes[ready, serving, pacing];
    CHANGED_SPECS = "changed_specs.lua", READS, [catalog, copies, restoring];
    SHARD_STATE = "shard_state.lua", READS, [catalog, copies, restoring];
    NOTE_SPREAD = "note_spread.lua", ALWAYS, [];
    IS_SPREAD = "is_spread.lua", READS, [];
    COPY_BINDINGS = "copy_bindings.lua", ALWAYS, [catalog, copies];
    PUBLISH = "publish.lua", NEEDS_ROOM, [pack, queue, waking, dead_letters, catalog, rerouting, offering, consumer, handing, indexes, restoring],
        timing[upgrading, timers, schedule, expiry, advancing, accepting], lanes[ready, serving];
    ATTACH = "attach.lua", ALWAYS, [pack, queue, waking, consumer, settling],
        timing[upgrading, timers], lanes[ready, serving];
    TRADE = "trade.lua", ALWAYS, [pack, queue, waking, dead_letters, consumer, settling, indexes],
        timing[upgrading, timers, schedule, expiry, advancing], lanes[ready, serving, pacing];
    DETACH = "detach.lua", ALWAYS, [pack, queue, waking, dead_letters, consumer, settling, catalog, deleting],
        timing[timers, schedule, clearing], lanes[ready, serving];
    EVICT = "evict.lua", ALWAYS, [pack, queue, waking, dead_letters, consumer, settling],
        timing[timers], lanes[ready, serving];
    ADVANCE = "advance.lua", ALWAYS, [pack, queue, waking, dead_letters],
        timing[timers, schedule, expiry, advancing], lanes[ready, serving];
    CANCEL = "cancel.lua", ALWAYS, [pack, queue, waking], timing[timers, schedule], lanes[ready, serving];
    RECORDS = "records.lua", READS, [];
    SWAP_RECORD = "swap_record.lua", ALWAYS, [];
    CLOCK = "clock.lua", READS, [];
    COUNT_TOPICS = "count_topics.lua", ALWAYS, [];
    TOPIC_STATS = "topic_stats.lua", READS, [];
    QUEUE_STATS = "queue_stats.lua", READS, [pack, queue, waking, consumer, settling, catalog], lanes[ready, describing];
    DEPTH = "depth.lua", READS, [];
    PEEK = "peek.lua", READS, [pack, queue], lanes[ready];
    LIST_SCHEDULED = "list_scheduled.lua", READS, [pack, queue], timing[timers, schedule];
    LIST_DEAD = "list_dead.lua", READS, [pack, queue, dead_letters];
    CLEAR_DEAD = "clear_dead.lua", ALWAYS, [pack, queue, waking, dead_letters],
        timing[timers, expiry], lanes[ready, serving];
    PURGE = "purge.lua", ALWAYS, [pack, queue, waking, consumer, settling],
        timing[timers, schedule, expiry, clearing], lanes[ready, serving];
    DELETE = "delete.lua", ALWAYS, [pack, queue, waking, consumer, settling, catalog, deleting],
        timing[timers, schedule, clearing];
}
