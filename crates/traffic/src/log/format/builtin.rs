//! What servers and gateways write by default. Text formats are all in nginx's notation.

/// Attributes, each with the fields that give it, best first. A field of the attribute's own name
/// outranks them unless it is listed.
pub(in crate::log) type Aliases = &'static [(&'static str, &'static [&'static str])];

pub(in crate::log) struct TextFormat {
    /// What `--log-format` calls it. The first name is the one reported.
    pub names: &'static [&'static str],
    /// In pieces, so that formats can share their start.
    pub template: &'static [&'static str],
    /// Beside [`VARIABLES`].
    pub aliases: Aliases,
    /// Whether it is one that people extend, so that a bare number at its end is the latency.
    pub is_extended: bool,
    /// Whether quotes and backslashes in its values are escaped.
    pub escapes: bool,
}

pub(in crate::log) struct JsonFormat {
    pub names: &'static [&'static str],
    /// The fields that together tell this format from others.
    pub signature: &'static [&'static str],
    /// A field of every request, where the server writes other messages to the same log.
    pub request_mark: Option<&'static str>,
    /// A field that names the logger, and how its value starts on a request's line.
    pub logger: Option<(&'static str, &'static str)>,
    /// Attributes that the field of the same name does not give.
    pub false_friends: &'static [&'static str],
    /// The field that holds `GET /path HTTP/1.1`.
    pub request_line: Option<&'static str>,
    pub aliases: Aliases,
}

pub(in crate::log) const TIME_VARIABLES: &[&str] = &["msec", "time_iso8601", "time_local"];

/// The attributes that nginx's variables give.
pub(in crate::log) const VARIABLES: Aliases = &[
    ("time", TIME_VARIABLES),
    ("ip", &["remote_addr", "downstream_remote_address", "http_x_real_ip", "http_x_forwarded_for"]),
    ("forwarded_for", &["http_x_forwarded_for", "proxy_add_x_forwarded_for", "x_forwarded_for"]),
    ("x_forwarded_for", &["http_x_forwarded_for"]),
    ("user", &["remote_user"]),
    ("host", &["http_host", "vhost", "server_name"]),
    ("method", &["request_method"]),
    ("path", &["request_uri", "request_target", "uri", "document_uri"]),
    ("bytes", &["body_bytes_sent", "bytes_sent"]),
    ("referer", &["http_referer"]),
    ("agent", &["http_user_agent"]),
    ("request_time", &["upstream_response_time"]),
];

const CLIENT: &str = "$remote_addr $ident $remote_user [$time_local] ";
const REQUEST: &str = r#""$request" $status $body_bytes_sent"#;
const BROWSER: &str = r#" "$http_referer" "$http_user_agent""#;
const INGRESS_TIMING: &str = " $request_length $request_time [$proxy_upstream_name] ";
const INGRESS_UPSTREAM: &str =
    "$upstream_addr $upstream_response_length $upstream_response_time $upstream_status $req_id";
const ENVOY_START: &str = r#"[$time_iso8601] "$request" $status $response_flags "#;
const ENVOY_END: &str = r#"$bytes_received $bytes_sent $duration_ms $upstream_service_time "$http_x_forwarded_for" "$http_user_agent" "$request_id" "$http_host" "$upstream_host""#;
const LOAD_BALANCER: &str = r#"$time_iso8601 $elb $remote_addr:$remote_port $target $request_processing_time $target_processing_time $response_processing_time $status $target_status_code $bytes_received $bytes_sent "$request" "$http_user_agent""#;
const LOAD_BALANCER_ALIASES: Aliases =
    &[("host", &["request_host"]), ("request_time", &["target_processing_time"])];

const fn fixed(names: &'static [&str], template: &'static [&str]) -> TextFormat {
    TextFormat { names, template, aliases: &[], is_extended: false, escapes: true }
}

const fn extended(names: &'static [&str], template: &'static [&str]) -> TextFormat {
    TextFormat { is_extended: true, ..fixed(names, template) }
}

const fn unescaped(names: &'static [&str], template: &'static [&str]) -> TextFormat {
    TextFormat { escapes: false, ..fixed(names, template) }
}

/// A format comes before any that is the start of it.
pub(in crate::log) const TEXT_FORMATS: &[TextFormat] = &[
    fixed(
        &["ingress-nginx"],
        &[
            CLIENT,
            REQUEST,
            BROWSER,
            INGRESS_TIMING,
            "[$proxy_alternative_upstream_name] ",
            INGRESS_UPSTREAM,
        ],
    ),
    fixed(&["ingress-nginx"], &[CLIENT, REQUEST, BROWSER, INGRESS_TIMING, INGRESS_UPSTREAM]),
    fixed(
        &["traefik"],
        &[CLIENT, REQUEST, BROWSER, r#" $request_count "$router" "$server_url" ${duration_ms}ms"#],
    ),
    fixed(&["kong"], &[CLIENT, REQUEST, BROWSER, r#" kong_request_id: "$kong_request_id""#]),
    fixed(
        &["apisix"],
        &[
            CLIENT,
            "$http_host ",
            REQUEST,
            " $request_time",
            BROWSER,
            r#" $upstream_addr $upstream_status $upstream_response_time "$upstream_url""#,
        ],
    ),
    fixed(
        &["haproxy"],
        &[
            CLIENT,
            REQUEST,
            r#" "" "" $remote_port $millisecond "$frontend" "$backend" "$server" "#,
            "$receive_ms $queue_ms $connect_ms $response_ms $duration_ms $state_and_captures",
        ],
    ),
    extended(&["main", "nginx"], &[CLIENT, REQUEST, BROWSER, r#" "$http_x_forwarded_for""#]),
    extended(&["combined", "nginx", "apache", "tomcat", "kong"], &[CLIENT, REQUEST, BROWSER]),
    extended(&["common", "apache", "tomcat"], &[CLIENT, REQUEST]),
    extended(&["vhost_combined", "apache"], &["$host ", CLIENT, REQUEST, BROWSER]),
    extended(&["vhost_common", "apache"], &["$host ", CLIENT, REQUEST]),
    unescaped(
        &["istio"],
        &[
            ENVOY_START,
            r#"$response_code_details $connection_termination_details "$upstream_transport_failure_reason" "#,
            ENVOY_END,
            " $upstream_cluster $upstream_local_address $downstream_local_address",
            " $downstream_remote_address $requested_server_name $route_name",
        ],
    ),
    unescaped(&["envoy"], &[ENVOY_START, ENVOY_END]),
    TextFormat {
        aliases: &[("host", &["request_host"])],
        ..fixed(
            &["haproxy"],
            &[
                "$remote_addr:$remote_port [$time_local] $frontend $backend/$server ",
                "$receive_ms/$queue_ms/$connect_ms/$response_ms/$duration_ms $status $bytes_sent ",
                "$request_cookie $response_cookie $termination_state $connections ",
                r#"$queues_and_captures "$request""#,
            ],
        )
    },
    TextFormat {
        aliases: LOAD_BALANCER_ALIASES,
        ..fixed(&["alb", "aws"], &["$type ", LOAD_BALANCER])
    },
    TextFormat { aliases: LOAD_BALANCER_ALIASES, ..fixed(&["elb", "aws"], &[LOAD_BALANCER]) },
];

/// Stands for a template from `--log-format`.
pub(in crate::log) const GIVEN: TextFormat = fixed(&["the given format"], &[]);

/// The W3C extended format, whose template is the log's own `#Fields` line.
pub(in crate::log) const W3C: TextFormat =
    TextFormat { aliases: W3C_FIELDS, ..unescaped(&["w3c"], &[]) };

const W3C_FIELDS: Aliases = &[
    ("ip", &["c-ip"]),
    ("forwarded_for", &["cs(X-Forwarded-For)", "x-forwarded-for"]),
    ("user", &["cs-username"]),
    ("host", &["x-host-header", "cs-host", "cs(Host)"]),
    ("method", &["cs-method"]),
    ("path", &["cs-uri-stem", "cs-uri"]),
    ("status", &["sc-status"]),
    ("bytes", &["sc-bytes"]),
    ("referer", &["cs(Referer)"]),
    ("agent", &["cs(User-Agent)"]),
    ("request_time", &["time-taken-fracsec", "time-taken"]),
    ("latency_ms", &["time-taken-ms"]),
    ("latency_us", &["time-taken-us"]),
    ("latency_ns", &["time-taken-ns"]),
];

const JSON: JsonFormat = JsonFormat {
    names: &[],
    signature: &[],
    request_mark: None,
    logger: None,
    false_friends: &[],
    request_line: None,
    aliases: &[],
};

pub(in crate::log) const JSON_FORMATS: &[JsonFormat] = &[
    JsonFormat {
        names: &["caddy"],
        signature: &["ts", "request.uri", "duration"],
        request_mark: Some("request"),
        // A failed request has a second line, from `http.log.error`.
        logger: Some(("logger", "http.log.access")),
        aliases: &[
            ("ip", &["request.client_ip", "request.remote_ip", "request.remote_addr"]),
            ("forwarded_for", &["request.headers.X-Forwarded-For"]),
            ("user", &["user_id"]),
            ("host", &["request.host"]),
            ("method", &["request.method"]),
            ("path", &["request.uri"]),
            ("bytes", &["size"]),
            ("referer", &["request.headers.Referer"]),
            ("agent", &["request.headers.User-Agent"]),
            ("request_time", &["duration"]),
        ],
        ..JSON
    },
    JsonFormat {
        names: &["kong"],
        signature: &["started_at", "latencies.request"],
        request_mark: Some("latencies"),
        aliases: LOGGER_PLUGIN,
        ..JSON
    },
    JsonFormat {
        names: &["apisix"],
        signature: &["start_time", "request.uri", "response.status"],
        request_mark: Some("request"),
        aliases: LOGGER_PLUGIN,
        ..JSON
    },
    JsonFormat {
        names: &["traefik"],
        signature: &["RequestPath", "DownstreamStatus"],
        request_mark: Some("DownstreamStatus"),
        aliases: &[
            ("time", &["StartUTC", "StartLocal", "time"]),
            ("ip", &["ClientHost", "ClientAddr"]),
            ("forwarded_for", &["request_X-Forwarded-For"]),
            ("user", &["ClientUsername"]),
            ("host", &["RequestHost"]),
            ("method", &["RequestMethod"]),
            ("path", &["RequestPath"]),
            ("status", &["DownstreamStatus"]),
            ("bytes", &["DownstreamContentSize"]),
            ("referer", &["request_Referer"]),
            ("agent", &["request_User-Agent"]),
            ("latency_ns", &["Duration"]),
        ],
        ..JSON
    },
    JsonFormat {
        names: &["envoy", "istio"],
        signature: &["response_code", "response_flags"],
        request_mark: Some("response_code"),
        aliases: &[
            ("time", &["start_time"]),
            ("ip", &["downstream_remote_address", "x_forwarded_for"]),
            ("forwarded_for", &["x_forwarded_for"]),
            ("host", &["authority", ":authority"]),
            ("path", &["x-envoy-origin-path"]),
            ("status", &["response_code"]),
            ("bytes", &["bytes_sent"]),
            ("agent", &["user_agent"]),
            ("latency_ms", &["duration"]),
        ],
        ..JSON
    },
    JsonFormat {
        names: &["tomcat"],
        signature: &["logicalUserName", "statusCode"],
        false_friends: &["host"],
        request_line: Some("request"),
        aliases: &[
            ("ip", &["remoteAddr", "remoteAddr-remote", "host"]),
            ("forwarded_for", &["requestHeaders.X-Forwarded-For"]),
            ("user", &["user"]),
            ("host", &["requestHeaders.Host", "localServerName"]),
            ("path", &["request_target"]),
            ("method", &["request_method"]),
            ("status", &["statusCode"]),
            ("bytes", &["size", "byteSentNC"]),
            ("referer", &["requestHeaders.Referer"]),
            ("agent", &["requestHeaders.User-Agent"]),
            ("latency_ms", &["elapsedTimeS-ms"]),
            ("latency_us", &["elapsedTime", "elapsedTimeS-us"]),
            ("latency_ns", &["elapsedTimeS-ns"]),
            ("request_time", &["elapsedTimeS-fracsec", "elapsedTimeS", "elapsedTimeS-s"]),
        ],
        ..JSON
    },
    JsonFormat {
        names: &["cloudfront"],
        signature: &["c-ip", "x-edge-location"],
        aliases: W3C_FIELDS,
        ..JSON
    },
    JsonFormat {
        names: &["nginx", "ingress-nginx", "apisix"],
        signature: &["remote_addr"],
        request_line: Some("request"),
        aliases: VARIABLES,
        ..JSON
    },
];

/// Kong's and APISIX's logging plugins differ only in their time and latency.
const LOGGER_PLUGIN: Aliases = &[
    ("time", &["started_at", "start_time"]),
    ("ip", &["client_ip"]),
    ("forwarded_for", &["request.headers.x-forwarded-for"]),
    ("user", &["consumer.username"]),
    // As sluicegate's plugins name them. APISIX logs no name of a route or a service.
    ("consumer", &["consumer.username", "consumer.id"]),
    ("route", &["route.name", "route.id"]),
    ("service", &["service.name", "service.id"]),
    ("host", &["request.headers.host"]),
    ("method", &["request.method"]),
    ("path", &["request.uri"]),
    ("status", &["response.status"]),
    ("bytes", &["response.size"]),
    ("referer", &["request.headers.referer"]),
    ("agent", &["request.headers.user-agent"]),
    ("latency_ms", &["latencies.request", "latency"]),
];
