//! The routes. This is plain axum and tokio code: nothing here names ringloop.

use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::extract::{ConnectInfo, Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router, http::StatusCode, http::header::CONTENT_TYPE};
use prometheus_client::{encoding::prometheus_text, registry::Registry};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tower_http::timeout::TimeoutLayer;
use tower_http::trace::{DefaultMakeSpan, DefaultOnResponse, TraceLayer};
use tracing::Level;

const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// What the handlers of one loop share.
#[derive(Clone)]
pub struct App {
    pub core: usize,
    pub client: reqwest::Client,
    pub upstream: String,
    pub metrics: Arc<Registry>,
    pub may_stall: bool,
    pub stopping: watch::Receiver<bool>,
}

impl App {
    /// Waits until the service is told to shut down.
    pub async fn stopped(&self) {
        _ = self.stopping.clone().wait_for(|&stopping| stopping).await;
    }
}

pub fn routes(app: App, timeout: Duration) -> Router {
    let logs = TraceLayer::new_for_http()
        .make_span_with(DefaultMakeSpan::new().level(Level::INFO))
        .on_response(DefaultOnResponse::new().level(Level::INFO));
    Router::new()
        .route("/", get(whoami))
        .route("/greet", post(greet))
        .route("/quote", get(quote))
        .route("/sleep/{millis}", get(sleep))
        .route("/stall/{millis}", get(stall))
        .route("/metrics", get(metrics))
        .route("/echo", any(upgrade))
        .layer(TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, timeout))
        .layer(logs)
        .with_state(app)
}

#[derive(Serialize)]
struct Caller {
    address: SocketAddr,
    core: usize,
}

async fn whoami(State(app): State<App>, ConnectInfo(address): ConnectInfo<SocketAddr>) -> Json<Caller> {
    Json(Caller { address, core: app.core })
}

#[derive(Deserialize)]
struct Person {
    name: String,
}

#[derive(Serialize)]
struct Greeting {
    greeting: String,
}

async fn greet(Json(person): Json<Person>) -> Json<Greeting> {
    Json(Greeting { greeting: format!("Hello, {}!", person.name) })
}

#[derive(Deserialize, Serialize)]
pub struct Quote {
    pub text: String,
}

/// Calls another service.
async fn quote(State(app): State<App>) -> Result<Json<Quote>, StatusCode> {
    let fetch = async { app.client.get(&app.upstream).send().await?.error_for_status()?.json().await };
    fetch.await.map(Json).map_err(|error| {
        tracing::warn!(?error, "the upstream call failed");
        StatusCode::BAD_GATEWAY
    })
}

/// Slow work, with which to try the timeout and the graceful shutdown.
async fn sleep(Path(millis): Path<u32>) -> &'static str {
    tracing::info!(millis, "going to sleep");
    tokio::time::sleep(Duration::from_millis(millis.into())).await;
    "awake\n"
}

/// The mistake that the log of stalls is there to find: a blocking call on the loop's thread.
async fn stall(State(app): State<App>, Path(millis): Path<u16>) -> StatusCode {
    if !app.may_stall {
        return StatusCode::NOT_FOUND;
    }
    std::thread::sleep(Duration::from_millis(millis.into()));
    StatusCode::OK
}

async fn metrics(State(app): State<App>) -> Result<impl IntoResponse, StatusCode> {
    let mut text = String::new();
    prometheus_text::encode(&mut text, &app.metrics).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

async fn upgrade(State(app): State<App>, request: WebSocketUpgrade) -> Response {
    request.max_message_size(MAX_MESSAGE_BYTES).on_upgrade(async |socket| {
        if let Err(error) = echo(socket, app).await {
            tracing::info!(%error, "a WebSocket broke");
        }
    })
}

/// Sends every message back, until the client leaves or the service shuts down.
async fn echo(mut socket: WebSocket, app: App) -> Result<(), axum::Error> {
    loop {
        tokio::select! {
            message = socket.recv() => match message.transpose()? {
                Some(message @ (Message::Text(_) | Message::Binary(_))) => socket.send(message).await?,
                Some(_) => {}
                None => return Ok(()),
            },
            () = app.stopped() => {
                let goodbye = CloseFrame { code: close_code::AWAY, reason: "shutting down".into() };
                return socket.send(Message::Close(Some(goodbye))).await;
            }
        }
    }
}
