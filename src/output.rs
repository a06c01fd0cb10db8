//! Printing: tables for people, JSON Lines for programs. Senders' text never reaches a terminal as a control code.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use comfy_table::Table;
use futures::TryStreamExt;
use hookmill_admin::Download;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

/// Escapes control and bidirectional formatting characters, except those in `kept`. It uses JSON's escapes, so JSON
/// stays valid.
pub fn harmless<'a>(text: &'a str, kept: &[char]) -> Cow<'a, str> {
    let is_harmful = |c: char| {
        !kept.contains(&c) && (c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'))
    };
    if !text.contains(is_harmful) {
        return text.into();
    }
    text.chars().map(|c| if is_harmful(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

/// A remark on standard error.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", harmless(&text.to_string(), &['\n']));
}

/// Creates a progress bar, which is drawn only if standard error is a terminal.
pub fn progress(total: Option<u64>) -> ProgressBar {
    let template = if total.is_some() { "{bar:30} {percent}% {msg}, {eta} left" } else { "{spinner} {msg}" };
    let style = ProgressStyle::with_template(template).expect("a valid template");
    total
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style)
        .with_finish(indicatif::ProgressFinish::AndClear)
}

pub fn value(of: impl Serialize) -> Value {
    serde_json::to_value(of).expect("plain data")
}

fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => "-".to_owned(),
        Value::String(text) if text.is_empty() => "-".to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(values) if values.is_empty() => "-".to_owned(),
        Value::Array(values) => Vec::from_iter(values.iter().map(cell)).join(", "),
        other => other.to_string(),
    };
    harmless(&text, &[]).into_owned()
}

/// `firstSeen` becomes `first seen`.
fn words(name: &str) -> String {
    name.chars().flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain(c.to_lowercase())).collect()
}

impl Output {
    /// Writes bytes to standard output: unchanged to a file or pipe, and with control characters escaped to a terminal.
    pub fn raw(self, bytes: &[u8]) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        if stdout.is_terminal() {
            stdout.write_all(harmless(&String::from_utf8_lossy(bytes), &['\n', '\t']).as_bytes())?;
        } else {
            stdout.write_all(bytes)?;
        }
        stdout.flush()
    }

    pub async fn download(self, mut file: Download) -> anyhow::Result<()> {
        // A character may lie across two chunks, and a terminal gets text.
        let (mut unfinished, is_terminal) = (Vec::new(), io::stdout().is_terminal());
        while let Some(chunk) = file.chunks.try_next().await? {
            if is_terminal {
                unfinished.extend_from_slice(&chunk);
                let end = unfinished.iter().rposition(u8::is_ascii).map_or(0, |last| last + 1);
                self.raw(unfinished.drain(..end).as_slice())?;
            } else {
                self.raw(&chunk)?;
            }
        }
        Ok(self.raw(&unfinished)?)
    }

    /// Prints a line of text, or nothing with `--json`.
    pub fn text(self, text: impl Display) -> io::Result<()> {
        if self.json { Ok(()) } else { self.raw(harmless(&format!("{text}\n"), &['\n', '\t']).as_bytes()) }
    }

    /// Objects as JSON Lines, whether or not `--json` was given.
    pub fn lines(self, rows: impl IntoIterator<Item = impl Serialize>) -> io::Result<()> {
        self.raw(
            harmless(&String::from_iter(rows.into_iter().map(|row| format!("{}\n", value(row)))), &['\n']).as_bytes(),
        )
    }

    /// A result, as a sentence or as an object.
    pub fn result(self, sentence: impl Display, object: &impl Serialize) -> io::Result<()> {
        if self.json { self.lines([object]) } else { self.text(sentence) }
    }

    /// Objects with the same members. A table shows those named in `columns`, and `if_empty` stands for no rows.
    pub fn table(self, rows: &[impl Serialize], columns: &[&str], if_empty: &str) -> io::Result<()> {
        if self.json {
            return self.lines(rows);
        }
        if rows.is_empty() {
            return self.text(if_empty);
        }
        let header = columns.iter().map(|name| words(name).to_uppercase()).collect();
        self.aligned(
            std::iter::once(header)
                .chain(rows.iter().map(value).map(|row| columns.iter().map(|name| cell(&row[name])).collect())),
        )
    }

    /// One object, a member a line.
    pub fn record(self, object: &impl Serialize) -> io::Result<()> {
        if self.json {
            return self.lines([object]);
        }
        self.aligned(
            value(object).as_object().into_iter().flatten().map(|(name, value)| vec![words(name), cell(value)]),
        )
    }

    fn aligned(self, rows: impl Iterator<Item = Vec<String>>) -> io::Result<()> {
        let mut table = Table::new();
        table.load_style(comfy_table::presets::NOTHING).add_rows(rows);
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        self.text(table.trim_fmt())
    }
}
