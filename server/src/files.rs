//! Confines the files of a client to one folder.
//!
//! Paths, links and globs are followed here one component at a time, and never outside the folder.
//! So an error cannot reveal what exists outside it.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use upfuse_sql::frontend::FileAccess;
use upfuse_storage::error::Detail;
use upfuse_storage::{Cancel, Error, ErrorKind, Result};

use crate::hints::{WithOption, unusable_path};

const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;
/// Links to folders can make a short pattern match without end.
const MAX_MATCHES: usize = 1_000_000;

/// Lets clients use the files under one folder, and no others.
pub struct FileGuard {
    /// `None` allows no file at all.
    root: Option<Root>,
    /// Real paths of the server's own files and folders, which may lie in the root.
    private: Vec<PathBuf>,
}

struct Root {
    real: PathBuf,
    /// As it was given, made absolute.
    absolute: PathBuf,
}

impl FileGuard {
    /// Allows the files under `folder`, except those under a `private` path.
    pub fn new(folder: Option<&Path>, private: &[&Path]) -> Result<Self> {
        let private: Vec<_> = private.iter().filter_map(|path| real(path)).collect();
        let Some(folder) = folder else {
            return Ok(Self {
                root: None,
                private,
            });
        };
        let unusable = |cause: &dyn std::fmt::Display| unusable_path("files", folder, cause);
        let root = Root {
            real: fs::canonicalize(folder).map_err(|error| unusable(&error))?,
            absolute: std::path::absolute(folder).map_err(|error| unusable(&error))?,
        };
        if !root.real.is_dir() {
            return Err(unusable(&"it is not a folder"));
        }
        if private.iter().any(|path| root.real.starts_with(path)) {
            return Err(unusable(&"it lies in the database's own folder"));
        }
        Ok(Self {
            root: Some(root),
            private,
        })
    }

    /// A message with the paths in the folder as clients know them: relative to it.
    pub(crate) fn without_root(&self, message: &str) -> String {
        match &self.root {
            Some(root) if root.real.parent().is_some() => {
                message.replace(&*root.real.join("").to_string_lossy(), "")
            }
            _ => message.to_owned(),
        }
    }

    fn walk<'a>(&'a self, given: &'a str) -> Result<Walk<'a>> {
        let refusal = |cause: &str| forbidden(format!("the server refuses {given:.200}: {cause}"));
        let root = self.root.as_ref().ok_or_else(|| {
            refusal("it was started without ")
                .with_option("files")
                .with_text(", so clients read and write no files")
        })?;
        if given == "-" || given.contains("://") || given.len() > MAX_PATH_BYTES {
            return Err(refusal("give the path of a file under its ")
                .with_option("files")
                .with_text(" folder"));
        }
        Ok(Walk {
            root,
            private: &self.private,
            given,
        })
    }
}

impl FileAccess for FileGuard {
    fn readable(&self, patterns: &[String], cancel: &Cancel) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        for pattern in patterns {
            let walk = self.walk(pattern)?;
            let literal = walk.follow(&walk.root.real, Path::new(pattern), &mut 0);
            let is_glob = pattern.contains(['*', '?', '[']);
            let found = match literal {
                Ok(path) if path.exists() => vec![path],
                _ if is_glob => walk.matches(cancel)?,
                Ok(_) => return Err(walk.missing()),
                Err(error) => return Err(error),
            };
            for path in found {
                paths.push(walk.regular(path)?);
            }
        }
        Ok(paths)
    }

    fn writable(&self, path: &str) -> Result<String> {
        let walk = self.walk(path)?;
        let real = walk.follow(&walk.root.real, Path::new(path), &mut 0)?;
        if !real.parent().is_none_or(Path::is_dir) {
            let message = format!("cannot write {path}: its folder does not exist");
            return Err(Error::new(ErrorKind::NotFound, message).with_detail(Detail::OutputFile));
        }
        walk.regular(real)
    }
}

fn forbidden(message: String) -> Error {
    Error::new(ErrorKind::Invalid, message).with_detail(Detail::Forbidden)
}

fn no_file(message: String) -> Error {
    Error::new(ErrorKind::NotFound, message).with_detail(Detail::InputFile)
}

/// Where `path` is, or will be once it is made.
fn real(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    path.ancestors().find_map(|known| {
        Some(
            fs::canonicalize(known)
                .ok()?
                .join(path.strip_prefix(known).ok()?)
                .components()
                .collect(),
        )
    })
}

/// The search for one path or pattern. Every path that it holds is real, and in the root.
struct Walk<'a> {
    root: &'a Root,
    private: &'a [PathBuf],
    given: &'a str,
}

impl Walk<'_> {
    fn refusal(&self, cause: &str) -> Error {
        forbidden(format!("the server refuses {}: {cause}", self.given))
    }

    fn outside(&self) -> Error {
        self.refusal("it leads out of the ")
            .with_option("files")
            .with_text(" folder")
    }

    fn missing(&self) -> Error {
        no_file(format!("there is no file {}", self.given))
    }

    fn unreadable(&self, error: &io::Error) -> Error {
        Error::new(
            ErrorKind::Io,
            format!("cannot read {}: {error}", self.given),
        )
    }

    fn is_private(&self, path: &Path) -> bool {
        self.private.iter().any(|private| path.starts_with(private))
    }

    /// The folder that `path` starts from, and the rest of it.
    fn start<'p>(&self, from: &Path, path: &'p Path) -> Result<(PathBuf, &'p Path)> {
        if !path.has_root() {
            return Ok((from.to_owned(), path));
        }
        let rest = path
            .strip_prefix(&self.root.real)
            .or_else(|_| path.strip_prefix(&self.root.absolute));
        Ok((self.root.real.clone(), rest.map_err(|_| self.outside())?))
    }

    /// Follows `path` from the folder `from`. What it leads to may be missing.
    fn follow(&self, from: &Path, path: &Path, links: &mut usize) -> Result<PathBuf> {
        let (mut current, path) = self.start(from, path)?;
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir if current != self.root.real => _ = current.pop(),
                Component::Normal(name) => current = self.enter(&current, name, links)?,
                _ => return Err(self.outside()),
            }
        }
        Ok(current)
    }

    fn enter(&self, folder: &Path, name: &OsStr, links: &mut usize) -> Result<PathBuf> {
        let path = folder.join(name);
        if self.is_private(&path) {
            return Err(self.refusal("the database and the server's secrets are not for clients"));
        }
        if !path.is_symlink() {
            return Ok(path);
        }
        *links += 1;
        if *links > MAX_LINKS {
            return Err(self.refusal("it leads through too many links"));
        }
        let target = fs::read_link(&path).map_err(|error| self.unreadable(&error))?;
        self.follow(folder, &target, links)
    }

    /// Refuses a folder, and a pipe or a device, which could block for ever.
    fn regular(&self, path: PathBuf) -> Result<String> {
        if path.exists() && !path.is_file() {
            return Err(self.refusal("it is not a regular file"));
        }
        let text = path.into_os_string().into_string();
        text.map_err(|_| self.refusal("a file's name is not UTF-8"))
    }

    fn matches(&self, cancel: &Cancel) -> Result<Vec<PathBuf>> {
        let (start, pattern) = self.start(&self.root.real, Path::new(self.given))?;
        let mut paths = vec![start];
        for part in pattern.components() {
            let mut next = Vec::new();
            for folder in paths.iter().filter(|path| path.is_dir()) {
                cancel.check()?;
                self.step(folder, part.as_os_str(), &mut next)?;
                if next.len() > MAX_MATCHES {
                    return Err(self.refusal("it matches more than a million names"));
                }
            }
            paths = next;
        }
        paths.retain(|path| path.exists() && !path.is_dir());
        if paths.is_empty() {
            return Err(no_file(format!("no file matches {}", self.given)));
        }
        Ok(paths)
    }

    /// Adds what one part of the pattern matches in `folder`.
    fn step(&self, folder: &Path, part: &OsStr, found: &mut Vec<PathBuf>) -> Result<()> {
        let text = part.to_string_lossy();
        if !text.contains(['*', '?', '[']) {
            found.push(self.follow(folder, Path::new(part), &mut 0)?);
            return Ok(());
        }
        let pattern = glob::Pattern::new(&text).map_err(|error| {
            let given = self.given;
            Error::new(
                ErrorKind::Invalid,
                format!("'{given}' is not a valid file pattern: {error}"),
            )
        })?;
        // As in a shell, `*` leaves hidden files alone.
        let rules = glob::MatchOptions {
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        let mut names = fs::read_dir(folder)
            .and_then(|entries| {
                entries
                    .map(|entry| Ok(entry?.file_name()))
                    .collect::<io::Result<Vec<_>>>()
            })
            .map_err(|error| self.unreadable(&error))?;
        names.retain(|name| {
            pattern.matches_with(&name.to_string_lossy(), rules)
                && !self.is_private(&folder.join(name))
        });
        names.sort();
        if text == "**" {
            found.push(folder.to_owned());
        }
        for name in names {
            let path = folder.join(&name);
            if text != "**" {
                found.push(self.enter(folder, &name, &mut 0)?);
            } else if !path.is_symlink() && path.is_dir() {
                self.step(&path, part, found)?;
            }
        }
        Ok(())
    }
}
