//! Reading the control document of any release, and what release 0.1 kept in it.
//!
//! Format 1 has one rule set, and holds its conditions, temporary limits and resets with
//! their secret values in clear.

use serde::Deserialize;
use serde::de::IgnoredAny;
use sluicegate_core::rules::Rules;
use sluicegate_core::{FleetSecret, Timestamp};

use crate::control::{Control, Envelope, FORMAT, FleetSet, Switch};
use crate::history::{self, History};
use crate::keys::TemporaryLimit;
use crate::settings::DEFAULT_SET;

/// Its resets are left out, since each has been carried out.
#[derive(Deserialize)]
pub(crate) struct OldControl {
    history: OldHistory,
    switch: Switch,
    limits: Vec<TemporaryLimit>,
    changed_at: Timestamp,
}

#[derive(Deserialize)]
struct OldHistory {
    #[serde(flatten)]
    history: History,
    publisher: Option<String>,
}

/// The temporary limits of a document in format 1, which belong in their log.
pub(crate) struct OldLimits {
    pub(crate) limits: Vec<TemporaryLimit>,
    pub(crate) changed_at: Timestamp,
}

impl OldControl {
    pub(crate) fn upgrade(self) -> (Control, OldLimits) {
        let Self { history: OldHistory { history, publisher }, switch, limits, changed_at } = self;
        let set = history.text().map(history::digest).map(|digest| FleetSet {
            history,
            digest,
            publisher,
            chosen_at: changed_at,
            ..FleetSet::default()
        });
        let sets = set.map(|set| (DEFAULT_SET.to_owned(), set)).into_iter().collect();
        let control =
            Control { begun_at: Some(Timestamp::EPOCH), sets, switch, ..Control::default() };
        (control, OldLimits { limits, changed_at })
    }
}

/// A rules file of format 1 without its secret values. One that cannot lose them stays in force as it is.
pub(crate) fn concealed(text: &str, secret: &FleetSecret) -> Option<String> {
    let rules = Rules::parse(text).ok()?.concealed(secret);
    let rules = rules.inspect_err(|error| tracing::warn!("stored rules hold a secret: {error}"));
    Some(rules.ok()??.text().to_owned())
}

/// Takes the secret values out of every version in a document that was of format 1.
pub(crate) fn conceal_history(control: &mut Control, secret: &FleetSecret) {
    for set in control.sets.values_mut() {
        set.history = set.history.rewritten(|text| concealed(text, secret));
        set.digest = history::digest(set.history.text().unwrap_or_default());
    }
}

/// Reads a store's document. Errors do not quote it, since format 1 may hold secrets.
pub(crate) fn decode(text: &str) -> Result<(Control, Option<OldLimits>), String> {
    fn open<'a, T: Deserialize<'a>>(text: &'a str) -> Result<Envelope<T>, String> {
        serde_json::from_str(text).map_err(|error| {
            format!("the store's control document cannot be read at byte {}", error.column())
        })
    }
    match open::<IgnoredAny>(text)?.format {
        1 => {
            let (control, limits) = open::<OldControl>(text)?.control.upgrade();
            Ok((control, Some(limits)))
        }
        FORMAT => Ok((open(text)?.control, None)),
        other => Err(format!(
            "the store's control document has format {other}; this version reads up to {FORMAT}"
        )),
    }
}
