//! Sentinel's flow, parameter and degrade rules.

mod degrade;
mod flow;
mod param;
mod record;
mod target;

use std::collections::HashMap;

use self::record::{Record, Refusal};
use super::output::Output;
use super::{File, ImportError, Imported};
use sluicegate_core::rules::error::Quoted;
use sluicegate_core::rules::{RuleBuilder, Rules};

/// Imports Sentinel's JSON, as its clients read it or its dashboard exports it.
///
/// A threshold for each client counts the clients of `namespace`; without one, those of the
/// dashboard's `app`; without that, all clients.
///
/// ```
/// use crate::import::{self, File};
///
/// let text = r#"[{ "resource": "pay", "count": 10 }]"#;
/// let imported = import::sentinel(&[File { name: "flow.json", text }], None)?;
/// assert!(imported.yaml.contains("limit: 10/s"));
/// # Ok::<(), import::ImportError>(())
/// ```
pub fn sentinel(files: &[File<'_>], namespace: Option<&str>) -> Result<Imported, ImportError> {
    let mut output = Output::default();
    let mut drafts = Vec::new();
    for file in files {
        let text = file.text.trim_start_matches('\u{feff}').trim_end();
        if text.len() > Rules::TEXT_BYTES_MAX {
            return Err(
                file.error(format_args!("the file is over {} MiB", Rules::TEXT_BYTES_MAX >> 20))
            );
        } else if text.is_empty() {
            output.omit(file.name, "the file is empty");
            continue;
        }
        let records = record::records(text).map_err(|cause| file.error(cause))?;
        let document = Document::new(&records, namespace);
        for (number, record) in (1..).zip(&records) {
            let label = ["resource", "apiName"].iter().find_map(|field| record.name(field).ok()?);
            let place = format!(
                "rule {number}{}",
                label.map(|label| format!(", {}", Quoted(&label))).unwrap_or_default()
            );
            let draft = match document.translate(record) {
                Ok(draft) => Ok(draft),
                Err(Refusal::LeftOut(cause)) => Err(cause),
                Err(Refusal::Unreadable(cause)) => {
                    return Err(file.error(format_args!("{place}: {cause}")));
                }
            };
            drafts.push((file, format!("{}: {place}", file.name), draft));
        }
    }

    let ids = drafts
        .iter()
        .enumerate()
        .filter_map(|(index, (_, _, draft))| Some((draft.as_ref().ok()?.id?, index)));
    let last_with_id: HashMap<_, _> = ids.collect();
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
                output.add(place, draft.rule.renamed(name));
            }
        }
        output.check_size(file)?;
    }
    Ok(output.finish("Sentinel"))
}

/// A rule on its way to the output.
struct Draft {
    name: String,
    rule: RuleBuilder,
    /// In cluster mode: the attribute that carries the flow id, and the id.
    id: Option<(&'static str, i64)>,
    remarks: Vec<String>,
    omissions: Vec<String>,
}

impl Draft {
    fn with(self, change: impl FnOnce(RuleBuilder) -> RuleBuilder) -> Self {
        Self { rule: change(self.rule), ..self }
    }
}

/// What one rule's meaning takes from the others.
struct Document<'a> {
    namespace: Option<&'a str>,
    /// A plain gateway rule looks like a flow rule, but a document holds one kind.
    is_gateway: bool,
    /// The callers that rules name, by resource.
    callers: HashMap<String, Vec<String>>,
}

impl<'a> Document<'a> {
    fn new(records: &[Record], namespace: Option<&'a str>) -> Self {
        const GATEWAY: &[&str] = &[
            "resourceMode",
            "intervalSec",
            "intervalUnit",
            "paramItem",
            "burst",
            "maxQueueingTimeoutMs",
        ];
        let mut callers = HashMap::<_, Vec<_>>::new();
        for record in records {
            if let (Ok(Some(resource)), Ok(Some(caller))) =
                (record.name("resource"), record.name("limitApp"))
                && !matches!(caller.as_str(), "default" | "other")
            {
                callers.entry(resource).or_default().push(caller);
            }
        }
        Self {
            namespace,
            is_gateway: records.iter().any(|record| record.has_any(GATEWAY)),
            callers,
        }
    }

    /// Nothing marks a rule's kind, so it is told from its fields.
    fn translate(&self, record: &Record) -> Result<Draft, Refusal> {
        let left_out = |cause: &str| Err(Refusal::LeftOut(cause.to_owned()));
        if record.has_any(&["apiName", "predicateItems"]) {
            left_out("a gateway API group; put its paths under a rule's `match`")
        } else if self.is_gateway {
            left_out("a gateway rule; write it with `match`, `per` and `attributes`")
        } else if record.has_any(&[
            "highestSystemLoad",
            "highestCpuUsage",
            "qps",
            "avgRt",
            "maxThread",
        ]) {
            left_out("a system rule; `scope: node` with `concurrency` or `adaptive` does its job")
        } else if record.has_any(&["paramIdx", "paramFlowItemList", "durationInSec", "burstCount"])
        {
            param::translate(record, self)
        } else if record.has_any(&[
            "timeWindow",
            "slowRatioThreshold",
            "minRequestAmount",
            "statIntervalMs",
        ]) {
            degrade::translate(record)
        } else if record.has_any(&["limitApp"])
            && !record.has_any(&["count", "grade", "controlBehavior"])
        {
            left_out("an authority rule; `limit: 0/s` with `match` or `unless` does its job")
        } else {
            flow::translate(record, self)
        }
    }
}
