//! The parent's side: starts the filter process, feeds it, and finds out which delivery killed it.

use std::borrow::Cow;
use std::io::{self, BufReader, Read};
use std::ops::ControlFlow;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use bytes::Bytes;
use hookmill_proto::{ConnectorError, Delivery, Reason};

use super::wire::{self, Request, Response, Task};
use super::{CpuBudget, FILTER_WORKER_COMMAND, MAX_REQUEST_BYTES, MIB};
use crate::items::max_total_bytes;

/// One delivery and the filter to run on it.
pub struct Job<'a> {
    /// The index at which the caller stores this job's result.
    pub position: usize,
    pub delivery: &'a Delivery,
    pub source: &'a str,
    /// Valid JSON, or what `lines::join` gives.
    pub input: Cow<'a, str>,
    pub has_lines: bool,
}

impl Job<'_> {
    fn bytes(&self) -> usize {
        self.input.len() + self.delivery.headers.len() + self.delivery.query.len() + 32
    }
}

#[derive(Default)]
pub struct Filters {
    process: Option<Process>,
}

impl Filters {
    /// Runs the jobs in order and calls `finish` for each, until it returns `Break`. Returns how many jobs finished.
    ///
    /// `finish` receives the job's outputs (one a line) or its error, or None if the filter has exceeded `budget`.
    pub fn run(
        &mut self,
        jobs: &[Job<'_>],
        mut budget: Option<&mut CpuBudget>,
        mut finish: impl FnMut(&Job<'_>, Option<Result<&[u8], ConnectorError>>) -> ControlFlow<()>,
    ) -> io::Result<usize> {
        // Responses are buffered, so any unanswered job may have killed the process. Those suspects are retried one at
        // a time.
        let (mut done, mut suspects) = (0, 0_usize);
        while done < jobs.len() {
            let left = &jobs[done..];
            let batch = if suspects > 0 { &left[..1] } else { first_batch(left) };
            let is_allowed =
                Vec::from_iter(batch.iter().map(|job| budget.as_ref().is_none_or(|it| it.allows(job.delivery))));
            let sent = Vec::from_iter(
                batch.iter().zip(&is_allowed).filter(|(_, is_allowed)| **is_allowed).map(|(job, _)| job),
            );
            let mut process = self.process.take().map_or_else(Process::start, Ok)?;
            process.send(&request(&sent, budget.is_some()));

            let mut unanswered = sent.len();
            suspects = suspects.saturating_sub(1);
            for (job, is_allowed) in batch.iter().zip(is_allowed) {
                let flow = match is_allowed.then(|| process.receive()) {
                    None => finish(job, None),
                    Some(Some(Response { outputs, error, cpu_micros })) => {
                        unanswered -= 1;
                        let flow = finish(job, Some(error.map_or(Ok(&outputs), Err)));
                        if let Some(budget) = &mut budget {
                            budget.charge(job.delivery, Duration::from_micros(cpu_micros));
                            if !budget.allows(job.delivery) && flow.is_continue() {
                                // The request is abandoned, since it may hold more jobs for the filter that is now over
                                // budget.
                                done += 1;
                                break;
                            }
                        }
                        flow
                    }
                    Some(None) => {
                        let limit = process.cause_of_death()?;
                        match &mut budget {
                            _ if unanswered > 1 => suspects = unanswered,
                            Some(budget) => budget.exhaust(job.delivery),
                            None if finish(job, Some(Err(limit))).is_break() => return Ok(done + 1),
                            None => done += 1,
                        }
                        break;
                    }
                };
                done += 1;
                if flow.is_break() {
                    return Ok(done);
                }
            }
            // After a large delivery the process holds more memory than the limit for small ones.
            self.process = (unanswered == 0 && batch[0].bytes() <= MAX_REQUEST_BYTES).then_some(process);
        }
        Ok(done)
    }
}

fn first_batch<'j, 'a>(jobs: &'j [Job<'a>]) -> &'j [Job<'a>] {
    let mut bytes = 0;
    let fitting = jobs.iter().take_while(|job| {
        bytes += job.bytes();
        bytes <= MAX_REQUEST_BYTES
    });
    &jobs[..fitting.count().max(1)]
}

fn request(batch: &[&Job<'_>], is_hurried: bool) -> Request {
    let mut request = Request { sources: Vec::new(), tasks: Vec::with_capacity(batch.len()), is_hurried };
    for Job { delivery, source, input, has_lines, .. } in batch {
        let known = request.sources.iter().position(|known| known == source);
        let source = known.unwrap_or_else(|| {
            request.sources.push((*source).to_owned());
            request.sources.len() - 1
        });
        request.tasks.push(Task {
            source: source as u32,
            input: match input {
                Cow::Borrowed(body) if delivery.body.as_ptr_range().contains(&body.as_ptr()) => {
                    delivery.body.slice_ref(body.as_bytes())
                }
                decoded => Bytes::copy_from_slice(decoded.as_bytes()),
            },
            headers: delivery.headers.clone(),
            has_lines: *has_lines,
            query: delivery.query.clone(),
            method: delivery.method.clone(),
            received_at: delivery.received_at,
            max_output_bytes: max_total_bytes(delivery) as u64,
        });
    }
    request
}

struct Process {
    child: Child,
    requests: ChildStdin,
    responses: BufReader<ChildStdout>,
}

impl Process {
    fn start() -> io::Result<Self> {
        let cannot_start = |error: io::Error| io::Error::other(format!("the filter process cannot start: {error}"));
        let mut child = Command::new(this_executable()?)
            .arg0("hookmill")
            .arg(FILTER_WORKER_COMMAND)
            .env_clear()
            // Left alone, mimalloc maps a writable gibibyte before the memory limit is set.
            .env("MIMALLOC_ARENA_EAGER_COMMIT", "0")
            // Its own process group keeps Ctrl-C from killing it while the parent shuts down gracefully.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(cannot_start)?;
        let requests = child.stdin.take().expect("piped");
        let responses = BufReader::with_capacity(MIB / 16, child.stdout.take().expect("piped"));
        let mut process = Self { child, requests, responses };
        let mut greeting = [0];
        if process.responses.read_exact(&mut greeting).is_err() || greeting != [wire::READY] {
            let _ = process.child.kill();
            return Err(cannot_start(io::Error::other(process.last_words())));
        }
        Ok(process)
    }

    /// The process reads a whole request before it answers, so neither side can block the other.
    fn send(&mut self, request: &Request) {
        // This fails only if the process has died, which `receive` then tells.
        let _sent = wire::send(request, &mut self.requests);
    }

    /// None if the process has died.
    fn receive(&mut self) -> Option<Response> {
        wire::receive(&mut self.responses, |_| Ok(())).ok()
    }

    /// Works out which limit the filter exceeded. If the process died of anything else, it returns an I/O error.
    fn cause_of_death(&mut self) -> io::Result<ConnectorError> {
        let last_words = self.last_words();
        let status = self.child.wait()?;
        let crashed = status.signal().is_some_and(|signal| [libc::SIGABRT, libc::SIGSEGV].contains(&signal));
        let message = if status.code() == Some(wire::OUT_OF_TIME) {
            "the filter used up its CPU time: it may loop without end"
        } else if crashed && last_words.contains("overflowed its stack") {
            "the filter overflowed its stack: it may recurse without end"
        } else if crashed {
            "the filter used up its memory"
        } else {
            return Err(io::Error::other(format!("the filter process ended ({status}) {last_words}").trim_end()));
        };
        Ok(ConnectorError::new(Reason::FilterLimit, "", message))
    }

    /// Returns the process's standard error, which blocks until the process ends.
    fn last_words(&mut self) -> String {
        self.child.stderr.take().and_then(|stderr| io::read_to_string(stderr).ok()).unwrap_or_default()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// On Linux, the file that is running, even after an upgrade has put another in its place.
fn this_executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
