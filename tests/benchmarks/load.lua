-- wrk script. Arguments: a file with the raw request, and the text that a success contains.
local threads, parts = {}, {}
local expected, sent

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  local raw = assert(io.open(args[1], "rb")):read("*a")
  for part in (raw .. "~SERIAL~"):gmatch("(.-)~SERIAL~") do
    table.insert(parts, part)
  end
  expected = args[2]
  math.randomseed(os.time())
  sent = math.random(10000000, 80000000)
  good, bad, sample = 0, 0, ""
end

function request()
  sent = sent + 1
  return table.concat(parts, tostring(sent))
end

local function is_error(body)
  for _, flag in ipairs({ '"isError":true', '"isError": true', '"is_error":true' }) do
    if body:find(flag, 1, true) then return true end
  end
end

function response(status, _, body)
  if status < 300 and body:find(expected, 1, true) and not is_error(body) then
    good = good + 1
  else
    bad = bad + 1
    sample = status .. " " .. body:sub(1, 500)
  end
end

function done(summary, latency)
  local thread, errors = threads[1], summary.errors
  local lost = errors.connect + errors.read + errors.write + errors.timeout
  print("RESULT", thread:get("good"), thread:get("bad") + lost, summary.duration,
    latency:percentile(50), latency:percentile(99), thread:get("sample"))
end
