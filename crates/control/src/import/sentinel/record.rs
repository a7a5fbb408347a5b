//! Reads Sentinel's JSON as leniently as its own libraries do.

use serde_json::{Map, Value};

use sluicegate_core::rules::error::Quoted;

/// Why a rule is not imported.
pub enum Refusal {
    /// Sentinel could not read the document.
    Unreadable(String),
    /// Only this rule is left out.
    LeftOut(String),
}

/// Refuses a rule that Sentinel logs and skips.
pub fn require(holds: bool, need: &str) -> Result<(), Refusal> {
    if holds {
        Ok(())
    } else {
        Err(Refusal::LeftOut(format!("Sentinel skips it too, since it needs {need}")))
    }
}

/// The rules of a document: a list, or the dashboard's reply with the list under `data`.
pub fn records(text: &str) -> Result<Vec<Record>, String> {
    // Like fastjson, it takes comments, trailing commas and other quotes.
    let mut document: Value = jsonc_parser::parse_to_serde_value(text, &Default::default())
        .map_err(|error| format!("not valid JSON: {error}"))?;
    if let Some(data) = document.get_mut("data") {
        document = data.take();
    }
    let Value::Array(items) = document else {
        return Err("expected a JSON list of rules".to_owned());
    };
    let record = |(number, item)| match item {
        // The dashboard keeps parameter and authority rules one level down.
        Value::Object(mut fields) => {
            if let Some(Value::Object(inner)) = fields.remove("rule") {
                fields.extend(inner);
            }
            Ok(Record(fields))
        }
        _ => Err(format!("rule {number} is not a JSON object")),
    };
    (1..).zip(items).map(record).collect()
}

/// A JSON object in which null is absent and a number may be in quotes.
#[derive(Default)]
pub struct Record(Map<String, Value>);

impl Record {
    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.get(name).is_some())
    }

    /// A copy in which these fields are set.
    pub fn replacing(&self, fields: impl IntoIterator<Item = (&'static str, Value)>) -> Self {
        let fields = fields.into_iter().map(|(name, value)| (name.to_owned(), value));
        Self(self.0.clone().into_iter().chain(fields).collect())
    }

    fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    pub fn text(&self, name: &str) -> Result<Option<String>, Refusal> {
        match self.get(name) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.clone())),
            Some(Value::Array(_) | Value::Object(_)) => {
                Err(Refusal::Unreadable(format!("`{name}` is not one value")))
            }
            Some(other) => Ok(Some(other.to_string())),
        }
    }

    /// Text that is not blank.
    pub fn name(&self, name: &str) -> Result<Option<String>, Refusal> {
        Ok(self.text(name)?.filter(|text| !text.trim().is_empty()))
    }

    fn parse<T>(
        &self,
        name: &str,
        kind: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        let unreadable = |text: &str| {
            Refusal::Unreadable(format!("`{name}` is {}, which is not {kind}", Quoted(text)))
        };
        self.name(name)?.map(|text| parse(text.trim()).ok_or_else(|| unreadable(&text))).transpose()
    }

    pub fn number(&self, name: &str) -> Result<Option<f64>, Refusal> {
        self.parse(name, "a number", finite)
    }

    /// A fraction is cut off, as in Java.
    pub fn whole(&self, name: &str) -> Result<Option<i64>, Refusal> {
        self.parse(name, "a whole number", |text| {
            text.parse().ok().or_else(|| Some(finite(text)? as i64))
        })
    }

    pub fn flag(&self, name: &str) -> Result<bool, Refusal> {
        let flag =
            self.parse(name, "true or false", |text| match text.to_ascii_lowercase().as_str() {
                "true" | "1" => Some(true),
                "false" | "0" => Some(false),
                _ => None,
            });
        Ok(flag?.unwrap_or(false))
    }

    /// An object, which is empty if absent.
    pub fn record(&self, name: &str) -> Result<Self, Refusal> {
        self.get(name).map_or(Ok(Self::default()), |value| Self::of(name, value))
    }

    pub fn records(&self, name: &str) -> Result<Vec<Self>, Refusal> {
        match self.get(name) {
            None => Ok(Vec::new()),
            Some(Value::Array(items)) => items.iter().map(|item| Self::of(name, item)).collect(),
            Some(_) => Err(Refusal::Unreadable(format!("`{name}` is not a list"))),
        }
    }

    fn of(name: &str, value: &Value) -> Result<Self, Refusal> {
        value
            .as_object()
            .cloned()
            .map(Self)
            .ok_or_else(|| Refusal::Unreadable(format!("`{name}` needs an object")))
    }
}

fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}
