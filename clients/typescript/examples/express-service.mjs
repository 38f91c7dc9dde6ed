// An Express service that asks Weir before each request.
//
//   weir serve --policy config/policy.yaml
//   WEIR_URL=http://127.0.0.1:8080 node express-service.mjs 3000
//   curl -i 127.0.0.1:3000

import express from "express";
import { Client, rateLimit } from "weir-client";

const app = express();
const weir = new Client(process.env.WEIR_URL, "api", { failOpen: true });
app.use(rateLimit(weir));

app.get("/", (request, response) => response.json("Hello"));
app.listen(Number(process.argv[2]), "127.0.0.1");
