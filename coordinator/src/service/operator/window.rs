//! Searching a long list, and taking a page of it.

use std::collections::BTreeMap;

use tonic::Status;
use usher_proto::v1::{Extent, List, Window};

use crate::limits;
use crate::service::wire::count;

/// What a caller wants of each list, and how long those have turned out to be.
pub(super) struct Windows {
    wanted: BTreeMap<List, Window>,
    pub extents: Vec<Extent>,
}

/// How a list's rows are ordered and counted.
pub(super) struct Standing {
    pub state: &'static str,
    /// Lower ones come first.
    pub rank: u8,
}

impl Standing {
    pub const NONE: Self = Self { state: "", rank: 0 };
}

impl Windows {
    pub fn new(windows: Vec<Window>) -> Result<Self, Status> {
        let mut wanted = BTreeMap::new();
        for window in windows {
            let (list, most, longest) = (window.list(), limits::ROWS, limits::LABEL);
            let fault = if list == List::Unspecified {
                format!("there is no list {}", window.list)
            } else if window.limit as usize > most {
                format!("a limit is at most {most}")
            } else if window.search.len() > longest {
                format!("a search is at most {longest} bytes long")
            } else if wanted.insert(list, window).is_some() {
                format!("{} is there twice", list.as_str_name())
            } else {
                continue;
            };
            return Err(Status::invalid_argument(format!("windows: {fault}")));
        }
        Ok(Self { wanted, extents: Vec::new() })
    }

    pub fn wants(&self, list: List) -> bool {
        self.wanted.contains_key(&list)
    }

    /// The rows in the list's window. `rows` is called only if there is one, and `text` only to search.
    pub fn take<T, R: IntoIterator<Item = T>>(
        &mut self,
        list: List,
        rows: impl FnOnce() -> R,
        standing: impl Fn(&T) -> Standing,
        text: impl Fn(&T) -> String,
    ) -> Vec<T> {
        let Some(window) = self.wanted.get(&list) else { return Vec::new() };
        let search = window.search.to_lowercase();
        let words: Vec<_> = search.split_whitespace().collect();
        let is_found = |row: &T, state: &str| {
            let text = text(row).to_lowercase();
            // A state counts only whole, or `ready` would find `unready`.
            words.iter().all(|word| *word == state || text.contains(word))
        };
        let (mut found, mut states) = (Vec::new(), BTreeMap::<_, u32>::new());
        for row in rows() {
            let Standing { state, rank } = standing(&row);
            if words.is_empty() || is_found(&row, state) {
                *states.entry(state).or_default() += 1;
                found.push((rank, row));
            }
        }
        states.remove("");
        let states = states.into_iter().map(|(state, rows)| (state.to_owned(), rows)).collect();
        self.extents.push(Extent { list: list.into(), rows: count(found.len()), states });
        found.sort_by_key(|(rank, _)| *rank);
        let shown = found.into_iter().skip(window.skip as usize).take(window.limit as usize);
        shown.map(|(_, row)| row).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(search: &str, skip: u32, limit: u32) -> Window {
        Window { list: List::Nodes.into(), search: search.into(), skip, limit }
    }

    #[test]
    fn trouble_comes_first_and_a_search_needs_every_word() {
        let take = |window| {
            let mut windows = Windows::new(vec![window]).unwrap();
            let standing = |number: &u32| match number % 100 {
                0 => Standing { state: "unready", rank: 0 },
                _ => Standing { state: "ready", rank: 1 },
            };
            let rows = windows.take(List::Nodes, || 1..=250, standing, |it| format!("Web-{it}"));
            (rows, windows.extents[0].rows)
        };
        assert_eq!(take(window("", 0, 3)), (vec![100, 200, 1], 250));
        assert_eq!(take(window("", 249, 3)), (vec![250], 250));
        assert_eq!(take(window(" WEB-10  ready", 0, 2)), (vec![10, 101], 10));
    }

    #[test]
    fn what_is_past_a_limit_is_refused() {
        let long = "a".repeat(limits::LABEL + 1);
        let unknown = Window { list: 99, ..window("", 0, 1) };
        for windows in [
            vec![window("", 0, 201)],
            vec![window(&long, 0, 1)],
            vec![unknown],
            vec![window("", 0, 1); 2],
        ] {
            assert!(Windows::new(windows).is_err());
        }
    }
}
