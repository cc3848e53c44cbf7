terraform {
  required_providers {
    aws = { source = "hashicorp/aws" }
  }
}

variable "instance" { type = string }
variable "second" { type = bool }

resource "aws_ebs_volume" "data" {
  availability_zone = "us-east-1a"
  size              = var.second ? 3 : 2
  type              = var.second ? "gp3" : "gp2"
  encrypted         = true
  tags              = { step = var.second ? "second" : "first" }
}

resource "aws_volume_attachment" "data" {
  device_name = "/dev/sdf"
  volume_id   = aws_ebs_volume.data.id
  instance_id = var.instance
}

resource "aws_ebs_snapshot" "data" {
  volume_id   = aws_ebs_volume.data.id
  description = "nightly"
  tags        = { step = var.second ? "second" : "first" }
}

resource "aws_ebs_volume" "restored" {
  availability_zone = "us-east-1b"
  snapshot_id       = aws_ebs_snapshot.data.id
  type              = "gp3"
}
