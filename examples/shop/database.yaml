# PostgreSQL, pinned to one node. See README.md beside this file.
name: database
vars:
  host: a            # the `host` label of its node
  moving_from: ""    # its old address, during a move
  port: 5432
  bin: /usr/lib/postgresql/15/bin
  home: /srv/shop
  user: postgres

services:
  postgres:
    nodes: {host: "${{ host }}"}
    on_node_loss: wait
    user: ${{ user }}
    dir: ${{ home }}
    env_file: secrets.env
    files:
      postgresql.conf: {template: postgresql.conf.j2}
      pg_hba.conf: {from: pg_hba.conf}
      provision.py: {from: provision.py}
      provision.json: {template: provision.json.j2}
    prepare: [/usr/bin/python3, "${USHER_FILES}/provision.py"]
    run: ["${{ bin }}/postgres", -D, "${USHER_STATE_DIR}/data", "--config-file=${USHER_FILES}/postgresql.conf"]
    port: ${{ port }}
    ready: {run: ["${{ bin }}/pg_isready", -h, "${USHER_ADDRESS}", -p, "${PORT}"], timeout: 10s}
    reload:
      signal: HUP
      check: ["${{ bin }}/postgres", -D, "${USHER_STATE_DIR}/data", "--config-file=${USHER_FILES}/postgresql.conf", -C, port]
    # At TERM it would wait for every client to leave.
    stop: {signal: INT}
