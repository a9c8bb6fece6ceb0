-- Arguments: a file that holds the body, then the paths to call in turn.
-- There is no response(): it would copy every reply into Lua. Unaided, wrk counts each status
-- from 400 up, and Client refuses a redirect when a benchmark checks its answer.
local requests, turn = {}, 0

function init(args)
   local file = assert(io.open(args[1], "rb"))
   local body = file:read("*a")
   file:close()
   for index = 2, #args do
      table.insert(requests, wrk.format("POST", args[index], nil, body))
   end
end

function request()
   turn = turn % #requests + 1
   return requests[turn]
end

function done(summary, latency)
   local e = summary.errors
   io.write(string.format(
      '{"calls": %d, "microseconds": %d, "failures": %d, "median": %d, "p99": %d}\n',
      summary.requests, summary.duration, e.connect + e.read + e.write + e.status + e.timeout,
      latency:percentile(50), latency:percentile(99)))
end
