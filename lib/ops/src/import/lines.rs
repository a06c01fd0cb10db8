//! The lines of a file to import.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;

use crate::parquet::{self, ParquetLines};

const BUFFER_BYTES: usize = 128 * 1024;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

pub struct Lines {
    reader: Box<dyn BufRead>,
    line: Vec<u8>,
    number: u64,
    max_line_bytes: usize,
}

/// Strips surrounding whitespace and a byte order mark, which in concatenated files can start any line.
fn content(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}

impl Lines {
    pub fn of(file: Box<dyn Read + Send>, max_line_bytes: usize) -> io::Result<Self> {
        let mut raw = BufReader::with_capacity(BUFFER_BYTES, file);
        let reader: Box<dyn BufRead> = if raw.fill_buf()?.starts_with(GZIP_MAGIC) {
            Box::new(BufReader::with_capacity(BUFFER_BYTES, MultiGzDecoder::new(raw)))
        } else if raw.fill_buf()?.starts_with(parquet::MAGIC) {
            Box::new(BufReader::new(ParquetLines::of(raw)?))
        } else {
            Box::new(raw)
        };
        Ok(Self { reader, line: Vec::new(), number: 0, max_line_bytes })
    }

    /// The next line that is not blank, with its number.
    pub fn next(&mut self) -> Option<(u64, Result<&[u8], String>)> {
        loop {
            self.line.clear();
            self.number += 1;
            let problem =
                match self.reader.by_ref().take(self.max_line_bytes as u64 + 1).read_until(b'\n', &mut self.line) {
                    Ok(0) => return None,
                    Ok(read) if read > self.max_line_bytes && !self.line.ends_with(b"\n") => {
                        let _ = self.reader.skip_until(b'\n');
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
}
