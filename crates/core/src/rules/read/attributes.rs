//! The `attributes` block.

use super::grammar::ATTRIBUTE;
use super::section::{Section, checked_name};
use crate::rules::attributes::{Declaration, Declarations, FromTable, Source};
use crate::rules::error::{Quoted, RulesError};
use crate::rules::units;
use crate::rules::yaml::{Entry, Node};

/// The declarations, and their sources in file order.
pub(super) fn block(node: &Node) -> Result<(Declarations, Vec<(String, Source)>), RulesError> {
    let (mut declarations, mut sources) = (Declarations::default(), Vec::new());
    for entry in node.map()? {
        let name = checked_name(&entry.name).map_err(|cause| entry.place.error(cause))?;
        let declaration = declaration(entry).map_err(|error| error.within(&name))?;
        sources.extend(declaration.source.clone().map(|source| (name.clone(), source)));
        declarations.0.insert(name, declaration);
    }
    for entry in node.map()? {
        check_table(&entry.name, &declarations)
            .map_err(|cause| entry.place.error(cause).within(&entry.name))?;
    }
    Ok((declarations, sources))
}

fn declaration(entry: &Entry) -> Result<Declaration, RulesError> {
    let section = Section::new(&entry.node, ATTRIBUTE)?;
    let segment = |text: &str| units::whole(text, 1..=1000).map(|number| number as usize);
    let sources = [
        section.parse("header", header_name)?.map(Source::Header),
        section.parse("query", checked_name)?.map(Source::Query),
        section.parse("cookie", checked_name)?.map(Source::Cookie),
        section.parse("path_segment", segment)?.map(Source::PathSegment),
    ];
    let table = table(section)?;
    let origins = sources.iter().flatten().count() + usize::from(table.is_some());
    if origins > 1 || origins == 0 && !section.has("secret") && !section.has("ignore_case") {
        return Err(entry
            .place
            .error("needs exactly one of header, query, cookie, path_segment and table"));
    }
    Ok(Declaration {
        source: sources.into_iter().flatten().next(),
        table,
        secret: section.word("secret")?,
        ignore_case: section.word("ignore_case")?.unwrap_or(false),
    })
}

fn table(section: Section<'_>) -> Result<Option<FromTable>, RulesError> {
    let Some(name) = section.parse("table", checked_name)? else {
        section.forbid("by", "needs a `table`")?;
        section.forbid("default", "needs a `table`")?;
        return Ok(None);
    };
    let by = section.parse("by", checked_name)?.ok_or_else(|| {
        section.error("by", "is missing; it names the attribute whose values are the table's keys")
    })?;
    let default = section.parse("default", |text| Ok(text.to_owned()))?;
    Ok(Some(FromTable { name, by, default }))
}

fn check_table(name: &str, declarations: &Declarations) -> Result<(), String> {
    let table_of = |name: &str| declarations.get(name.as_bytes())?.table.as_ref();
    let Some(own) = table_of(name) else { return Ok(()) };
    if table_of(&own.by).is_some() {
        return Err(format!("by: {} comes from a table itself", Quoted(&own.by)));
    }
    // A row has one key, so all who read a table must spell keys alike.
    let form = |table: &FromTable| declarations.form(table.by.as_bytes());
    match declarations.tables().find(|(_, other)| other.name == own.name) {
        Some((_, first)) if form(first) != form(own) => Err(format!(
            "by: table {} is also read by {}, whose values are spelled another way",
            Quoted(&own.name),
            Quoted(&first.by)
        )),
        _ => Ok(()),
    }
}

fn header_name(text: &str) -> Result<String, String> {
    if !text.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c)) {
        return Err(format!("{} is not a header's name, such as X-Merchant-Id", Quoted(text)));
    }
    checked_name(text)
}
