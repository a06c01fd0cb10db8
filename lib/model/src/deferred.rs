//! The deferred deliveries of a partition: those whose filter is slow, and is run later on a separate thread.
//!
//! A converter commits this as metadata with its offset. That lets the partition's next owner resume them, trimming
//! keep them, and a read tell whether its app has any.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use hookmill_proto::{Delivery, FORMAT, Purpose};

use crate::AppId;

/// The number of streams that fit in a commit's metadata.
const MAX_STREAMS: usize = 64;

/// The deliveries of one app to one filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FilterStream {
    pub app: AppId,
    /// The first two bytes of the filter's hash. A collision only makes two filters' deliveries wait together.
    filter: u16,
}

impl FilterStream {
    /// The catch-all for the streams beyond `MAX_STREAMS`.
    const OTHERS: Self = Self { app: 0, filter: 0 };

    pub fn of(delivery: &Delivery) -> Option<Self> {
        Some(Self { app: delivery.app_id, filter: u16::from_be_bytes(*delivery.filter_hash.first_chunk()?) })
    }

    pub fn holds(self, delivery: &Delivery) -> bool {
        Self::of(delivery).is_some_and(|own| self == own || self == Self::OTHERS)
    }

    /// Builds the marker record that says that this stream's deliveries in `offsets` were deferred or caught up with.
    pub fn note(self, purpose: Purpose, offsets: Range<i64>) -> Delivery {
        Delivery {
            format: FORMAT,
            purpose: purpose.into(),
            app_id: self.app,
            filter_hash: self.filter.to_be_bytes().to_vec().into(),
            span_start: offsets.start,
            span_end: offsets.end,
            ..Delivery::default()
        }
    }
}

/// For each stream, a range of offsets that includes all of its deferred deliveries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Deferred(BTreeMap<FilterStream, Range<i64>>);

impl Deferred {
    /// Reads a commit's metadata. Any other text in it, such as a sink's metadata, is ignored.
    pub fn parse(metadata: &str) -> Self {
        let entry = |word: &str| {
            let [app, filter, start, end] =
                Vec::from_iter(word.strip_prefix("deferred=")?.split(':')).try_into().ok()?;
            Some((
                FilterStream { app: app.parse().ok()?, filter: filter.parse().ok()? },
                start.parse().ok()?..end.parse().ok()?,
            ))
        };
        Self(metadata.split(' ').filter_map(entry).collect())
    }

    pub fn add(&mut self, stream: FilterStream, offsets: Range<i64>) {
        let stream =
            if self.0.len() < MAX_STREAMS || self.0.contains_key(&stream) { stream } else { FilterStream::OTHERS };
        let span = self.0.entry(stream).or_insert(offsets.clone());
        *span = span.start.min(offsets.start)..span.end.max(offsets.end);
    }

    pub fn catch_up(&mut self, stream: FilterStream, copied: Range<i64>) {
        if let Some(span) = self.0.get_mut(&stream).filter(|span| copied.contains(&span.start)) {
            span.start = copied.end;
        }
        self.0.retain(|_, span| !span.is_empty());
    }

    pub fn spans(&self) -> impl Iterator<Item = (FilterStream, Range<i64>)> {
        self.0.iter().map(|(stream, span)| (*stream, span.clone()))
    }

    pub fn apps(&self) -> impl Iterator<Item = AppId> {
        self.0.keys().filter(|stream| **stream != FilterStream::OTHERS).map(|stream| stream.app)
    }

    /// The spans that may hold deliveries of `app`, or of any app if it is None.
    pub fn spans_of(&self, app: Option<AppId>) -> impl Iterator<Item = Range<i64>> {
        let is_meant =
            move |stream: FilterStream| stream == FilterStream::OTHERS || app.is_none_or(|app| app == stream.app);
        self.spans().filter(move |(stream, _)| is_meant(*stream)).map(|(_, span)| span)
    }

    /// The lowest offset that may be deferred for `app`, or for any app if it is None. `i64::MAX` means none is.
    pub fn first_of(&self, app: Option<AppId>) -> i64 {
        self.spans_of(app).map(|span| span.start).min().unwrap_or(i64::MAX)
    }
}

impl fmt::Display for Deferred {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spans().try_for_each(|(FilterStream { app, filter }, Range { start, end })| {
            write!(formatter, "deferred={app}:{filter}:{start}:{end} ")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_lasts_until_its_last_delivery_is_caught_up_with() {
        let (mut deferred, stream) = (Deferred::default(), FilterStream { app: 7, filter: 1 });
        [5, 9, 5].into_iter().for_each(|offset| deferred.add(stream, offset..offset + 1));
        deferred.catch_up(stream, 6..10);
        assert_eq!(deferred.first_of(None), 5);
        deferred.catch_up(stream, 5..9);
        assert_eq!([deferred.first_of(Some(7)), deferred.first_of(Some(8))], [9, i64::MAX]);
        deferred.catch_up(stream, 9..10);
        assert_eq!(deferred, Deferred::default());
    }

    #[test]
    fn any_number_of_streams_fits_a_commit_and_none_is_forgotten() {
        let mut deferred = Deferred::default();
        (0..1000)
            .for_each(|app| deferred.add(FilterStream { app: AppId::MAX - app, filter: u16::MAX }, 1 << 46..1 << 47));
        let text = deferred.to_string();
        assert!(text.len() < 4096);
        assert_eq!(
            (Deferred::parse(&text).first_of(Some(AppId::MAX - 999)), Deferred::parse(&text)),
            (1 << 46, deferred)
        );
    }
}
