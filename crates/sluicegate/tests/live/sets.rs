//! Rule sets, and what a push and its preview say.

use std::fs;

use sluicegate::live::{LiveError, RuleSource};
use sluicegate::{Limiter, Rules};
use tempfile::{NamedTempFile, tempdir};

use super::{await_error, eventually, hourly};

fn file_of(rules: &[(&str, u64)]) -> String {
    let rule = |(name, limit): &(&str, u64)| format!("  - name: {name}\n    limit: {limit}/h\n");
    format!("rules:\n{}", rules.iter().map(rule).collect::<String>())
}

fn names(limiter: &Limiter) -> Vec<String> {
    limiter.rules().list().iter().map(|rule| rule.name.clone()).collect()
}

#[test]
fn each_set_has_its_own_source_and_history_and_all_apply() {
    let (data, file) = (tempdir().unwrap(), NamedTempFile::new().unwrap());
    fs::write(&file, file_of(&[("s", 1)])).unwrap();
    let start = || {
        let builder = Limiter::builder().rule_set_from("shop", RuleSource::file(&file));
        builder.data_dir(data.path()).build().unwrap()
    };
    let limiter = start();
    let set = |name| limiter.live().rule_set(name).unwrap();
    limiter.live().push(&hourly(1), Some(0), "a").unwrap();
    set("pay").push(&file_of(&[("p", 1)]), Some(0), "a", Some("Launch")).unwrap();
    set("pay").push(&file_of(&[("q", 1)]), Some(1), "a", None).unwrap();
    assert_eq!(names(&limiter), ["r", "q", "s"]);
    assert!(matches!(
        set("shop").push("rules: []", None, "a", None),
        Err(LiveError::ReadOnly { .. })
    ));
    for clash in
        [set("pay").preview(&hourly(2), None), set("pay").push(&hourly(2), None, "a", None)]
    {
        assert!(clash.unwrap_err().to_string().contains("has a rule of this name"));
    }
    assert!(limiter.live().rule_set("a/b").is_err());
    drop(limiter);

    let limiter = start();
    let pay = limiter.live().rule_set("pay").unwrap();
    assert_eq!(pay.history().iter().map(|it| &*it.note).collect::<Vec<_>>(), ["pushed", "Launch"]);
    pay.rollback(None, Some(2), "a").unwrap();
    assert_eq!(names(&limiter), ["r", "p", "s"]);
    assert_eq!(limiter.live().set_of_rule("p").as_deref(), Some("pay"));
    let sets = limiter.live().status().sets;
    let versions: Vec<_> = sets.iter().map(|set| (&*set.name, set.version)).collect();
    assert_eq!(versions, [("default", 1), ("pay", 3), ("shop", 1)]);
}

#[test]
fn a_file_that_clashes_with_another_set_waits_until_that_makes_way() {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, file_of(&[("s", 1)])).unwrap();
    let shop = || Limiter::builder().rule_set_from("shop", RuleSource::file(&file));
    let limiter = shop().build().unwrap();
    limiter.live().push(&hourly(1), None, "a").unwrap();
    fs::write(&file, file_of(&[("s", 1), ("r", 7)])).unwrap();
    await_error(&limiter, "has a rule of this name");
    assert_eq!(names(&limiter), ["r", "s"]);
    limiter.live().push("rules: []", None, "a").unwrap();
    eventually(|| names(&limiter) == ["s", "r"] && limiter.live().status().error.is_none());

    let refusal = shop().rules(Rules::parse(&hourly(1)).unwrap()).build().unwrap_err();
    assert!(refusal.to_string().contains("has a rule of this name"), "{refusal}");
    assert!(shop().rule_set_from("shop", RuleSource::file(&file)).build().is_err());
}

#[test]
fn an_edit_of_an_older_version_is_merged_and_one_version_can_be_undone() {
    let limiter = Limiter::builder().build().unwrap();
    let set = limiter.live().rule_set("default").unwrap();
    let file = |a, b| file_of(&[("a", a), ("b", b)]);
    set.push(&file(1, 1), None, "x", None).unwrap();
    assert_eq!(set.preview(&file(1, 3), Some(1)).unwrap().merged, None);
    set.push(&file(2, 1), None, "x", None).unwrap();

    let preview = set.preview(&file(1, 3), Some(1)).unwrap();
    assert_eq!((preview.version, preview.merged), (2, Some(file(2, 3))));
    assert_eq!(set.preview(&file(9, 1), Some(1)), Err(LiveError::MergeConflict { line: 3 }));
    set.push(&file(2, 3), Some(2), "y", None).unwrap();

    assert!(set.diff(2, 3).unwrap().ends_with("-    limit: 1/h\n+    limit: 3/h\n"));
    assert!(set.diff(0, 1).unwrap().contains("+rules:\n"));
    assert_eq!(set.preview_undo(2).unwrap().merged, Some(file(1, 3)));
    set.undo(2, Some(3), "x").unwrap();
    assert_eq!(set.current(), (4, file(1, 3)));
    set.push(&file(1, 4), None, "y", None).unwrap();
    assert_eq!(set.undo(3, None, "x"), Err(LiveError::MergeConflict { line: 5 }));
}

#[test]
fn a_push_and_its_preview_warn_of_an_override_that_has_ended() {
    let limiter = Limiter::builder().build().unwrap();
    let text = hourly(1) + "    overrides: [{until: '2020-01-01T00:00:00Z', limit: 2/h}]\n";
    for change in [limiter.live().preview(&text), limiter.live().push(&text, None, "a")] {
        let warnings = change.unwrap().warnings;
        assert!(matches!(&warnings[..], [one] if one.starts_with("line 5")), "{warnings:?}");
    }
}
