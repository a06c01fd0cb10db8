//! The files of an import, and their lines.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;

use crate::{OpsError, Result};

const BUFFER_BYTES: usize = 128 * 1024;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

pub enum Input {
    Stdin,
    File(PathBuf),
}

fn unreadable(path: &Path, error: io::Error) -> OpsError {
    OpsError::Invalid(format!("{}: {error}", path.display()))
}

impl Input {
    /// In a folder, names that start with `_` or `.` are Spark's markers and checksums.
    pub fn all_at(path: &Path) -> Result<Vec<Self>> {
        if path == "-" {
            return Ok(vec![Self::Stdin]);
        }
        if !path.metadata().map_err(|error| unreadable(path, error))?.is_dir() {
            return Ok(vec![Self::File(path.to_owned())]);
        }
        let mut entries = path
            .read_dir()
            .and_then(Iterator::collect::<io::Result<Vec<_>>>)
            .map_err(|error| unreadable(path, error))?;
        entries.retain(|entry| !matches!(entry.file_name().as_encoded_bytes(), [b'_' | b'.', ..]));
        entries.sort_by_key(std::fs::DirEntry::file_name);
        let inputs = entries.iter().map(|entry| Self::all_at(&entry.path())).collect::<Result<Vec<_>>>()?;
        if inputs.is_empty() {
            return Err(OpsError::Invalid(format!("{}: the folder has no files to import", path.display())));
        }
        Ok(inputs.into_iter().flatten().collect())
    }

    pub fn name(&self) -> Arc<str> {
        match self {
            Self::Stdin => "standard input".into(),
            Self::File(path) => path.to_string_lossy().into(),
        }
    }

    pub fn bytes(&self) -> Option<u64> {
        match self {
            Self::Stdin => None,
            Self::File(path) => path.metadata().ok().filter(std::fs::Metadata::is_file).map(|file| file.len()),
        }
    }

    pub fn open(&self, max_line_bytes: usize) -> Result<Lines> {
        let unreadable = |error| unreadable(Path::new(&*self.name()), error);
        let source: Box<dyn Read> = match self {
            Self::Stdin => Box::new(io::stdin().lock()),
            Self::File(path) => Box::new(File::open(path).map_err(unreadable)?),
        };
        let bytes_read = Rc::new(Cell::new(0));
        let mut raw = BufReader::with_capacity(BUFFER_BYTES, Counted(source, bytes_read.clone()));
        let reader: Box<dyn BufRead> = if raw.fill_buf().map_err(unreadable)?.starts_with(GZIP_MAGIC) {
            Box::new(BufReader::with_capacity(BUFFER_BYTES, MultiGzDecoder::new(raw)))
        } else {
            Box::new(raw)
        };
        Ok(Lines { reader, line: Vec::new(), number: 0, max_line_bytes, bytes_read })
    }
}

struct Counted(Box<dyn Read>, Rc<Cell<u64>>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|read| self.1.set(self.1.get() + *read as u64))
    }
}

pub struct Lines {
    reader: Box<dyn BufRead>,
    line: Vec<u8>,
    number: u64,
    max_line_bytes: usize,
    bytes_read: Rc<Cell<u64>>,
}

/// Without the space around it, or the byte order mark that a file, or each of several joined files, may start with.
fn content(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}

impl Lines {
    /// The next line that is not blank, with its number.
    pub fn next(&mut self) -> Option<(u64, std::result::Result<&[u8], String>)> {
        loop {
            self.line.clear();
            self.number += 1;
            let problem =
                match self.reader.by_ref().take(self.max_line_bytes as u64 + 1).read_until(b'\n', &mut self.line) {
                    Ok(0) => return None,
                    Ok(read) if read > self.max_line_bytes && !self.line.ends_with(b"\n") => {
                        drop(self.reader.skip_until(b'\n'));
                        format!("the line is longer than the limit of {} bytes (--max-body)", self.max_line_bytes)
                    }
                    Ok(_) if content(&self.line).is_empty() => continue,
                    Ok(_) => return Some((self.number, Ok(content(&self.line)))),
                    Err(error) => {
                        self.reader = Box::new(io::empty());
                        format!("the file cannot be read from here on: {error}")
                    }
                };
            return Some((self.number, Err(problem)));
        }
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.get()
    }
}
