//! Connections: how many, for how long, and how they end.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Uri};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_service::Service;

use crate::{Cause, PublicPort, cors};

const MAX_HEAD_BYTES: usize = 64 * 1024;
const FIRST_HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than load balancers' idle timeouts, so that a connection never closes just as one of them reuses it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// The kernel drops a client that has read none of its response for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long input is drained before closing. Closing with unread bytes resets the connection, and a sender that is
/// still writing would never see its refusal.
const LINGER: Duration = Duration::from_secs(5);
/// This many connections past the limit get a 503. Any further ones are closed unanswered.
const MAX_TURNED_AWAY: usize = 512;
/// At shutdown, how long answers say `Connection: close` before idle connections are closed.
const NOTICE: Duration = Duration::from_millis(500);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(12);

/// Serves until `shutdown`, and then until the requests in flight are answered.
///
/// Boxed so that it is compiled here. An `async fn` is compiled with its caller, and the binary is optimised for size.
pub fn serve(
    listener: TcpListener,
    port: Arc<PublicPort>,
    router: Router,
    max_connections: usize,
    shutdown: CancellationToken,
) -> BoxFuture<'static, ()> {
    Box::pin(accept_until_shutdown(listener, port, router, max_connections, shutdown))
}

async fn accept_until_shutdown(
    listener: TcpListener,
    port: Arc<PublicPort>,
    router: Router,
    max_connections: usize,
    shutdown: CancellationToken,
) {
    let refusing = |cause: fn() -> Cause| {
        let port = port.clone();
        async move || port.refuse(cause().into())
    };
    let router = router.fallback(refusing(|| Cause::UnknownRoute));
    let overloaded = Router::new().fallback(refusing(|| Cause::Overloaded("connections")));
    let (connections, closing, draining) =
        (TaskTracker::new(), CancellationToken::new(), Arc::new(AtomicBool::new(false)));
    let open = metrics::gauge!("hookmill_connections");
    let start = |stream: TcpStream| {
        let is_admitted = connections.len() < max_connections;
        if connections.len() >= max_connections + MAX_TURNED_AWAY {
            return;
        }
        let router = if is_admitted { router.clone() } else { overloaded.clone() };
        let is_last = if is_admitted { draining.clone() } else { Arc::new(true.into()) };
        let (open, closing) = (open.clone(), closing.child_token());
        connections.spawn(async move {
            open.increment(1);
            converse(stream, router, &is_last, closing).await;
            open.decrement(1);
        });
    };

    let mut stop = pin!(async {
        shutdown.cancelled().await;
        draining.store(true, Ordering::Relaxed);
        sleep(NOTICE).await;
    });
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => start(stream),
                Err(error) => {
                    tracing::warn!(%error, "could not accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            },
            () = &mut stop => break,
        }
    }
    // Accept the connections left in the kernel's backlog, which would otherwise be reset.
    while let Some(Ok((stream, _))) = tokio::task::unconstrained(listener.accept()).now_or_never() {
        start(stream);
    }
    drop(listener);
    connections.close();
    if timeout(NOTICE, connections.wait()).await.is_err() {
        closing.cancel();
        let _ = timeout(DRAIN_TIMEOUT, connections.wait()).await;
    }
}

/// Collapses leading slashes, which come from joining a base URL that ends in a slash to a path that starts with one.
fn drop_leading_slashes(uri: &mut Uri) {
    let target = uri.path_and_query().and_then(|target| target.as_str().strip_prefix("//"));
    if let Some(Ok(meant)) = target.map(|target| format!("/{}", target.trim_start_matches('/')).parse()) {
        *uri = meant;
    }
}

async fn converse(mut stream: TcpStream, router: Router, is_last: &AtomicBool, closing: CancellationToken) {
    let _ = stream.set_nodelay(true);
    let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(STALL_TIMEOUT));
    let has_asked = AtomicBool::new(false);
    let service = service_fn(|mut request: Request<Incoming>| {
        drop_leading_slashes(request.uri_mut());
        has_asked.store(true, Ordering::Relaxed);
        let is_from_a_page = cors::is_write_from_a_page(&request);
        let answer = match is_from_a_page.then(|| cors::preflight(&request)).flatten() {
            Some(preflight) => std::future::ready(Ok(preflight)).left_future(),
            None => router.clone().call(request).right_future(),
        };
        answer.map(move |Ok(mut response)| {
            if is_from_a_page {
                cors::allow_any_origin(&mut response);
            }
            if is_last.load(Ordering::Relaxed) {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        })
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    // A request is finished even if its sender has disconnected, since the sender may still rely on the delivery.
    builder.half_close(true).writev(false);
    {
        let mut connection = pin!(builder.serve_connection(TokioIo::new(&mut stream), service));
        let mut stop = pin!(closing.cancelled());
        let ended = tokio::select! {
            biased;
            _ = &mut connection => true,
            () = &mut stop => false,
            () = sleep(FIRST_HEAD_TIMEOUT) => {
                if !has_asked.load(Ordering::Relaxed) {
                    return;
                }
                tokio::select! { biased; _ = &mut connection => true, () = &mut stop => false }
            }
        };
        if !ended {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
            return;
        }
    }
    let _ = stream.shutdown().await;
    closing.run_until_cancelled(timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink()))).await;
}
