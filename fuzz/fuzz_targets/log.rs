//! Lines of an access log, in any format but CSV. Their line ends make no difference. The first line
//! is also tried as a `--format` for the others.
#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use weir::replay::log::{ChosenFormat, Fields, LogOptions, Parser};

static ANY_FORMAT: LazyLock<Fields> = LazyLock::new(|| Fields::new(LogOptions::default()));

fuzz_target!(|bytes: &[u8]| {
    let lines: Vec<&[u8]> = bytes.split(|byte| b"\r\n".contains(byte)).collect();
    check(&ANY_FORMAT, &lines);
    if let Ok(format) = ChosenFormat::parse(&String::from_utf8_lossy(lines[0])) {
        let options = LogOptions { format: Some(format), ..LogOptions::default() };
        check(&Fields::new(options), &lines[1..]);
    }
});

fn check(fields: &Fields, lines: &[&[u8]]) {
    let mut parser = Parser::new(fields, None);
    let mut parse = |line: &[u8]| parser.parse(line).ok().map(|it| (it.time, it.values.to_vec()));
    for &line in lines {
        assert_eq!(parse(line), parse(&[line, b"\r"].concat()));
    }
}
