//! Lists as few bytes, and those as pieces that fit a store. A node's entries are much alike.

use lz4_flex::compress_prepend_size;
use rondel_transport::network::Directory;

use crate::MOST_ENTRY_BYTES;

/// The first piece of a value begins with the number of its pieces.
const COUNT_BYTES: usize = size_of::<u32>();

/// More than the entries of so many ranks take, packed or not.
pub fn most_bytes(ranks: usize) -> usize {
    ranks.saturating_add(1).saturating_mul(2 * MOST_ENTRY_BYTES)
}

fn decompress(packed: &[u8], ranks: usize) -> Option<Vec<u8>> {
    let (len, rest) = lz4_flex::block::uncompressed_size(packed).ok()?;
    (len <= most_bytes(ranks)).then(|| lz4_flex::decompress(rest, len).ok())?
}

/// All lengths come first, and then all bytes.
pub fn pack_entries(entries: &[Vec<u8>]) -> Vec<u8> {
    let len =
        |entry: &Vec<u8>| u16::try_from(entry.len()).expect("an entry is short").to_le_bytes();
    compress_prepend_size(&[entries.iter().flat_map(len).collect(), entries.concat()].concat())
}

/// Nothing, unless there is an entry for each of so many `ranks`.
pub fn unpack_entries(packed: &[u8], ranks: usize) -> Option<Directory> {
    let bytes = decompress(packed, ranks)?;
    let (lens, mut rest) = bytes.split_at_checked(ranks * size_of::<u16>())?;
    let entry = |&len| rest.split_off(..usize::from(u16::from_le_bytes(len)));
    lens.as_chunks().0.iter().map(entry).collect()
}

/// Of rising ranks it keeps the steps, which repeat whether a launcher fills nodes or goes round.
pub fn pack_ranks(ranks: &[usize]) -> Vec<u8> {
    let steps = Vec::from_iter(ranks.windows(2).map(|pair| pair[1] - pair[0]));
    compress_prepend_size(&postcard::to_stdvec(&steps).expect("numbers can be encoded"))
}

/// The ranks from `first` on, if all are in a job of `ranks`.
pub fn unpack_ranks(packed: &[u8], first: usize, ranks: usize) -> Option<Vec<usize>> {
    let mut all = vec![first];
    for step in postcard::from_bytes::<Vec<usize>>(&decompress(packed, ranks)?).ok()? {
        all.push(all.last()?.checked_add(step).filter(|&rank| rank < ranks)?);
    }
    Some(all)
}

pub fn cut(value: &[u8], piece_bytes: usize) -> Vec<Vec<u8>> {
    let count = (COUNT_BYTES + value.len()).div_ceil(piece_bytes) as u32;
    [&count.to_le_bytes(), value].concat().chunks(piece_bytes).map(Vec::from).collect()
}

/// The number of pieces of the value that begins with this one, and its first bytes.
pub fn open_first(piece: &[u8], ranks: usize) -> Option<(usize, Vec<u8>)> {
    let (count, start) = piece.split_first_chunk()?;
    let count = u32::from_le_bytes(*count) as usize;
    (1..=most_bytes(ranks).div_ceil(piece.len())).contains(&count).then(|| (count, start.to_vec()))
}
