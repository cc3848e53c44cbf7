variable "second" { type = bool }

locals {
  step = var.second ? "second" : "first"
}

resource "aws_acm_certificate" "requested" {
  domain_name               = "example.com"
  subject_alternative_names = ["*.example.com"]
  validation_method         = "DNS"
  tags                      = { (local.step) = "yes" }
  options {
    certificate_transparency_logging_preference = var.second ? "DISABLED" : "ENABLED"
  }
}

resource "aws_acm_certificate_validation" "requested" {
  certificate_arn = aws_acm_certificate.requested.arn
  validation_record_fqdns = [
    for each in aws_acm_certificate.requested.domain_validation_options : each.resource_record_name
  ]
}

resource "aws_acm_certificate" "by_email" {
  domain_name       = "shop.example.org"
  validation_method = "EMAIL"
  key_algorithm     = "EC_secp384r1"
  validation_option {
    domain_name       = "shop.example.org"
    validation_domain = "example.org"
  }
}

resource "tls_private_key" "own" {
  algorithm = "RSA"
}

resource "tls_self_signed_cert" "own" {
  private_key_pem       = tls_private_key.own.private_key_pem
  validity_period_hours = var.second ? 48 : 24
  allowed_uses          = ["digital_signature", "server_auth"]
  subject { common_name = "own.example.com" }
}

resource "aws_acm_certificate" "imported" {
  private_key      = tls_private_key.own.private_key_pem
  certificate_body = tls_self_signed_cert.own.cert_pem
  tags             = { step = local.step }
}

data "aws_acm_certificate" "found" {
  domain      = "example.com"
  types       = ["AMAZON_ISSUED"]
  most_recent = true
  depends_on  = [aws_acm_certificate_validation.requested]
}

output "chain" { value = data.aws_acm_certificate.found.certificate_chain }
