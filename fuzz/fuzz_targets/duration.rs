//! A duration that is accepted is in bounds, and reads back as it is worded.
#![no_main]

use libfuzzer_sys::fuzz_target;
use weir::{
    limit::Period,
    policy::{parse_duration, parse_timeout},
};

fuzz_target!(|text: &str| match parse_duration(text) {
    Ok(period) => {
        assert!(matches!(period, Period::Fixed(1..=Period::MAX_LENGTH)), "{period:?}");
        assert_eq!(parse_duration(&period.with_count()), Ok(period));
        assert_eq!(parse_timeout(text).map(|it| it.as_millis()), Ok(period.length().into()));
    }
    Err(mistake) => assert!(!mistake.cause.is_empty() && !mistake.suggestion.is_empty()),
});
