//! A rules file and, after a line of `===`, the cases of `rules test`, which are run on it.
#![no_main]

use sluicegate::Rules;
use sluicegate_traffic::Cases;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (rules, written) = text.split_once("\n===\n").unwrap_or(("", text));
    // A long `repeat` is only slow.
    if let (Ok(cases), false) = (Cases::parse(written), written.contains("repeat"))
        && let Ok(report) = Rules::parse(rules).map(|rules| cases.run(&rules, &[]))
    {
        _ = report.map(|report| report.to_string());
    }
});
