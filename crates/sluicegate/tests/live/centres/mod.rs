mod apollo;
mod nacos;
mod stand_in;

use sluicegate::live::RuleSource;
use sluicegate::{Builder, Emergency, Limiter, Rules};
use sluicegate_testkit::free_port;

use super::passed;

fn following(address: &str) -> Builder {
    Limiter::builder().rules_from(address.parse().unwrap())
}

#[test]
fn a_set_whose_centre_is_down_does_not_turn_the_other_sets_off() {
    let rules = "rules: [{name: r, match: {user: u}, limit: 3/h}]";
    let down = format!("nacos://127.0.0.1:{}/G/pay", free_port()).parse().unwrap();
    let builder = Limiter::builder().rules(Rules::parse(rules).unwrap());
    let limiter = builder.rule_set_from("pay", down).build().unwrap();
    assert!(!limiter.live().status().ready);
    assert_eq!([passed(&limiter, "u"), passed(&limiter, "v")], [3, 20]);
    assert!(limiter.check(&[("user", "v")]).is_degraded());
    limiter.live().set_emergency(Emergency::FailClosed, None, "a").unwrap();
    assert_eq!(passed(&limiter, "v"), 0);
}

#[test]
fn no_name_or_error_shows_a_secret() {
    let source: RuleSource =
        "nacos://ops:s3/cr@t?@127.0.0.1:1,[::1]/G/rules?namespace=dev".parse().unwrap();
    assert_eq!(
        format!("{source:?}"),
        "RuleSource(nacos://127.0.0.1:1,[::1]/G/rules?namespace=dev)"
    );
    for (address, cause) in [
        ("nacos://ops:s3cret@127.0.0.1/G", "must be nacos://"),
        ("nacos://ops:s3cret/G/rules", "must be nacos://"),
        ("apollo://:s3cret@127.0.0.1/app//ns", "must be apollo://"),
        ("nacos://127.0.0.1/G/rules?password=s3cret", "takes the options"),
        ("nacos://127.0.0.1/G/rules?format=s3cret", "the only `format`"),
        ("nacos://127.0.0.1/G/a,b", "several documents need"),
        ("etcd://s3cret@127.0.0.1/a", "rules come from a file, nacos://"),
    ] {
        let error = address.parse::<RuleSource>().unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("s3cret"), "{error}");
    }
}
