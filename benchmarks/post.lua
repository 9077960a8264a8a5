-- For wrk: posts the lines of a file in turn, and prints one line of JSON.
local requests, turn = {}, 0

function init(args)
  local callers = {args[2]}
  if args[2]:sub(1, 1) == "@" then -- A file with a line for each caller.
    callers = {}
    for line in io.lines(args[2]:sub(2)) do callers[#callers + 1] = line end
  end
  for line in io.lines(args[1]) do
    local caller = callers[#requests % #callers + 1]
    local headers = {["Content-Type"] = "application/json", ["Authorization"] = caller}
    requests[#requests + 1] = wrk.format("POST", nil, headers, line)
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary, latency)
  local e = summary.errors
  io.write(string.format('{"rate": %f, "median_ms": %f, "p99_ms": %f, "failures": %d}\n',
    summary.requests / summary.duration * 1e6, latency:percentile(50) / 1000,
    latency:percentile(99) / 1000, e.status + e.connect + e.read + e.write + e.timeout))
end
