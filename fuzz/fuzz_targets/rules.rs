//! The rules file, matching on it, and both importers.
#![no_main]

use sluicegate::{Rules, Timestamp};
use sluicegate_control::import::{self, Domains, File};
use sluicegate_core::FleetSecret;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(rules) = Rules::parse(text) {
        // Each word of the file is tried as the value of every attribute, so that some of them match.
        for value in text.split([' ', '\n', ',', '}']).take(32) {
            let attributes =
                rules.used_attributes().iter().map(|name| (name.as_bytes(), value.as_bytes()));
            rules.select(attributes, Timestamp::EPOCH, |selected| {
                assert!(selected.quota.is_valid());
                rules.show_key(selected.index, &selected.key);
            });
        }
        rules.warnings(Timestamp::EPOCH);
        // A file that is written out again, with its aliases expanded, means the same.
        if let Ok(combined) = Rules::combine([("a", &rules), ("b", &Rules::default())]) {
            assert_eq!(combined.list(), rules.list());
        }
        // A file that has lost its secret values has none left to lose.
        if let Ok(Some(concealed)) = rules.concealed(&FleetSecret::default()) {
            assert_eq!(concealed.list().len(), rules.list().len());
            assert!(matches!(concealed.concealed(&FleetSecret::default()), Ok(None)));
        }
        (0..rules.list().len()).for_each(|index| _ = rules.describe(index));
    }
    let files = [File { name: "input", text }];
    let imports =
        [import::sentinel(&files, Some("app")), import::envoy(&files, Domains::default())];
    for imported in imports.into_iter().flatten() {
        Rules::parse(&imported.yaml).expect("an import is a valid rules file");
    }
});
