name: hello
services:
  greeter:
    run: [python3, server.py]
    replicas: 2
    port: auto
routers:
  mesh:
    service: greeter
    replicas: all
    xds: {listen: "127.0.0.1:7490", bootstrap_file: xds.json}
