//! Entry points for fuzzers.

use std::collections::BTreeSet;

use sluicegate_core::{FleetSecret, Timestamp};

pub use crate::logs::fuzz::{entry as log_entry, file as log_file};
#[cfg(feature = "config-centres")]
pub use crate::source::centre::fuzz::replies as centre_replies;
use crate::{DEFAULT_SET, csv, format_1, required_rights};

/// A table's file. Its rows are the same with a byte order mark and with Windows's line ends.
pub fn table(bytes: &[u8]) {
    let (secret, known) = (FleetSecret::default(), BTreeSet::from(["gold", "free"]));
    for names in [None, Some(("merchant", "plan"))] {
        let read = |bytes: &[u8]| {
            let rows = csv::read(bytes, names, &known, |key| secret.digest(key.as_bytes()));
            rows.map(BTreeSet::from_iter)
        };
        if let (Ok(rows), Ok(text)) = (read(bytes), str::from_utf8(bytes)) {
            let saved = format!(
                "\u{feff}{}",
                text.strip_prefix('\u{feff}').unwrap_or(text).replace('\n', "\r\n")
            );
            assert_eq!(read(saved.as_bytes()), Ok(rows));
        }
    }
}

/// A store's control document, of any format. It survives being written again.
pub fn document(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    required_rights("", &text);
    if let Ok((mut control, _)) = format_1::decode(&text) {
        _ = control.check_sets();
        control.add_version(DEFAULT_SET, "rules: []", Timestamp::EPOCH, "", "");
        format_1::conceal_history(&mut control, &FleetSecret::default());
        assert_eq!(format_1::decode(&control.encode()).map(|(again, _)| again), Ok(control));
    }
}
