"""The cluster that the controller serves, and the add-on's configuration values."""

import os

import msgspec


class Settings(msgspec.Struct, frozen=True, rename="camel"):
    cluster_name: str
    vpc_id: str
    default_tags: dict[str, str] = {}
    default_target_type: str = "instance"
    default_scheme: str = msgspec.field(default="internal", name="defaultLoadBalancerScheme")
    default_ssl_policy: str = msgspec.field(
        default="ELBSecurityPolicy-2016-08", name="defaultSSLPolicy"
    )


def settings_from_pod() -> Settings:
    place = {"clusterName": os.environ["CLUSTER_NAME"], "vpcId": os.environ["VPC_ID"]}
    return msgspec.convert(msgspec.json.decode(os.environ["DEFAULTS"]) | place, Settings)
