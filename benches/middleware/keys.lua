-- Has wrk send each request with one of 10,000 API keys, and print its figures as JSON.

local requests = {}

function init()
  for key = 1, 10000 do
    requests[key] = wrk.format("GET", "/", { ["X-API-Key"] = "key-" .. key })
  end
end

function request()
  return requests[math.random(#requests)]
end

function done(summary)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(('{"rate": %f, "errors": %d}'):format(summary.requests / summary.duration * 1e6, failed))
end
