//! Reads commands in Redis's protocol.

use bytes::{Buf, BytesMut};

/// Takes the first command off the buffer, if all of it has come.
pub fn take_command(buffer: &mut BytesMut) -> Option<Vec<Vec<u8>>> {
    let mut rest = &buffer[..];
    let number = |rest: &mut &[u8]| {
        let line = rest.split_off(..rest.iter().position(|&byte| byte == b'\n')? + 1)?;
        str::from_utf8(&line[1..]).unwrap().trim().parse::<usize>().ok()
    };
    let mut words = Vec::new();
    for _ in 0..number(&mut rest)? {
        let length = number(&mut rest)?;
        words.push(rest.split_off(..length + 2)?[..length].to_vec());
    }
    buffer.advance(buffer.len() - rest.len());
    Some(words)
}
