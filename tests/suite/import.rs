//! Tenants from files, as spreadsheets and databases export them.

use std::fs;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use weir::{
    directory::{
        OverrideTarget,
        rows::{TenantFile, TenantRow},
    },
    policy::KeyHash,
};

use crate::{
    directory::{POLICY, replica, size},
    support::{eventually, redis::RedisServer, weir::Weir},
};

fn rows(bytes: &[u8]) -> Vec<TenantRow> {
    TenantFile::new(bytes)
        .unwrap()
        .rows()
        .map(|row| TenantRow { line: 0, ..row.unwrap() })
        .collect()
}

#[test]
fn usual_forms_give_the_same_rows() {
    let keys = ["k1", "k2"].map(|key| KeyHash::of(key.as_bytes())).into();
    let expected = [
        TenantRow {
            tenant: "Müller, Inc".into(),
            tier: Some("pro".into()),
            cycle_day: Some(5),
            keys,
            ..TenantRow::default()
        },
        TenantRow { tenant: "42".into(), ..TenantRow::default() },
    ];
    let clean = "tenant,tier,cycle_day,keys\n\"Müller, Inc\",pro,5,k1;k2\n42,,,\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(rows(&utf16), expected);
    for text in [
        clean,
        &clean.replace('\n', "\r"),
        "\u{feff}sep=;\r\nTenant ID;Name;Plan;Billing Day;API Keys\r\nMüller, Inc;x;pro;5.0;k1, k2\r\n;;;;\r\n42;y;;;",
        "Tenants\t\t\t\n\nTENANT\tTIER\tcycle-day\tkey\nMüller, Inc \t pro\t05\t{k1,k2}\n42\t\\N\tNULL\t{}\n\n",
        "name|tier|cycleDay|keys\n\"Müller, Inc\"|pro|5|\"[\"\"k1\"\", \"\"k2\"\"]\"\n42|||",
        "{\"tenant\":\"Müller, Inc\",\"Tier\":\"pro\",\"cycle_day\":5,\"keys\":[\"k1\",\"k2\"],\"id\":1}\r\n\r\n{\"tenant\":42,\"tier\":null}",
        "Tenants\rtenant;tier;cycle_day;keys\rMüller, Inc;pro;5,00;['k1', 'k2']\r42;;;{NULL}\r",
        "tenant,tier,cycle_day,keys\n\"Müller, Inc\",pro,5.0E+00,k1;k2\n42,,,n/a\n",
        "[\n {\n  \"tenant\": \"Müller, Inc\", \"tier\": \"pro\",\n  \"cycle_day\": 5, \"keys\": [\n\"k1\",\n\"k2\"]\n },\n {\"tenant\": 42, \"keys\": [null]}\n]\n",
        "[{\"name\":\"Müller, Inc\",\"plan\":\"pro\",\"billing_day\":\"5\",\"key\":\"k1,k2\"},\n{\"name\":\"42\"}]",
    ] {
        assert_eq!(rows(text.as_bytes()), expected, "{text}");
    }
}

#[test]
fn json_in_a_cell_is_taken_as_it_is() {
    let row = &rows(
        br#"tenant,keys,limits
'1E+5,"[""1|a,b""]","{""hour"": ""1,000/hour"", ""jobs"": 2}""#,
    )[0];
    assert_eq!((&*row.tenant, &row.keys[..]), ("1E+5", &[KeyHash::of(b"1|a,b")][..]));
    let limits = [("hour", "1,000/hour"), ("jobs", "2")];
    assert_eq!(row.limits, limits.map(|(name, size)| (OverrideTarget::whole(name), size.into())));
}

#[tokio::test]
async fn limits_go_by_the_tier_that_the_tenant_will_have() {
    let weir = Weir::start(POLICY, &[]).await;
    fs::write(weir.process.path("file"), "tenant,tier,limits\ninitech,pro,\ninitech,,jobs=2")
        .unwrap();
    weir.tell("tenant import file");
    assert!(weir.tell("tenant export").ends_with("initech,pro,,,,,jobs=2\n"));

    weir.tell("tenant set initech --tier free");
    fs::write(weir.process.path("file"), weir.tell("tenant export")).unwrap();
    assert_eq!(weir.json("tenant import file")["changed"], 0);
}

#[tokio::test]
async fn a_bad_row_is_named_and_nothing_changes() {
    let weir = Weir::start(POLICY, &[]).await;
    let good: String =
        (0..3000).map(|number| format!("t{number},pro,hush-{number},\r\n")).collect();
    let after_good =
        |row: &str| format!("Title\r\ntenant,tier,key,limits\r\n{good}\r\n{row}").into_bytes();
    let many_keys: String = (0..10_000).map(|number| format!("t0,,k{number},\r\n")).collect();
    for (file, cause) in [
        (after_good("a,gold,,"), "line 3004: unknown tier `gold`"),
        (after_good(",pro,,"), "line 3004: this row has no tenant"),
        (after_good("Acme, Inc,pro,hush,,x"), "line 3004: this row has 6 cells"),
        (after_good("(3000 rows)"), "line 3004: this row has 1 cells"),
        (after_good("t7,free,,"), "line 3004: line 10 gives another tier"),
        (after_good("a,pro,hush-7,"), "line 3004: line 10 gives another tenant for a key"),
        (after_good("a,pro,k-initech,"), "line 3004: this key is already"),
        (after_good("a,pro,Bearer hush,"), "line 3004: this key has a space"),
        (after_good("a,pro,,hour=lots"), "line 3004: `lots` is not a rate"),
        (after_good("\"a,pro,,\r\nb,pro,,"), "line 3004: this row has 1 cells"),
        (after_good("t7,,,hour=9\r\na,free,,\r\na,,,jobs=2"), "line 3006: tenant `a` has no limit"),
        (after_good(&many_keys), "line 13003: a tenant may have 10000 keys"),
        (after_good("1.23457E+11,pro,,"), "line 3004: a name or key has been rounded"),
        (after_good("a,pro,1|hush,"), "line 3004: a `|` may be part of a key"),
        (b"tenant,tier\ra,pro\rb,gold".into(), "line 3: unknown tier"),
        (br#"{"tenant":123456789012345678901}"#.into(), "line 1: a name or key has been rounded"),
        (br#"{"tenant":"a","keys":[{"key":"hush"}]}"#.into(), "line 1: a key is not a string"),
        (
            b"[\n{\n\"tenant\":\"a\"\n},\n{\"tier\":\"pro\"}]".into(),
            "line 5: this row has no tenant",
        ),
        (b"tenant,teir\na,pro".into(), "line 1: unknown column `teir`"),
        (b"tenant,key,KEY\na,b,c".into(), "two columns"),
        (b"a,pro,hush".into(), "no header"),
        (b"".into(), "no header"),
        (b"tenant\nM\xfcller".into(), "line 2: this is not UTF-8"),
        (
            b"{\"tenant\":\"a\"}\n{\"tenant\":\"b\",\"key\":\"hush".into(),
            "line 2: this is not a JSON object",
        ),
    ] {
        fs::write(weir.process.path("file"), file).unwrap();
        let (code, said) = weir.run("tenant import file");
        assert!(code == 1 && said.contains(cause) && !said.contains("hush"), "{cause}: {said}");
    }
    assert_eq!(weir.tell("tenant export --json"), "");
}

#[tokio::test]
async fn an_export_gives_back_what_an_import_takes() {
    let redis = RedisServer::start().await;
    let (weir, follower) = (replica(&redis.url()).await, replica(&redis.url()).await);
    let many: String =
        (0..12_000).map(|number| format!("t{number},free,k{number},,,x\n")).collect();
    let odd = "=1+1,pro,a,Asia/Tokyo,hour=9/hour; jobs=2,x\n=1+1,,b,,,x\n'NULL,,,,,\n''@,,,,,\n192.0.2.1,,,,,\n\"a\"\"b,c\",,,,,\n";
    fs::write(
        weir.process.path("in.csv"),
        format!("tenant,tier,key,time zone,limits,email\n{odd}{many}"),
    )
    .unwrap();
    let said = weir.tell("tenant import in.csv --reason move");
    assert_eq!(
        said,
        "Rows read: 12006. Tenants added or changed: 12005. These columns were ignored: email.\n"
    );
    assert_eq!(weir.json("tenant import in.csv")["changed"], 0);
    assert_eq!(weir.json("audit")[0]["after"]["tenants changed"], "12005");
    weir.tell("key revoke k-initech");
    eventually("the other has all", async || size(&follower, "api_key=k-initech").await == 1).await;
    assert_eq!(
        [size(&follower, "api_key=k11999").await, size(&follower, "api_key=b").await],
        [3, 9]
    );
    assert_eq!(follower.json("tenant list").as_array().unwrap().len(), 12_006);

    let csv = weir.tell("tenant export");
    assert!(csv.contains("\n'=1+1,pro,Asia/Tokyo,,sha256:"), "{}", &csv[..500]);
    for export in [&csv, &weir.tell("tenant export --json")] {
        let fresh = Weir::start(POLICY, &[]).await;
        fs::write(fresh.process.path("export"), export).unwrap();
        fresh.tell("tenant import export");
        assert!(fresh.tell("tenant export") == csv);
        assert_eq!(
            [size(&fresh, "api_key=a").await, size(&fresh, "api_key=k-initech").await],
            [9, 1]
        );
    }
}

#[tokio::test]
async fn a_body_that_stalls_times_out_and_blocks_no_other_import() {
    let weir = Weir::start(POLICY, &[]).await;
    let stall = async |line: &str| {
        let mut socket = TcpStream::connect(&weir.admin).await.unwrap();
        let head = format!("Host: weir\r\nAuthorization: Bearer {}", weir.local_token());
        let request = format!("{line} HTTP/1.1\r\n{head}\r\nContent-Length: 100\r\n\r\ntenant\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        socket
    };
    let stalled = [stall("POST /api/import").await, stall("POST /api/block").await];
    weir.api("GET status", "").await.unwrap();
    let answer = weir.api("POST import", "tenant\nacme").await.unwrap();
    assert!(answer.body.contains(r#""finished":true"#), "{}", answer.body);
    for mut socket in stalled {
        let mut answer = String::new();
        socket.read_to_string(&mut answer).await.unwrap();
        assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("after 7 bytes"), "{answer}");
    }
}
