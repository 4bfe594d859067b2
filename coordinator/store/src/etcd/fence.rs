//! Transactions that only the leader can make, and that are safe to send twice.
//!
//! `PREFIX/turn` names the leader's last transaction. Each new one requires that name and replaces
//! it, so a copy that arrives late does nothing. One that finds its own name there has already been
//! applied: that is how a write with an unknown outcome is read back.

use std::ops::Range;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use etcd_client::{
    Compare, CompareOp, DeleteOptions, PutOptions, Txn, TxnOp, TxnOpResponse, TxnResponse,
};
use tonic::Code;

use super::Etcd;
use super::members::has_code;
use crate::backend::BlobWriter;
use crate::{Error, Write};

/// How long a leader whose lease is alive keeps trying to write before it gives up the lead.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Fence {
    etcd: Etcd,
    lease: i64,
    /// The revision that created the leader's key.
    elected_at: i64,
    /// The last turn that was stored, and the last that was tried. No number is tried twice.
    stored: u64,
    tried: u64,
}

impl Fence {
    /// Creates the leader's key under `lease`. `None` if another has it.
    pub(super) async fn elect(
        etcd: &Etcd,
        lease: i64,
        address: &str,
    ) -> Result<Option<Self>, Error> {
        let mut fence = Self { etcd: etcd.clone(), lease, elected_at: 0, stored: 0, tried: 0 };
        let read = TxnOp::get(etcd.leader_key(), None);
        let put = TxnOp::put(etcd.leader_key(), address, Some(PutOptions::new().with_lease(lease)));
        let txn = Txn::new()
            .when([Compare::create_revision(etcd.leader_key(), CompareOp::Equal, 0)])
            .and_then([put, fence.put_turn(0), read.clone()])
            .or_else([read]);
        let leader = found(&send(etcd, &txn).await?).filter(|entry| entry.lease() == lease);
        Ok(leader.map(|entry| {
            fence.elected_at = entry.create_revision();
            fence
        }))
    }

    /// Applies `writes` to the data keys in one transaction.
    pub(super) async fn write(&mut self, writes: &[Write]) -> Result<(), Error> {
        let operation = |write: &Write| operation(&self.etcd, write.clone());
        let mut operations: Vec<_> = writes.iter().map(operation).collect();
        self.tried += 1;
        operations.push(self.put_turn(self.tried));
        let turn = match send(&self.etcd, &self.guarded(operations)).await {
            Ok(reply) if reply.succeeded() => Some(self.name(self.tried)),
            Ok(reply) => found(&reply).map(|entry| entry.value().to_vec()),
            // etcd applies the transaction that takes it over its quota, and then reports the alarm.
            Err(full @ Error::Full(_)) => {
                let turn = self.etcd.get(&self.etcd.turn_key()).await?;
                let turn = turn.map(|entry| entry.value().to_vec());
                if turn == Some(self.name(self.stored)) {
                    return Err(full);
                }
                turn
            }
            Err(error) => return Err(error),
        };
        if turn != Some(self.name(self.tried)) {
            return Err(Error::Deposed);
        }
        self.stored = self.tried;
        Ok(())
    }

    /// A deletion needs no turn: a late copy deletes nothing new, or else finds that a write has
    /// taken the next turn.
    pub(super) async fn delete(&self, keys: Range<String>) -> Result<(), Error> {
        succeed(&self.etcd, self.guarded(vec![deletion(&self.etcd, keys)])).await
    }

    pub(super) fn aside(&self) -> Aside {
        Aside { etcd: self.etcd.clone(), leads: self.leads() }
    }

    fn leads(&self) -> Compare {
        Compare::create_revision(self.etcd.leader_key(), CompareOp::Equal, self.elected_at)
    }

    fn guarded(&self, operations: Vec<TxnOp>) -> Txn {
        Txn::new()
            .when([
                self.leads(),
                Compare::value(self.etcd.turn_key(), CompareOp::Equal, self.name(self.stored)),
            ])
            .and_then(operations)
            .or_else([TxnOp::get(self.etcd.turn_key(), None)])
    }

    fn name(&self, turn: u64) -> Vec<u8> {
        format!("{:x}/{turn}", self.lease).into_bytes()
    }

    fn put_turn(&self, turn: u64) -> TxnOp {
        TxnOp::put(self.etcd.turn_key(), self.name(turn), None)
    }
}

/// The leader's writes that take no turn, as they do no harm however late or often they arrive.
pub(super) struct Aside {
    etcd: Etcd,
    leads: Compare,
}

impl Aside {
    pub(super) async fn put(&self, write: Write) -> Result<(), Error> {
        self.apply(vec![operation(&self.etcd, write)]).await
    }

    pub(super) async fn delete(&self, keys: [Range<String>; 2]) -> Result<(), Error> {
        self.apply(keys.map(|keys| deletion(&self.etcd, keys)).into()).await
    }

    async fn apply(&self, operations: Vec<TxnOp>) -> Result<(), Error> {
        succeed(&self.etcd, Txn::new().when([self.leads.clone()]).and_then(operations)).await
    }
}

#[async_trait]
impl BlobWriter for Aside {
    async fn put(&self, key: String, piece: Vec<u8>) -> Result<(), Error> {
        self.apply(vec![TxnOp::put(self.etcd.blob_key(&key), piece, None)]).await
    }

    /// Spares pieces that are stored after this began, so that a late copy cannot take a new upload.
    async fn delete(&self, keys: Range<String>) -> Result<(), Error> {
        let [start, end] = [keys.start, keys.end].map(|key| self.etcd.blob_key(&key));
        let key = &self.etcd.turn_key();
        let read =
            self.etcd.members.ask(|mut etcd| async move { etcd.get(key.as_str(), None).await });
        let revision = read.await?.header().map_or(0, |header| header.revision());
        let older = Compare::mod_revision(start.clone(), CompareOp::Less, revision + 1);
        let txn = Txn::new()
            .when([self.leads.clone(), older.with_range(end.clone())])
            .and_then([TxnOp::delete(start, Some(DeleteOptions::new().with_range(end)))]);
        succeed(&self.etcd, txn).await
    }
}

fn operation(etcd: &Etcd, (key, value): Write) -> TxnOp {
    match value {
        Some(value) => TxnOp::put(etcd.data_key(&key), value, None),
        None => TxnOp::delete(etcd.data_key(&key), None),
    }
}

fn deletion(etcd: &Etcd, keys: Range<String>) -> TxnOp {
    let end = DeleteOptions::new().with_range(etcd.data_key(&keys.end));
    TxnOp::delete(etcd.data_key(&keys.start), Some(end))
}

async fn succeed(etcd: &Etcd, txn: Txn) -> Result<(), Error> {
    if send(etcd, &txn).await?.succeeded() { Ok(()) } else { Err(Error::Deposed) }
}

async fn send(etcd: &Etcd, txn: &Txn) -> Result<TxnResponse, Error> {
    let began = Instant::now();
    loop {
        let reply = etcd.members.ask(|mut etcd| async move {
            match etcd.txn(txn.clone()).await {
                // The lease has gone.
                Err(error) if has_code(&error, Code::NotFound) => Ok(None),
                reply => reply.map(Some),
            }
        });
        match reply.await {
            Err(Error::Unavailable(_)) if began.elapsed() < PATIENCE => {}
            reply => return reply?.ok_or(Error::Deposed),
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// What the transaction's last operation, a read, found.
fn found(reply: &TxnResponse) -> Option<etcd_client::KeyValue> {
    match reply.op_responses().pop()? {
        TxnOpResponse::Get(mut read) => read.take_kvs().pop(),
        _ => None,
    }
}
