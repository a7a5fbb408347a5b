use std::fs::{self, File};
use std::path::Path;

use sluicegate::Rules;

use super::counts::{ROWS_MAX, VALUE_BYTES_MAX};
use super::*;
use crate::{Analysis, Analyzer, Input, ReadOptions, Replay};

const START: Timestamp = Timestamp(1_738_108_800_000_000);
const DAY: Duration = Duration::from_secs(24 * 3600);

fn analysis(directory: &Path) -> Analysis {
    Analyzer::default().run(&[Input::path(directory)], &ReadOptions::default()).unwrap()
}

fn text_of(directory: &Path) -> String {
    let text =
        |path| String::from_utf8(zstd::decode_all(File::open(path).unwrap()).unwrap()).unwrap();
    segments_in(directory).unwrap().into_iter().map(|segment| text(segment.path)).collect()
}

fn segments(options: RecordOptions) -> Segments {
    let header = Names::new(&options.attributes).unwrap().header();
    Segments::open(options, header, SystemTime::now()).unwrap()
}

#[test]
fn only_named_attributes_are_kept_and_no_value_can_forge_a_line() {
    let directory = tempfile::tempdir().unwrap();
    let recorder = Recorder::start(RecordOptions::new(directory.path())).unwrap();
    recorder.record(
        START,
        &[("token", "secret"), ("ip", "::1"), ("api", "pay"), ("api", "second")],
        2,
    );
    recorder.record(START, &[("user", "a\tb\n\"é"), ("merchant", "-"), ("api", "")], 1);
    recorder.record(START, &[("api", "only asking")], 0);
    recorder.record(START, &[("user", "x".repeat(VALUE_BYTES_MAX + 1))], 1);
    recorder.close();
    let text = text_of(directory.path());
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    let expected = [
        "#sluicegate-record 1\tsecond\trequests\tcost\tapi\tuser\tmerchant\tip",
        "1738108800\t1\t1\t\ta\\tb\\n\\\"\\xc3\\xa9\t\\x2d\t-",
        "1738108800\t1\t2\tpay\t-\t-\t::1",
        "dropped\t1",
    ];
    assert_eq!((lines, recorder.dropped()), (expected.into(), 1));
    let analysis = analysis(directory.path());
    let keys: Vec<_> = analysis.callers.iter().map(|callers| &callers.heaviest[0].key).collect();
    assert_eq!(keys, ["a\\tb\\n\"é", "-", "::/64"]);
    assert_eq!(analysis.reading.warnings, ["the recorder had to leave out 1 of the requests"]);
}

#[test]
fn every_thread_and_every_run_is_counted_and_replayed() {
    let directory = tempfile::tempdir().unwrap();
    for run in 0..2 {
        let recorder = Recorder::start(RecordOptions::new(directory.path())).unwrap();
        std::thread::scope(|scope| {
            for user in ["ann", "ann", "bob", "cy"] {
                let recorder = &recorder;
                scope.spawn(move || {
                    for millis in run * 5000..(run + 1) * 5000 {
                        recorder.record(START + Micros::from_millis(millis), &[("user", user)], 2);
                    }
                });
            }
        });
    }
    let analysis = analysis(directory.path());
    assert_eq!((analysis.requests, analysis.per_second.max), (40_000, 4000));
    assert_eq!(analysis.callers[0].heaviest[0].peak_per_second, 2000);

    // Bob and Cy spend 2,000 a second. Bunched at the start of each second, they would overrun the burst.
    let rules = "rules: [{name: user, per: [user], limit: 2000/s, burst: 20}]";
    let replay = Replay::new(Rules::parse(rules).unwrap());
    let report = replay.run(&[Input::path(directory.path())], &ReadOptions::default()).unwrap();
    assert_eq!((report.requests, report.rules[0].keys_denied), (40_000, 1));
    assert!((9980..=10_000).contains(&report.denied), "{}", report.denied);
}

#[test]
fn counts_stop_growing_at_their_bound_and_known_keys_still_count() {
    let (names, mut counts) = (Names::new(&["user".into()]).unwrap(), Counts::default());
    let mut add = |user: usize| {
        counts.add(&names, 1, [(&b"user"[..], &user.to_le_bytes()[..3])].into_iter(), 1)
    };
    assert!((0..ROWS_MAX).all(&mut add));
    assert_eq!((add(ROWS_MAX), add(0)), (false, true));
}

#[test]
fn a_segment_that_is_still_open_or_was_cut_off_gives_its_whole_lines() {
    let directory = tempfile::tempdir().unwrap();
    let mut segments = segments(RecordOptions::new(directory.path()));
    segments.append(b"1738108800\t3\t3\tpay\t-\t-\t-\n", SystemTime::now()).unwrap();
    segments.append(b"1738108801\t4\t4\tpay\t-\t-\t-\n", SystemTime::now()).unwrap();
    assert_eq!(analysis(directory.path()).requests, 7);
    let file =
        File::options().write(true).open(&segments_in(directory.path()).unwrap()[0].path).unwrap();
    file.set_len(file.metadata().unwrap().len() - 2).unwrap();
    let analysis = analysis(directory.path());
    assert_eq!((analysis.requests, analysis.reading.skipped), (3, 0));
}

#[test]
fn the_record_stays_under_its_cap_by_deleting_only_its_own_oldest_files() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("notes.txt"), "").unwrap();
    let mut segments =
        segments(RecordOptions { bytes_max: 1 << 20, ..RecordOptions::new(directory.path()) });
    let (mut noise, mut size) = (vec![0; counts::PIECE_BYTES - 100], 0);
    for seed in 0..100 {
        fastrand::Rng::with_seed(seed).fill(&mut noise);
        segments.append(&noise, SystemTime::now()).unwrap();
        size = fs::read_dir(directory.path())
            .unwrap()
            .map(|file| file.unwrap().metadata().unwrap().len())
            .sum();
        assert!(size <= 1 << 20);
    }
    segments.close().unwrap();
    let newest = File::open(segments_in(directory.path()).unwrap().pop().unwrap().path).unwrap();
    assert!(size > 800_000 && zstd::decode_all(newest).unwrap().ends_with(&noise));
    assert!(directory.path().join("notes.txt").exists());
}

#[test]
fn segments_are_kept_for_two_months() {
    let directory = tempfile::tempdir().unwrap();
    let mut segments = segments(RecordOptions::new(directory.path()));
    for (days, kept) in [(61, 1), (63, 0)] {
        segments.end_day(SystemTime::now() + DAY * days).unwrap();
        assert_eq!(segments_in(directory.path()).unwrap().len(), kept);
    }
}

#[test]
fn requests_that_cannot_be_written_are_counted_as_dropped_and_noted_later() {
    let directory = tempfile::tempdir().unwrap();
    let options = RecordOptions::new(directory.path().join("record"));
    let names = Names::new(&options.attributes).unwrap();
    let shared = Arc::new(Shared {
        names,
        threads: ThreadLocal::new(),
        dropped: AtomicU64::new(0),
        limiter: OnceLock::new(),
    });
    let recorder = Recorder { shared: shared.clone(), writer: Mutex::new(None) };
    let mut writer = Writer::new(shared, segments(options.clone()));
    writer.segments.close().unwrap();
    fs::remove_dir_all(&options.directory).unwrap();
    (0..3).for_each(|_| recorder.record(START, &[("api", "pay")], 1));
    writer.write();
    assert_eq!(recorder.dropped(), 3);
    fs::create_dir(&options.directory).unwrap();
    writer.write();
    writer.close();
    assert!(text_of(&options.directory).ends_with("\ndropped\t3\n"));
}

#[test]
fn a_directory_in_use_and_an_unknown_version_are_refused() {
    let directory = tempfile::tempdir().unwrap();
    let _first = Recorder::start(RecordOptions::new(directory.path())).unwrap();
    let error = Recorder::start(RecordOptions::new(directory.path())).err().unwrap();
    assert!(error.to_string().contains("another recorder uses it"));
    let future = Input::bytes("r", "#sluicegate-record 2\tsecond\n");
    let error = Analyzer::default().run(&[future], &ReadOptions::default()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "r:1: this record is of version `2`, and this sluicegate reads 1"
    );
}

/// Two runs of `serve --record` with the same four requests. The first was stopped, the second killed.
#[test]
fn a_record_written_by_version_0_1_opens_whole() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/record/written-by-0.1");
    let analysis = analysis(&directory);
    assert_eq!((analysis.requests, &analysis.reading), (8, &crate::Reading::default()));
    assert_eq!(analysis.first, Some(Timestamp(1_798_887_020_000_000)));
    let callers = analysis.callers.iter().flat_map(|callers| &callers.heaviest);
    assert_eq!(
        callers.map(|caller| (&*caller.key, caller.requests)).collect::<Vec<_>>(),
        [("u-7", 4), ("-", 2), ("华东\\t店", 2), ("203.0.113.7", 4)]
    );
    // Each of the four payments cost 3.
    let rules = Rules::parse("rules: [{name: pay, match: {api: pay}, limit: 11/day}]").unwrap();
    let report =
        Replay::new(rules).run(&[Input::path(directory)], &ReadOptions::default()).unwrap();
    assert_eq!((report.rules[0].matched, report.denied), (4, 1));
}

#[test]
fn secrets_are_hashed_in_the_record_and_still_tell_callers_apart() {
    let directory = tempfile::tempdir().unwrap();
    let rules =
        "{attributes: {user: {secret: true}}, rules: [{name: u, per: [user], limit: 1/min}]}";
    let rules = Rules::parse(rules).unwrap();
    let recorder = Recorder::start(RecordOptions::new(directory.path())).unwrap();
    let limiter = Limiter::builder().rules(rules.clone()).build().unwrap();
    recorder.conceal_by(limiter.clone());
    for user in ["ann", "ann", "bob"] {
        recorder.record(START, &[("user", user), ("merchant", "4111111111111111")], 1);
    }
    recorder.close();
    let text = text_of(directory.path());
    assert!(!["ann", "bob", "41111111"].iter().any(|secret| text.contains(secret)), "{text}");
    let shown = limiter.rules().show_value("user", "ann");
    let report = Replay::new(rules).run(&[Input::path(directory.path())], &ReadOptions::default());
    let report = report.unwrap();
    assert_eq!((report.denied, &report.rules[0].top_denied[0].key), (1, &shown));
}
