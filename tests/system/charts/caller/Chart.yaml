apiVersion: v2
name: caller
version: 1.0.0
description: A pod with boto3 from its node, and no AWS settings of its own.
