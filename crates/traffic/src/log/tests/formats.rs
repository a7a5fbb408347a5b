//! Servers' and gateways' formats, `--log-format`, `--field` and `--encoding`.

use super::*;

const ATTRIBUTES: [&str; 5] = ["ip", "method", "path", "status", "host"];

/// The formats found, and each request as `second ip method path status host latency-in-µs`.
fn outcomes(log: &str, options: &ReadOptions) -> Result<(String, Vec<String>), String> {
    let names = ATTRIBUTES.map(String::from);
    let wanted = Wanted { attributes: &names, costs_matter: true, outcomes: true };
    let run = || {
        let mut log = Requests::open(&[Input::bytes("log", log)], options, wanted)?;
        let (mut batch, mut requests) = (Batch::default(), Vec::new());
        while log.next(&mut batch)? {
            for request in batch.requests() {
                let mut words = vec![(request.event.time.0 / 1_000_000 - DAY).to_string()];
                words.extend(request.values(&names).map(|(name, value)| {
                    let canonical = |it| sluicegate_core::rules::canonical(name.as_bytes(), it);
                    value.map_or("∅".into(), |it| canonical(it).escape_ascii().to_string())
                }));
                words.push(request.event.latency.map_or("∅".into(), |it| it.0.to_string()));
                requests.push(words.join(" "));
            }
        }
        Ok((log.finish()?.formats.join(" "), requests))
    };
    run().map_err(|error: Error| error.to_string())
}

fn given(format: &str) -> ReadOptions {
    ReadOptions { format: format.parse().unwrap(), ..ReadOptions::default() }
}

fn mapping(fields: &[(&str, &str)]) -> ReadOptions {
    let fields = fields.iter().map(|&(name, field)| (name.into(), field.into())).collect();
    ReadOptions { fields, ..ReadOptions::default() }
}

const START: &str = "192.0.2.1 - - [29/Jan/2025:00:00:01 +0000]";

fn combined(end: &str) -> String {
    format!(r#"{START} "POST /pay?n=1 HTTP/1.1" 503 5 "-" "demo/1 (a; b)"{end}"#)
}

#[test]
fn each_default_format_is_recognised_and_gives_the_same_request() {
    let balancer = r#"2025-01-29T00:00:01.100000Z app/shop/0a 192.0.2.1:50000 203.0.113.9:80 0.001 0.002 0.000 503 503 34 5 "POST https://shop.example:443/pay?n=1 HTTP/1.1" "demo/1" - -"#;
    let haproxy = r#"192.0.2.1:50000 [29/Jan/2025:00:00:01.100] web~ pay/p1 0/0/1/1/2 503 5 - - ---- 1/1/0/0/0 0/0"#;
    let plugin = r#""client_ip":"192.0.2.1","response":{"status":503},"request":{"method":"POST","uri":"/pay?n=1","headers":{"host":"shop.example"}}"#;
    let cases = [
        ("common", format!(r#"{START} "POST /pay HTTP/1.1" 503 -"#), "∅ ∅"),
        ("combined", combined(""), "∅ ∅"),
        ("combined", format!("Jan 29 00:00:01 web1 nginx: {}", combined("")), "∅ ∅"),
        ("combined", format!("2025-01-29T00:00:01.5Z stdout F {}", combined("")), "∅ ∅"),
        ("combined", combined(" 1738108801.100 rt=0.002"), "∅ 2000"),
        ("combined", combined(" 1738108801.100 0.002 0.001"), "∅ 2000"),
        ("combined", combined(" 450 rt=0.002"), "∅ 2000"),
        ("vhost_combined", format!("shop.example:443 {}", combined("")), "shop.example ∅"),
        ("main", combined(r#" "198.51.100.7, 203.0.113.2""#), "∅ ∅"),
        ("kong", combined(r#" kong_request_id: "0a1b""#), "∅ ∅"),
        ("traefik", combined(r#" 17 "pay@docker" "http://10.0.0.2:80" 2ms"#), "∅ 2000"),
        (
            "ingress-nginx",
            combined(" 450 0.002 [shop-80] [] 10.0.0.2:80, 10.0.0.3:80 0, 5 0.001, 0.001 502, 503 0a"),
            "∅ 2000",
        ),
        (
            "apisix",
            format!(r#"{START} shop.example "POST /pay HTTP/1.1" 503 5 0.002 "-" "demo/1" - - - "http://shop.example" "0a1b""#),
            "shop.example 2000",
        ),
        (
            "envoy",
            r#"[2025-01-29T00:00:01.100Z] "POST /pay HTTP/2" 503 UF 0 5 2 - "198.51.100.7,192.0.2.1" "a "b" c\" "id" "shop.example" "10.0.0.2:80""#.into(),
            "shop.example 2000",
        ),
        (
            "istio",
            r#"[2025-01-29T00:00:01.100Z] "POST /pay HTTP/1.1" 503 - via_upstream - "-" 0 5 2 1 "-" "demo/1" "id" "shop.example" "10.0.0.2:80" inbound|80|| 10.0.0.1:4000 10.0.0.2:80 192.0.2.1:50000 - default"#.into(),
            "shop.example 2000",
        ),
        ("haproxy", format!(r#"Jan  9 00:00:01 lb1 haproxy[70]: {haproxy} "POST /pay HTTP/1.1""#), "∅ 2000"),
        (
            "haproxy",
            format!(r#"::ffff:{haproxy} {{a b|c}} {{}} "POST https://shop.example/pay HTTP/2.0""#),
            "shop.example 2000",
        ),
        (
            "haproxy",
            format!(r#"<134>Jan 29 00:00:01 lb1 haproxy[70]: {START} "POST /pay HTTP/1.1" 503 5 "" "" 50000 100 "web" "pay" "p1" 0 0 1 1 2 ---- 1 1 0 0 0 0 0 "" "" "#),
            "∅ 2000",
        ),
        ("alb", format!(r#"h2 {balancer} arn "Root=1-2" "shop.example" 0"#), "shop.example 2000"),
        ("elb", balancer.into(), "shop.example 2000"),
        (
            "w3c",
            "#Software: IIS\n#Fields: date time cs-method cs-uri-stem c-ip sc-status time-taken\n#Date: 2025-01-29\n2025-01-29 00:00:01 POST /pay 192.0.2.1 503 2".into(),
            "∅ 2000",
        ),
        (
            "w3c",
            "#Fields: date time c-ip cs-method cs(Host) cs-uri-stem sc-status x-host-header time-taken\n2025-01-29\t00:00:01\t192.0.2.1\tPOST\tcdn.example\t/pay\t503\tshop.example\t0.002".into(),
            "shop.example 2000",
        ),
        (
            "w3c",
            "#Fields: date time c-ip cs(User-Agent) cs-method cs-uri sc-status time-taken cs(Host)\n#Version: 2.0\n#Software: Apache Tomcat/11.0.29\n2025-01-29 00:00:01 192.0.2.1 \"a \"\"b\"\" c\\\" POST /pay?n=1 503 2 \"shop.example\"".into(),
            "shop.example 2000000",
        ),
        (
            "w3c",
            "#Fields: date time c-ip cs-method cs-uri sc-status time-taken-us\n2025-01-29 00:00:01 192.0.2.1 POST /pay 503 2000".into(),
            "∅ 2000",
        ),
        (
            "cloudfront",
            r#"{"date":"2025-01-29","time":"00:00:01","x-edge-location":"SIN2","c-ip":"192.0.2.1","cs-method":"POST","cs(Host)":"cdn.example","cs-uri-stem":"/pay","sc-status":"503","x-host-header":"shop.example","time-taken":"0.002"}"#.into(),
            "shop.example 2000",
        ),
        (
            "tomcat",
            r#"{"host":"192.0.2.1","logicalUserName":"-","time":"[29/Jan/2025:00:00:01 +0000]","request":"POST /pay HTTP/1.1","statusCode":"503","elapsedTime":"2000"}"#.into(),
            "∅ 2000",
        ),
        (
            "caddy",
            r#"{"ts":1738108801.1,"request":{"remote_ip":"10.0.0.1","client_ip":"192.0.2.1","method":"POST","host":"shop.example","uri":"/pay?n=1"},"duration":0.002,"status":503}"#.into(),
            "shop.example 2000",
        ),
        ("kong", format!(r#"{{"started_at":1738108801100,"latencies":{{"request":2}},{plugin}}}"#), "shop.example 2000"),
        ("apisix", format!(r#"{{"start_time":1738108801100,"latency":2.0,{plugin}}}"#), "shop.example 2000"),
        (
            "traefik",
            r#"{"ClientHost":"192.0.2.1","DownstreamStatus":503,"Duration":2000000,"RequestHost":"shop.example","RequestMethod":"POST","RequestPath":"/pay","StartUTC":"2025-01-29T00:00:01.999Z","time":"2025-01-29T00:00:02Z"}"#.into(),
            "shop.example 2000",
        ),
        (
            "envoy",
            r#"{"start_time":"2025-01-29T00:00:01.100Z","method":"POST","path":"/pay","response_code":503,"response_flags":"-","duration":2,"authority":"shop.example","x_forwarded_for":null,"downstream_remote_address":"192.0.2.1:50000"}"#.into(),
            "shop.example 2000",
        ),
        (
            "nginx",
            r#"{"time_local":"29/Jan/2025:00:00:01 +0000","remote_addr":"192.0.2.1","request":"POST /pay HTTP/1.1","status":"503","request_time":"0.002"}"#.into(),
            "∅ 2000",
        ),
    ];
    for (format, log, end) in cases {
        let request = format!("1 192.0.2.1 POST /pay 503 {end}");
        // The second copy is read as later lines are, by the format that the first chose.
        let (log, expected) = (format!("{log}\n{log}\n"), Ok((format.into(), vec![request; 2])));
        assert_eq!(outcomes(&log, &ReadOptions::default()), expected, "{log}");
        assert_eq!(outcomes(&log, &given(format)), expected, "{log}");
    }
}

#[test]
fn tomcats_json_has_no_user_where_it_writes_a_dash() {
    let log = r#"{"host":"192.0.2.1","logicalUserName":"-","user":"-","time":"[29/Jan/2025:00:00:01 +0000]","request":"GET /pay HTTP/1.1","statusCode":"200","size":"5"}"#;
    assert_eq!(read(log, &["ip", "user"]).requests, ["1 #1 x1 192.0.2.1 ∅"]);
}

#[test]
fn a_backslash_in_a_w3c_log_is_text() {
    let log = "#Fields: date time cs-username\n2025-01-29 00:00:01 SHOP\\tom";
    assert_eq!(read(log, &["user"]).requests, [r"1 #2 x1 SHOP\tom"]);
}

#[test]
fn kongs_json_gives_the_attributes_of_the_plugin() {
    let log = r#"{"started_at":1738108801000,"latencies":{"request":2},"consumer":{"username":"ann","id":"c1"},"route":{"id":"r1","name":"pay"},"service":{"id":"s1"}}"#;
    assert_eq!(read(log, &["consumer", "route", "service"]).requests, ["1 #1 x1 ann pay s1"]);
}

#[test]
fn apaches_and_tomcats_directives_are_read_as_those_servers_write_them() {
    for (format, line) in [
        ("%a %{sec}t.%{msec_frac}t", "192.0.2.1 1738108801.250"),
        ("%a %{%d/%b/%Y %T}t.%{msec_frac}t %{%z}t", "192.0.2.1 29/Jan/2025 08:00:01.250 +0800"),
        (r"%{%F}t\t%{%T}t.%{usec_frac}t\t%a", "2025-01-29\t00:00:01.250000\t192.0.2.1"),
        ("%{begin:msec}t %{end:msec}t %h", "1738108801250 1738108809000 192.0.2.1"),
        (
            "%{%F %T}t.%{msec_frac}t %{end:%F %T}t %h",
            "2025-01-29 00:00:01.250 2025-01-29 00:00:09 192.0.2.1",
        ),
        ("%{msec}t %{Sum}^ti %{Sum}^to %^FB %h", "1738108801250 - - 40 192.0.2.1"),
        ("%{peer}a %{remote}a:%{remote}p %{msec}t", "10.0.0.1 192.0.2.1:50000 1738108801250"),
        ("%{yyyy-MM-dd HH:mm:ss.SSS}t %a", "2025-01-29 00:00:01.250 192.0.2.1"),
    ] {
        let read = read_with(line, &["ip"], &given(format)).map(|read| read.requests);
        assert_eq!(read, Ok(vec!["1.25 #1 x1 192.0.2.1".into()]), "{format}");
    }
    for (format, line) in [
        ("%{%c}t %a", "Sat Feb  1 00:00:00 2025 192.0.2.1"),
        ("%{%b %e %Y %r}t %a", "Feb  1 2025 12:00:00 AM 192.0.2.1"),
    ] {
        let read = read_with(line, &["ip"], &given(format)).map(|read| read.requests);
        assert_eq!(read, Ok(vec!["259200 #1 x1 192.0.2.1".into()]), "{format}");
    }
}

#[test]
fn a_template_is_read_in_either_notation_however_it_was_copied() {
    let line = r#"shop.example|192.0.2.1 29/Jan/2025:00:00:01 +0000 "POST /pay HTTP/1.1" 503 2000"#;
    for format in [
        r#"$host|$remote_addr $time_local "$request" ${status} $latency_us"#,
        "log_format short escape=default '$host|$remote_addr $time_local '\n  '\"$request\" $status $latency_us';",
        r#"%v|%a %{%d/%b/%Y:%T}t %{%z}t "%r" %>s %D"#,
        r#"LogFormat "%V|%h %{%d/%b/%Y:%T %z}t \"%m %U%q %H\" %s %{us}T" short"#,
    ] {
        let (_, requests) = outcomes(line, &given(format)).unwrap();
        assert_eq!(requests, ["1 192.0.2.1 POST /pay 503 shop.example 2000"], "{format}");
    }
    let json = given(r#"{"at":$msec,"shop":"$http_x_shop","url":"$host$request_uri"}"#);
    let line = r#"{"at":1738108801.5,"shop":"a \"b\"","url":"h/pay"}"#;
    assert_eq!(
        read_with(line, &["shop", "http_x_shop", "host", "path"], &json).unwrap().requests,
        [r#"1.5 #1 x1 a "b" a "b" h /pay"#]
    );
}

#[test]
fn a_format_that_cannot_be_used_or_does_not_fit_is_named() {
    for (format, expected) in [
        ("ngnix", "one of alb, apache,"),
        ("$remote_addr $request", "no time"),
        ("$msec $status$request_time", "nothing separates `status` from `request_time`"),
        ("%t %{Referer", "never closed"),
    ] {
        assert!(format.parse::<LogFormat>().unwrap_err().contains(expected), "{format}");
    }
    for format in ["haproxy", "csv", "$msec $status"] {
        let refusal = outcomes(&combined(""), &given(format)).unwrap_err();
        assert!(refusal.contains("does not fit --log-format"), "{refusal}");
    }
    let refusal = outcomes(&combined(" 450 0.002"), &ReadOptions::default()).unwrap_err();
    assert!(refusal.starts_with("log:1: more than one number") && refusal.contains("--log-format"));
}

#[test]
fn a_latency_that_may_be_thousands_is_not_guessed_at() {
    let latency = |log: &str| {
        let (_, requests) = outcomes(log, &ReadOptions::default())?;
        Ok::<_, String>(requests[0].rsplit(' ').next().unwrap().to_owned())
    };
    assert_eq!(latency("time;request_time\n1738108801;1.500"), Ok("1500000".into()));
    assert_eq!(latency("time\tlatency_ms\n1738108801\t1.500"), Ok("1500".into()));
    let refusal = latency("time;latency_ms\n1738108801;1.500").unwrap_err();
    assert!(refusal.contains("`1.500` may be thousands"), "{refusal}");
}

#[test]
fn joined_logs_are_each_read_by_their_own_format() {
    let ingress = combined(" 450 0.002 [shop-80] [] 10.0.0.2:80 5 0.001 503 0a");
    let log = [&ingress[..70], &combined(""), &ingress, "I0129 00:00:01 reloading"].join("\n");
    let (formats, requests) = outcomes(&log, &ReadOptions::default()).unwrap();
    assert_eq!((&*formats, requests.len()), ("combined ingress-nginx", 3));
    assert!(requests[2].ends_with(" 2000"));
}

#[test]
fn a_gateways_other_messages_are_not_requests() {
    let log = r#"{"ts":1738108800,"msg":"serving"}
{"ts":1738108801,"logger":"http.log.error.log0","request":{"uri":"/"},"duration":0,"status":502}
{"ts":1738108801,"logger":"http.log.access.log0","request":{"uri":"/","headers":{"User-Agent":["demo/1"]}},"user_id":"","duration":0}"#;
    let read = read(log, &["agent", "user"]);
    assert_eq!(
        (skipped_lines(&read), read.requests),
        (vec![1, 2], vec!["1 #3 x1 demo/1 ∅".into()])
    );
}

#[test]
fn a_quoted_value_keeps_its_spaces() {
    let log = combined(r#" client="Shop North" forwarded_for="198.51.100.7, 203.0.113.2" n=1"#);
    assert_eq!(
        read(log, &["client", "forwarded_for", "n"]).requests,
        ["1 #1 x1 Shop North 198.51.100.7, 203.0.113.2 1"]
    );
}

#[test]
fn any_field_can_be_mapped_to_an_attribute() {
    let requests = |log: &str, fields: &[(&str, &str)]| {
        read_with(log, &["ip", "shop"], &mapping(fields)).unwrap().requests
    };
    let json = r#"{"at":1738108801,"ip":"own","a":{"b":"192.0.2.1"},"n":3,"id":"s1"}"#;
    let fields = [("ip", "a.b"), ("time", "at"), ("cost", "n"), ("shop", "absent"), ("shop", "id")];
    assert_eq!(requests(json, &fields), ["1 #1 x3 192.0.2.1 s1"]);
    assert_eq!(
        requests("time,商户,shop\n1738108801,s1,own", &[("shop", "商户")]),
        ["1 #2 x1 ∅ s1"]
    );
    let main = combined(r#" "198.51.100.7, 203.0.113.2" sid=s1"#);
    for field in ["http_x_forwarded_for", "forwarded_for"] {
        assert_eq!(requests(&main, &[("ip", field), ("shop", "sid")]), ["1 #1 x1 203.0.113.2 s1"]);
    }
    assert_eq!(requests(&combined(""), &[("shop", "path")]), ["1 #1 x1 192.0.2.1 /pay?n=1"]);
}

#[test]
fn a_table_in_another_encoding_is_refused_until_that_is_named() {
    let text = "time,shop\n1738108801,华东商行\n";
    let gbk = encoding_rs::GBK.encode(text).0;
    assert!(refusal(&gbk, &["shop"]).starts_with("log:2: the text is not UTF-8; pass --encoding"));
    assert!(refusal(encoding_rs::GBK.encode("时间,商户\n").0, &[]).contains("--encoding"));
    let options = ReadOptions { encoding: "GBK".parse().ok(), ..ReadOptions::default() };
    for log in [&gbk[..], format!("\u{feff}{text}").as_bytes()] {
        assert_eq!(read_with(log, &["shop"], &options).unwrap().requests, ["1 #2 x1 华东商行"]);
    }
}
