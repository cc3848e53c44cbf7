# Each controller calls AWS as a role of its own, which only its service account may assume.

locals {
  issuer = data.aws_eks_cluster.this.identity[0].oidc[0].issuer

  service_accounts = {
    aws-load-balancer-controller = "aws-load-balancer-controller"
    aws-ebs-csi-driver           = "ebs-csi-controller-sa"
  }
}

resource "aws_iam_openid_connect_provider" "cluster" {
  url            = local.issuer
  client_id_list = ["sts.amazonaws.com"]
}

resource "aws_iam_role" "addon" {
  for_each = local.service_accounts

  name = "${var.cluster}-${each.key}"
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = "sts:AssumeRoleWithWebIdentity"
      Principal = { Federated = aws_iam_openid_connect_provider.cluster.arn }
      Condition = {
        StringEquals = {
          "${trimprefix(local.issuer, "https://")}:sub" = "system:serviceaccount:kube-system:${each.value}"
        }
      }
    }]
  })
}

resource "aws_iam_role_policy" "load_balancers" {
  name   = "load-balancers"
  role   = aws_iam_role.addon["aws-load-balancer-controller"].name
  policy = file("${path.module}/load_balancer_policy.json")
}

resource "aws_iam_role_policy_attachment" "volumes" {
  role       = aws_iam_role.addon["aws-ebs-csi-driver"].name
  policy_arn = "arn:aws:iam::aws:policy/service-role/AmazonEBSCSIDriverPolicy"
}

resource "aws_eks_addon" "this" {
  for_each = aws_iam_role.addon

  cluster_name             = var.cluster
  addon_name               = each.key
  service_account_role_arn = each.value.arn

  depends_on = [aws_iam_role_policy.load_balancers, aws_iam_role_policy_attachment.volumes]
}
