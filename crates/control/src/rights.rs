//! What a client of a token server must be allowed, to replace the control document.

use crate::control::Control;
use crate::format_1::decode;

/// The parts of the control document that a change touches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rights {
    /// The rule sets that it changes.
    pub sets: Vec<String>,
    /// Whether it resets keys.
    pub keys: bool,
    /// Whether it sets the switch, or does what cannot be told apart.
    pub admin: bool,
}

/// What it takes to replace the document `old`, which is empty if there is none, with `new`.
pub fn required_rights(old: &str, new: &str) -> Rights {
    let old = if old.is_empty() { Ok((Control::default(), None)) } else { decode(old) };
    let (Ok((old, _)), Ok((new, None))) = (old, decode(new)) else {
        return Rights { admin: true, ..Rights::default() };
    };
    let names = old.sets.keys().chain(new.sets.keys().filter(|name| !old.sets.contains_key(*name)));
    Rights {
        sets: names.filter(|name| old.sets.get(*name) != new.sets.get(*name)).cloned().collect(),
        keys: old.resets != new.resets,
        admin: old.switch != new.switch
            || old.begun_at.is_some() && old.begun_at != new.begun_at
            || old.hash_key.is_some() && old.hash_key != new.hash_key,
    }
}

#[cfg(test)]
mod tests {
    use sluicegate_core::{Digest, Emergency, Timestamp};

    use super::*;
    use crate::control::Reset;

    #[test]
    fn each_part_of_the_document_needs_its_own_right() {
        let mut old = Control { hash_key: Some(Digest(1)), ..Control::default() };
        for set in ["pay", "shop"] {
            old.add_version(set, "rules: []", Timestamp::EPOCH, "", "");
        }
        let after = |change: fn(&mut Control)| {
            let mut new = old.clone();
            change(&mut new);
            let Rights { sets, keys, admin } = required_rights(&old.encode(), &new.encode());
            (sets.join(","), keys, admin)
        };
        assert_eq!(after(|_| {}), (String::new(), false, false));
        assert_eq!(after(|it| _ = it.sets.remove("shop")), ("shop".to_owned(), false, false));
        let push = |it: &mut Control| _ = it.add_version("new", "#", Timestamp::EPOCH, "", "");
        assert_eq!(after(push), ("new".to_owned(), false, false));
        let reset = |it: &mut Control| {
            it.resets.push(Reset { id: 1, rule: "r".into(), key: Digest(1), at: Timestamp::EPOCH });
        };
        assert_eq!(after(reset), (String::new(), true, false));
        assert_eq!(after(|it| it.switch.mode = Emergency::AllowAll), (String::new(), false, true));
        assert_eq!(after(|it| it.hash_key = None), (String::new(), false, true));
        assert!(required_rights(&old.encode(), "{").admin);
    }
}
