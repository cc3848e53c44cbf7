"""The AWS protocols and SigV4, server side."""
