//! Waits that end: on a deadline, or on Ctrl-C, so that an interrupted run still cleans up after itself.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

/// How long anything may go without progress.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// How long a job whose progress cannot be seen may take.
pub const LONGEST_JOB: Duration = Duration::from_secs(900);
pub const POLL_PERIOD: Duration = Duration::from_millis(10);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn single_threaded_runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

pub fn catch_interrupts() -> Result<()> {
    let runtime = single_threaded_runtime()?;
    let (mut interrupt, mut terminate) = {
        let _entered = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        });
        INTERRUPTED.store(true, Ordering::Relaxed);
    });
    Ok(())
}

pub fn check_interrupt() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

pub fn until(what: &str, limit: Duration, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !done()? {
        check_interrupt()?;
        ensure!(started.elapsed() < limit, "waited {} s for {what}", limit.as_secs());
        thread::sleep(POLL_PERIOD);
    }
    Ok(())
}

/// Waits for as long as `left` keeps falling.
pub fn until_none_left(what: &str, mut left: impl FnMut() -> Result<i64>) -> Result<()> {
    let mut least = left()?;
    while least > 0 {
        until(&format!("progress on {what}, with {least} left"), PATIENCE, || {
            thread::sleep(POLL_PERIOD);
            let before = least;
            least = least.min(left()?);
            Ok(least < before)
        })?;
    }
    Ok(())
}
