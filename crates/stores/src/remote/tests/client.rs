//! What the client sends, and what it may do.

use sluicegate_core::changelog::AUDIT_LOG;
use sluicegate_core::store::{BucketCharge, FailureKind, seal};
use sluicegate_core::{FleetSecret, Op};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufStream};
use tokio::net::{TcpListener, TcpStream};
use xxhash_rust::xxh3::xxh3_128_with_secret;

use super::super::{Permission, open, serve};
use super::*;
use crate::StoreOptions;
use crate::testing::{Node, RUNTIME, charge};

const CARD: &str = "4111111111111111";

/// A host on a loopback port, for as long as the tests run.
struct Server {
    url: String,
    host: Arc<Host>,
    received: Mutex<Vec<u8>>,
}

impl Server {
    fn start(backend: Option<Arc<dyn Backend>>, is_admin: bool) -> Arc<Self> {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("sluicegate://{}", listener.local_addr().unwrap());
        let server =
            Arc::new(Self { url, host: Host::new(backend).into(), received: Mutex::default() });
        let accepting = Arc::clone(&server);
        RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(Arc::clone(&accepting).answer(BufStream::new(stream), is_admin));
            }
        });
        server
    }

    /// Reads `*2`, `$8`, `SG.STORE`, the payload's length and the payload, until the client goes.
    async fn answer(
        self: Arc<Self>,
        mut stream: BufStream<TcpStream>,
        is_admin: bool,
    ) -> Option<()> {
        loop {
            let mut head = String::new();
            for _ in 0..4 {
                stream.read_line(&mut head).await.ok()?;
            }
            let length: usize =
                head.strip_prefix("*2\r\n$8\r\nSG.STORE\r\n$")?.trim().parse().ok()?;
            let mut payload = vec![0; length + 2];
            stream.read_exact(&mut payload).await.ok()?;
            self.received.lock().extend(&payload);
            let served = {
                let permission = if is_admin { Permission::CHANGE } else { Permission::CHARGE };
                serve(&*self.host, &payload[..length], permission).unwrap()
            };
            let reply = served.wait().await;
            let frame = [format!("${}\r\n", reply.len()).as_bytes(), &reply, b"\r\n"].concat();
            stream.write_all(&frame).await.and(stream.flush().await).ok()?;
        }
    }

    fn client(&self) -> Node {
        Node::open(&*self.url)
    }

    fn has_seen_the_card(&self) -> bool {
        self.received.lock().windows(8).any(|bytes| bytes == &CARD.as_bytes()[8..])
    }
}

#[test]
fn an_address_is_shown_without_its_token() {
    let shown = |url: &str| {
        open(&url.into(), &Arc::new(Membership::new(NodeId(1)))).map(|remote| remote.address())
    };
    for (url, expected) in [
        ("sluicegate://hunter2@a:1, b ,[::1]:3/", "sluicegate://a:1,b:7401,[::1]:3"),
        ("Sluicegate://:hun/ter@2@a", "sluicegate://a:7401"),
        ("sluicegate+unix://hunter2@/run/sg.sock", "sluicegate+unix:///run/sg.sock"),
        ("sluicegate+unix:///run/a@b.sock", "sluicegate+unix:///run/a@b.sock"),
    ] {
        assert_eq!(shown(url).unwrap(), expected);
    }
    for url in [
        "sluicegate://",
        "sluicegate://a,",
        "sluicegate://a:hunter2",
        "sluicegate://a/hunter2",
        "sluicegate+unix://hunter2",
        "sluicegatex://a",
    ] {
        assert!(!shown(url).unwrap_err().to_string().contains("hunter2"), "{url}");
    }
}

#[test]
fn a_key_travels_as_its_hash_in_the_servers_memory_store_whatever_the_secret_is_by_then() {
    let server = Server::start(None, false);
    let sidecar = Server::start(Some(server.client().backend), false);
    let upstream = sidecar.host.backend.as_ref().unwrap();
    let (client, behind, card) = (server.client(), sidecar.client(), charge("r", CARD, 1));
    assert_eq!(client.backend.seal(&card), None);
    for _ in 0..2 {
        let hash = xxh3_128_with_secret(CARD.as_bytes(), &server.host.secret.lock());
        let sealed = BucketCharge { key: seal(hash, &[]), ..card.clone() };
        RUNTIME.block_on(upstream.heartbeat()).unwrap();
        for node in [&client, &behind] {
            node.take(&card).unwrap();
            assert_eq!(node.backend.seal(&card).as_ref(), Some(&sealed.key));
        }
        client.take(&sealed).unwrap();
        assert_eq!(
            std::mem::take(&mut *server.host.requests.lock()),
            vec![StoreRequest::from([sealed]); 3]
        );
        server.host.secret.lock().reverse();
    }
    assert!(!server.has_seen_the_card() && !sidecar.has_seen_the_card());
}

#[cfg(feature = "redis")]
#[test]
#[ignore = "needs redis-server"]
fn every_way_to_redis_reaches_the_same_bucket() {
    use sluicegate_testkit::redis::{Form, Redis};

    let redis = Redis::start(Form::Standalone);
    let secrets = [FleetSecret::default(), FleetSecret::new(b"one"), FleetSecret::new(b"two")];
    for fleet_secret in secrets {
        let open = |url: &str| Node::open(StoreOptions { fleet_secret, ..url.into() });
        let (direct, server) =
            (open(&redis.url()), Server::start(Some(open(&redis.url()).backend), false));
        let (client, card) = (open(&server.url), charge("r", CARD, 10));
        let sealed = BucketCharge { key: direct.backend.seal(&card).unwrap(), ..card.clone() };
        let left =
            [direct.take(&card), client.take(&card), direct.take(&sealed), client.take(&sealed)];
        assert_eq!(left, [9, 8, 7, 6].map(Ok), "each secret has buckets of its own");
        assert_eq!(client.backend.seal(&card), Some(sealed.key));
        assert!(!server.has_seen_the_card());

        let stranger =
            StoreOptions { fleet_secret: FleetSecret::new(b"three"), ..(&*server.url).into() };
        let stranger = Node::open(stranger);
        for failure in [stranger.take(&card).unwrap_err(), stranger.heartbeat().unwrap_err()] {
            assert!(
                failure.cause.contains("fleet secret") && failure.kind == FailureKind::Uncharged
            );
        }
    }
}

#[test]
fn another_kind_of_server_is_named_as_the_cause() {
    for reply in
        ["HTTP/1.1 400 Bad Request\r\n\r\n", "-ERR unknown command 'SG.STORE'\r\n", "+OK\r\n"]
    {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let node = Node::open(&*format!("sluicegate://{}", listener.local_addr().unwrap()));
        RUNTIME.spawn(async move {
            let (mut stream, _) = listener.accept().await?;
            stream.read_u8().await?;
            stream.write_all(reply.as_bytes()).await?;
            stream.read_to_end(&mut Vec::new()).await
        });
        let failure = node.take(&charge("r", "k", 1)).unwrap_err();
        assert!(failure.cause.contains("not a token server"), "{failure:?}");
        assert_eq!(failure.kind, FailureKind::Uncharged);
    }
}

#[test]
fn clients_hear_each_other_until_they_leave() {
    let server = Server::start(None, false);
    let (a, b) = (server.client(), server.client());
    a.says("t", 1);
    assert_eq!(b.hears("t"), [1]);
    RUNTIME.block_on(a.backend.leave());
    assert!(b.hears("t").is_empty());
    assert_eq!(server.host.membership.clients(), 1);
}

#[test]
fn changes_need_permission_and_reading_does_not() {
    for is_admin in [false, true] {
        let client = Server::start(None, is_admin).client();
        let logs = |call| RUNTIME.block_on(client.backend.call_logs(call)).map(drop);
        let draft =
            |name: &str| LogCall::Draft { name: name.into(), generation: 1, at: 0, entry: vec![1] };
        let mut reset = charge("r", "k", 1);
        reset.charge.op = Op::Reset;
        let changes = [
            client.take(&reset).map(drop),
            client.swap(0, "text").map(drop),
            logs(draft("table")),
            logs(draft(AUDIT_LOG)),
        ];
        let expected = (!is_admin).then_some(FailureKind::Forbidden);
        assert_eq!(changes.map(|result| result.err().map(|it| it.kind)), [expected; 4]);
        assert_eq!(&*client.membership.document().text, if is_admin { "text" } else { "" });
        assert_eq!(logs(LogCall::Heads), Ok(()));
    }
}
