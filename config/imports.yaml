# A big import slows down instead of failing.
domain: imports

limits:
  writes: { pace: 5/s, queue: 20 }
