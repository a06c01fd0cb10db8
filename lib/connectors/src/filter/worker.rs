//! The filter process: reads requests from its standard input until that closes, and answers each task.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;
use std::{process, thread};

use hookmill_model::EventTime;
use hookmill_proto::{ConnectorError, Headers, Reason};
use jaq_core::data::JustLut;
use jaq_core::{Ctx, Vars};
use jaq_json::Val;
use rlimit::Resource;

use super::compile::{Program, compile};
use super::wire::{self, Request, Response, Task};
use super::{MAX_REQUEST_BYTES, MIB, STACK_BYTES, budget, lines, value, watchdog};
use crate::items::{MAX_ITEMS, too_many_items};

const BASE_MEMORY_BYTES: usize = 256 * MIB;
/// A body of tiny objects grows about forty times as jq values.
const MEMORY_PER_INPUT_BYTE: usize = 48;
const MAX_CACHED_PROGRAMS: usize = 1024;

/// Runs the filter process. It ends the program when its parent closes the pipe or dies.
pub fn run_filter_worker() -> io::Result<()> {
    Resource::CORE.set(0, 0)?;
    limit_memory(0)?;
    // A panic goes into the response. Nobody reads standard error until the process ends, so it must not fill.
    panic::set_hook(Box::new(|_| {}));
    thread::Builder::new().stack_size(STACK_BYTES).spawn(|| match panic::catch_unwind(serve) {
        Ok(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => process::exit(0),
        ended => {
            let _ = writeln!(io::stderr(), "{ended:?}");
            process::exit(1)
        }
    })?;
    watchdog::watch();
    Ok(())
}

fn serve() -> io::Result<()> {
    let mut requests = io::stdin().lock();
    // Rust's `Stdout` is line-buffered, so the descriptor is written directly.
    let mut responses = BufWriter::with_capacity(MIB / 32, File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let mut programs = HashMap::new();
    responses.write_all(&[wire::READY])?;
    loop {
        responses.flush()?;
        let Request { sources, tasks, is_hurried } = wire::receive(&mut requests, limit_memory)?;
        if programs.len() > MAX_CACHED_PROGRAMS {
            programs.clear();
        }
        for source in &sources {
            if !programs.contains_key(source) {
                watchdog::begin(allowance(source.len()));
                programs.insert(source.clone(), compile(source));
            }
        }
        let compiled: Vec<_> = sources.iter().map(|source| &programs[source]).collect();
        let mut started = watchdog::cpu_time();
        for task in &tasks {
            watchdog::begin(if is_hurried { budget::MAX_DEBT } else { allowance(task.input.len()) });
            let response = answer(compiled[task.source as usize], task);
            let ended = watchdog::cpu_time();
            let spent = ended - std::mem::replace(&mut started, ended);
            wire::send(&Response { cpu_micros: spent.as_micros() as u64, ..response }, &mut responses)?;
            // The parent may want to stop a slow filter before the next task.
            if spent > Duration::from_millis(1) {
                responses.flush()?;
            }
        }
        watchdog::rest();
    }
}

/// One second, and one more for each MiB.
fn allowance(input_bytes: usize) -> Duration {
    Duration::from_millis(1000 + input_bytes as u64 * 1000 / MIB as u64)
}

/// The limit is the same for all requests of ordinary size, so that a delivery's fate does not depend on its batch.
fn limit_memory(request_bytes: usize) -> io::Result<()> {
    let bytes = BASE_MEMORY_BYTES + MEMORY_PER_INPUT_BYTE * request_bytes.max(2 * MAX_REQUEST_BYTES);
    let ceiling = Resource::DATA.get_hard()?;
    Resource::DATA.set(ceiling.min(bytes as u64), ceiling)
}

fn answer(program: &Result<Program, String>, task: &Task) -> Response {
    let outputs = match program {
        Ok(program) => panic::catch_unwind(AssertUnwindSafe(|| run(program, task))).unwrap_or_else(|_| {
            Err(ConnectorError::new(Reason::Internal, "", "the jq interpreter panicked while it ran the filter"))
        }),
        Err(problem) => Err(filter_error(format!("the filter does not compile: {problem}"))),
    };
    match outputs {
        Ok(outputs) => Response { outputs: outputs.into(), ..Response::default() },
        Err(error) => Response { error: Some(error), ..Response::default() },
    }
}

fn run(program: &Program, task: &Task) -> Result<Vec<u8>, ConnectorError> {
    let headers = if program.reads_headers { value::of_headers(Headers(&task.headers)) } else { Val::Null };
    let received_at = if program.reads_time { EventTime::utc(task.received_at).to_string().into() } else { Val::Null };
    let query = if program.reads_query { value::of_query(&task.query)? } else { Val::Null };
    let method = if task.method.is_empty() { Val::utf8_str("POST") } else { task.method.clone().into() };
    let context = Ctx::<JustLut<Val>>::new(&program.filter.lut, Vars::new([headers, received_at, query, method]));
    let (mut outputs, mut count) = (Vec::with_capacity(task.input.len().min(MIB) + 128), 0);
    let mut run_on = |json: &[u8], outputs: &mut Vec<u8>| {
        for output in program.filter.id.run((context.clone(), value::parse(json)?)) {
            let output = output.map_err(|raised| match raised.get_err() {
                Ok(error) => filter_error(format!("the filter failed: {}", value::describe(&error.into_val()))),
                Err(_) => filter_error("the filter stopped without an error".to_owned()),
            })?;
            count += 1;
            if count > MAX_ITEMS {
                return Err(too_many_items());
            }
            value::write_line(&output, outputs, task.max_output_bytes as usize)?;
        }
        Ok(())
    };
    if !task.has_lines {
        return run_on(&task.input, &mut outputs).map(|()| outputs);
    }
    // Every line keeps a position, so that a replay finds a dead one again.
    for line in task.input.split(|byte| *byte == b'\n') {
        let start = outputs.len();
        match lines::read(line).and_then(|json| run_on(json, &mut outputs)) {
            Ok(()) if outputs.len() == start => outputs.extend(b"null\n"),
            Ok(()) => {}
            Err(error) if error.reason() == Reason::TooLarge => return Err(error),
            Err(error) => {
                outputs.truncate(start);
                outputs.extend(lines::failed(&error).bytes().chain(*b"\n"));
            }
        }
    }
    Ok(outputs)
}

fn filter_error(message: String) -> ConnectorError {
    ConnectorError::new(Reason::FilterError, "", message)
}
