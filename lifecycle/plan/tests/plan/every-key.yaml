name: shop
vars:
  version: 1.4.2
on_failure: rollback
stages:
  - data
  - name: app
    wait_for: [web]
  - verify

services:
  db:
    stage: data
    run: [redis-server, --port, "${PORT}"]
    port: 6379
    nodes: {role: db}
    on_node_loss: wait
    singleton: true
    ready:
      tcp: true
      stable_for: 3s
  web:
    stage: app
    version: ${{ version }}
    prepare: ./fetch-release ${{ version }}
    run: exec releases/${{ version }}/web --port "$PORT"
    replicas: 3
    port: auto
    ports: {admin: auto}
    needs: [migrate, db]
    follows: [db]
    files:
      app.ini: {template: app.ini.j2, mode: "0640"}
      ca.pem: {from: certs/ca.pem, on_change: restart}
      motd: {text: hello}
    reload:
      signal: HUP
      check: ./web --check
      settle: 4s
      timeout: 1m
    uses: [certs]
    env: {GREETING: grüß dich 世界}
    env_file: secrets.env
    dir: /srv/web
    user: www
    deadline: 1m30s
    restart: on_failure
    ready:
      http: /healthz
      headers: {Host: shop.example.com}
      status: [2xx, 301]
      tls: true
      port: admin
      interval: 2s
      timeout: 500ms
      failures: 5
    live:
      http: /alive
      failures: 7
    rollout:
      surge: 50%
      max_unavailable: 1
      judge: false
      watch: 20s
      max_errors: 2.5%
      hold: 2h
    drain:
      deadline: 1m
      settle: 5s
    pre_stop:
      - run: ./flush-cache
        name: flush
    stop:
      signal: SIGINT
      grace: 10s
      group: true
      permit: ./may-stop
      last: ./leads
    remove_when:
      run: test -e external
      interval: 1s
  api:
    stage: app
    run: ./api
    port: auto
    ready:
      grpc: shop.Api
    rollout:
      canary:
        - 1
        - instances: 50%
          traffic: 60%
          wait: 5m
          min_requests: 1000
          check: ./slo $USHER_CANARY_ADDRS
          promote: manual

jobs:
  migrate:
    stage: app
    run: |
      ./migrate
      ./seed
    prepare: ./fetch-migrations
    needs: [db, account]
    when: [install, rollback]
    timeout: 2m
    retries: 2
    diagnose: ./dump-schema

resources:
  account:
    stage: data
    prepare: ./fetch-account-tool
    create: ./account add
    delete: ./account del
    cleanup: [on_success]
  certs:
    stage: app
    create: ./issue-certs
    ready:
      run: test -s tls.pem
  operator:
    stage: verify
    kubernetes:
      manifests: [deploy/]
      kubeconfig: /etc/kubeconfig
      context: production
      delete_crds: true
      delete_namespaces: true
      delete_claims: true
      namespace: operator
      adopt: true
    remove_when: {run: test -e external}
  chart:
    stage: verify
    kubernetes:
      helm: {chart: ./chart, values: [values.yaml], set: {image.tag: v2}, release: ingress}
  overlay:
    stage: verify
    kubernetes: {kustomize: overlays/production}

routers:
  front:
    stage: app
    service: web
    port: admin
    metrics_listen: 127.0.0.1:9180
    http:
      listen: 127.0.0.1:8080
      trusted_proxies: [10.0.0.0/8]
  pipe:
    stage: app
    service: web
    tcp:
      listen: 127.0.0.1:5432
      idle: 10s
  edge:
    stage: app
    service: other/web
    haproxy:
      socket: admin.sock
      backend: web
      master_socket: master.sock
      server_options: maxconn 10
      server_file: servers.cfg
  static:
    stage: app
    service: web
    nginx:
      upstream_file: web.conf
      pid_file: nginx.pid
      server_options: max_conns=100
  cloud:
    stage: app
    service: web
    exec:
      shared: false
      add: [lb, add, "${USHER_ENDPOINT}"]
      remove: lb remove
      drained: lb idle
      list: lb list
  cluster:
    stage: app
    service: web
    kubernetes:
      namespace: shop
      name: web-vms
      service_port: 8080
      kubeconfig: /etc/kubeconfig
      context: production
  mesh:
    stage: app
    service: [web, other/web]
    xds:
      listen: 0.0.0.0:7490
      bootstrap_file: xds.json
      client_tls_dir: tls
