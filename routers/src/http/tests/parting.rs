//! A client's connection going from one proxy to the next.

use tokio::sync::mpsc::Receiver;

use super::*;
use crate::proxy::Parcel;

impl Rig {
    fn give_way(&self) -> Receiver<Parcel> {
        let leaving = self.entrance.divert(false);
        self.stop.cancel();
        leaving
    }
}

/// Gives the connections that leave to a new proxy, which must then get a whole [`POST`].
async fn goes_on(old: Rig, leaving: &mut Receiver<Parcel>, client: &mut Wire, rest: &str) {
    let next = Rig::start().await;
    within("the old proxy ends", old.served).await.unwrap();
    while let Ok(idle) = leaving.try_recv() {
        next.entrance.admit(idle).unwrap();
    }
    client.write(rest).await;
    let mut server = next.accept().await;
    assert!(server.read_to("order").await.starts_with("post / http/1.1\r\n"));
    server.write(OK).await;
    client.read_to("done").await;
}

#[tokio::test]
async fn a_connection_leaves_with_whatever_has_been_read_of_its_next_head() {
    for (used, sent) in [(false, 0), (false, 1), (false, 20), (true, 0), (true, 20)] {
        let rig = Rig::start().await;
        let mut client = rig.send("").await;
        if used {
            client.write(POST).await;
            let mut server = rig.accept().await;
            server.read_to("order").await;
            server.write(OK).await;
            client.read_to("done").await;
        }
        client.write(&POST[..sent]).await;
        rig.catch_up().await;
        let mut leaving = rig.give_way();
        goes_on(rig, &mut leaving, &mut client, &POST[sent..]).await;
    }
}

#[tokio::test]
async fn a_connection_stays_until_the_last_byte_of_its_answer_has_been_written() {
    let rig = Rig::start().await;
    let (mut client, mut server, _) = rig.begin(POST, "order").await;
    // More than the sockets' buffers hold.
    let size = 16 << 20;
    server.write(&format!("HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n")).await;
    client.read_to("\r\n\r\n").await;
    let mut leaving = rig.give_way();
    let (body, mut read) = ("x".repeat(size), vec![0; size]);
    let (_, whole) = tokio::join!(server.write(&body), client.0.read_exact(&mut read));
    whole.unwrap();
    goes_on(rig, &mut leaving, &mut client, POST).await;
}

#[tokio::test]
async fn a_connection_that_is_not_to_be_kept_is_closed_and_not_passed_on() {
    let rig = Rig::start().await;
    let (mut client, mut server, _) = rig.begin("GET / HTTP/1.0\r\n\r\n", "\r\n\r\n").await;
    let mut leaving = rig.give_way();
    server.write(OK).await;
    client.read_to("done").await;
    assert_eq!(within("it is closed", client.0.read(&mut [0])).await.unwrap(), 0);
    within("the proxy ends", rig.served).await.unwrap();
    assert!(leaving.try_recv().is_err());
}
