//! Time, CPU and memory, as `/proc` reports them.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use procfs_core::FromRead;
use procfs_core::process::{Stat, Status};

use crate::cluster;
use crate::process::Server;

/// Linux counts CPU time for user space in hundredths of a second.
const TICK: Duration = Duration::from_millis(10);

fn stat(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// A process and its children, since Hookmill runs filters in those.
fn family(pid: u32) -> Vec<Stat> {
    let everyone = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = everyone.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter_map(stat).filter(|stat| [stat.pid, stat.ppid].contains(&(pid as i32))).collect()
}

fn own_cpu(stat: &Stat) -> Duration {
    TICK * (stat.utime + stat.stime) as u32
}

fn ended_children_cpu(stat: &Stat) -> Duration {
    TICK * (stat.cutime + stat.cstime) as u32
}

fn family_cpu(pid: u32) -> Duration {
    family(pid).iter().map(|stat| own_cpu(stat) + ended_children_cpu(stat)).sum()
}

/// The CPU time of all the commands that this program has run to their end.
pub fn commands_cpu() -> Duration {
    stat(std::process::id()).as_ref().map(ended_children_cpu).unwrap_or_default()
}

/// The sum of the family's highest resident sizes so far.
pub fn peak_bytes(pid: u32) -> u64 {
    let peak_kib = |stat: &Stat| Status::from_file(format!("/proc/{}/status", stat.pid)).ok()?.vmhwm;
    family(pid).iter().filter_map(peak_kib).sum::<u64>() * 1024
}

fn total_cpu(pids: &[u32]) -> Option<Duration> {
    pids.iter().copied().filter_map(stat).map(|stat| own_cpu(&stat)).reduce(|sum, cpu| sum + cpu)
}

#[derive(Clone)]
pub struct ProcessUsage {
    pub name: String,
    pub cpu: Duration,
    pub peak_bytes: u64,
}

pub struct Usage {
    pub elapsed: Duration,
    pub processes: Vec<ProcessUsage>,
    pub kafka_cpu: Option<Duration>,
    pub cql_cpu: Option<Duration>,
    pub bench_cpu: Option<Duration>,
}

/// Runs `work`, and reports what `servers` and the cluster's own processes spent meanwhile.
pub fn measure<T>(
    servers: &[Server],
    cluster: Option<&cluster::Options>,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, Usage)> {
    let (kafka, cql) = cluster.map(|it| (it.kafka_pids.as_slice(), it.cql_pids.as_slice())).unwrap_or_default();
    let others = || [kafka, cql, &[std::process::id()]].map(total_cpu);
    let others_before = others();
    let servers_before: Vec<_> = servers.iter().map(|server| family_cpu(server.process.id())).collect();

    let started = Instant::now();
    let result = work();
    let elapsed = started.elapsed();
    // A server that died explains more than the broken connection that it left.
    crate::process::check_all_running(servers)?;

    let others_after = others();
    let [kafka_cpu, cql_cpu, bench_cpu] = std::array::from_fn(|at| others_after[at]?.checked_sub(others_before[at]?));
    let processes = servers.iter().zip(servers_before).map(|(Server { process, .. }, before)| ProcessUsage {
        name: process.name.clone(),
        cpu: family_cpu(process.id()).saturating_sub(before),
        peak_bytes: peak_bytes(process.id()),
    });
    Ok((result?, Usage { elapsed, processes: processes.collect(), kafka_cpu, cql_cpu, bench_cpu }))
}
