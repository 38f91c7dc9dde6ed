//! Single lines of each format.

use itertools::Itertools;
use weir::replay::log::{Fields, LogOptions, Parser, Unreadable, parse_line};

use super::NOON;

const COMBINED: &str =
    r#"192.0.2.1 - - [10/Mar/2027:13:00:00 +0100] "GET /a?b=c HTTP/1.1" 200 5 "-" "x \"y\" z""#;
const ENVOY: &str = r#"[2027-03-10T12:00:00.000Z] "GET /a HTTP/2" 200 - 0 5 3 2 "203.0.113.9,192.0.2.1" "x" "id" "host" "10.0.0.2:80""#;
const KONG: &str = r#"{"request":{"uri":"\/a","method":"GET","headers":{"authorization":"REDACTED"}},"consumer":{"id":"7","username":"acme","tags":["eu","tier:pro"]},"client_ip":"192.0.2.1","started_at":1804680000000}"#;

fn read(line: &str) -> String {
    let (time, values) = parse_line(line.as_bytes()).unwrap_or_else(|why| panic!("{why}: {line}"));
    assert_eq!(time, NOON, "{line}");
    values.iter().map(|(name, value)| format!("{name}={value}")).join(" ")
}

#[test]
fn each_format_gives_the_same_call() {
    for line in [
        COMBINED,
        ENVOY,
        r#"192.0.2.1 - - [10/Mar/2027:12:00:00 +0000] "GET /a HTTP/1.0" 200 5"#,
        r#"example.com:443 192.0.2.1 - - [10/Mar/2027:12:00:00 +0000] "GET http://example.com/a HTTP/1.1" 200 5"#,
        r#"web-1  | 192.0.2.1 - - [2027-03-10T12:00:00+00:00] "GET /a HTTP/1.1" 200 5"#,
        r#"[2027-03-10T12:00:00.000Z] "GET /a HTTP/1.1" 200 - via_upstream - "-" 0 5 3 2 "192.0.2.1" "x" "id" "host" "10.0.0.2:80" out"#,
        r#"{"time_local":"10/Mar/2027:12:00:00 +0000","remote_addr":"192.0.2.1","request":"GET /a HTTP/1.1"}"#,
        r#"{"agent":"\x22x\x22","msec":"1804680000.000","remote_addr":"192.0.2.1","request_method":"GET","uri":"/a"}"#,
        r#"2027-03-10T12:00:07Z stdout F {"start_time":"2027-03-10T12:00:00Z","x-forwarded-for":"192.0.2.1","method":"GET","path":"/a"}"#,
    ] {
        assert_eq!(read(line), "remote_address=192.0.2.1 method=GET path=/a", "{line}");
    }
    assert_eq!(read(KONG), "remote_address=192.0.2.1 tenant=acme method=GET path=/a tier=pro");
}

#[test]
fn times_may_be_spelled_in_many_ways() {
    for time in [
        "2027-03-10T07:00:00-05:00",
        "2027-03-10T17:30:00+0530",
        "2027-03-10 12:00:00",
        "2027-03-10 12:00:00,000",
        "2027-03-10 13:00:00 +0100",
        "2027-03-10 12:00:00 UTC",
        "2027/03/10 12:00",
        "10.03.2027 12:00:00",
        "10 March 2027 12:00:00",
        "Mar 10, 2027 @ 12:00:00.000",
        "Mar 10, 2027 12:00:00 PM",
        "Wed, 10 Mar 2027 12:00:00 GMT",
        "1804680000",
        "1804680000.0009",
        "1804680000000",
        "1804680000000000000",
    ] {
        assert_eq!(read(&format!(r#"{{"time":"{time}","tenant":"a"}}"#)), "tenant=a");
    }
    for time in ["13/13/2027 12:00:00", "2027-03-10", "46456.5", "2027-02-30T12:00:00Z", "NaN"] {
        let line = format!(r#"{{"time":"{time}","tenant":"a"}}"#);
        assert_eq!(parse_line(line.as_bytes()), Err(Unreadable::BadTime), "{time}");
    }
    let on = |date| parse_line(format!(r#"{{"time":"{date} 12:00","tenant":"a"}}"#).as_bytes());
    assert_eq!(on("03/10/2027"), Err(Unreadable::UnclearDate));
    for date in ["13/03/2027", "3/13/2027"] {
        assert_eq!(on(date).unwrap().0, NOON + 3 * 86_400_000, "{date}");
    }
    for millis in 0..1000 {
        let line = format!(r#"{{"ts":1804680000.{millis:03},"tenant":"a"}}"#);
        assert_eq!(parse_line(line.as_bytes()).unwrap().0, NOON + millis);
    }
}

#[test]
fn a_line_with_time_and_client_counts_whatever_else_is_damaged() {
    let start = "192.0.2.1 - - [10/Mar/2027:12:00:00 +0000]";
    for rest in [&b""[..], b" \"GET /a", b" \"\\x16\\x03\" 400", b" \"\xff\xfe\0 ["] {
        let (time, values) = parse_line(&[start.as_bytes(), rest].concat()).unwrap();
        assert_eq!((time, &*values[0].1), (NOON, "192.0.2.1"));
    }
    assert_eq!(read(r#"{"ts":1804680000,"tenant":"a","cost":"many","path":"/cu"#), "tenant=a");
    assert_eq!(read(r#"{"ts":1804680000,"tenant":"a","cost":"1,200"}"#), "cost=1200 tenant=a");
    assert_eq!(parse_line(br#"{"ts":1804680000}"#), Err(Unreadable::NoClient));
    assert_eq!(parse_line(b"192.0.2.1 - - [10/Mar"), Err(Unreadable::BadTime));
    assert_eq!(parse_line(b"nginx is starting"), Err(Unreadable::NoFormat));
}

#[test]
fn flags_name_the_fields_that_a_format_does_not() {
    let line = r#"192.0.2.1 - caf\xC3\xA9 [10/Mar/2027:12:00:00 +0000] "GET /a?key=k%2B1 HTTP/1.1" 200 512 "-" "x" org="big co" 7"#;
    for (name, field, expected) in [
        ("tenant", "user", "café"),
        ("tenant", "org", "big co"),
        ("api_key", "?key", "k+1"),
        ("api_key", "none", ""),
        ("cost", "11", "7"),
        ("cost", "bytes", "512"),
        ("browser", "user-agent", "x"),
    ] {
        let fields = vec![(name.to_owned(), field.to_owned())];
        let fields = Fields::new(LogOptions { fields, ..LogOptions::default() });
        let place = fields.names.iter().position(|other| other == name).unwrap();
        let mut parser = Parser::new(&fields, None);
        assert_eq!(parser.parse(line.as_bytes()).unwrap().values[place], expected, "{field}");
    }
}

#[test]
fn damage_never_gives_a_value_that_the_spool_could_not_keep() {
    let mut random = fastrand::Rng::with_seed(7);
    let (fields, mut readable) = (Fields::new(LogOptions::default()), 0);
    let mut parser = Parser::new(&fields, None);
    for _ in 0..20_000 {
        let mut line = [COMBINED, ENVOY, KONG][random.usize(..3)].as_bytes().to_vec();
        for _ in 0..random.usize(1..5) {
            let at = random.usize(..line.len());
            let put = ["\"", "\\", "[", "]", " ", "é", "\\n", "\\x0A", "{", "=", "?", "9", ""];
            line.splice(at..at + random.usize(..2), put[random.usize(..put.len())].bytes());
        }
        if let Ok(line) = parser.parse(&line) {
            assert!(line.time < 1 << 48 && line.values.iter().all(|it| !it.contains('\n')));
            readable += 1;
        }
    }
    assert!(readable > 5_000, "{readable}");
}
