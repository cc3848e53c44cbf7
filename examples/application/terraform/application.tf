locals {
  labels = { app = "visits" }
}

resource "kubernetes_storage_class_v1" "gp3" {
  metadata {
    name = "gp3"
  }

  storage_provisioner    = "ebs.csi.aws.com"
  volume_binding_mode    = "WaitForFirstConsumer"
  allow_volume_expansion = true
  parameters             = { type = "gp3" }

  depends_on = [aws_eks_addon.this]
}

resource "kubernetes_persistent_volume_claim_v1" "visits" {
  metadata {
    name = "visits"
  }

  spec {
    storage_class_name = kubernetes_storage_class_v1.gp3.metadata[0].name
    access_modes       = ["ReadWriteOnce"]

    resources {
      requests = { storage = "1Gi" }
    }
  }

  wait_until_bound = false
}

resource "kubernetes_config_map_v1" "visits" {
  metadata {
    name = "visits"
  }

  data = {
    healthz     = "ok"
    "index.cgi" = <<-END
      #!/bin/sh
      date >>/data/visits
      printf 'Content-Type: text/plain\r\n\r\n'
      echo "Hello from pod $(hostname). This is visit $(wc -l </data/visits)."
    END
  }
}

resource "kubernetes_deployment_v1" "visits" {
  metadata {
    name = "visits"
  }

  spec {
    strategy {
      type = "Recreate"
    }

    selector {
      match_labels = local.labels
    }

    template {
      metadata {
        labels = local.labels
      }

      spec {
        termination_grace_period_seconds = 1

        container {
          name    = "httpd"
          image   = "${aws_ecr_repository.visits.repository_url}:1"
          command = ["busybox", "httpd", "-f", "-p", "8080", "-h", "/www"]

          volume_mount {
            name       = "data"
            mount_path = "/data"
          }

          volume_mount {
            name       = "pages"
            mount_path = "/www"
          }
        }

        volume {
          name = "data"

          persistent_volume_claim {
            claim_name = kubernetes_persistent_volume_claim_v1.visits.metadata[0].name
          }
        }

        volume {
          name = "pages"

          config_map {
            name = kubernetes_config_map_v1.visits.metadata[0].name

            items {
              key  = "healthz"
              path = "healthz"
            }

            items {
              key  = "index.cgi"
              path = "cgi-bin/index.cgi"
              mode = "0555"
            }
          }
        }
      }
    }
  }
}

resource "kubernetes_service_v1" "visits" {
  metadata {
    name = "visits"
  }

  spec {
    selector = local.labels

    port {
      port        = 80
      target_port = 8080
    }
  }
}

resource "kubernetes_ingress_v1" "visits" {
  metadata {
    name = "visits"
    annotations = {
      "alb.ingress.kubernetes.io/scheme"           = "internet-facing"
      "alb.ingress.kubernetes.io/target-type"      = "ip"
      "alb.ingress.kubernetes.io/listen-ports"     = jsonencode([{ HTTP = 80 }, { HTTPS = 443 }])
      "alb.ingress.kubernetes.io/ssl-redirect"     = "443"
      "alb.ingress.kubernetes.io/certificate-arn"  = aws_acm_certificate.visits.arn
      "alb.ingress.kubernetes.io/healthcheck-path" = "/healthz"
    }
  }

  spec {
    ingress_class_name = "alb"

    rule {
      http {
        path {
          path      = "/"
          path_type = "Prefix"

          backend {
            service {
              name = kubernetes_service_v1.visits.metadata[0].name

              port {
                number = 80
              }
            }
          }
        }
      }
    }
  }

  wait_for_load_balancer = true

  # The controller must outlast the Ingress, to delete its load balancer.
  depends_on = [aws_eks_addon.this]
}
