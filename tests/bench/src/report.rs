//! The figures, and their Markdown.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;
use serde::Serialize;

use crate::hookmill::Backend;
use crate::load::Replies;
use crate::meter::{ProcessUsage, Usage};

/// One measurement. The rate and the CPU figures are per event, or per request where a request stores none.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub count: usize,
    pub per_second: Option<f64>,
    pub p50_millis: Option<f64>,
    pub p99_millis: Option<f64>,
    pub cpu_micros: Option<f64>,
    pub peak_megabytes: Option<f64>,
    pub kafka_cpu_micros: Option<f64>,
    pub cql_cpu_micros: Option<f64>,
    pub bench_cpu_micros: Option<f64>,
    pub disk_bytes: Option<f64>,
    pub refused: usize,
    /// Each process's share, where there are several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<Row>,
}

fn micros_each(cpu: Duration, count: usize) -> f64 {
    cpu.as_secs_f64() * 1e6 / count as f64
}

impl Row {
    pub fn throughput(name: &str, count: usize, usage: &Usage) -> Self {
        let each = |cpu: Option<Duration>| cpu.map(|cpu| micros_each(cpu, count));
        let shares = usage.processes.iter().map(|it| Self::cost(&it.name, count, std::slice::from_ref(it)));
        Self {
            per_second: Some(count as f64 / usage.elapsed.as_secs_f64()),
            kafka_cpu_micros: each(usage.kafka_cpu),
            cql_cpu_micros: each(usage.cql_cpu),
            bench_cpu_micros: each(usage.bench_cpu),
            processes: if usage.processes.len() > 1 { shares.collect() } else { Vec::new() },
            ..Self::cost(name, count, &usage.processes)
        }
    }

    fn cost(name: &str, count: usize, processes: &[ProcessUsage]) -> Self {
        let peak_bytes: u64 = processes.iter().map(|process| process.peak_bytes).sum();
        Self {
            name: name.to_owned(),
            count,
            cpu_micros: Some(micros_each(processes.iter().map(|process| process.cpu).sum(), count)),
            peak_megabytes: (peak_bytes > 0).then_some(peak_bytes as f64 / 1e6),
            ..Self::default()
        }
    }

    pub fn timings(name: &str, timings: &[Duration]) -> Self {
        Self { name: name.to_owned(), count: timings.len(), ..Self::default() }.with_latencies(timings)
    }

    pub fn with_replies(self, replies: &Replies) -> Self {
        Self { refused: replies.refused, ..self.with_latencies(&replies.latencies) }
    }

    fn with_latencies(self, latencies: &[Duration]) -> Self {
        let mut sorted = latencies.to_vec();
        sorted.sort_unstable();
        let millis = |percent: usize| sorted.get(sorted.len() * percent / 100).map(|time| time.as_secs_f64() * 1e3);
        Self { p50_millis: millis(50), p99_millis: millis(99).filter(|_| sorted.len() >= 100), ..self }
    }

    fn cells(&self, prefix: &str) -> Vec<String> {
        let refused = if self.refused > 0 { format!(" ({} refused)", self.refused) } else { String::new() };
        let figures = [
            self.per_second,
            self.p50_millis,
            self.p99_millis,
            self.cpu_micros,
            self.peak_megabytes,
            self.kafka_cpu_micros,
            self.cql_cpu_micros,
            self.bench_cpu_micros,
            self.disk_bytes,
        ];
        let labels = [format!("{prefix}{}{refused}", self.name), thousands(self.count as u64)];
        labels.into_iter().chain(figures.map(|figure| figure.map(rounded).unwrap_or_default())).collect()
    }
}

fn thousands(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", thousands(number / 1000), number % 1000) }
}

pub fn rounded(figure: f64) -> String {
    match figure {
        100.0.. => thousands(figure.round() as u64),
        10.0.. => format!("{figure:.1}"),
        _ => format!("{figure:.2}"),
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

#[derive(Serialize)]
pub struct Ratio {
    name: String,
    value: f64,
    target: Target,
    /// The lowest and the highest, where there were several runs.
    range: Option<[f64; 2]>,
}

impl Ratio {
    fn cells(&self) -> [String; 5] {
        let verdict = |met| if met { "met" } else { "**missed**" };
        let (target, verdict) = match self.target {
            Target::AtLeast(least) => (format!("≥ {least}×"), verdict(self.value >= least)),
            Target::AtMost(most) => (format!("≤ {most}×"), verdict(self.value <= most)),
            Target::None => (String::new(), ""),
        };
        let range = self.range.map(|[lowest, highest]| format!("{lowest:.2}–{highest:.2}×")).unwrap_or_default();
        [self.name.clone(), format!("{:.2}×", self.value), range, target, verdict.to_owned()]
    }
}

/// What one scenario found on one back end.
#[derive(Serialize)]
pub struct Sheet {
    pub scenario: &'static str,
    pub title: &'static str,
    pub backend: Backend,
    pub seconds: f64,
    pub rows: Vec<Row>,
    pub ratios: Vec<Ratio>,
    pub failures: Vec<String>,
}

impl Sheet {
    pub fn new(scenario: &'static str, title: &'static str, backend: Backend) -> Self {
        Self { scenario, title, backend, seconds: 0.0, rows: Vec::new(), ratios: Vec::new(), failures: Vec::new() }
    }

    /// Keeps a measurement or its failure, so that the next one runs either way. A failure gives an empty row.
    pub fn record(&mut self, name: &str, measure: impl FnOnce(&str) -> Result<Row>) -> Row {
        match crate::wait::check_interrupt().and_then(|()| measure(name)) {
            Ok(row) => {
                self.rows.push(row.clone());
                row
            }
            Err(error) => {
                self.failures.push(format!("{name}: {error:#}"));
                Row::default()
            }
        }
    }

    /// Does nothing where a figure is missing.
    pub fn compare(&mut self, name: &str, figure: Option<f64>, base: Option<f64>, target: Target) {
        if let Some((figure, base)) = figure.zip(base) {
            self.ratios.push(Ratio { name: name.to_owned(), value: figure / base, target, range: None });
        }
    }

    /// The run whose first ratio is the median, with the range of each ratio and the failures of all.
    pub fn middle_of(mut runs: Vec<Self>) -> Self {
        let first_ratio = |run: &Self| run.ratios.first().map_or(0.0, |ratio| ratio.value);
        runs.sort_by(|a, b| first_ratio(a).total_cmp(&first_ratio(b)));
        let mut middle = runs.remove((runs.len() - 1) / 2);
        for ratio in &mut middle.ratios {
            for other in runs.iter().flat_map(|run| &run.ratios).filter(|other| other.name == ratio.name) {
                let [lowest, highest] = ratio.range.unwrap_or([ratio.value; 2]);
                ratio.range = Some([lowest.min(other.value), highest.max(other.value)]);
            }
        }
        middle.seconds += runs.iter().map(|run| run.seconds).sum::<f64>();
        middle.failures.extend(runs.into_iter().flat_map(|run| run.failures));
        middle
    }

    fn label(&self) -> String {
        format!("`{}`, {}", self.scenario, self.backend.name())
    }
}

/// Leaves out the columns that are empty, and the table if it is.
fn write_table(formatter: &mut fmt::Formatter<'_>, header: &[&str], rows: &[Vec<String>]) -> fmt::Result {
    if rows.is_empty() {
        return Ok(());
    }
    let columns: Vec<_> = (0..header.len()).filter(|&at| rows.iter().any(|row| !row[at].is_empty())).collect();
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header(columns.iter().map(|&at| header[at]));
    table.add_rows(rows.iter().map(|row| columns.iter().map(|&at| &row[at])));
    writeln!(formatter, "\n{table}")
}

impl fmt::Display for Sheet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "## {} ({}, {:.0} s)", self.title, self.label(), self.seconds)?;
        let header =
            ["", "Count", "Per s", "p50 ms", "p99 ms", "CPU µs", "Peak MB", "Kafka µs", "CQL µs", "Bench µs", "Disk B"];
        let with_shares = |row: &Row| {
            let shares = row.processes.iter().map(|share| share.cells("· "));
            [row.cells("")].into_iter().chain(shares).collect::<Vec<_>>()
        };
        write_table(formatter, &header, &self.rows.iter().flat_map(with_shares).collect::<Vec<_>>())?;
        let ratios: Vec<_> = self.ratios.iter().map(|ratio| ratio.cells().to_vec()).collect();
        write_table(formatter, &["", "Ratio", "Range", "Target", ""], &ratios)?;
        self.failures.iter().try_for_each(|failure| writeln!(formatter, "\n**Failed.** {failure}"))
    }
}

/// Every target of a run, and the scenarios that failed.
pub struct Summary<'a>(pub &'a [Sheet]);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "## Summary ({:.0} s)", self.0.iter().map(|sheet| sheet.seconds).sum::<f64>())?;
        let rows = self.0.iter().flat_map(|sheet| {
            let targets = sheet.ratios.iter().filter(|ratio| !matches!(ratio.target, Target::None));
            targets.map(|ratio| [sheet.label()].into_iter().chain(ratio.cells()).collect())
        });
        write_table(formatter, &["Scenario", "", "Ratio", "Range", "Target", ""], &rows.collect::<Vec<_>>())?;
        let failed: Vec<_> = self.0.iter().filter(|sheet| !sheet.failures.is_empty()).map(Sheet::label).collect();
        match failed.as_slice() {
            [] => write!(formatter, "\nNo scenario failed."),
            _ => write!(formatter, "\n**Failed:** {}.", failed.join("; ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_come_from_the_sorted_times() {
        let row = Row::timings("", &(0..200).rev().map(Duration::from_millis).collect::<Vec<_>>());
        assert_eq!((row.p50_millis, row.p99_millis), (Some(100.0), Some(198.0)));
    }

    #[test]
    fn of_several_runs_the_middle_one_stands_and_no_failure_is_lost() {
        let run = |rate: f64| {
            let mut sheet = Sheet::new("name", "Title", Backend::Embedded);
            sheet.compare("rate", Some(rate), Some(1.0), Target::None);
            sheet.failures.extend((rate == 3.0).then(|| "it broke".to_owned()));
            sheet
        };
        let middle = Sheet::middle_of([3.0, 1.0, 2.0].map(run).into());
        assert_eq!((middle.ratios[0].value, middle.ratios[0].range), (2.0, Some([1.0, 3.0])));
        assert_eq!(middle.failures, ["it broke"]);
    }

    #[test]
    fn a_failed_measurement_meets_no_target() {
        let mut sheet = Sheet::new("name", "Title", Backend::Embedded);
        let row = sheet.record("first", |_| anyhow::bail!("it broke"));
        sheet.compare("rate", row.per_second, Some(1.0), Target::AtMost(2.0));
        sheet.compare("memory", Some(3.0), Some(4.0), Target::AtMost(0.5));
        let text = sheet.to_string();
        assert!(text.contains("**Failed.** first: it broke") && text.contains("**missed**"), "{text}");
        assert!(!text.contains("rate"), "{text}");
    }
}
