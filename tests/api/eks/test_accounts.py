"""Accounts see nothing of each other."""

import json

import pytest
from botocore import xform_name
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from marram.api.operation import OPERATIONS
from marram.cloud.iam.accounts import new_account
from marram.cloud.iam.operator import create_operator
from marram.cloud.view import needs
from marram.web.admin.actions import Admin, AdminContext
from marram.web.http import Request
from tests.support.certificates import made
from tests.support.cloud import ACCOUNT, REGION, refused
from tests.support.iam import allow, new_role, new_user, policy, tags, trust

SERVICES = {"Service": ["eks.amazonaws.com", "ec2.amazonaws.com", "pods.eks.amazonaws.com"]}
FILLERS = {
    "AliasName": "alias/filler",
    "CidrBlock": "10.0.9.0/24",
    "DestinationCidrBlock": "10.9.0.0/16",
    "PolicyDocument": policy(allow()),
    "kms:Tags": [{"TagKey": "a", "TagValue": "b"}],
    "Tags": tags(a="b"),
    "TagKeys tagKeys": ["a"],
    "ThumbprintList": ["0" * 40],
    "RuleNumber": 100,
    "Egress": False,
    "accessScope": {"type": "cluster"},
    "ecr:tags": tags(a="b"),
    "tags": {"a": "b"},
    "MinCount": 1,
    "MaxCount": 1,
    "DeviceIndex": 1,
    "VersionId": "v1",
    "Status": "Inactive",
    "retentionInDays": 1,
    "Plaintext": b"filler",
    "Certificate PrivateKey": b"filler",
    "AvailabilityZone": "us-east-1a",
    "Device": "/dev/sdf",
    "Targets": [{"Id": "10.0.0.99"}],
    "Attributes": [],
    "Port": 81,
    "Protocol": "HTTP",
    "Priority": 2,
    "Conditions": [{"Field": "path-pattern", "Values": ["/a"]}],
}
ALSO_NEEDED = {
    "AssociateAddress": ["AllocationId", "NetworkInterfaceId"],
    "AssociateRouteTable": ["SubnetId"],
    "CreateNatGateway": ["SubnetId", "AllocationId"],
    "CreateRoute": ["DestinationCidrBlock", "GatewayId"],
    "CreateSecurityGroup": ["VpcId"],
    "CreateListener": ["Protocol", "Port"],
    "CreateTargetGroup": ["Protocol", "Port"],
    "CreateVolume": ["AvailabilityZone"],
}


@pytest.fixture
def other(cloud):
    """Makes clients of a second account."""
    account = cloud.transact(lambda tx: new_account(tx, "other"))
    keys = cloud.transact(lambda tx: create_operator(tx, account.id))

    def client(service):
        return cloud.client(service, credentials=keys, validate=False)

    client.account, client.keys = account.id, keys
    return client


def populate(client, word, *, applications=False):
    """One of everything. Returns the values that name each thing, by the members that take them."""
    ec2, iam, eks, kms, logs = map(client, ("ec2", "iam", "eks", "kms", "logs"))
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    subnets = [
        ec2.create_subnet(VpcId=vpc, CidrBlock=f"10.0.{n}.0/24", AvailabilityZone=f"us-east-1{z}")
        for n, z in enumerate("ab")
    ]
    subnets = [each["Subnet"]["SubnetId"] for each in subnets]
    group = ec2.create_security_group(VpcId=vpc, GroupName=word, Description="d")["GroupId"]
    (rule,) = ec2.authorize_security_group_ingress(
        GroupId=group, IpProtocol="-1", CidrIp="10.0.0.0/8"
    )["SecurityGroupRules"]
    gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
    ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=vpc)
    table = ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"]
    link = ec2.associate_route_table(RouteTableId=table, SubnetId=subnets[0])["AssociationId"]
    interface = ec2.create_network_interface(SubnetId=subnets[0])["NetworkInterface"]
    address = ec2.allocate_address()["AllocationId"]
    nat = ec2.create_nat_gateway(SubnetId=subnets[0], AllocationId=address)["NatGateway"]
    template = ec2.create_launch_template(
        LaunchTemplateName=word, LaunchTemplateData={"InstanceType": "t3.small"}
    )["LaunchTemplate"]
    both = ["sts:AssumeRole", "sts:TagSession"]
    role = new_role(iam, word, trust(SERVICES, Action=both))["Arn"]
    user = new_user(iam, name=word)
    iam.create_group(GroupName=word)
    iam.create_instance_profile(InstanceProfileName=word)
    managed = iam.create_policy(PolicyName=word, PolicyDocument=policy(allow()))["Policy"]["Arn"]
    provider = iam.create_open_id_connect_provider(Url=f"https://{word}.test")
    key = kms.create_key()["KeyMetadata"]["Arn"]
    logs.create_log_group(logGroupName=word)
    log_group = logs.describe_log_groups()["logGroups"][-1]["logGroupArn"]
    cluster = eks.create_cluster(
        name=word,
        roleArn=role,
        resourcesVpcConfig={"subnetIds": subnets},
        accessConfig={"authenticationMode": "API"},
    )["cluster"]["arn"]
    return {
        "VpcId": vpc,
        "SubnetId Subnet subnet": subnets[0],
        "GroupId SecurityGroupId SecurityGroup Group Resource": group,
        "SecurityGroupRuleId": rule["SecurityGroupRuleId"],
        "InternetGatewayId GatewayId": gateway,
        "RouteTableId": table,
        "AssociationId": link,
        "NetworkInterfaceId": interface["NetworkInterfaceId"],
        "NetworkAclId": ec2.create_network_acl(VpcId=vpc)["NetworkAcl"]["NetworkAclId"],
        "AllocationId": ec2.allocate_address()["AllocationId"],
        "NatGatewayId": nat["NatGatewayId"],
        "LaunchTemplateId": template["LaunchTemplateId"],
        "KeyPairId": ec2.create_key_pair(KeyName=word, KeyType="ed25519")["KeyPairId"],
        "RoleArn roleArn nodeRole": role,
        "AccessKeyId": user["AccessKeyId"],
        "sts:PolicyArns": [{"arn": managed}],
        "PolicyArn PermissionsBoundary": managed,
        "OpenIDConnectProviderArn": provider["OpenIDConnectProviderArn"],
        "KeyId TargetKeyId kmsKeyId": key,
        "logGroupIdentifier logs:resourceArn": log_group,
        "eks:resourceArn": cluster,
        "UserName RoleName GroupName InstanceProfileName KeyName LaunchTemplateName": word,
        "logGroupName clusterName name": word,
        **(populate_applications(client, word, vpc, subnets) if applications else {}),
    }


def populate_applications(client, word, vpc, subnets):
    ec2, elb, acm, ecr = map(client, ("ec2", "elbv2", "acm", "ecr"))
    made_balancer = elb.create_load_balancer(Name=word, Subnets=subnets, Scheme="internal")
    balancer = made_balancer["LoadBalancers"][0]["LoadBalancerArn"]
    http = {"Protocol": "HTTP", "Port": 80}
    (group,) = elb.create_target_group(Name=word, VpcId=vpc, TargetType="ip", **http)[
        "TargetGroups"
    ]
    actions = [{"Type": "forward", "TargetGroupArn": group["TargetGroupArn"]}]
    answer = elb.create_listener(LoadBalancerArn=balancer, DefaultActions=actions, **http)
    listener = answer["Listeners"][0]["ListenerArn"]
    (rule,) = elb.create_rule(
        ListenerArn=listener, Priority=1, Conditions=FILLERS["Conditions"], Actions=actions
    )["Rules"]
    certificate = acm.import_certificate(**made("a.io").request)["CertificateArn"]
    repository = ecr.create_repository(repositoryName=word)["repository"]
    return {
        "VolumeId": ec2.create_volume(AvailabilityZone="us-east-1a", Size=1)["VolumeId"],
        "LoadBalancerArn": balancer,
        "elbv2:ResourceArns": [balancer],
        "TargetGroupArn": group["TargetGroupArn"],
        "elbv2:Actions elbv2:DefaultActions": actions,
        "ListenerArn": listener,
        "RuleArn": rule["RuleArn"],
        "CertificateArn": certificate,
        "Certificates": [{"CertificateArn": certificate}],
        "ecr:resourceArn": repository["repositoryArn"],
        "repositoryName": word,
    }


def value_for(values, service, member):
    for names, value in values.items():
        if {member, f"{service}:{member}"} & set(names.split()):
            return value
        if member.removesuffix("s") in names.split():
            return [value]
    return None


def requests_naming(theirs, ours):
    """Each operation, with each member that can name a thing of theirs, and ours in the rest."""
    for (service, name), operation in sorted(OPERATIONS.items()):
        shape = operation.model.input.shape
        if name.startswith(("Describe", "List")) and not shape.required:
            yield service, name, {}
        base = {m: "filler" for m in shape.required if shape.members[m].shape.type == "string"}
        for member in [*shape.required, *ALSO_NEEDED.get(name, ())]:
            if (value := value_for(ours | FILLERS, service, member)) is not None:
                base[member] = value
        for member in shape.members:
            value = value_for(theirs, service, member)
            # A name that one account has is free in another.
            if value and not (name.startswith(("Create", "Import")) and value == "theirs"):
                yield service, name, base | {member: value}


def test_no_operation_reaches_what_another_account_has(cloud, site, other):
    theirs = populate(cloud.client, "theirs", applications=True)
    ours = populate(other, "ours", applications=True)
    site.cluster_when("ACTIVE", "theirs")
    image = site.ec2.describe_images()["Images"][0]["ImageId"]
    launch = {"ImageId": image, "MinCount": 1, "MaxCount": 1, "SubnetId": site.subnets[0]}
    theirs["InstanceId"] = site.ec2.run_instances(**launch)["Instances"][0]["InstanceId"]
    site.until(lambda: other("eks").describe_cluster(name="ours")["cluster"]["status"] == "ACTIVE")
    site.stop_controllers()

    def owned_by(account):
        return {key: each for key, each in cloud.records().items() if each.account == account}

    before, clients = owned_by(ACCOUNT), {s: other(s) for s in {s for s, _ in OPERATIONS}}
    leaks, refusing = [], set()
    for service, name, request in requests_naming(theirs, ours):
        try:
            answer = getattr(clients[service], xform_name(name))(**request)
        except ClientError as error:
            assert error.response["ResponseMetadata"]["HTTPStatusCode"] < 500, (name, request)
            refusing.add(service)
            continue
        if any(str(value) in str(answer) for value in [ACCOUNT, *theirs.values()]):
            leaks.append((name, request, answer))
    assert leaks == []
    assert refusing >= {"acm", "ec2", "ecr", "eks", "elbv2", "iam", "kms", "logs", "sts"}
    assert owned_by(ACCOUNT) == before
    assert [r for r in owned_by(other.account).values() if needs(r) & before.keys()] == []


def test_a_cluster_cannot_be_made_of_another_accounts_parts(cloud, site, other):
    ours = populate(other, "ours")
    network = other("eks").describe_cluster(name="ours")["cluster"]["resourcesVpcConfig"]
    role, subnets = value_for(ours, "eks", "roleArn"), {"subnetIds": network["subnetIds"]}
    key = cloud.client("kms").create_key()["KeyMetadata"]["Arn"]
    encryption = [{"resources": ["secrets"], "provider": {"keyArn": key}}]
    for change, named in [
        ({"roleArn": site.cluster_role}, site.cluster_role),
        ({"resourcesVpcConfig": {"subnetIds": site.subnets}}, site.subnets[0]),
        ({"encryptionConfig": encryption}, key.rpartition("/")[2]),
    ]:
        request = {"name": "mixed", "roleArn": role, "resourcesVpcConfig": subnets} | change
        with pytest.raises(ClientError, match=f"(InvalidParameter|AccessDenied).*{named}"):
            other("eks").create_cluster(**request)


def test_only_the_operators_account_has_machines(site, other):
    ours = populate(other, "ours")
    ec2, subnet = other("ec2"), value_for(ours, "ec2", "SubnetId")
    image = ec2.describe_images()["Images"][0]["ImageId"]
    with refused("OperationNotPermitted", "root on the host"):
        ec2.run_instances(ImageId=image, MinCount=1, MaxCount=1, SubnetId=subnet)
    with refused("InvalidRequestException", "root on the host"):
        other("eks").create_nodegroup(
            clusterName="ours",
            nodegroupName="workers",
            subnets=[subnet],
            nodeRole=value_for(ours, "eks", "nodeRole"),
        )


def test_assuming_across_accounts_needs_both_sides(cloud, other):
    iam, ann = cloud.client("iam"), new_user(other("iam"), name="ann")
    role = new_role(iam, "shared", trust(ann["Arn"]))
    request = {"RoleArn": role["Arn"], "RoleSessionName": "visit"}
    with refused("AccessDenied", "no role trust policy allows"):
        other("sts").assume_role(**request)
    sts = cloud.client("sts", credentials=ann)
    with refused("AccessDenied", "no identity-based policy allows"):
        sts.assume_role(**request)
    document = policy(allow("sts:AssumeRole", role["Arn"]))
    other("iam").put_user_policy(UserName="ann", PolicyName="own", PolicyDocument=document)
    session = cloud.client("sts", credentials=sts.assume_role(**request)["Credentials"])
    assert session.get_caller_identity()["Account"] == ACCOUNT
    shown = iam.get_role(RoleName="shared")["Role"]["AssumeRolePolicyDocument"]
    assert ann["Arn"] in json.dumps(shown)


def test_only_the_operator_makes_accounts_and_each_has_a_plain_name(cloud, other):
    admin = Admin(AdminContext(cloud.database, cloud.blobs, cloud.cache, ()))

    def create(name, keys=cloud.credentials, service="marram"):
        path, body = "/marram/admin/CreateAccount", json.dumps({"name": name}).encode()
        signed = AWSRequest("POST", f"https://api{path}", {"Host": "api"}, body)
        signer = SigV4Auth(Credentials(keys.access_key_id, keys.secret_access_key), service, REGION)
        signer.add_auth(signed)
        headers = {key.lower(): value for key, value in signed.headers.items()}
        return cloud.call(admin(Request("POST", path, "", headers, body, "", None))).body.decode()

    before = cloud.records()
    assert "Only the operator's account" in create("third", other.keys)
    assert f"already exists, as {other.account}" in create("other")
    assert f"already exists, as {ACCOUNT}" in create("operator")
    assert "scoped to s3" in create("third", service="s3")
    assert "1 to 63" in create("a\nb")
    assert cloud.records() == before
    assert json.loads(create("third"))["name"] == "third"
