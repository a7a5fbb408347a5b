//! Reads a table's rows from CSV as spreadsheets save it.
//!
//! Errors name lines and never quote cells, since keys may be secret.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;

use csv::{ReaderBuilder, StringRecord};
use foldhash::{HashMap, HashMapExt};
use sluicegate_core::{Digest, RequestError};

pub(crate) const BYTES_MAX: usize = 256 << 20;
pub(crate) const ROWS_MAX: usize = 5_000_000;
/// A value names a plan or a tier, and every node holds it.
const VALUE_BYTES_MAX: usize = 256;
/// Of those that split as many lines, the last is taken.
const SEPARATORS: [u8; 4] = *b"|,;\t";
/// How many records choose the separator.
const SAMPLE_RECORDS: usize = 100;

/// Each key's digest and its value.
///
/// A header with both `names`, the key's and the value's, may have them anywhere. Otherwise the header
/// is the first row with more than one cell, and has only the key and then the value. The `known` values
/// give away a file that has no header, or has its columns the other way round.
pub(crate) fn read(
    bytes: &[u8],
    names: Option<(&str, &str)>,
    known: &BTreeSet<&str>,
    mut digest: impl FnMut(&str) -> Digest,
) -> Result<Vec<(Digest, String)>, String> {
    if bytes.len() > BYTES_MAX {
        return Err(format!("a table's file is at most {} MiB", BYTES_MAX >> 20));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        format!("line {line} is not UTF-8; save the file as CSV UTF-8")
    })?;
    let splits = |separator: &u8| {
        let sample = records(text, *separator).filter(|record| cells(record).next().is_some());
        sample.take(SAMPLE_RECORDS).filter(|record| cells(record).count() > 1).count()
    };
    let separator = SEPARATORS.into_iter().max_by_key(splits).unwrap_or(b',');
    let (header, [key_column, value_column]) = header(text, separator, names)?;
    let (title, line) = (cell(&header[value_column]), |record: &_| line_of(text, record));
    let records = || records(text, separator).filter(|record| offset(record) > offset(&header));
    let no_header = || {
        format!("line {} is a row, not a header; add a line that names the columns", line(&header))
    };
    let holds_known = |column: usize| {
        records()
            .take(SAMPLE_RECORDS)
            .any(|record| record.get(column).map(cell).is_some_and(|it| known.contains(it)))
    };
    if names.is_none_or(|(_, name)| !title.eq_ignore_ascii_case(name)) {
        if cells(&header).any(|(_, text)| known.contains(text)) {
            return Err(no_header());
        } else if holds_known(key_column) && !holds_known(value_column) {
            return Err(
                "the first column holds values that the rules name; put the key first".to_owned()
            );
        }
    }

    let mut rows = HashMap::<Digest, (String, u64)>::new();
    for record in records().filter(|record| cells(record).next().is_some()) {
        let fault = |cause: &str| format!("line {}: {cause}", line(&record));
        if cells(&record).any(|(column, _)| header.get(column).is_none_or(|it| cell(it).is_empty()))
        {
            return Err(fault("a cell is outside the header's columns"));
        }
        let [key, value] = [key_column, value_column].map(|at| record.get(at).map_or("", cell));
        check_row(key, value, known).map_err(|cause| fault(&cause))?;
        if is_rounded_number(key) {
            return Err(fault("a spreadsheet has rounded the key; format its column as text"));
        } else if value == title {
            // Files that were joined repeat their header.
            if header.get(key_column).map(cell) == Some(key) {
                continue;
            }
            return Err(no_header());
        }
        match rows.entry(digest(key)) {
            Entry::Vacant(row) => _ = row.insert((value.to_owned(), offset(&record))),
            Entry::Occupied(row) if row.get().0 == value => {}
            Entry::Occupied(row) => {
                let earlier = line_at(text, row.get().1);
                return Err(fault(&format!("line {earlier} gives the same key another value")));
            }
        }
        if rows.len() > ROWS_MAX {
            return Err(format!("a table has at most {ROWS_MAX} rows"));
        }
    }
    Ok(rows.into_iter().map(|(key, (value, _))| (key, value)).collect())
}

/// The header, and the columns of the key and the value.
fn header(
    text: &str,
    separator: u8,
    names: Option<(&str, &str)>,
) -> Result<(StringRecord, [usize; 2]), String> {
    let wide = || records(text, separator).filter(|record| cells(record).count() > 1);
    let named = |record: StringRecord| {
        let column = |name| cells(&record).find(|(_, it)| it.eq_ignore_ascii_case(name));
        let columns = [column(names?.0)?.0, column(names?.1)?.0];
        Some((record, columns))
    };
    if let Some(header) = wide().take(SAMPLE_RECORDS).find_map(named) {
        return Ok(header);
    }
    let first =
        wide().next().ok_or("there is no header with two columns, for the key and the value")?;
    match cells(&first).map(|(column, _)| column).collect::<Vec<_>>()[..] {
        [key, value] => Ok((first, [key, value])),
        ref all => {
            let naming = names.map(|(key, value)| format!(", or name them {key:?} and {value:?}"));
            Err(format!(
                "line {}: the header has {} columns; keep only the key and the value{}",
                line_of(text, &first),
                all.len(),
                naming.unwrap_or_default()
            ))
        }
    }
}

/// Refuses what cannot be a row of any table, and a value that only its case keeps from being `known`.
pub(crate) fn check_row(key: &str, value: &str, known: &BTreeSet<&str>) -> Result<(), String> {
    let cells = [("key", key, RequestError::VALUE_BYTES_MAX), ("value", value, VALUE_BYTES_MAX)];
    for (what, text, bytes_max) in cells {
        if text.is_empty() {
            return Err(format!("the {what} is empty"));
        } else if text.contains(char::is_control) {
            return Err(format!(
                "the {what} holds a line break or a control character; is a quote not closed?"
            ));
        } else if text.len() > bytes_max {
            return Err(format!("the {what} is over {bytes_max} bytes"));
        }
    }
    match known.iter().find(|it| it.eq_ignore_ascii_case(value)).filter(|_| !known.contains(value))
    {
        Some(meant) => Err(format!(
            "the value differs only in case from {meant:?} in the rules; write it so, or give its attribute `ignore_case`"
        )),
        None => Ok(()),
    }
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    // Records of any length from valid text in memory have no way to fail.
    builder.from_reader(text.as_bytes()).into_records().flatten()
}

/// The cells that are not empty, with their columns.
fn cells(record: &StringRecord) -> impl Iterator<Item = (usize, &str)> {
    record.iter().map(cell).enumerate().filter(|(_, text)| !text.is_empty())
}

/// A cell without padding, nor the `="007"` by which exports keep a number as text, nor the quotes
/// that padding has hidden from the parser.
fn cell(raw: &str) -> &str {
    let text = raw.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let opened =
        text.strip_prefix("=\"").or(text.strip_prefix('"').filter(|_| !raw.starts_with('"')));
    opened.and_then(|rest| rest.strip_suffix('"')).unwrap_or(text)
}

/// Whether it is like `4.11111E+15`, which is all that a spreadsheet keeps of a long number.
fn is_rounded_number(key: &str) -> bool {
    key.contains("E+") && key.replace(',', ".").parse::<f64>().is_ok()
}

fn offset(record: &StringRecord) -> u64 {
    record.position().map_or(0, csv::Position::byte)
}

fn line_of(text: &str, record: &StringRecord) -> usize {
    line_at(text, offset(record))
}

/// The line of the record that the parser began to read at `offset`, before any line ends that it skips.
fn line_at(text: &str, offset: u64) -> usize {
    let rest = text.get(offset as usize..).unwrap_or_default().trim_start_matches(['\r', '\n']);
    text[..text.len() - rest.len()].replace("\r\n", "\n").split(['\r', '\n']).count()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use sluicegate_core::FleetSecret;

    use super::*;

    fn digest(key: &str) -> Digest {
        FleetSecret::default().digest(key.as_bytes())
    }

    fn rows(file: impl AsRef<[u8]>) -> Result<BTreeMap<Digest, String>, String> {
        let (names, known) = (Some(("merchant", "plan")), ["gold"].into());
        read(file.as_ref(), names, &known, digest).map(BTreeMap::from_iter)
    }

    #[test]
    fn files_as_spreadsheets_save_them_give_the_same_rows() {
        let expected = [(digest("007"), "gold".to_owned()), (digest("商户, 2"), "free".to_owned())];
        for file in [
            "merchant,plan\n007,gold\n\"商户, 2\",free",
            "\u{feff}\"merchant\",\"plan\"\r\n\"007\",\"gold\"\r\n\"商户, 2\",\"free\"\r\n",
            "merchant;plan\r007;gold\r商户, 2;free\r",
            "sep=;\nmerchant;plan\n007;gold\n商户, 2;free\n",
            "Saved on,Monday\nPlan,Town,Merchant\ngold,Oslo,007\nfree,,\"商户, 2\"\n",
            "key,value\n007,gold\n\"商户, 2\",free",
            "merchant\tplan\n007\tgold\n商户, 2\tfree\n",
            "Plans in March,,\n,,\n\nmerchant,plan,\n007,gold,\n,,\n\"商户, 2\",free,\n\n",
            ",merchant,plan\n, 007 , \"gold\"\n,\"商户, 2\",free\n",
            "merchant,plan\n=\"007\",gold\nmerchant,plan\n007,gold\n\"商户, 2\",free\n",
        ] {
            assert_eq!(rows(file), Ok(expected.clone().into()), "{file:?}");
        }
        assert_eq!(rows("merchant,plan\n"), Ok(BTreeMap::new()));
    }

    #[test]
    fn a_doubtful_file_is_refused_with_its_line() {
        for (file, cause) in [
            (&b""[..], "there is no header"),
            (b"merchant\nm1\n", "there is no header"),
            (b"m1,gold\nm2,gold\n", "line 1 is a row, not a header"),
            (b"m1,gold\nm2,free\n", "line 1 is a row, not a header"),
            (b"m1,free\nm2,free\n", "line 1 is a row, not a header"),
            (b"plan name,merchant id\ngold,m1\nfree,m2\n", "the first column holds values"),
            (b"merchant,plan\nm1,Gold\n", "line 2: the value differs only in case from \"gold\""),
            (b"id,name,tier\nm1,Shop,gold\n", "line 1: the header has 3 columns"),
            (b"merchant,plan\r\n\r\nm1,gold\r\nm1,free\r\n", "line 4: line 3 gives the same key"),
            (b"merchant,plan\nm1,\n", "line 2: the value is empty"),
            (b"merchant,plan\nm1,gold,x\n", "line 2: a cell is outside"),
            (b"merchant,plan\nm1,\"gold\nm2,free\n", "line 2: the value holds a line break"),
            (b"card,plan\n4.11111E+15,gold\n", "line 2: a spreadsheet has rounded"),
            (b"merchant,plan\n\xc9\xcc,gold\n", "line 2 is not UTF-8"),
        ] {
            let error = rows(file).unwrap_err();
            assert!(error.starts_with(cause), "{error}");
        }
    }
}
