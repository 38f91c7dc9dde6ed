# For Weir's chart: lets Istio's ingress gateway call it. The namespace and the label are those
# of `istioctl install`; docs/guides/kubernetes.md has them for the other kinds of install.
networkPolicy:
  callers:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: istio-system }
      podSelector:
        matchLabels: { istio: ingressgateway }
