"""The aws-load-balancer-controller add-on's program.

`plan_*` and `merge` turn Ingresses and Services into a Plan, with no calls. `deploy*` makes AWS
match a Plan. `stacks`, `bindings` and `node_access` are the reconcilers.
"""
