"""The metadata service's hop limit, with real packets."""

from tests.support.installation import until

ASK_FOR_A_TOKEN = (
    r"(printf 'PUT /latest/api/token HTTP/1.1\r\nHost: metadata\r\n"
    r"X-aws-ec2-metadata-token-ttl-seconds: 60\r\n\r\n'; sleep 2) "
    "| timeout 3 nc 169.254.169.254 80 || true"
)
ASK_WITHOUT_ONE = "timeout 3 wget -qO- http://169.254.169.254/latest/meta-data/ 2>&1 || true"


def test_a_token_reaches_a_pod_only_with_a_second_hop(cluster, ec2):
    instance = cluster.instances("blue")[0]
    (pod,) = (p for p in cluster.web_pods() if p["spec"]["nodeName"] == instance["PrivateDnsName"])

    def set_hops(hops):
        ec2.modify_instance_metadata_options(
            InstanceId=instance["InstanceId"], HttpPutResponseHopLimit=hops
        )

    assert instance["MetadataOptions"]["HttpPutResponseHopLimit"] == 1
    assert "401" in cluster.in_pod(pod, ASK_WITHOUT_ONE)
    assert cluster.in_pod(pod, ASK_FOR_A_TOKEN) == ""
    set_hops(2)
    try:
        until(lambda: "200 OK" in cluster.in_pod(pod, ASK_FOR_A_TOKEN))
    finally:
        set_hops(1)
