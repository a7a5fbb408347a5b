//! Puts Chart.js where the dashboard includes it from.

use std::path::PathBuf;
use std::{env, fs};

use rustlavel_chart::plugin::CHART_JS;
use sha2::{Digest, Sha256};

/// Of `dist/chart.umd.js` in release 4.5.1, as its makers publish it. The script runs beside an admin
/// token, so no other copy will do.
const RELEASE_SHA256: &str = "ecc3cd1eeb8c34d2178e3f59fd63ec5a3d84358c11730af0b9958dc886d7652a";

fn main() {
    let found = format!("{:x}", Sha256::digest(CHART_JS));
    assert_eq!(found, RELEASE_SHA256, "this is not the release of Chart.js that was checked");
    let directory = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(directory.join("chart.umd.js"), CHART_JS).expect("cargo's directory can be written");
    println!("cargo::rerun-if-changed=build.rs");
}
