# A private EKS cluster and its network. Nothing here is specific to Marram: the provider takes its
# endpoint, keys and region from the environment.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.0" }
    tls = { source = "hashicorp/tls", version = "~> 4.0" }
  }
}

provider "aws" {
  default_tags {
    tags = { Project = var.name }
  }
}

variable "name" {
  type    = string
  default = "example"
}

variable "node_count" {
  type    = number
  default = 1
}

variable "node_labels" {
  type    = map(string)
  default = { stage = "first" }
}

output "cluster_name" {
  value = aws_eks_cluster.this.name
}

output "oidc_provider_arn" {
  value = aws_iam_openid_connect_provider.cluster.arn
}
