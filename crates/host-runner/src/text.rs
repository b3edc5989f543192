//! Documents as people save them.

/// Without what an editor, a mail program or an archive adds: a byte-order mark, CRLF, blank lines
/// at either end, and annotations, which C tor's caches and CollecTor put ahead of a document.
pub(crate) fn plain(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let lines = text
        .trim_start_matches('\u{feff}')
        .trim()
        .lines()
        .filter(|line| !line.starts_with('@'));
    lines
        .skip_while(|line| line.is_empty())
        .flat_map(|line| [line, "\n"])
        .collect()
}
