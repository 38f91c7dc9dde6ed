-- Sends the releases of leases. The log phase may open no socket, so they wait here for a timer.
-- A few timers drain one queue, so that a slow Weir cannot use up those that all of Kong shares.

local http = require "kong.plugins.weir.http"

local MAX_WAITING = 10000
local MAX_SENDERS = 16

local releases = {}
local waiting, first, next_free, senders = {}, 1, 1, 0

local function drain(_, on_failure)
  while first < next_free do
    local release = waiting[first]
    waiting[first], first = nil, first + 1
    local answer, cause = http.post(release.conf, "/v1/release", release.json)
    if not answer or answer.status ~= 200 then
      on_failure(release.conf, cause or "status " .. answer.status)
    end
  end
  senders = senders - 1
end

-- Has a release sent soon. `on_failure` gets the settings and the cause of each one that is lost.
function releases.add(conf, json, on_failure)
  if next_free - first >= MAX_WAITING then
    return on_failure(conf, "too many are waiting")
  end
  waiting[next_free], next_free = { conf = conf, json = json }, next_free + 1
  if senders < MAX_SENDERS and ngx.timer.at(0, drain, on_failure) then
    senders = senders + 1
  end
end

return releases
