//! The `hookmill` binary: arguments, wiring and printing. The work is done in the other crates.

mod backends;
mod cli;
mod commands;
mod context;
mod folder;
mod input;
mod keyring;
mod output;
#[cfg(test)]
mod reference;
mod remote;
mod server;
mod settings;

use std::io::{ErrorKind, IsTerminal};

use clap::Parser;
use tracing_subscriber::EnvFilter;

use crate::cli::{Cli, Command};
use crate::settings::LogFormat;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Cassandra attaches a warning to each batch over more than ten partitions, and the connection would log them all.
const DRIVER_LEVELS: &str = "scylla=warn,scylla::network::connection=error";

fn main() {
    let done = if std::env::args_os().nth(1).is_some_and(|word| word == hookmill_connectors::FILTER_WORKER_COMMAND) {
        hookmill_connectors::run_filter_worker().map_err(Into::into)
    } else {
        run(Cli::parse())
    };
    if let Err(error) = done {
        // Whoever reads the output has had enough, as with `| head`.
        if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) {
            output::note(format_args!("error: {error:#}"));
            std::process::exit(1);
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<()> {
    let filter = if cli.command.is_server() { &format!("{DRIVER_LEVELS},{}", cli.settings.log) } else { "error" };
    let logs = tracing_subscriber::fmt().with_env_filter(EnvFilter::try_new(filter)?).with_writer(std::io::stderr);
    let is_terminal = std::io::stderr().is_terminal();
    match cli.settings.log_format.unwrap_or(if is_terminal { LogFormat::Text } else { LogFormat::Json }) {
        LogFormat::Text => logs.with_ansi(is_terminal).with_target(false).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    // A forwarder's requests cost less CPU and memory if it leaves one core alone. A gateway is faster on all of them.
    let spare_cores = usize::from(matches!(cli.command, Command::Forwarder));
    let threads = (std::thread::available_parallelism()?.get() - spare_cores).max(1);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let folders = Vec::from_iter(cli.settings.spool_dir.iter().chain([&cli.settings.data_dir]).cloned());
    let done = runtime.block_on(cli.run());
    // A call to a broker that is away must not hold up the exit.
    runtime.shutdown_background();
    let emptied = folders.iter().try_for_each(|folder| folder::empty_logs(folder));
    done.and(emptied)
}
