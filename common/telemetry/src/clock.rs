//! The real clock.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use usher_model::time::{Now, Time};

/// Both clocks. The monotonic one is `CLOCK_BOOTTIME`: it counts time spent suspended, as a lease
/// must, and every process on a machine reads the same value.
pub fn now() -> Now {
    let since_boot = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    Now { time: Time(since_boot), wall: SystemTime::now().into() }
}

/// Returns once [`now`] has reached `deadline`. Safe to cancel.
pub async fn sleep_until(deadline: Time) {
    // Tokio's timers stand still during a suspend, so no single one is trusted for long.
    const LONGEST: Duration = Duration::from_secs(1);
    loop {
        let left = deadline - now().time;
        if left.is_zero() {
            return;
        }
        tokio::time::sleep(left.min(LONGEST)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_sleep_never_ends_before_its_deadline() {
        let deadline = now().time + Duration::from_millis(5);
        sleep_until(deadline).await;
        assert!(now().time >= deadline);
    }
}
