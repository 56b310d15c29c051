// SPDX-License-Identifier: GPL-2.0

//! The HTTP server. It runs on a thread of its own, and no client can make another wait.

use crate::output::warn;
use anyhow::Result;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::{service::service_fn, Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{mpsc, Arc};
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::{sync::oneshot, task::JoinHandle, time};

/// Where the text of the metrics is to go.
pub type Scrape = oneshot::Sender<Bytes>;

/// A connection has one request, and this long for all of it.
const LIFETIME: Duration = Duration::from_secs(30);
const MOST_CONNECTIONS: usize = 128;
const LONGEST_REQUEST: usize = 16 << 10;

async fn answer(
    request: Request<Incoming>,
    scrapes: &mpsc::Sender<Scrape>,
) -> hyper::http::Result<Response<Full<Bytes>>> {
    let response =
        Response::builder().header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8");
    if request.uri().path() != "/metrics" {
        return response
            .status(StatusCode::NOT_FOUND)
            .body("The metrics are at /metrics.\n".into());
    } else if ![Method::GET, Method::HEAD].contains(request.method()) {
        return response
            .status(StatusCode::METHOD_NOT_ALLOWED)
            .header(ALLOW, "GET, HEAD")
            .body("Use GET.\n".into());
    }
    let (scrape, text) = oneshot::channel();
    _ = scrapes.send(scrape);
    match text.await {
        Ok(text) => response.body(text.into()),
        Err(_) => response
            .status(StatusCode::SERVICE_UNAVAILABLE)
            .body("The measurement has ended.\n".into()),
    }
}

struct Connection {
    task: JoinHandle<()>,
    has_asked: Arc<AtomicBool>,
}

impl Connection {
    fn serve(stream: TcpStream, scrapes: mpsc::Sender<Scrape>) -> Self {
        let has_asked = Arc::new(AtomicBool::new(false));
        let flag = has_asked.clone();
        let task = tokio::spawn(async move {
            let service = service_fn(|request| {
                flag.store(true, Relaxed);
                answer(request, &scrapes)
            });
            let mut builder = http1::Builder::new();
            builder
                .keep_alive(false)
                .half_close(true)
                .max_buf_size(LONGEST_REQUEST);
            // A client's mistake is its own affair.
            _ = time::timeout(
                LIFETIME,
                builder.serve_connection(TokioIo::new(stream), service),
            )
            .await;
        });
        Self { task, has_asked }
    }
}

/// A new connection is never refused. It takes the place of the oldest that has asked nothing, or else of the oldest.
async fn accept(listener: TcpListener, scrapes: mpsc::Sender<Scrape>) {
    let mut open = VecDeque::<Connection>::new();
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                warn(format_args!("cannot accept a connection: {error}"));
                time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        open.retain(|own| !own.task.is_finished());
        if open.len() >= MOST_CONNECTIONS {
            // The newest have not had the time to ask.
            let silent = open
                .iter()
                .take(MOST_CONNECTIONS / 2)
                .position(|own| !own.has_asked.load(Relaxed));
            open.remove(silent.unwrap_or(0))
                .inspect(|own| own.task.abort());
        }
        open.push_back(Connection::serve(stream, scrapes.clone()));
        tokio::task::yield_now().await;
    }
}

pub fn start(listener: std::net::TcpListener) -> Result<mpsc::Receiver<Scrape>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    let (sender, scrapes) = mpsc::channel();
    std::thread::spawn(move || runtime.block_on(accept(listener, sender)));
    Ok(scrapes)
}
