use std::time::Duration;

use sluicegate_core::engine::{Begun, Engine};
use sluicegate_core::membership::{Membership, NodeId};
use sluicegate_core::store::BucketCharge;
use sluicegate_core::{Charge, Key, Op, Quota, Rate, TokenBucket};
use tempfile::TempDir;

use super::*;
use crate::{Limiter, ManualClock, Outcome, RuleName, Rules};

const START: Timestamp = Timestamp(1_800_000_000_000_000);

const RULES: &str = "
rules:
  - { name: bucket, match: { rule: bucket }, limit: 10/h }
  - { name: odd-rate, match: { rule: odd-rate }, limit: 9999991/month, burst: 10 }
  - { name: second, match: { rule: second }, limit: 100/s, burst: 10 }
  - { name: leaky, match: { rule: leaky }, algorithm: leaky-bucket, limit: 1/s, max_wait: 9s }
  - { name: sliding, match: { rule: sliding }, algorithm: sliding-window, limit: 10/min }
  - { name: fixed, match: { rule: fixed }, algorithm: fixed-window, limit: 10/month }
  - { name: calls, match: { rule: calls }, algorithm: concurrency, limit: 10 }
";
const NAMES: [&str; 7] = ["bucket", "odd-rate", "second", "leaky", "sliding", "fixed", "calls"];

fn limiter(directory: &Path, clock: &ManualClock) -> Result<Limiter, Error> {
    Limiter::builder().rules(Rules::parse(RULES)?).clock(clock.clone()).data_dir(directory).build()
}

fn remaining(limiter: &Limiter) -> [u64; 7] {
    NAMES.map(|rule| limiter.check_cost(&[("rule", rule)], 0).remaining().unwrap())
}

/// Uses three tokens of every rule, a microsecond apart, and returns the open tickets.
fn use_three_of_each(limiter: &Limiter, clock: &ManualClock) -> Vec<String> {
    let mut tickets = Vec::new();
    for _ in 0..3 {
        clock.advance(Duration::from_micros(1));
        let taken = NAMES.iter().filter_map(|rule| limiter.check(&[("rule", rule)]).take_ticket());
        tickets.extend(taken.map(|ticket| ticket.detach().wait()));
    }
    tickets
}

/// Charges a bucket of 10/h and returns what is left in it.
fn charge(saver: &Saver, key: u32, tokens: u64, op: Op) -> u64 {
    let quota = Quota::TokenBucket(TokenBucket {
        rate: Rate::new(10, Micros::from_secs(3600)).unwrap(),
        burst: 10,
    });
    let charge = Charge::new(quota, tokens, op);
    let engine = Engine::new(saver.memory(), Membership::new(NodeId(0)).into(), None);
    let (bucket, key) = (RuleName::new("hourly"), Key::of(&key.to_le_bytes()).into_owned());
    let request = [BucketCharge::new(bucket, key, charge)].into();
    match engine.apply(&Arc::default(), request, START.into(), |it| it.ruling.level.remaining) {
        Begun::Done(remaining) => remaining,
        Begun::Waiting(_) => unreachable!("memory never makes a request wait"),
    }
}

fn open(directory: &TempDir) -> Saver {
    Saver::open(directory.path(), 1_000_000, START).unwrap()
}

fn file_length(directory: &TempDir) -> u64 {
    fs::metadata(directory.path().join(FILE)).unwrap().len()
}

/// A file with two saves, of one token and then two more, and its length after the first.
fn two_saves(directory: &TempDir) -> (Vec<u8>, usize) {
    let mut saver = open(directory);
    charge(&saver, 0, 1, Op::Take);
    saver.save(START, false).unwrap();
    let first = file_length(directory) as usize;
    charge(&saver, 0, 2, Op::Take);
    saver.save(START, false).unwrap();
    (fs::read(directory.path().join(FILE)).unwrap(), first)
}

#[test]
fn a_clean_restart_keeps_every_algorithms_usage_and_open_tickets() {
    let (directory, clock) = (TempDir::new().unwrap(), ManualClock::at(START));
    let tickets = use_three_of_each(&limiter(directory.path(), &clock).unwrap(), &clock);

    let restarted = limiter(directory.path(), &clock).unwrap();
    assert_eq!(remaining(&restarted), [7; 7]);
    assert_eq!(restarted.done(tickets[0].as_bytes(), Outcome::Ok, None).wait(), Ok(()));
}

#[test]
fn a_crash_does_not_bring_back_the_holds_of_an_earlier_clean_stop() {
    let (directory, crashed) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let clock = ManualClock::at(START);
    use_three_of_each(&limiter(directory.path(), &clock).unwrap(), &clock);

    let _running = limiter(directory.path(), &clock).unwrap();
    fs::copy(directory.path().join(FILE), crashed.path().join(FILE)).unwrap();
    assert_eq!(remaining(&limiter(crashed.path(), &clock).unwrap()), [7, 7, 7, 7, 7, 7, 10]);
}

#[test]
fn downtime_counts_as_elapsed_time() {
    let (directory, clock) = (TempDir::new().unwrap(), ManualClock::at(START));
    use_three_of_each(&limiter(directory.path(), &clock).unwrap(), &clock);
    clock.advance(Duration::from_secs(6 * 60));
    assert_eq!(remaining(&limiter(directory.path(), &clock).unwrap()), [8, 10, 10, 10, 10, 7, 10]);
}

/// The fixture holds `use_three_of_each`. If this fails, the format has changed: raise its version
/// and migrate.
#[test]
fn a_file_of_version_1_opens_whole() {
    let (directory, clock) = (TempDir::new().unwrap(), ManualClock::at(START + Micros(3)));
    fs::write(directory.path().join(FILE), include_bytes!("usage-v1.bin")).unwrap();
    assert_eq!(remaining(&limiter(directory.path(), &clock).unwrap()), [7; 7]);
}

#[test]
fn a_crash_keeps_charges_refunds_and_resets_up_to_the_last_save() {
    let directory = TempDir::new().unwrap();
    let mut saver = open(&directory);
    (0..3).for_each(|key| _ = charge(&saver, key, 6, Op::Take));
    saver.save(START, false).unwrap();
    charge(&saver, 1, 2, Op::Refund);
    charge(&saver, 2, 0, Op::Reset);
    saver.save(START, false).unwrap();
    drop(saver);

    let saver = open(&directory);
    assert_eq!([0, 1, 2].map(|key| charge(&saver, key, 1, Op::Peek)), [4, 6, 10]);
}

#[test]
fn a_save_writes_only_what_changed() {
    let directory = TempDir::new().unwrap();
    let mut saver = open(&directory);
    (0..10_000).for_each(|key| _ = charge(&saver, key, 10, Op::Take));
    saver.save(START, false).unwrap();
    let before = file_length(&directory);

    (0..10_000).for_each(|key| _ = charge(&saver, key, 1, Op::Take));
    saver.save(START, false).unwrap();
    assert_eq!(file_length(&directory), before, "denials change nothing");

    charge(&saver, 7, 1, Op::Force);
    saver.save(START, false).unwrap();
    assert_eq!(
        file_length(&directory) - before,
        2 * (8 + RECORD_BYTES + 12),
        "the time, and one bucket"
    );
}

#[test]
fn the_file_stays_in_proportion_to_the_buckets() {
    let directory = TempDir::new().unwrap();
    let mut saver = open(&directory);
    for _ in 0..9 {
        (0..20_000).for_each(|key| _ = charge(&saver, key, 1, Op::Take));
        saver.save(START, false).unwrap();
    }
    assert!(file_length(&directory) < 20_000 * RECORD_BYTES * 6);
    drop(saver);

    let saver = open(&directory);
    assert!((0..20_000).all(|key| charge(&saver, key, 1, Op::Peek) == 1));
}

#[test]
fn a_torn_tail_is_dropped_wherever_it_tears() {
    let directory = TempDir::new().unwrap();
    let (file, first) = two_saves(&directory);
    let cut = (first..file.len()).map(|length| (file[..length].to_vec(), 9));
    let padded = [&[0; 100][..], b"not a frame at all"].map(|tail| ([&file[..], tail].concat(), 7));
    for (torn, left) in cut.chain(padded) {
        fs::write(directory.path().join(FILE), torn).unwrap();
        let mut saver = open(&directory);
        assert_eq!(charge(&saver, 0, 1, Op::Take), left - 1);
        saver.save(START, false).unwrap();
        drop(saver);
        assert_eq!(
            charge(&open(&directory), 0, 1, Op::Peek),
            left - 1,
            "a save after the tear is read"
        );
    }
}

#[test]
fn other_damage_stops_start_up_and_is_left_alone() {
    let directory = TempDir::new().unwrap();
    let (file, _) = two_saves(&directory);
    let path = directory.path().join(FILE);
    // Damage to the very last end mark looks like a tear, and is one to the reader.
    for position in 0..file.len() - 12 {
        let mut damaged = file.clone();
        damaged[position] ^= 0x10;
        fs::write(&path, &damaged).unwrap();
        let error = Saver::open(directory.path(), 10, START).err();
        assert!(matches!(error, Some(Error::Damaged { .. })), "byte {position}: {error:?}");
        assert_eq!(fs::read(&path).unwrap(), damaged);
    }
}

#[test]
fn a_later_format_is_named() {
    let mut file = header(&[0; _]);
    file[16] = 3;
    assert_eq!(
        restore(&file, 10, START).err().unwrap(),
        "it has format version 3, and this sluicegate reads up to version 2"
    );
}

#[test]
fn a_second_limiter_cannot_share_the_directory() {
    let (directory, clock) = (TempDir::new().unwrap(), ManualClock::default());
    let first = limiter(directory.path(), &clock).unwrap();
    assert!(matches!(limiter(directory.path(), &clock), Err(Error::Locked(_))));
    first.close();
    assert!(limiter(directory.path(), &clock).is_ok());
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_stops_no_check_and_loses_nothing_once_there_is_room() {
    let directory = TempDir::new().unwrap();
    let mut saver = open(&directory);
    saver.current = Some(File::options().write(true).open("/dev/full").unwrap());
    charge(&saver, 0, 4, Op::Take);
    assert!(saver.save(START, false).is_err());
    assert!(saver.memory.is_unsaved());
    assert_eq!(charge(&saver, 1, 1, Op::Take), 9);

    saver.synced_at -= SYNC_EVERY;
    while saver.memory.is_unsaved() {
        saver.save(START, false).unwrap();
    }
    drop(saver);
    let saver = open(&directory);
    assert_eq!([0, 1].map(|key| charge(&saver, key, 1, Op::Peek)), [6, 9]);
}
