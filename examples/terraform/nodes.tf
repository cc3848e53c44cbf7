resource "aws_launch_template" "nodes" {
  name          = "${var.name}-nodes"
  instance_type = "t3.medium"

  metadata_options {
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  tag_specifications {
    resource_type = "instance"
    tags          = { Name = "${var.name}-node" }
  }
}

resource "aws_eks_node_group" "this" {
  cluster_name    = aws_eks_cluster.this.name
  node_group_name = "workers"
  node_role_arn   = aws_iam_role.this["node"].arn
  subnet_ids      = aws_route_table_association.private[*].subnet_id
  labels          = var.node_labels

  launch_template {
    id      = aws_launch_template.nodes.id
    version = aws_launch_template.nodes.latest_version
  }

  scaling_config {
    min_size     = 0
    max_size     = 5
    desired_size = var.node_count
  }

  # A node is not Ready without the CNI.
  depends_on = [aws_eks_addon.on_every_node]
}

resource "aws_eks_addon" "on_every_node" {
  for_each = toset(["vpc-cni", "kube-proxy", "eks-pod-identity-agent"])

  cluster_name = aws_eks_cluster.this.name
  addon_name   = each.key
}

resource "aws_eks_addon" "coredns" {
  cluster_name         = aws_eks_node_group.this.cluster_name
  addon_name           = "coredns"
  configuration_values = jsonencode({ replicaCount = 1 })
}
