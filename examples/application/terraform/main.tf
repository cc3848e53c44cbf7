terraform {
  required_providers {
    aws        = { source = "hashicorp/aws", version = "~> 6.0" }
    kubernetes = { source = "hashicorp/kubernetes", version = "~> 3.0" }
  }
}

variable "cluster" {
  type = string
}

variable "certificate_domain" {
  type = string
}

data "aws_eks_cluster" "this" {
  name = var.cluster
}

data "aws_eks_cluster_auth" "this" {
  name = var.cluster
}

provider "kubernetes" {
  host                   = data.aws_eks_cluster.this.endpoint
  cluster_ca_certificate = base64decode(data.aws_eks_cluster.this.certificate_authority[0].data)
  token                  = data.aws_eks_cluster_auth.this.token
}

resource "aws_ecr_repository" "visits" {
  name                 = "visits"
  image_tag_mutability = "IMMUTABLE"
  force_delete         = true
}

resource "aws_acm_certificate" "visits" {
  domain_name       = var.certificate_domain
  validation_method = "DNS"
}

output "repository" {
  value = aws_ecr_repository.visits.repository_url
}

output "address" {
  value = "https://${kubernetes_ingress_v1.visits.status[0].load_balancer[0].ingress[0].hostname}"
}
