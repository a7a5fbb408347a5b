mod formats;

use std::io::Write;

use super::*;

/// 2025-01-29T00:00:00Z
const DAY: u64 = 1_738_108_800;

struct Read {
    /// Each request as `seconds-into-DAY line cost values…`.
    requests: Vec<String>,
    reading: Reading,
}

fn read_all(logs: &[Input], attributes: &[&str], options: &ReadOptions) -> Result<Read, String> {
    let attributes: Vec<String> = attributes.iter().map(|&name| name.into()).collect();
    let run = || {
        let mut log = Requests::open(
            logs,
            options,
            Wanted { attributes: &attributes, costs_matter: true, outcomes: false },
        )?;
        let (mut batch, mut requests) = (Batch::default(), Vec::new());
        while log.next(&mut batch)? {
            requests.extend(batch.requests().map(|request| {
                let seconds = (request.event.time.0 as i64 - DAY as i64 * 1_000_000) as f64 / 1e6;
                let values = request.values(&attributes);
                let values: String = values
                    .map(|(_, value)| {
                        format!(" {}", String::from_utf8_lossy(value.unwrap_or("∅".as_bytes())))
                    })
                    .collect();
                format!("{seconds} #{} x{}{values}", request.line, request.event.cost)
            }));
        }
        Ok(Read { requests, reading: log.finish()? })
    };
    run().map_err(|error: Error| error.to_string())
}

fn read_with(
    text: impl AsRef<[u8]>,
    attributes: &[&str],
    options: &ReadOptions,
) -> Result<Read, String> {
    read_all(&[Input::bytes("log", text)], attributes, options)
}

fn read(text: impl AsRef<[u8]>, attributes: &[&str]) -> Read {
    read_with(text, attributes, &ReadOptions::default()).unwrap()
}

fn refusal(text: impl AsRef<[u8]>, attributes: &[&str]) -> String {
    read_with(text, attributes, &ReadOptions::default()).err().expect("the log is refused")
}

fn skipped_lines(read: &Read) -> Vec<u64> {
    let mut lines: Vec<_> =
        read.reading.skips.iter().flat_map(|skip| &skip.first).map(|place| place.line).collect();
    lines.sort_unstable();
    lines
}

/// A CSV log of one request at each of these seconds.
fn log_at(seconds: impl IntoIterator<Item = u64>) -> String {
    seconds
        .into_iter()
        .fold("time\n".into(), |log, second| log + &(DAY + second).to_string() + "\n")
}

#[test]
fn an_access_line_counts_as_long_as_it_has_its_client_and_time() {
    let log = r#"not a log line
192.0.2.1 - ann lee [29/Jan/2025:00:00:01 +0000] "GET /a?b=c HTTP/1.1" 200 5 "-" "curl \"8\""
::1 - - [29/Jan/2025:08:00:02 +0800] "POST /caf\xC3\xA9 HTTP/2.0" 503 - "http://r/" "cut sho
192.0.2.3 - - [29/Jan/2025:00:00:03 +0000] "\x16\x03\x01" 400 0 "-" "-"
192.0.2.4 - - [29/Jan/2025:00:00:04 +0000] "GET /common HTTP/1.0" 304 0

192.0.2.5 - - [29/Jan/2025:00:00:05 +0000]
shop.example:443 192.0.2.6 - - [29/Jan/2025:00:00:06 +0000] "GET / HTTP/1.1" 200 1
198.51.100.9, 192.0.2.7 - - [2025-01-29T00:00:07.5+00:00] "GET / HTTP/1.1" 200 1
192.0.2.8 - - [29/Jan/2025:00:00:0
- - - [29/Jan/2025:00:00:09 +0000] "GET / HTTP/1.1" 200 1
192.0.2.9 - - [30/Feb/2025:00:00:09 +0000] "GET / HTTP/1.1" 200 1
"#;
    let read = read(log, &["ip", "user", "method", "path", "status", "agent", "host"]);
    let expected = [
        r#"1 #2 x1 192.0.2.1 ann lee GET /a?b=c 200 curl "8" ∅"#,
        "2 #3 x1 ::1 ∅ POST /café 503 cut sho ∅",
        "3 #4 x1 192.0.2.3 ∅ ∅ ∅ 400 ∅ ∅",
        "4 #5 x1 192.0.2.4 ∅ GET /common 304 ∅ ∅",
        "5 #7 x1 192.0.2.5 ∅ ∅ ∅ ∅ ∅ ∅",
        "6 #8 x1 192.0.2.6 ∅ GET / 200 ∅ shop.example:443",
        "7.5 #9 x1 192.0.2.7 ∅ GET / 200 ∅ ∅",
    ];
    assert_eq!(read.requests, expected);
    assert_eq!(skipped_lines(&read), [1, 10, 11, 12]);
    assert!(read.reading.to_string().contains("skipped 1 line (log:11): no client address\n"));
}

#[test]
fn named_extras_of_an_access_line_are_attributes() {
    let log = r#"192.0.2.1 - - [29/Jan/2025:00:00:01 +0000] "GET / HTTP/1.1" 200 512 "-" "-" merchant="m1" ip=::1 bytes=9"#;
    let options = ReadOptions { cost_field: Some("bytes".into()), ..ReadOptions::default() };
    assert_eq!(
        read_with(log, &["merchant", "ip"], &options).unwrap().requests,
        ["1 #1 x512 m1 192.0.2.1"]
    );
}

#[test]
fn json_values_are_read_as_text() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let log = format!(
        r#"{{"@timestamp": "2025-01-29T00:00:01Z", "user": "\u00e9", "cost": 3, "request": {{"host": "h"}}}}
{{"TS": 1738108802.25, "User": "folded", "user": 1.50, "deep": {deep}}}
{{"time": "1738108803000", "user": null, "cost": "2.0"}}
{{"time": 1738108804, "user": "cut
{{"user": "no time"}}
{{"time": 1738108806, "cost": 1.5}}
[1]"#
    );
    let read = read(log, &["user", "request.host", "cost"]);
    assert_eq!(read.requests, ["1 #1 x3 é h ∅", "2.25 #2 x1 1.50 ∅ ∅", "3 #3 x2 ∅ ∅ ∅"]);
    assert_eq!(skipped_lines(&read), [4, 5, 6, 7]);
}

#[test]
fn a_table_gives_the_same_requests_however_it_was_saved() {
    let clean = "time,user_id,cost\n2025-01-29 00:00:01,ann,2\n2025-01-29 00:00:02,,1\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved = [
        clean.into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        clean.replace('\n', "\r").trim_end().into(),
        format!("sep=;\n{}", clean.replace(',', ";")).into(),
        clean.replace(',', "\t").into(),
        clean.replace(',', ", ").replace("ann", "\"ann\"").into(),
        clean.replace('\n', ",\n\n,,,\n").into(),
        format!("Orders, January\nTime,all day\n\n{clean}").into(),
        clean.replace("time,user_id,cost", "\"TimeStamp\", User ID ,COST").into(),
        clean.replace(",2\n", ",2.0\n\u{feff}time,user_id,cost\n").into(),
        "Date;Time;cost;userId\n29.01.2025;00:00:01;2;ann\n29.01.2025;0:00:02;;\n".into(),
        utf16,
    ];
    for text in saved {
        let read = read(&text, &["user_id"]);
        let without_line = |request: &String| {
            request.split(' ').filter(|word| !word.starts_with('#')).collect::<String>()
        };
        let requests: Vec<_> = read.requests.iter().map(without_line).collect();
        assert_eq!(
            (requests, read.reading),
            (vec!["1x2ann".into(), "2x1∅".into()], Reading::default()),
            "{}",
            text.escape_ascii()
        );
    }
}

#[test]
fn a_row_that_does_not_line_up_is_skipped_and_a_quoted_line_break_is_kept() {
    let log = "time,user\r\n1738108801,\"a\r\nb\"\r\n1738108802,c,d\r\n1738108803\r\nTotal,3\r\n1738108804,e\r\n1738108805,\"f\r\n1738108806,g";
    let read = read(log, &["user"]);
    assert_eq!(read.requests, ["1 #2 x1 a\nb", "4 #7 x1 e"]);
    assert_eq!(skipped_lines(&read), [4, 5, 6, 8, 9]);
}

#[test]
fn a_comma_in_a_cost_separates_thousands_where_commas_separate_cells() {
    let read = read("time,cost\n1738108801,\"1,500\"\n1738108802,2.000\n1738108803,1.500\n", &[]);
    assert_eq!(
        (skipped_lines(&read), read.requests),
        (vec![4], vec!["1 #2 x1500".into(), "2 #3 x2".into()])
    );
}

#[test]
fn a_joined_file_may_order_its_columns_anew_but_a_bad_row_is_no_header() {
    let read =
        read("time,user\n1738108801,a\nsoon,ts\n1738108802,b\nuser;ts\nc;1738108803\n", &["user"]);
    assert_eq!(read.requests, ["1 #2 x1 a", "2 #4 x1 b", "3 #6 x1 c"]);
    assert_eq!(skipped_lines(&read), [3]);
}

#[test]
fn every_usual_spelling_of_a_time_gives_the_same_instant() {
    for time in [
        "2025-01-29T13:05:09Z",
        "2025-01-29t13:05:09.0000009z",
        "2025-01-29 13:05:09,000",
        "2025-01-29T18:35:09+05:30",
        "2025-01-29 05:05:09 -0800 PST",
        "2025-01-29T21:05:09+08[Asia/Shanghai]",
        "2025/01/29 13:05:09 UTC",
        "2025年1月29日 13:05:09",
        "29/01/2025 13:05:09",
        "1/29/2025 1:05:09 PM",
        "29.01.2025 13:05:09",
        "29-Jan-25 13:05:09",
        "29/JAN/2025:13:05:09 +0000",
        "Wed, 29 Jan 2025 13:05:09 GMT",
        "Wed Jan 29 13:05:09 2025",
        "Jan 29, 2025 @ 13:05:09.000",
        "20250129T130509Z",
        "1738155909",
        "1738155909000",
        "1738155909000000",
        "1738155909000000000",
        "1.738155909E+09",
    ] {
        assert_eq!(read(format!("time;a\n{time};1\n"), &[]).requests, ["47109 #2 x1"], "{time}");
    }
    assert_eq!(
        read("time\n1/29/2025 12:00:01 AM\n1/29/2025 12:00:01 PM\n", &[]).requests,
        ["1 #2 x1", "43201 #3 x1"]
    );
}

#[test]
fn what_could_be_read_two_ways_is_refused_with_the_option_that_settles_it() {
    for (log, expected) in [
        (
            "time\n01/02/2025 10:00\n",
            "log:2: the date in `01/02/2025 10:00` may start with the day or the month",
        ),
        (
            "{\"time\": 3000}\n",
            "log:1: the time `3000` is a number whose unit is unclear; pass --time-unit",
        ),
        ("time,ts\n1738108801,1738208801\n", "log:2: `time` and `ts` give different times"),
        ("time,user,user\n1738108801,a,b\n", "log:1: two columns are named `user`"),
        ("time\n2025-01-29 10:00:00 CST\n", "in UTC or with an offset (`2025-01-29 10:00:00 CST`)"),
        ("time\n2025-01-29\n", "not a date with a time of day"),
        ("time;cost\n1738108801;1.000\n", "log:2: `1.000` may be thousands or have a fraction"),
        ("when,user\n1738108801,a\n", "a header that names a time column"),
        ("time\n46085.3333333333\n", "log:2: the time looks like a spreadsheet date"),
        ("192.0.2.1 - - [29/Jan/2025:00:00:01 +0000] 200 \"GET / HTTP/1.1\"\n", "--log-format"),
        ("PK\x03\x04", "save it as CSV"),
    ] {
        let refusal = refusal(log, &["user"]);
        assert!(refusal.contains(expected), "{refusal}");
    }
    let with =
        |options: ReadOptions, log: &str| read_with(log, &[], &options).map(|read| read.requests);
    let day_first = ReadOptions { date_order: Some(DateOrder::DayFirst), ..ReadOptions::default() };
    assert_eq!(with(day_first, "time\n01/02/2025 00:00\n").unwrap(), ["259200 #2 x1"]);
    assert_eq!(read("time\n29/01/2025 00:00\n01/02/2025 00:00\n", &[]).requests[1], "259200 #3 x1");
    let millis = ReadOptions {
        time_field: Some("when".into()),
        time_unit: Some(TimeUnit::Millis),
        ..Default::default()
    };
    assert_eq!(with(millis, "when\n1500\n").unwrap(), ["-1738108798.5 #2 x1"]);
    let priced = ReadOptions { cost_field: Some("tokens".into()), ..ReadOptions::default() };
    assert!(
        with(priced, "time,cost\n").unwrap_err().contains("no column `tokens` for --cost-field")
    );
}

#[test]
fn logs_merge_in_time_order_and_ties_keep_the_order_given() {
    let logs = [
        Input::bytes("a", "time,log\n1738108802,a\n1738108801,a\n1738108801,a\n"),
        Input::bytes("b", r#"{"ts":1738108801,"log":"b"}"#),
    ];
    let read = read_all(&logs, &["log"], &ReadOptions::default()).unwrap();
    assert_eq!(read.requests, ["1 #3 x1 a", "1 #4 x1 a", "1 #1 x1 b", "2 #2 x1 a"]);
}

#[test]
fn rotated_logs_merge_in_whatever_order_they_are_named() {
    let logs =
        [Input::bytes("new", log_at(20_000..40_000)), Input::bytes("old", log_at(0..20_000))];
    let read = read_all(&logs, &[], &ReadOptions::default()).unwrap();
    assert_eq!(
        (read.requests.len(), &*read.requests[20_000], read.reading.skipped),
        (40_000, "20000 #2 x1", 0)
    );
}

#[test]
fn a_line_within_the_window_is_put_in_its_place_and_a_later_one_is_named() {
    let busy = (0..60_000).map(|index| index / 100);
    let read = read(log_at(busy.chain([299, 10])), &[]);
    assert_eq!(read.requests[30_000], "299 #60002 x1");
    assert!(
        read.reading
            .to_string()
            .starts_with("skipped 1 line (log:60003): later than the reorder window")
    );
}

#[test]
fn a_log_written_newest_first_is_sorted_or_refused() {
    assert_eq!(read(log_at((0..5000).rev()), &[]).requests[0], "0 #5001 x1");
    let long = log_at((0..60_000).rev());
    let options = ReadOptions {
        reorder_window: std::time::Duration::from_secs(86_400),
        ..ReadOptions::default()
    };
    assert_eq!(read_with(&long, &[], &options).unwrap().requests[0], "0 #60001 x1");
    assert_eq!(read(&long, &[]).requests[0], "0 #60001 x1");
    assert!(
        refusal(log_at((0..4).flat_map(|_| 0..40_000)), &[])
            .starts_with("most lines are out of time order")
    );
}

#[test]
fn one_wild_timestamp_costs_no_other_line_its_place() {
    let jittered = (0..40_000u64)
        .map(|index| if index == 50 { 999_999_999 } else { index / 10 + index % 7 * 30 });
    let read = read(log_at(jittered), &[]);
    assert_eq!((read.requests.len(), read.reading.skipped), (40_000, 0));
    assert!(read.reading.warnings[0].contains("log:52, dated 2056-10-07"), "{}", read.reading);
}

#[test]
fn compressed_logs_are_known_by_their_content() {
    let halves = ["time\n1738108801\n", "1738108802\n"];
    let gzip = halves.map(|half| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(half.as_bytes()).unwrap();
        encoder.finish().unwrap()
    });
    let bzip2 = halves.map(|half| {
        let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
        encoder.write_all(half.as_bytes()).unwrap();
        encoder.finish().unwrap()
    });
    let zstd = halves.map(|half| zstd::encode_all(half.as_bytes(), 1).unwrap());
    let xz = include_bytes!("two-requests.csv.xz").to_vec();
    for stored in [gzip.concat(), bzip2.concat(), zstd.concat(), xz] {
        assert_eq!(read(&stored, &[]).requests, ["1 #2 x1", "2 #3 x1"]);
        assert!(refusal(&stored[..stored.len() - 5], &[]).starts_with("log: "));
    }
}

#[test]
fn oversized_input_is_skipped_or_refused() {
    let long = "x".repeat(3 << 20);
    let read = read(format!("time,a\n1738108801,{}\n{long}\n1738108802,b", &long[..1000]), &["a"]);
    assert_eq!(
        (read.requests[0].len(), &*read.requests[1], skipped_lines(&read)),
        (1008, "2 #4 x1 b", vec![3])
    );
    assert!(refusal(long.repeat(7), &[]).contains("no line ends within 16 MiB"));
    let bomb = zstd::encode_all((long + "\n").as_bytes(), 1).unwrap().repeat(1000);
    assert!(refusal(bomb, &[]).contains("expands more than 1000-fold"));
}

#[test]
fn mangled_logs_never_panic() {
    type Reader = fn(&[u8]);
    let samples: [(Reader, &str); 10] = [
        (
            crate::fuzz::given_format,
            "%h:%p %{%F %T}t \\\"%r\\\" %U%q %D\n::1:80 2025-01-29 00:00:13 \"GET / HTTP/1.1\" /a?b 5",
        ),
        (
            crate::fuzz::given_format,
            "$msec|$host$uri ${upstream_addr} a=$b\n1738108813.5|h/p 10.0.0.1:80, u : v a=c",
        ),
        (crate::fuzz::w3c, "2025-01-29 00:00:13 ::1 /a \"b c\" 200 0.5\n#Fields: date time"),
        (
            crate::fuzz::gateway_json,
            r#"{"ts":1738108814,"request":{"client_ip":"a, b","headers":{"User-Agent":["c"]}}}"#,
        ),
        (
            crate::fuzz::log,
            r#"lb h[7]: ::1:5 [29/Jan/2025:00:00:13.1] f b/s 0/0/1/7/8 200 5 - - ---- 1/1 0/0 {a} "GET http://h/ HTTP/2.0""#,
        ),
        (
            crate::fuzz::access_log,
            r#"h:1 ::1 - u [29/Jan/2025:00:00:13 +0000] "GET /\x41 HTTP/1.1" 500 5 "-" "a\"" rt="0.1" 2.5"#,
        ),
        (
            crate::fuzz::json_lines,
            r#"{"ts":"1/29/2025 1:05:09.5 PM +08:00","cost":1e3,"request":{"host":"\u00e9"},"latency":"5ms"}"#,
        ),
        (
            crate::fuzz::table,
            "1738108813.5e0,\"a\nb\",\"1,000.0\",error,1 000\n20250129T130509Z,u,1,200,9",
        ),
        (crate::fuzz::record, "1738108813\t5\t9\tp\\x41y\t-\ndropped\t4"),
        (crate::fuzz::log, "\u{feff}title\nDate;Time;user\n29.01.25;10:00;u\n"),
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..2000 {
        let (target, sample) = samples[random.usize(..samples.len())];
        let mut bytes = sample.as_bytes().to_vec();
        for _ in 0..random.usize(1..5) {
            let at = random.usize(..=bytes.len());
            let end = (at + random.usize(..4)).min(bytes.len());
            let insert =
                [&b"\\"[..], b"\"", b" ", b":", b"[", b"\n", b"\xff", b"9999999999", b"e-99", b","];
            bytes.splice(at..end, insert[random.usize(..insert.len())].iter().copied());
        }
        target(&bytes);
    }
}
