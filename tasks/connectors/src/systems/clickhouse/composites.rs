//! Writes values of any type in RowBinary, reading arrays, tuples and maps from their text.

use super::encoding::{NOT_NULLABLE, write_cell, write_length, write_text};
use super::types::{Type, unescape};
use crate::Cell;
use crate::row::{Checked, reject_if, times};

const MALFORMED: &str = "it is not written as ClickHouse or JSON writes this type";

pub fn write_value(out: &mut Vec<u8>, kind: &Type, cell: &Cell) -> Checked {
    match (kind, cell) {
        (Type::Nullable(_), Cell::Null) => out.push(1),
        (Type::Nullable(inner), _) => {
            out.push(0);
            write_value(out, inner, cell)?;
        }
        (Type::Array(_) | Type::Tuple(_) | Type::Map(_), Cell::Text(text)) => {
            write_whole(out, kind, text.as_bytes())?;
        }
        (Type::Array(_) | Type::Tuple(_) | Type::Map(_), Cell::Bytes(bytes)) => {
            write_whole(out, kind, bytes)?;
        }
        _ => write_cell(out, kind, cell)?,
    }
    Ok(())
}

fn write_whole(out: &mut Vec<u8>, kind: &Type, text: &[u8]) -> Checked {
    let mut parser = Parser(text);
    parser.element(out, kind)?;
    reject_if(!parser.0.trim_ascii().is_empty(), MALFORMED)
}

/// Holds the text that is left.
struct Parser<'a>(&'a [u8]);

impl Parser<'_> {
    fn element(&mut self, out: &mut Vec<u8>, kind: &Type) -> Checked {
        if self.eat(b"NULL") || self.eat(b"null") {
            out.push(1);
            return reject_if(!matches!(kind, Type::Nullable(_)), NOT_NULLABLE);
        }
        match kind {
            Type::Nullable(inner) => {
                out.push(0);
                self.element(out, inner)
            }
            Type::Array(inner) => {
                self.list(out, [b"[", b"]"], |this, out| this.element(out, inner))
            }
            Type::Map(pair) => self.list(out, [b"{", b"}"], |this, out| {
                this.element(out, &pair[0])?;
                this.expect(b":")?;
                this.element(out, &pair[1])
            }),
            Type::Tuple(kinds) => {
                for (position, kind) in kinds.iter().enumerate() {
                    self.expect(if position == 0 { b"(" } else { b"," })?;
                    self.element(out, kind)?;
                }
                self.expect(b")")
            }
            _ => self.scalar(out, kind),
        }
    }

    fn list(
        &mut self,
        out: &mut Vec<u8>,
        [open, close]: [&[u8]; 2],
        item: impl Fn(&mut Self, &mut Vec<u8>) -> Checked,
    ) -> Checked {
        self.expect(open)?;
        let (mut items, mut count) = (Vec::new(), 0);
        while !self.eat(close) {
            if count > 0 {
                self.expect(b",")?;
            }
            item(self, &mut items)?;
            count += 1;
        }
        write_length(out, count);
        out.extend(items);
        Ok(())
    }

    fn scalar(&mut self, out: &mut Vec<u8>, kind: &Type) -> Checked {
        let Some(&quote @ (b'\'' | b'"')) = self.0.first() else {
            let length = self.0.iter().position(|byte| b",:])} ".contains(byte));
            let text;
            (text, self.0) = self.0.split_at(length.ok_or(MALFORMED)?);
            reject_if(matches!(kind, Type::String | Type::FixedString(_)), MALFORMED)?;
            return write_text(out, kind, text);
        };
        let mut end = 1;
        while *self.0.get(end).ok_or(MALFORMED)? != quote {
            end += if self.0[end] == b'\\' { 2 } else { 1 };
        }
        let quoted;
        (quoted, self.0) = self.0.split_at(end + 1);
        let text = match quote {
            b'"' => serde_json::from_slice::<String>(quoted).map_err(|_| MALFORMED)?.into_bytes(),
            _ => unescape(&quoted[1..end]).into_owned(),
        };
        if matches!(kind, Type::DateTime { .. }) {
            let instant = str::from_utf8(&text).ok().and_then(|text| times::parse(text)?.1);
            reject_if(instant.is_none(), "a time in it has no offset")?;
        }
        write_text(out, kind, &text)
    }

    fn eat(&mut self, token: &[u8]) -> bool {
        self.0 = self.0.trim_ascii_start();
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &[u8]) -> Checked {
        reject_if(!self.eat(token), MALFORMED)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::row::{OUT_OF_RANGE, ROUNDED};

    #[test]
    fn a_value_is_written_exactly_or_refused() {
        for (declared, text, expected) in [
            ("Int8", "-128", Ok("80")),
            ("Int8", "128", Err(OUT_OF_RANGE)),
            ("Int8", "-129", Err(OUT_OF_RANGE)),
            ("UInt8", "-1", Err(OUT_OF_RANGE)),
            ("Nullable(Decimal(4, 2))", "-1.500", Ok("006affffff")),
            ("Decimal(4, 2)", "100", Err(OUT_OF_RANGE)),
            ("Date", "2149-06-06", Ok("ffff")),
            ("Date", "1969-12-31", Err(OUT_OF_RANGE)),
            ("DateTime64(3, 'UTC')", "1969-12-31 23:59:59.999000", Ok("ffffffffffffffff")),
            ("DateTime64(9)", "2263-01-01 00:00:00", Err(OUT_OF_RANGE)),
            (r"Enum8('a,\' = 1' = -2)", "a,' = 1", Ok("fe")),
            ("Array(Nullable(String))", r#"['\'', NULL, "\n"]"#, Ok("030001270100010a")),
            ("Array(UInt8)", "[1,NULL]", Err(NOT_NULLABLE)),
            ("Array(UInt8)", "[256]", Err(OUT_OF_RANGE)),
            ("Array(Float32)", "[16777217]", Err(ROUNDED)),
            ("Array(UInt8)", "[1] 2", Err(MALFORMED)),
            ("Map(String, Tuple(a Int8, b Bool))", "{'k':(1,true)}", Ok("01016b0101")),
        ] {
            let (mut out, kind) = (Vec::new(), Type::parse(declared, false).unwrap());
            let written = write_value(&mut out, &kind, &text.into()).map(|()| hex::encode(out));
            assert_eq!(written, expected.map(str::to_owned), "{text} as {declared}");
        }
    }
}
