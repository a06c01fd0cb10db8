//! Backoff for retrying one change, and for pausing a whole destination.

use std::time::Duration;

use hookmill_ops::destinations::Failure;

const HOUR: Duration = Duration::from_secs(3600);
/// After this many consecutive failures the destination counts as down.
const DOWN_AFTER_FAILURES: u32 = 5;

/// Exponential backoff from one second up to `most`. `chance`, from 0 to 1, is jitter that takes off up to half.
fn doubled(times: u32, most: Duration, chance: f64) -> Duration {
    Duration::from_secs(1 << times.min(20)).min(most).mul_f64(1.0 - chance / 2.0)
}

/// Returns how long to wait before retrying a change. `attempts` includes the one that has just failed.
pub fn retry_delay(attempts: u32, failure: &Failure, chance: f64) -> Duration {
    doubled(attempts.saturating_sub(1), HOUR, chance).max(failure.retry_after.unwrap_or_default().min(24 * HOUR))
}

/// Whether the status rejects this particular change, so that others may still be accepted.
pub fn blames_the_change(failure: &Failure) -> bool {
    matches!(failure.status, Some(400 | 409 | 413 | 415 | 422))
}

/// A circuit breaker for one destination, driven by its latest responses.
#[derive(Default)]
pub struct Health {
    failures_in_a_row: u32,
    probes: u32,
}

impl Health {
    pub fn is_down(&self) -> bool {
        self.failures_in_a_row >= DOWN_AFTER_FAILURES
    }

    /// Records a failure, and returns how long to pause the destination. `was_probe` means that the destination was
    /// already down when the request was sent.
    pub fn failed(&mut self, failure: &Failure, was_probe: bool, chance: f64) -> Duration {
        self.failures_in_a_row = if blames_the_change(failure) { 0 } else { self.failures_in_a_row.saturating_add(1) };
        self.probes = if self.is_down() { self.probes + u32::from(was_probe) } else { 0 };
        // A 500 may be caused by the change itself, so a series of them must not delay the next good change for long.
        let most = Duration::from_secs(if failure.status == Some(500) { 1 } else { 30 });
        let asked = failure.retry_after.filter(|_| matches!(failure.status, Some(429 | 503))).unwrap_or_default();
        asked.min(HOUR).max(if self.is_down() { doubled(self.probes, most, chance) } else { Duration::ZERO })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16, retry_after: Option<u64>) -> Failure {
        Failure { status: Some(status), retry_after: retry_after.map(Duration::from_secs), message: String::new() }
    }

    #[test]
    fn a_retry_backs_off_up_to_an_hour_and_no_sooner_than_asked() {
        let seconds =
            |attempts, retry_after, chance| retry_delay(attempts, &answer(503, retry_after), chance).as_secs();
        assert_eq!(
            [
                seconds(1, None, 0.0),
                seconds(4, None, 0.0),
                seconds(4, None, 1.0),
                seconds(99, None, 0.0),
                seconds(1, Some(90), 1.0)
            ],
            [1, 8, 4, 3600, 90]
        );
    }

    #[test]
    fn only_failures_that_are_not_about_the_change_pause_a_destination() {
        let pauses = |status| {
            let mut health = Health::default();
            Vec::from_iter((0..12).map(|_| health.failed(&answer(status, None), health.is_down(), 0.0).as_secs()))
        };
        assert_eq!([pauses(422), pauses(503)], [vec![0; 12], vec![0, 0, 0, 0, 1, 2, 4, 8, 16, 30, 30, 30]]);
    }
}
