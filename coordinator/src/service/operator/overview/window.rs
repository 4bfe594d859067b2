//! Searching a long list, and taking a page of it.

use std::cell::OnceCell;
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

/// A list that is made when it is first wanted, and then serves every window on it.
pub(super) struct Rows<T> {
    /// In order, each with its state.
    all: OnceCell<Vec<(T, &'static str)>>,
    /// What a search looks in, in lower case.
    texts: OnceCell<Vec<String>>,
}

impl<T> Default for Rows<T> {
    fn default() -> Self {
        Self { all: OnceCell::new(), texts: OnceCell::new() }
    }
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

    /// The rows in the list's window, if it has one.
    pub fn take<T: Clone, R: IntoIterator<Item = T>>(
        &mut self,
        list: List,
        rows: &Rows<T>,
        make: impl FnOnce() -> R,
        standing: impl Fn(&T) -> Standing,
        text: impl Fn(&T) -> String,
    ) -> Vec<T> {
        let Some(window) = self.wanted.get(&list) else { return Vec::new() };
        let all = rows.all.get_or_init(|| {
            let mut all = Vec::from_iter(make().into_iter().map(|row| (standing(&row), row)));
            all.sort_by_key(|(standing, _)| standing.rank);
            all.into_iter().map(|(standing, row)| (row, standing.state)).collect()
        });
        let texts = || {
            rows.texts.get_or_init(|| all.iter().map(|(row, _)| text(row).to_lowercase()).collect())
        };
        let search = window.search.to_lowercase();
        let words: Vec<_> = search.split_whitespace().collect();
        let (mut found, mut states) = (Vec::new(), BTreeMap::<_, u32>::new());
        for (index, (row, state)) in all.iter().enumerate() {
            // A state counts only whole, or `ready` would find `unready`.
            if words.iter().all(|word| word == state || texts()[index].contains(word)) {
                *states.entry(*state).or_default() += 1;
                found.push(row);
            }
        }
        states.remove("");
        let states = states.into_iter().map(|(state, rows)| (state.to_owned(), rows)).collect();
        self.extents.push(Extent { list: list.into(), rows: count(found.len()), states });
        found.into_iter().skip(window.skip as usize).take(window.limit as usize).cloned().collect()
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
        let shared = Rows::default();
        let take = |window| {
            let mut windows = Windows::new(vec![window]).unwrap();
            let standing = |number: &u32| match number % 100 {
                0 => Standing { state: "unready", rank: 0 },
                _ => Standing { state: "ready", rank: 1 },
            };
            let rows =
                windows.take(List::Nodes, &shared, || 1..=250, standing, |it| format!("Web-{it}"));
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
