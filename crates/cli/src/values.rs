//! Values that several commands read or show.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sluicegate::Rules;
use sluicegate_core::rules::parse_duration;
use sluicegate_server::TokenFile;

/// A duration as a rules file writes it, such as `50ms` or `10min`.
pub fn duration(text: &str) -> Result<Duration, String> {
    parse_duration(text).map(Duration::from).map_err(|cause| cause.to_string())
}

/// A file of rules or secrets as text; `-` is standard input.
pub fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let source: Box<dyn Read> = if path == Path::new("-") {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut bytes = Vec::new();
        source.take(Rules::TEXT_BYTES_MAX as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() <= Rules::TEXT_BYTES_MAX,
            "longer than {} bytes",
            Rules::TEXT_BYTES_MAX
        );
        String::from_utf8(bytes).context("not UTF-8 text; save it as UTF-8")
    };
    read().with_context(|| path.display().to_string())
}

/// The rules in a file.
pub fn read_rules(path: &Path) -> Result<Rules> {
    let rules = parse_rules(path)?;
    // These commands have no fleet secret, so a value that is concealed under one would never fit.
    rules.check_concealed().with_context(|| path.display().to_string())?;
    Ok(rules)
}

/// As [`read_rules`], for rules that are only looked at.
pub fn parse_rules(path: &Path) -> Result<Rules> {
    Rules::parse(&read_text(path)?).with_context(|| path.display().to_string())
}

/// A secret that was given as it stands or in a file.
pub fn secret(value: Option<String>, file: Option<&Path>) -> Result<Option<String>> {
    let Some(file) = file else { return Ok(value) };
    Ok(Some(read_text(file)?.trim_start_matches('\u{feff}').trim().to_owned()))
}

/// A token that was given as it stands, or the first in a file of them.
pub fn token(value: Option<String>, file: Option<&Path>) -> Result<Option<String>> {
    let Some(file) = file else { return Ok(value) };
    let first = TokenFile::lines(&read_text(file)?).next().map(str::to_owned);
    first.map(Some).with_context(|| format!("{}: holds no token", file.display()))
}

/// Text that cannot steer a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        match character {
            '\n' | '\t' => shown.push(character),
            _ if character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}

/// Writes to standard output. A reader that has seen enough is no error.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(cause).context("standard output")
        }
        _ => Ok(()),
    }
}

/// Writes lines for people to standard output.
pub fn say(text: impl AsRef<str>) -> Result<()> {
    print(&format!("{}\n", printable(text.as_ref().trim_end())))
}

/// Writes each warning to standard error.
pub fn warn(warnings: &[String]) {
    for warning in warnings {
        remark(&format!("warning: {}\n", printable(warning)));
    }
}

/// Writes to standard error. If that is closed, there is nobody left to tell.
pub fn remark(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// A `name=value` argument.
pub fn attribute(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write an attribute as name=value")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// Attributes by name. A name that is given twice is an error.
pub fn by_name(attributes: Vec<(String, String)>) -> Result<BTreeMap<String, String>> {
    let mut named = BTreeMap::new();
    for (name, value) in attributes {
        ensure!(!named.contains_key(&name), "attribute {name:?} is given twice");
        named.insert(name, value);
    }
    Ok(named)
}

/// A number of milliseconds for people, such as `1m 30s`.
pub fn millis(millis: u64) -> String {
    format!("{:#}", jiff::SignedDuration::from_millis(millis.cast_signed()))
}

/// Rows under their headings, with each column as wide as its widest cell.
pub fn columns(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let headings = headings.iter().map(|&heading| heading.to_owned()).collect();
    let rows: Vec<Vec<String>> = std::iter::once(headings).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows[0].len()).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let padded = |(cell, width): (&String, &usize)| {
            cell.clone() + &" ".repeat(width - cell.chars().count() + 2)
        };
        row.iter().zip(&widths).map(padded).collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
