//! Times the `hookmill` binary from outside, beside Bento on the same input, and checks that whatever either one
//! acknowledged was stored. It links none of Hookmill's own crates.

mod bento;
mod chart;
mod cluster;
mod hookmill;
mod ledger;
mod load;
mod meter;
mod pipeline;
mod process;
mod receiver;
mod report;
mod scenarios;
mod wait;
mod workload;

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::hookmill::Backend;
use crate::scenarios::{Bench, SCENARIOS};

/// Times Hookmill, and prints Markdown tables. The exit code is 1 if a scenario failed; a missed target is no failure.
#[derive(Parser)]
struct Options {
    /// The hookmill binary
    #[arg(long, value_name = "PATH")]
    hookmill: PathBuf,
    /// A Bento binary, to run on the same input
    #[arg(long, value_name = "PATH")]
    bento: Option<PathBuf>,
    /// Decides every generated value, except that times are counted from the present
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Multiplies every count
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Run each scenario this often, and report the run with the median ratio
    #[arg(long, default_value = "1")]
    runs: NonZeroUsize,
    /// Repeat the embedded pipeline, queries, dead letters, import and export at ten times the size
    #[arg(long)]
    large: bool,
    /// Run only these scenarios
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = scenario_names())]
    only: Vec<String>,
    /// Run on only this back end
    #[arg(long)]
    backend: Option<Backend>,
    /// Skip the unmeasured load that warms Kafka and the CQL server
    #[arg(long)]
    no_warm_up: bool,
    /// Also write every figure to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draw the rates beside Bento's in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(flatten)]
    cluster: cluster::Options,
}

fn scenario_names() -> PossibleValuesParser {
    SCENARIOS.iter().map(|scenario| PossibleValue::new(scenario.name).help(scenario.title)).into()
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    for binary in [Some(&options.hookmill), options.bento.as_ref()].into_iter().flatten() {
        fs::metadata(binary).with_context(|| format!("cannot use {}", binary.display()))?;
    }
    wait::catch_interrupts()?;

    let mut sheets = Vec::new();
    Bench::new(&options)?.run(|sheet| {
        println!("{sheet}");
        sheets.push(sheet);
    });
    println!("{}", report::Summary(&sheets));

    if let Some(path) = &options.json {
        let figures = serde_json::json!({ "seed": options.seed, "scale": options.scale, "scenarios": sheets });
        fs::write(path, format!("{figures:#}\n")).with_context(|| format!("cannot write {}", path.display()))?;
    }
    if let Some(path) = &options.chart {
        fs::write(path, chart::draw(&sheets)).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let passed = wait::check_interrupt().is_ok() && sheets.iter().all(|sheet| sheet.failures.is_empty());
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
