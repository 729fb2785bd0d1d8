//! The bytes of every source. They follow from their offset alone, so nothing keeps a copy of them.
//! No two words of 8 bytes are equal, so a word that turns up in the wrong place tells where it is from.

const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
/// Its product with `MULTIPLIER` is 1, modulo 2^64.
const INVERSE: u64 = 0xf1de_83e1_9937_733d;
/// No source has this many words.
const TOO_MANY_WORDS: u64 = 1 << 40;

fn word(index: u64) -> [u8; 8] {
    let product = (index + 1).wrapping_mul(MULTIPLIER);
    (product ^ (product >> 32)).to_le_bytes()
}

/// Writes what a source holds from `offset` on.
pub fn write(offset: u64, bytes: &mut [u8]) {
    let head_bytes = (offset.next_multiple_of(8) - offset) as usize;
    let (head, rest) = bytes.split_at_mut(head_bytes.min(bytes.len()));
    head.copy_from_slice(&word(offset / 8)[(offset % 8) as usize..][..head.len()]);
    let (words, tail) = rest.as_chunks_mut();
    let mut index = offset.div_ceil(8);
    for place in words {
        *place = word(index);
        index += 1;
    }
    tail.copy_from_slice(&word(index)[..tail.len()]);
}

/// The offset of a source's word, if these bytes are one.
pub fn offset_of(word: [u8; 8]) -> Option<u64> {
    let mixed = u64::from_le_bytes(word);
    let index = (mixed ^ (mixed >> 32)).wrapping_mul(INVERSE).checked_sub(1)?;
    (index < TOO_MANY_WORDS).then(|| 8 * index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_range_has_the_bytes_of_the_whole() {
        let mut whole = [0; 40];
        write(0, &mut whole);
        for start in 0..whole.len() {
            for end in start..=whole.len() {
                let mut part = vec![0; end - start];
                write(start as u64, &mut part);
                assert_eq!(part, whole[start..end], "{start}..{end}");
            }
        }
    }

    #[test]
    fn a_word_tells_its_offset() {
        for offset in [0, 8, 4096, 5 << 32] {
            let mut word = [0; 8];
            write(offset, &mut word);
            assert_eq!(offset_of(word), Some(offset));
        }
        assert_eq!([offset_of([0; 8]), offset_of([0xa5; 8])], [None, None]);
    }
}
