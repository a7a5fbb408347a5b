//! Tickets: any text, the unsealed ones of version 1, and sealed ones with an edited body.
#![no_main]

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sluicegate::Outcome;
use sluicegate_fuzz::{REQUEST, edited, limiter};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let limiter = limiter();
    let ends = |text: &[u8]| limiter.done(text, Outcome::Error, None).wait().is_ok();
    assert!(!ends(bytes) && !ends(BASE64_URL_SAFE_NO_PAD.encode(bytes).as_bytes()), "it is forged");

    let ticket = || limiter.check(&REQUEST).take_ticket().expect("the request is admitted");
    let text = ticket().detach().wait().into_bytes();
    let altered = edited(text.clone(), bytes);
    assert!(altered == text || !ends(&altered), "an altered ticket is refused");
    assert!(ends(&text) && !ends(&text), "a ticket ends once");

    ends(sluicegate::fuzz::detach_edited(ticket(), |body| edited(body, bytes)).as_bytes());
});
