//! usher with a real Kubernetes API server.

mod access;
mod bootstrap;
mod failed_hook;
mod inferred;
mod revisions;
mod router;
