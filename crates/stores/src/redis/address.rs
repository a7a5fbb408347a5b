//! Reading a Redis address. No error repeats any of it, since a slip could put a password anywhere.

use std::fmt;

use percent_encoding::percent_decode_str;
use redis::RedisConnectionInfo;

const PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

/// One server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Host {
    pub(super) name: String,
    pub(super) port: u16,
}

impl Host {
    fn parse(text: &str, default_port: u16) -> Result<Self, &'static str> {
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !text.ends_with(']') => {
                (name, port.parse().map_err(|_| "a port is not a number up to 65535")?)
            }
            _ => (text, default_port),
        };
        let name = match url::Host::parse(name).map_err(|_| "a host is missing or not valid")? {
            url::Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        Ok(Self { name, port })
    }

    /// A server that this one told of. It leaves the name empty for its own.
    pub(super) fn neighbour(&self, name: &str, port: u16) -> Self {
        Self { name: if name.is_empty() { &self.name } else { name }.to_owned(), port }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') { write!(f, "[{name}]:{port}") } else { write!(f, "{name}:{port}") }
    }
}

/// An empty user is the default one, and an empty password is none.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Login {
    user: String,
    password: String,
    database: u16,
}

impl Login {
    pub(super) fn settings(&self) -> RedisConnectionInfo {
        let mut settings = RedisConnectionInfo::default().set_db(self.database.into());
        if !self.user.is_empty() {
            settings = settings.set_username(&self.user);
        }
        if !self.password.is_empty() {
            settings = settings.set_password(&self.password);
        }
        settings
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Form {
    Standalone,
    /// Without a `login` of their own, Redis Sentinels that ask for one are given the primary's.
    Sentinel {
        master: String,
        login: Option<Login>,
    },
    Cluster,
}

pub(super) struct Address {
    pub(super) form: Form,
    pub(super) tls: bool,
    /// The server, the Redis Sentinels, or some of the cluster; at least one.
    pub(super) hosts: Vec<Host>,
    pub(super) login: Login,
}

fn decode(text: &str) -> Result<String, &'static str> {
    let text = percent_decode_str(text).decode_utf8();
    Ok(text.map_err(|_| "a percent-encoded part is not UTF-8")?.into_owned())
}

impl Address {
    pub(super) fn parse(url: &str) -> Result<Self, &'static str> {
        const SCHEMES: &str = "it must start with redis://, redis+sentinel:// or redis+cluster://, \
            with `rediss` in place of `redis` for TLS";
        let (scheme, rest) = url.trim().split_once("://").ok_or(SCHEMES)?;
        let scheme = scheme.to_ascii_lowercase();
        let (protocol, form) = scheme.split_once('+').unwrap_or((&scheme, ""));
        if !matches!((protocol, form), ("redis" | "rediss", "" | "sentinel" | "cluster")) {
            return Err(SCHEMES);
        }
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or((":", rest));
        let (user, password) = credentials
            .split_once(':')
            .ok_or("write a password as `:PASSWORD@` or `USER:PASSWORD@`")?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, mut path) = rest.split_once('/').unwrap_or((rest, ""));

        let (form, port) = match form {
            "sentinel" => {
                let master;
                (master, path) = path.split_once('/').unwrap_or((path, ""));
                if master.is_empty() {
                    return Err("it must name the master: redis+sentinel://HOST,HOST/MASTER");
                }
                let login = (!query.is_empty()).then(|| sentinel_login(query)).transpose()?;
                (Form::Sentinel { master: decode(master)?, login }, SENTINEL_PORT)
            }
            _ if !query.is_empty() => return Err("only redis+sentinel:// takes options after `?`"),
            "cluster" => (Form::Cluster, PORT),
            _ => (Form::Standalone, PORT),
        };
        let database = match path.trim_end_matches('/') {
            "" => 0,
            number => number.parse().map_err(|_| "the database after `/` must be a number")?,
        };
        let hosts = hosts.split(',').map(|host| Host::parse(host.trim(), port));
        let hosts = hosts.collect::<Result<Vec<_>, _>>()?;
        match form {
            Form::Standalone if hosts.len() > 1 => {
                Err("several hosts need redis+sentinel:// or redis+cluster://")
            }
            Form::Cluster if database != 0 => Err("a cluster has only database 0"),
            _ => {
                let login = Login { user: decode(user)?, password: decode(password)?, database };
                Ok(Self { form, tls: protocol == "rediss", hosts, login })
            }
        }
    }

    /// What to try on Redis Sentinels without a login of their own: none, the primary's, and the
    /// primary's password alone, which is all that `requirepass` knows.
    pub(super) fn sentinel_logins(&self) -> Vec<Login> {
        let same = Login { database: 0, ..self.login.clone() };
        let mut logins =
            vec![Login::default(), same.clone(), Login { user: String::new(), ..same }];
        logins.dedup();
        logins
    }
}

fn sentinel_login(query: &str) -> Result<Login, &'static str> {
    let mut login = Login::default();
    for option in query.split('&') {
        match option.split_once('=') {
            Some(("sentinel_username", user)) => login.user = decode(user)?,
            Some(("sentinel_password", password)) => login.password = decode(password)?,
            _ => return Err("the options after `?` are sentinel_username and sentinel_password"),
        }
    }
    Ok(login)
}

/// The address without its secrets.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let protocol = if self.tls { "rediss" } else { "redis" };
        let hosts = self.hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(",");
        match &self.form {
            Form::Standalone => write!(f, "{protocol}://{hosts}"),
            Form::Sentinel { master, .. } => write!(f, "{protocol}+sentinel://{hosts}/{master}"),
            Form::Cluster => write!(f, "{protocol}+cluster://{hosts}"),
        }?;
        match self.login.database {
            0 => Ok(()),
            database => write!(f, "/{database}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_shown_whole_but_for_its_secrets() {
        for (url, shown) in [
            ("Redis://cache", "redis://cache:6379"),
            ("redis://cache:7000/", "redis://cache:7000"),
            ("rediss://app:s3cret@[::1]/2", "rediss://[::1]:6379/2"),
            ("redis+cluster://:s3cret@a:1, b", "redis+cluster://a:1,b:6379"),
            (
                "rediss+sentinel://a,[::1]:2/orders/3?sentinel_password=s3cret",
                "rediss+sentinel://a:26379,[::1]:2/orders/3",
            ),
        ] {
            assert_eq!(Address::parse(url).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_password_may_be_written_as_it_is_or_percent_encoded() {
        for url in ["redis://app:a@b/c?d#e:f+@cache", "redis://app:a%40b%2Fc%3Fd%23e%3Af+@cache"] {
            let Login { user, password, .. } = Address::parse(url).unwrap().login;
            assert_eq!((&*user, &*password), ("app", "a@b/c?d#e:f+"));
        }
    }

    #[test]
    fn a_bad_address_is_refused_with_its_cause() {
        for (url, cause) in [
            ("redis:cache", "must start with"),
            ("redis+ring://cache", "must start with"),
            ("redis://", "host"),
            ("redis://:s3cret", "port"),
            ("redis://s3cret@cache", "write a password"),
            ("redis://a,b", "several hosts"),
            ("redis://cache/orders", "database"),
            ("redis://cache?password=s3cret", "options"),
            ("redis+cluster://a/1", "database 0"),
            ("redis+sentinel://a", "name the master"),
            ("redis+sentinel://a/orders?password=s3cret", "sentinel_password"),
        ] {
            assert!(Address::parse(url).err().unwrap().contains(cause), "{url}");
        }
    }
}
