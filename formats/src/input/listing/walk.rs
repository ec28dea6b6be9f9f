//! Matches a pattern against a tree of names, in time that is linear in the names that it passes.

use std::collections::{HashSet, VecDeque};

use upfuse_storage::Result;

use super::rules::{self, Role};
use super::tree::{Entry, Node, Tree};
use super::{Found, ListedFile, has_wildcard, natural_order, partitions, tables};
use crate::input::{InputOptions, invalid};

/// Links to folders can make a short pattern match without end.
const MAX_FOLDERS: usize = 1_000_000;

/// A folder and its name as shown, which is empty or ends with `/`.
type Place<F> = (F, String);

pub(super) struct Walk<'a, T> {
    tree: T,
    options: &'a InputOptions,
    /// How much of each name the user wrote out, up to the first wildcard.
    named_bytes: usize,
    found: Found,
}

impl<'a, T: Tree> Walk<'a, T> {
    pub fn new(tree: T, options: &'a InputOptions) -> Self {
        Self {
            tree,
            options,
            named_bytes: 0,
            found: Found::default(),
        }
    }

    /// `None` if `pattern` is no glob and names nothing. Each name starts with `shown_root`.
    pub fn list(mut self, shown_root: &str, pattern: &str) -> Result<Option<Found>> {
        let shown = format!("{shown_root}{pattern}");
        // A name that exists is never taken as a glob.
        match self.tree.find(None, pattern) {
            Ok(Some(Node::File(file))) => {
                self.named_bytes = shown.rfind('/').map_or(0, |slash| slash + 1);
                let file = self.named(file, shown);
                self.found.files.push(file);
            }
            Ok(Some(Node::Folder(folder))) if !shown.is_empty() => {
                let shown = format!("{}/", shown.trim_end_matches('/'));
                (self.named_bytes, self.found.is_folder) = (shown.len(), true);
                self.add_folder((folder, shown))?;
            }
            _ if has_wildcard(pattern) => self.add_matches(shown_root, pattern)?,
            other => return other.map(|_| None),
        }
        let files = &mut self.found.files;
        files.sort_by(|a, b| natural_order(&a.name, &b.name));
        files.dedup_by(|a, b| a.name == b.name);
        Ok(Some(self.found))
    }

    fn named(&self, file: ListedFile, name: String) -> ListedFile {
        ListedFile {
            partitions: partitions::of_path(&name, self.named_bytes),
            name,
            ..file
        }
    }

    /// Adds a file that the user did not name one by one.
    fn add(&mut self, file: ListedFile, name: String) {
        let file = self.named(file, name);
        if file.bytes > 0 || file.is_stream() {
            self.found.files.push(file);
        } else if (self.found.first_empty.as_ref()).is_none_or(|first| file.name < first.name) {
            self.found.first_empty = Some(file);
        }
    }

    /// Calls `visit` with the entries of `top` and of each folder under it that may hold data.
    fn descend(
        &mut self,
        top: Place<T::Folder>,
        mut visit: impl FnMut(&mut Self, &Place<T::Folder>, Vec<Entry<T::Folder>>) -> Result<()>,
    ) -> Result<()> {
        // Links come last and no folder comes twice, so a link such as `latest` repeats no rows.
        let (mut queue, mut seen) = (VecDeque::from([top]), HashSet::new());
        while let Some(place) = queue.pop_front() {
            self.options.cancel.check()?;
            if !seen.insert(place.0.clone()) {
                continue;
            }
            let mut entries = self.tree.entries(&place.0, "", true)?;
            entries.sort_by(|a, b| a.name.cmp(&b.name));
            for entry in &entries {
                let folder = match &entry.node {
                    Ok(Node::Folder(folder)) if !rules::is_working_folder(&entry.name) => {
                        folder.clone()
                    }
                    _ => continue,
                };
                let inner = (folder, format!("{}{}/", place.1, entry.name));
                match entry.is_link {
                    true => queue.push_back(inner),
                    false => queue.push_front(inner),
                }
            }
            visit(self, &place, entries)?;
        }
        Ok(())
    }

    fn add_folder(&mut self, top: Place<T::Folder>) -> Result<()> {
        if let Some(table) = tables::above(&mut self.tree, &top.0) {
            return Err(table.refusal(&top.1, "lies in"));
        }
        self.add_contents(top)
    }

    fn add_contents(&mut self, top: Place<T::Folder>) -> Result<()> {
        let (mut has_known, mut unknown) = (false, None);
        let shown_top = top.1.clone();
        self.descend(top, |walk, (_, shown), entries| {
            if let Some(table) = tables::among(&mut walk.tree, &entries) {
                return Err(table.refusal(shown, "is"));
            }
            for entry in entries {
                let file = match entry.node {
                    Ok(Node::File(file)) => file,
                    Err(error) if !rules::is_working_folder(&entry.name) => return Err(error),
                    _ => continue,
                };
                let name = format!("{shown}{}", entry.name);
                match rules::role(&entry.name) {
                    // Opening a pipe could wait for ever.
                    _ if file.is_stream() => continue,
                    Role::Clutter => continue,
                    Role::SetAside => {
                        let note = format!("{name}: passed over, as its name starts with _");
                        walk.options.note(&note);
                        continue;
                    }
                    Role::Data => has_known = true,
                    Role::Unknown if file.bytes > 0 => _ = unknown.get_or_insert(name.clone()),
                    Role::Unknown => {}
                }
                walk.add(file, name);
            }
            Ok(())
        })?;
        // Almost anything can be read as CSV, and would add rows.
        match unknown.filter(|_| has_known && self.options.format.is_none()) {
            None => Ok(()),
            Some(name) => Err(invalid(format!(
                "{name} is not named like the data files beside it; choose files with a glob, as \
                 in '{shown_top}**/*.csv', or read them all as '{shown_top}**'"
            ))),
        }
    }

    fn add_matches(&mut self, shown_root: &str, pattern: &str) -> Result<()> {
        let first_wildcard = pattern.find(['*', '?', '[']).unwrap_or(0);
        let named = pattern[..first_wildcard].rfind('/');
        let (named, rest) = pattern.split_at(named.map_or(0, |slash| slash + 1));
        let mut parts: Vec<_> = rest.split('/').filter(|part| !part.is_empty()).collect();
        parts.dedup_by(|a, b| *a == "**" && *b == "**");
        if parts.last() == Some(&"**") {
            parts.push("*");
        }
        let compile = |part: &&str| {
            glob::Pattern::new(part).map_err(|error| {
                let pattern = format!("{shown_root}{pattern}");
                invalid(format!("'{pattern}' is not a valid file pattern: {error}"))
            })
        };
        let globs = parts.iter().map(compile).collect::<Result<Vec<_>>>()?;
        let Some(Node::Folder(top)) = self.tree.find(None, named)? else {
            return Ok(());
        };
        let mut places = vec![(top, format!("{shown_root}{named}"))];
        self.named_bytes = places[0].1.len();
        let mut table = tables::above(&mut self.tree, &places[0].0);
        for (depth, glob) in globs.iter().enumerate() {
            let is_last = depth + 1 == globs.len();
            let is_deep = !is_last || pattern.ends_with('/');
            let mut next = Vec::new();
            for place in places {
                self.options.cancel.check()?;
                if glob.as_str() == "**" {
                    self.descend(place, |walk, place, entries| {
                        table = table.or_else(|| tables::among(&mut walk.tree, &entries));
                        next.push(place.clone());
                        Ok(())
                    })?;
                    continue;
                }
                for (name, node) in self.step(&place.0, glob, is_deep, &mut table)? {
                    let shown = format!("{}{name}", place.1);
                    match node {
                        Node::Folder(folder) if !is_last => next.push((folder, shown + "/")),
                        // `inbox/*` does not mean `inbox/archive/` too, but `out/*` means all parts.
                        Node::Folder(folder) => {
                            if pattern.ends_with('/') || partitions::is_partition(&name) {
                                self.add_contents((folder, shown + "/"))?;
                            }
                        }
                        Node::File(file) if is_last && !pattern.ends_with('/') => {
                            self.add(file, shown);
                        }
                        Node::File(_) => {}
                    }
                }
                if next.len() > MAX_FOLDERS {
                    return Err(invalid(format!(
                        "{shown_root}{pattern} matches more than a million folders"
                    )));
                }
            }
            places = next;
        }
        if let Some(table) = table.filter(|_| !self.found.files.is_empty()) {
            let note = table.caution(&format!("{shown_root}{pattern}"));
            self.options.note(&note);
        }
        Ok(())
    }

    /// What one part of a pattern matches in `folder`. Notes in `table` if that is a table's.
    fn step(
        &mut self,
        folder: &T::Folder,
        glob: &glob::Pattern,
        is_deep: bool,
        table: &mut Option<tables::Table>,
    ) -> Result<Vec<(String, Node<T::Folder>)>> {
        let part = glob.as_str();
        let Some(wildcard) = part.find(['*', '?', '[']) else {
            let node = self.tree.find(Some(folder), part)?;
            return Ok(Vec::from_iter(node.map(|node| (part.to_owned(), node))));
        };
        let entries = self.tree.entries(folder, &part[..wildcard], is_deep)?;
        *table = table.or_else(|| tables::among(&mut self.tree, &entries));
        let mut matches = Vec::new();
        for Entry { name, node, .. } in entries {
            let is_folder = matches!(node, Ok(Node::Folder(_)));
            if glob.matches(&name) && !rules::escapes_wildcard(part, &name, is_folder) {
                matches.push((name, node?));
            }
        }
        let is_partition = |(name, node): &&(String, Node<_>)| {
            matches!(node, Node::Folder(_)) && partitions::is_partition(name)
        };
        if !is_deep && matches.iter().filter(is_partition).nth(1).is_some() {
            // They will be entered, and a bucket lists them all for the price of one.
            self.tree.entries(folder, &part[..wildcard], true)?;
        }
        Ok(matches)
    }
}
