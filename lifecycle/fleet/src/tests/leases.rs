use usher_model::ids::{LeaseName, Token};

use super::*;

fn name() -> LeaseName {
    "cron".parse().unwrap()
}

fn acquire(claim: u64) -> Request {
    Request::Acquire {
        name: name(),
        holder: claim.to_string(),
        claim: Nonce(claim),
        ttl: TTL,
        wait: true,
    }
}

fn granted(token: u64) -> Result<Answer, Rejection> {
    Ok(Answer::Lease { token: Token(token), ttl: TTL })
}

#[test]
fn a_lease_passes_to_the_next_waiter_with_a_higher_token() {
    let mut stage = Stage::new(&[]);
    assert_eq!([stage.ask(acquire(1)), stage.ask(acquire(1))], [granted(1), granted(1)]);
    let (gone, second) = (stage.begin(acquire(2)), stage.begin(acquire(3)));
    stage.send(Input::Abandon(gone));
    stage.pass(TTL - secs(1));
    assert_eq!(stage.ask(Request::Renew(name(), Token(1), Nonce(1))), granted(1));
    stage.pass(TTL - secs(1));
    assert!(stage.replies.is_empty());
    stage.pass(secs(1));
    assert_eq!(stage.replies.remove(&second), Some(granted(2)));
    assert_eq!(
        stage.ask(Request::Renew(name(), Token(1), Nonce(1))),
        Err(Rejection::LeaseLost(name()))
    );
    stage.ask(Request::Release(name(), Token(1), Nonce(1))).unwrap();
    assert_eq!(stage.fleet.state().leases().len(), 1);
}

#[test]
fn a_new_leader_gives_a_lease_a_whole_ttl() {
    let mut stage = Stage::new(&[]);
    stage.ask(acquire(1)).unwrap();
    stage.pass(TTL - secs(1));
    stage.fail_over();
    assert_eq!(stage.fleet.state().leases()[0].remaining, TTL);
}

#[test]
fn a_standby_starts_only_once_the_silent_holders_lease_has_expired() {
    let mut stage = Stage::new(&["a", "b", "c"]);
    stage.run(Intent::Apply(shop(2, |service| service.singleton = true)));
    let tokens = |stage: &Stage| -> Vec<_> {
        let starts = stage.orders.iter();
        starts
            .filter_map(|order| if let Order::Start { token, .. } = order { *token } else { None })
            .collect()
    };
    stage.cut(stage.serving()[0].node.as_str());
    stage.pass(TTL - secs(1));
    assert_eq!(tokens(&stage), [Token(1)]);
    stage.pass(secs(1));
    assert_eq!(tokens(&stage), [Token(1), Token(2)]);
}
