ports {
  http = 4656
}

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
}

client {
  enabled           = true
  servers           = ["127.0.0.1:4647"]
  network_interface = "lo"
  cpu_total_compute = 100000
  # Below the ports that the benchmark takes for itself.
  min_dynamic_port = 5000
  max_dynamic_port = 7999

  options = {
    "driver.allowlist"     = "raw_exec"
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
  }
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}
