variable "run" { type = string }
variable "ports" { type = list(number) }

job "many" {
  dynamic "group" {
    for_each = var.ports
    labels   = ["web${group.value}"]

    content {
      network {
        port "http" { static = group.value }
      }

      service {
        name     = "web${group.value}"
        provider = "nomad"
        port     = "http"

        check {
          type     = "http"
          path     = "/healthz"
          interval = "2s"
          timeout  = "2s"
        }
      }

      task "web" {
        driver = "raw_exec"
        env { PORT = group.value }
        resources { memory = 32 }

        config {
          command = "/bin/sh"
          args    = ["-c", var.run]
        }
      }
    }
  }
}
