"""EBS CSI driver 1.40 repeats a deletion until it succeeds or is told that the thing is gone."""

from tests.support.cloud import refused
from tests.support.upstream import DRIVER_POLICY, session_of_a_role

GONE = "0123456789abcdef0"


def test_what_is_gone_is_not_found_although_no_tag_is_left_for_the_policy(cloud):
    with session_of_a_role(cloud.client("iam"), cloud.client("sts"), managed=DRIVER_POLICY) as keys:
        ec2 = cloud.client("ec2", credentials=keys)
        with refused("InvalidVolume.NotFound"):
            ec2.delete_volume(VolumeId=f"vol-{GONE}")
        with refused("InvalidSnapshot.NotFound"):
            ec2.delete_snapshot(SnapshotId=f"snap-{GONE}")
