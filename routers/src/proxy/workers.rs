//! The threads that carry requests. The router's own stream stays off them, so that no load delays
//! its heartbeats and a confirmation passes through one thread.

use std::io;

use tokio::runtime::{Handle, Runtime};

/// One for each core. Dropping it ends their tasks.
pub(crate) struct Workers {
    pub handle: Handle,
    runtime: Option<Runtime>,
}

impl Workers {
    pub fn start() -> io::Result<Self> {
        let runtime = Runtime::new()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // A plain drop would block, which another runtime's task may not.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
