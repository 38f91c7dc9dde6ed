// app.mjs FIRST_PORT REDIS_PORT WEIR_URL...: serves Express with each limiter, on ports in a row.

import express from "express";
import { Redis } from "ioredis";
import { RateLimiterRedis, RateLimiterUnion } from "rate-limiter-flexible";
import { Client, rateLimit } from "weir-client";

const [firstPort, redisPort, ...weirUrls] = process.argv.slice(2);

const storeClient = new Redis(Number(redisPort), "127.0.0.1");
const limit = (duration) => new RateLimiterRedis({ storeClient, points: 1e6, duration, keyPrefix: `node${duration}` });
const union = new RateLimiterUnion(...[60, 3600, 86400].map(limit));

function flexible(request, response, next) {
  union.consume(request.get("x-api-key")).then(
    () => next(),
    () => response.sendStatus(429),
  );
}

const limiters = [[], [flexible], ...weirUrls.map((url) => [rateLimit(new Client(url, "api"))])];
for (const [offset, middleware] of limiters.entries()) {
  express()
    .get("/", ...middleware, (request, response) => response.json("Hello"))
    .listen(Number(firstPort) + offset, "127.0.0.1");
}
