//! The fields of a rules file. The reader and the JSON Schema both work from these tables.

use super::shape::Algorithm;
use crate::Mode;
use crate::rules::{Count, OnFailure, Scope, Unit};

pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub is_required: bool,
    pub about: &'static str,
}

pub enum Kind {
    Text,
    Flag,
    Whole,
    Factor,
    Share,
    Duration,
    Limit,
    Instant,
    Word(fn() -> Vec<&'static str>),
    Condition,
    OneOrMany(&'static Kind),
    Section(&'static [Field]),
    /// A section, or `true` for its defaults.
    Switch(&'static [Field]),
    List(&'static [Field]),
    /// Sections under names that the user chooses.
    Named(&'static [Field]),
}

/// A setting that is one of a few words.
pub trait Word: Copy + 'static {
    const WORDS: &[(&str, Self)];

    fn words() -> Vec<&'static str> {
        Self::WORDS.iter().map(|(word, _)| *word).collect()
    }
}

impl Word for Algorithm {
    const WORDS: &[(&str, Self)] = &[
        ("token-bucket", Self::TokenBucket),
        ("leaky-bucket", Self::LeakyBucket),
        ("sliding-window", Self::SlidingWindow),
        ("fixed-window", Self::FixedWindow),
        ("concurrency", Self::Concurrency),
    ];
}

impl Word for Unit {
    const WORDS: &[(&str, Self)] = &[("cost", Self::Cost), ("requests", Self::Requests)];
}

impl Word for bool {
    const WORDS: &[(&str, Self)] = &[("true", true), ("false", false)];
}

impl Word for Count {
    const WORDS: &[(&str, Self)] = &[("all", Self::All), ("errors", Self::Errors)];
}

impl Word for Mode {
    const WORDS: &[(&str, Self)] = &[("enforce", Self::Enforce), ("shadow", Self::Shadow)];
}

impl Word for Scope {
    const WORDS: &[(&str, Self)] = &[("fleet", Self::Fleet), ("node", Self::Node)];
}

impl Word for OnFailure {
    const WORDS: &[(&str, Self)] =
        &[("local", Self::Local), ("allow", Self::Allow), ("deny", Self::Deny)];
}

const fn optional(name: &'static str, kind: Kind, about: &'static str) -> Field {
    Field { name, kind, is_required: false, about }
}

const fn required(name: &'static str, kind: Kind, about: &'static str) -> Field {
    Field { name, kind, is_required: true, about }
}

pub const FILE: &[Field] = &[
    optional(
        "attributes",
        Kind::Named(ATTRIBUTE),
        "Where each attribute comes from, and how it is treated.",
    ),
    required(
        "rules",
        Kind::List(RULE),
        "Every rule that matches a request applies. `rules: []` says there are none.",
    ),
    optional("$schema", Kind::Text, "Tells an editor where the schema is."),
];

pub const ATTRIBUTE: &[Field] = &[
    optional("header", Kind::Text, "A header. It is only as trustworthy as whatever sets it."),
    optional("query", Kind::Text, "A query parameter."),
    optional("cookie", Kind::Text, "A cookie."),
    optional("path_segment", Kind::Whole, "A segment of the path, counted from 1."),
    optional("table", Kind::Text, "A table. Its value outranks one that the caller sends."),
    optional("by", Kind::Text, "The attribute whose values are the table's keys."),
    optional("default", Kind::Text, "The value where the table has no row. Default: none."),
    optional(
        "secret",
        Kind::Flag,
        "Whether values are shown, stored and sent only as a hash. Default: by name, source and value.",
    ),
    optional("ignore_case", Kind::Flag, "Lower-cases values, in rules and requests."),
];

pub const RULE: &[Field] = &[
    required("name", Kind::Text, "A unique name, under which usage is kept."),
    optional("match", Kind::Condition, "The requests that the rule applies to. Default: all."),
    optional(
        "unless",
        Kind::OneOrMany(&Kind::Condition),
        "Requests to leave out: one condition, or any of a list.",
    ),
    optional(
        "per",
        Kind::OneOrMany(&Kind::Text),
        "One bucket for each combination of these attributes.",
    ),
    optional(
        "limit",
        Kind::Limit,
        "N/period, such as 100/s, or unlimited. For concurrency, a plain N.",
    ),
    optional("algorithm", Kind::Word(Algorithm::words), "How to count. Default: token-bucket."),
    optional("burst", Kind::Whole, "A token bucket's size. Default: N."),
    optional("max_wait", Kind::Duration, "The longest wait in a leaky bucket. Default: 500ms."),
    optional(
        "sub_windows",
        Kind::Whole,
        "How finely a sliding window dates admissions. Default: 20.",
    ),
    optional(
        "time_zone",
        Kind::Text,
        "The IANA zone of a fixed window's days and months. Default: UTC.",
    ),
    optional("hold", Kind::Duration, "How long a ticket may stay open. Default: 30s."),
    optional("overrides", Kind::List(OVERRIDE), "The first that fits replaces limit and burst."),
    optional("unit", Kind::Word(Unit::words), "What is counted. Default: cost."),
    optional(
        "mode",
        Kind::Word(Mode::words),
        "A shadow rule reports and never denies. Default: enforce.",
    ),
    optional("scope", Kind::Word(Scope::words), "Who shares the buckets. Default: fleet."),
    optional(
        "on_failure",
        Kind::Word(OnFailure::words),
        "What to do while the store is unreachable. Default: local.",
    ),
    optional(
        "outage_share",
        Kind::Share,
        "How much of a slow limit the nodes may admit without the store. Default: 10%.",
    ),
    optional(
        "count",
        Kind::Word(Count::words),
        "With errors, a request whose ticket ends ok is handed back. Default: all.",
    ),
    optional("reset_on_success", Kind::Flag, "Under `count: errors`, a success clears the key."),
    optional("lock_for", Kind::Duration, "How long a key is denied once it reaches the limit."),
    optional(
        "usage",
        Kind::Switch(USAGE),
        "Keeps each key's total for each of the last 13 periods.",
    ),
    optional(
        "priorities",
        Kind::OneOrMany(&Kind::Condition),
        "Who is served first under overload, highest first. What fits none comes last.",
    ),
    optional("fair", Kind::Section(FAIR), "Shares the limit out fairly under overload."),
    optional(
        "per_client",
        Kind::Text,
        "Multiplies the limit by the Sentinel clients connected in this namespace.",
    ),
    optional("per_client_divisor", Kind::Whole, "Divides that number of clients. Default: 1."),
    optional("warm_up", Kind::Switch(WARM_UP), "Holds a cold bucket below its limit."),
    optional("breaker", Kind::Switch(BREAKER), "Stops calls to a slow or failing backend."),
    optional("adaptive", Kind::Section(ADAPTIVE), "Moves the limit with the backend's health."),
    optional(
        "anomaly",
        Kind::Switch(ANOMALY),
        "Tightens a key whose demand jumps far above its own history.",
    ),
];

pub const OVERRIDE: &[Field] = &[
    optional("when", Kind::Condition, "The requests that get this limit. Default: all."),
    required("limit", Kind::Limit, "Replaces the rule's limit."),
    optional("burst", Kind::Whole, "Replaces the rule's burst. Default: this limit's N."),
    optional("from", Kind::Instant, "When the override starts, such as 2030-11-11T00:00:00+08:00."),
    optional("until", Kind::Instant, "When the override ends, such as 2030-11-12T00:00:00+08:00."),
    optional("during", Kind::Section(DURING), "The times of the week at which it applies."),
];

pub const DURING: &[Field] = &[
    optional(
        "days",
        Kind::OneOrMany(&Kind::Text),
        "The days on which the hours start, such as mon-fri. Default: all.",
    ),
    optional(
        "hours",
        Kind::OneOrMany(&Kind::Text),
        "Such as 09:00-18:00, without the end. They may cross midnight. Default: all.",
    ),
    optional("time_zone", Kind::Text, "An IANA zone. Default: the rule's, or UTC."),
];

pub const USAGE: &[Field] = &[optional(
    "notify_at",
    Kind::OneOrMany(&Kind::Share),
    "Shares of a key's limit at which an event is posted, such as [80%, 100%].",
)];

pub const FAIR: &[Field] = &[
    required(
        "per",
        Kind::OneOrMany(&Kind::Text),
        "The attributes that tell apart those who share the limit.",
    ),
    optional(
        "weights",
        Kind::List(WEIGHT),
        "The first that fits gives a key's weight. Default: 1.",
    ),
];

pub const WEIGHT: &[Field] = &[
    required("when", Kind::Condition, "The requests that have this weight."),
    required("weight", Kind::Whole, "How many shares a key gets."),
];

pub const WARM_UP: &[Field] = &[
    optional("period", Kind::Duration, "How much demand it takes to get warm. Default: 30s."),
    optional("cold_factor", Kind::Factor, "How many times slower a cold bucket is. Default: 3."),
];

pub const BREAKER: &[Field] = &[
    optional("slow_call", Kind::Duration, "A call that takes longer is slow. Default: 100ms."),
    optional(
        "slow_ratio",
        Kind::Share,
        "The share of slow calls that opens the breaker. Default: 50%.",
    ),
    optional(
        "error_ratio",
        Kind::Share,
        "The share of failed calls that opens the breaker. Default: 50%.",
    ),
    optional("error_count", Kind::Whole, "The number of failed calls that opens the breaker."),
    optional("min_calls", Kind::Whole, "Fewer calls in a window never open it. Default: 5."),
    optional("window", Kind::Duration, "How far back it looks. Default: 1s."),
    optional("open_for", Kind::Duration, "How long it stays open before it probes. Default: 10s."),
];

pub const ADAPTIVE: &[Field] = &[
    required("min", Kind::Limit, "The lowest limit, such as 2000/s."),
    required("max", Kind::Limit, "The highest limit, such as 8000/s."),
    optional("target_latency", Kind::Duration, "The latency to stay under. Default: 100ms."),
    optional("target_load", Kind::Share, "The posted load to stay under. Default: 80%."),
];

pub const ANOMALY: &[Field] = &[
    optional(
        "factor",
        Kind::Factor,
        "How many times its usual demand makes a key anomalous. Default: 10.",
    ),
    optional(
        "history",
        Kind::Duration,
        "How far back a key's usual demand reaches. Default: 5min.",
    ),
    optional(
        "mode",
        Kind::Word(Mode::words),
        "In shadow, an anomalous key is only reported. Default: enforce.",
    ),
];
