//! Files that are read from start to end, whether they lie on this machine or come in a request.

use std::io::Read;
use std::path::PathBuf;

pub struct InputFile {
    pub name: String,
    pub content: Box<dyn Read + Send>,
    /// The path at which to reopen the file, if it is a regular local file.
    pub path: Option<PathBuf>,
}

/// A sequence of files. Asking for the next file may block, and makes the previous one unreadable.
pub struct InputFiles(pub Box<dyn Iterator<Item = std::io::Result<InputFile>> + Send>);

impl Default for InputFiles {
    fn default() -> Self {
        Self(Box::new(std::iter::empty()))
    }
}
