//! The named formats, the wrappers around them, and the user's own format strings.

use itertools::Itertools;
use serde_json::json;
use weir::replay::log::{ChosenFormat, Fields, LogOptions, Parser, Unreadable};

use super::{Desk, NOON, column, format_flag, list};

/// What every line of `LINES` says.
const CALL: &str = "401 192.0.2.1 POST /v1/login";
const HAPROXY: &str = r#"192.0.2.1:5000 [10/Mar/2027:12:00:00.000] in~ app/a 0/0/1/2/3 401 9 - - ---- 1/1/0/0/0 0/0 "POST /v1/login HTTP/1.1""#;
const COMBINED: &str =
    r#"192.0.2.1 - - [10/Mar/2027:12:00:00 +0000] "POST /v1/login HTTP/1.1" 401 9 "-" "a b""#;

/// Each format's name, and a line or a few in it.
#[rustfmt::skip]
const LINES: &[(&str, &str)] = &[
    ("combined", COMBINED),
    ("common", r#"192.0.2.1 - - [10/Mar/2027:12:00:00 +0000] example.com "POST /v1/login HTTP/1.1" 401 9"#),
    ("common", r#"192.0.2.1 - - [10/Mar/2027:12:00:00 +0000] "example.com" "POST /v1/login HTTP/1.1" 401 9"#),
    ("common", r#"192.0.2.1 - - [10/Mar/2027:12:00:00 +0000] 401 "POST /v1/login HTTP/1.1" 200"#),
    ("common", r#"192.0.2.1 example.com - - [10/Mar/2027:12:00:00 +0000] "POST /v1/login HTTP/1.1" 401 9"#),
    ("common", r#"10.0.0.1:443 192.0.2.1 - - [10/Mar/2027:12:00:00 +0000] "POST /v1/login HTTP/1.1" 401 9"#),
    ("common", r#"203.0.113.9, 192.0.2.1 - - [10/Mar/2027:12:00:00 +0000] "POST /v1/login HTTP/1.1" 401 9"#),
    ("common", r#"192.0.2.1 caller - [10/Mar/2027:12:00:00 +0000] "POST ANY /v1/login HTTP/1.1" 401 9 id"#),
    ("ingress-nginx", r#"192.0.2.1 - - [10/Mar/2027:12:00:00 +0000] "POST /v1/login HTTP/2.0" 401 9 "-" "a" 70 0.002 [shop-web-80] [] 10.1.0.2:80 9 0.002 401 0a1b"#),
    ("ingress-nginx", r#"192.0.2.1 - [192.0.2.1] - - [10/Mar/2027:12:00:00 +0000] "POST /v1/login HTTP/2.0" 401 9 "-" "a" 70 0.002 [shop-web-80] 10.1.0.2:80 9 0.002 401"#),
    ("envoy", r#"[2027-03-10T12:00:00.000Z] "POST /v1/login HTTP/2" 401 - 0 9 3 2 "192.0.2.1" "a" "id" "web" "10.1.0.2:80""#),
    ("istio", r#"[2027-03-10T12:00:00.000Z] "POST /v1/login HTTP/2" 401 - via_upstream - "-" 0 9 3 2 "-" "a "b" c" "id" "web" "10.1.0.2:80" inbound|80|| 127.0.0.6:4000 10.1.0.2:80 192.0.2.1 - default"#),
    ("istio", r#"[2027-03-10T12:00:00.000Z] "POST /v1/login HTTP/2" 401 - "-" "-" 0 9 3 2 "192.0.2.1" "a" "id" "web" "10.1.0.2:80" inbound|80|| - 10.1.0.2:80 10.1.0.3:5000 - default"#),
    ("haproxy", HAPROXY),
    ("haproxy", r#"192.0.2.1:5000 [10/Mar/2027:12:00:00.000] in app/a 0/0/1/2/+3 401 +9 - - ---- 1/1/0/0/0 0/0 {a b|c} {} "POST https://example.com/v1/login HTTP/2.0" 0/0/0/0/0 -/TLSv1.3/AES"#),
    ("alb", r#"h2 2027-03-10T12:00:00.000000Z app/web/1a 192.0.2.1:5000 - -1 -1 -1 401 - 30 9 "POST https://example.com:443/v1/login HTTP/2.0" "a b" - -"#),
    ("alb", r#"h2 2027-03-10T12:00:07.000000Z app/web/1a 192.0.2.1:5000 10.1.0.2:80 0.1 6.8 0.1 401 200 30 9 "POST https://example.com:443/v1/login HTTP/2.0" "a b" AES TLSv1.3 arn:group "Root=1" "example.com" "-" 0 2027-03-10T12:00:00.000000Z "forward" "-""#),
    ("elb", r#"2027-03-10T12:00:00.000000Z web 192.0.2.1:5000 10.1.0.2:80 0.1 0.1 0.1 401 401 30 9 "POST http://example.com:80/v1/login HTTP/1.1" "a" - -"#),
    ("api-gateway-csv", "192.0.2.1,-,-,10/Mar/2027:12:00:00 +0000,POST,/v1/login,HTTP/1.1,401,9,id"),
    ("ltsv", "time:[10/Mar/2027:12:00:00 +0000]\thost:192.0.2.1\tuser:-\treq:POST /v1/login HTTP/1.1\tstatus:401"),
    ("ltsv", "host:example.com\tremote_addr:192.0.2.1\ttime:2027-03-10T12:00:00Z\tmethod:POST\turi:/v1/login\tstatus:401"),
    ("json", r#"{"time":"2027-03-10T12:00:00Z","request_time":0.2,"address":"192.0.2.1","request":"POST /v1/login","status":401}"#),
    ("api-gateway", r#"{"ip":"192.0.2.1","requestTime":"10/Mar/2027:12:00:00 +0000","httpMethod":"POST","resourcePath":"/v1/login","status":"401"}"#),
    ("api-gateway", r#"{"ip":"192.0.2.1","requestTimeEpoch":1804680000000,"httpMethod":"POST","routeKey":"ANY /v1/login","status":"401"}"#),
    ("cloudflare", r#"{"ClientIP":"192.0.2.1","ClientRequestMethod":"POST","ClientRequestURI":"/v1/login?a=b","EdgeEndTimestamp":1804680007000000000,"EdgeResponseStatus":401,"EdgeStartTimestamp":1804680000000000000}"#),
    ("google-lb", r#"{"httpRequest":{"remoteIp":"192.0.2.1","serverIp":"10.1.0.2","requestMethod":"POST","requestUrl":"https://example.com/v1/login","status":401},"receiveTimestamp":"2027-03-10T12:00:07Z","timestamp":"2027-03-10T12:00:00Z"}"#),
    ("cloudfront", "2027-03-10\t12:00:00\tFRA2\t9\t192.0.2.1\tPOST\ta.cloudfront.net\t/v1/login\t401\t-\ta%20b\t-"),
    ("cloudfront", "#Version: 1.0\n#Fields: date time x-edge-location c-ip cs-method cs-uri-stem sc-status\n2027-03-10\t12:00:00\tFRA2\t192.0.2.1\tPOST\t/v1/login\t401"),
    ("iis", "#Fields: date time s-ip cs-method cs-uri-stem cs-uri-query c-ip sc-status sc-substatus\n2027-03-10 12:00:00 10.1.0.2 POST /v1/login a=b 192.0.2.1 401 0"),
    ("w3c", "#Fields: c-ip cs(User-Agent) date time cs-method cs-uri sc-status\n192.0.2.1 \"a b\" 2027-03-10 12:00:00 POST /v1/login 401"),
    ("w3c", "#Fields: date-local time-local c-ip cs-method cs-uri sc-status\n2027-03-10 12:00:00 192.0.2.1 POST example.com/v1/login 401"),
];

fn fields(format: Option<&str>) -> Fields {
    let format = format.map(|text| ChosenFormat::parse(text).unwrap());
    Fields::new(LogOptions { format, ..LogOptions::default() })
}

/// Returns the last line's wrappers and format, and the values of its call.
fn read(fields: &Fields, lines: &str) -> Result<(String, String), Unreadable> {
    let first_kept = fields.names.iter().position(|name| name == "cost").unwrap() - 1;
    let mut parser = Parser::new(fields, None);
    let results = lines.lines().map(|line| {
        let line = parser.parse(line.as_bytes())?;
        assert_eq!(line.time, NOON, "{lines}");
        let values = line.values[first_kept..].iter().filter(|value| !value.is_empty()).join(" ");
        Ok((line.wrappers.iter().chain([&line.format]).join(" "), values))
    });
    results.collect_vec().pop().unwrap()
}

#[test]
fn each_format_is_found_and_can_be_named() {
    let any = fields(None);
    for &(name, lines) in LINES {
        let expected = Ok((name.to_owned(), CALL.to_owned()));
        assert_eq!(read(&any, lines), expected, "{lines}");
        assert_eq!(read(&fields(Some(name)), lines), expected, "{lines}");
    }
    let tls = r#"[10/Mar/2027:12:00:00 +0000] 192.0.2.1 TLSv1.3 AES "GET /a HTTP/1.1" 200"#;
    assert_eq!(read(&any, tls), Ok(("apache-ssl".into(), "192.0.2.1 GET /a".into())));
    let ipv6 = HAPROXY.replace("192.0.2.1", "2001:db8::1");
    assert_eq!(read(&any, &ipv6).unwrap().1, "401 2001:db8::1 POST /v1/login");
    assert_eq!(read(&fields(Some("common")), COMBINED).unwrap().0, "combined");
    assert_eq!(read(&fields(Some("alb")), COMBINED), Err(Unreadable::OtherFormat("combined")));
}

#[test]
fn wrappers_come_off_every_format() {
    let any = fields(None);
    for &(name, line) in LINES.iter().filter(|(_, lines)| !lines.contains('\n')) {
        for (wrappers, prefix) in [
            ("syslog", "Mar  9 01:02:03 10.0.0.5 proxy[7]: "),
            ("syslog", "<134>Mar 19 01:02:03 proxy: "),
            ("syslog", "2027-03-09T01:02:03.4+01:00 10.0.0.5 proxy[7]: "),
            ("syslog", "<134>1 2027-03-09T01:02:03Z 10.0.0.5 proxy 7 - - "),
            ("syslog", r#"<134>1 2027-03-09T01:02:03Z edge proxy 7 - [a b="\] c"][d] "#),
            ("kubernetes", "2027-03-09T01:02:03.123456789Z stdout F "),
            ("kubernetes timestamps", "[pod/web-1/proxy] 2027-03-09T01:02:03Z "),
            ("compose syslog", "web-1   | <134>Mar  9 01:02:03 proxy[7]: "),
        ] {
            let line = format!("{prefix}{line}");
            assert_eq!(
                read(&any, &line),
                Ok((format!("{wrappers} {name}"), CALL.into())),
                "{line}"
            );
        }
        let docker = json!({ "log": format!("{line}\n"), "stream": "stdout", "time": "2027" });
        assert_eq!(read(&any, &docker.to_string()), Ok((format!("docker {name}"), CALL.into())));
    }
}

#[test]
fn what_is_no_request_is_no_call() {
    let any = fields(None);
    for line in [
        "Mar 10 12:00:00 10.0.0.5 haproxy[7]: 192.0.2.1:5000 [10/Mar/2027:12:00:00.000] in/1: SSL handshake failure",
        "192.0.2.1:5000 [10/Mar/2027:12:00:00.000] db db/a 0/0/7 212 -- 1/1/0/0/0 0/0",
        r#"[2027-03-10T12:00:00.000Z] "- - -" 0 - - - "-" 9 9 3 - "-" "-" "-" "-" "10.1.0.2:80" inbound|80|| - 10.1.0.2:80 192.0.2.1:5000 - -"#,
        r#"10.0.0.5 proxy 192.0.2.1 - - [10/Mar/2027:12:00:00 +0000] "GET / HTTP/1.1" 200 9"#,
        r#"{"version":"1.2","address":"192.0.2.1","timestamp":1804680000000}"#,
        "#Fields: date time cs(User-Agent) c-ip\n2027-03-10 12:00:00 a 10.0.0.5 192.0.2.1",
    ] {
        assert!(read(&any, line).is_err(), "{line}");
    }
}

#[test]
fn a_format_string_says_where_everything_is() {
    for (format, line) in [
        (
            "$time_local $upstream_status $remote_addr $request $status",
            "10/Mar/2027:12:00:00 +0000 502, 502 : 200 192.0.2.1 POST /v1/login HTTP/1.1 401",
        ),
        (
            "$time_iso8601 | ${status}; $request_method $host$uri$is_args$args «$remote_addr»",
            "Mar 9 01:02:03 edge nginx: 2027-03-10T12:00:00Z | 401; POST a.b/v1/login?c «192.0.2.1»",
        ),
        (
            r#"%START_TIME(%s)% 100%% \"%REQ(:METHOD)% %PATH(NQ)%\" %RESPONSE_CODE% %REQ(CLIENT-IP)% %DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%\n"#,
            r#"1804680000 100% "POST /v1/login" 401 203.0.113.9 192.0.2.1"#,
        ),
    ] {
        let fields = fields(Some(format));
        assert_eq!(read(&fields, line).map(|it| it.1), Ok(CALL.into()), "{format}");
        assert_eq!(read(&fields, COMBINED), Err(Unreadable::NotAsChosen), "{format}");
    }
}

#[test]
fn w3c_columns_may_change_anywhere_and_times_stay_in_utc() {
    let desk = Desk::new("");
    // Each part is longer than a block.
    let rows = format!("2027-03-10 12:00:00 192.0.2.1 192.0.2.2 /#Fields:{}\n", "x".repeat(8000));
    let parts = ["c-ip s-ip", "s-ip c-ip"]
        .map(|columns| format!("#Fields: date time {columns} x\n{}", rows.repeat(300)));
    desk.write("log", parts.concat());
    let decisions = desk.decisions("log --timezone Asia/Tokyo");
    let clients = column(&decisions, "client").into_iter().dedup_with_count().collect_vec();
    assert_eq!(clients, [(300, "192.0.2.1".to_owned()), (300, "192.0.2.2".to_owned())]);
    assert_eq!(decisions[0]["time"], "2027-03-10T12:00:00Z");
}

#[test]
fn reports_begin_with_each_format_and_a_line_as_it_was_understood() {
    let desk = Desk::new("");
    let haproxy = format!("Mar 10 12:00:00 10.0.0.5 haproxy[7]: {HAPROXY}\n");
    let with_key = COMBINED.replace("- -", "- hush").replace("/login", "/hush/a1b2c3");
    desk.write("log", format!("{with_key}\n{haproxy}{haproxy}"));
    let head = "Format: haproxy in syslog, for 2 calls.
log:2 is read as time=2027-03-10T12:00:00Z remote_address=192.0.2.1 method=POST path=/v1/login response_status=401
Format: combined, for 1 call.
log:1 is read as time=2027-03-10T12:00:00Z remote_address=192.0.2.1 api_key=*** method=POST path=/v1/***/*** response_status=401

Read log, ";
    for text in [desk.run("replay log --html page.html").out, desk.run("suggest log").err] {
        assert!(text.starts_with(head), "{text}");
    }
    assert!(desk.read("page.html").contains("Format: haproxy in syslog"));
    assert_eq!(column(list(&desk.json("replay log")["formats"]), "line"), ["2", "1"]);
}

#[test]
fn flags_name_the_fields_of_any_format() {
    let desk = Desk::new("");
    let custom = format_flag("$msec $http_x_org");
    let forwarded = format!(r#"{COMBINED} "0.2" "203.0.113.9""#);
    for (log, flags, client) in [
        ("1804680000 acme", &*format!("{custom} --tenant-field x-org"), "acme"),
        ("1804680000 acme", &format!("{custom} --tenant-field $http_x_org"), "acme"),
        ("1804680000 acme", "--time-field 1 --tenant-field 2", "acme"),
        ("ts=1804680000 org=acme", "--tenant-field org", "acme"),
        ("acme [10/Mar/2027:12:00:00 +0000]", "--tenant-field 1", "acme"),
        (&format!("{COMBINED} tenant=acme"), "", "acme"),
        (&forwarded, "--trusted-proxies 192.0.2.1 --field forwarded_for=11", "203.0.113.9"),
        (
            "#Fields: date time cs-uri-query\n2027-03-10 12:00:00 o=acme",
            "--tenant-field ?o",
            "acme",
        ),
    ] {
        desk.write("log", log);
        assert_eq!(column(&desk.decisions(&format!("log {flags}")), "client"), [client], "{log}");
    }
}

#[test]
fn a_log_that_fits_no_format_is_an_error_that_shows_its_fields() {
    let desk = Desk::new("");
    let unquoted = "192.0.2.1 - - [10/Mar/2027:12:00:00 +0000] GET /a sk-42secret";
    let forwarded = format!(r#"{COMBINED} "0.2" "203.0.113.9""#);
    for (log, flags, expected) in [
        (
            r#"{"seenAt":1,"peer":{"api_token":"sk-42secret"}}"#,
            "",
            "fields: seenAt, peer.api_token\n",
        ),
        ("seen_at;api_token\n1804680000;sk-42secret", "", "fields: seen_at, api_token\n"),
        ("seen_at:1\tapi_token:sk-42secret", "", "fields: seen_at, api_token\n"),
        ("#Fields: date time s-ip\n2027-03-10 12:00:00 ::1", "", "fields: date, time, s-ip\n"),
        ("GET sk-42secret 192.0.2.1", "", "fields by place: 1=GET, 2=***, 3=192.0.2.1\n"),
        (unquoted, "", "begins like the common format, but no request follows"),
        (&forwarded, "--trusted-proxies 192.0.2.1", "no forwarded address was found"),
        (COMBINED, "--format haproxy", "its format is combined"),
        (COMBINED, "--format $msec|$remote_addr", "it does not fit --format"),
        (COMBINED, "--format nginx", "give one of common, combined, "),
        (COMBINED, "--format $status$msec", "nothing stands between `status` and `msec`"),
        (COMBINED, "--format %h␣%t", "`%h` is not one of Envoy's commands"),
    ] {
        desk.write("log", log);
        let said = desk.error(&format!("replay log {flags}"));
        assert!(said.contains(expected) && !said.contains("42secret"), "{said}");
    }
    // Among sound lines, such a line is damage, and counts.
    desk.write("log", [COMBINED, unquoted, COMBINED].join("\n"));
    let report = desk.json("replay log");
    assert_eq!([&report["requests"], &report["partly_read"]], [3, 1]);
}

#[test]
fn damage_never_panics_a_reader() {
    let mut random = fastrand::Rng::with_seed(3);
    let (fields, mut readable) = (fields(None), 0);
    let mut parser = Parser::new(&fields, None);
    for _ in 0..5_000 {
        let prefix = ["", "<1>1 - - - - - [é] ", "2027-03-10T12:00:00Z stdout F "];
        let mut text = [prefix[random.usize(..3)], LINES[random.usize(..LINES.len())].1].concat();
        let at = random.usize(..text.len());
        if text.is_char_boundary(at) {
            let put = ["\"", "\\", "]", " ", "é", "\t", ":", ",", "\n"];
            text.insert_str(at, put[random.usize(..put.len())]);
        }
        readable += text.lines().filter(|line| parser.parse(line.as_bytes()).is_ok()).count();
    }
    assert!(readable > 2_000, "{readable}");
}
