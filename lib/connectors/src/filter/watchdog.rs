//! Ends the filter process when one delivery takes too much CPU time, or when its parent is gone.
//!
//! It measures CPU time, not wall time, so that an overloaded machine does not turn good deliveries into dead letters.

use std::os::unix::process::parent_id;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::wire;

const TICK: Duration = Duration::from_millis(25);

/// The current task: a serial number in the upper 32 bits, and its CPU allowance in ms (0 when idle) in the lower 32.
static TASK: AtomicU64 = AtomicU64::new(0);

/// Gives the next task that much CPU time. This costs no system call.
pub fn begin(allowance: Duration) {
    let allowance = (allowance.as_millis() as u64).min(u32::MAX.into());
    let serial = (TASK.load(Ordering::Relaxed) >> 32).wrapping_add(1);
    TASK.store(serial << 32 | allowance, Ordering::Relaxed);
}

pub fn rest() {
    TASK.fetch_and(!u64::from(u32::MAX), Ordering::Relaxed);
}

/// Returns when the parent has died.
pub fn watch() {
    let parent = parent_id();
    let (mut watched, mut since) = (0, cpu_time());
    while parent_id() == parent {
        std::thread::sleep(TICK);
        let (task, now) = (TASK.load(Ordering::Relaxed), cpu_time());
        let allowance = Duration::from_millis(task & u64::from(u32::MAX));
        if task != watched || allowance.is_zero() {
            (watched, since) = (task, cpu_time());
        } else if now.saturating_sub(since) > allowance && TASK.load(Ordering::Relaxed) == task {
            std::process::exit(wire::OUT_OF_TIME);
        }
    }
}

pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
