//! A config centre's address.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use url::{Url, form_urlencoded};

const NACOS_FORM: &str = "nacos://[USER:PASSWORD@]HOST:PORT/GROUP/DATA_ID";
const APOLLO_FORM: &str = "apollo://[:ACCESS_KEY@]HOST:PORT/APP/CLUSTER/NAMESPACE";
/// What chooses among Apollo's releases, under the names that it gives them.
const APOLLO_SELECTORS: [&str; 3] = ["label", "ip", "dataCenter"];

/// It has no `Debug`, which would show the secret.
#[derive(Clone)]
pub(crate) struct Address {
    /// The address without its user and secret.
    pub(crate) name: String,
    /// Each is tried in turn.
    pub(super) servers: Vec<Url>,
    pub(super) secret: Option<String>,
    pub(super) centre: Centre,
    pub(super) format: Format,
}

#[derive(Clone)]
pub(super) enum Centre {
    Nacos(NacosPlace),
    Apollo(ApolloPlace),
}

#[derive(Clone)]
pub(super) struct NacosPlace {
    pub(super) user: Option<String>,
    /// The namespace's id; `None` for the default one.
    pub(super) tenant: Option<String>,
    pub(super) group: String,
    pub(super) data_ids: Vec<String>,
}

#[derive(Clone)]
pub(super) struct ApolloPlace {
    pub(super) app: String,
    pub(super) cluster: String,
    pub(super) namespace: String,
    /// The properties that hold rules; none if the namespace is one document.
    pub(super) keys: Vec<String>,
    /// Those of [`APOLLO_SELECTORS`] that are given.
    pub(super) selectors: Vec<(&'static str, String)>,
}

#[derive(Clone)]
pub(super) enum Format {
    Rules,
    /// With the namespace of the Sentinel clients, if the address names it.
    Sentinel(Option<String>),
}

impl Address {
    /// No error quotes the address, since a mistyped one may hold its secret anywhere.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let (kind, transport) =
            scheme.strip_suffix("+https").map_or((scheme, "http"), |kind| (kind, "https"));
        let (form, port, context) = match kind {
            "nacos" => (NACOS_FORM, 8848, "nacos"),
            "apollo" => (APOLLO_FORM, 8080, ""),
            _ => return Err(format!("rules come from a file, {NACOS_FORM} or {APOLLO_FORM}")),
        };
        let malformed = || format!("the address of the rules must be {form}");
        let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, secret) = login.split_once(':').unwrap_or((login, ""));
        let (path, query) = place.split_once('?').unwrap_or((place, ""));
        let (hosts, path) = path.split_once('/').ok_or_else(malformed)?;
        let segments: Vec<_> = path
            .trim_end_matches('/')
            .split('/')
            .map(decode)
            .collect::<Option<_>>()
            .ok_or_else(malformed)?;
        let mut options: BTreeMap<_, _> =
            form_urlencoded::parse(query.as_bytes()).into_owned().collect();

        let context = options.remove("context").unwrap_or_else(|| context.to_owned());
        let server = |host: &str| {
            let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
            let port =
                if has_port || transport == "https" { String::new() } else { format!(":{port}") };
            Url::parse(&format!("{transport}://{host}{port}/{}", context.trim_matches('/')))
                .ok()
                .filter(|_| !host.is_empty())
        };
        let servers = hosts.split(',').map(server).collect::<Option<_>>().ok_or_else(malformed)?;
        let list = |names: &str| names.split(',').map(str::to_owned).collect::<Vec<_>>();
        let (centre, documents, secret) = match (kind, &segments[..]) {
            ("nacos", [group, data_ids]) => {
                let tenant =
                    options.remove("namespace").filter(|id| !id.is_empty() && id != "public");
                let place = NacosPlace {
                    user: decode(user),
                    tenant,
                    group: group.clone(),
                    data_ids: list(data_ids),
                };
                (Centre::Nacos(place), list(data_ids), decode(secret))
            }
            ("apollo", [app, cluster, namespace]) => {
                let keys = options.remove("key").as_deref().map(list).unwrap_or_default();
                let (app, cluster, namespace) = (app.clone(), cluster.clone(), namespace.clone());
                let selectors = APOLLO_SELECTORS.into_iter();
                let selectors =
                    selectors.filter_map(|it| Some((it, options.remove(it)?))).collect();
                let place = ApolloPlace { app, cluster, namespace, keys: keys.clone(), selectors };
                (Centre::Apollo(place), keys, decode(secret).or_else(|| decode(user)))
            }
            _ => return Err(malformed()),
        };
        let format = match options.remove("format").as_deref() {
            Some("sentinel") => Format::Sentinel(options.remove("clients")),
            None if documents.len() <= 1 => Format::Rules,
            None => {
                return Err(
                    "several documents need `format=sentinel`; a rules file is one".to_owned()
                );
            }
            Some(_) => {
                return Err(
                    "the only `format` is sentinel; leave it out for a rules file".to_owned()
                );
            }
        };
        if !options.is_empty() {
            let own = if kind == "nacos" { "namespace" } else { "key, label, ip, dataCenter" };
            return Err(format!(
                "{form} takes the options {own}, context, format and, for Sentinel's format, clients"
            ));
        }
        Ok(Self { name: format!("{scheme}://{place}"), servers, secret, centre, format })
    }

    pub(crate) fn with_secret(self, secret: String) -> Self {
        Self { secret: Some(secret), ..self }
    }
}

/// `None` for an empty text.
fn decode(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into_owned())
}
