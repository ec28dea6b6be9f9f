//! The tools of a data team, unpatched, against the server: loaders, models and BI tools.

mod bi;
mod dumps;
mod loaders;
