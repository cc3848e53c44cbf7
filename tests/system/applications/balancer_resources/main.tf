# Every ELBv2 resource of the AWS provider. `second` changes what can change in place.

variable "second" {
  type = bool
}

data "aws_availability_zones" "all" {}

resource "aws_vpc" "main" {
  cidr_block = "10.44.0.0/16"
}

resource "aws_internet_gateway" "main" {
  vpc_id = aws_vpc.main.id
}

resource "aws_subnet" "public" {
  count             = 3
  vpc_id            = aws_internet_gateway.main.vpc_id
  cidr_block        = "10.44.${count.index}.0/24"
  availability_zone = data.aws_availability_zones.all.names[count.index]
}

resource "aws_security_group" "front" {
  count  = 2
  vpc_id = aws_vpc.main.id
}

resource "aws_acm_certificate" "site" {
  count             = 2
  domain_name       = "site${count.index}.example.com"
  validation_method = "DNS"
}

resource "aws_lb" "application" {
  name                       = "terraform-application"
  subnets                    = slice(aws_subnet.public[*].id, var.second ? 1 : 0, var.second ? 3 : 2)
  security_groups            = [aws_security_group.front[var.second ? 1 : 0].id]
  idle_timeout               = var.second ? 120 : 60
  drop_invalid_header_fields = var.second
  preserve_host_header       = var.second
  xff_header_processing_mode = var.second ? "remove" : "append"
  tags                       = var.second ? { step = "second" } : { first = "" }
}

resource "aws_lb_target_group" "plain" {
  port     = 80
  protocol = "HTTP"
  vpc_id   = aws_vpc.main.id
}

resource "aws_lb_target_group" "pods" {
  name                          = "terraform-pods"
  port                          = 8080
  protocol                      = "HTTP"
  target_type                   = "ip"
  vpc_id                        = aws_vpc.main.id
  deregistration_delay          = var.second ? 0 : 30
  load_balancing_algorithm_type = var.second ? "least_outstanding_requests" : "round_robin"

  health_check {
    path    = var.second ? "/ready" : "/"
    matcher = var.second ? "200-299,404" : "200"
  }

  stickiness {
    type        = var.second ? "app_cookie" : "lb_cookie"
    cookie_name = var.second ? "session" : null
  }
}

resource "aws_lb_target_group" "grpc" {
  port             = 50051
  protocol         = "HTTP"
  protocol_version = "GRPC"
  vpc_id           = aws_vpc.main.id

  health_check {
    matcher = var.second ? "0-99" : "12"
  }
}

resource "aws_lb_target_group_attachment" "pod" {
  target_group_arn = aws_lb_target_group.pods.arn
  target_id        = "10.44.1.99"
}

resource "aws_lb_listener" "http" {
  load_balancer_arn = aws_lb.application.arn
  port              = var.second ? 8080 : 80

  default_action {
    type = "redirect"
    redirect {
      protocol    = "HTTPS"
      port        = "443"
      status_code = var.second ? "HTTP_302" : "HTTP_301"
    }
  }
}

resource "aws_lb_listener" "https" {
  load_balancer_arn = aws_lb.application.arn
  port              = 443
  protocol          = "HTTPS"
  certificate_arn   = aws_acm_certificate.site[0].arn
  ssl_policy        = var.second ? "ELBSecurityPolicy-TLS13-1-2-2021-06" : null
  tags              = { step = var.second }

  routing_http_response_server_enabled               = !var.second
  routing_http_response_x_frame_options_header_value = var.second ? "DENY" : "SAMEORIGIN"

  default_action {
    type             = "forward"
    target_group_arn = var.second ? aws_lb_target_group.pods.arn : aws_lb_target_group.plain.arn
  }
}

resource "aws_lb_listener_certificate" "extra" {
  listener_arn    = aws_lb_listener.https.arn
  certificate_arn = aws_acm_certificate.site[1].arn
}

resource "aws_lb_listener_rule" "canary" {
  listener_arn = aws_lb_listener.https.arn
  priority     = var.second ? 20 : 10

  condition {
    host_header { values = ["*.example.com"] }
  }
  condition {
    path_pattern { values = var.second ? ["/a/*", "/b"] : ["/a/*"] }
  }

  action {
    type = "forward"
    forward {
      target_group {
        arn    = aws_lb_target_group.plain.arn
        weight = var.second ? 0 : 9
      }
      target_group {
        arn = aws_lb_target_group.pods.arn
      }
      stickiness {
        enabled  = !var.second
        duration = 600
      }
    }
  }
}

resource "aws_lb_listener_rule" "grpc" {
  listener_arn = aws_lb_listener.https.arn
  priority     = 30

  condition {
    http_header {
      http_header_name = "Content-Type"
      values           = ["application/grpc*"]
    }
  }

  action {
    type = "forward"
    forward {
      target_group {
        arn = aws_lb_target_group.grpc.arn
      }
    }
  }
}

resource "aws_lb_listener_rule" "closed" {
  listener_arn = aws_lb_listener.http.arn

  condition {
    http_request_method { values = ["DELETE"] }
  }
  condition {
    source_ip { values = ["10.0.0.0/8"] }
  }
  condition {
    query_string {
      key   = "mode"
      value = "force"
    }
    query_string {
      value = "all"
    }
  }

  action {
    type = "fixed-response"
    fixed_response {
      content_type = "text/plain"
      message_body = var.second ? "No.\n" : null
      status_code  = "403"
    }
  }
}

resource "aws_eip" "network" {}

resource "aws_lb" "network" {
  name                             = "terraform-network"
  load_balancer_type               = "network"
  enable_cross_zone_load_balancing = var.second

  subnet_mapping {
    subnet_id     = aws_subnet.public[0].id
    allocation_id = aws_eip.network.id
  }
}

resource "aws_lb" "internal" {
  load_balancer_type = "network"
  internal           = true
  security_groups    = [aws_security_group.front[var.second ? 1 : 0].id]

  subnet_mapping {
    subnet_id            = aws_subnet.public[0].id
    private_ipv4_address = "10.44.0.200"
  }
}

resource "aws_lb_target_group" "stream" {
  for_each          = toset(["TCP", "TLS", "UDP", "TCP_UDP"])
  port              = 53
  protocol          = each.key
  vpc_id            = aws_vpc.main.id
  proxy_protocol_v2 = var.second && each.key == "TLS"

  health_check {
    protocol = var.second ? "HTTP" : "TCP"
    path     = var.second ? "/" : null
  }
}

resource "aws_lb_listener" "stream" {
  for_each                 = { TCP = 80, TLS = 443, UDP = 123, TCP_UDP = 53 }
  load_balancer_arn        = aws_lb.network.arn
  port                     = each.value
  protocol                 = each.key
  certificate_arn          = each.key == "TLS" ? aws_acm_certificate.site[0].arn : null
  alpn_policy              = each.key != "TLS" ? null : var.second ? "None" : "HTTP2Preferred"
  tcp_idle_timeout_seconds = each.key == "TCP" && var.second ? 60 : null

  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.stream[each.key].arn
  }
}

data "aws_lb" "by_name" {
  name = aws_lb.application.name
}

output "dns_name" {
  value = data.aws_lb.by_name.dns_name
}
