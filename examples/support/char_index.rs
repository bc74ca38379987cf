//! Finding Unicode characters by the words of their names.

use std::collections::HashMap;

/// For each word, the characters whose names have it, in order.
pub struct CharIndex(HashMap<String, Vec<char>>);

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || c == '-' || c == '\u{feff}').filter(|word| !word.is_empty())
}

/// The name of a character that a search has found.
pub fn name(character: char) -> String {
    unicode_names2::name(character).map(|name| name.to_string()).unwrap_or_default()
}

/// "1 match", or "2 matches".
pub fn count_of(found: &[char]) -> String {
    format!("{} {}", found.len(), if found.len() == 1 { "match" } else { "matches" })
}

impl CharIndex {
    /// Indexes every character that has a name.
    pub fn build() -> CharIndex {
        let mut index: HashMap<String, Vec<char>> = HashMap::new();
        for character in char::MIN..=char::MAX {
            for word in words(&name(character)) {
                match index.get_mut(word) {
                    Some(found) => found.extend((found.last() != Some(&character)).then_some(character)),
                    None => _ = index.insert(word.to_owned(), vec![character]),
                }
            }
        }
        CharIndex(index)
    }

    /// The characters whose names have all the words of `query`, in any order and letter case.
    pub fn search(&self, query: &str) -> Vec<char> {
        let query = query.to_ascii_uppercase();
        let mut words: Vec<_> = words(&query).collect();
        words.sort_unstable();
        words.dedup();
        let mut lists: Vec<_> = words.into_iter().map(|word| self.0.get(word).map_or(&[][..], Vec::as_slice)).collect();
        lists.sort_unstable_by_key(|list| list.len());
        let Some((shortest, others)) = lists.split_first() else { return Vec::new() };
        shortest
            .iter()
            .copied()
            .filter(|character| others.iter().all(|list| list.binary_search(character).is_ok()))
            .collect()
    }
}
