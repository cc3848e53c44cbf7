apiVersion: v2
name: root
description: One Application for each component of the platform.
version: 1.0.0
