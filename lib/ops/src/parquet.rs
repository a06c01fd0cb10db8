//! Events as Parquet: a column of text for each member, so that huge numbers and offsets stay as they are.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use hookmill_model::EventTime;
use hookmill_model::json::Object;
use parquet::basic::{Compression, ConvertedType, LogicalType};
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::record::reader::RowIter;
use parquet::record::{Field, Row};
use parquet::schema::parser::parse_message_type;
use serde_json::Value;

pub const MAGIC: &[u8] = b"PAR1";
/// The column names. `properties` and `origin` hold JSON text.
const COLUMNS: [&str; 11] = [
    "eventId",
    "event",
    "entityType",
    "entityId",
    "targetEntityType",
    "targetEntityId",
    "prId",
    "eventTime",
    "creationTime",
    "properties",
    "origin",
];
const ROW_GROUP_BYTES: usize = 16 << 20;

#[derive(Clone, Default)]
struct Column {
    values: Vec<ByteArray>,
    /// Parquet's definition levels: 1 for a row that has a value, and 0 for a null.
    levels: Vec<i16>,
}

pub struct ParquetWriter {
    file: SerializedFileWriter<Vec<u8>>,
    columns: Vec<Column>,
    bytes: usize,
}

impl ParquetWriter {
    pub fn new() -> Result<Self> {
        let columns = COLUMNS.map(|name| format!("OPTIONAL BYTE_ARRAY {name} (UTF8);")).concat();
        let schema = Arc::new(parse_message_type(&format!("message event {{ {columns} }}"))?);
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        Ok(Self {
            file: SerializedFileWriter::new(Vec::new(), schema, properties.into())?,
            columns: vec![Column::default(); COLUMNS.len()],
            bytes: 0,
        })
    }

    /// Adds an event, and returns the output produced since the last call. That is usually empty until a row group
    /// fills.
    pub fn add(&mut self, json: &[u8]) -> Result<Vec<u8>> {
        let event = Object::parse(str::from_utf8(json)?).map_err(io::Error::other)?;
        for (name, column) in COLUMNS.iter().zip(&mut self.columns) {
            let value = event.get(name).map(|value| value.text(name).unwrap_or(value.as_str().into()));
            column.levels.push(value.is_some().into());
            column.values.extend(value.map(|text| ByteArray::from(&*text)));
        }
        self.bytes += json.len();
        if self.bytes > ROW_GROUP_BYTES {
            self.end_row_group()?;
        }
        Ok(std::mem::take(self.file.inner_mut()))
    }

    fn end_row_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for Column { values, levels } in self.columns.iter_mut().map(std::mem::take) {
            let mut column = group.next_column()?.expect("the schema has as many columns");
            column.typed::<ByteArrayType>().write_batch(&values, Some(&levels), None)?;
            column.close()?;
        }
        self.bytes = 0;
        group.close().map(|_| ())
    }

    /// Returns the rest of the file.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.end_row_group()?;
        self.file.into_inner()
    }
}

/// Returns the non-null fields. Spark gives all rows the same fields, and fills the absent ones with nulls.
fn members(row: &Row) -> impl Iterator<Item = (&String, &Field)> {
    row.get_column_iter().filter(|(_, field)| **field != Field::Null)
}

fn to_json(field: &Field) -> Value {
    let time = |millis| EventTime::utc(millis).to_string();
    match field {
        Field::Null => Value::Null,
        Field::Str(text) => text.as_str().into(),
        Field::Double(number) => (*number).into(),
        Field::Bytes(bytes) => match (bytes.as_utf8(), hex::encode(bytes.data())) {
            (Ok(text), _) => text.into(),
            (_, uuid) if uuid.len() == 32 => {
                [&uuid[..8], &uuid[8..12], &uuid[12..16], &uuid[16..20], &uuid[20..]].join("-").into()
            }
            (_, hex) => hex.into(),
        },
        Field::TimestampMillis(millis) => time(*millis).into(),
        Field::TimestampMicros(micros) => {
            time(micros.div_euclid(1000)).replace('Z', &format!("{:03}Z", micros.rem_euclid(1000))).into()
        }
        Field::Group(row) => members(row).map(|(name, field)| (name, to_json(field))).collect(),
        Field::ListInternal(list) => list.elements().iter().map(to_json).collect(),
        Field::MapInternal(map) => map
            .entries()
            .iter()
            .map(|(key, value)| (to_json(key).as_str().map_or(key.to_string(), String::from), to_json(value)))
            .collect(),
        plain => plain.to_string().trim_end_matches('.').parse().unwrap_or_else(|_| plain.to_string().into()),
    }
}

fn line_of(row: &Row) -> Vec<u8> {
    let member = |(name, field): (&String, &Field)| match field {
        Field::Str(json) if name == "properties" => format!("\"properties\":{}", json.replace(['\n', '\r'], " ")),
        field => format!("{}:{}", Value::from(name.as_str()), to_json(field)),
    };
    format!("{{{}}}\n", Vec::from_iter(members(row).map(member)).join(",")).into()
}

/// A Parquet file, read as JSON Lines.
pub struct ParquetLines {
    rows: RowIter<'static>,
    line: io::Cursor<Vec<u8>>,
}

impl ParquetLines {
    /// Copies the content to a temporary file first, because Parquet's metadata is at the end and needs random access.
    pub fn of(mut content: impl Read) -> io::Result<Self> {
        let mut file: File = tempfile::tempfile()?;
        io::copy(&mut content, &mut file)?;
        let reader = SerializedFileReader::new(file)?;
        for column in reader.metadata().file_metadata().schema_descr().columns() {
            // The Parquet reader returns a nanosecond timestamp as a plain integer.
            let is_nanoseconds = matches!(column.logical_type_ref(), Some(LogicalType::Timestamp { .. }))
                && column.converted_type() == ConvertedType::NONE;
            if is_nanoseconds || column.converted_type() == ConvertedType::INTERVAL {
                return Err(io::Error::other(format!(
                    "the column {} is an interval or a time in nanoseconds: write it as text",
                    column.path()
                )));
            }
        }
        Ok(Self { rows: reader.into_iter(), line: io::Cursor::default() })
    }
}

impl Read for ParquetLines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line.position() == self.line.get_ref().len() as u64
            && let Some(row) = self.rows.next()
        {
            self.line = io::Cursor::new(line_of(&row?));
        }
        self.line.read(buffer)
    }
}
