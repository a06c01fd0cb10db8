//! How long a user waits before anything happens.

use std::time::Instant;

use anyhow::Result;

use super::Site;
use crate::hookmill::Hookmill;
use crate::meter;
use crate::report::{Row, Sheet};

pub fn run(site: &Site, sheet: &mut Sheet) -> Result<()> {
    let hookmill = Hookmill::empty(&site.bench.options.hookmill, site.cluster)?;
    sheet.record("`serve` until ready, the first time", |name| time_serve(name, &hookmill, 1));
    sheet.record("`serve` until ready, again", |name| time_serve(name, &hookmill, 3));
    for words in [&["--version"][..], &["app", "list"], &["connector", "list"]] {
        sheet.record(&format!("`{}`", words.join(" ")), |name| {
            let timings = (0..9).map(|_| Ok(hookmill.run(words)?.elapsed));
            Ok(Row::timings(name, &timings.collect::<Result<Vec<_>>>()?))
        });
    }
    Ok(())
}

fn time_serve(name: &str, hookmill: &Hookmill, repeats: usize) -> Result<Row> {
    let (mut timings, mut peak_bytes) = (Vec::new(), 0);
    for _ in 0..repeats {
        let started = Instant::now();
        let [server] = hookmill.serve()?;
        timings.push(started.elapsed());
        peak_bytes = peak_bytes.max(meter::peak_bytes(server.process.id()));
        server.process.stop()?;
    }
    Ok(Row { peak_megabytes: Some(peak_bytes as f64 / 1e6), ..Row::timings(name, &timings) })
}
