//! The JSON Schema of a rules file, for editors.

use serde_json::{Map, Value, json};

use super::read::grammar::{FILE, Field, Kind};

/// The JSON Schema of a rules file, made from the tables that [`Rules::parse`](super::Rules::parse)
/// reads by. It checks names and types; only parsing checks ranges and combinations.
pub fn schema() -> Value {
    let mut schema = object(FILE);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("sluicegate rules");
    schema
}

fn object(fields: &[Field]) -> Value {
    let property = |field: &Field| {
        let mut schema = of_kind(&field.kind);
        schema["description"] = json!(field.about);
        (field.name.to_owned(), schema)
    };
    let properties: Map<_, _> = fields.iter().map(property).collect();
    let required: Vec<_> =
        fields.iter().filter(|field| field.is_required).map(|field| field.name).collect();
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

fn of_kind(kind: &Kind) -> Value {
    match kind {
        Kind::Text => json!({ "type": ["string", "number", "boolean"] }),
        Kind::Flag => json!({ "type": "boolean" }),
        Kind::Whole => json!({ "type": "integer", "minimum": 0 }),
        Kind::Factor => json!({ "type": "number", "exclusiveMinimum": 1 }),
        Kind::Share => json!({ "type": ["string", "number"], "pattern": "^[0-9.]+ *%?$" }),
        Kind::Duration => {
            json!({ "type": ["string", "integer"], "pattern": "^[0-9._]+ *[A-Za-zµ]*$", "maximum": 0 })
        }
        Kind::Limit => {
            json!({ "type": ["string", "integer"], "pattern": "^(unlimited|[0-9._]+ *(/.+)?)$" })
        }
        Kind::Instant => json!({ "type": "string", "format": "date-time" }),
        Kind::Word(words) => json!({ "enum": words() }),
        Kind::Condition => {
            json!({ "type": "object", "additionalProperties": of_kind(&Kind::OneOrMany(&Kind::Text)) })
        }
        Kind::OneOrMany(item) => {
            json!({ "anyOf": [of_kind(item), { "type": "array", "items": of_kind(item) }] })
        }
        Kind::Section(fields) => object(fields),
        Kind::Switch(fields) => json!({ "anyOf": [object(fields), { "type": "boolean" }] }),
        Kind::List(fields) => json!({ "type": "array", "items": object(fields) }),
        Kind::Named(fields) => json!({ "type": "object", "additionalProperties": object(fields) }),
    }
}
