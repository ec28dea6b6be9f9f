//! What a listing needs of the place where files lie.

use std::hash::Hash;

use upfuse_storage::Result;

use super::ListedFile;

/// A disk or a bucket.
pub(super) trait Tree {
    /// Names a folder, in one way only.
    type Folder: Clone + Eq + Hash;

    /// What lies at `path` from the folder `from`, or else from where patterns start.
    fn find(
        &mut self,
        from: Option<&Self::Folder>,
        path: &str,
    ) -> Result<Option<Node<Self::Folder>>>;

    /// What lies directly in `folder`, in any order. Names that do not start with `prefix` may be
    /// left out. `is_deep` says that the folders in it will be asked for too.
    fn entries(
        &mut self,
        folder: &Self::Folder,
        prefix: &str,
        is_deep: bool,
    ) -> Result<Vec<Entry<Self::Folder>>>;

    /// The folder above, if it may be looked at, and the name of `folder` in it.
    fn parent(&self, folder: &Self::Folder) -> Option<(Self::Folder, String)>;
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "nearly all nodes are files")]
pub(super) enum Node<F> {
    Folder(F),
    /// Its name and partitions are still empty.
    File(ListedFile),
}

#[derive(Clone)]
pub(super) struct Entry<F> {
    pub name: String,
    pub is_link: bool,
    /// A failure counts only if the entry is wanted.
    pub node: Result<Node<F>>,
}
