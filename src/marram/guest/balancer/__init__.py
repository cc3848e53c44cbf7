"""The init of a load balancer's sandbox: it runs HAProxy, and checks the targets."""
