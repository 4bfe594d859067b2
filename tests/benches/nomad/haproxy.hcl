variable "haproxy" { type = string }
variable "listen" { type = string }
variable "tuned" { type = bool }

job "haproxy-LANE" {
  group "haproxy" {
    task "haproxy" {
      driver = "raw_exec"
      resources { memory = 32 }

      config {
        command = var.haproxy
        args    = ["-W", "-db", "-f", "local/haproxy.cfg"]
      }

      template {
        destination   = "local/haproxy.cfg"
        change_mode   = "signal"
        change_signal = "SIGUSR2"
        splay         = var.tuned ? "0s" : "5s"

        dynamic "wait" {
          for_each = var.tuned ? [1] : []

          content {
            min = "0s"
            max = "0s"
          }
        }

        # Nomad lists an instance before it listens, so a refused connection must be tried elsewhere.
        data = <<-END
          global
            nbthread 1
            maxconn 200
          defaults
            mode http
            retries 3
            option redispatch 1
            option idle-close-on-response
            timeout connect 60s
            timeout client 120s
            timeout server 120s
          frontend front
            bind ${var.listen}
            default_backend web
          backend web
            balance roundrobin
          {{- range nomadService "web-LANE" }}
            server web{{ .Port }} {{ .Address }}:{{ .Port }}
          {{- end }}
        END
      }
    }
  }
}
