//! The HTTP port: `/metrics`, `/health`, and the dashboard with its API. Nothing here writes.
//!
//! [`connections`] accepts and bounds connections, and [`guard`] refuses requests. The rest
//! describes the database: [`metrics`] to Prometheus, and [`api`] to the page in `assets/`.

mod activity;
mod api;
mod connections;
mod followers;
mod guard;
mod metrics;
mod queries;
mod tables;
mod writes;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use upfuse_sql::frontend::DatabaseExt;

use self::activity::Activity;
use self::tables::TableStatsCache;
use super::{Shared, Shutdown};

const JAVASCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! asset {
    ($file:literal, $media_type:expr) => {
        asset!(concat!("/", $file), $file, $media_type)
    };
    ($route:expr, $file:literal, $media_type:expr) => {
        ($route, $media_type, include_str!(concat!("assets/", $file)))
    };
}

const ASSETS: &[(&str, &str, &str)] = &[
    asset!("/", "index.html", "text/html; charset=utf-8"),
    asset!("style.css", "text/css; charset=utf-8"),
    asset!("icon.svg", "image/svg+xml"),
    asset!("address.js", JAVASCRIPT),
    asset!("advice.js", JAVASCRIPT),
    asset!("app.js", JAVASCRIPT),
    asset!("charts.js", JAVASCRIPT),
    asset!("dom.js", JAVASCRIPT),
    asset!("format.js", JAVASCRIPT),
    asset!("funnel.js", JAVASCRIPT),
    asset!("grids.js", JAVASCRIPT),
    asset!("layout.js", JAVASCRIPT),
    asset!("map.js", JAVASCRIPT),
    asset!("queries.js", JAVASCRIPT),
    asset!("server.js", JAVASCRIPT),
    asset!("workbench.js", JAVASCRIPT),
    asset!("writes.js", JAVASCRIPT),
];

/// What all requests share.
struct HttpState {
    shared: Arc<Shared>,
    /// For the page to say how to connect.
    mysql_port: u16,
    tables: TableStatsCache,
    activity: Activity,
    // Each kind of request has its own limit, so that a flood of one starves no other.
    scrapes: BlockingLimit,
    health_checks: BlockingLimit,
    pages: BlockingLimit,
}

/// Limits how many calls that block on storage run at once.
struct BlockingLimit(Arc<Semaphore>);

/// Serves until `stop` begins, and then lets the responses under way finish.
pub(super) async fn serve(
    listener: TcpListener,
    shared: Arc<Shared>,
    mysql_port: u16,
    stop: Shutdown,
) {
    let http = Arc::new(HttpState {
        shared: shared.clone(),
        mysql_port,
        tables: TableStatsCache::default(),
        activity: Activity::default(),
        scrapes: BlockingLimit::new(1),
        health_checks: BlockingLimit::new(1),
        pages: BlockingLimit::new(2),
    });
    tokio::select! {
        () = connections::accept(listener, router(&http), &shared, &stop) => {}
        () = http.activity.sample(&shared) => {}
    }
}

fn router(http: &Arc<HttpState>) -> Router {
    let mut router = Router::new()
        .route("/api/overview", get(api::overview))
        .route("/api/write", get(api::write))
        .route("/api/query", get(api::query))
        .route("/api/map", get(api::map));
    for &(route, media_type, text) in ASSETS {
        let asset = move || async move { ([(CONTENT_TYPE, media_type)], text) };
        router = router.route(route, get(asset));
    }
    let missing = || async { error_response(StatusCode::NOT_FOUND, "try /, /metrics or /health") };
    // The password covers only the routes added before it.
    router
        .fallback(missing)
        .layer(from_fn_with_state(http.clone(), guard::password))
        .route(
            "/metrics",
            get(metrics::scrape).layer(from_fn_with_state(http.clone(), guard::metrics)),
        )
        .route("/health", get(health))
        .layer(from_fn_with_state(http.clone(), guard::every_request))
        .with_state(http.clone())
}

/// Open to all, so it does not say why storage failed.
async fn health(State(http): State<Arc<HttpState>>) -> Response {
    let unavailable = |why| error_response(StatusCode::SERVICE_UNAVAILABLE, why);
    if http.shared.shutdown.has_begun() {
        return unavailable("the server is stopping");
    }
    let database = http.shared.database.clone();
    let check = move || match database.snapshot() {
        Ok(_) => "ok\n".into_response(),
        Err(_) => unavailable("the newest commit cannot be read"),
    };
    http.health_checks.run(check).await
}

impl BlockingLimit {
    fn new(count: usize) -> Self {
        Self(Arc::new(Semaphore::new(count)))
    }

    async fn run(&self, work: impl FnOnce() -> Response + Send + 'static) -> Response {
        // The work holds the permit, since it goes on when its client hangs up.
        let permit = self.0.clone().acquire_owned().await;
        let response = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        let failed = |_| error_response(StatusCode::INTERNAL_SERVER_ERROR, "a bug in upfuse");
        response.await.unwrap_or_else(failed)
    }
}

fn error_response(status: StatusCode, why: &str) -> Response {
    (status, format!("{why}\n")).into_response()
}
