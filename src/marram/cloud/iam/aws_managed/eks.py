"""For the roles of clusters and nodes."""

from marram.cloud.iam.aws_managed.writing import PULL, allow, linked_roles_for, policy, tagging_on

FOR_OWN_CLUSTER = {
    "StringEquals": {
        "aws:RequestTag/eks:eks-cluster-name": "${aws:PrincipalTag/eks:eks-cluster-name}"
    }
}
IN_OWN_CLUSTER = {
    "StringEquals": {
        "aws:ResourceTag/eks:eks-cluster-name": "${aws:PrincipalTag/eks:eks-cluster-name}"
    }
}

POLICIES = [
    policy(
        "AmazonEKSClusterPolicy",
        "For a cluster's role: manage the volumes, routes and load balancers of a cluster.",
        allow(
            autoscaling="DescribeAutoScalingGroups UpdateAutoScalingGroup",
            ec2="""
                AttachVolume AuthorizeSecurityGroupIngress CreateRoute CreateSecurityGroup
                CreateTags CreateVolume DeleteRoute DeleteSecurityGroup DeleteVolume
                DescribeAccountAttributes DescribeAddresses DescribeAvailabilityZones
                DescribeDhcpOptions DescribeInstanceTopology DescribeInstances
                DescribeInternetGateways DescribeNetworkInterfaces DescribeRouteTables
                DescribeSecurityGroups DescribeSubnets DescribeVolumes DescribeVolumesModifications
                DescribeVpcs DetachVolume ModifyInstanceAttribute ModifyVolume
                RevokeSecurityGroupIngress
            """,
            elasticloadbalancing="""
                AddTags ApplySecurityGroupsToLoadBalancer AttachLoadBalancerToSubnets
                ConfigureHealthCheck CreateListener CreateLoadBalancer CreateLoadBalancerListeners
                CreateLoadBalancerPolicy CreateTargetGroup DeleteListener DeleteLoadBalancer
                DeleteLoadBalancerListeners DeleteTargetGroup DeregisterInstancesFromLoadBalancer
                DeregisterTargets DescribeListeners DescribeLoadBalancerAttributes
                DescribeLoadBalancerPolicies DescribeLoadBalancers DescribeTargetGroupAttributes
                DescribeTargetGroups DescribeTargetHealth DetachLoadBalancerFromSubnets
                ModifyListener ModifyLoadBalancerAttributes ModifyTargetGroup
                ModifyTargetGroupAttributes RegisterInstancesWithLoadBalancer RegisterTargets
                SetLoadBalancerPoliciesForBackendServer SetLoadBalancerPoliciesOfListener
            """,
            kms="DescribeKey",
        ),
        linked_roles_for("elasticloadbalancing"),
    ),
    policy(
        "AmazonEKSServicePolicy",
        "For a cluster's role: manage the control plane's interfaces and logs.",
        allow(
            ec2="""
                CreateNetworkInterface CreateNetworkInterfacePermission DeleteNetworkInterface
                DescribeInstances DescribeNetworkInterfaces DescribeSecurityGroups DescribeSubnets
                DescribeVpcs DetachNetworkInterface ModifyNetworkInterfaceAttribute
            """,
            eks="UpdateClusterVersion",
            iam="ListAttachedRolePolicies",
            logs="CreateLogGroup",
            route53="AssociateVPCWithHostedZone",
        ),
        allow(ec2="CreateTags DeleteTags", on="arn:aws:ec2:*:*:vpc/*"),
        allow(ec2="CreateTags DeleteTags", on="arn:aws:ec2:*:*:subnet/*"),
        allow(
            logs="CreateLogStream DescribeLogStreams", on="arn:aws:logs:*:*:log-group:/aws/eks/*:*"
        ),
        allow(logs="PutLogEvents", on="arn:aws:logs:*:*:log-group:/aws/eks/*:*:*"),
        linked_roles_for("eks"),
    ),
    policy(
        "AmazonEKSVPCResourceController",
        "For a cluster's role: manage the interfaces and addresses of nodes.",
        allow(
            ec2="""
                AssignPrivateIpAddresses AttachNetworkInterface CreateNetworkInterface
                DeleteNetworkInterface DetachNetworkInterface ModifyNetworkInterfaceAttribute
                UnassignPrivateIpAddresses
            """
        ),
        allow(
            ec2="CreateNetworkInterfacePermission",
            when={"StringEquals": {"ec2:ResourceTag/eks:eni:owner": "eks-vpc-resource-controller"}},
        ),
    ),
    policy(
        "AmazonEKSWorkerNodePolicy",
        "For a node's role: read its cluster and surroundings, and get pods their credentials.",
        allow(
            ec2="""
                DescribeInstanceTypes DescribeInstances DescribeRouteTables DescribeSecurityGroups
                DescribeSubnets DescribeVolumes DescribeVolumesModifications DescribeVpcs
            """,
            eks="DescribeCluster",
            eks_auth="AssumeRoleForPodIdentity",
        ),
    ),
    policy(
        "AmazonEKS_CNI_Policy",
        "For the VPC CNI: give a node the interfaces and addresses that its pods need.",
        allow(
            ec2="""
                AssignPrivateIpAddresses AttachNetworkInterface CreateNetworkInterface
                DeleteNetworkInterface DescribeInstanceTypes DescribeInstances
                DescribeNetworkInterfaces DescribeSubnets DescribeTags DetachNetworkInterface
                ModifyNetworkInterfaceAttribute UnassignPrivateIpAddresses
            """
        ),
        allow(ec2="CreateTags", on="arn:aws:ec2:*:*:network-interface/*"),
    ),
    policy(
        "AmazonEKSWorkerNodeMinimalPolicy",
        "For a node's role: get pods their credentials.",
        allow(eks_auth="AssumeRoleForPodIdentity"),
    ),
    policy(
        "AmazonEKSComputePolicy",
        "For a cluster's role: launch the cluster's instances.",
        *(
            allow(ec2="CreateFleet RunInstances", on=f"arn:aws:ec2:*:*:{kind}/*")
            for kind in ("image", "security-group", "subnet")
        ),
        allow(ec2="CreateFleet RunInstances", when=IN_OWN_CLUSTER),
        allow(ec2="CreateFleet CreateLaunchTemplate RunInstances", when=FOR_OWN_CLUSTER),
        tagging_on("CreateFleet CreateLaunchTemplate RunInstances"),
        allow(iam="AddRoleToInstanceProfile", on="arn:aws:iam::*:instance-profile/eks*"),
        allow(iam="PassRole", when={"StringEquals": {"iam:PassedToService": "ec2.amazonaws.com"}}),
        linked_roles_for("spot"),
    ),
    policy(
        "AmazonEKSBlockStoragePolicy",
        "For a cluster's role: manage the cluster's volumes and snapshots.",
        allow(
            ec2="AttachVolume DetachVolume EnableFastSnapshotRestores ModifyVolume",
            when=IN_OWN_CLUSTER,
        ),
        allow(ec2="CreateSnapshot CreateVolume", when=FOR_OWN_CLUSTER),
        allow(ec2="CreateVolume", on="arn:aws:ec2:*:*:snapshot/*"),
        allow(ec2="CreateSnapshot", on="arn:aws:ec2:*:*:volume/*"),
        tagging_on("CreateSnapshot CreateVolume"),
    ),
    policy(
        "AmazonEKSLoadBalancingPolicy",
        "For a cluster's role: manage the cluster's load balancers and their security groups.",
        allow(
            ec2="CreateSecurityGroup",
            elasticloadbalancing="""
                AddTags CreateListener CreateLoadBalancer CreateRule CreateTargetGroup
            """,
            when=FOR_OWN_CLUSTER,
        ),
        allow(ec2="CreateSecurityGroup", on="arn:aws:ec2:*:*:vpc/*"),
        allow(
            ec2="AuthorizeSecurityGroupIngress RevokeSecurityGroupIngress",
            elasticloadbalancing="""
                AddListenerCertificates ModifyListener ModifyListenerAttributes
                ModifyLoadBalancerAttributes ModifyRule ModifyTargetGroup
                ModifyTargetGroupAttributes RemoveListenerCertificates SetIpAddressType
                SetSecurityGroups SetSubnets
            """,
            when=IN_OWN_CLUSTER,
        ),
        allow(elasticloadbalancing="RegisterTargets"),
        tagging_on("AuthorizeSecurityGroupIngress CreateSecurityGroup"),
        linked_roles_for("elasticloadbalancing"),
    ),
    policy(
        "AmazonEKSNetworkingPolicy",
        "For a cluster's role: manage the interfaces and addresses of the cluster's nodes.",
        allow(ec2="CreateNetworkInterface", when=FOR_OWN_CLUSTER),
        allow(ec2="CreateNetworkInterface", on="arn:aws:ec2:*:*:security-group/*"),
        allow(ec2="CreateNetworkInterface", on="arn:aws:ec2:*:*:subnet/*"),
        allow(
            ec2="""
                AssignIpv6Addresses AssignPrivateIpAddresses AttachNetworkInterface
                DetachNetworkInterface UnassignIpv6Addresses UnassignPrivateIpAddresses
            """,
            when=IN_OWN_CLUSTER,
        ),
        tagging_on("CreateNetworkInterface"),
    ),
    policy(
        "AmazonEKSFargatePodExecutionRolePolicy",
        "For the role of pods on Fargate: pull images.",
        allow(ecr=f"{PULL} BatchCheckLayerAvailability"),
    ),
]
