//! Sentinel's rules, for Java and for Go.

mod authority;
mod degrade;
mod draft;
mod flow;
mod gateway;
mod go;
mod param;
mod record;
mod target;

use std::collections::{HashMap, HashSet};

use sluicegate_core::rules::Rules;
use sluicegate_core::rules::error::Quoted;

use self::draft::Draft;
use self::gateway::{Group, Groups};
use self::record::{Record, Refusal};
use super::output::Output;
use super::{File, ImportError, Imported};

/// Imports Sentinel's JSON, as its clients read it or its dashboard exports it.
///
/// A threshold for each client counts the clients of `namespace`; without one, those of the
/// dashboard's `app`; without that, all clients.
///
/// ```
/// use sluicegate_control::import::{self, File};
///
/// let text = r#"[{ "resource": "pay", "count": 10 }]"#;
/// let imported = import::sentinel(&[File { name: "flow.json", text }], None)?;
/// assert!(imported.yaml.contains("limit: 10/s"));
/// # Ok::<(), import::ImportError>(())
/// ```
pub fn sentinel(files: &[File<'_>], namespace: Option<&str>) -> Result<Imported, ImportError> {
    sentinel_documents(files, namespace, |_| None)
}

/// As [`sentinel`], where `app_of` may tell from a file's name whose clients its rules count.
pub(crate) fn sentinel_documents(
    files: &[File<'_>],
    namespace: Option<&str>,
    app_of: fn(&str) -> Option<&str>,
) -> Result<Imported, ImportError> {
    let mut output = Output::default();
    let lists = files.iter().map(|file| read(file, &mut output)).collect::<Result<Vec<_>, _>>()?;
    let mut groups = Groups::new();
    for (file, records) in files.iter().zip(&lists) {
        for (number, record) in (1..).zip(records) {
            if let Ok(Some(name)) = record.name("apiName") {
                groups.extend(
                    readable(Group::read(record), file, &place(number, record))?
                        .map(|group| (name, group)),
                );
            }
        }
    }

    let resources: HashSet<_> =
        lists.iter().flatten().filter_map(|it| it.name("resource").ok()?).collect();
    let mut drafts = Vec::new();
    for (file, records) in files.iter().zip(&lists) {
        let document = Document::new(records, namespace, app_of(file.name), &groups);
        for (number, record) in (1..).zip(records) {
            if record.name("apiName").ok().flatten().is_some_and(|name| resources.contains(&name)) {
                continue;
            }
            let place = place(number, record);
            let draft = readable(document.translate(record), file, &place)?;
            drafts.push((file, format!("{}: {place}", file.name), draft));
        }
    }
    write(drafts, output)
}

fn read(file: &File<'_>, output: &mut Output) -> Result<Vec<Record>, ImportError> {
    let text = file.text.trim_start_matches('\u{feff}').trim_end();
    if text.len() > Rules::TEXT_BYTES_MAX {
        Err(file.error(format_args!("the file is over {} MiB", Rules::TEXT_BYTES_MAX >> 20)))
    } else if text.is_empty() {
        output.omit(file.name, "the file is empty");
        Ok(Vec::new())
    } else {
        record::records(text).map_err(|cause| file.error(cause))
    }
}

fn place(number: usize, record: &Record) -> String {
    let label = ["resource", "apiName"].iter().find_map(|field| record.name(field).ok()?);
    format!(
        "rule {number}{}",
        label.map(|label| format!(", {}", Quoted(&label))).unwrap_or_default()
    )
}

/// What has been translated, or why it is left out.
type Outcome<T> = Result<T, String>;

/// Fails the whole import on what Sentinel could not read either.
fn readable<T>(
    translated: Result<T, Refusal>,
    file: &File<'_>,
    place: &str,
) -> Result<Outcome<T>, ImportError> {
    match translated {
        Ok(translated) => Ok(Ok(translated)),
        Err(Refusal::LeftOut(cause)) => Ok(Err(cause)),
        Err(Refusal::Unreadable(cause)) => Err(file.error(format_args!("{place}: {cause}"))),
    }
}

fn write(
    drafts: Vec<(&File<'_>, String, Outcome<Draft>)>,
    mut output: Output,
) -> Result<Imported, ImportError> {
    let ids = drafts
        .iter()
        .enumerate()
        .filter_map(|(index, (_, _, draft))| Some((draft.as_ref().ok()?.id?, index)));
    let last_with_id: HashMap<_, _> = ids.collect();
    let mut unasked = Vec::new();
    for (index, (file, place, draft)) in drafts.into_iter().enumerate() {
        match draft {
            Err(cause) => output.omit(place, format_args!("left out: {cause}")),
            Ok(Draft { id: Some(id), .. }) if last_with_id[&id] != index => {
                output.omit(
                    place,
                    "left out: a later rule has the same `flowId`, and Sentinel keeps the last",
                );
            }
            Ok(draft) => {
                draft.remarks.iter().for_each(|remark| output.remark(remark));
                draft.omissions.iter().for_each(|omission| output.omit(&place, omission));
                let name = output.name(&draft.name);
                let quoted = Quoted(&name).to_string();
                if output.add_reading(place, draft.rule.renamed(name), draft.attribute.as_ref())
                    && draft.id.is_none()
                {
                    unasked.push(quoted);
                }
            }
        }
        output.check_size(file)?;
    }
    if !unasked.is_empty() {
        output.omit(
            format_args!("Sentinel's clients never ask a server about {}", unasked.join(", ")),
            "such a rule applies to callers that send its attributes, and all who ask one node share its limit",
        );
    }
    Ok(output.finish("Sentinel"))
}

/// What one rule's meaning takes from the others.
struct Document<'a> {
    /// Outranks a rule's own `app`.
    namespace: Option<&'a str>,
    /// The application that the document's name gives, for rules that name none.
    app: Option<&'a str>,
    groups: &'a Groups,
    /// A plain gateway rule looks like a flow rule, but a document holds one kind.
    is_gateway: bool,
    /// The callers that rules name, by resource.
    callers: HashMap<String, Vec<String>>,
}

impl<'a> Document<'a> {
    fn new(
        records: &[Record],
        namespace: Option<&'a str>,
        app: Option<&'a str>,
        groups: &'a Groups,
    ) -> Self {
        let mut callers = HashMap::<_, Vec<_>>::new();
        let mut is_gateway = false;
        for record in records {
            let Ok(Some(resource)) = record.name("resource") else { continue };
            is_gateway |= record.has_any(gateway::FIELDS) || groups.contains_key(&resource);
            if let Ok(Some(caller)) = record.name("limitApp")
                && !matches!(caller.as_str(), "default" | "other")
            {
                callers.entry(resource).or_default().push(caller);
            }
        }
        Self { namespace, app, groups, is_gateway, callers }
    }

    /// Nothing marks a rule's kind, so it is told from its fields.
    fn translate(&self, record: &Record) -> Result<Draft, Refusal> {
        const SYSTEM: &[&str] =
            &["highestSystemLoad", "highestCpuUsage", "qps", "avgRt", "maxThread", "triggerCount"];
        const PARAM: &[&str] = &["paramIdx", "paramFlowItemList", "durationInSec", "burstCount"];
        const DEGRADE: &[&str] =
            &["timeWindow", "slowRatioThreshold", "minRequestAmount", "statIntervalMs"];

        let left_out = |cause: &str| Err(Refusal::LeftOut(cause.to_owned()));
        if record.has_any(&["apiName", "predicateItems"]) {
            left_out("a gateway API group that no rule names; import it with the gateway's rules")
        } else if record.has_any(SYSTEM) {
            left_out("a system rule; `scope: node` with `concurrency` or `adaptive` does its job")
        } else if go::is_one(record) {
            go::translate(record)
        } else if record.has_any(PARAM) {
            param::translate(record, self)
        } else if record.has_any(DEGRADE) {
            degrade::translate(record)
        } else if authority::is_one(record) {
            authority::translate(record)
        } else if self.is_gateway && !record.flag("clusterMode")? {
            gateway::translate(record, self.groups)
        } else {
            flow::translate(record, self)
        }
    }
}
