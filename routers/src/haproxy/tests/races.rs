//! Workers that end between their answer and the router's look at `/proc`.

use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::*;

/// Runs `work` while `relay` leads to `socket`. The first answer to `show stat` waits for `meanwhile`.
async fn delayed<T>(
    (relay, socket): (&UnixListener, &Path),
    meanwhile: impl Future<Output = ()>,
    work: impl Future<Output = T>,
) -> T {
    let mut meanwhile = Some(meanwhile);
    let relaying = async {
        loop {
            let (mut router, _) = relay.accept().await.unwrap();
            let (mut line, mut answer) = (String::new(), Vec::new());
            router.read_to_string(&mut line).await.unwrap();
            let mut real = UnixStream::connect(socket).await.unwrap();
            real.write_all(line.as_bytes()).await.unwrap();
            real.shutdown().await.unwrap();
            real.read_to_end(&mut answer).await.unwrap();
            drop(real);
            if let Some(meanwhile) = meanwhile.take_if(|_| line.contains(Sessions::COMMAND)) {
                meanwhile.await;
            }
            router.write_all(&answer).await.unwrap();
        }
    };
    let result = tokio::select! { result = work => result, () = relaying => unreachable!() };
    assert!(meanwhile.is_none(), "no answer was delayed");
    result
}

fn until_reaped(worker: u32) {
    wait::until("the worker is gone", || !Path::new(&format!("/proc/{worker}")).exists());
}

#[tokio::test]
async fn a_current_worker_that_ends_just_after_it_answers_leaves_no_doubt() {
    let (real, server) = (Real::start(), address());
    let path = real.socket().with_file_name("relay.sock");
    let relay = UnixListener::bind(&path).unwrap();
    let settings =
        Settings { master_socket: Some(text(real.master_socket())), ..settings(&text(path)) };
    let mut router = Haproxy::new(&settings, None).unwrap();
    let (serving, draining) = (targets(&[server], &[]), targets(&[], &[server]));
    delayed((&relay, &real.socket()), async {}, router.apply(&serving)).await.unwrap();

    let reload = async {
        let worker = real.workers()[0];
        real.reload();
        until_reaped(worker);
    };
    let drain = async {
        router.apply(&draining).await.unwrap();
        settled(&mut router, server).await
    };
    assert_eq!(delayed((&relay, &real.socket()), reload, drain).await, Traffic::Idle);
}

#[tokio::test]
async fn an_old_worker_that_ends_just_after_it_is_first_read_leaves_no_doubt() {
    let (real, origin) = (Real::start(), Origin::start().await);
    let path = real.socket().with_file_name("relay.sock");
    let relay = UnixListener::bind(&path).unwrap();
    router(&real, With { file: true, ..MASTER })
        .apply(&targets(&[origin.address], &[]))
        .await
        .unwrap();
    let (request, worker) = (origin.request_through(real.address()).await, real.workers()[0]);
    real.reload();

    let settings = Settings { master_socket: Some(text(path)), ..settings(&text(real.socket())) };
    let mut router = Haproxy::new(&settings, None).unwrap();
    let end = async {
        request.finish().await;
        until_reaped(worker);
    };
    let drain = async {
        router.apply(&targets(&[origin.address], &[])).await.unwrap();
        router.apply(&targets(&[], &[origin.address])).await.unwrap();
        settled(&mut router, origin.address).await
    };
    assert_eq!(delayed((&relay, &real.master_socket()), end, drain).await, Traffic::Idle);
}
