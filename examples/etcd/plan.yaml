# A three-member etcd on any three nodes. usher chooses them, and tells each member its peers.
name: etcd
vars:
  release: 1
  client_port: 2379
  peer_port: 2380

services:
  member:
    version: ${{ release }}
    replicas: 3
    on_node_loss: wait
    port: ${{ client_port }}
    ports:
      peer: ${{ peer_port }}
    run: |
      cluster=$(echo "$USHER_PEERS_PEER" | tr , '\n' | awk 'NF { print "m" NR - 1 "=http://" $0 }' | paste -s -d ,)
      client=http://$USHER_ADDRESS:$PORT peer=http://$USHER_ADDRESS:$PORT_PEER
      exec etcd --name "m$USHER_ORDINAL" --data-dir "$USHER_STATE_DIR" --pre-vote \
        --listen-client-urls "$client" --advertise-client-urls "$client" \
        --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" \
        --initial-cluster "$cluster"
    # /health needs a quorum. /version does not, so a member is never restarted for the others' faults.
    ready: {http: /health, timeout: 5s}
    live: {http: /version, timeout: 5s}
    stop:
      last: curl -fsS "http://$USHER_ADDRESS:$PORT/metrics" | grep -x 'etcd_server_is_leader 1'
      permit: |
        own=$USHER_ADDRESS:$PORT
        # etcd's own list, which still has a member whose node usher was told to forget.
        members=$(etcdctl --endpoints "$own" member list) || exit 1
        for peer in $(echo "$members" | awk -F ', ' '{ print $5 ? $5 : $4 }' | sed s,http://,,); do
          [ "$peer" != "$own" ] || continue
          if ! curl -fs --max-time 5 -o /dev/null "http://$peer/health"; then
            echo "$peer is not healthy, so the quorum needs this member"
            exit 1
          fi
          heir=$peer
        done
        if curl -fsS "http://$own/metrics" | grep -x 'etcd_server_is_leader 1'; then
          id=$(etcdctl --endpoints "$heir" endpoint status | cut -d ' ' -f 2 | tr -d ,)
          etcdctl --endpoints "$own" move-leader "$id"
        fi
