//! A delivery's headers, kept as one block of `name: value` lines so that they cost one allocation.

#[derive(Clone, Copy, Debug, Default)]
pub struct Headers<'a>(pub &'a [u8]);

impl<'a> Headers<'a> {
    /// `name` is in lower case. HTTP allows no line break in either part.
    pub fn append(block: &mut Vec<u8>, name: &str, value: &[u8]) {
        for part in [name.as_bytes(), b": ", value, b"\n"] {
            block.extend_from_slice(part);
        }
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let (line, after) = rest.split_at(memchr::memchr(b'\n', rest)?);
            rest = &after[1..];
            let colon = memchr::memchr(b':', line)?;
            Some((str::from_utf8(&line[..colon]).ok()?, line.get(colon + 2..)?))
        })
    }

    /// The first header of that lower-case name, if its value is text.
    pub fn get(self, name: &str) -> Option<&'a str> {
        self.iter().find(|(found, _)| *found == name).and_then(|(_, value)| str::from_utf8(value).ok())
    }
}
