//! `bindings/cases.json`, which every language's package runs too.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};
use sluicegate_bindings::{Error, Limiter, ManualClock, Outcome, Request, Ticket, Timestamp, wait};

#[test]
fn every_case_is_decided_as_written() {
    let file: Value =
        serde_json::from_str(include_str!("../../../../bindings/cases.json")).unwrap();
    let cases = file["cases"].as_array().unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let clock = ManualClock::at(Timestamp(file["start_ms"].as_u64().unwrap() * 1000));
        let rules = case["rules"].to_string();
        let mut options = crate::options(&[("rules_text", &rules)]).unwrap();
        options.set_clock(clock.clone());
        let (limiter, mut tickets) = (Limiter::open(options).unwrap(), HashMap::new());
        for step in case["steps"].as_array().unwrap() {
            clock.advance(Duration::from_millis(step["advance_ms"].as_u64().unwrap_or(0)));
            let got = run(&limiter, step, &mut tickets)
                .unwrap_or_else(|error| json!({ "error": error.kind().as_str() }));
            assert_eq!(got["error"], step["expect"]["error"], "{}: {step}", case["name"]);
            for (field, expected) in step["expect"].as_object().into_iter().flatten() {
                assert_eq!(&got[field], expected, "{}: {field} of {step}", case["name"]);
            }
        }
    }
}

fn run(
    limiter: &Limiter,
    step: &Value,
    tickets: &mut HashMap<String, Ticket>,
) -> Result<Value, Error> {
    if let Some(name) = step["done"].as_str() {
        let outcome: Outcome = serde_json::from_value(step["outcome"].clone()).unwrap();
        return tickets.remove(name).unwrap().done(outcome, None).map(|()| Value::Null);
    }
    if let Some(id) = step["settle"].as_str() {
        return wait(limiter.settle(id.as_bytes(), step["cost"].as_u64().unwrap()))
            .map(|()| Value::Null);
    }
    let attributes = step["check"].as_object().unwrap().iter();
    let attributes: Vec<_> = attributes
        .map(|(name, value)| (name.as_bytes(), value.as_str().unwrap().as_bytes()))
        .collect();
    let mut request = Request::new(&attributes);
    request.cost = step["cost"].as_u64().unwrap_or(1);
    request.id = step["id"].as_str().map(str::as_bytes);
    let answer = wait(limiter.check(&request))?;
    assert_eq!(answer.ticket.is_some(), step["ticket"].is_string(), "{step}");
    tickets.extend(step["ticket"].as_str().map(str::to_owned).zip(answer.ticket));
    Ok(serde_json::to_value(&answer.decision).unwrap())
}
