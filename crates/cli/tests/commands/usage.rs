//! Usage for billing, from checks to CSV and the webhook.

use sluicegate_testkit::{RespClient, wait_until};

use crate::{Webhook, ask, launch, resp};

const MONTHLY: &str = "rules:
  - name: monthly
    per: [shop]
    algorithm: fixed-window
    limit: 10/month
    usage: { notify_at: [80%, 100%] }
    overrides: [{ when: { shop: big }, limit: unlimited }]
";

#[test]
fn a_month_is_listed_over_all_pages_and_its_keys_stay_text() {
    const SHOPS: usize = 2500;
    let server = launch().rules(MONTHLY).start();
    let mut client = resp(&server);
    let checks = (0..SHOPS).map(|shop| RespClient::encode(&format!("SG.CHECK 1 shop s{shop}")));
    client.send(&checks.collect::<Vec<_>>().concat());
    assert!((0..SHOPS).all(|_| client.reply().starts_with("[1")));
    for check in ["70 shop big", "7 shop =cmd,x", "7 shop =cmd,x", "2 shop 007"] {
        client.call(&format!("SG.CHECK {check}"));
    }

    let month = jiff::Timestamp::now().strftime("%Y-%m").to_string();
    let csv =
        ask(&server, &format!("usage monthly --csv --period {month}")).out.replace(&month, "M");
    let first =
        "shop,period,used,limit\n'007,M,2,10\n\"'=cmd,x\",M,7,10\nbig,M,70,unlimited\ns0,M,1,10\n";
    assert!(csv.starts_with(first), "{csv:.200}");
    assert_eq!(csv.lines().count(), SHOPS + 4);
    ask(&server, "usage monthly").says(0, &format!("big     {month}  70    unlimited"));
    ask(&server, "usage monthly --period November").fails("period");
    ask(&server, "usage yearly").fails("no rule has that name");
}

#[test]
fn each_key_is_posted_once_for_each_threshold() {
    let webhook = Webhook::start();
    let server = launch()
        .rules(MONTHLY)
        .args(["--alert-webhook", &webhook.url, "--alert", "all=off"])
        .start();
    let mut client = resp(&server);
    for shop in 0..30 {
        (0..9).for_each(|_| drop(client.call(&format!("SG.CHECK 1 shop s{shop}"))));
    }
    (0..3).for_each(|_| drop(client.call("SG.CHECK 1 shop s0")));
    let count = |text| webhook.received().matches(text).count();
    wait_until("the notices", || count("reached 100%") > 0 && count("reached 80%") >= 30);
    assert_eq!([count(r#""threshold":0.8"#), count(r#""threshold":1.0"#)], [30, 1]);
    assert_eq!(count(r#""attributes":{"shop":"s29"}"#), 1);
}
