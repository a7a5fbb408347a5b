//! `sluicegate usage`

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;
use reqwest::Method;
use sluicegate::{KeyUsage, UsagePage};

use crate::client::{self, Client};
use crate::values::{columns, print, printable, say};

/// A spreadsheet shows a longer number in scientific notation, and rounds it from 16 digits.
const DIGITS_MAX: usize = 11;

/// List what each key has used in a period, under a rule with `usage`
#[derive(clap::Args)]
pub struct Args {
    /// The rule's name
    rule: String,
    /// Such as 2030-11 for a month or 2030-11-11 for a day [default: the present one]
    #[arg(long)]
    period: Option<String>,
    /// Print CSV, with an apostrophe before any value that a spreadsheet would run or alter
    #[arg(long)]
    csv: bool,
    #[command(flatten)]
    server: client::Flags,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (period, mut keys) = fetch(&args.server.admin()?, &args.rule, args.period)?;
    keys.sort_by(|a, b| a.attributes.cmp(&b.attributes));
    let names: BTreeSet<_> = keys.iter().flat_map(|key| key.attributes.keys()).collect();
    let show = if args.csv { as_text } else { printable };
    let rows = keys.iter().map(|key| {
        let values = names.iter().map(|&name| key.attributes.get(name).map_or("", String::as_str));
        let limit = key.limit.map_or("unlimited".into(), |limit| limit.to_string());
        values.map(show).chain([period.clone(), key.used.to_string(), limit]).collect::<Vec<_>>()
    });
    let names: Vec<_> = names.iter().map(|name| show(name)).collect();
    let headings: Vec<_> =
        names.iter().map(String::as_str).chain(["period", "used", "limit"]).collect();
    if args.csv {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(&headings)?;
        rows.into_iter().try_for_each(|row| csv.write_record(row))?;
        print(str::from_utf8(&csv.into_inner()?)?)?;
    } else {
        say(columns(&headings, rows))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Every page, so that a failure halfway prints no part of a bill.
fn fetch(
    client: &Client,
    rule: &str,
    mut period: Option<String>,
) -> Result<(String, Vec<KeyUsage>)> {
    let (mut keys, mut cursor) = (Vec::new(), None);
    loop {
        let query =
            [("rule", Some(rule)), ("period", period.as_deref()), ("cursor", cursor.as_deref())];
        let page: UsagePage = client.ask(client.request(Method::GET, "v1/usage").query(&query))?;
        keys.extend(page.keys);
        if page.next.is_none() {
            return Ok((page.period, keys));
        }
        // The period is held, in case the next one begins meanwhile.
        (period, cursor) = (Some(page.period), page.next);
    }
}

/// A cell that a spreadsheet neither runs as a formula nor turns into another number or a date.
fn as_text(value: &str) -> String {
    let is_short_integer =
        value.len() <= DIGITS_MAX && value.parse::<u64>().is_ok_and(|it| it.to_string() == value);
    let is_numeric = value.starts_with(|first: char| first.is_ascii_digit() || first == '.')
        && (value.parse::<f64>().is_ok()
            || value.chars().all(|it| it.is_ascii_digit() || "-/:,% ".contains(it)));
    let is_formula = value.trim_start().starts_with(['=', '+', '-', '@', '\'']);
    let value = printable(value);
    if is_formula || is_numeric && !is_short_integer { format!("'{value}") } else { value }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cell_is_marked_only_if_a_spreadsheet_would_run_or_alter_it() {
        for plain in ["m-17", "42", "0", "10.0.0.1", "a=b", "张三", "7eleven", ""] {
            assert_eq!(super::as_text(plain), plain);
        }
        for marked in
            ["=1+1", " @SUM(A1)", "-2", "+86", "007", "1e5", "1-2", "123456789012345678", "'a"]
        {
            assert_eq!(super::as_text(marked), format!("'{marked}"));
        }
    }
}
