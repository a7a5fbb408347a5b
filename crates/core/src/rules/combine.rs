//! Several rule sets as one.

use std::collections::HashMap;

use super::attributes::{Declaration, Source};
use super::error::{Place, Quoted};
use super::yaml::{self, Node};
use super::{Rules, RulesError};

impl Rules {
    /// The rules of all these named sets, in the order given. What one set says of an attribute holds
    /// for all. The [`text`](Self::text) is one file that means the same.
    ///
    /// # Errors
    /// If two sets have a rule of one name, or say different things of one attribute. The cause names
    /// both sets, and the line is in the later one.
    pub fn combine<'s>(
        sets: impl IntoIterator<Item = (&'s str, &'s Self)>,
    ) -> Result<Self, RulesError> {
        let sets: Vec<_> = sets.into_iter().collect();
        if let [(_, only)] = sets[..] {
            return Ok(only.clone());
        }
        let (mut attributes, mut nodes) = (Vec::new(), Vec::new());
        let (mut declared, mut named) = (HashMap::new(), HashMap::new());
        for &(set, rules) in &sets {
            let conflict = |place: Place, what: &str, name: &str, cause: &str, other: &str| {
                let (set, name, other) = (Quoted(set), Quoted(name), Quoted(other));
                place.error(format_args!("set {set}: {what} {name}: set {other} {cause}"))
            };
            for (rule, &place) in rules.list.iter().zip(&rules.places) {
                if let Some(other) = named.insert(&rule.name, set) {
                    return Err(conflict(
                        place,
                        "rule",
                        &rule.name,
                        "has a rule of this name",
                        other,
                    ));
                }
            }
            let Some(document) = yaml::parse(&rules.text)? else { continue };
            for entry in document.get("attributes").map_or(Ok(&[][..]), Node::map)? {
                let own = rules.declarations.get(entry.name.as_bytes()).map(comparable);
                match declared.insert(entry.name.clone(), (own.clone(), set)) {
                    None => attributes.push(entry.clone()),
                    Some((earlier, _)) if earlier == own => {}
                    Some((_, other)) => {
                        let cause = "declares it differently";
                        return Err(conflict(entry.place, "attribute", &entry.name, cause, other));
                    }
                }
            }
            nodes.extend_from_slice(document.get("rules").map_or(Ok(&[][..]), Node::list)?);
        }
        let text = yaml::write_attributes(&attributes) + &yaml::write_document(nodes);
        let all = Self::parse(&text).map_err(|error| {
            let names: Vec<_> = sets.iter().map(|(set, _)| Quoted(set).to_string()).collect();
            error.within(format_args!("sets {} together", names.join(", ")))
        })?;
        for (set, rules) in sets {
            let within_set = |error: RulesError| error.within(format_args!("set {}", Quoted(set)));
            rules.check_concealed_among(&all).map_err(within_set)?;
        }
        Ok(all)
    }
}

fn comparable(declaration: &Declaration) -> Declaration {
    let mut declaration = declaration.clone();
    if let Some(Source::Header(name)) = &mut declaration.source {
        name.make_ascii_lowercase();
    }
    declaration
}
