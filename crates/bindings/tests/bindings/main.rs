//! What every binding relies on.

mod cases;
mod completion;
mod http;
mod lifecycle;

use sluicegate_bindings::{Error, Limiter, Options};

fn options(pairs: &[(&str, &str)]) -> Result<Options, Error> {
    let mut options = Options::default();
    pairs.iter().try_for_each(|(name, value)| options.set(name, value))?;
    Ok(options)
}

fn limiter(rules: &str) -> Limiter {
    options(&[("rules_text", rules)]).and_then(Limiter::open).unwrap()
}
