//! `backup` and `restore`.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::Context as _;
use bytesize::ByteSize;
use futures::TryStreamExt;
use hookmill_admin::Download;
use hookmill_admin::backup::{BackUp, Restore};
use hookmill_ops::counted;
use serde_json::json;

use super::Context;
use crate::backends::Prepare;
use crate::output::{note, progress};

pub async fn back_up(context: &Context, path: &Path) -> anyhow::Result<()> {
    context.start_pipeline().await?;
    let backup = context.call(BackUp {}).await?;
    if path == "-" {
        return context.out.download(backup).await;
    }
    let mut saving = std::pin::pin!(save(backup, path));
    let bytes = match tokio::time::timeout(Duration::from_secs(10), &mut saving).await {
        Ok(saved) => saved?,
        Err(_) => {
            note("A backup waits for every delivery accepted so far: `hookmill status` shows whether any are held up.");
            saving.await?
        }
    };
    Ok(context.out.result(
        format!("Wrote {} to {}.", ByteSize(bytes), path.display()),
        &json!({ "file": path, "bytes": bytes }),
    )?)
}

/// The file appears whole or not at all, and only its owner can read it. Returns its size.
pub async fn save(mut download: Download, path: &Path) -> anyhow::Result<u64> {
    let (named, bar) = (|| path.display().to_string(), progress(None));
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    // A pipe or a device is written to, not replaced.
    let is_special = path.metadata().is_ok_and(|found| !found.is_file());
    let temporary = (!is_special).then(|| tempfile::NamedTempFile::new_in(folder)).transpose().with_context(named)?;
    let mut file = temporary.as_ref().map_or_else(|| File::create(path), |file| file.reopen()).with_context(named)?;
    while let Some(chunk) = download.chunks.try_next().await? {
        file.write_all(&chunk).with_context(named)?;
        bar.inc(chunk.len() as u64);
        bar.set_message(format!("{} written", ByteSize(bar.position())));
    }
    if let Some(temporary) = temporary {
        file.sync_all()
            .and_then(|()| Ok(temporary.persist(path)?))
            .and_then(|_| File::open(folder)?.sync_all())
            .with_context(named)?;
    }
    Ok(bar.position())
}

pub async fn restore(context: &Context, path: &Path) -> anyhow::Result<()> {
    anyhow::ensure!(!path.is_dir(), "{} is a folder, and a backup is one file", path.display());
    let (files, bar) = crate::input::open(path)?;
    context.backends(Prepare::Folder).await?;
    bar.set_message("restored");
    let restored = context.call(Restore { files }).await?;
    bar.finish_and_clear();
    let (apps, events) = (counted(restored.apps as u64, "app"), counted(restored.events, "event"));
    Ok(context.out.result(format!("Restored {apps}, with {events}."), &restored)?)
}
