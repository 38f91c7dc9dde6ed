//! The formats that Weir knows by name, as data.
//!
//! A format whose fields have names lists those names. A format whose fields have places is among
//! the [`LAYOUTS`].

use std::ptr;

use super::fields::{ADDRESS, DATE, FORWARDED, KEY, METHOD, PATH, QUERY, SECOND_KEY, STATUS, TIME};

/// A format of access logs. Only letters and digits count in the names of its fields.
pub struct Format {
    pub name: &'static str,
    /// The more general format that this is a case of.
    pub case_of: Option<&'static Format>,
    /// Any of these fields tells this format from the more general one.
    pub signs: &'static str,
    /// The format's own names for some values, best first. They rank below the usual names.
    pub fields: &'static [(usize, &'static str)],
}

impl Format {
    const fn new(name: &'static str) -> Self {
        Self { name, case_of: None, signs: "", fields: &[] }
    }

    const fn case(name: &'static str, of: &'static Self, signs: &'static str) -> Self {
        Self { case_of: Some(of), signs, ..Self::new(name) }
    }

    /// Returns whether this is the other format, or a case of it.
    pub fn is(&self, other: &Self) -> bool {
        ptr::eq(self, other) || self.case_of.is_some_and(|general| general.is(other))
    }
}

/// The formats that `--format` can name.
pub static NAMED: [&Format; 22] = [
    &COMMON,
    &COMBINED,
    &INGRESS_NGINX,
    &APACHE_SSL,
    &ENVOY,
    &ISTIO,
    &HAPROXY,
    &ALB,
    &ELB,
    &API_GATEWAY_CSV,
    &W3C,
    &CLOUDFRONT,
    &IIS,
    &LTSV,
    &CSV,
    &JSON,
    &CADDY,
    &TRAEFIK,
    &KONG,
    &API_GATEWAY,
    &CLOUDFLARE,
    &GOOGLE_LB,
];

pub static COMMON: Format = Format::new("common");
static COMBINED: Format = Format::case("combined", &COMMON, "");
static INGRESS_NGINX: Format = Format::case("ingress-nginx", &COMBINED, "");
static APACHE_SSL: Format = Format::new("apache-ssl");
static ENVOY: Format = Format::new("envoy");
static ISTIO: Format = Format::case("istio", &ENVOY, "");
static HAPROXY: Format = Format::new("haproxy");
static ALB: Format = Format::new("alb");
static ELB: Format = Format::new("elb");
static API_GATEWAY_CSV: Format = Format::new("api-gateway-csv");

pub static W3C: Format = Format {
    fields: &[
        (DATE, "datelocal"),
        (ADDRESS, "cip"),
        (FORWARDED, "csxforwardedfor"),
        (KEY, "csxapikey"),
        (SECOND_KEY, "csauthorization"),
        (METHOD, "csmethod"),
        (PATH, "csuristem csuri"),
        (QUERY, "csuriquery"),
        (STATUS, "scstatus"),
    ],
    ..Format::new("w3c")
};
static CLOUDFRONT: Format = Format::case("cloudfront", &W3C, "xedgelocation");
static IIS: Format = Format::case("iis", &W3C, "scsubstatus scwin32status");

pub static LTSV: Format = Format::new("ltsv");
pub static CSV: Format = Format::new("csv");

pub static JSON: Format = Format::new("json");
static CADDY: Format = Format::case("caddy", &JSON, "requestremoteip requestremoteaddr");
static TRAEFIK: Format = Format::case("traefik", &JSON, "clienthost downstreamstatus");
static KONG: Format = Format::case("kong", &JSON, "latencieskong");
static API_GATEWAY: Format = Format {
    fields: &[
        (TIME, "requesttimeepoch requesttime"),
        (ADDRESS, "identitysourceip"),
        (PATH, "resourcepath routekey"),
    ],
    ..Format::case("api-gateway", &JSON, "resourcepath routekey requesttimeepoch")
};
static CLOUDFLARE: Format = Format {
    fields: &[
        (TIME, "edgestarttimestamp edgeendtimestamp"),
        (METHOD, "clientrequestmethod"),
        (PATH, "clientrequesturi clientrequestpath"),
        (STATUS, "edgeresponsestatus"),
    ],
    ..Format::case("cloudflare", &JSON, "edgestarttimestamp edgeendtimestamp")
};
static GOOGLE_LB: Format = Format {
    fields: &[
        (ADDRESS, "httprequestremoteip"),
        (METHOD, "httprequestrequestmethod"),
        (PATH, "httprequestrequesturl"),
        (STATUS, "httprequeststatus"),
    ],
    ..Format::case("google-lb", &JSON, "httprequestremoteip")
};

/// Lines that fit the user's own format string are in this format.
pub static CUSTOM: Format = Format::new("custom");
/// Lines that are read only through the fields that the user named are in this format.
pub static WORDS: Format = Format::new("words");

/// A stretch of a line of text, and the stretches that may follow it.
pub struct Layout {
    /// A line that fits this far is in this format. With `None`, it stays in the one that it was.
    pub format: Option<&'static Format>,
    /// The fields, written as in nginx's `log_format`. Some names say what a value must look like.
    pub text: &'static str,
    /// The first of these that fits is read next. If none does, the rest of the line is left.
    pub then: &'static [Layout],
}

const fn layout(format: &'static Format, text: &'static str, then: &'static [Layout]) -> Layout {
    Layout { format: Some(format), text, then }
}

const fn more(text: &'static str, then: &'static [Layout]) -> Layout {
    Layout { format: None, text, then }
}

/// The ways in which a line of text may begin. The first that fits is taken.
pub static LAYOUTS: &[Layout] = &[
    layout(&COMMON, "$remote_addr - $remote_user [$time_local]", COMMON_REQUEST),
    layout(&ENVOY, r#"[$start_time] "$request" $response_code"#, ENVOY_DETAILS),
    // This is `option httplog` and `httpslog`. `$state` takes in cookies, queues and captures.
    layout(
        &HAPROXY,
        "$client_ip:$client_port [$time_local] $frontend $backend $timers $status $bytes_sent \
         $state \"$request\"",
        &[],
    ),
    // A load balancer's first time is that of the response, so `$start_time` ranks above it.
    layout(
        &ALB,
        "$type $time $elb $client_ip:$client_port $target $request_seconds $target_seconds \
         $response_seconds $status $target_status $bytes_received $bytes_sent \"$request\"",
        &[more(
            r#""$http_user_agent""#,
            &[more(r#"$cipher $tls $group "$trace" "$domain" "$cert" $rule $start_time"#, &[])],
        )],
    ),
    layout(
        &ELB,
        "$time $elb $client_ip:$client_port $target $request_seconds $target_seconds \
         $response_seconds $status $target_status $bytes_received $bytes_sent \"$request\"",
        &[more(r#""$http_user_agent""#, &[])],
    ),
    layout(
        &APACHE_SSL,
        r#"[$time_local] $client_ip $ssl_protocol $ssl_cipher "$request""#,
        &[more("$bytes_sent", &[])],
    ),
    // The common format often has a virtual host before or after the client.
    layout(&COMMON, "$server_name $client_ip - $remote_user [$time_local]", COMMON_REQUEST),
    layout(&COMMON, "$client_ip $server_name - $remote_user [$time_local]", COMMON_REQUEST),
    layout(&COMMON, "$server_name $remote_addr - $remote_user [$time_local]", COMMON_REQUEST),
    // Early versions of ingress-nginx repeat the address.
    layout(&COMMON, "$client_ip - [$real_ip] - $remote_user [$time_local]", COMMON_REQUEST),
    // API Gateway logs the caller where other servers have a dash.
    layout(&COMMON, "$client_ip $caller $remote_user [$time_local]", COMMON_REQUEST),
    layout(&COMMON, "$client_ip $remote_user [$time_local]", COMMON_REQUEST),
    // These are CloudFront's standard fields, for lines that have lost their `#Fields`.
    layout(
        &CLOUDFRONT,
        "$date\t$time\t$x_edge_location\t$bytes_sent\t$client_ip\t$cs_method\t$cs_host\t\
         $cs_uri_stem\t$status\t$http_referer\t$http_user_agent\t$cs_uri_query",
        &[more(
            "$cs_cookie\t$x_edge_result_type\t$x_edge_request_id\t$x_host_header\t$cs_protocol\t\
             $cs_bytes\t$time_taken\t$http_x_forwarded_for",
            &[],
        )],
    ),
    layout(
        &API_GATEWAY_CSV,
        "$client_ip,$caller,$user,$time_local,$method,$path,$protocol,$status,$bytes_sent,$id",
        &[],
    ),
];

static COMMON_REQUEST: &[Layout] = &[
    more(r#""$request" $status"#, COMMON_BYTES),
    more(r#"$status "$request""#, COMMON_BYTES),
    more(r#"$host "$request" $status"#, COMMON_BYTES),
    // The line is damaged, or cut short.
    more(r#""$request""#, &[]),
];
static COMMON_BYTES: &[Layout] = &[more(
    "$body_bytes_sent",
    &[layout(&COMBINED, r#""$http_referer" "$http_user_agent""#, AFTER_COMBINED)],
)];
static AFTER_COMBINED: &[Layout] = &[
    more(r#""$http_x_forwarded_for""#, &[]),
    layout(&INGRESS_NGINX, "$request_length $duration [$proxy_upstream_name]", &[]),
    more("$x_forwarded_for", &[]),
];

/// Each of Istio's formats over the years has other details before the sizes.
static ENVOY_DETAILS: &[Layout] = &[
    more("$flags $bytes_received $bytes_sent", ENVOY_HEADERS),
    layout(
        &ISTIO,
        r#"$flags "$mixer_status" "$failure" $bytes_received $bytes_sent"#,
        ENVOY_HEADERS,
    ),
    layout(&ISTIO, r#"$flags $details "$failure" $bytes_received $bytes_sent"#, ENVOY_HEADERS),
    layout(&ISTIO, r#"$flags "$failure" $bytes_received $bytes_sent"#, ENVOY_HEADERS),
];
static ENVOY_HEADERS: &[Layout] = &[more(
    r#"$duration $service_time "$http_x_forwarded_for""#,
    &[more(
        r#""$http_user_agent" "$http_x_request_id" "$authority" "$upstream_host""#,
        &[layout(&ISTIO, "$cluster $upstream_local $downstream_local $sidecar_peer", &[])],
    )],
)];
