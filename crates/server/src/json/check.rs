//! The JSON of a check: attributes, a cost and an id, borrowed from the body.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use sluicegate::{Attribute, RequestError};
use sluicegate_core::TOKENS_MAX;
use smallvec::SmallVec;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CheckBody<'a> {
    #[serde(borrow, default)]
    attributes: Attributes<'a>,
    #[serde(default = "one", deserialize_with = "cost")]
    pub(crate) cost: u64,
    #[serde(borrow, default)]
    trace_id: Option<Cow<'a, str>>,
    #[serde(borrow, default)]
    id: Text<'a>,
}

/// The final cost of the request that had this id.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SettleBody<'a> {
    #[serde(borrow, default)]
    id: Text<'a>,
    #[serde(deserialize_with = "cost")]
    pub(crate) cost: u64,
}

impl SettleBody<'_> {
    pub(crate) fn id(&self) -> &[u8] {
        self.id.as_bytes()
    }
}

impl CheckBody<'_> {
    /// Empty if there is none.
    #[inline]
    pub(crate) fn id(&self) -> &[u8] {
        self.id.as_bytes()
    }

    #[inline]
    pub(crate) fn trace_id(&self) -> Option<&[u8]> {
        self.trace_id.as_deref().map(str::as_bytes)
    }

    #[inline]
    pub(crate) fn attributes(&self) -> SmallVec<[Attribute<'_>; 8]> {
        self.attributes.0.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect()
    }
}

fn one() -> u64 {
    1
}

fn cost<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let number = serde_json::Number::deserialize(deserializer).ok();
    // `2.0` is whole too, but from 2^53 on a double may stand for some other number.
    let is_whole = |float: &f64| float.fract() == 0.0 && (0.0..TOKENS_MAX as f64).contains(float);
    number
        .and_then(|number| {
            number.as_u64().or_else(|| Some(number.as_f64().filter(is_whole)? as u64))
        })
        .filter(|&cost| cost <= TOKENS_MAX)
        .ok_or_else(|| D::Error::custom(RequestError::Cost))
}

/// Keeps repeated names, which a map would hide from validation.
#[derive(Default)]
struct Attributes<'a>(SmallVec<[(Cow<'a, str>, Cow<'a, str>); 6]>);

impl<'de: 'a, 'a> Deserialize<'de> for Attributes<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(AttributesVisitor(std::marker::PhantomData))
    }
}

struct AttributesVisitor<'a>(std::marker::PhantomData<&'a str>);

impl<'de: 'a, 'a> Visitor<'de> for AttributesVisitor<'a> {
    type Value = Attributes<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("attributes as an object of names and values")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut attributes = Attributes::default();
        while let Some(Text(Some(name))) = map.next_key()? {
            let in_attribute =
                |cause| M::Error::custom(format_args!("attribute {name:.64}: {cause}"));
            if let Text(Some(value)) = map.next_value().map_err(in_attribute)? {
                attributes.0.push((name, value));
            }
            if attributes.0.len() > RequestError::ATTRIBUTES_MAX {
                return Err(M::Error::custom(RequestError::TooManyAttributes));
            }
        }
        Ok(attributes)
    }
}

/// A value as the text that rules compare; `null` is no value. Other numbers have several spellings,
/// or lose digits, so they must come as strings.
#[derive(Default)]
struct Text<'a>(Option<Cow<'a, str>>);

impl Text<'_> {
    #[inline]
    fn as_bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default().as_bytes()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor)
    }
}

struct TextVisitor;

fn shown<E>(value: impl ToString) -> Result<Text<'static>, E> {
    Ok(Text(Some(value.to_string().into())))
}

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Text<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, a whole number of at most 64 bits, true, false or null")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Text(Some(text.into())))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        shown(text)
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        shown(number)
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        shown(number)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Self::Value, E> {
        shown(truth)
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Text(None))
    }
}
