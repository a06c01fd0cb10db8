//! A folder of SQLite files: making it, and upgrading what an older release left in it.

use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use hookmill_ops::Ops;
use hookmill_queue::FolderLock;

use crate::commands::migrate::finish_upgrade;

/// Makes a folder and its SQLite files so that only their owner can read them, even inside a folder that others can.
pub fn make_private(folder: &Path, files: &[&str]) -> anyhow::Result<()> {
    let make = || {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        if folder.read_dir()?.next().is_none() {
            // A mounted volume may belong to someone else. Its files are private all the same.
            let _ = std::fs::set_permissions(folder, Permissions::from_mode(0o700));
        }
        // Closing a file that SQLite has open would release its locks, so only missing ones are touched.
        let missing = files.iter().map(|file| folder.join(file)).filter(|path| !path.exists());
        missing
            .into_iter()
            .try_for_each(|path| OpenOptions::new().append(true).create(true).mode(0o600).open(path).map(drop))
    };
    make().with_context(|| format!("could not prepare {}", folder.display()))
}

/// Upgrades the folder if needed. If several commands start together, one upgrades and the others wait on a lock.
pub async fn upgrade(folder: &Path, ops: &Ops) -> anyhow::Result<()> {
    let turn = File::open(folder).with_context(|| folder.display().to_string())?;
    turn.lock()?;
    if ops.needs_upgrade().await? {
        let _no_older_server =
            FolderLock::take(folder).context("the folder needs an upgrade, for which the older server has to stop")?;
        finish_upgrade(ops).await?;
        // Scrubbing rewrites the files, so it is done now, while it cannot delay senders.
        ops.scrub().await?;
    }
    Ok(ops.refresh_catalog().await?)
}

/// Moves the write-ahead logs into the `*.db` files, so that a copy of those is whole. A running server does it when it
/// stops.
pub fn empty_logs(folder: &Path) -> anyhow::Result<()> {
    let has_log = |file: &PathBuf| file.with_extension("db-wal").metadata().is_ok_and(|log| log.len() > 0);
    for file in [hookmill_store::FILE, hookmill_queue::FILE].map(|file| folder.join(file)).into_iter().filter(has_log) {
        if !FolderLock::is_taken(folder) {
            hookmill_sqlite::connect(&file)
                .and_then(|it| hookmill_sqlite::empty_log(&it))
                .with_context(|| file.display().to_string())?;
        }
    }
    Ok(())
}
