//! Compiles a filter, without the parts of jq that could make two runs differ.

use jaq_core::compile::Undefined;
use jaq_core::data::JustLut;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Filter};
use jaq_json::Val;

use super::{STACK_BYTES, helpers};

const MAX_SOURCE_BYTES: usize = 256 << 10;

/// The jq built-ins that filters may not use, because they read the clock, the environment, the local time zone or more
/// input, or have side effects.
const WITHHELD: &[&str] = &[
    "now",
    "env",
    "$ENV",
    "localtime",
    "strflocaltime",
    "input",
    "inputs",
    "halt",
    "halt_error",
    "debug",
    "debug_empty",
    "stderr",
    "stderr_empty",
];

pub struct Program {
    pub filter: Filter<JustLut<Val>>,
    /// Whether the source names each variable. Those that it does not name are not built for each delivery.
    pub reads_headers: bool,
    pub reads_time: bool,
    pub reads_query: bool,
}

/// Says where and why a filter does not compile.
pub fn check_filter(source: &str) -> Result<(), String> {
    check_filter_at(source, 1)
}

/// Like `check_filter`, for a filter that starts at `first_line` of a larger file.
pub fn check_filter_at(source: &str, first_line: usize) -> Result<(), String> {
    let source = &("\n".repeat(first_line - 1) + source);
    if source.len() > MAX_SOURCE_BYTES {
        return Err(format!("the filter takes {} bytes, and at most {MAX_SOURCE_BYTES} are allowed", source.len()));
    }
    // The parser recurses at each bracket and pipe, and an overflow would abort the caller.
    let parser = std::thread::Builder::new().stack_size(STACK_BYTES + source.len() * 4096);
    std::thread::scope(|scope| {
        let running = parser.spawn_scoped(scope, || compile(source).map(drop)).map_err(|error| error.to_string())?;
        running.join().map_err(|_| "the jq compiler panicked on this filter".to_owned())?
    })
}

pub fn compile(source: &str) -> Result<Program, String> {
    let source = source.strip_prefix('\u{feff}').unwrap_or(source);
    let definitions = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    let natives = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    let is_kept = |name: &str| !WITHHELD.contains(&name) && !helpers::REPLACED.contains(&name);
    let arena = Arena::default();
    let modules = Loader::new(definitions.filter(|definition| is_kept(definition.name)))
        .load(&arena, File { code: source, path: () })
        .map_err(|errors| explain(source, errors.iter().flat_map(|(_, error)| syntax_problems(error))))?;
    load::import(&modules, |_| Err("a filter cannot import files".to_owned()))
        .map_err(|errors| explain(source, errors.iter().flat_map(|(_, error)| syntax_problems(error))))?;
    let filter = Compiler::default()
        .with_funs(natives.filter(|(name, ..)| is_kept(name)).chain(helpers::natives()))
        .with_global_vars(["$headers", "$receivedAt", "$query", "$method"])
        .compile(modules)
        .map_err(|errors| explain(source, errors.iter().flat_map(|(_, names)| names).map(undefined)))?;
    let [reads_headers, reads_time, reads_query] =
        ["$headers", "$receivedAt", "$query"].map(|name| source.contains(name));
    Ok(Program { filter, reads_headers, reads_time, reads_query })
}

/// A part of the source, and what is wrong there.
type Problem<'s> = (&'s str, String);

fn syntax_problems<'s>(error: &load::Error<&'s str>) -> Vec<Problem<'s>> {
    let expected = |what: &str, found: &'s str| match found.split_whitespace().next() {
        Some(word) => (found, format!("expected {what}, found {}", hookmill_proto::quote(word))),
        None => (found, format!("expected {what}, found the end of the filter")),
    };
    match error {
        load::Error::Io(paths) => {
            paths.iter().map(|(at, _)| (*at, "a filter cannot import files".to_owned())).collect()
        }
        load::Error::Lex(errors) => errors.iter().map(|(what, found)| expected(what.as_str(), found)).collect(),
        load::Error::Parse(errors) => errors.iter().map(|(what, found)| expected(what.as_str(), found)).collect(),
    }
}

fn undefined<'s>((name, kind): &(&'s str, Undefined)) -> Problem<'s> {
    let cause = match kind {
        _ if WITHHELD.contains(name) => {
            format!("`{name}` is not available: a filter sees only the request and $receivedAt")
        }
        Undefined::Filter(arity) => format!("`{name}/{arity}` is not defined"),
        other => format!("the {} `{name}` is not defined", other.as_str()),
    };
    (name, cause)
}

/// The first problem only: later ones tend to follow from it.
fn explain<'s>(source: &str, mut problems: impl Iterator<Item = Problem<'s>>) -> String {
    let Some((part, cause)) = problems.next() else { return "the filter is not valid jq".to_owned() };
    let before = source.get(..part.as_ptr().addr().wrapping_sub(source.as_ptr().addr())).unwrap_or(source);
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|character| *character != '\n').count() + 1;
    format!("line {line}, column {column}: {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_gives_the_place_and_the_cause() {
        for (source, refusal) in [
            (".a |\n  \"é\" | nosuch(1)", "line 2, column 9: `nosuch/1` is not defined"),
            ("{a: $b}", "line 1, column 5: the variable `$b` is not defined"),
            ("{a: 1", "line 1, column 6: expected closing brace, found the end of the filter"),
            ("if . then 1", "line 1, column 12: expected else or end, found the end of the filter"),
            ("import \"a\" as a; .", "line 1, column 9: a filter cannot import files"),
            ("import \"a\" as $a; $a", "line 1, column 9: a filter cannot import files"),
        ] {
            assert_eq!(check_filter(source).unwrap_err(), refusal);
        }
    }

    #[test]
    fn nothing_that_differs_between_runs_compiles() {
        for source in ["now", "env.HOME", "$ENV", "input", "halt", "halt_error(1)", "localtime", "debug", "stderr"] {
            assert!(check_filter(source).unwrap_err().contains("is not available"), "{source}");
        }
    }

    #[test]
    fn a_file_saved_on_windows_compiles() {
        assert_eq!(check_filter("\u{feff}# a note\r\n{a: $headers,\r\n b: $receivedAt}\r\n"), Ok(()));
    }

    #[test]
    fn deep_brackets_do_not_abort_the_caller() {
        assert!(check_filter(&"(".repeat(50_000)).is_err());
        assert_eq!(check_filter(&format!("{}1{}", "[".repeat(5000), "]".repeat(5000))), Ok(()));
    }
}
