//! The contents of a plan's `files`: where they come from, and their bounds.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use usher_model::blob::Digest;
use usher_template::{Fault, Names};

use crate::limits;
use crate::report::Finding;

/// Where the files that a plan names are found.
#[derive(Clone, Copy)]
pub struct Beside<'a> {
    /// By its path as written. It need not read past [`limits::FILE_BYTES`] and one byte more.
    pub read: &'a dyn Fn(&str) -> Result<Vec<u8>, String>,
    /// Also render each template, with made-up addresses. Nothing bounds the memory that this takes,
    /// so the coordinator does not.
    pub try_templates: bool,
}

/// All that was read for a plan's `files`.
#[derive(Clone, Default)]
pub struct Contents {
    /// By their paths, as [`Beside::read`] gave them.
    pub read: BTreeMap<String, Arc<[u8]>>,
    /// What the steps name.
    pub blobs: BTreeMap<Digest, Arc<[u8]>>,
}

/// Leaves out the contents, so that no log can hold them.
impl std::fmt::Debug for Contents {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.read.keys().fmt(f)
    }
}

/// A template that has been decoded and parsed.
pub(crate) struct Template {
    pub path: String,
    pub text: String,
    pub content: Option<Digest>,
    pub names: Result<Names, Fault>,
}

/// Reads and parses each file once, however many steps name it.
#[derive(Default)]
pub(crate) struct Library<'a> {
    pub beside: Option<Beside<'a>>,
    contents: RefCell<Contents>,
    /// The bytes that were read, and those that are kept.
    sizes: Cell<(usize, usize)>,
    copies: RefCell<BTreeMap<String, Option<Digest>>>,
    templates: RefCell<BTreeMap<String, Rc<Template>>>,
}

impl<'a> Library<'a> {
    /// With nothing `beside` it, every file that a plan names counts as empty.
    pub fn new(beside: Option<Beside<'a>>) -> Self {
        Self { beside, ..Self::default() }
    }

    pub fn into_contents(self) -> Contents {
        self.contents.into_inner()
    }

    pub fn copy(&self, path: &str) -> Result<Option<Digest>, String> {
        if let Some(known) = self.copies.borrow().get(path) {
            return Ok(*known);
        }
        let content = self.keep(self.read(path)?)?;
        self.copies.borrow_mut().insert(path.to_owned(), content);
        Ok(content)
    }

    pub fn template(&self, path: &str) -> Result<Rc<Template>, String> {
        if let Some(known) = self.templates.borrow().get(path) {
            return Ok(known.clone());
        }
        let text = crate::decode(path, &self.read(path)?).map_err(|faults| {
            let first = faults.iter().next();
            let line = first.and_then(|it| it.labels.first()).map_or(1, |label| label.line);
            format!("on line {line}, {}", first.map_or("", |it| &it.message))
        })?;
        let (content, names) = (self.keep(text.as_bytes().into())?, usher_template::names(&text));
        let template = Rc::new(Template { path: path.to_owned(), text, content, names });
        self.templates.borrow_mut().insert(path.to_owned(), template.clone());
        Ok(template)
    }

    pub fn keep(&self, bytes: Arc<[u8]>) -> Result<Option<Digest>, String> {
        let digest = Some(Digest::of(&bytes)).filter(|_| !bytes.is_empty());
        let (blobs, (read, kept)) = (&mut self.contents.borrow_mut().blobs, self.sizes.get());
        if let Some(digest) = digest.filter(|digest| !blobs.contains_key(digest)) {
            within_limits(blobs.len() + 1, kept + bytes.len())?;
            self.sizes.set((read, kept + bytes.len()));
            blobs.insert(digest, bytes);
        }
        Ok(digest)
    }

    fn read(&self, path: &str) -> Result<Arc<[u8]>, String> {
        let (known, (read, kept)) = (&mut self.contents.borrow_mut().read, self.sizes.get());
        let Some(beside) = self.beside.filter(|_| !known.contains_key(path)) else {
            return Ok(known.get(path).cloned().unwrap_or_default());
        };
        let bytes: Arc<[u8]> = (beside.read)(path)?.into();
        if bytes.len() > limits::FILE_BYTES {
            return Err(format!("it is over the limit of {} MiB", limits::FILE_BYTES >> 20));
        }
        within_limits(known.len() + 1, read + bytes.len())?;
        self.sizes.set((read + bytes.len(), kept));
        known.insert(path.to_owned(), bytes.clone());
        Ok(bytes)
    }
}

fn within_limits(count: usize, bytes: usize) -> Result<(), String> {
    if count > limits::FILES || bytes > limits::FILES_BYTES {
        let (count, size) = (limits::FILES, limits::FILES_BYTES >> 20);
        return Err(format!(
            "it takes the plan past the limit of {count} files, or of {size} MiB in all"
        ));
    }
    Ok(())
}

impl Template {
    /// Begins an error about one of its lines.
    pub fn blame(&self, finding: Finding, line: usize) -> Finding {
        let place = usher_manifests::Place { file: self.path.as_str().into(), line };
        finding.in_file(&place, self.text.lines().nth(line - 1).unwrap_or_default(), "")
    }
}
