//! Logs as they are stored, exported and damaged.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use itertools::Itertools;

use super::{Desk, NOON, calls, column, list};

const POLICY: &str = "limits: { minute: 2/min }";
const CSV: &str = "time,tenant,path,cost
2027-03-10T12:00:00Z,café,/a,1
2027-03-10T12:00:01Z,b,/a,2
2027-03-10T12:00:02Z,b,/a,1
";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_table_gives_the_same_however_it_was_saved() {
    let desk = Desk::new(POLICY);
    let utf16 = format!("\u{feff}{CSV}").encode_utf16().flat_map(u16::to_le_bytes).collect_vec();
    let (first, rest) = CSV.split_at(50);
    let with_dates = |date| CSV.replace("2027-03-10T", date).replace('Z', "");
    for (flags, bytes) in [
        ("", CSV.into()),
        ("", format!("\u{feff}{}", CSV.replace('\n', "\r\n")).into()),
        ("", CSV.replace('\n', "\r").into()),
        ("", utf16),
        ("", [gzip(first), gzip(rest)].concat()),
        ("", format!("Calls in March\n\n{};;;\n\n", CSV.replace(',', ";")).into()),
        ("", CSV.replace("time,tenant", " Timestamp ,Tenant ID").replace(',', "\t").into()),
        ("", CSV.replace("/a,2", "\"/a,\nb\",2").into()),
        ("", CSV.replace("/a,2", "/a,$2.00").into()),
        ("", CSV.replace("/a,2", "/a,2.00E+00").into()),
        ("", CSV.replacen("/a,1", "\"/a,1", 1).into()),
        ("", with_dates("10.03.2027,").replace("time,", "Date,Time,").into()),
        ("--time-format %m/%d/%Y␣%T", with_dates("03/10/2027 ").into()),
        ("--timezone Europe/Berlin", with_dates("2027-03-10 ").replace(" 12", " 13").into()),
        ("--tenant-field who --time-field at", CSV.replace("time,tenant", "at,who").into()),
    ] {
        desk.write("calls", &bytes);
        let (decisions, shown) =
            (desk.decisions(&format!("calls {flags}")), String::from_utf8_lossy(&bytes));
        assert_eq!(column(&decisions, "client"), ["café", "b", "b"], "{shown}");
        assert_eq!(column(&decisions, "result"), ["allowed", "allowed", "limited"], "{shown}");
        assert_eq!(decisions[0]["time"], "2027-03-10T12:00:00Z", "{shown}");
    }
}

#[test]
fn files_and_lines_in_any_order_are_put_in_order() {
    let desk = Desk::new("");
    // Long enough for several blocks, and for the sort to need its file.
    let fields = format!(r#""tenant":"a","path":"/{}""#, "x".repeat(1000));
    let all = calls(&fields, 12_000, 1000, 0);
    let mut lines = all.split_inclusive('\n').collect_vec();
    fastrand::Rng::with_seed(1).shuffle(&mut lines);
    desk.write("plain", lines[..11_000].concat());
    desk.write("old.gz", gzip(&lines[11_000..11_500].concat()));
    desk.write("piped", lines[11_500..].concat());
    desk.write("empty", "");

    let decisions = desk.decisions("old.gz empty plain - < piped");
    assert_eq!(decisions.len(), 12_000);
    for (second, decision) in (0..).zip(&decisions) {
        let file = decision["file"].as_str().unwrap();
        let above = [("plain", 0), ("old.gz", 11_000), ("standard input", 11_500)];
        let above = above.iter().find(|(name, _)| *name == file).unwrap().1;
        let line = lines[above + decision["line"].as_u64().unwrap() as usize - 1];
        assert!(line.contains(&(NOON + second * 1000).to_string()), "{decision}");
    }
}

#[test]
fn unreadable_lines_are_counted_and_the_first_shown_with_no_key() {
    let desk = Desk::new(POLICY);
    let good = calls(r#""tenant":"a""#, 1, 0, 0);
    let bad = "lost its time, key=k-acme-1 \u{1b}[2J\n".repeat(7);
    desk.write("log", format!("{good}\n{bad}{}\n{good}oops\n", "x".repeat(5 << 20)));
    let report = desk.json("replay log");
    assert_eq!((&report["requests"], &report["unreadable"]), (&2.into(), &9.into()));
    assert_eq!(column(list(&report["first_unreadable"]), "line"), ["3", "4", "5", "6", "7"]);
    assert_eq!(column(&desk.decisions("log"), "line"), ["1", "11"]);
    let text = desk.run("replay log").out;
    assert!(text.contains("log:3  it fits no format  lost its time, key=***"), "{text}");
    assert!(!text.contains("acme") && !text.contains('\u{1b}'));
}

#[test]
fn a_query_with_time_in_it_is_no_header() {
    let desk = Desk::new(POLICY);
    desk.write(
        "log",
        r#"192.0.2.1 - - [10/Mar/2027:12:00:00 +0000] "GET /?show=id,time,name" 200 5"#,
    );
    assert_eq!(desk.json("replay log")["requests"], 1);
}

#[test]
fn what_cannot_be_read_is_an_error_that_names_its_cause() {
    let desk = Desk::new(POLICY);
    desk.write("good.csv", CSV);
    desk.write("prose", "Dear reader,\nthis is no log.\n");
    desk.write("empty", "");
    desk.write("cut.gz", &gzip(CSV)[..40]);
    desk.write("unclear.csv", CSV.replace("2027-03-10T", "03/10/2027 "));
    let some_unclear = CSV.replacen("2027-03-10T", "13/03/2027 ", 2);
    desk.write("some.csv", some_unclear.replace("2027-03-10T", "12/03/2027 "));
    desk.write("points.csv", CSV.replace(',', ";").replace("/a;2", "/a;1.201"));
    desk.write("rounded.csv", CSV.replace("/a,2", "/a,1.20E+03"));
    desk.write("nobody.csv", CSV.replace("tenant", "who"));
    desk.write("list.json", r#"[{"ts":1804680000,"tenant":"a"}, {"ts":1804680000,"tenant":"b"}]"#);
    desk.write("theirs.yaml", "domain: api\ndescriptors: []");
    for (arguments, cause) in [
        (
            "good.csv prose",
            "no line of prose can be read\n  line 1: it fits no format: Dear reader,",
        ),
        ("empty", "there is no call in empty"),
        ("missing", "cannot read missing: No such file"),
        ("cut.gz", "cannot read cut.gz"),
        ("unclear.csv", "--time-format"),
        ("some.csv", "line 4: its date could have the day or the month first"),
        ("points.csv", "line 3: its cost or meter could be more than one number"),
        ("rounded.csv", "line 3: its cost or meter could be more than one number"),
        ("list.json", "a line of its own"),
        ("nobody.csv", "--tenant-field"),
        ("good.csv good.csv", "named twice"),
        ("good.csv --key-field token", "no line has a usable `token`"),
        ("good.csv --html good.csv", "good.csv holds something else"),
    ] {
        for command in ["replay", "suggest"] {
            let said = desk.error(&format!("{command} {arguments}"));
            assert!(said.contains(cause), "{command} {arguments}: {said}");
        }
    }
    assert_eq!(desk.read("good.csv"), CSV);
    assert_eq!(desk.run("replay missing").code, 2);
    assert!(desk.error("replay good.csv --policy theirs.yaml").contains("ratelimit's format"));
}
