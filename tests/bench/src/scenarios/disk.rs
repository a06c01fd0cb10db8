//! Bytes on disk for a stored Segment track.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Site;
use super::end_to_end::store;
use super::traffic::Traffic;
use crate::hookmill;
use crate::pipeline::Pipeline;
use crate::report::{Row, Sheet, Target};
use crate::wait::{self, PATIENCE};
use crate::workload::{LONE_WAITING, SEGMENT};

const TRACKS: usize = 200_000;
/// The servers are taken to have flushed once their files have kept their size for this long.
const QUIET: Duration = Duration::from_secs(3);

pub fn run(site: &Site, sheet: &mut Sheet) -> Result<()> {
    if site.cluster.is_none() {
        let row = sheet.record(hookmill::NAME, |name| embedded(site, name));
        sheet.compare("store.db: bytes, to 500", row.disk_bytes, Some(500.0), Target::AtMost(1.0));
        return Ok(());
    }
    let (ours, theirs) = site.on_both(sheet, &site.traffic(SEGMENT, TRACKS), tables);
    sheet.compare("Tables: bytes, to Bento's", ours.disk_bytes, theirs.disk_bytes, Target::AtMost(1.0));
    // One at a time, so that no record is compressed together with another.
    let (ours, theirs) = site.on_both(sheet, &site.traffic(LONE_WAITING, 600), topics);
    sheet.compare("Topics at a low rate: bytes, to Bento's", ours.disk_bytes, theirs.disk_bytes, Target::None);
    Ok(())
}

fn embedded(site: &Site, name: &str) -> Result<Row> {
    let traffic = site.traffic(SEGMENT, TRACKS);
    let hookmill = site.hookmill(&traffic.workload)?;
    let (stored, _) = store(site, name, &hookmill, &hookmill.serve()?, &traffic)?;
    // The last process to close the file empties its write-ahead log into it.
    hookmill.run(&["app", "list"])?;
    let files = files_in(&hookmill.data_folder(), "store.db")?;
    Ok(per_track(&format!("{name}, store.db"), &stored, &traffic, files.iter().map(|(_, bytes)| bytes).sum()))
}

fn tables(site: &Site, name: &str, pipeline: &dyn Pipeline, traffic: &Traffic) -> Result<Row> {
    let (stored, _) = store(site, name, pipeline, &pipeline.start_stages()?, traffic)?;
    pipeline.namespace()?.flush_tables()?;
    let (mut bytes, mut changed) = (0, Instant::now());
    wait::until("the tables to be flushed", PATIENCE, || {
        // A file may go while it is looked at, which only shows that the servers are still at work.
        let now = cluster_bytes(pipeline, "db").unwrap_or(0);
        if std::mem::replace(&mut bytes, now) != now {
            changed = Instant::now();
        }
        Ok(bytes > 0 && changed.elapsed() > QUIET)
    })?;
    Ok(per_track(&format!("{name}, tables"), &stored, traffic, bytes))
}

fn topics(site: &Site, name: &str, pipeline: &dyn Pipeline, traffic: &Traffic) -> Result<Row> {
    let (stored, _) = store(site, name, pipeline, &pipeline.start_stages()?, traffic)?;
    Ok(per_track(&format!("{name}, topics at a low rate"), &stored, traffic, cluster_bytes(pipeline, "log")?))
}

fn per_track(name: &str, stored: &Row, traffic: &Traffic, bytes: u64) -> Row {
    let count = stored.count + traffic.warm_up_requests();
    Row { name: name.to_owned(), count, disk_bytes: Some(bytes as f64 / count as f64), ..Row::default() }
}

/// Of the namespace's files with that extension, replicas included.
fn cluster_bytes(pipeline: &dyn Pipeline, extension: &str) -> Result<u64> {
    let namespace = pipeline.namespace()?;
    let folder = namespace.cluster.options.cluster_dir.as_ref().context("--cluster-dir is not set")?;
    let files = files_in(folder, &namespace.name)?;
    Ok(files
        .iter()
        .filter(|(path, _)| path.extension().is_some_and(|it| it == extension))
        .map(|(_, bytes)| bytes)
        .sum())
}

/// The files below `folder` whose path holds `name`, with their sizes.
fn files_in(folder: &Path, name: &str) -> Result<Vec<(PathBuf, u64)>> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).into_iter().flatten() {
        if entry.file_type().is_file() && entry.path().to_string_lossy().contains(name) {
            files.push((entry.path().to_owned(), fs::metadata(entry.path())?.len()));
        }
    }
    Ok(files)
}
