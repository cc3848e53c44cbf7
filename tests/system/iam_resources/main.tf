# One of each IAM resource. `second` changes whatever can change in place.

variable "second" {
  type    = bool
  default = false
}

locals {
  word = var.second ? "second" : "first"
  tags = { (local.word) = "yes" }
}

data "aws_caller_identity" "current" {}

data "aws_iam_session_context" "current" {
  arn = data.aws_caller_identity.current.arn
}

data "aws_iam_policy" "ebs" {
  name = "AmazonEBSCSIDriverPolicy"
}

data "aws_iam_policy_document" "grant" {
  statement {
    actions   = ["s3:GetObject"]
    resources = ["arn:aws:s3:::${local.word}/*"]
  }
}

data "aws_iam_policy_document" "trust" {
  statement {
    actions = ["sts:AssumeRoleWithWebIdentity"]
    principals {
      type        = "Federated"
      identifiers = [aws_iam_openid_connect_provider.this.arn]
    }
    condition {
      test     = "StringEquals"
      variable = "issuer.test/id/1:sub"
      values   = [local.word]
    }
  }
  statement {
    actions = ["sts:AssumeRole", "sts:TagSession"]
    principals {
      type        = "AWS"
      identifiers = [data.aws_iam_session_context.current.issuer_arn]
    }
  }
}

resource "aws_iam_openid_connect_provider" "this" {
  url             = "https://issuer.test/id/1"
  client_id_list  = ["sts.amazonaws.com", local.word]
  thumbprint_list = var.second ? [sha1(local.word)] : []
  tags            = local.tags
}

resource "aws_iam_policy" "this" {
  name_prefix = "grant-"
  policy      = data.aws_iam_policy_document.grant.json
  tags        = local.tags
}

resource "aws_iam_role" "this" {
  name                  = "web"
  description           = local.word
  assume_role_policy    = data.aws_iam_policy_document.trust.json
  permissions_boundary  = var.second ? null : aws_iam_policy.this.arn
  max_session_duration  = var.second ? 7200 : 3600
  force_detach_policies = true
  tags                  = local.tags
}

resource "aws_iam_role_policy" "this" {
  role   = aws_iam_role.this.name
  policy = data.aws_iam_policy_document.grant.json
}

resource "aws_iam_role_policy_attachment" "this" {
  role       = aws_iam_role.this.name
  policy_arn = data.aws_iam_policy.ebs.arn
}

resource "aws_iam_user" "this" {
  name                 = "ci"
  path                 = "/${local.word}/"
  permissions_boundary = var.second ? aws_iam_policy.this.arn : null
  force_destroy        = true
  tags                 = local.tags
}

resource "aws_iam_group" "this" {
  name = "staff"
  path = "/${local.word}/"
}

resource "aws_iam_user_group_membership" "this" {
  user   = aws_iam_user.this.name
  groups = [aws_iam_group.this.name]
}

resource "aws_iam_group_policy" "this" {
  group  = aws_iam_group.this.name
  policy = data.aws_iam_policy_document.grant.json
}

resource "aws_iam_group_policy_attachment" "this" {
  group      = aws_iam_group.this.name
  policy_arn = aws_iam_policy.this.arn
}

resource "aws_iam_service_linked_role" "this" {
  aws_service_name = "spot.amazonaws.com"
  description      = local.word
  tags             = local.tags
}
