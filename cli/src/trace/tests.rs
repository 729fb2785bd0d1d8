use super::{IdSize, Trace, parse};
use std::io::{self, Read};

fn read(text: impl AsRef<[u8]>) -> Trace {
    parse(text.as_ref(), usize::MAX, None).unwrap()
}

fn refusal(file: impl Read) -> String {
    format!("{:#}", parse(file, usize::MAX, None).err().expect("it is refused"))
}

#[test]
fn untidy_files_read_like_clean_ones() {
    let text = "\u{feff}{\"hash_ids\": [1, 2], \"x\": [NaN, -Infinity]}\r\n \r\n\n  {\"hash_ids\":[]}\n{\"hash_ids\":[18446744073709551615]}";
    let expected = [vec![1, 2], vec![], vec![u64::MAX]];
    assert_eq!(read(text).requests, expected);
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(utf16).requests, expected);
    assert_eq!(parse(text.as_bytes(), 1, None).unwrap().requests, [[1, 2]]);
}

#[test]
fn a_bad_line_is_named_by_its_number() {
    for (line, cause) in [
        (&b"{\"hash_ids\": [1, -2]}"[..], "integer `-2`, expected u64 at column 18"),
        (b"{\"hash_ids\": [NaN]}", "NaN"),
        (b"{\"timestamp\": 0}", "missing field `hash_ids`"),
        (b"{\"hash_ids\": [1], \"requests\": []}", "both"),
        (b"{\"hash_ids\": [1,", "EOF"),
        (b"{\"hash_ids\": [1]} {\"hash_ids\": [2]}", "trailing characters"),
        (b"[[1, 2]]", "one JSON object a line"),
        (&vec![b' '; 17 << 20], "longer than the limit"),
    ] {
        let error = refusal(b"{\"hash_ids\": [1]}\n\n".chain(line));
        assert!(error.starts_with("line 3: ") && error.contains(cause), "{error}");
    }
    assert!(refusal(&b"\n"[..]).contains("no request"));
    assert!(refusal(&b"{\n\"hash_ids\": [1]\n}"[..]).contains("must be on one line"));
    assert!(refusal(&b"\n{\n\"requests\": [\n7]}"[..]).starts_with("line 4: invalid type"));
    assert!(refusal("{\"requests\": [".repeat(9999).as_bytes()).contains("recursion limit"));
}

const SESSION: &str = r#"{"block_size": 32, "hash_id_scope": "local", "requests": [
    {"in": 70, "hash_ids": [5, 6]},
    {"type": "subagent", "requests": [{"hash_ids": [5, 9]}, {"requests": [{"hash_ids": [4]}]}]},
    {"in": 96, "hash_ids": [5, 6, 8]}]}"#;

#[test]
fn a_subagents_requests_go_where_it_is_listed() {
    let expected = [vec![5, 6], vec![5, 9], vec![4], vec![5, 6, 8]];
    for text in [SESSION.to_owned(), SESSION.replace('\n', "")] {
        assert_eq!(read(&text).requests, expected);
        assert_eq!(read(&text).id_size.tokens, Some(32));
        assert_eq!(parse(text.as_bytes(), 2, None).unwrap().requests, expected[..2]);
    }
}

#[test]
fn sessions_share_only_global_ids() {
    let session = |scope| {
        format!("{{\"hash_id_scope\": {scope}, \"requests\": [{{\"hash_ids\": [7, 3]}}]}}\n")
    };
    let [local, global, none, other] = ["\"local\"", "\"global\"", "null", "\"user\""].map(session);
    assert_eq!(read(global.repeat(2)).requests, [[7, 3], [7, 3]]);
    let mixed = [&*global, &local, &local, &global].concat();
    assert_eq!(read(mixed).requests, [[0, 1], [2, 3], [4, 5], [0, 1]]);
    assert_eq!(read(&none).requests, [[7, 3]]);
    assert!(refusal((none + &local).as_bytes()).contains("needs a hash_id_scope"));
    assert!(refusal(other.as_bytes()).contains("hash_id_scope is \"user\""));
}

#[test]
fn a_session_may_be_longer_than_a_line() {
    for filler in [b' ', b'\n'] {
        let start = &b"{\"id\": \"a\", \"requests\": [{\"hash_ids\": [1]},"[..];
        let file =
            start.chain(io::repeat(filler).take(17 << 20)).chain(&b"{\"hash_ids\": [2]}]}"[..]);
        assert_eq!(parse(file, usize::MAX, None).unwrap().requests, [[1], [2]]);
    }
}

/// Requests of these lengths and numbers of ids.
fn lines(requests: &[(u32, usize)]) -> String {
    let line = |(length, ids): &(u32, usize)| {
        format!("{{\"input_length\": {length}, \"hash_ids\": {:?}}}\n", vec![1; *ids])
    };
    requests.iter().map(line).collect()
}

#[test]
fn lengths_show_the_tokens_of_an_id() {
    for size in [1, 4, 16, 48, 64, 100, 512, 2048] {
        let lengths =
            (1..40).map(|step| size + step * 397).chain([size * 9, size * 10 - 1, size * 9 + 1]);
        for count in [u32::div_ceil, |length, size| length / size] {
            let requests: Vec<_> =
                lengths.clone().map(|length| (length, count(length, size) as usize)).collect();
            assert_eq!(read(lines(&requests)).id_size.tokens, Some(size));
        }
    }
}

#[test]
fn what_the_lengths_leave_open_is_said() {
    for (text, tokens, basis) in [
        (lines(&[(100, 4)]), Some(32), "the only power of two from 25 to 33"),
        (lines(&[(300, 1)]), Some(512), "assumed, as the trace's lengths fit 300 to"),
        (lines(&[(1000, 10)]), None, "fit 100 to 111"),
        (lines(&[(160, 10), (5120, 10)]), None, "request 2 has 10 ids for 5120 tokens"),
        (r#"{"hash_ids": [1]}"#.into(), Some(512), "assumed"),
        (
            r#"{"hash_ids": [1], "input_length": "9"}"#.into(),
            None,
            "request 1 has the length \"9\"",
        ),
    ] {
        let size = read(text).id_size;
        assert!(size.tokens == tokens && size.basis.contains(basis), "{size:?}");
    }
}

#[test]
fn a_block_size_that_the_trace_contradicts_is_refused() {
    let stated = |size| format!("{{\"block_size\": {size}, \"hash_ids\": [1]}}\n");
    for (text, cause) in [
        (SESSION.replace("96", "960"), "block_size is 32, but request 4 has 3 ids for 960 tokens"),
        (stated(16) + &stated(64), "line 2: block_size is 64, but was 16"),
        (lines(&[(160, 10)]) + &stated(64), "earlier requests do not fit"),
        (stated(0), "block_size is 0, but must be a whole number from 1 to 65536"),
    ] {
        let error = refusal(text.as_bytes());
        assert!(error.contains(cause) && error.contains("--trace-tokens-per-id"), "{error}");
        let given = IdSize::known(8, "as given");
        assert_eq!(parse(text.as_bytes(), 9, Some(given.clone())).unwrap().id_size, given);
    }
}
