# The shop that `make demo` starts. `server` is examples/server.rs, which dies at once on SIGTERM.
name: shop
vars: {listen: "127.0.0.1:8480", version: 1, fail: 0}

services:
  stock:
    run: [server]
    port: auto
  web:
    version: ${{ version }}
    run: [server, --version, "${{ version }}", --fail, "${{ fail }}"]
    replicas: 3
    port: auto
    needs: [migrate]
    ready: {http: /healthz, timeout: 10s}
    rollout:
      # Releases are judged without this too. It keeps a good one on trial for 2,000 requests.
      canary: {instances: 1, traffic: 10%, wait: 0s, min_requests: 200}

jobs:
  migrate:
    run: echo "migrating the stock at $USHER_STOCK_ADDRS"
    needs: [stock]

routers:
  front: {service: web, http: {listen: "${{ listen }}"}}
