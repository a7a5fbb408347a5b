use std::fs;

use sluicegate_testkit::wait_until;

use crate::{ORDERS, ask, launch, refusal, run};

#[test]
fn http_and_resp_are_served_to_clients_that_trust_the_certificate() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name).display().to_string();
    for name in ["own", "other"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        fs::write(path(&format!("{name}.pem")), made.cert.pem()).unwrap();
        fs::write(path(&format!("{name}.key")), made.signing_key.serialize_pem()).unwrap();
    }
    let server = launch()
        .rules(ORDERS)
        .args(["--tls-cert", &path("own.pem"), "--tls-key", &path("own.key")])
        .start();

    let check = |ca| {
        run(
            directory.path(),
            &format!("check --server https://{} --ca {ca}", server.address("http")),
        )
    };
    check("own.pem").says(0, "1 of 2 left");
    check("other.pem").fails("certificate");
    ask(&server, "check").fails("no answer");

    let url = format!("sluicegates://{}", server.address("resp"));
    let sidecar = launch()
        .args(["--store", &url, "--store-ca", &path("own.pem"), "--store-timeout", "10s"])
        .start();
    wait_until("the server's usage", || {
        ask(&sidecar, "check --cost 0").out.contains("1 of 2 left")
    });

    fs::copy(path("own.pem"), path("first.pem")).unwrap();
    fs::copy(path("other.pem"), path("own.pem")).unwrap();
    wait_until("a warning", || server.process.log().contains("own.key: not a key for"));
    check("first.pem").says(0, "0 of 2 left");
    fs::copy(path("other.key"), path("own.key")).unwrap();
    wait_until("the new certificate", || check("other.pem").code == 1);
    check("first.pem").fails("certificate");

    let start =
        |files| refusal(directory.path(), &format!("--http 127.0.0.1:0 --tls-cert {files}"));
    assert!(start("first.pem --tls-key other.key").contains("other.key: not a key for first.pem"));
    assert!(start("own.key --tls-key own.key").contains("own.key: holds no certificate"));
}
