//! Confines the files of a client to one folder, and to prefixes in buckets.
//!
//! Paths and links are followed here one component at a time, and never outside the folder.
//! So an error cannot reveal what exists outside it.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use upfuse_formats::input::{Confinement, InputOptions, ListedFile, find_files};
use upfuse_sql::frontend::FileAccess;
use upfuse_storage::error::Detail;
use upfuse_storage::objects::ObjectUrl;
use upfuse_storage::{Error, ErrorKind, Result};

use crate::hints::{WithOption, unusable_path};

const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;
const PRIVATE: &str = "the database and the server's secrets are not for clients";
const NOT_REGULAR: &str = "it is not a regular file";

/// Lets clients use the files under one folder and some prefixes, and no others.
pub struct FileGuard {
    /// `None` allows no file on the disk.
    root: Option<Root>,
    prefixes: Vec<ObjectUrl>,
    /// Real paths or URLs of the server's own files and folders, which may lie in the root.
    private: Vec<PathBuf>,
}

struct Root {
    real: PathBuf,
    /// As it was given, made absolute.
    absolute: PathBuf,
}

impl Root {
    fn new(folder: &Path, private: &[PathBuf]) -> Result<Self> {
        let unusable = |cause: &dyn std::fmt::Display| unusable_path("files", folder, cause);
        let root = Self {
            real: fs::canonicalize(folder).map_err(|error| unusable(&error))?,
            absolute: std::path::absolute(folder).map_err(|error| unusable(&error))?,
        };
        if !root.real.is_dir() {
            return Err(unusable(&"it is not a folder"));
        }
        if private.iter().any(|path| root.real.starts_with(path)) {
            return Err(unusable(&"it lies in the database's own folder"));
        }
        Ok(root)
    }
}

impl FileGuard {
    /// Allows the files under `places`, except those under a `private` path or URL. One place may
    /// be a folder, and the others are URLs.
    pub fn new<'a>(places: impl IntoIterator<Item = &'a Path>, private: &[&Path]) -> Result<Self> {
        let resolved = |path: &&Path| match ObjectUrl::parse(&path.to_string_lossy()) {
            Ok(Some(url)) => Some(url.to_string().into()),
            _ => real(path),
        };
        let mut guard = Self {
            root: None,
            prefixes: Vec::new(),
            private: private.iter().filter_map(resolved).collect(),
        };
        for place in places {
            let unusable = |cause: &str| Err(unusable_path("files", place, &cause));
            let Some(url) = ObjectUrl::parse(&place.to_string_lossy())? else {
                if guard
                    .root
                    .replace(Root::new(place, &guard.private)?)
                    .is_some()
                {
                    return unusable("only one folder can be given");
                }
                continue;
            };
            if url.key().contains(['*', '?', '[']) {
                return unusable("give a prefix, and no glob");
            }
            if guard.hides(Path::new(&url.to_string())) {
                return unusable("it lies in the database's own folder");
            }
            guard.prefixes.push(url);
        }
        Ok(guard)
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

    /// `given` as a URL that clients may use, or `None` if it is a path.
    ///
    /// A prefix has no wildcards and matches whole names, and a URL has no `..`. So whatever a glob
    /// under a prefix matches lies under it too.
    fn url(&self, given: &str) -> Result<Option<ObjectUrl>> {
        // A URL that is not understood is not shown, as it may hold a password.
        let url = ObjectUrl::parse(given).map_err(|error| refusal("the URL", "").with_cause(error));
        let Some(url) = url? else {
            return Ok(None);
        };
        if !self.prefixes.iter().any(|prefix| url.is_within(prefix)) {
            return Err(
                refusal(given, "it lies under no prefix that was given with ").with_option("files"),
            );
        }
        if self.hides(Path::new(&url.to_string())) {
            return Err(refusal(given, PRIVATE));
        }
        Ok(Some(url))
    }

    fn walk<'a>(&'a self, given: &'a str) -> Result<Walk<'a>> {
        let root = self.root.as_ref().ok_or_else(|| {
            let error = refusal(given, "it was started without ").with_option("files");
            error.with_text(match self.prefixes.is_empty() {
                true => ", so clients read and write no files",
                false => " for a folder, so clients can use only URLs",
            })
        })?;
        if given == "-" || given.len() > MAX_PATH_BYTES {
            return Err(refusal(given, "give the path of a file under its ")
                .with_option("files")
                .with_text(" folder"));
        }
        Ok(Walk {
            root,
            guard: self,
            given,
        })
    }
}

impl Confinement for FileGuard {
    fn check(&self, pattern: &str) -> Result<()> {
        match self.url(pattern)? {
            Some(_) => Ok(()),
            None => self.walk(pattern).map(drop),
        }
    }

    fn follow(&self, pattern: &str, from: Option<&Path>, path: &Path) -> Result<PathBuf> {
        let walk = self.walk(pattern)?;
        walk.follow(from.unwrap_or(&walk.root.real), path, &mut 0)
    }

    fn hides(&self, path: &Path) -> bool {
        self.private.iter().any(|private| path.starts_with(private))
    }
}

impl FileAccess for FileGuard {
    fn readable(&self, patterns: &[String], options: &InputOptions) -> Result<Vec<ListedFile>> {
        let files = find_files(patterns, options, self)?;
        match files.iter().find(|file| file.is_stream()) {
            Some(pipe) => Err(refusal(&pipe.name, NOT_REGULAR)),
            None => Ok(files),
        }
    }

    fn writable(&self, path: &str) -> Result<String> {
        if let Some(url) = self.url(path)? {
            return Ok(url.to_string());
        }
        let walk = self.walk(path)?;
        let real = walk.follow(&walk.root.real, Path::new(path), &mut 0)?;
        if !real.parent().is_none_or(Path::is_dir) {
            let message = format!("cannot write {path}: its folder does not exist");
            return Err(Error::new(ErrorKind::NotFound, message).with_detail(Detail::OutputFile));
        }
        walk.regular(real)
    }
}

fn refusal(given: &str, cause: &str) -> Error {
    let message = format!("the server refuses {given:.200}: {cause}");
    Error::new(ErrorKind::Invalid, message).with_detail(Detail::Forbidden)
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
    guard: &'a FileGuard,
    given: &'a str,
}

impl Walk<'_> {
    fn refusal(&self, cause: &str) -> Error {
        refusal(self.given, cause)
    }

    fn outside(&self) -> Error {
        self.refusal("it leads out of the ")
            .with_option("files")
            .with_text(" folder")
    }

    fn unreadable(&self, error: &io::Error) -> Error {
        Error::new(
            ErrorKind::Io,
            format!("cannot read {}: {error}", self.given),
        )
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
        if self.guard.hides(&path) {
            return Err(self.refusal(PRIVATE));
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
            return Err(self.refusal(NOT_REGULAR));
        }
        let text = path.into_os_string().into_string();
        text.map_err(|_| self.refusal("a file's name is not UTF-8"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_in_a_bucket_is_out_of_reach_under_an_allowed_prefix() {
        let guard = |prefix| FileGuard::new([Path::new(prefix)], &[Path::new("s3://b/lake//db/")]);
        let lake = guard("s3://b/lake").unwrap();
        assert!(lake.check("s3://b/lake/db2/a.csv").is_ok());
        for url in [
            "s3://b/lake/db",
            "s3a://b//lake/db/latest",
            "s3://b/lake/db/**",
        ] {
            assert_eq!(
                lake.check(url).unwrap_err().detail(),
                Some(Detail::Forbidden)
            );
            assert!(lake.writable(url).is_err());
        }
        assert!(lake.hides(Path::new("s3://b/lake/db/tables/1/a.parquet")));
        assert!(guard("s3://b/lake/db/tables").is_err() && guard("s3://b/la*").is_err());
    }
}
