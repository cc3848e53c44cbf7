"""Node groups behind a real load balancer, and under the real Terraform provider."""

import json

import pytest

from tests.support import workloads
from tests.support.clusters import Cluster, public_network
from tests.support.ingress import install_controller
from tests.support.installation import until
from tests.support.terraform import Tofu
from tests.support.traffic import fetch, steady_load

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

CONFIGURATION = """
variable "cluster" {}
variable "role" {}
variable "vpc" {}
variable "subnets" { type = list(string) }
variable "second" { type = bool }

resource "aws_eks_node_group" "this" {
  cluster_name    = var.cluster
  node_group_name = "planned"
  node_role_arn   = var.role
  subnet_ids      = var.subnets
  scaling_config {
    min_size     = 0
    desired_size = 0
    max_size     = 2
  }
  update_config {
    max_unavailable = 1
    update_strategy = var.second ? "MINIMAL" : "DEFAULT"
  }
  node_repair_config { enabled = var.second }
}

data "aws_autoscaling_group" "this" {
  name = aws_eks_node_group.this.resources[0].autoscaling_groups[0].name
}

resource "aws_autoscaling_group_tag" "hint" {
  autoscaling_group_name = aws_eks_node_group.this.resources[0].autoscaling_groups[0].name
  tag {
    key                 = "k8s.io/cluster-autoscaler/node-template/label/tier"
    value               = var.second ? "gold" : "silver"
    propagate_at_launch = var.second
  }
}

resource "aws_lb_target_group" "this" {
  name     = "planned"
  protocol = "HTTP"
  port     = 30080
  vpc_id   = var.vpc
}

resource "aws_autoscaling_attachment" "this" {
  autoscaling_group_name = aws_eks_node_group.this.resources[0].autoscaling_groups[0].name
  lb_target_group_arn    = aws_lb_target_group.this.arn
}

output "max_size" { value = data.aws_autoscaling_group.this.max_size }
"""


@pytest.fixture(scope="module")
def empty(marram, ec2):
    made = Cluster(marram, "rolling", public_network(ec2, "10.31")).wait()
    yield made
    made.delete()


def test_the_only_node_behind_instance_targets_is_replaced_with_no_request_lost(ec2, empty):
    made = ec2.create_launch_template(
        LaunchTemplateName="rolled", LaunchTemplateData={"EbsOptimized": False}
    )
    id = made["LaunchTemplate"]["LaunchTemplateId"]
    empty.add_group("rolled", 1, "--launch-template", f"id={id}")
    install_controller(empty)
    deployment, service = workloads.site("web", "default", "hello", replicas=2, linger=5)
    del deployment["spec"]["template"]["spec"]["tolerations"]
    service["spec"]["type"] = "NodePort"
    ingress = workloads.ingress("web", "default")
    ingress["metadata"]["annotations"][workloads.ALB + "target-type"] = "instance"
    empty.apply(deployment, service, ingress)
    empty.kubectl("rollout", "status", "deployment/web", "--timeout=200s")
    host = until(lambda: workloads.hostname_of(empty, "ingress", "web", "default"))
    until(lambda: fetch(host) == "hello")

    ec2.create_launch_template_version(
        LaunchTemplateId=id, LaunchTemplateData={"EbsOptimized": True}
    )
    with steady_load(host) as (bodies, failures):
        empty.eks.update_nodegroup_version(
            clusterName=empty.name,
            nodegroupName="rolled",
            launchTemplate={"id": id, "version": "2"},
        )
        until(lambda: empty.group("rolled")["status"] == "ACTIVE", 400)
        so_far = bodies["hello"]
        until(lambda: bodies["hello"] > so_far + 20)
    assert (failures, set(bodies)) == ([], {"hello"})
    assert [each["EbsOptimized"] for each in empty.instances("rolled")] == [True]
    empty.kubectl("delete", "ingress", "web")
    empty.delete_group("rolled")
    ec2.delete_launch_template(LaunchTemplateId=id)


def test_terraform_tags_and_attaches_a_managed_groups_auto_scaling_group(marram, empty, tmp_path):
    variables = {"cluster": empty.name, "role": empty.node_role["Arn"], "vpc": empty.network.vpc}
    variables["subnets"] = empty.network.subnets
    (tmp_path / "main.tf").write_text(CONFIGURATION)
    (tmp_path / "terraform.tfvars.json").write_text(json.dumps(variables))
    tofu = Tofu(marram, tmp_path)
    tofu("init")
    for step in ("-var=second=false", "-var=second=true"):
        tofu.apply(step)
        tofu("plan", "-detailed-exitcode", step)
    assert tofu("output", "-raw", "max_size") == "2"
    tofu("destroy", "-auto-approve", "-var=second=true")
    assert "planned" not in empty.eks.list_nodegroups(clusterName=empty.name)["nodegroups"]
