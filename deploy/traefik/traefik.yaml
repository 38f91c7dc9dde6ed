# Traefik in front of an app. Run it in this folder: traefik --configFile traefik.yaml
entryPoints:
  web:
    address: 127.0.0.1:8000
    # Behind a load balancer, name it both here and in Weir's --trusted-proxies:
    # forwardedHeaders: { trustedIPs: [10.0.0.0/8] }

providers:
  file:
    filename: routes.yaml

global:
  checkNewVersion: false
  sendAnonymousUsage: false
