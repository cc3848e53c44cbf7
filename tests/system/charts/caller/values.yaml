clusterName: ""
region: ""
vpcId: ""
node: ""
