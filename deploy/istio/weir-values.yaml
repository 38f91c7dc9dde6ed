# For Weir's chart: lets Istio's ingress gateway call it.
networkPolicy:
  callers:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: istio-system }
      podSelector:
        matchLabels: { istio: ingressgateway }
