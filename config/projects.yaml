# Limits for each of a customer's models and projects. See docs/guides/projects.md.
domain: platform

limits:
  model: { rate: 600/min, per: [model], where: { "model=large-*": 60/min } }
  project: { quota: 1000/month, per: [project] }
  monthly: { quota: 5000/month }
