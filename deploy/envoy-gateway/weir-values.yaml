# For Weir's chart: lets Envoy Gateway's proxies call it.
networkPolicy:
  callers:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: envoy-gateway-system }
      podSelector:
        matchLabels: { app.kubernetes.io/name: envoy }
