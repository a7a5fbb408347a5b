//! Writes rules the way people write them: a line a field, with conditions and lists inline.

use super::{Entry, Node, Value};

/// A rules file that holds `rules`.
pub fn write_document(rules: impl IntoIterator<Item = Node>) -> String {
    let rules: Vec<String> = rules.into_iter().map(|rule| write_rule(&rule)).collect();
    if rules.is_empty() {
        "rules: []\n".to_owned()
    } else {
        format!("rules:\n{}", rules.join("\n"))
    }
}

/// The `attributes` block, or nothing if it would be empty.
pub(in crate::rules) fn write_attributes(entries: &[Entry]) -> String {
    let line = |entry: &Entry| format!("  {}: {}\n", scalar(&entry.name), inline(&entry.node));
    let lines: String = entries.iter().map(line).collect();
    if lines.is_empty() { lines } else { format!("attributes:\n{lines}\n") }
}

/// One item of the `rules` list.
pub fn write_rule(rule: &Node) -> String {
    item(rule, "  ")
}

fn item(node: &Node, indent: &str) -> String {
    let mut text = String::new();
    for (index, entry) in node.map().unwrap_or_default().iter().enumerate() {
        text += &format!("{indent}{} {}:", if index == 0 { '-' } else { ' ' }, scalar(&entry.name));
        match (&*entry.name, &entry.node.value) {
            ("overrides", Value::List(items)) if !items.is_empty() => {
                text.push('\n');
                text.extend(items.iter().map(|node| item(node, &format!("{indent}    "))));
            }
            ("unless", Value::List(items)) if !items.is_empty() => {
                text.push('\n');
                text.extend(items.iter().map(|node| format!("{indent}    - {}\n", inline(node))));
            }
            _ => text += &format!(" {}\n", inline(&entry.node)),
        }
    }
    text
}

fn inline(node: &Node) -> String {
    match &node.value {
        Value::Text { text, .. } if node.is_null() => {
            if text.is_empty() { "null" } else { text }.to_owned()
        }
        Value::Text { text, .. } => scalar(text),
        Value::List(items) => {
            format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", "))
        }
        Value::Map(entries) => {
            let fields = entries
                .iter()
                .map(|entry| format!("{}: {}", scalar(&entry.name), inline(&entry.node)));
            format!("{{ {} }}", fields.collect::<Vec<_>>().join(", "))
        }
    }
}

/// The text as a value in a rules file, in quotes where it needs them.
pub fn scalar(text: &str) -> String {
    let is_bare = text.starts_with(|c: char| c.is_alphanumeric() || c == '/')
        && text.chars().all(|c| c.is_alphanumeric() || "/._-%".contains(c))
        && !text.eq_ignore_ascii_case("null");
    if is_bare {
        return text.to_owned();
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}') => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
