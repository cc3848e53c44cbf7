controllerConfig: {featureGates: {}}
