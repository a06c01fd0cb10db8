//! The files that a command reads from start to end.

use std::fs::{DirEntry, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use hookmill_admin::{InputFile, InputFiles};

use indicatif::ProgressBar;

use crate::output::progress;

/// In a folder, names that start with `_` or `.` are Spark's markers and checksums.
fn files_at(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let named = || path.display().to_string();
    if path == "-" || !path.metadata().with_context(named)?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut entries = path.read_dir().and_then(Iterator::collect::<io::Result<Vec<_>>>).with_context(named)?;
    entries.retain(|entry| !matches!(entry.file_name().as_encoded_bytes(), [b'_' | b'.', ..]));
    entries.sort_by_key(DirEntry::file_name);
    ensure!(!entries.is_empty(), "{}: the folder has no files to import", path.display());
    Ok(entries.iter().map(|entry| files_at(&entry.path())).collect::<anyhow::Result<Vec<_>>>()?.concat())
}

/// Opens a file, the files of a folder, or standard input for `-`. The progress bar tracks how much has been read.
pub fn open(path: &Path) -> anyhow::Result<(InputFiles, ProgressBar)> {
    let paths = files_at(path)?;
    let size =
        |path: &PathBuf| path.metadata().ok().filter(|file| file.is_file() && path != "-").map(|file| file.len());
    let bar = progress(paths.iter().map(size).sum());
    let counter = bar.clone();
    let open = move |path: PathBuf| {
        let name = if path == *"-" { "standard input".into() } else { path.display().to_string() };
        let content: Box<dyn Read + Send> = match path == *"-" {
            true => Box::new(io::stdin()),
            false => Box::new(File::open(&path).map_err(|error| io::Error::other(format!("{name}: {error}")))?),
        };
        Ok(InputFile { name, content: Box::new(counter.wrap_read(content)), path: size(&path).map(|_| path) })
    };
    Ok((InputFiles(Box::new(paths.into_iter().map(open))), bar))
}
