//! A line of an access log, in any format but CSV. Its line end makes no difference.
#![no_main]

use libfuzzer_sys::fuzz_target;
use weir::replay::log::parse_line;

fuzz_target!(|bytes: &[u8]| {
    let line = bytes.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    assert_eq!(parse_line(line).ok(), parse_line(&[line, b"\r"].concat()).ok());
});
