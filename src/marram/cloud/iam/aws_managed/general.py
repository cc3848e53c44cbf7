"""For people and applications: reading or doing everything, in all services or in one."""

from marram.cloud.iam.aws_managed.writing import allow, linked_roles_for, policy

READ = "Describe* Get* List*"
READ_LOGS = f"{READ} FilterLogEvents StartLiveTail StartQuery StopQuery TestMetricFilter"

POLICIES = [
    policy(
        "AdministratorAccess",
        "Do anything.",
        {"Effect": "Allow", "Action": "*", "Resource": "*"},
    ),
    policy(
        "PowerUserAccess",
        "Do anything but manage identities and the account.",
        {
            "Effect": "Allow",
            "NotAction": ["account:*", "iam:*", "organizations:*"],
            "Resource": "*",
        },
        allow(iam="CreateServiceLinkedRole DeleteServiceLinkedRole ListRoles"),
    ),
    policy(
        "ReadOnlyAccess",
        "Read everything.",
        allow(
            acm=READ,
            cloudwatch=READ,
            ec2=READ,
            kms=READ,
            s3=READ,
            ssm=READ,
            autoscaling="Describe* GetPredictiveScalingForecast",
            ecr=f"{READ} BatchCheck* BatchGet*",
            eks="Describe* List*",
            elasticloadbalancing="Describe*",
            iam="Generate* Get* List* Simulate*",
            logs=READ_LOGS,
            route53="Get* List* Test*",
            tag="Get*",
        ),
    ),
    policy(
        "ViewOnlyAccess",
        "List resources and see their settings, but not their data.",
        allow(
            acm="ListCertificates",
            autoscaling="Describe*",
            ec2="""
                DescribeAccountAttributes DescribeAddresses DescribeAvailabilityZones DescribeImage*
                DescribeInstance* DescribeInternetGateways DescribeKeyPairs DescribeLaunchTemplates
                DescribeNatGateways DescribeNetwork* DescribeRegions DescribeRouteTables
                DescribeSecurityGroup* DescribeSnapshot* DescribeSubnets DescribeTags
                DescribeVolume* DescribeVpc*
            """,
            ecr="DescribeRepositories ListImages",
            eks="Describe* List*",
            elasticloadbalancing="Describe*",
            iam="GetAccountSummary GetLoginProfile List*",
            kms="ListKeys ListResourceTags",
            logs="Describe* ListTagsForResource",
            s3="ListAllMyBuckets ListBucket",
        ),
        path="/job-function/",
    ),
    policy(
        "AmazonEC2ReadOnlyAccess",
        "Describe everything in EC2, load balancing and Auto Scaling.",
        allow(
            autoscaling="Describe*",
            cloudwatch="Describe* GetMetricStatistics ListMetrics",
            ec2="Describe* GetSecurityGroupsForVpc",
            elasticloadbalancing="Describe*",
        ),
    ),
    policy(
        "AmazonEC2FullAccess",
        "Do anything in EC2, load balancing and Auto Scaling, except pass a role.",
        allow(autoscaling="*", cloudwatch="*", ec2="*", elasticloadbalancing="*"),
        linked_roles_for(
            "autoscaling",
            "ec2scheduled",
            "elasticloadbalancing",
            "spot",
            "spotfleet",
            "transitgateway",
        ),
    ),
    policy(
        "IAMReadOnlyAccess",
        "Read everything in IAM.",
        allow(
            iam="""
                GenerateCredentialReport GenerateServiceLastAccessedDetails Get* List*
                SimulateCustomPolicy SimulatePrincipalPolicy
            """
        ),
    ),
    policy("IAMFullAccess", "Do anything in IAM.", allow(iam="*")),
    policy(
        "ElasticLoadBalancingFullAccess",
        "Do anything in load balancing.",
        allow(
            ec2="""
                DescribeAccountAttributes DescribeAddresses DescribeAvailabilityZones
                DescribeInstances DescribeInternetGateways DescribeNetworkInterfaces
                DescribeRouteTables DescribeSecurityGroups DescribeSubnets DescribeVpcs
            """,
            elasticloadbalancing="*",
        ),
        linked_roles_for("elasticloadbalancing"),
    ),
    policy(
        "ElasticLoadBalancingReadOnly",
        "Read everything in load balancing.",
        allow(
            ec2="DescribeClassicLinkInstances DescribeInstances DescribeSecurityGroups",
            elasticloadbalancing="Describe* Get*",
        ),
    ),
    policy(
        "AWSCertificateManagerReadOnly",
        "Read every certificate.",
        allow(
            acm="""
                DescribeCertificate GetAccountConfiguration GetCertificate ListCertificates
                ListTagsForCertificate SearchCertificates
            """
        ),
    ),
    policy(
        "AWSCertificateManagerFullAccess",
        "Do anything in ACM.",
        allow(acm="*"),
        linked_roles_for("acm"),
    ),
    policy("AmazonS3ReadOnlyAccess", "Read every bucket.", allow(s3=READ)),
    policy("AmazonS3FullAccess", "Do anything in S3.", allow(s3="*")),
    policy("AmazonSQSFullAccess", "Do anything in SQS.", allow(sqs="*")),
    policy("AmazonSNSFullAccess", "Do anything in SNS.", allow(sns="*")),
    policy("AmazonDynamoDBFullAccess", "Do anything in DynamoDB.", allow(dynamodb="*")),
    policy("AmazonRoute53FullAccess", "Do anything in Route 53.", allow(route53="*")),
    policy("AmazonSSMReadOnlyAccess", "Read everything in Systems Manager.", allow(ssm=READ)),
    policy("CloudWatchLogsFullAccess", "Do anything in CloudWatch Logs.", allow(logs="*")),
    policy(
        "CloudWatchLogsReadOnlyAccess",
        "Read every log.",
        allow(logs=READ_LOGS),
    ),
]
