//! A RESP server on a manual clock, for testing a client without sleeping.
//!
//! `manual_clock RULES START_MS` prints its address. Each line of its input is a number of
//! milliseconds to move the clock on by, which it echoes. It stops when its input ends.

use std::error::Error;
use std::time::Duration;

use sluicegate::{Limiter, ManualClock, Rules, Timestamp};
use sluicegate_server::{Config, FrontEnd, Server};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, rules, start_ms] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: manual_clock RULES START_MS".into());
    };
    let clock = ManualClock::at(Timestamp(start_ms.parse::<u64>()? * 1000));
    let limiter = Limiter::builder().rules(Rules::parse(rules)?).clock(clock.clone()).build()?;
    let config = Config::default().listen(FrontEnd::Resp, "127.0.0.1:0".parse()?);
    let server = Server::start(limiter, config)?;
    println!("{}", server.address(FrontEnd::Resp).ok_or("it is not listening")?);
    for line in std::io::stdin().lines() {
        let milliseconds = line?.parse()?;
        clock.advance(Duration::from_millis(milliseconds));
        println!("{milliseconds}");
    }
    Ok(())
}
