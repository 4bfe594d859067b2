# Flask under gunicorn, its migration, a queue worker, and HAProxy on every node.
# It needs database.yaml. See README.md beside this file.
name: shop
vars:
  release: 1
  greeting: Welcome
  workers: 2
  database: shop
  max_connections: 1000
  port: 8080
  home: /srv/shop
  user: www-data
  group: www-data    # for HAProxy

x-app: &app
  user: ${{ user }}
  dir: ${{ home }}
  env: {RELEASE: "${{ release }}", PYTHONUNBUFFERED: 1}
  env_file: secrets.env
  files: &files
    shop.py: {from: shop.py, on_change: restart}
    database.json: {template: database.json.j2}

jobs:
  migrate:
    <<: *app
    needs: [database/postgres]
    run: [/usr/bin/python3, "${USHER_FILES}/shop.py", migrate]
    timeout: 1m

services:
  web:
    <<: *app
    version: ${{ release }}
    needs: [database/postgres, migrate]
    files:
      <<: *files
      gunicorn.conf.py: {template: gunicorn.conf.py.j2}
    run: [/usr/bin/gunicorn, --config, "${USHER_FILES}/gunicorn.conf.py"]
    replicas: 3
    port: auto
    ready: {http: /healthz, timeout: 10s}
    reload:
      signal: HUP
      check: [/usr/bin/gunicorn, --config, "${USHER_FILES}/gunicorn.conf.py", --check-config]

  # It has no `reload`, so a changed file replaces it.
  worker:
    <<: *app
    version: ${{ release }}
    needs: [database/postgres, migrate]
    run: [/usr/bin/python3, "${USHER_FILES}/shop.py", work]

  # Only its workers run as `user`, so its sockets keep their owner when that changes.
  haproxy:
    dir: ${{ home }}
    needs: [backend]
    files:
      haproxy.cfg: {template: haproxy.cfg.j2}
    run: [/usr/sbin/haproxy, -W, -S, unix@haproxy/master.sock, -f, "${USHER_FILES}/haproxy.cfg", -f, haproxy/backend.cfg]
    replicas: all
    port: ${{ port }}
    ready: {http: /haproxy, timeout: 10s}
    reload:
      signal: USR2
      check: [/usr/sbin/haproxy, -c, -f, "${USHER_FILES}/haproxy.cfg", -f, haproxy/backend.cfg]
    # It finishes its requests first.
    stop: {signal: USR1}

resources:
  # The router writes its servers into this file, so it cannot be one of HAProxy's own `files`.
  backend:
    dir: ${{ home }}
    replicas: all
    files:
      backend.cfg: {text: "backend web\n    balance roundrobin\n"}
    prepare: [install, -d, -m, "700", haproxy]
    create: [install, -m, "644", "${USHER_FILES}/backend.cfg", haproxy]
    delete: [rm, -rf, haproxy]

routers:
  front:
    service: web
    needs: [haproxy]
    dir: ${{ home }}
    replicas: all
    on_node_loss: forget
    haproxy:
      backend: web
      socket: haproxy/admin.sock
      master_socket: haproxy/master.sock
      server_file: haproxy/backend.cfg
