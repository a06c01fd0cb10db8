//! Ends the filter process when one delivery takes too much CPU time, or when its parent is gone.
//!
//! It is CPU time, not the clock, or a starved worker would make dead letters of good deliveries.

use std::os::unix::process::parent_id;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::{MIB, wire};

const TICK: Duration = Duration::from_millis(100);

/// The task in hand: its serial number in the upper half, and in the lower its allowance in milliseconds, or 0 for rest.
static TASK: AtomicU64 = AtomicU64::new(0);

/// Gives the next task one second, and one more for each MiB of its input. This costs no system call.
pub fn begin(input_bytes: usize) {
    let allowance = 1000 + (input_bytes as u64 * 1000 / MIB as u64).min(u64::from(u32::MAX) / 2);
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

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
