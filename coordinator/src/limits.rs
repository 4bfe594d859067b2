//! Every bound on what a caller can cost.

use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use crate::access::Rate;

/// The largest request to `OperatorService`: the largest plan, and as much again.
pub(crate) const OPERATOR_MESSAGE: usize = 8 << 20;
/// The largest message from an agent, whose hello lists all that it runs.
pub(crate) const AGENT_MESSAGE: usize = 64 << 20;
/// The largest message from a router, which may name every instance of a service as pending.
pub(crate) const ROUTER_MESSAGE: usize = 1 << 20;
/// The largest message to `BlobService`: a piece, and its framing.
pub(crate) const BLOB_MESSAGE: usize = usher_model::blob::CHUNK + 1024;
/// The largest message to any other service.
pub(crate) const SMALL_MESSAGE: usize = 64 << 10;

/// New calls by one caller. Its waits for leases count apart, and its renewals and releases not at all.
pub(crate) const CALL_RATE: Rate = Rate { burst: 2000, per_second: 200 };
/// Calls and streams that one caller has open, with as many again that wait for leases, and as many
/// renewals and releases.
pub(crate) const OPEN_CALLS: usize = 512;
/// How long a new stream may take to say hello.
pub(crate) const HELLO: Duration = Duration::from_secs(30);

/// Bytes that wait for one stream's reader, beyond the message being sent.
pub(crate) const SEND_BUFFER: usize = 64 << 10;
/// Messages that an agent or a router may fall behind before it is cut off.
pub(crate) const PEER_BACKLOG: usize = 65_536;
/// Changes that a watcher of endpoints may fall behind before it is cut off.
pub(crate) const WATCHER_BACKLOG: usize = 256;
/// Logs that are read from one agent at the same time.
pub(crate) const LOG_READS: usize = 256;
/// One-off commands that run on one node at the same time, and the bytes in the words of each.
pub(crate) const COMMANDS: usize = 16;
pub(crate) const COMMAND_LINE: usize = 256 << 10;

/// Plans that are parsed at the same time.
pub(crate) const PARSERS: usize = 2;
/// Answers that are worked out at the same time, beside the leader's loop.
pub(crate) const READERS: usize = 2;
/// Overviews that wait for their round.
pub(crate) const OVERVIEWS: usize = 512;
/// After a round of overviews, the next waits this many times as long as that one took.
pub(crate) const OVERVIEW_REST: u32 = 3;
/// The rows of one list in an overview.
pub(crate) const ROWS: usize = 200;
/// Backups that are held in memory at the same time.
pub(crate) const BACKUPS: usize = 2;
/// Uploads that are held in memory at the same time, and how long each may take to arrive.
pub(crate) const UPLOADS: usize = 4;
pub(crate) const UPLOAD_TIME: Duration = Duration::from_secs(300);
/// The longest text that a caller can put on record: a request id, or a name for a lease's holder.
pub(crate) const LABEL: usize = 256;

/// Open connections to one listener. Some descriptors stay free for the store and the certificates.
pub(crate) fn connections() -> usize {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    files.saturating_sub(128).clamp(16, 50_000) as usize
}
