variable "run" { type = string }
variable "replicas" { type = number }
variable "version" { type = string }
variable "shutdown_delay" { type = string }
variable "tuned" { type = bool }

job "web-LANE" {
  group "web" {
    count          = var.replicas
    shutdown_delay = var.shutdown_delay

    update {
      min_healthy_time = var.tuned ? "0s" : "10s"
    }

    network {
      port "http" {}
    }

    service {
      name     = "web-LANE"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/healthz"
        interval = "1s"
        timeout  = "1s"
      }
    }

    task "web" {
      driver = "raw_exec"
      resources { memory = 32 }

      env {
        PORT    = "${NOMAD_PORT_http}"
        VERSION = var.version
      }

      config {
        command = "/bin/sh"
        args    = ["-c", var.run]
      }
    }
  }
}
