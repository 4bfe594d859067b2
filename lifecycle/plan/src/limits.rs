//! Bounds on a plan file. Each is far above what a real plan needs.

/// The size of the file, as UTF-8.
pub const BYTES: usize = 4 << 20;
/// Lists and mappings inside one another, and variables that refer to one another.
pub const DEPTH: usize = 64;
/// Aliases, such as `*defaults`.
pub const ALIASES: usize = 100_000;
/// Keys and values, with every alias written out.
pub const NODES: usize = 1_000_000;
/// Text with every alias written out; and, apart from that, text put in by variables.
pub const EXPANDED_BYTES: usize = 16 << 20;
/// One value. Linux passes no longer argument or environment variable to a process.
pub const VALUE_BYTES: usize = (128 << 10) - 1;
/// Steps of all kinds together; also stages.
pub const STEPS: usize = 20_000;
/// Replicas of one step.
pub const REPLICAS: u32 = 10_000;
/// Steps of one canary.
pub const CANARY_STEPS: usize = 20;
/// One of a step's `files`, before it is rendered.
pub const FILE_BYTES: usize = 1 << 20;
/// The `files` of one step.
pub const STEP_FILES: usize = 100;
/// The different `files` of all steps together, and their bytes.
pub const FILES: usize = 256;
pub const FILES_BYTES: usize = 3 << 20;
/// Errors that are reported for one file; also warnings.
pub const DIAGNOSTICS: usize = 20;
