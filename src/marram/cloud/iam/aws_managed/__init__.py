"""The policies under `arn:aws:iam::aws:policy/`. They are part of Marram, and are not stored.

Each allows what its namesake allows on AWS, in the services that clusters use. Identities hold
these ARNs, so one that is here must stay.
"""

from collections.abc import Mapping

from marram.cloud.iam.aws_managed import eks, general, linked, workloads
from marram.cloud.iam.records import Policy

ADMINISTRATOR_ACCESS = "arn:aws:iam::aws:policy/AdministratorAccess"

AWS_MANAGED: Mapping[str, Policy] = {
    policy.arn: policy for part in (general, eks, workloads, linked) for policy in part.POLICIES
}
