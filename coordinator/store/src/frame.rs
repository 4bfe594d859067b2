//! Writes as one string of bytes, for backups and etcd's log. Each is a line with the lengths of
//! its key and value (`-` for a deletion), then the key and the value, each followed by a line feed.

use std::io::Write;

/// A key, and its value or `None` for a deletion.
pub(crate) type Frame<'a> = (&'a str, Option<&'a [u8]>);

pub(crate) fn push(out: &mut Vec<u8>, key: &str, value: Option<&[u8]>) {
    let written = match value {
        Some(value) => writeln!(out, "{} {}\n{key}", key.len(), value.len()),
        None => writeln!(out, "{} -\n{key}", key.len()),
    };
    written.expect("a vector takes any write");
    if let Some(value) = value {
        out.extend_from_slice(value);
        out.push(b'\n');
    }
}

/// `None` if `bytes` is anything but whole writes.
pub(crate) fn parse(mut bytes: &[u8]) -> Option<Vec<Frame<'_>>> {
    let mut writes = Vec::new();
    while !bytes.is_empty() {
        let (key, value) = str::from_utf8(line(&mut bytes)?).ok()?.split_once(' ')?;
        let key = str::from_utf8(field(&mut bytes, key.parse().ok()?)?).ok()?;
        let value = match value {
            "-" => None,
            length => Some(field(&mut bytes, length.parse().ok()?)?),
        };
        writes.push((key, value));
    }
    Some(writes)
}

/// Takes the first line off `bytes`.
pub(crate) fn line<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = bytes.iter().position(|&byte| byte == b'\n')?;
    field(bytes, length)
}

fn field<'a>(bytes: &mut &'a [u8], length: usize) -> Option<&'a [u8]> {
    let (field, rest) = bytes.split_at_checked(length)?;
    *bytes = rest.strip_prefix(b"\n")?;
    Some(field)
}
