"""Where a node's Pod Identity agent answers. The SDKs allow plain HTTP to this very address."""

ADDRESS = "169.254.170.23"
PORT = 80
CREDENTIALS_PATH = "/v1/credentials"
HEALTH_PATH = "/healthz"
